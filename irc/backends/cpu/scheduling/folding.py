"""Merges the constant scales and shifts around quantized values, and multiplies where they divide.

That changes the last bit before a rounding. So it is done only to what comes from a sum of products, whose
last bit no specification fixes: an input is still quantized exactly.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve
from numpy.lib.stride_tricks import as_strided

from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.levels import constant_tensor, dequantized, quantized
from irc.backends.cpu.program.operations import (
    ConvolveBytesDepthwise,
    ConvolveIntegers,
    MultiplyIntegerBatches,
)
from irc.backends.cpu.program.steps import Invoke, LoopNest, Producer, Step
from irc.backends.cpu.program.terms import Access, Number, Op, Term, is_uniform, ordered
from irc.core.element_type import Array, f32, i8, u8

_MOST_CONSTANTS = 1 << 16
_TAME = 1e-30, 1e30


def with_folded_scales(steps: Sequence[Step]) -> list[Step]:
    if not any(
        buffer.type is u8 or buffer.type is i8 for step in steps for buffer in step.writes
    ) and not any(map(_multiplies_integers, steps)):
        return list(steps)
    inexact, sums, folded = set[Buffer](), set[Buffer](), []
    for step in steps:
        is_inexact = isinstance(step, Producer) or (isinstance(step, Invoke) and step.flops != 0)
        if isinstance(step, LoopNest):
            ops, is_inexact = {term.op for term in ordered(step.stores)}, not inexact.isdisjoint(step.reads)
            if is_inexact and (Op.QUANTIZE in ops or Op.DEQUANTIZE in ops or not sums.isdisjoint(step.reads)):
                step = evolve(step, stores=list(map(_Folder(step, inexact).folded, step.stores)))
            is_inexact |= Op.SUM in ops
        if is_inexact or not inexact.isdisjoint(step.reads):
            inexact.update(step.writes)
        if _multiplies_integers(step):
            sums.update(step.writes)
        folded.append(step)
    return folded


def _multiplies_integers(step: Step) -> bool:
    return isinstance(step, Producer | Invoke) and isinstance(
        step.operation, ConvolveIntegers | ConvolveBytesDepthwise | MultiplyIntegerBatches
    )


class _Linear(NamedTuple):
    """A sum of terms, each with a factor, and a shift. The arrays have the rank of the loop."""

    factors: dict[Term, Array]
    shift: Array

    def times(self, factor: Array) -> "_Linear":
        return _Linear({term: own * factor for term, own in self.factors.items()}, self.shift * factor)

    def plus(self, other: "_Linear") -> "_Linear":
        factors = dict(self.factors)
        for term, factor in other.factors.items():
            factors[term] = factors.get(term, 0) + factor
        return _Linear(factors, self.shift + other.shift)

    @property
    def is_tame(self) -> bool:
        sizes = [np.abs(numbers) for numbers in (*self.factors.values(), self.shift)]
        return all(
            n.size <= _MOST_CONSTANTS and ((n == 0) | (n > _TAME[0]) & (n < _TAME[1])).all() for n in sizes
        )


class _Folder:
    def __init__(self, nest: LoopNest, inexact: Collection[Buffer]) -> None:
        self._nest, self._one = nest, np.ones((1,) * len(nest.shape))
        self._inexact: set[Term] = set()
        for term in ordered(nest.stores):
            is_loaded = isinstance(term, Access) and term.op is Op.LOAD and term.buffer in inexact
            if is_loaded or not self._inexact.isdisjoint(term.args):
                self._inexact.add(term)
        self._folded: dict[Term, Term] = {}
        self._forms: dict[tuple[Term, bool], _Linear] = {}

    def folded(self, term: Term) -> Any:
        if term not in self._inexact:
            return term
        if term not in self._folded:
            self._folded[term] = (
                self._spelled(self._form(term, is_rounded=False)) if term.type is f32 else self._rebuilt(term)
            )
        return self._folded[term]

    def _rebuilt(self, term: Term) -> Term:
        if term.op is not Op.QUANTIZE:
            return term.over(map(self.folded, term.args)) if term.op is not Op.LOAD else term
        steps, zero = term.args
        if steps.op is Op.DIVIDE and self._known(divisor := steps.args[1]) is None and is_uniform(divisor):
            return quantized(self.folded(steps.args[0]) * (Number(1, f32) / divisor), zero)
        return quantized(self._spelled(self._form(steps, is_rounded=True)), zero)

    def _form(self, term: Term, *, is_rounded: bool) -> _Linear:
        """Only what `is_rounded` afterwards may become a sum of several terms, or lose its exact zeros."""
        if (term, is_rounded) not in self._forms:
            with np.errstate(all="ignore"):
                form = self._apart(term, is_rounded) if term in self._inexact else self._constant(term)
            if form is None or not form.is_tame or (len(form.factors) > 1 and not is_rounded):
                form = self._alone(self._rebuilt(term) if term in self._inexact else term)
            self._forms[term, is_rounded] = form
        return self._forms[term, is_rounded]

    def _alone(self, term: Term) -> _Linear:
        return _Linear({term: self._one}, 0 * self._one)

    def _constant(self, term: Term) -> _Linear | None:
        numbers = self._known(term)
        return None if numbers is None else _Linear({}, numbers)

    def _apart(self, term: Term, is_rounded: bool) -> _Linear | None:
        if term.op is Op.DEQUANTIZE:
            return self._levels(term, is_rounded)
        if term.op not in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE):
            return None
        a, b = (self._form(arg, is_rounded=is_rounded) for arg in term.args)
        if term.op in (Op.ADD, Op.SUBTRACT):
            return a.plus(b if term.op is Op.ADD else b.times(-self._one))
        if not b.factors:
            return a.times(b.shift if term.op is Op.MULTIPLY else 1 / b.shift)
        return b.times(a.shift) if term.op is Op.MULTIPLY and not a.factors else None

    def _levels(self, term: Term, is_rounded: bool) -> _Linear | None:
        levels, zero, scale = self.folded(term.args[0]), term.args[1], self._known(term.args[2])
        if scale is None:
            return None
        own = levels.args[1] if levels.op is Op.QUANTIZE else Number(0, f32)
        wanted, cheapest = self._known(zero), self._known(own)
        if not is_rounded or wanted is None or cheapest is None:
            return self._alone(dequantized(levels, zero, Number(1, f32))).times(scale)
        return _Linear({dequantized(levels, own, Number(1, f32)): self._one}, cheapest - wanted).times(scale)

    def _spelled(self, form: _Linear) -> Term:
        total = (
            constant_tensor(form.shift, self._nest.order).term
            if form.shift.any() or not form.factors
            else None
        )
        for term, numbers in form.factors.items():
            if (numbers == 1).all():
                total = term if total is None else term + total
            else:
                factor = constant_tensor(numbers, self._nest.order).term
                total = term * factor if total is None else term.apply(Op.FMA, factor, total)
        assert total is not None
        return total

    def _known(self, term: Term) -> Array | None:
        """A constant's elements, with the size 1 along the axes where they repeat."""
        if isinstance(term, Number):
            return self._one * np.float32(term.value)
        if not (isinstance(term, Access) and term.op is Op.LOAD and term.is_affine):
            return None
        constant, (offset, strides) = term.buffer.constant, term.place
        shape = [1 if stride == 0 else size for size, stride in zip(self._nest.shape, strides, strict=True)]
        numbers: list[Any] = [offset, *strides, *shape]
        if not isinstance(constant, np.ndarray) or not all(isinstance(n, int) and n >= 0 for n in numbers):
            return None
        start, steps, sizes = numbers[0], numbers[1 : 1 + len(shape)], numbers[1 + len(shape) :]
        if (
            constant.size > _MOST_CONSTANTS
            or 0 in sizes
            or start + np.dot(steps, np.subtract(sizes, 1)) >= constant.size
        ):
            return None
        flat = constant.astype(np.float64).ravel()[start:]
        return as_strided(flat, sizes, [step * flat.itemsize for step in steps])
