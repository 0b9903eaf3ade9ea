"""DequantizePacked, for those of GGUF's formats whose blocks hold 32 elements and one scale."""

import math
from collections.abc import Callable

import numpy as np

from irc import ops
from irc.core.element_type import f32, i8, i32
from irc.core.errors import ValidationError
from irc.core.output import Output
from irc.formats.onnx.converters.registry import Ints, Whole, converter
from irc.formats.onnx.types import element_type
from irc.ops.idioms import Made, cast, chosen, sliced

_BLOCK = 32
_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _bytes(blocks: Output, start: int, stop: int | None = None) -> Output:
    return cast(sliced(blocks, start, stop, 1), i32)


def _half(blocks: Output, start: int) -> Output:
    """The little-endian f16 at that place in each block."""
    bits = _bytes(blocks, start, start + 1) + _bytes(blocks, start + 1, start + 2) * 256
    return ops.Gather(
        np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32), bits, 0
    ).output()


def _nibbles(blocks: Output, start: int) -> Output:
    """The low halves of 16 bytes, and then the high ones."""
    pairs = _bytes(blocks, start)
    return ops.Concat([ops.BitwiseAnd(pairs, 15), ops.BitwiseRightShift(pairs, 4)], 1).output()


def _five_bits(blocks: Output, start: int) -> Output:
    """Four bytes hold the top bit of each element."""
    places = np.arange(_BLOCK, dtype=np.int32)
    tops = ops.BitwiseRightShift(ops.Gather(_bytes(blocks, start, start + 4), places // 8, 1), places % 8)
    return _nibbles(blocks, start + 4) + ops.BitwiseAnd(tops, 1) * 16


def _coded(table: tuple[int, ...], codes: Output) -> Output:
    return ops.Gather(np.array(table, np.float32), codes, 0).output()


def _power_of_two(blocks: Output) -> Output:
    return ops.Gather(np.exp2(np.arange(256) - 128.0).astype(np.float32), _bytes(blocks, 0, 1), 0).output()


_FORMATS: dict[str, tuple[int, Callable[[Output], Made]]] = {
    "gguf:q4_0": (18, lambda x: _half(x, 0) * cast(_nibbles(x, 2) - 8, f32)),
    "gguf:q4_1": (20, lambda x: _half(x, 0) * cast(_nibbles(x, 4), f32) + _half(x, 2)),
    "gguf:q5_0": (22, lambda x: _half(x, 0) * cast(_five_bits(x, 2) - 16, f32)),
    "gguf:q5_1": (24, lambda x: _half(x, 0) * cast(_five_bits(x, 4), f32) + _half(x, 2)),
    "gguf:q8_0": (34, lambda x: _half(x, 0) * cast(cast(sliced(x, 2, None, 1), i8), f32)),
    "gguf:q8_1": (36, lambda x: _half(x, 0) * cast(cast(sliced(x, 4, None, 1), i8), f32)),
    "gguf:iq4_nl": (18, lambda x: _half(x, 0) * _coded(_NONLINEAR, _nibbles(x, 2))),
    "gguf:mxfp4": (17, lambda x: _power_of_two(x) * _coded(_DOUBLED_FP4, _nibbles(x, 1))),
}
"""The bytes of a block, and how rows of them decode."""


@converter("DequantizePacked", since=29)
def dequantize_packed(x: Output, *, format: str, shape: Ints, output_dtype: int = 1) -> Whole:
    if 0 in shape:  # No format has anything to decode.
        return Whole(cast(ops.Reshape(x, list(shape)), element_type(output_dtype)))
    size, decode = chosen("format", format, _FORMATS)
    if not shape or min(shape) < 0 or shape[-1] % _BLOCK:
        raise ValidationError(f"the shape must end with a multiple of {_BLOCK}")
    blocks = ops.Reshape(x, [math.prod(shape) // _BLOCK, size]).output()
    return Whole(cast(ops.Reshape(decode(blocks), list(shape)), element_type(output_dtype)))
