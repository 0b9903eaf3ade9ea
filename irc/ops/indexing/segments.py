"""Ops that reduce groups of rows: bags of embeddings, and segments."""

from typing import Literal

import numpy as np

from irc.core import symint
from irc.core.element_type import INTEGER, NUMBER, Array, ElementType
from irc.core.fields import Aux, In, OptionalAux, OptionalIn, optional
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.core.registry import op
from irc.core.symint import Dimension
from irc.ops.indexing.checks import check_least_rank, check_scalars, count_in
from irc.ops.tensor import Gather, ReduceMean, ReduceSum, Unsqueeze
from irc.reference import segments


class Embedding(Node):
    """For each bag, the sum of some rows of `table`, each times its weight."""

    table: In
    indices: Aux

    @property
    def is_mean(self) -> bool:
        return self.attributes.get("reduction") == "mean"

    def declare(self, count: Dimension, rank: int, weights: Output | None) -> None:
        """Set the type of `count` bags, for indices of the given rank."""
        check_least_rank(self, self.table, 1)
        for source in self.inputs[1:]:
            if source is not weights:
                self.common_type(source, kinds=INTEGER)
        picks, shape = self.ranked(self.indices, rank), self.table.partial_shape
        if weights is not None:
            self.check(not self.is_mean, "a mean takes no weights")
            self.equal_shape(picks, weights.partial_shape, "the shapes of the indices and the weights")
        self.set_output_type(0, self.common_type(self.table, weights, kinds=NUMBER), shape.replaced(0, count))


class BagOffsetsBase(Embedding):
    offsets: Aux
    default_index: OptionalAux = optional()
    weights: OptionalIn = optional()

    def validate_and_infer_types(self) -> None:
        check_scalars(self, self.default_index)
        self.declare(self.ranked(self.offsets, 1)[0], 1, self.weights)

    def compute(
        self, table: Array, indices: Array, offsets: Array, default: Array | None, weights: Array | None
    ) -> Array:
        bags = segments.bags_of_offsets(offsets, len(indices))
        return segments.embedding_bags(table, indices, bags, len(offsets), default, weights, self.is_mean)


@op("EmbeddingBagOffsets", version=15)
class EmbeddingBagOffsets(BagOffsetsBase):
    """The weighted sums, or the means, of bags of rows. Each bag's `indices` start at its offset.

    An empty bag is the row `default_index`, or zeros without one or for -1.
    """

    reduction: Literal["sum", "mean"] = "sum"


@op("EmbeddingBagOffsetsSum", version=3)
class EmbeddingBagOffsetsSum(BagOffsetsBase):
    """The older name of EmbeddingBagOffsets, which only sums."""

    def upgrade(self) -> Node:
        return EmbeddingBagOffsets(*self.by_field(self.inputs))


class BagPackedBase(Embedding):
    weights: OptionalIn = optional()

    def validate_and_infer_types(self) -> None:
        self.declare(self.ranked(self.indices, 2)[0], 2, self.weights)

    def compute(self, table: Array, indices: Array, weights: Array | None) -> Array:
        bags, flat = np.indices(indices.shape)[0].ravel(), None if weights is None else weights.ravel()
        return segments.embedding_bags(table, indices.ravel(), bags, len(indices), None, flat, self.is_mean)

    def decompose(self) -> Value | None:
        rows, rank = Gather(self.table, self.indices, 0).output(), self.table.rank
        if rank is None or (
            self.is_mean and not (self.indices.partial_shape[1].min and rows.element_type.is_float)
        ):
            return None
        if self.weights is not None:
            rows *= Unsqueeze(self.weights, list(range(2, rank + 1))) if rank > 1 else self.weights
        return (ReduceMean if self.is_mean else ReduceSum)(rows, [1])


@op("EmbeddingBagPacked", version=15)
class EmbeddingBagPacked(BagPackedBase):
    """The weighted sum, or the mean, of the rows of `table` that each row of `indices` names."""

    reduction: Literal["sum", "mean"] = "sum"


@op("EmbeddingBagPackedSum", version=3)
class EmbeddingBagPackedSum(BagPackedBase):
    """The older name of EmbeddingBagPacked, which only sums."""

    def upgrade(self) -> Node:
        return EmbeddingBagPacked(*self.by_field(self.inputs))


@op("EmbeddingSegmentsSum", version=3)
class EmbeddingSegmentsSum(Embedding):
    """EmbeddingBagOffsets, where `segment_ids` gives the bag of each index."""

    segment_ids: Aux
    num_segments: Aux
    default_index: OptionalAux = optional()
    weights: OptionalIn = optional()

    def validate_and_infer_types(self) -> None:
        check_scalars(self, self.default_index)
        self.equal_shape(self.indices.partial_shape, self.segment_ids.partial_shape)
        self.declare(count_in(self, self.num_segments), 1, self.weights)

    def compute(
        self,
        table: Array,
        indices: Array,
        bags: Array,
        count: Array,
        default: Array | None,
        weights: Array | None,
    ) -> Array:
        return segments.embedding_bags(table, indices, bags, count.item(), default, weights, mean=False)


@op("SegmentMax", version=16)
class SegmentMax(Node):
    """The maximum of the rows of each segment. An empty one is 0, or the type's lowest finite value.

    By default the segments run up to the greatest of `segment_ids`.
    """

    data: In
    segment_ids: Aux
    num_segments: OptionalAux = optional()
    fill_mode: Literal["zero", "lowest"] = "zero"

    def validate_and_infer_types(self) -> None:
        check_least_rank(self, self.data, 1)
        self.common_type(self.segment_ids, kinds=INTEGER)
        shape, ids = self.data.partial_shape, self.segment_ids.bounds()
        rows = self.equal_size(
            shape[0], self.ranked(self.segment_ids, 1)[0], "the numbers of rows and segment ids"
        )
        if self.num_segments is not None:
            count = count_in(self, self.num_segments)
        elif self.segment_ids.constant is not None and rows.min:
            count = symint.sym(int(ids.max) + 1)
        else:
            count = Dimension(0, max(ids.max + 1, 0))
        self.set_output_type(0, self.common_type(self.data, kinds=NUMBER), shape.replaced(0, count))

    def compute(self, data: Array, segment_ids: Array, num_segments: Array | None) -> Array:
        count = (
            int(segment_ids.astype(np.int64).max(initial=-1)) + 1
            if num_segments is None
            else num_segments.item()
        )
        empty = 0 if self.fill_mode == "zero" else _lowest(self.data.element_type)
        return segments.segment_max(data, segment_ids, count, empty)


def _lowest(kind: ElementType) -> float:
    if not kind.is_float:
        return kind.range[0]
    import ml_dtypes

    return float(ml_dtypes.finfo(kind.dtype).min)  # type: ignore[no-untyped-call]
