"""Ops that make larger tensors from smaller ones."""

import math
from typing import Any, Literal

import numpy as np

from irc.core import symint
from irc.core.element_type import NUMBER, Array, ElementType, dynamic
from irc.core.fields import Aux, In, OptionalAux, OptionalIn, optional
from irc.core.node import Node
from irc.core.output import Output, symbolic_array
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import ZERO, Span, sums
from irc.core.spans.relations import kept_by_maximum
from irc.core.symint import UNKNOWN_SIZE, Dimension, SymInt, sym
from irc.ops.tensor.reshaping import Movement
from irc.reference import movement


def sizes_in(node: Node, source: Output) -> PartialShape:
    """The shape that an integer input spells."""
    values = node.integers(source)
    if values is None:
        return PartialShape()
    sizes = [value.within(0) for value in values]
    node.check(None not in sizes, f"%{source.label} holds a negative size")
    return PartialShape(sizes)


class BroadcastBase(Movement):
    target_shape: Aux
    axes_mapping: OptionalAux = optional()
    vector_inputs = ("target_shape",)

    def result_shape(self, shape: PartialShape) -> PartialShape:
        target, mode = sizes_in(self, self.target_shape), self.attributes["mode"]
        self.check(mode != "explicit" or self.axes_mapping is not None, "explicit mode needs axes_mapping")
        if mode == "bidirectional":
            return self.broadcast_shape(shape, target)
        if shape.rank is None or target.rank is None:
            return target
        axes: list[int] | None = list(range(target.rank - shape.rank, target.rank))
        if mode == "explicit" and self.axes_mapping is not None:
            axes = self.known_ints(self.axes_mapping)
        if axes is not None:
            self.check(
                len(axes) == shape.rank and axes == sorted(axes) and min(axes, default=0) >= 0,
                f"{shape} does not fit {target}",
            )
            for size, axis in zip(shape, self.normal_axes(axes, target.rank), strict=True):
                if not size.compatible(1):
                    target = target.replaced(axis, self.equal_size(size, target[axis]))
        return target

    def compute(self, data: Array, target_shape: Array, axes_mapping: Array | None) -> Array:
        target, mode = tuple(target_shape.ravel().tolist()), self.attributes["mode"]
        if mode == "explicit" and axes_mapping is not None:
            sizes = dict(zip(axes_mapping.ravel().tolist(), data.shape, strict=True))
            data = data.reshape([sizes.get(axis, 1) for axis in range(len(target))])
        return np.broadcast_to(
            data, np.broadcast_shapes(data.shape, target) if mode == "bidirectional" else target
        )

    def infer_spans(self, data: Span, *_: Span | None) -> Span | None:
        return None if self.attributes["mode"] == "explicit" else data.knowing(kept_by_maximum(data))


@op("Broadcast", version=1)
class BroadcastV1(BroadcastBase):
    """Version 3 without the bidirectional mode."""

    mode: Literal["numpy", "explicit"] = "numpy"


@op("Broadcast", version=3)
class Broadcast(BroadcastBase):
    """`data` repeated to fill `target_shape`.

    Axes line up from the end or, in explicit mode, as `axes_mapping` says. In bidirectional mode a
    1 in the target also stretches to the size of `data`.
    """

    mode: Literal["numpy", "explicit", "bidirectional"] = "numpy"


@op("Tile", version=0)
class Tile(Movement):
    """`data` repeated `repeats[i]` times along axis i. The shorter of the two gets ones in front."""

    repeats: Aux
    vector_inputs = ("repeats",)

    def result_shape(self, shape: PartialShape) -> PartialShape:
        repeats = sizes_in(self, self.repeats)
        if shape.rank is None or repeats.rank is None:
            return PartialShape()
        rank = max(shape.rank, repeats.rank)
        return PartialShape(map(Dimension.__mul__, shape.padded(rank), repeats.padded(rank)))

    def compute(self, data: Array, repeats: Array) -> Array:
        if (repeats < 0).any():  # Which numpy lets pass on an empty array.
            raise ValueError(f"the repeats {repeats.tolist()} hold a negative size")
        return np.tile(data, repeats.ravel().tolist())


