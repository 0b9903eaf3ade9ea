"""Ops that pick elements by position."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from irc.core import symint
from irc.core.element_type import INTEGER, Array
from irc.core.fields import Aux, OptionalAux, optional
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import Span
from irc.core.symint import INT64_MAX, UNKNOWN_SIZE, Dimension, SymInt
from irc.ops.tensor.reshaping import Movement
from irc.reference import movement


class Window(NamedTuple):
    """What a Slice takes along one axis: `length` elements from `start`, `step` apart."""

    start: SymInt
    length: Dimension
    step: int


@lru_cache(maxsize=1 << 12)
def window(size: Dimension, start: SymInt, stop: SymInt, step: int) -> Window:
    """Resolve negative positions and clamp, as Slice does."""

    def position(value: SymInt, low: int, high: SymInt) -> SymInt:
        if value.min >= INT64_MAX or value.max <= -INT64_MAX:
            return high if value.min > 0 else symint.minimum(low, high)
        from_end = symint.minimum(symint.maximum(value + size, low), high)
        return symint.select(symint.less(value, 0), from_end, symint.minimum(value, high))

    last = size if step > 0 else size - 1
    first, end = position(start, 0, last), position(stop, 0 if step > 0 else -1, last)
    span = symint.maximum(end - first if step > 0 else first - end, 0)
    length = symint.ceil_div(span, abs(step)).within(0, size.max)
    return Window(first, UNKNOWN_SIZE if length is None else length, step)


@op("Slice", version=8)
class Slice(Movement):
    """`data[start:stop:step]` along each of `axes`, by default the first ones. Ends are clamped."""

    start: Aux
    stop: Aux
    step: Aux
    axes: OptionalAux = optional()
    vector_inputs = ("start", "stop", "step", "axes")

    def windows(self) -> dict[int, Window | None] | None:
        """By sliced axis, its window or, if its step is dynamic, None. None if the axes are unknown."""
        shape = self.data.partial_shape
        lists = [self.integers(source) for source in (self.start, self.stop, self.step)]
        starts, stops, steps = lists
        if shape.rank is None or starts is None or stops is None or steps is None:
            return None
        axes = list(range(len(starts))) if self.axes is None else self.known_ints(self.axes)
        if axes is None:
            return None
        self.check(len(starts) == len(stops) == len(steps) == len(axes), "the lists differ in length")
        self.check(0 not in steps, "a step is 0")
        rows = zip(self.normal_axes(axes, shape.rank), starts, stops, steps, strict=True)
        return {
            axis: window(shape[axis], start, stop, int(step)) if step.is_static else None
            for axis, start, stop, step in rows
        }

    def result_shape(self, shape: PartialShape) -> PartialShape:
        windows = self.windows()
        if shape.rank is None:
            return shape
        if windows is None:
            windows = dict.fromkeys(range(shape.rank))
        for axis, taken in windows.items():
            shape = shape.replaced(axis, Dimension(0, shape[axis].max) if taken is None else taken.length)
        return shape

    def compute(self, data: Array, start: Array, stop: Array, step: Array, axes: Array | None) -> Array:
        flat = None if axes is None else axes.ravel()
        return movement.slice_axes(data, start.ravel(), stop.ravel(), step.ravel(), flat)

    def infer_spans(self, data: Span, *_: Span | None) -> Span | None:
        rank, windows = self.data.rank, self.windows()
        if rank is None or windows is None:
            return None
        found = data.ranked(rank)
        for axis, taken in windows.items():
            if found.low.shape[axis] > 1 and taken and taken.start.is_static and taken.length.is_static:
                positions = int(taken.start) + taken.step * np.arange(int(taken.length))
                found = found.picked(positions, axis).ranked(rank)
            else:
                found = found.over([axis], rank)
        return found if rank - 1 in windows else found.with_rows_of(data)


class GatherBase(Movement):
    indices: Aux
    axis: Aux

    @property
    def batch_rank(self) -> int:
        batch_dims: int = getattr(self, "batch_dims", 0)
        return batch_dims if batch_dims >= 0 else batch_dims + (self.indices.rank or 0)

    def result_shape(self, shape: PartialShape) -> PartialShape:
        self.common_type(self.indices, kinds=INTEGER)
        axis, picks, batch = (
            self.known_axis(self.axis, shape.rank),
            self.indices.partial_shape,
            self.batch_rank,
        )
        if shape.rank is None or picks.rank is None:
            return PartialShape()
        if axis is None:
            return PartialShape.of_rank(shape.rank + picks.rank - 1 - batch)
        self.check(0 <= batch <= min(axis, picks.rank), "batch_dims is out of range")
        if self.indices.constant is not None and self.indices.constant.size:
            used, size = self.indices.bounds(), shape[axis]
            self.check(
                -size.max <= used.min and used.max < size.max, f"an index is out of range for size {size}"
            )
        shared = map(self.equal_size, shape[:batch], picks[:batch])
        return PartialShape([*shared, *shape[batch:axis], *picks[batch:], *shape[axis + 1 :]])

    def compute(self, data: Array, indices: Array, axis: Array) -> Array:
        batch_dims = getattr(self, "batch_dims", 0)
        return movement.gather(data, indices, axis.item(), batch_dims + indices.ndim * (batch_dims < 0))

    def infer_spans(self, data: Span, *_: Span) -> Span | None:
        rank, picks, batch = self.data.rank, self.indices.rank, self.batch_rank
        if rank is None or picks is None or (axis := self.known_axis(self.axis, rank)) is None:
            return None
        if self.indices.constant is not None and self.indices.is_small and not batch:
            positions, varies = self.indices.constant, data.ranked(rank).low.shape[axis] > 1
            found = data.ranked(rank).picked(positions if varies else np.zeros([1] * picks, int), axis)
        else:
            found = data.over([axis], rank).picked(np.zeros([1] * (picks - batch), int), axis)
        return found if axis == rank - 1 else found.with_rows_of(data)


@op("Gather", version=1)
class GatherV1(GatherBase):
    """The slices of `data` along `axis` that `indices` name."""


@op("Gather", version=7)
class GatherV7(GatherBase):
    """Version 1, where the first `batch_dims` axes of `data` and `indices` correspond."""

    batch_dims: int = 0


@op("Gather", version=8)
class Gather(GatherBase):
    """The slices of `data` along `axis` that `indices` name; a negative index counts from the end.

    The first `batch_dims` axes of both correspond. An index out of range is an error.
    """

    batch_dims: int = 0
