"""Ops that sort, search and accumulate."""

from typing import Literal

import numpy as np

from irc.core import symint
from irc.core.element_type import NUMBER, Array, ElementType, i32, i64
from irc.core.fields import Aux, In, OptionalAux, optional
from irc.core.node import Node
from irc.core.output import Output, Value, symbolic_array
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import ZERO, Span, sums
from irc.core.symint import UNKNOWN_SIZE, Dimension, SymInt, sym
from irc.core.values import set_envelope
from irc.ops.indexing.checks import bound_output, check_least_rank, count_in, index_type
from irc.ops.tensor import Convert, ReduceSum, Unsqueeze
from irc.reference import indexing, ordering

_MAX_COMPARED = 256


class TopKBase(Node):
    data: In
    k: Aux
    axis: int = -1
    mode: Literal["max", "min"] = "max"
    sort: Literal["value", "index", "none"] = "value"
    index_element_type: ElementType = i32
    scalar_inputs = ("k",)

    def validate_and_infer_types(self) -> None:
        kind, shape, k = (
            self.common_type(self.data, kinds=NUMBER),
            self.data.partial_shape,
            count_in(self, self.k),
        )
        size = UNKNOWN_SIZE
        if shape.rank is not None:
            size = shape[self.normal_axis(self.axis, shape.rank)]
            shape = shape.replaced(self.axis, symint.minimum(k, size))
        self.set_output_type(0, kind, shape)
        self.set_output_type(1, index_type(self, "index_element_type"), self.outputs[0].partial_shape)
        bound_output(self.outputs[1], 0, size.max - 1)
        if kind.is_integer:
            set_envelope(self.outputs[0], self.data.bounds())

    def compute(self, data: Array, k: Array) -> list[Array]:
        return ordering.top_k(
            data, k.item(), self.axis, largest=self.mode == "max", by_index=self.sort == "index"
        )

    def infer_spans(self, data: Span, _: Span) -> Span:
        return data.over([self.axis], self.data.rank)


@op("TopK", version=1)
class TopKV1(TopKBase):
    """Version 11 without `stable`."""


@op("TopK", version=3)
class TopKV3(TopKBase):
    """Version 11 without `stable`."""


@op("TopK", version=11)
class TopK(TopKBase):
    """The `k` largest or smallest elements along `axis`, or all if there are fewer, and their indices.

    `stable` asks that the earlier of equal elements come first, which irc always does.
    """

    stable: bool = False


@op("NonZero", version=3)
class NonZero(Node):
    """The coordinates of the elements that are not 0, one column for each, in row-major order."""

    data: In
    output_type: ElementType = i64

    def validate_and_infer_types(self) -> None:
        self.common_type(self.data, kinds=(*NUMBER, "boolean"))
        shape = self.data.partial_shape
        rows = Dimension(1, float("inf")) if shape.rank is None else max(shape.rank, 1)
        self.set_output_type(0, index_type(self, "output_type"), [rows, self._count()])
        longest = UNKNOWN_SIZE.max if shape.rank is None else max((size.max for size in shape), default=1)
        bound_output(self.output(), 0, longest - 1)

    def _count(self) -> Dimension:
        data, total = self.data, self.data.partial_shape.size
        if data.constant is not None:
            return sym(np.count_nonzero(data.constant))
        if (elements := data.elements()) is not None:
            return sum((1 - symint.equal(item, 0) for item in elements.flat), sym(0))
        if data.element_type.is_integral and not data.bounds().contains(0):
            return total
        return Dimension(0, total.max)

    def compute(self, data: Array) -> Array:
        return np.array(np.nonzero(np.atleast_1d(data)))


@op("Unique", version=10)
class Unique(Node):
    """The distinct elements, or slices along `axis`, ascending if `sorted` and else as they first occur.

    The other outputs are where each first occurs, which of them each original is, and their counts.
    """

    data: In
    axis: OptionalAux = optional()
    sorted: bool = True
    index_element_type: ElementType = i64
    count_element_type: ElementType = i64

    def validate_and_infer_types(self) -> None:
        shape, axis = self.data.partial_shape, 0
        if self.axis is None:
            shape = PartialShape([shape.size])
        elif (known := self.known_axis(self.axis, shape.rank)) is None:
            shape = PartialShape.of_rank(shape.rank)
        else:
            axis = known
        total, indices = shape[axis], index_type(self, "index_element_type")
        count = Dimension(min(total.min, 1), total.max)
        self.set_output_type(1, indices, [count])
        distinct = self.outputs[1].partial_shape
        is_placed = self.axis is None or self.axis.constant is not None
        self.set_output_type(
            0, self.common_type(self.data), shape.replaced(axis, distinct[0]) if is_placed else shape
        )
        self.set_output_type(2, indices, [total])
        self.set_output_type(3, index_type(self, "count_element_type"), distinct)
        for output, low in zip(self.outputs[1:], (0, 0, 1), strict=True):
            bound_output(output, low, total.max - 1 + low)

    def compute(self, data: Array, axis: Array | None) -> list[Array]:
        return ordering.unique(data, None if axis is None else axis.item(), ascending=self.sorted)

    def infer_spans(self, data: Span, _: Span | None) -> Span:
        return data.whole()


