"""Ops that join tensors along an axis, or take them apart."""

import itertools

import numpy as np

from irc.core.element_type import Array
from irc.core.fields import Aux, In, InList
from irc.core.node import Node
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import Span
from irc.core.symint import UNKNOWN_SIZE, Dimension, sym

_MAX_PARTS = _MAX_JOINED_ENDS = 1 << 16


@op("Concat", version=0)
class Concat(Node):
    """`values` joined along `axis`. All other sizes must agree."""

    values: InList
    axis: int
    moves = ("values",)
    ignores_integer_width = True

    def validate_and_infer_types(self) -> None:
        self.check(self.inputs, "there is nothing to join")
        kind, shapes = self.common_type(*self.inputs), [v.partial_shape for v in self.inputs]
        self.offsets: list[Dimension] = []
        """Where each part starts along the axis, and then the end. Empty while the rank is unknown."""
        shape = next((shape for shape in shapes if shape.rank is not None), shapes[0])
        if shape.rank is not None:
            axis = self.normal_axis(self.axis, shape.rank)
            dims = list(shape)
            for source in self.inputs:
                for position, size in enumerate(self.ranked(source, len(dims))):
                    if position != axis:
                        dims[position] = self.equal_size(dims[position], size, f"sizes of axis {position}")
            self.offsets = list(itertools.accumulate((part[axis] for part in shapes), initial=sym(0)))
            dims[axis] = self.offsets[-1]
            shape = PartialShape(dims)
        self.set_output_type(0, kind, shape)

    def compute(self, values: list[Array]) -> Array:
        return np.concatenate(values, self.axis)

    def infer_spans(self, values: list[Span]) -> Span | None:
        if (rank := self.output().rank) is None:
            return None
        axis, lengths = self.axis % rank, [value.partial_shape[self.axis] for value in self.inputs]
        shared = Span.hull(*(part.over([axis], rank) for part in values))
        if self.offsets[-1].max * shared.low.size > _MAX_JOINED_ENDS or not all(n.is_static for n in lengths):
            return shared
        before, after = shared.low.shape[:axis], shared.low.shape[axis + 1 :]
        parts = [np.broadcast_arrays(*part.ends, np.empty((*before, int(length), *after)))[:2]
                 for part, length in zip(values, lengths, strict=True)]  # fmt: skip
        low, high = np.concatenate(parts, axis + 1)
        return Span(low, high, shared.may_be_nan) if low.size else shared


class SplitBase(Node):
    data: In
    axis: Aux
    moves = ("data",)
    ignores_integer_width = True

    def validate_and_infer_types(self) -> None:
        shape = self.data.partial_shape
        axis = self.known_axis(self.axis, shape.rank)
        for index, size in enumerate(self.lengths(UNKNOWN_SIZE if axis is None else shape[axis])):
            part = PartialShape.of_rank(shape.rank) if axis is None else shape.replaced(axis, size)
            self.set_output_type(index, self.common_type(self.data), part)

    def lengths(self, total: Dimension) -> list[Dimension]:
        raise NotImplementedError

    def infer_spans(self, data: Span, *_: Span) -> list[Span] | None:
        rank, axis = self.data.rank, self.known_axis(self.axis, self.data.rank)
        if rank is None or axis is None:
            return None
        lengths, data = [part.partial_shape[axis] for part in self.outputs], data.ranked(rank)
        if data.low.shape[axis] == 1 or not all(length.is_static for length in lengths):
            return [data.over([axis], rank)] * len(lengths)
        offsets = itertools.accumulate(map(int, lengths), initial=0)
        return [data.picked(np.arange(*ends), axis) for ends in itertools.pairwise(offsets)]


@op("Split", version=1)
class Split(SplitBase):
    """`data` in `num_splits` equal parts along `axis`."""

    num_splits: int
    scalar_inputs = ("axis",)

    def lengths(self, total: Dimension) -> list[Dimension]:
        self.check(0 < self.num_splits <= _MAX_PARTS, f"num_splits must be in 1..{_MAX_PARTS}")
        self.check((total % self.num_splits).min == 0, f"{total} does not divide by {self.num_splits}")
        return [total // self.num_splits] * self.num_splits

    def compute(self, data: Array, axis: Array) -> list[Array]:
        return np.split(data, self.num_splits, axis.item())


@op("VariadicSplit", version=1)
class VariadicSplit(SplitBase):
    """`data` in parts of the given lengths along `axis`. One length may be -1, for the rest."""

    split_lengths: Aux
    vector_inputs = ("split_lengths",)

    def lengths(self, total: Dimension) -> list[Dimension]:
        lengths, count = self.integers(self.split_lengths), self.split_lengths.partial_shape.size
        self.check(count.is_static and 0 < count.min <= _MAX_PARTS, "the number of parts must be static")
        if lengths is None:
            return [Dimension(0, total.max)] * int(count)
        self.check(lengths.count(sym(-1)) <= 1 and all(n.max >= -1 for n in lengths), "a length is negative")
        given = [Dimension(0, total.max) if n.min < 0 else n for n in lengths if n != -1]
        if len(given) == len(lengths):
            self.equal_size(total, sum(given, sym(0)), "the size and the sum of the lengths")
        else:
            given.insert(lengths.index(sym(-1)), total - sum(given, sym(0)))
        return given

    def compute(self, data: Array, axis: Array, split_lengths: Array) -> list[Array]:
        total, lengths = data.shape[axis.item()], split_lengths.ravel().astype(np.int64)
        sizes = np.where(lengths == -1, total - lengths.sum() - 1, lengths)
        if sizes.sum() != total or sizes.min() < 0:
            raise ValueError(f"the lengths {lengths.tolist()} do not add up to {total}")
        return np.split(data, np.cumsum(sizes)[:-1], axis.item())
