"""Ops that move blocks between the batch and the other axes."""

import math
from collections.abc import Sequence
from typing import Any

from irc.core.element_type import Array
from irc.core.fields import Aux
from irc.core.output import Output
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.symint import Dimension
from irc.ops.indexing.checks import check_least_rank, counts_in
from irc.ops.indexing.spelling import sizes_of
from irc.ops.tensor import Pad
from irc.ops.tensor.reshaping import Movement
from irc.ops.vision.blocks import Plan, exact_part
from irc.reference import movement


class BatchBlocks(Movement):
    block_shape: Aux
    before: Aux
    after: Aux

    def plan(self, sizes: Sequence[Any], block: Sequence[Any]) -> Plan:
        raise NotImplementedError

    def result_shape(self, shape: PartialShape) -> PartialShape:
        check_least_rank(self, self.data, 2)
        if shape.rank is None:
            return shape
        block = counts_in(self, self.block_shape, shape.rank, least=1)
        before, after = (counts_in(self, source, shape.rank) for source in (self.before, self.after))
        self.check(
            block[0].contains(1) and before[0].min == after[0].min == 0,
            "the batch axis must be left as it is",
        )
        return PartialShape(self.sizes(shape.dims, block, list(map(Dimension.__add__, before, after))))

    def sizes(
        self, sizes: Sequence[Dimension], block: list[Dimension], margins: list[Dimension]
    ) -> Sequence[Dimension]:
        raise NotImplementedError


@op("SpaceToBatch", version=1)
class SpaceToBatch(BatchBlocks):
    """`data` padded with zeros `before` and `after`, with each place in a block as a batch of its own."""

    def plan(self, sizes: Sequence[Any], block: Sequence[Any]) -> Plan:
        coarse = [exact_part(self, size, n) for size, n in zip(sizes[1:], block[1:], strict=True)]
        split = [sizes[0], *(n for pair in zip(coarse, block[1:], strict=True) for n in pair)]
        order = [*range(2, len(split), 2), 0, *range(1, len(split), 2)]
        return Plan(split, order, [sizes[0] * math.prod(block[1:]), *coarse])

    def sizes(
        self, sizes: Sequence[Dimension], block: list[Dimension], margins: list[Dimension]
    ) -> Sequence[Dimension]:
        return self.plan(list(map(Dimension.__add__, sizes, margins)), block).merged

    def infer_elements(self) -> None:
        """The padding is not among the elements of `data`."""

    infer_envelope = infer_elements

    def compute(self, data: Array, block_shape: Array, before: Array, after: Array) -> Array:
        padded = movement.pad(data, before.tolist(), after.tolist(), 0, "constant")
        return self.plan(padded.shape, block_shape.tolist()).run(padded)

    def decompose(self) -> Output | None:
        block = self.block_shape.ints()
        if block is None:
            return None
        padded = Pad(self.data, self.before, self.after).output()
        return None if padded.rank is None else self.plan(sizes_of(padded), block).build(padded)


@op("BatchToSpace", version=1)
class BatchToSpace(BatchBlocks):
    """The inverse of SpaceToBatch: `before` and `after` are cropped."""

    def plan(self, sizes: Sequence[Any], block: Sequence[Any]) -> Plan:
        batch, count = exact_part(self, sizes[0], math.prod(block[1:])), len(sizes) - 1
        order = [count, *(axis for n in range(count) for axis in (count + 1 + n, n))]
        fine = [size * n for size, n in zip(sizes[1:], block[1:], strict=True)]
        return Plan([*block[1:], batch, *sizes[1:]], order, [batch, *fine])

    def sizes(
        self, sizes: Sequence[Dimension], block: list[Dimension], margins: list[Dimension]
    ) -> Sequence[Dimension]:
        return list(map(Dimension.__sub__, self.plan(sizes, block).merged, margins))

    def compute(self, data: Array, block_shape: Array, before: Array, after: Array) -> Array:
        whole = self.plan(data.shape, block_shape.tolist()).run(data)
        return movement.pad(whole, [-n for n in before.tolist()], [-n for n in after.tolist()], 0, "constant")

    def decompose(self) -> Output | None:
        block = self.block_shape.ints()
        if block is None or self.data.rank is None:
            return None
        return Pad(self.plan(sizes_of(self.data), block).build(self.data), -self.before, -self.after).output()
