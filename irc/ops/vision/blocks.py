"""Ops that move blocks between the channels and space: a reshape, a transpose and a reshape."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from irc.core.element_type import Array
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.symint import Dimension
from irc.ops.indexing.checks import check_least_rank
from irc.ops.indexing.spelling import reshaped, sizes_of
from irc.ops.tensor import Transpose
from irc.ops.tensor.reshaping import Movement


class Plan(NamedTuple):
    """Reshape to `split`, transpose by `order`, and reshape to `merged`."""

    split: Sequence[Any]
    order: Sequence[int]
    merged: Sequence[Any]

    def run(self, data: Array) -> Array:
        return data.reshape(self.split).transpose(self.order).reshape(self.merged)

    def build(self, data: Output) -> Output:
        return reshaped(Transpose(reshaped(data, self.split), self.order), self.merged)


def exact_part(node: Node, size: Any, divisor: Any) -> Any:
    """`size // divisor`, which must leave no rest."""
    if isinstance(size, Dimension):
        node.check((size % divisor).min <= 0, f"the size {size} does not divide by {divisor}")
    elif not isinstance(size, Output) and size % divisor:  # An empty tensor would take any reshape.
        raise ValueError(f"the size {size} does not divide by {divisor}")
    return size // divisor


class Shuffle(Movement):
    """An op with one `plan`, which serves numbers, symbolic sizes and values of the graph alike."""

    least_rank: ClassVar[int] = 3

    def plan(self, sizes: Sequence[Any]) -> Plan:
        raise NotImplementedError

    def result_shape(self, shape: PartialShape) -> PartialShape:
        check_least_rank(self, self.data, self.least_rank)
        for name in ("block_size", "group"):
            self.check(self.attributes.get(name, 1) > 0, f"{name} must be positive")
        return shape if shape.rank is None else PartialShape(self.plan(shape.dims).merged)

    def compute(self, data: Array) -> Array:
        return self.plan(data.shape).run(data)

    def decompose(self) -> Output | None:
        if self.data.rank is None:
            return None
        return self.plan(sizes_of(self.data)).build(self.data)


@op("DepthToSpace", version=0)
class DepthToSpace(Shuffle):
    """Channels spread into blocks of `block_size` along each spatial axis.

    `mode` says whether the place in a block or the new channel varies slower among the old channels.
    """

    mode: Literal["blocks_first", "depth_first"]
    block_size: int = 1

    def plan(self, sizes: Sequence[Any]) -> Plan:
        (batch, channels, *space), rank = sizes, len(sizes) - 2
        depth, block = exact_part(self, channels, self.block_size**rank), [self.block_size] * rank
        if self.mode == "blocks_first":
            split, depth_axis, first_block = [batch, *block, depth, *space], rank + 1, 1
        else:
            split, depth_axis, first_block = [batch, depth, *block, *space], 1, 2
        pairs = [axis for n in range(rank) for axis in (rank + 2 + n, first_block + n)]
        return Plan(split, [0, depth_axis, *pairs], [batch, depth, *(n * self.block_size for n in space)])


@op("SpaceToDepth", version=0)
class SpaceToDepth(Shuffle):
    """The inverse of DepthToSpace."""

    mode: Literal["blocks_first", "depth_first"]
    block_size: int = 1

    def plan(self, sizes: Sequence[Any]) -> Plan:
        (batch, channels, *space), block = sizes, self.block_size
        coarse = [exact_part(self, size, block) for size in space]
        split = [batch, channels, *(n for size in coarse for n in (size, block))]
        outer, inner = range(2, len(split), 2), range(3, len(split), 2)
        depth = [*inner, 1] if self.mode == "blocks_first" else [1, *inner]
        return Plan(split, [0, *depth, *outer], [batch, channels * block ** len(space), *coarse])


@op("ShuffleChannels", version=0)
class ShuffleChannels(Shuffle):
    """`data` with `axis` seen as `group` rows, and transposed."""

    axis: int = 1
    group: int = 1
    least_rank = 1

    def plan(self, sizes: Sequence[Any]) -> Plan:
        axis = self.normal_axis(self.axis, len(sizes))
        split = [*sizes[:axis], self.group, exact_part(self, sizes[axis], self.group), *sizes[axis + 1 :]]
        return Plan(split, [*range(axis), axis + 1, axis, *range(axis + 2, len(split))], sizes)


@op("ReorgYolo", version=0)
class ReorgYolo(Shuffle):
    """YOLO v2's reorganisation of [N, C, H, W] into [N, C * stride², H / stride, W / stride]."""

    stride: tuple[int, ...]

    def plan(self, sizes: Sequence[Any]) -> Plan:
        self.check(len(sizes) == 4, "the data must have rank 4")
        self.check(len({*self.stride}) == 1 and self.stride[0] > 0, "stride must hold one positive number")
        (batch, channels, height, width), step = sizes, self.stride[0]
        split = [batch, exact_part(self, channels, step * step), height, step, width, step]
        merged = [
            batch,
            channels * step * step,
            exact_part(self, height, step),
            exact_part(self, width, step),
        ]
        return Plan(split, [0, 3, 5, 1, 2, 4], merged)
