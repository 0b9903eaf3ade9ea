"""Random numbers. A seed is kept, but each runtime draws its own sequence from it."""

from typing import Any

import numpy as np

from irc import ops
from irc.core import element_type as et
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.formats.onnx.types import DATA_TYPES
from irc.formats.onnx.writer.builder import Builder, Emitted, emitter
from irc.formats.onnx.writer.draft import Slot


def _drawn(g: Builder, op_type: str, shape: Output, kind: et.ElementType, **attributes: Any) -> Slot:
    if sizes := shape.ints():
        return g.op(op_type, shape=sizes, dtype=DATA_TYPES[kind], **attributes)
    is_of_tensor = isinstance(shape.node, ops.ShapeOf)
    like = shape.node.inputs[0] if is_of_tensor else ops.Broadcast(np.float32(0), shape)
    return g.op(f"{op_type}Like", like, dtype=DATA_TYPES[kind], **attributes)


def _seed(node: ops.RandomUniform | ops.Multinomial) -> float | None:
    """One number that an f32 holds exactly."""
    return (
        float((node.global_seed * 8191 + node.op_seed) % 2**24) if node.global_seed or node.op_seed else None
    )


@emitter(ops.RandomNormal)
def normal(g: Builder, node: ops.RandomNormal) -> Emitted:
    parameters = {"mean": node.mean, "scale": node.scale, "seed": node.seed}
    return _drawn(g, "RandomNormal", node.shape, node.output_type, **parameters)


@emitter(ops.RandomUniform)
def uniform(g: Builder, node: ops.RandomUniform) -> Emitted:
    kind, low, high = node.output_type, node.min_value.constant, node.max_value.constant
    if kind in (et.f16, et.f32) and low is not None and high is not None:
        limits = {"low": float(low.item()), "high": float(high.item())}
        return _drawn(g, "RandomUniform", node.shape, kind, seed=_seed(node), **limits)
    start, stop = (ops.Convert(ops.Reshape(value, []), et.f64) for value in (node.min_value, node.max_value))
    share = _drawn(g, "RandomUniform", node.shape, et.f64, seed=_seed(node))
    made = g.op("Add", g.op("Mul", share, stop - start), start)
    return made if kind is et.f64 else g.cast(g.op("Floor", made) if kind.is_integer else made, kind)


@emitter(ops.Multinomial)
def multinomial(g: Builder, node: ops.Multinomial) -> Emitted:
    if not node.with_replacement:
        raise UnsupportedError("Multinomial draws with replacement only")
    return g.op(
        "Multinomial",
        node.probs if node.log_probs else ops.Log(node.probs),
        sample_size=g.fixed(node.num_samples, "num_samples").item(),
        dtype=DATA_TYPES[node.convert_type],
        seed=_seed(node),
    )
