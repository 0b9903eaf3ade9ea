"""Quantization."""

from typing import Any

import numpy as np

from irc import ops
from irc.core import element_type as et
from irc.core.errors import UnsupportedError
from irc.formats.onnx.types import DATA_TYPES
from irc.formats.onnx.writer.builder import Builder, Emitted, Operand, emitter
from irc.formats.onnx.writer.weights import Packed
from irc.ops.nn.quantization import Affine
from irc.passes.pairs import as_pair


def _spread(g: Builder, node: Affine) -> dict[str, Any]:
    """The attributes that say how the scale lies along the data."""
    if node.block_size:
        g.require(21, "quantization in blocks")
    if node.scale.rank is not None and not node.scale.partial_shape.size.compatible(1):
        g.require(13, "quantization along an axis")
    if node.scale.element_type is not et.f32:
        g.require(19, f"scales of {node.scale.element_type}")
    return {
        "axis": node.axis if g.opset >= 13 and node.axis != 1 else None,
        "block_size": node.block_size or None,
    }


@emitter(ops.QuantizeLinear)
def quantize(g: Builder, node: ops.QuantizeLinear) -> Emitted:
    kind, attributes = node.output().element_type, _spread(g, node)
    if kind.bitwidth > 16 or (kind.bitwidth == 16 and (kind.is_float or g.opset < 21)):
        raise UnsupportedError(f"QuantizeLinear does not give {kind}")
    zero_point: Operand | None = node.zero_point
    if zero_point is None and kind is not et.u8:
        if g.opset >= 21:
            attributes["output_dtype"] = DATA_TYPES[kind]
        else:
            zero_point = ops.Broadcast(np.zeros((), kind.dtype), ops.ShapeOf(node.scale))
    saturate = 0 if kind.is_float and not node.saturate else None
    return g.op("QuantizeLinear", node.data, node.scale, zero_point, saturate=saturate, **attributes)


@emitter(ops.DequantizeLinear)
def dequantize(g: Builder, node: ops.DequantizeLinear) -> Emitted:
    kind, attributes = node.output().element_type, _spread(g, node)
    if node.data.element_type.bitwidth == 16:
        g.require(21, f"DequantizeLinear of {node.data.element_type}")
    if kind is not node.scale.element_type:
        g.require(23, "output_dtype")
        attributes["output_dtype"] = DATA_TYPES[kind]
    zero_point: Operand | None = node.zero_point
    is_spread = node.scale.partial_shape.is_static and node.scale.partial_shape.size != 1
    if node.zero_point is not None and node.zero_point.rank == 0 and (is_spread or node.has_byte_for_zero):
        shared = g.fixed(node.zero_point, "a shared zero point").astype(node.data.element_type.dtype)
        zero_point = np.broadcast_to(shared, node.scale.shape) if is_spread else shared
    elif node.data.element_type is et.i8 and node.data.constant is not None and zero_point is not None:
        # Where onnxruntime avoids saturation by making weights unsigned, it fails on a shared zero point.
        zero_point = zero_point if (known := g.array(zero_point)) is None else g.unshared(known)
    return g.op("DequantizeLinear", node.data, node.scale, zero_point, **attributes)


@emitter(ops.FakeQuantize)
def fake_quantize(g: Builder, node: ops.FakeQuantize) -> Emitted:
    """Runtimes compute in integers only between pairs. onnxruntime fails on activations by channel."""
    pair = as_pair(node) if g.opset >= 13 else None
    if not isinstance(pair, ops.DequantizeLinear):
        return None
    first = pair.data.node
    is_by_channel = isinstance(first, ops.QuantizeLinear) and (first.scale.rank or pair.scale.rank)
    return None if is_by_channel else pair


@emitter(ops.UnpackBits)
def unpack(g: Builder, node: ops.UnpackBits) -> Emitted:
    stored = node.stored_low_first()
    return None if stored is None else g.packed(Packed(stored, node.element_type, node.shape))


@emitter(ops.DynamicQuantizeLinear)
def dynamic_quantize(g: Builder, node: ops.DynamicQuantizeLinear) -> Emitted:
    return g.multiple("DynamicQuantizeLinear", 3, node.data) if node.data.element_type is et.f32 else None


@emitter(ops.MatMulInteger)
def integer_matmul(g: Builder, node: ops.MatMulInteger) -> Emitted:
    if not {node.a.element_type, node.b.element_type} <= {et.i8, et.u8}:
        return None
    return g.op("MatMulInteger", node.a, node.b, node.a_zero_point, node.b_zero_point)
