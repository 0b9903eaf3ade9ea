"""Keeps graphs to those on which every correct implementation agrees.

Each value is computed twice: plainly, and shaken by a made-up rounding error at every step. A node
at which the two part by more than a small share of the tolerance is not generated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from irc import Function, IrcError, Node, ops
from irc.core.element_type import Array
from irc.core.evaluator import evaluate
from irc.debug.budget import Meter, Work
from irc.debug.inputs import Feed
from irc.debug.shaking import counts_exactly, running_with
from irc.ops.nn.sliding import Sliding
from irc.ops.tensor.growing import PadBase

TOLERANCE = {"float16": 5e-2, "float32": 2e-4, "float64": 1e-6}
"""What rounding may do to a tensor, as a share of its largest magnitude."""

LONG = 1 << 17
"""The terms of a long sum."""

_ERROR = {"float16": 5e-4, "float32": 1e-7, "float64": 1e-9}
_MARGIN = 12
_MAX_ELEMENTS = 2000
_SPECIAL_LIMIT = Work(5000, 40 * LONG, 4 * LONG)

_EXACT = (
    ops.Abs, ops.Negative, ops.Relu, ops.Clamp, ops.Maximum, ops.Minimum, ops.Select, ops.ReduceMax,
    ops.ReduceMin, ops.MaxPool, ops.Convert, ops.Floor, ops.Ceiling, ops.Round, ops.Sign, ops.TopK,
)  # fmt: skip
_CORRECTLY_ROUNDED = (ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Sqrt)
_JUMPING = (ops.Floor, ops.Ceiling, ops.Round, ops.Sign, ops.Mod, ops.FloorMod)


class Misfit(Exception):
    """What was about to be generated does not suit the graph so far."""


def require(condition: object) -> None:
    if not condition:
        raise Misfit


class Sample(NamedTuple):
    """A value on one feed. Where nothing has been rounded, `shaken` is `plain` itself."""

    plain: Array
    shaken: Array

    @staticmethod
    def exactly(array: Array) -> "Sample":
        return Sample(array, array)


def run(node: Node, inputs: Sequence[Sample], noise: np.random.Generator, *, on_data: bool) -> list[Sample]:
    """The node's results. Arithmetic on sizes, which is not `on_data`, must be exact everywhere."""
    arrays = [sample.plain for sample in inputs]
    if isinstance(node, ops.Range):  # Its length is a computed number, which may exhaust the memory.
        start, stop, step = (float(array.item()) for array in arrays)
        require(step != 0 and (stop - start) / step <= _MAX_ELEMENTS)
    plain = shaken = node.run(arrays)
    require(is_long(node) or all(array.size <= _MAX_ELEMENTS and array.ndim <= 6 for array in plain))
    require(_is_defined(node, arrays, plain[0]))
    if any(sample.shaken is not sample.plain for sample in inputs):
        shaken = node.run([sample.shaken for sample in inputs])
        if isinstance(node, _JUMPING) or any(array.dtype.kind != "f" for array in plain):
            for factor in (-4 * _MARGIN, 4 * _MARGIN):
                far = [s.plain if s.shaken is s.plain else _amplified(s, factor) for s in inputs]
                pairs = zip(plain, node.run(far), strict=True)
                require(all(a.shape == b.shape and _is_near(a, b, 4 * _MARGIN) for a, b in pairs))
    is_exact = node.moves or isinstance(node, _EXACT) or counts_exactly(node, [s.shaken for s in inputs])
    if not (is_exact or (isinstance(node, _CORRECTLY_ROUNDED) and not on_data)):
        terms = [] if isinstance(node, ops.Multiply | ops.Divide) else arrays
        shaken = [shake(array, noise, terms) for array in shaken]
    samples = [Sample(a, b if a.dtype.kind == "f" else a) for a, b in zip(plain, shaken, strict=True)]
    require(all(a.shape == b.shape and _is_near(a, b) for a, b in zip(plain, shaken, strict=True)))
    return samples


def is_long(node: Node) -> bool:
    """Does it give the terms of a long sum? No other value may be so large."""
    return isinstance(node, ops.Broadcast) and node.inputs[1].ints() == [LONG, 2]


def is_defined_on(function: Function, feed: Feed) -> bool:
    """Does the graph run on a feed that it was not made for, with small and specified results?"""
    meter = Meter(_SPECIAL_LIMIT)

    def checked(node: Node, inputs: list[Array]) -> list[Array]:
        meter.admit(node, inputs)
        meter.count(results := node.run(inputs))
        require(_is_defined(node, inputs, results[0]))
        return results

    try:
        with running_with(checked):
            evaluate(function, [feed[parameter.name] for parameter in function.parameters])
    except (Misfit, IrcError):
        return False
    return True


def shake(array: Array, noise: np.random.Generator, terms: Sequence[Array] = ()) -> Array:
    """`array` with a rounding error, which is that of its `terms` where they cancel."""
    if array.dtype.kind != "f":
        return array
    scale = max(_magnitude(x) for x in (array, *terms) if x.dtype.kind == "f")
    error = noise.uniform(1, 2, array.shape) * np.sign(noise.uniform(-1, 1, array.shape))
    return np.asarray(array + error * scale * _ERROR[array.dtype.name], array.dtype)


def _magnitude(array: Array) -> float:
    return float(np.abs(array).max(initial=0))


def _amplified(sample: Sample, factor: int) -> Array:
    return np.asarray(sample.plain + (sample.shaken - sample.plain) * factor)


def _is_near(plain: Array, shaken: Array, slack: int = 1) -> bool:
    if plain.dtype.kind != "f":
        return plain is shaken or np.array_equal(plain, shaken)
    scale = _magnitude(plain)
    if not scale < (1e3 if plain.itemsize == 2 else 1e6):
        return False
    allowed = scale * TOLERANCE[plain.dtype.name] * min(slack / _MARGIN, 1)
    return plain is shaken or _magnitude(shaken - plain) <= allowed


def _is_defined(node: Node, inputs: Sequence[Array], result: Array) -> bool:
    """Is the result one that the formats' specifications fix, and that onnxruntime can compute?"""
    if isinstance(node, ops.Convert) and inputs[0].dtype.kind == "f" and result.dtype.kind in "iu":
        return np.array_equal(np.trunc(inputs[0]), result)
    if isinstance(node, ops.Reshape) and -1 in inputs[1]:
        return all(size or wanted == -1 for size, wanted in zip(result.shape, inputs[1], strict=True))
    if isinstance(node, Sliding):
        return all(inputs[0].shape[1:]) and all(result.shape[1:])
    if isinstance(node, ops.Interpolate):
        return bool(inputs[0].size and result.size)
    if isinstance(node, PadBase) and node.pad_mode != "constant":
        pads = np.array(inputs[1:3])
        kept = inputs[0].shape + np.minimum(pads, 0).sum(0)
        return bool(kept.min() > 0 and (node.pad_mode == "edge" or (pads < kept).all()))
    if isinstance(node, ops.Divide | ops.Mod | ops.FloorMod):
        return bool(inputs[1].all())  # Even where nothing is divided.
    if isinstance(node, ops.MatMulInteger):
        return bool(inputs[0].shape[-1])  # Else onnxruntime leaves the result unset.
    if isinstance(node, ops.ReduceMean):
        return bool(inputs[0].size or not result.size)
    return True
