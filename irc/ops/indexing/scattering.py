"""Ops that give a tensor with some of its elements replaced."""

from typing import Literal

from irc.core.element_type import INTEGER, NUMBER, Array
from irc.core.errors import ValidationError
from irc.core.fields import Aux, In, OptionalAux, optional
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import ANYTHING, ZERO, Span, sums
from irc.core.symint import SymInt
from irc.ops.indexing.checks import check_indices, check_least_rank
from irc.ops.indexing.gathering import addressed_shape, check_within
from irc.ops.indexing.spelling import positions, size_of
from irc.ops.tensor import Reshape, ShapeOf, Slice, Transpose, Unsqueeze
from irc.reference import indexing, movement


class Scatter(Node):
    """Writes `updates` into a copy of `data`. Of updates to one place, the last stays."""

    data: In
    indices: Aux
    updates: In
    moves = ("data", "updates")

    @property
    def combination(self) -> str:
        return self.attributes.get("reduction", "none")

    @property
    def keeps_types(self) -> bool:  # type: ignore[override]
        """Runtimes combine in the type itself, if they can at all."""
        return self.combination != "none"

    def validate_and_infer_types(self) -> None:
        kind = self.common_type(self.data, self.updates)
        if self.combination != "none":
            self.common_type(self.data, kinds=NUMBER if self.combination == "mean" else (*NUMBER, "boolean"))
        self.common_type(self.indices, kinds=INTEGER)
        self.check_shapes(self.data.partial_shape, self.indices.partial_shape, self.updates.partial_shape)
        self.set_output_type(0, kind, self.data.partial_shape)

    def check_shapes(self, shape: PartialShape, picks: PartialShape, updates: PartialShape) -> None:
        raise NotImplementedError

    def infer_elements(self) -> Array | None:
        return super().infer_elements() if self.combination == "none" else None  # type: ignore[return-value]

    def infer_envelope(self) -> SymInt | None:
        return super().infer_envelope() if self.combination in ("none", "min", "max") else None

    def infer_spans(self, data: Span, _: Span, updates: Span, *_rest: Span) -> Span | None:
        if self.combination in ("none", "min", "max"):
            return None
        if self.combination != "sum" or self.data.element_type.kind == "boolean":
            return ANYTHING
        terms, count = data.whole().hull(updates.whole(), ZERO), self.updates.partial_shape.size + 1
        kind = self.data.element_type
        return sums.total(terms, [0], PartialShape([count]), kind).whole().stored_as(kind)


@op("ScatterUpdate", version=3)
class ScatterUpdate(Scatter):
    """`data` with the slices along `axis` that `indices` name replaced by `updates`."""

    axis: Aux

    def check_shapes(self, shape: PartialShape, picks: PartialShape, updates: PartialShape) -> None:
        axis = self.known_axis(self.axis, shape.rank)
        if axis is not None and picks.rank is not None:
            check_indices(self, self.indices, shape[axis])
            slices = PartialShape([*shape[:axis], *picks, *shape[axis + 1 :]])
            self.equal_shape(slices, updates, "the shapes of the slices and the updates")

    def compute(self, data: Array, indices: Array, updates: Array, axis: Array) -> Array:
        return indexing.scatter_slices(data, indices, updates, axis.item())

    def decompose(self) -> Value | None:
        rank, count = self.data.rank, self.indices.rank
        axis = self.known_axis(self.axis, rank)
        if axis is None or rank is None or count is None:
            return None
        tuples = Unsqueeze(self.indices, [-1])
        if axis == 0:
            return ScatterNDUpdate(self.data, tuples, self.updates)
        data = Transpose(self.data, [axis, *range(axis), *range(axis + 1, rank)])
        order = [*range(axis, axis + count), *range(axis), *range(axis + count, rank + count - 1)]
        written = ScatterNDUpdate(data, tuples, Transpose(self.updates, order))
        return Transpose(written, [*range(1, axis + 1), 0, *range(axis + 1, rank)])


