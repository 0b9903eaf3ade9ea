"""The matrix product."""

import numpy as np

from irc.core.element_type import NUMBER, Array
from irc.core.fields import In
from irc.core.node import Node
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import Span, sums
from irc.core.spans.relations import RowFact
from irc.core.symint import Dimension, SymInt


@op("MatMul", version=0)
class MatMul(Node):
    """`a @ b` as in numpy, after swapping the last two axes of a transposed input of rank 2 or more."""

    a: In
    b: In
    transpose_a: bool = False
    transpose_b: bool = False

    def validate_and_infer_types(self) -> None:
        shape = product_shape(
            self, self.a.partial_shape, self.b.partial_shape, self.transpose_a, self.transpose_b
        )
        self.set_output_type(0, self.common_type(self.a, self.b, kinds=NUMBER), shape)

    def compute(self, a: Array, b: Array) -> Array:
        a, b = a.mT if self.transpose_a and a.ndim > 1 else a, b.mT if self.transpose_b and b.ndim > 1 else b
        return np.asarray(a @ b)

    def count_flops(self) -> SymInt:
        depth = self.a.partial_shape[-2 if self.transpose_a and self.a.rank != 1 else -1]
        return 2 * self.output().partial_shape.size * depth

    def infer_spans(self, a: Span, b: Span) -> Span | None:
        if not (self.a.rank and self.b.rank):
            return None
        rows, matrix, kind = a.ranked(max(self.a.rank, 2)), b.ranked(self.b.rank), self.a.element_type
        is_flipped = self.transpose_a and self.a.rank > 1
        if is_flipped:
            rows = rows.rearranged(lambda ends: ends.mT)
        if self.b.rank == 1 or self.transpose_b:
            matrix = matrix.rearranged(lambda ends: ends[:, None] if ends.ndim == 1 else ends.mT)
        row, depth = rows.over([-2], rows.low.ndim), self.a.partial_shape[-2 if is_flipped else -1]
        found = sums.contracted(row, matrix, depth, kind)
        if isinstance(a.relation, RowFact) and not is_flipped and row.is_finite and matrix.is_finite:
            sharper = a.relation.product(row, matrix, depth, kind)
            found = found.clamped(sharper.low, sharper.high)
        added = (-2,) * (self.a.rank == 1) + (-1,) * (self.b.rank == 1)
        return found.ranked(max(found.low.ndim, 2)).rearranged(lambda ends: ends.squeeze(added))


def product_shape(
    node: Node, a: PartialShape, b: PartialShape, transpose_a: bool = False, transpose_b: bool = False
) -> PartialShape:
    """Validate a matrix product for `node`, and give its shape."""
    node.check(a.rank != 0 and b.rank != 0, "a scalar is no matrix")
    if a.rank is None or b.rank is None:
        return PartialShape()
    left, right = _matrix(a, transpose_a), _matrix(b, transpose_b)
    node.equal_size(left[-1], right[0], "contracted dimensions")
    batch = node.broadcast_shape(PartialShape(a[:-2]), PartialShape(b[:-2]))
    return PartialShape([*batch, *left[:-1], *right[1:]])


def _matrix(shape: PartialShape, transposed: bool) -> tuple[Dimension, ...]:
    return shape[-2:][::-1] if transposed else shape[-2:]
