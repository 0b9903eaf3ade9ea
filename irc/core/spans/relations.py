"""What normalizations and Softmax guarantee about a row, which intervals alone would lose."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from irc.core.element_type import Array, ElementType
from irc.core.spans import sums
from irc.core.spans.curves import APPROXIMATION
from irc.core.spans.span import ZERO, Format, Relation, Span
from irc.core.symint import SymInt

if TYPE_CHECKING:
    from irc.core.output import Output


class RowFact(Relation):
    """A relation among the elements along the last axis, which bounds their product with a matrix."""

    def in_moved_rows(self) -> Relation:
        return self

    def product(self, row: Span, matrix: Span, depth: SymInt, kind: ElementType) -> Span:
        raise NotImplementedError


class Ellipsoid(RowFact):
    """Each row is `centre + radii * z`, for some z whose length is at most 1."""

    def __init__(self, centre: Span, radii: Array) -> None:
        self.centre, self.radii = centre, radii

    def _with_error(self, errors: Array) -> Ellipsoid:
        return Ellipsoid(self.centre + Span(-errors, errors).by_column(), self.radii)

    def rounded(self, span: Span, stored: Format) -> Relation | None:
        return self._with_error(stored.epsilon * span.peaks + stored.least) if span.is_finite else None

    def shifted(self, term: Span) -> Relation:
        return Ellipsoid(self.centre + term.by_column(), self.radii)

    def scaled(self, factor: Span) -> Relation:
        return Ellipsoid(self.centre * factor.by_column(), self.radii * factor.by_column().peaks)

    def product(self, row: Span, matrix: Span, depth: SymInt, kind: ElementType) -> Span:
        """By Cauchy-Schwarz, a column w moves the result by at most the length of `radii * w`."""
        centre = self._with_error(sums.sum_error(depth, kind) * row.peaks).centre
        squares = np.broadcast_to(np.square(self.radii), (1, int(depth)))
        sizes = matrix.low if matrix.low is matrix.high else matrix.peaks
        columns = np.broadcast_to(sizes, (*sizes.shape[:-2], int(depth), sizes.shape[-1]))
        reach = np.sqrt(np.concatenate([squares @ np.square(b) for b in sums.column_blocks(columns)], -1))
        return sums.contracted(centre.ranked(2), matrix, depth, kind) + Span(-reach, reach)


class Shares(RowFact):
    """No element is negative, and each row adds up to at most `total`."""

    def __init__(self, total: float) -> None:
        self.total = total

    def rounded(self, span: Span, stored: Format) -> Relation:
        return Shares(self.total * (1 + 2 * stored.epsilon))

    def scaled(self, factor: Span) -> Relation | None:
        return Shares(self.total * factor.greatest) if factor.least >= 0 and factor.is_finite else None

    def product(self, row: Span, matrix: Span, depth: SymInt, kind: ElementType) -> Span:
        total = self.total * (1 + sums.sum_error(depth, kind))
        return matrix.over([-2], matrix.low.ndim).hull(ZERO) * Span(total, total)


class Norm(Relation):
    """Ties each element to the length L of the part of `source` along `axes` that it stands for.

    With a positive `power` it is at least `factor * L**power - loss`, where the loss is that of squares
    that underflow. With a negative one it lies between 0 and `factor * L**power`.
    """

    def __init__(self, source: Output, axes: list[int], power: float, factor: float, loss: float) -> None:
        self.source, self.axes, self.power, self.factor, self.loss = source, axes, power, factor, loss

    @staticmethod
    def of_squares(source: Output) -> Norm:
        return Norm(source, [], 2, 1 - APPROXIMATION, 0.0)

    def rounded(self, span: Span, stored: Format) -> Relation:
        factor = self.factor * (1 - math.copysign(2 * stored.epsilon, self.power))
        loss = self.loss + stored.least if self.power == 2 else self.loss
        return Norm(self.source, self.axes, self.power, factor, loss)

    def shifted(self, term: Span) -> Relation | None:
        return self if self.power > 0 and term.least >= 0 else None

    def scaled(self, factor: Span) -> Relation | None:
        if not (factor.least > 0 and factor.is_finite):
            return None
        gain = factor.least if self.power > 0 else factor.greatest
        return Norm(self.source, self.axes, self.power, self.factor * gain, self.loss * gain)

    def summed(self, axes: list[int], count: SymInt, kind: ElementType, *, divided: bool) -> Norm | None:
        """For the sum or the mean of squares."""
        if self.axes or self.power != 2 or (divided and not 0 < count.max < math.inf):
            return None
        share = 1 / count.max if divided else 1.0
        factor = self.factor * share * (1 - sums.sum_error(count, kind))
        return Norm(self.source, axes, 2, factor, self.loss * min(count.max, 2.0**63) * share)

    def rooted(self) -> Norm:
        """For the root of a sum of squares that may be 0."""
        return Norm(self.source, self.axes, 1, self.factor**0.5 * (1 - APPROXIMATION), self.loss**0.5)

    def raised(self, span: Span, exponent: float) -> Norm | None:
        """For a power of the value, whose range `span` must stay clear of 0 to make up for the loss."""
        if self.power <= 0 or not span.least > 0:
            return None
        factor = self.factor / (1 + self.loss / span.least)
        slack = 1 - math.copysign(APPROXIMATION, exponent)
        return Norm(self.source, self.axes, self.power * exponent, factor**exponent * slack, 0.0)


def power_of(span: Span, exponent: float) -> Relation | None:
    """What a power of a value keeps of its tie to a length."""
    return span.relation.raised(span, exponent) if isinstance(span.relation, Norm) and exponent else None


def kept_by_maximum(span: Span) -> Relation | None:
    return span.relation if isinstance(span.relation, Norm) and span.relation.power > 0 else None


def normalized(product: Span, value: Output, factor: Span) -> Span:
    """`product` is `value` times `factor`. If that is one over its length, the product has a fixed length."""
    norm = factor.relation
    if not (isinstance(norm, Norm) and norm.source is value and norm.power == -1 and factor.is_finite):
        return product
    radius = norm.factor
    spans_rows = (value.rank or 0) - 1 in norm.axes and value.partial_shape[-1].is_static
    return product.clamped(-radius, radius).knowing(Ellipsoid(ZERO, np.array(radius)) if spans_rows else None)
