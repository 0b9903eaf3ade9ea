"""Ops that reorder elements along axes, and keep the shape."""

from typing import Literal

import numpy as np

from irc.core.element_type import BOOLEAN, NUMBER, Array
from irc.core.fields import Aux
from irc.core.output import Output, Value
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.symint import INT64_MAX
from irc.ops.indexing.spelling import positions, size_of, vector
from irc.ops.tensor import Gather, Maximum, Slice
from irc.ops.tensor.reshaping import Movement
from irc.reference import decoding


@op("Reverse", version=1)
class Reverse(Movement):
    """`data` reversed along the axes that `axes` lists or, in mask mode, marks."""

    axes: Aux
    mode: Literal["index", "mask"] = "index"

    def _named(self, axes: Array, rank: int) -> list[int]:
        if self.mode == "index":
            return sorted({self.normal_axis(axis, rank) for axis in axes.ravel().tolist()})
        self.check(axes.shape == (rank,), "the mask needs one element for each axis")
        return np.flatnonzero(axes).tolist()

    def result_shape(self, shape: PartialShape) -> PartialShape:
        if self.mode == "index":
            self.known_ints(self.axes)
        else:
            self.common_type(self.axes, kinds=BOOLEAN)
        if self.axes.constant is not None and shape.rank is not None:
            self._named(self.axes.constant, shape.rank)
        return shape

    def compute(self, data: Array, axes: Array) -> Array:
        return np.flip(data, tuple(self._named(axes, data.ndim)))

    def decompose(self) -> Value | None:
        if self.axes.constant is None or self.data.rank is None:
            return None
        axes = self._named(self.axes.constant, self.data.rank)
        back = [-1] * len(axes)
        return Slice(self.data, back, [-INT64_MAX - 1] * len(axes), back, axes) if axes else self.data


@op("ReverseSequence", version=0)
class ReverseSequence(Movement):
    """`data` with the first `lengths[i]` steps along `seq_axis` reversed, for each i along `batch_axis`."""

    lengths: Aux
    batch_axis: int = 0
    seq_axis: int = 1

    def result_shape(self, shape: PartialShape) -> PartialShape:
        self.common_type(self.lengths, kinds=NUMBER)
        count = self.ranked(self.lengths, 1)[0]
        if shape.rank is None:
            return shape
        batch, _ = self.normal_axes((self.batch_axis, self.seq_axis), shape.rank)
        return shape.replaced(batch, self.equal_size(shape[batch], count, "batch sizes"))

    def compute(self, data: Array, lengths: Array) -> Array:
        return decoding.reverse_sequences(data, lengths, self.batch_axis, self.seq_axis)


@op("Roll", version=7)
class Roll(Movement):
    """`data` rotated forward by `shift[i]` along `axes[i]`. One shift serves all axes."""

    shift: Aux
    axes: Aux

    def result_shape(self, shape: PartialShape) -> PartialShape:
        self.known_ints(self.shift)
        axes, count = self.known_ints(self.axes), self.shift.partial_shape.size
        self.check(
            count.compatible(1) or count.compatible(self.axes.partial_shape.size),
            "shift and axes differ in length",
        )
        for axis in axes if axes and shape.rank is not None else ():
            self.normal_axis(axis, len(shape))
        return shape

    def compute(self, data: Array, shift: Array, axes: Array) -> Array:
        return np.roll(data, shift.ravel().tolist(), axes.ravel().tolist())

    def decompose(self) -> Output | None:
        axes, count, value = self.axes.ints(), self.shift.partial_shape.size, self.data
        if axes is None or not count.is_static:
            return None
        shifts = vector(self.shift)
        for entry, axis in enumerate(axes):
            size, shift = size_of(self.data, axis), shifts if count == 1 else Gather(shifts, entry, 0)
            value = Gather(value, (positions(size) - shift) % Maximum(size, 1), axis).output()
        return value
