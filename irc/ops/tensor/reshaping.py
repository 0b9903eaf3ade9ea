"""Ops that give the same elements another shape or order."""

import itertools
import math

import numpy as np

from irc.core import symint
from irc.core.element_type import Array
from irc.core.fields import Aux, In, OptionalAux, optional
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import Span
from irc.core.symint import UNKNOWN_SIZE, Dimension, SymInt, sym
from irc.reference import movement

_MAX_REGROUPED = 1 << 20


class Movement(Node):
    """An op whose outputs hold only elements of `data`."""

    data: In
    moves = ("data",)
    ignores_integer_width = True

    def validate_and_infer_types(self) -> None:
        self.common_type(self.data)
        self.set_output_type(0, self.data.element_type, self.result_shape(self.data.partial_shape))

    def result_shape(self, shape: PartialShape) -> PartialShape:
        raise NotImplementedError


class Relabelling(Movement):
    """A movement that keeps the elements in their order, so that it can be a view."""

    def infer_spans(self, data: Span, *_: Span | None) -> Span:
        have, want = self.data.partial_shape, self.output().partial_shape
        low, high = (regrouped(ends, have, want) for ends in (data.low, data.high))
        found = data.whole() if low is None else Span(low, high, data.may_be_nan)
        return found.with_rows_of(data) if have.rank and want.rank and have[-1].same_as(want[-1]) else found


def regrouped(array: Array, have: PartialShape, want: PartialShape) -> Array | None:
    """`array`, which broadcasts to the shape `have`, as it lies after a reshape to `want`."""
    if array.size == 1 or have.rank is None or want.rank is None:
        return array.reshape(()) if array.size == 1 else None
    array = array.reshape((1,) * (have.rank - array.ndim) + array.shape)
    varying = [axis for axis, size in enumerate(array.shape) if size != 1]
    for (start, end), (first, last) in itertools.product(_static_runs(have), _static_runs(want)):
        if start <= varying[0] and varying[-1] < end:
            sizes, new_sizes = (list(map(int, run)) for run in (have[start:end], want[first:last]))
            is_alike = 0 < math.prod(sizes) == math.prod(new_sizes) <= max(array.size, _MAX_REGROUPED)
            if is_alike and symint.product(have[end:]).same_as(symint.product(want[last:])):
                full = np.broadcast_to(array.reshape(array.shape[start:end]), sizes)
                return full.reshape(*new_sizes, *[1] * (want.rank - last))
    return None


def _static_runs(shape: PartialShape) -> list[tuple[int, int]]:
    """The runs of axes whose sizes are static, shorter ones first."""
    runs = sorted(itertools.combinations(range(len(shape) + 1), 2), key=lambda run: run[1] - run[0])
    return [(start, end) for start, end in runs if all(size.is_static for size in shape[start:end])]


@op("Reshape", version=1)
class Reshape(Relabelling):
    """`data` in the shape `shape`. One -1 takes what is left; with `special_zero`, 0 copies a size."""

    shape: Aux
    special_zero: bool = False
    vector_inputs = ("shape",)

    def result_shape(self, shape: PartialShape) -> PartialShape:
        target = self.integers(self.shape)
        if target is None:
            return PartialShape()
        self.check(target.count(sym(-1)) <= 1, "the target has more than one -1")
        self.check(all(size.max >= -1 for size in target), "the target has a size below -1")
        sizes = [self._size(axis, wanted, shape) for axis, wanted in enumerate(target)]
        if shape.rank is None:
            return PartialShape(sizes)
        if -1 not in target:
            self.equal_size(shape.size, symint.product(sizes), "element counts")
            return PartialShape(sizes)
        rest = target.index(sym(-1))
        copied = [axis for axis, wanted in enumerate(target) if self.special_zero and wanted == 0]
        have = symint.product(size for axis, size in enumerate(shape) if axis not in copied)
        used = symint.product(s for axis, s in enumerate(sizes) if axis not in (*copied, rest))
        self.check(used.max > 0, "-1 is ambiguous beside a size of 0")
        may_be_empty = any(shape[axis].min == 0 for axis in copied)
        if not may_be_empty and (have % used).min:
            self.fail(f"{have} elements do not divide by {used}")
        # A 0 that appears only at run time also takes its axis out of the division.
        is_exact = not self.special_zero or all(
            wanted.min > 0 or axis in (*copied, rest) or (axis < shape.rank and wanted.same_as(shape[axis]))
            or (used.min > 0 and (axis >= shape.rank or shape[axis].min > 0))
            for axis, wanted in enumerate(target)
        )  # fmt: skip
        sizes[rest] = have // used if is_exact else UNKNOWN_SIZE
        return PartialShape(sizes)

    def _size(self, axis: int, wanted: SymInt, shape: PartialShape) -> Dimension:
        if wanted.min < 0:
            return UNKNOWN_SIZE
        if not self.special_zero or wanted.min > 0:
            return wanted
        if shape.rank is not None and axis >= shape.rank:
            self.check(wanted.max > 0, f"there is no axis {axis} for a 0 to copy")
            return wanted
        copied = shape[axis]
        if _vanishes_with(copied, wanted):
            return wanted
        return symint.select(symint.equal(wanted, 0), copied, wanted)

    def compute(self, data: Array, shape: Array) -> Array:
        return movement.reshape(data, shape.ravel().tolist(), special_zero=self.special_zero)


