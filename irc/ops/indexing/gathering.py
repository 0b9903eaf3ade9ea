"""Ops that pick elements by their coordinates."""

from irc.core import symint
from irc.core.element_type import INTEGER, Array
from irc.core.fields import Aux
from irc.core.node import Node
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.ops.indexing.checks import check_indices, check_least_rank
from irc.ops.tensor import Concat, ReduceProd, Reshape, ShapeOf, Slice
from irc.ops.tensor.reshaping import Movement
from irc.reference import indexing


def check_within(node: Node, shape: PartialShape, picks: PartialShape, axis: int) -> None:
    """Indices that address single elements may not be larger than the data, except along `axis`."""
    for at, (size, count) in enumerate(zip(shape, picks, strict=True)):
        node.check(at == axis or count.min <= size.max, f"the indices are larger than the data on axis {at}")


def addressed_shape(node: Node, shape: PartialShape, picks: PartialShape, batch: int = 0) -> PartialShape:
    """The shape of the slices that index tuples, along the last axis of `picks`, address."""
    if shape.rank is None or picks.rank is None or not picks[-1].is_static:
        return PartialShape()
    used = batch + int(picks[-1])
    node.check(used <= shape.rank, f"the index tuples reach {used} axes, and the data has {shape.rank}")
    shared = [node.equal_size(shape[axis], picks[axis], "batch sizes") for axis in range(batch)]
    return PartialShape([*shared, *picks[batch:-1], *shape[used:]])


@op("GatherElements", version=6)
class GatherElements(Movement):
    """For each of `indices`, the element of `data` at the same place but with that index on `axis`."""

    indices: Aux
    axis: int

    def result_shape(self, shape: PartialShape) -> PartialShape:
        self.common_type(self.indices, kinds=INTEGER)
        if shape.rank is None:
            return self.indices.partial_shape
        picks, axis = self.ranked(self.indices, shape.rank), self.normal_axis(self.axis, shape.rank)
        check_indices(self, self.indices, shape[axis])
        check_within(self, shape, picks, axis)
        return picks

    def compute(self, data: Array, indices: Array) -> Array:
        return data[indexing.along_axis(data.shape, indices, self.axis)]


class GatherNDBase(Movement):
    indices: Aux
    batch_dims: int = 0

    def result_shape(self, shape: PartialShape) -> PartialShape:
        self.common_type(self.indices, kinds=INTEGER)
        self.check(self.batch_dims >= 0, "batch_dims is negative")
        check_least_rank(self, self.indices, self.batch_dims + 1)
        return addressed_shape(self, shape, self.indices.partial_shape, self.batch_dims)

    def compute(self, data: Array, indices: Array) -> Array:
        return indexing.gather_nd(data, indices, self.batch_dims)


@op("GatherND", version=5)
class GatherNDV5(GatherNDBase):
    """Version 8, with the result's batch axes merged into one."""

    def result_shape(self, shape: PartialShape) -> PartialShape:
        shape, batch = super().result_shape(shape), self.batch_dims
        if shape.rank is None or batch < 2:
            return shape
        return PartialShape([symint.product(shape[:batch]), *shape[batch:]])

    def compute(self, data: Array, indices: Array) -> Array:
        picked, batch = super().compute(data, indices), self.batch_dims
        if batch < 2:
            return picked
        return picked.reshape(int(symint.product(picked.shape[:batch])), *picked.shape[batch:])

    def upgrade(self) -> Node:
        picked, batch = GatherND(self.data, self.indices, self.batch_dims), self.batch_dims
        if batch < 2:
            return picked
        sizes = ShapeOf(picked)
        merged = ReduceProd(Slice(sizes, [0], [batch], [1]), [0], keep_dims=True)
        return Reshape(picked, Concat([merged, Slice(sizes, [batch], [symint.INT64_MAX], [1])], axis=0))


@op("GatherND", version=8)
class GatherND(GatherNDBase):
    """The slices of `data` at the coordinates along the last axis of `indices`.

    The first `batch_dims` axes of both correspond.
    """
