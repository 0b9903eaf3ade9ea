"""Products and lookups on weights in blocks of a few bits, spelled as `ops.quantized_weights` knows them."""

import math
from collections.abc import Sequence

import numpy as np

from irc import ops
from irc.core.element_type import ElementType, i32, i64, u2, u4, u8
from irc.core.errors import UnsupportedError, ValidationError
from irc.core.output import Output
from irc.formats.onnx.converters.contrib.common import contrib, plus, refuse
from irc.ops.idioms import (
    Made,
    arange,
    cast,
    chosen,
    fixed,
    length_of,
    like,
    normal_axis,
    rank_of,
    reshape,
    sliced,
    type_of,
)
from irc.reference.packing import NF4_VALUES

_CODE_TYPES = {2: u2, 4: u4, 8: u8}
_FP4_MAGNITUDES = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4], np.float32)
_TABLES = {0: np.concatenate([_FP4_MAGNITUDES, -_FP4_MAGNITUDES]), 1: NF4_VALUES}


def _shaped(value: Output, shape: Sequence[int]) -> Output:
    return value if value.partial_shape == tuple(shape) else reshape(value, list(shape))


def _first(value: Output, count: int) -> Output:
    """Along the last axis."""
    return value if value.shape[-1] == count else sliced(value, 0, count, -1)


def _fields(stored: Output, kind: ElementType, shape: Sequence[int]) -> Output:
    """The codes in bytes, where each row along the last axis starts a new byte."""
    if kind is u8:
        return _shaped(stored, shape)
    *rows, count = shape
    padding = -count % (8 // kind.bitwidth)
    whole = ops.UnpackBits(stored, kind, (*rows, count + padding)).output()
    return cast(_first(cast(whole, u8), count), kind) if padding else whole  # ONNX cannot slice narrow types.


def _middle(kind: ElementType) -> Output:
    """As a byte, since an array of a narrower type needs ml_dtypes, which is slow to import."""
    return ops.Constant(np.uint8(1 << kind.bitwidth - 1)).output()


def block_weights(
    stored: Output,
    scales: Output,
    zeros: Output | None,
    shape: tuple[int, int],
    bits: int,
    block_size: int,
    accuracy_level: int = 0,
    groups: Output | None = None,
) -> Output:
    """A matrix whose rows are stored in whole blocks. `groups` says whose scale each column takes."""
    kind, (rows, depth) = chosen("bits", bits, _CODE_TYPES), shape
    if min(block_size, *shape) < 1:
        raise ValidationError("its sizes must be positive")
    count = -(-depth // block_size)
    scales, floats = _shaped(scales, [rows, count]), type_of(scales)
    if zeros is None:
        zeros = _middle(kind)
    else:
        zeros = _fields(zeros, kind, [rows, count]) if type_of(zeros) is u8 else _shaped(zeros, [rows, count])
    if groups is not None:
        codes = _first(cast(_fields(stored, kind, [rows, count * block_size]), floats), depth)
        shifts = ops.Gather(cast(zeros, floats), groups, 1) if zeros.rank else cast(zeros, floats)
        return (codes - shifts) * ops.Gather(scales, groups, 1)
    if zeros.element_type.is_float:
        levels = (
            cast(_fields(stored, kind, [rows, count, block_size]), floats) - cast(zeros, floats)[..., None]
        )
        return _first(reshape(levels * scales[..., None], [rows, -1]), depth)
    codes = _fields(stored, kind, [rows, count * block_size])
    whole = ops.DequantizeLinear(codes, scales, zeros, 1, block_size, accuracy_level=accuracy_level)
    return _first(whole.output(), depth)


@contrib("MatMulNBits")
def matmul_nbits(
    a: Output,
    b: Output,
    scales: Output,
    zeros: Output | None = None,
    g_idx: Output | None = None,
    bias: Output | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Made:
    refuse(weight_prepacked=weight_prepacked)
    groups = None if g_idx is None else sliced(g_idx, 0, K)
    if (known := fixed(g_idx)) is not None and np.array_equal(known[:K], np.arange(K) // block_size):
        groups = None
    weights = block_weights(b, scales, zeros, (N, K), bits, block_size, accuracy_level, groups)
    return plus(ops.MatMul(a, weights, transpose_b=True), bias)


@contrib("MatMulBnb4")
def matmul_bnb4(
    a: Output,
    b: Output,
    absmax: Output,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Made:
    """Blocks run on from one row into the next."""
    if not transB:
        raise UnsupportedError("onnxruntime's kernel and documentation disagree on transB=0")
    step = math.gcd(K, block_size)
    codes = ops.UnpackBits(b, u4, (N, K // step, step), high_first=True)
    levels = ops.Gather(like(absmax, chosen("quant_type", quant_type, _TABLES)), cast(codes, i32), 0)
    if step != block_size:
        absmax = ops.Gather(reshape(absmax, [-1]), arange(N * K // step) // (block_size // step), 0).output()
    return ops.MatMul(a, reshape(levels * reshape(absmax, [N, -1, 1]), [N, K]), transpose_b=True)


@contrib("GatherBlockQuantized")
def gather_block_quantized(
    data: Output,
    indices: Output,
    scales: Output,
    zeros: Output | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Made:
    """An index that is out of range gives zeros."""
    rank = rank_of(data)
    shape = [length_of(data, axis) for axis in range(rank)]
    gather_axis, quantize_axis = normal_axis(gather_axis, rank), normal_axis(quantize_axis, rank)
    if type_of(data) is u8:
        kind = chosen("bits", bits, _CODE_TYPES)
        shape[-1] *= 8 // bits
        if zeros is not None and kind is not u8 and quantize_axis != rank - 1:
            raise UnsupportedError("packed zero points must lie along the last axis")
        data = _fields(data, kind, shape)
        zeros = (
            _middle(kind)
            if zeros is None
            else _fields(zeros, kind, [length_of(scales, a) for a in range(rank)])
        )
    block_size = block_size or shape[quantize_axis]
    grid = [-(-size // block_size) if axis == quantize_axis else size for axis, size in enumerate(shape)]
    if not scales.partial_shape.compatible(grid):
        scales = ops.Broadcast(scales, grid).output()
    table = ops.DequantizeLinear(data, scales, zeros, quantize_axis, block_size, accuracy_level=0)
    places = cast(indices, i64)
    exists = (places >= -shape[gather_axis]) & (places < shape[gather_axis])
    rows = ops.Gather(table, ops.Select(exists, places, 0), gather_axis)
    behind = list(range(gather_axis + 1 - rank, 0))
    return ops.Select(ops.Unsqueeze(exists, behind) if behind else exists, rows, 0)
