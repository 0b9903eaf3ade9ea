"""The range of a tensor's elements, and interval arithmetic on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from irc.core.element_type import Array, ElementType, bf16, f16, f32, f64


class Format(NamedTuple):
    """What a float type can hold."""

    epsilon: float
    """The gap between 1 and the next number."""
    least: float
    """Anything smaller may become 0. Processors flush the subnormals of all but f16."""
    greatest: float


FORMATS = {
    f16: Format(2.0**-10, 2.0**-24, 65504.0),
    bf16: Format(2.0**-7, 2.0**-126, (2 - 2.0**-7) * 2.0**127),
    f32: Format(2.0**-23, 2.0**-126, (2 - 2.0**-23) * 2.0**127),
    f64: Format(2.0**-52, 2.0**-1022, (2 - 2.0**-52) * 2.0**1023),
}
EXACT_INTEGERS = 2.0**53


class Relation:
    """What is known of elements together. Each method says what is left of it after a step, or None."""

    def rounded(self, span: Span, stored: Format) -> Relation | None:
        return None

    def shifted(self, term: Span) -> Relation | None:
        return None

    def scaled(self, factor: Span) -> Relation | None:
        return None

    def in_moved_rows(self) -> Relation | None:
        """After a movement that keeps the last axis whole."""
        return None


class Span:
    """Each element that is not NaN lies in `low..high`, two arrays of one shape that broadcast to the tensor.

    An infinite end means that an element may be infinite. `constant` is the tensor itself, if it is known.
    """

    __slots__ = ("constant", "high", "low", "may_be_nan", "relation")

    def __init__(
        self, low: Any, high: Any, may_be_nan: Any = False, relation: Relation | None = None
    ) -> None:
        self.low: Array = np.asarray(low)
        self.high: Array = self.low if high is low else np.asarray(high)
        if self.low.shape != self.high.shape:
            self.low, self.high = np.broadcast_arrays(self.low, self.high)
        self.may_be_nan, self.relation = bool(may_be_nan), relation
        self.constant: Array | None = None

    @staticmethod
    def exactly(array: Array) -> Span:
        """Weights in f32 are not copied."""
        is_wide = array.dtype in (np.float32, np.float64)
        numbers = array if is_wide else array.astype(np.float32 if array.itemsize <= 2 else np.float64)
        if has_nan := bool(numbers.size) and np.isnan(numbers.min()):
            numbers = np.where(np.isnan(numbers), 0, numbers)
        span = Span(numbers, numbers, has_nan) if numbers.size else Span(0.0, 0.0)
        span.constant = array
        return span

    @property
    def ends(self) -> tuple[Array, Array]:
        """`low` and `high` in f64, to compute with."""
        return self.low.astype(np.float64, copy=False), self.high.astype(np.float64, copy=False)

    @property
    def least(self) -> float:
        return float(self.low.min())

    @property
    def greatest(self) -> float:
        return float(self.high.max())

    @property
    def peaks(self) -> Array:
        low, high = self.ends
        return np.asarray(np.maximum(-low, high))

    @property
    def peak(self) -> float:
        return max(-self.least, self.greatest)

    @property
    def is_finite(self) -> bool:
        return self.peak < math.inf

    @property
    def number(self) -> float | None:
        """The value of all elements, if they have just one."""
        return self.least if self.least == self.greatest and not self.may_be_nan else None

    def contains(self, other: Span) -> bool:
        is_inside = np.all(self.low <= other.low) and np.all(other.high <= self.high)
        return bool(is_inside) and self.may_be_nan >= other.may_be_nan

    def knowing(self, relation: Relation | None) -> Span:
        return Span(self.low, self.high, self.may_be_nan, relation)

    def or_nan(self, condition: Any = True) -> Span:
        return Span(self.low, self.high, self.may_be_nan or condition, self.relation)

    # Shapes.

    def rearranged(self, move: Callable[[Array], Array]) -> Span:
        low = move(self.low)
        if not low.size:
            return ZERO
        return Span(low, low if self.high is self.low else move(self.high), self.may_be_nan)

    def ranked(self, rank: int) -> Span:
        return self.rearranged(lambda ends: ends.reshape((1,) * (rank - ends.ndim) + ends.shape))

    def over(self, axes: Iterable[int], rank: int | None) -> Span:
        """The same ends for all positions along `axes`, of a tensor of that rank."""
        if rank is None:
            return self.whole()
        full, named = self.ranked(rank), tuple(axes)
        return Span(full.low.min(named, keepdims=True), full.high.max(named, keepdims=True), self.may_be_nan)

    def picked(self, positions: Array, axis: int) -> Span:
        return self.rearranged(lambda ends: ends.take(positions, axis))

    def by_column(self) -> Span:
        """With ends that differ only along the last axis."""
        leading = tuple(range(self.low.ndim - 1))
        return Span(self.low.min(leading), self.high.max(leading), self.may_be_nan)

    def whole(self) -> Span:
        return Span(self.least, self.greatest, self.may_be_nan)

    def with_rows_of(self, source: Span) -> Span:
        """What `source` knew of each row, for a tensor that is made of its rows."""
        return self.knowing(source.relation and source.relation.in_moved_rows())

    # Sets.

    def hull(self, *others: Span) -> Span:
        spans = self, *others
        low, high = zip(*(span.ends for span in spans), strict=True)
        return Span(reduce(np.minimum, low), reduce(np.maximum, high), any(s.may_be_nan for s in spans))

    def widened(self, later: Span) -> Span:
        """Without the ends that `later` goes past."""
        low = self.least if self.least <= later.least else -math.inf
        high = self.greatest if self.greatest >= later.greatest else math.inf
        return Span(low, high, self.may_be_nan or later.may_be_nan)

    def clamped(self, low: Any, high: Any) -> Span:
        """With each end brought into `low..high`."""
        ends = (np.minimum(np.maximum(end, low), high) for end in self.ends)
        return Span(next(ends), next(ends), self.may_be_nan, self.relation)

    def loosened(self, relative: float, absolute: float = 0.0) -> Span:
        """With room for an error of that size, which does not change a sign."""

        def lowered(end: Array) -> Array:
            below = end * np.where(end > 0, 1 - relative, 1 + relative) - absolute
            return np.asarray(np.where(end >= 0, np.maximum(below, 0), below))

        low, high = self.ends
        return Span(lowered(low), -lowered(-high), self.may_be_nan, self.relation)

    def stored_as(self, kind: ElementType) -> Span:
        """What is left of real results in a type, whether they are rounded to it now or later."""
        low, high = self.ends
        if kind.is_integral:
            least, greatest = kind.range
            is_exact = self.peak < EXACT_INTEGERS and not self.may_be_nan
            fits = is_exact and least <= self.least and self.greatest <= greatest
            return Span(np.floor(low), np.ceil(high)) if fits else Span(float(least), float(greatest))
        if kind not in FORMATS:
            return ANYTHING
        stored = FORMATS[kind]
        if kind is f64:  # The ends were themselves rounded.
            low, high = self.loosened(2 * stored.epsilon).ends
        rounded = Span(_rounded_down(low, kind), -_rounded_down(-high, kind), self.may_be_nan)
        return rounded.knowing(self.relation and self.relation.rounded(rounded, stored))

    # Arithmetic on real numbers and the two infinities.

    def __neg__(self) -> Span:
        low, high = self.ends
        return Span(-high, -low, self.may_be_nan)

    def __abs__(self) -> Span:
        low, high = self.ends
        return Span(np.maximum(np.maximum(low, -high), 0), self.peaks, self.may_be_nan)

    def __add__(self, other: Span) -> Span:
        (a, b), (c, d) = self.ends, other.ends
        cancels = np.any(np.isnan(a + d)) or np.any(np.isnan(b + c))
        relation = (self.relation and self.relation.shifted(other)) or (
            other.relation and other.relation.shifted(self)
        )
        low, high = np.fmax(a + c, -math.inf), np.fmin(b + d, math.inf)
        return Span(low, high, cancels or self.may_be_nan or other.may_be_nan, relation)

    def __sub__(self, other: Span) -> Span:
        return self + -other

    def __mul__(self, other: Span) -> Span:
        corners = [np.where((a == 0) | (b == 0), 0, a * b) for a in self.ends for b in other.ends]
        is_undefined = self._zero_meets_infinity(other) or other._zero_meets_infinity(self)
        relation = (self.relation and self.relation.scaled(other)) or (
            other.relation and other.relation.scaled(self)
        )
        low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
        return Span(low, high, is_undefined or self.may_be_nan or other.may_be_nan, relation)

    def _zero_meets_infinity(self, other: Span) -> bool:
        return not other.is_finite and bool(np.any(self.holds_zero & np.isinf(other.peaks)))

    @property
    def holds_zero(self) -> Array:
        return np.asarray((self.low <= 0) & (self.high >= 0))

    def reciprocal(self) -> Span:
        """A zero may have either sign."""
        (low, high), pole = self.ends, self.holds_zero
        return Span(np.where(pole, -math.inf, 1 / high), np.where(pole, math.inf, 1 / low), self.may_be_nan)

    def squared(self) -> Span:
        low, high = abs(self).ends
        return Span(low * low, high * high, self.may_be_nan)

    def __repr__(self) -> str:
        return f"{self.least + 0:.6g}..{self.greatest + 0:.6g}{' or NaN' * self.may_be_nan}"


def _rounded_down(ends: Array, kind: ElementType) -> Array:
    least, one = FORMATS[kind].least, kind.dtype.type
    nearest = np.where(np.abs(ends) < least, np.where(ends < 0, -least, 0), ends).astype(kind.dtype)
    is_above = nearest.astype(np.float64) > ends
    return np.where(is_above, np.nextafter(nearest, one(-math.inf)), nearest).astype(np.float64)


ANYTHING = Span(-math.inf, math.inf, may_be_nan=True)
ZERO = Span(0.0, 0.0)
