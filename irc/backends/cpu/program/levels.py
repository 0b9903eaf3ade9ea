"""Terms for floats that take one of 256 levels. A level is a u8, and a zero point is a level held as f32."""

import numpy as np

from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.tensor import Order, Tensor
from irc.backends.cpu.program.terms import Access, Number, Op, Term
from irc.core.element_type import Array, f32, u8

TOP_LEVEL = 255


def quantized(steps: Term, zero: Term) -> Term:
    return Term(Op.QUANTIZE, u8, [steps, zero])


def dequantized(levels: Term, zero: Term, scale: Term) -> Term:
    return Term(Op.DEQUANTIZE, f32, [levels, zero, scale])


def constant_tensor(numbers: Array, order: Order | None = None) -> Tensor:
    """`numbers` in f32, or one if they are equal. All but 0 and 1 lie in memory, so layers share code."""
    numbers = np.asarray(numbers, np.float32)
    if (numbers == (first := numbers.flat[0])).all():
        numbers = np.full((1,) * numbers.ndim, first)
        if first in (0, 1):
            return Tensor(numbers.shape, Number(first, f32))
    stored = numbers if order is None else numbers.transpose(order)
    return Tensor.dense(Buffer(f32, stored.shape, stored), numbers.shape, order)


def known_scalar(term: Term) -> float | None:
    """The value, if it is one constant."""
    if isinstance(term, Number):
        return term.value
    if isinstance(term, Access) and term.op is Op.LOAD and term.is_affine:
        constant = term.buffer.constant
        if isinstance(constant, np.ndarray) and constant.size == 1:
            return float(constant.item())
    return None


def are_equal(a: Term, b: Term) -> bool:
    """False if unsure."""
    return a is b or (known_scalar(a) is not None and known_scalar(a) == known_scalar(b))


def spelled_out(term: Term) -> Term:
    """An Op.DEQUANTIZE in plain arithmetic. Levels that are made on the spot never leave the floats."""
    levels, zero, scale = term.args
    own: Term = Number(0, f32)
    if levels.op is Op.QUANTIZE:
        unrounded, own = levels.args
        lowest, highest = (Number(level, f32) - own for level in (0, TOP_LEVEL))
        steps = lowest.apply(Op.AT_LEAST, unrounded).apply(Op.AT_MOST, highest).apply(Op.ROUNDEVEN)
    else:
        steps = levels.to(f32)
    if not are_equal(own, zero):
        steps -= zero if known_scalar(own) == 0 else zero - own
    return steps if known_scalar(scale) == 1 else steps * scale