class PadBase(Movement):
    pads_begin: Aux
    pads_end: Aux
    pad_value: OptionalIn = optional()
    pad_mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant"
    moves = ("data", "pad_value")  # type: ignore[assignment]
    scalar_inputs, vector_inputs = ("pad_value",), ("pads_begin", "pads_end")

    def result_shape(self, shape: PartialShape) -> PartialShape:
        self.common_type(self.data, self.pad_value)
        self.check(
            self.pad_value is None or self.pad_value.partial_shape.size.compatible(1),
            "pad_value must be a scalar",
        )
        before, after = self.integers(self.pads_begin), self.integers(self.pads_end)
        if before is None or after is None:
            return PartialShape.of_rank(shape.rank)
        self.check(len(before) == len(after), "pads_begin and pads_end differ in length")
        rows = zip(self.ranked(self.data, len(before)), before, after, strict=True)
        return PartialShape([size + front + back for size, front, back in rows])

    def infer_envelope(self) -> SymInt | None:
        moved = super().infer_envelope()
        return moved if moved is None or self.pad_value is not None else symint.hull([moved, sym(0)])

    def compute(self, data: Array, pads_begin: Array, pads_end: Array, pad_value: Array | None) -> Array:
        zero = (
            sym(0)
            if self.data.element_type.is_integral and data.dtype == object
            else ""
            if data.dtype == object
            else 0
        )
        value: Any = zero if pad_value is None else pad_value.reshape(())
        return movement.pad(
            data, pads_begin.ravel().tolist(), pads_end.ravel().tolist(), value, self.pad_mode
        )

    def infer_spans(self, data: Span, _begin: Span, _end: Span, value: Span | None) -> Span:
        before, after = self.pads_begin.ints(), self.pads_end.ints()
        if before is None or after is None:
            found = data.whole()
        else:
            found = data.over(np.flatnonzero(np.any([before, after], axis=0)), len(before))
        return found.hull((value or ZERO).whole()) if self.pad_mode == "constant" else found


@op("Pad", version=1)
class PadV1(PadBase):
    """Version 12, meant for pads that are not negative."""


@op("Pad", version=12)
class Pad(PadBase):
    """`data` with elements added before and after along each axis. A negative amount crops."""


class RangeBase(Node):
    start: In
    stop: In
    step: In
    scalar_inputs = ("start", "stop", "step")

    @property
    def result_type(self) -> ElementType:
        raise NotImplementedError

    def validate_and_infer_types(self) -> None:
        for source in self.inputs:
            self.common_type(source, kinds=NUMBER)
            self.check(source.partial_shape.size.compatible(1), f"%{source.label} must be a scalar")
        self.check(self.step.constant is None or self.step.constant.all(), "the step is 0")
        self.set_output_type(0, self.result_type, [self._length()])

    def _length(self) -> Dimension:
        known = [source.constant for source in self.inputs if source.constant is not None]
        if len(known) == len(self.inputs) and self.result_type is not dynamic:
            try:
                return sym(self._count(*known)[2])
            except (ValueError, ArithmeticError):
                self.fail("start, stop and step must be finite, and the step not 0")
        if not all(source.element_type.is_integer for source in self.inputs):
            return UNKNOWN_SIZE
        start, stop, step = (source.bounds() for source in self.inputs)
        return symint.maximum(symint.ceil_div(stop - start, step), 0)

    def _count(self, *arrays: Array) -> tuple[Any, Any, int]:
        """The start, the step and the number of elements."""
        if self.result_type.is_integer:
            start, stop, step = (int(array.item()) for array in arrays)
            return start, step, max(-((start - stop) // step), 0)
        first, last, stride = (float(array.item()) for array in arrays)
        return first, stride, max(math.ceil((last - first) / stride), 0)

    def compute(self, *inputs: Array) -> Array:
        start, step, count = self._count(*inputs)
        return np.asarray(start + np.arange(count) * step)

    def infer_elements(self) -> Array | None:
        if not all(source.element_type.is_integer for source in self.inputs):
            return None
        start, step = self.start.bounds(), self.step.bounds()
        return symbolic_array([start + step * index for index in range(self.output().shape[0])])

    def infer_envelope(self) -> SymInt | None:
        if not all(source.element_type.is_integer for source in self.inputs):
            return None
        start, stop, step = (source.bounds() for source in self.inputs)
        low = start.min if step.min >= 0 else min(start.min, stop.min + 1)
        return SymInt(low, start.max if step.max <= 0 else max(start.max, stop.max - 1))

    def infer_spans(self, start: Span, stop: Span, _: Span) -> Span | None:
        if not self.result_type.is_float:
            return None
        return sums.blend(
            start.whole().hull(stop.whole()), self.output().partial_shape.size, self.result_type
        )


@op("Range", version=0)
class RangeV0(RangeBase):
    """Version 4 in the type that its inputs share."""

    @property
    def result_type(self) -> ElementType:
        return self.common_type(*self.inputs)

    def upgrade(self) -> Node:
        return Range(self.start, self.stop, self.step, self.result_type)


@op("Range", version=4)
class Range(RangeBase):
    """`start`, `start + step`, ... up to but not including `stop`."""

    output_type: ElementType
    keeps_types = True

    @property
    def result_type(self) -> ElementType:
        self.check(self.output_type.kind in NUMBER, "output_type must be numeric")
        return self.output_type