def _count_passed(rows: Output, values: Output, right: bool, kind: ElementType) -> Value | None:
    """A search spelled as a comparison with the whole row, if that is short."""
    if rows.rank is None or rows.partial_shape[-1].max > _MAX_COMPARED:
        return None
    row, column = rows if rows.rank == 1 else Unsqueeze(rows, [-2]), Unsqueeze(values, [-1])
    return ReduceSum(Convert(~(row > column if right else row >= column), kind), [-1])


@op("Bucketize", version=3)
class Bucketize(Node):
    """For each element, the number of its bucket among the ascending boundaries `buckets`."""

    data: In
    buckets: Aux
    output_type: ElementType = i64
    with_right_bound: bool = True

    def validate_and_infer_types(self) -> None:
        for source in self.inputs:
            self.common_type(source, kinds=NUMBER)
        self.set_output_type(0, index_type(self, "output_type"), self.data.partial_shape)
        bound_output(self.output(), 0, self.ranked(self.buckets, 1)[0].max)

    def compute(self, data: Array, buckets: Array) -> Array:
        return ordering.search_sorted(buckets, data, right=not self.with_right_bound)

    def decompose(self) -> Value | None:
        if self.data.element_type is not self.buckets.element_type:
            return None
        return _count_passed(self.buckets, self.data, not self.with_right_bound, self.output_type)


@op("SearchSorted", version=15)
class SearchSorted(Node):
    """Where each of `values` belongs in its ascending row; with `right_mode`, after its equals."""

    sorted_sequence: In
    values: In
    right_mode: bool = False
    output_type: ElementType = i64

    def validate_and_infer_types(self) -> None:
        self.common_type(*self.inputs, kinds=NUMBER)
        check_least_rank(self, self.sorted_sequence, 1)
        rows, shape = self.sorted_sequence.partial_shape, self.values.partial_shape
        if (rows.rank or 1) > 1:
            shape = self.ranked(self.values, len(rows))
            shape = PartialShape([*map(self.equal_size, rows[:-1], shape), shape[-1]])
        self.set_output_type(0, index_type(self, "output_type"), shape)
        bound_output(self.output(), 0, rows[-1].max)

    def compute(self, sorted_sequence: Array, values: Array) -> Array:
        return ordering.search_sorted(sorted_sequence, values, right=self.right_mode)

    def decompose(self) -> Value | None:
        return _count_passed(self.sorted_sequence, self.values, self.right_mode, self.output_type)


@op("CumSum", version=0)
class CumSum(Node):
    """Running sums along `axis`, by default 0. An `exclusive` sum leaves out the element itself."""

    data: In
    axis: OptionalAux = optional()
    exclusive: bool = False
    reverse: bool = False
    scalar_inputs = ("axis",)

    @property
    def summed_axis(self) -> int | None:
        """The axis counted from the front, where it is known."""
        return 0 if self.axis is None else self.known_axis(self.axis, self.data.rank)

    def validate_and_infer_types(self) -> None:
        check_least_rank(self, self.data, 1)
        if self.axis is not None:
            self.known_axis(self.axis, self.data.rank)
        self.set_output_type(0, self.common_type(self.data, kinds=NUMBER), self.data.partial_shape)

    def compute(self, data: Array, axis: Array | None) -> Array:
        along = 0 if axis is None else axis.item()
        return indexing.cumulative_sum(data, along, exclusive=self.exclusive, reverse=self.reverse)

    def infer_elements(self) -> Array | None:
        elements, axis = self.data.elements(), self.summed_axis
        if elements is None or axis is None:
            return None
        sums = self.compute(elements, np.array(axis))
        return symbolic_array([sym(item) for item in sums.flat], sums.shape)

    def infer_envelope(self) -> SymInt:
        axis, item = self.summed_axis, self.data.bounds()
        length = UNKNOWN_SIZE if axis is None else self.data.partial_shape[axis]
        terms = SymInt(1, max(length.max, 1)) - int(self.exclusive)
        return item.interval * terms

    def infer_spans(self, data: Span, _: Span | None) -> Span | None:
        if (axis := self.summed_axis) is None or self.data.rank is None:
            return None
        terms = data.knowing(None).hull(ZERO)
        return sums.total(terms, [axis], self.data.partial_shape, self.data.element_type).hull(ZERO)