def _vanishes_with(size: Dimension, factor: SymInt) -> bool:
    """Is `size` 0 whenever `factor` is?"""
    if size.expression is None or factor.expression is None or factor == 0:
        return False
    if len(factor.expression.terms) == 1:
        [atoms] = factor.expression.terms
        return all(set(atoms) <= set(monomial) for monomial in size.expression.terms)
    return size.same_as(factor) or size.expression.exact_quotient(factor.expression) is not None


class SqueezeBase(Relabelling):
    axes: OptionalAux = optional()

    def result_shape(self, shape: PartialShape) -> PartialShape:
        axes = [] if self.axes is None else self.known_ints(self.axes)
        if shape.rank is None or axes is None:
            return PartialShape()
        named = {self.normal_axis(axis, shape.rank) for axis in axes}
        dropped = self.dropped(named, shape) if named else _ones(set(range(shape.rank)), shape)
        if dropped is None:
            return PartialShape()
        for axis in sorted(dropped):
            self.equal_size(shape[axis], 1, f"the size of axis {axis} and 1")
        return PartialShape(size for axis, size in enumerate(shape) if axis not in dropped)

    def dropped(self, axes: set[int], shape: PartialShape) -> set[int] | None:
        """Those of the named axes that go; None when that depends on dynamic sizes."""
        raise NotImplementedError

    def compute(self, data: Array, axes: Array | None) -> Array:
        if axes is None or not axes.size:
            return data.squeeze()
        named = {np.lib.array_utils.normalize_axis_index(axis, data.ndim) for axis in axes.flat}
        return data.squeeze(tuple(self.dropped(named, PartialShape(data.shape)) or ()))


def _ones(axes: set[int], shape: PartialShape) -> set[int] | None:
    ones = {axis for axis in axes if shape[axis].compatible(1)}
    return ones if all(shape[axis] == 1 for axis in ones) else None


@op("Squeeze", version=0)
class SqueezeV0(SqueezeBase):
    """`data` without those of `axes` that can have size 1; by default, without all that do.

    The result's rank is fixed, so a dynamic size that can be 1 must then be 1.
    """

    def dropped(self, axes: set[int], shape: PartialShape) -> set[int] | None:
        return {axis for axis in axes if shape[axis].compatible(1)}

    def compute(self, data: Array, axes: Array | None) -> Array:
        result = super().compute(data, axes)
        if self.output().rank not in (None, result.ndim):
            raise ValueError("an axis of dynamic size is squeezed, but its size is not 1")
        return result

    def upgrade(self) -> Node | Output:
        axes, shape = None if self.axes is None else self.axes.ints(), self.data.partial_shape
        if not axes or shape.rank is None:
            return Squeeze(self.data, self.axes, allow_axis_skip=self.axes is not None)
        kept = [axis for axis in axes if shape[axis].compatible(1)]
        return Squeeze(self.data, kept) if kept else self.data


@op("Squeeze", version=15)
class Squeeze(SqueezeBase):
    """`data` without `axes`, which must have size 1 unless `allow_axis_skip`; by default, all such."""

    allow_axis_skip: bool = False

    def dropped(self, axes: set[int], shape: PartialShape) -> set[int] | None:
        return _ones(axes, shape) if self.allow_axis_skip else axes


@op("Unsqueeze", version=0)
class Unsqueeze(Relabelling):
    """`data` with axes of size 1 at the positions `axes` of the result."""

    axes: Aux

    def result_shape(self, shape: PartialShape) -> PartialShape:
        axes, count = self.known_ints(self.axes), self.axes.partial_shape.size
        if shape.rank is None or not count.is_static:
            return PartialShape()
        rank = shape.rank + int(count)
        if axes is None:
            return PartialShape.of_rank(rank)
        added, rest = self.normal_axes(axes, rank), iter(shape)
        return PartialShape([1 if axis in added else next(rest) for axis in range(rank)])

    def compute(self, data: Array, axes: Array) -> Array:
        return np.expand_dims(data, tuple(axes.ravel().tolist()))


@op("Transpose", version=1)
class Transpose(Movement):
    """`data` with axis `order[i]` at position i. An empty order reverses the axes."""

    order: Aux
    vector_inputs = ("order",)

    @property
    def permutation(self) -> list[int] | None:
        """The order, spelled out, where it is known."""
        return _spelled_out(self.order.ints(), self.data.rank)

    def result_shape(self, shape: PartialShape) -> PartialShape:
        order = _spelled_out(self.known_ints(self.order), shape.rank)
        if order is None:
            return PartialShape.of_rank(shape.rank)
        if sorted(order) != list(range(len(order))):
            self.fail(f"{order} is not a permutation")
        sizes = self.ranked(self.data, len(order)).dims
        return PartialShape([sizes[axis] for axis in order])

    def compute(self, data: Array, order: Array) -> Array:
        return data.transpose(order.tolist() or None)

    def infer_spans(self, data: Span, _: Span) -> Span | None:
        if not (order := self.permutation):
            return None
        found = data.ranked(len(order)).rearranged(lambda ends: ends.transpose(order))
        return found.with_rows_of(data) if order[-1] == len(order) - 1 else found


def _spelled_out(order: list[int] | None, rank: int | None) -> list[int] | None:
    return order if order != [] else None if rank is None else list(range(rank))[::-1]
