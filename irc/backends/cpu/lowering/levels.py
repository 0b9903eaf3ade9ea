"""Finds the bytes behind a lazy tensor of floats, and keeps them as bytes when it has to be stored."""

from typing import NamedTuple

import numpy as np

from irc.backends.cpu.lowering.lowerer import Lowerer
from irc.backends.cpu.program.buffers import Address
from irc.backends.cpu.program.levels import dequantized, known_scalar
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import Number, Op, Term
from irc.core.element_type import f32, i8, i32, u8

SIGN_BIT = 128
"""Signed bytes are held with this bit flipped, which makes them unsigned and keeps their differences."""
_LIGHT_WEIGHT = 16


def unsigned(term: Term) -> Term:
    """The level of an i8 or a u8."""
    if term.type is u8:
        return term
    if isinstance(term, Number):
        return Number(term.value + SIGN_BIT, u8)
    inner = term.args[0] if term.op is Op.CONVERT else term
    if inner.op is Op.XOR and inner.type is u8 and known_scalar(inner.args[1]) == SIGN_BIT:
        return inner.args[0]
    return term.to(u8) ^ SIGN_BIT


def signed(level: Term) -> Term:
    return (level ^ SIGN_BIT).to(i8)


class Levels(NamedTuple):
    """(codes - zero) * scale. The terms have the shape of the codes."""

    codes: Tensor
    zero: Term
    scale: Term

    @property
    def tensor(self) -> Tensor:
        return self.codes.holding(dequantized(self.codes.term, self.zero, self.scale))

    def zero_points(self, lower: Lowerer, axis: int | None = None) -> Address:
        """The zero point as a u8 in memory, or one for each position along an axis."""
        axes = [] if axis is None else [axis]
        shape = tuple(self.codes.shape[axis] for axis in axes)
        if (known := known_scalar(self.zero)) is not None and isinstance(
            count := shape[0] if shape else 1, int
        ):
            return lower.stored(np.full(count, known, np.uint8)).start
        level = self.zero.args[0] if self.zero.op is Op.CONVERT else self.zero.to(i32).to(u8)
        zeros = self.codes.holding(level).arranged(shape, axes)
        return lower.view(zeros, lambda view: not shape or view.is_contiguous_along(0)).start


def levels_of(lower: Lowerer, tensor: Tensor) -> Levels | None:
    """For dequantized bytes, and for bytes that are widened to i32, with or without a zero point."""
    term, one = tensor.term, Number(1, f32)
    if term.op is Op.DEQUANTIZE:
        found = Levels(tensor.holding(term.args[0]), *term.args[1:])
    else:
        value, zero = term.args if term.op is Op.SUBTRACT else (term, Number(0, i32))
        if term.type is not i32 or not _is_widened(value):
            return None
        if (level := _zero_level(zero, value.args[0])) is None:
            return None
        found = Levels(tensor.holding(unsigned(value.args[0])), level, one)
    if tensor in lower.fused and not found.codes.is_view:
        lower.fused.setdefault(found.codes, lower.fused[tensor])
    return found


def _is_widened(term: Term) -> bool:
    return term.op is Op.CONVERT and term.args[0].type in (u8, i8)


def _zero_level(zero: Term, like: Term) -> Term | None:
    if (known := known_scalar(zero)) is not None:
        low, high = like.type.range
        return Number(known - low, f32) if low <= known <= high else None
    return unsigned(zero.args[0]).to(f32) if _is_widened(zero) and zero.args[0].type is like.type else None


def kept(lower: Lowerer, tensor: Tensor) -> Tensor:
    """`tensor` with its work done once. If it is made of levels, those are what is stored."""
    if tensor.term.op is Op.DEQUANTIZE:
        levels, zero, scale = tensor.term.args
        if zero.weight + scale.weight <= _LIGHT_WEIGHT:
            return Levels(lower.view(tensor.holding(levels)), zero, scale).tensor
    if tensor.type is i8 and (levels := unsigned(tensor.term)).op is Op.QUANTIZE:
        return tensor.holding(signed(lower.view(tensor.holding(levels)).term))
    return lower.view(tensor)
