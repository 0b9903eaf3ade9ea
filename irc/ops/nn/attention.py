"""Scaled dot-product attention."""

import math
from typing import Any

import numpy as np

from irc.core.element_type import FLOAT, Array, boolean, f16, i64
from irc.core.fields import In, OptionalAux, OptionalIn, internal, optional
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.ops.nn.layer import converted, need_scalars, size_of
from irc.ops.nn.normalization import Softmax
from irc.ops.tensor import Broadcast, Concat, IsNaN, MatMul, Range, Reshape, Select, ShapeOf, Sqrt, Unsqueeze
from irc.ops.tensor.matmul import product_shape
from irc.reference import normalization

_HEADS = -3


def repeated_heads(shared: Output, query: Output) -> Output:
    """Keys or values with a head for each of the query's. Neighbouring heads of the query share one."""
    if shared.partial_shape[_HEADS].same_as(query.partial_shape[_HEADS]):
        return shared
    shape, heads = ShapeOf(shared).output(), ShapeOf(query).output()[_HEADS:-2]
    batch, own, matrix = shape[:_HEADS], shape[_HEADS:-2], shape[-2:]
    repeated = Broadcast(Unsqueeze(shared, [_HEADS]), Concat([batch, own, heads // own, matrix], 0))
    return Reshape(repeated, Concat([batch, heads, matrix], 0)).output()


@op("ScaledDotProductAttention", version=13)
class ScaledDotProductAttention(Node):
    """softmax(query @ keyᵀ * scale + mask) @ value, where `scale` defaults to 1 / sqrt(query's last size).

    A boolean mask is true where a key may be seen. With `causal`, query i sees the keys up to i and
    the mask is not used. A query that sees no key gives NaN. With `zeroes_nan`, weights that are NaN
    count as 0, as in the graphs that PyTorch exports.

    With `grouped`, keys and values may have fewer heads than the query, along the third axis from the
    end. Each then serves a run of neighbouring heads of the query.
    """

    query: In
    key: In
    value: In
    attention_mask: OptionalAux = optional()
    scale: OptionalIn = optional()
    causal: bool = False
    zeroes_nan: bool = internal(False)
    grouped: bool = internal(False)
    hazard = "a row may be fully masked, or a score overflow"

    def validate_and_infer_types(self) -> None:
        kind = self.common_type(self.query, self.key, self.value, self.scale, kinds=FLOAT)
        need_scalars(self, self.scale)
        self.check(all(source.rank not in (0, 1) for source in self.inputs[:3]), "needs matrices to attend")
        scores = self.scores_shape
        if (mask := self.used_mask) is not None:
            self.check(
                mask.element_type is boolean or mask.element_type.merge(kind), "the mask has a wrong type"
            )
            scores = self._masked(scores, mask.partial_shape)
        self.set_output_type(0, kind, product_shape(self, scores, self._for_each_head(self.value)))

    @property
    def scores_shape(self) -> PartialShape:
        """Before the mask."""
        return product_shape(self, self.query.partial_shape, self._for_each_head(self.key), transpose_b=True)

    def _for_each_head(self, shared: Output) -> PartialShape:
        shape = shared.partial_shape
        if not self.grouped:
            return shape
        self.check(shape.rank != 2 and self.query.rank != 2, "groups need an axis for the heads")
        heads, own = self.query.partial_shape[_HEADS], shape[_HEADS]
        self.check(own != 0 and (heads % own).min <= 0, f"{heads} heads do not form {own} groups")
        return shape if shape.rank is None else shape.replaced(shape.rank + _HEADS, heads)

    def _masked(self, scores: PartialShape, mask: PartialShape) -> PartialShape:
        """The mask may add to the batch, but not to the queries or the keys."""
        both = self.broadcast_shape(scores, mask)
        if both.rank is None:
            return both
        self.check(PartialShape(both[-2:]).compatible(scores[-2:]), "the mask is larger than the scores")
        return PartialShape([*both[:-2], *scores[-2:]])

    @property
    def used_mask(self) -> Output | None:
        return None if self.causal else self.attention_mask

    def compute(
        self, query: Array, key: Array, value: Array, mask: Array | None, scale: Array | None
    ) -> Array:
        if self.grouped:
            key, value = (x.repeat(query.shape[_HEADS] // x.shape[_HEADS], _HEADS) for x in (key, value))
        scores = query @ key.mT
        scores *= 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
        if self.causal:
            mask = np.tri(*scores.shape[-2:], dtype=bool)
        if mask is not None:
            np.broadcast_to(mask, (*mask.shape[:-2], *scores.shape[-2:]))
            scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
        weights = normalization.softmax(scores, -1)
        return (np.where(np.isnan(weights), 0, weights) if self.zeroes_nan else weights) @ value

    def decompose(self) -> Output:
        if self.grouped:
            shared = (repeated_heads(source, self.query) for source in (self.key, self.value))
            return self.clone_with_new_inputs([self.query, *shared, *self.inputs[3:]], grouped=False).output()
        scores, mask = self._scores(), self.used_mask
        if self.causal:
            queries, keys = (Range(0, size_of(source, -2), 1, i64) for source in (self.query, self.key))
            mask = keys <= Unsqueeze(queries, [1])
        if mask is not None:
            scores = Select(mask, scores, -math.inf) if mask.element_type is boolean else scores + mask
        weights = Softmax(scores, axis=-1)
        return (Select(IsNaN(weights), 0, weights) if self.zeroes_nan else weights) @ self.value

    def _scores(self) -> Any:
        """In f16 a scale that shrinks goes before the product, which could overflow without it."""
        scale = None if self.scale is None else self.scale.constant
        if self.query.element_type is f16 and (scale is None or abs(scale.item()) < 1):
            return MatMul(self._scaled(self.query), self.key, transpose_b=True)
        return self._scaled(MatMul(self.query, self.key, transpose_b=True).output())

    def _scaled(self, x: Output) -> Output:
        if self.scale is not None:
            is_one = self.scale.constant is not None and self.scale.constant.item() == 1
            return x if is_one else x * self.scale
        if (depth := self.query.partial_shape[-1]).is_static:
            return x * (1 / math.sqrt(int(depth) or 1))
        return x / Sqrt(converted(size_of(self.query, -1), self.query.element_type))

    def count_flops(self) -> None:
        return None

    def operand_flags(self) -> list[bool]:
        return [source.element_type.is_float for source in self.inputs]  # The mask may also be boolean.
