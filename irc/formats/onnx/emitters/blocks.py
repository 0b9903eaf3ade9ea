"""The users of weights that onnxruntime's ops held in blocks, in the standard forms that it runs best."""

from typing import NamedTuple

import numpy as np

from irc import ops
from irc.core.element_type import ElementType, i8, u4, u8
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.onnx.emitters.matmul import INT8_ACCURACY, allows_rounding
from irc.formats.onnx.types import DATA_TYPES
from irc.formats.onnx.writer.builder import Builder, Emitted, emitter
from irc.formats.onnx.writer.draft import Slot
from irc.ops.nn.layer import converted
from irc.reference.packing import pack

_ROWS_AT_ONCE = 64


def _in_blocks(value: Output) -> ops.QuantizedWeights | None:
    """A matrix of integer codes, each of whose rows has scales of its own."""
    found = ops.quantized_weights(value)
    if found is None or len(found.shape) != 2 or found.axis != 1 or not found.code_type.is_integer:
        return None
    return found if found.scales is not None and found.scales.shape[0] == found.shape[0] else None


class _Stored(NamedTuple):
    """What DequantizeLinear takes."""

    codes: Output
    scales: Output
    zeros: Output | None


def _transposed(weights: ops.QuantizedWeights) -> _Stored:
    """Codes around the middle of their range become signed, so that they need no zero points."""
    assert weights.scales is not None
    columns, kind, zeros, bits = weights.transposed(), weights.code_type, weights.zero_points, weights.bits
    middle, sign_bit = 1 << bits - 1, 0
    if kind.kind == "unsigned" and zeros is not None and (zeros == middle).all():
        kind, zeros, sign_bit = ElementType.of(f"i{bits}"), None, middle
    starts = range(0, columns.shape[0], _ROWS_AT_ONCE)
    parts = (columns.codes(start, start + _ROWS_AT_ONCE) ^ sign_bit for start in starts)
    if bits == 8:
        codes: Node = ops.Constant(np.concatenate(list(parts)).view(kind.dtype))
    else:
        codes = ops.UnpackBits(np.concatenate([pack(part, bits) for part in parts]), kind, columns.shape)
    shifts = None if zeros is None else ops.Constant(zeros.T.astype(kind.dtype)).output()
    return _Stored(codes.output(), ops.Constant(weights.scales.T).output(), shifts)


def _as_one_op(g: Builder, rows: Output, weights: ops.QuantizedWeights) -> Emitted:
    """A row of zero points is filled up to whole bytes."""
    assert weights.scales is not None
    (count, depth), size = weights.shape, weights.block_size
    parts = [pack(weights.codes(start, start + _ROWS_AT_ONCE), 4) for start in range(0, count, _ROWS_AT_ONCE)]
    zeros = np.broadcast_to(0 if weights.zero_points is None else weights.zero_points, weights.scales.shape)
    even = np.pad(zeros.astype(np.uint8), [(0, 0), (0, zeros.shape[1] % 2)])
    stored = (
        np.concatenate(parts).reshape(count, -1, size // 2),
        weights.scales,
        pack(even, 4).reshape(count, -1),
    )
    sizes = {"K": depth, "N": count, "bits": 4, "block_size": size, "accuracy_level": INT8_ACCURACY}
    return g.foreign("com.microsoft", "MatMulNBits", 1, rows, *stored, **sizes)


@emitter(ops.MatMul)
def product(g: Builder, node: ops.MatMul) -> Emitted:
    """onnxruntime fuses only this layout into a MatMulNBits, and then rounds the activations."""
    weights = _in_blocks(node.b) if node.transpose_b and not node.transpose_a else None
    if weights is None or weights.rounding != "allowed":
        return None
    if g.target.matmul_nbits and weights.code_type is u4 and not weights.shape[1] % weights.block_size:
        return _as_one_op(g, node.a, weights)
    matrix = ops.DequantizeLinear(*_transposed(weights), 0, weights.block_size)
    return node.a @ converted(matrix, node.a.element_type)


def _is_tied(weights: ops.QuantizedWeights, user: Node) -> bool:
    """Does `product` store these codes?"""
    nodes = [] if user.function is None else user.function.ordered_ops()
    alike = (node.output() for node in nodes if allows_rounding(node))
    others = (_in_blocks(value) for value in alike if value.partial_shape == weights.shape)
    return any(other is not None and other.view.place == weights.view.place for other in others)


@emitter(ops.Gather)
def lookup(g: Builder, node: ops.Gather) -> Emitted:
    """Rows are picked first, since onnxruntime would dequantize the whole table at each call."""
    table, rank = node.data.node, node.indices.rank
    if not isinstance(table, ops.DequantizeLinear) or table.accuracy_level is None or not table.block_size:
        return None
    weights = _in_blocks(node.data) if node.axis.ints() == [0] and not node.batch_dims else None
    if weights is None or rank is None or table.output_type is not None:
        return None
    g.require(21, "quantization in blocks")
    is_tied = _is_tied(weights, node)

    def picked(stored: Output) -> Slot:
        """The steps before the Gather are folded when the model is loaded, so a product owns its weights."""
        kind = stored.element_type
        byte = DATA_TYPES[i8 if kind.kind == "signed" else u8]
        whole = g.slot(stored) if kind.bitwidth >= 8 else g.op("Cast", stored, to=byte)
        if stored.rank == 0:
            return g.op("Expand", whole, g.op("Shape", picked(scales)))
        return g.op("Gather", g.op("Transpose", whole) if is_tied else whole, node.indices)

    codes, scales, zeros = _transposed(weights) if is_tied else (table.data, table.scale, table.zero_point)
    rows = picked(codes), picked(scales), None if zeros is None else picked(zeros)
    return g.op("DequantizeLinear", *rows, axis=rank, block_size=table.block_size)