class ScatterNDBase(Scatter):
    def check_shapes(self, shape: PartialShape, picks: PartialShape, updates: PartialShape) -> None:
        check_least_rank(self, self.indices, 1)
        self.check(picks[-1].max > 0, "the index tuples are empty")
        slices = addressed_shape(self, shape, picks)
        if not (slices.size.compatible(1) and updates.size.compatible(1)):  # One element fits in any rank.
            self.equal_shape(slices, updates, "the shapes of the slices and the updates")

    def compute(self, data: Array, indices: Array, updates: Array) -> Array:
        return indexing.scatter(data, indexing.by_tuples(data.shape, indices), updates, self.combination)


@op("ScatterNDUpdate", version=3)
class ScatterNDUpdateV3(ScatterNDBase):
    """Version 15 without a reduction."""


@op("ScatterNDUpdate", version=15)
class ScatterNDUpdate(ScatterNDBase):
    """`data` with `updates` put, or reduced, into the slices at the coordinates in `indices`."""

    reduction: Literal["none", "sum", "sub", "prod", "min", "max"] = "none"


class ScatterElementsBase(Scatter):
    axis: Aux

    def check_shapes(self, shape: PartialShape, picks: PartialShape, updates: PartialShape) -> None:
        self.equal_shape(picks, updates, "the shapes of the indices and the updates")
        if (axis := self.known_axis(self.axis, shape.rank)) is not None:
            check_indices(self, self.indices, shape[axis])
            check_within(self, shape, self.ranked(self.indices, len(shape)), axis)

    def compute(self, data: Array, indices: Array, updates: Array, axis: Array) -> Array:
        index = indexing.along_axis(data.shape, indices, axis.item())
        use_data = self.attributes.get("use_init_val", True)
        return indexing.scatter(data, index, updates, self.combination, use_data=use_data)


@op("ScatterElementsUpdate", version=3)
class ScatterElementsUpdateV3(ScatterElementsBase):
    """Version 12 without a reduction."""


@op("ScatterElementsUpdate", version=12)
class ScatterElementsUpdate(ScatterElementsBase):
    """`data` with each of `updates` put, or reduced, at its own place but with its index on `axis`.

    With `use_init_val` the element of `data` takes part in the reduction. An integer mean floors.
    """

    reduction: Literal["none", "sum", "prod", "min", "max", "mean"] = "none"
    use_init_val: bool = True


@op("SliceScatter", version=15)
class SliceScatter(Node):
    """`data` with the elements that the same Slice would take replaced by `updates`."""

    data: In
    updates: In
    start: Aux
    stop: Aux
    step: Aux
    axes: OptionalAux = optional()
    moves = ("data", "updates")

    def _sliced(self, value: Value) -> Output:
        return Slice(value, self.start, self.stop, self.step, self.axes).output()

    def validate_and_infer_types(self) -> None:
        try:
            taken = self._sliced(self.data).partial_shape
        except ValidationError as error:
            self.fail(str(error).splitlines()[0].removeprefix("node (Slice): "))
        self.check(taken.compatible(self.updates.partial_shape), f"the updates must have the shape {taken}")
        self.set_output_type(0, self.common_type(self.data, self.updates), self.data.partial_shape)

    def compute(
        self, data: Array, updates: Array, start: Array, stop: Array, step: Array, axes: Array | None
    ) -> Array:
        result = data.copy()
        taken = movement.slice_axes(
            result, start.ravel(), stop.ravel(), step.ravel(), axes if axes is None else axes.ravel()
        )
        if taken.shape != updates.shape:
            raise ValueError(f"the updates must have the shape {list(taken.shape)}")
        taken[...] = updates
        return result

    def decompose(self) -> Value:
        flat, shape = Reshape(self.data, [-1]).output(), ShapeOf(self.data)
        places = Reshape(self._sliced(Reshape(positions(size_of(flat, 0)), shape)), [-1, 1])
        return Reshape(ScatterNDUpdate(flat, places, Reshape(self.updates, [-1])), shape)
