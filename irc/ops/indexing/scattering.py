"""Ops that give a tensor with some of its elements replaced."""

from typing import Literal

from irc.core.element_type import INTEGER, NUMBER, Array
from irc.core.fields import Aux, In
from irc.core.node import Node
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.symint import SymInt
from irc.ops.indexing.checks import check_indices, check_least_rank
from irc.ops.indexing.gathering import addressed_shape, check_within
from irc.reference import indexing


class Scatter(Node):
    """Writes `updates` into a copy of `data`. Of updates to one place, the last stays."""

    data: In
    indices: Aux
    updates: In
    moves = ("data", "updates")

    @property
    def combination(self) -> str:
        return self.attributes.get("reduction", "none")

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
