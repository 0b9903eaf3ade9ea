"""Ops that combine the elements along some axes."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from irc.core import symint
from irc.core.element_type import BOOLEAN, NUMBER, Array, Kinds
from irc.core.fields import Aux, In
from irc.core.node import Node
from irc.core.output import symbolic_array
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import Span, sums
from irc.core.spans.curves import APPROXIMATION, Curve
from irc.core.spans.relations import Norm
from irc.core.spans.span import FORMATS
from irc.core.symint import Dimension, SymInt
from irc.reference import reduction


class Reduction(Node):
    """Reduces `data` along `axes`; an empty list of axes reduces nothing."""

    data: In
    axes: Aux
    keep_dims: bool = False
    accepts: ClassVar[Kinds] = NUMBER
    kernel: ClassVar[Callable[..., Any]]
    symbolic: ClassVar[Callable[[SymInt, SymInt], SymInt] | None] = None
    """Combines two exact integers."""

    @property
    def reduced_axes(self) -> list[int] | None:
        """The axes counted from the front, in order, where they are known."""
        axes, rank = self.known_ints(self.axes), self.data.rank
        return None if axes is None or rank is None else sorted({self.normal_axis(a, rank) for a in axes})

    def validate_and_infer_types(self) -> None:
        shape, axes, count = self.data.partial_shape, self.reduced_axes, self.axes.partial_shape.size
        if axes is not None:
            sizes = (
                1 if axis in axes else size
                for axis, size in enumerate(shape)
                if self.keep_dims or axis not in axes
            )
            shape = PartialShape(sizes)
        elif self.keep_dims or shape.rank is None:
            shape = PartialShape.of_rank(shape.rank)
        else:
            shape = PartialShape.of_rank(
                shape.rank - int(count) if count.is_static and count.min <= min(shape.rank, 1) else None
            )
        self.set_output_type(0, self.common_type(self.data, kinds=self.accepts), shape)

    def compute(self, data: Array, axes: Array) -> Any:
        named = {np.lib.array_utils.normalize_axis_index(axis, data.ndim) for axis in axes.flat}
        return type(self).kernel(data, axis=tuple(named), keepdims=self.keep_dims)

    def infer_elements(self) -> Array | None:
        elements, axes, combine = self.data.elements(), self.reduced_axes, type(self).symbolic
        if elements is None or axes is None or combine is None or not elements.size:
            return None
        count = math.prod(elements.shape[axis] for axis in axes)
        rows = np.moveaxis(elements, axes, range(-len(axes), 0)).reshape(-1, count)
        return symbolic_array([reduce(combine, row) for row in rows], self.output().shape)

    def infer_spans(self, data: Span, _: Span) -> Span | None:
        axes = self.reduced_axes
        found = None if axes is None else self.reduced_span(data, axes)
        if found is None or axes is None or self.keep_dims:
            return found
        return found.ranked(len(self.data.partial_shape)).rearranged(lambda ends: ends.squeeze(tuple(axes)))

    def reduced_span(self, data: Span, axes: list[int]) -> Span | None:
        """The range of the result, with the reduced axes kept."""
        return None

    def _total(self, terms: Span, axes: list[int], *, divided: bool = False) -> Span:
        kind, norm = self.data.element_type, terms.relation
        found = (sums.mean if divided else sums.total)(terms, axes, self.data.partial_shape, kind)
        if isinstance(norm, Norm) and norm.source.partial_shape == self.data.partial_shape:
            return found.knowing(norm.summed(axes, self._count(), kind, divided=divided))
        return found

    def _count(self) -> Dimension:
        """How many elements go into each result."""
        axes = self.reduced_axes
        return Dimension() if axes is None else symint.product(self.data.partial_shape[a] for a in axes)


class Extremum(Reduction):
    """A reduction that picks one of the elements, if there are any."""

    ignores_integer_width = True

    def infer_envelope(self) -> SymInt | None:
        return self.data.bounds() if self._count().min > 0 else None

    def reduced_span(self, data: Span, axes: list[int]) -> Span:
        pick = np.max if type(self).symbolic is symint.maximum else np.min
        found = data.ranked(len(self.data.partial_shape))
        found = found.rearranged(lambda ends: pick(ends, tuple(axes), keepdims=True))
        of_none = -math.inf if pick is np.max else math.inf
        return found if self._count().min else found.hull(Span(of_none, of_none))


@op("ReduceSum", version=1)
class ReduceSum(Reduction):
    """The sum."""

    kernel, symbolic = reduction.total, SymInt.__add__
    ignores_integer_width = True

    def infer_envelope(self) -> SymInt:
        return self.data.bounds() * self._count()

    def reduced_span(self, data: Span, axes: list[int]) -> Span:
        return self._total(data, axes)


@op("ReduceProd", version=1)
class ReduceProd(Reduction):
    """The product."""

    kernel, symbolic = np.prod, SymInt.__mul__
    ignores_integer_width = True


@op("ReduceMean", version=1)
class ReduceMean(Reduction):
    """The mean, which for integers rounds toward zero; of no elements, 0."""

    kernel = reduction.mean

    def reduced_span(self, data: Span, axes: list[int]) -> Span:
        return self._total(data, axes, divided=True)


@op("ReduceMax", version=1)
class ReduceMax(Extremum):
    """The greatest element; of none, the type's lowest value."""

    kernel, symbolic = reduction.greatest, symint.maximum


@op("ReduceMin", version=1)
class ReduceMin(Extremum):
    """The least element; of none, the type's highest value."""

    kernel, symbolic = reduction.least, symint.minimum


@op("ReduceLogicalAnd", version=1)
class ReduceLogicalAnd(Extremum):
    """Whether all hold."""

    accepts, kernel, symbolic = BOOLEAN, np.all, symint.minimum


@op("ReduceLogicalOr", version=1)
class ReduceLogicalOr(Extremum):
    """Whether any holds."""

    accepts, kernel, symbolic = BOOLEAN, np.any, symint.maximum


@op("ReduceL1", version=4)
class ReduceL1(Reduction):
    """The sum of the absolute values."""

    kernel = reduction.l1_norm

    def reduced_span(self, data: Span, axes: list[int]) -> Span:
        return self._total(abs(data), axes)


@op("ReduceL2", version=4)
class ReduceL2(Reduction):
    """The square root of the sum of the squares."""

    kernel = reduction.l2_norm

    def reduced_span(self, data: Span, axes: list[int]) -> Span | None:
        kind = self.data.element_type
        if kind not in FORMATS:
            return None
        squares = data.squared().knowing(Norm.of_squares(self.data)).stored_as(kind)
        total = self._total(squares, axes)
        found = Curve(error=0).span(np.sqrt, total.stored_as(kind)).loosened(APPROXIMATION)
        return found.knowing(total.relation.rooted() if isinstance(total.relation, Norm) else None)
