"""Attention and rotary embeddings.

The steps come first, and know no op's schema. They work on tensors of [batch, heads, tokens, depth].
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from irc import ops
from irc.core.element_type import boolean, f32, f64, i64
from irc.core.errors import ValidationError
from irc.core.output import Output, Value
from irc.core.shape import PartialShape
from irc.formats.onnx.converters.registry import Wanted, Whole, converter
from irc.formats.onnx.types import DATA_TYPES
from irc.ops.idioms import (
    Made,
    arange,
    cast,
    chosen,
    fixed,
    joined,
    like,
    product,
    reshape,
    size,
    sizes,
    sliced,
    type_of,
    wide,
)
from irc.ops.nn.attention import repeated_heads

_HEADS, _TOKENS, _DEPTH = 1, 2, 3
_SWAP_HEADS_AND_TOKENS = [0, 2, 1, 3]


def split_heads(x: Output, heads: int) -> Output:
    """From [batch, tokens, heads * depth]."""
    if heads < 1:
        raise ValidationError("an input of three axes needs a positive number of heads")
    apart = reshape(x, sizes(x, 0, 2), [heads], sizes(x, 2) // heads)
    return ops.Transpose(apart, _SWAP_HEADS_AND_TOKENS).output()


def merge_heads(x: Output) -> Output:
    """To [batch, tokens, heads * depth]."""
    apart = ops.Transpose(x, _SWAP_HEADS_AND_TOKENS)
    return reshape(apart, sizes(apart, 0, 2), product(sizes(apart, 2)))


def grouped_product(rows: Output, shared: Output, *, transposed: bool = False) -> Output:
    """Each head of `rows` times the head of `shared` that serves its group, which is not copied."""
    if shared.partial_shape[_HEADS].same_as(rows.partial_shape[_HEADS]):
        return ops.MatMul(rows, shared, transpose_b=transposed).output()
    groups = sizes(shared, _HEADS, _TOKENS)
    count = sizes(rows, _HEADS, _TOKENS) // groups * sizes(rows, _TOKENS, _DEPTH)
    stacked = reshape(rows, sizes(rows, 0, _HEADS), groups, count, sizes(rows, _DEPTH))
    result = ops.MatMul(stacked, shared, transpose_b=transposed)
    return reshape(result, sizes(result, 0, _HEADS), sizes(rows, _HEADS, _DEPTH), sizes(result, _DEPTH))


def for_each_row(numbers: Output) -> Output:
    """A number for each row of the batch, shaped to broadcast over the scores."""
    return reshape(cast(numbers, i64), [-1, 1, 1, 1])


def window_mask(query: Output, key: Output, first: Value, before: int | None, after: int | None) -> Output:
    """True for the keys at most `before` and `after` a query, where the first query is at `first`.

    One of the two may be None, for no limit.
    """
    places = ops.Unsqueeze(arange(size(query, _TOKENS)), [1]) + first
    keys = arange(size(key, _TOKENS))
    limits = [] if before is None else [places - keys <= before]
    limits += [] if after is None else [keys - places <= after]
    return functools.reduce(operator.and_, limits)


def restricted(mask: Output | None, visible: Output) -> Output:
    """A boolean or additive mask that also hides what is not `visible`."""
    if mask is None:
        return visible
    return mask & visible if mask.element_type is boolean else ops.Select(visible, mask, -math.inf).output()


def zero_where_blind(rows: Made, mask: Output | None) -> Output:
    """`rows` with zeros for each query from which `mask` hides all keys. Any other NaN stays."""
    if mask is None:
        return rows.output()
    visible = mask if mask.element_type is boolean else ops.NotEqual(mask, -math.inf)
    return ops.Select(ops.ReduceLogicalOr(visible, [-1], keep_dims=True), rows, 0).output()


class Scores(NamedTuple):
    """The stages between the two products, each of [batch, heads, queries, keys]."""

    scaled: Output
    capped: Output
    masked: Output
    weights: Output


def scores(query: Output, key: Output, mask: Output | None, scale: float | None, softcap: float) -> Scores:
    """What `attend` does not show."""
    raw = grouped_product(query, key, transposed=True)
    scaled = raw / ops.Sqrt(cast(size(query, _DEPTH), type_of(query))) if scale is None else raw * scale
    masked = capped = ops.Tanh(scaled / softcap) * softcap if softcap > 0 else scaled
    if mask is not None:
        is_additive = mask.element_type is not boolean
        masked = capped + mask if is_additive else ops.Select(mask, capped, -math.inf).output()
    return Scores(scaled, capped, masked, zero_where_blind(ops.Softmax(masked, -1), mask))


def attend(
    query: Output,
    key: Output,
    value: Output,
    mask: Output | None = None,
    *,
    scale: float | None = None,
    softcap: float = 0.0,
) -> Output:
    """Attention with grouped heads, in which a query that sees no key gives zeros."""
    if softcap > 0:
        return grouped_product(scores(query, key, mask, scale, softcap).weights, value)
    key, value = repeated_heads(key, query), repeated_heads(value, query)
    return zero_where_blind(ops.ScaledDotProductAttention(query, key, value, mask, scale), mask)


def attend_causally(query: Output, key: Output, value: Output, *, scale: float | None = None) -> Output:
    """`attend` where query i sees the keys up to i, which needs no mask in memory."""
    key, value = repeated_heads(key, query), repeated_heads(value, query)
    return ops.ScaledDotProductAttention(query, key, value, None, scale, causal=True).output()


def rotated(x: Output, cos: Output, sin: Output, *, interleaved: bool) -> Output:
    """`x` turned by angles of [batch, tokens, pairs], which all heads share."""
    cos, sin = (ops.Unsqueeze(table, [_HEADS]).output() for table in (cos, sin))
    return ops.RotaryEmbedding(x, cos, sin, interleaved).output()


# The standard's ops.


def _has_merged_heads(x: Output, heads: int) -> bool:
    if x.rank not in (None, 3, 4):
        raise ValidationError(f"{x.label} must have three or four axes")
    return x.rank == 3 or (x.rank is None and heads > 0)


@converter("RotaryEmbedding", since=23)
def rotary_embedding(
    data: Output,
    cos: Output,
    sin: Output,
    positions: Output | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Whole:
    is_merged = _has_merged_heads(data, num_heads)
    x = split_heads(wide(data), num_heads) if is_merged else wide(data)
    cos, sin = (wide(table if positions is None else ops.Gather(table, positions, 0)) for table in (cos, sin))
    if not (2 * cos.partial_shape[-1]).compatible(rotary_embedding_dim or x.partial_shape[-1]):
        raise ValidationError("the caches must have an angle for each pair that is turned")
    turned = rotated(x, cos, sin, interleaved=bool(interleaved))
    return Whole(cast(merge_heads(turned) if is_merged else turned, type_of(data)))


def _attention(pads_mask: bool) -> Callable[..., Made | Whole]:
    def convert(
        query: Output,
        key: Output,
        value: Output,
        mask: Output | None = None,
        past_key: Output | None = None,
        past_value: Output | None = None,
        key_counts: Output | None = None,
        *,
        is_causal: int = 0,
        kv_num_heads: int = 0,
        left_window_size: int = -1,
        q_num_heads: int = 0,
        qk_matmul_output_mode: int = 0,
        right_window_size: int = -1,
        scale: float | None = None,
        softcap: float = 0.0,
        softmax_precision: int = 0,
        outputs: Wanted,
    ) -> Made | Whole:
        if (past_key is None) != (past_value is None) or None not in (past_key, key_counts):
            raise ValidationError("past_key and past_value come together, and without nonpad_kv_seqlen")
        if min(left_window_size, right_window_size) < -1:
            raise ValidationError("a window's size must be -1 or more")
        before = None if left_window_size < 0 else left_window_size
        after = 0 if is_causal else None if right_window_size < 0 else right_window_size
        is_precise = softmax_precision == DATA_TYPES[f64]
        is_simple = past_key is None and key_counts is None and before is None and softcap <= 0
        is_triangle = is_simple and after == 0 and mask is None
        is_plain = is_triangle or (is_simple and after is None)
        if is_plain and len(outputs) == 1 and not is_precise and _is_own_op(query, key, value, mask, scale):
            return ops.ScaledDotProductAttention(query, key, value, mask, scale, causal=is_triangle)

        kind, is_merged = type_of(query), _has_merged_heads(query, q_num_heads)
        if is_merged:
            query = split_heads(query, q_num_heads)
            key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
        first: Value = 0
        if past_key is not None and past_value is not None:
            first = size(past_key, _TOKENS)
            key = ops.Concat([past_key, key], _TOKENS).output()
            value = ops.Concat([past_value, value], _TOKENS).output()
        working = f64 if is_precise else type_of(wide(query))
        q, k, v = (cast(operand, working) for operand in (query, key, value))

        if mask is not None:
            mask = mask if mask.element_type is boolean else cast(mask, working)
            mask = _padded(_as_matrices(mask), key) if pads_mask else _as_matrices(mask)
        if key_counts is not None:
            first = for_each_row(key_counts) - size(query, _TOKENS)
            mask = restricted(mask, arange(size(key, _TOKENS)) < for_each_row(key_counts))
        if (before, after) != (None, None):
            mask = restricted(mask, window_mask(query, key, first, before, after))

        if is_triangle:
            attended = attend_causally(q, k, v, scale=scale)
        else:
            attended = attend(q, k, v, mask, scale=scale, softcap=softcap)
        results = [cast(merge_heads(attended) if is_merged else attended, kind), key, value]
        if len(outputs) > len(results):
            stages = dict(enumerate(scores(q, k, mask, scale, softcap)))
            results.append(cast(chosen("qk_matmul_output_mode", qk_matmul_output_mode, stages), kind))
        return Whole(results)

    return convert


converter("Attention", since=23)(_attention(pads_mask=False))
converter("Attention", since=24)(_attention(pads_mask=True))


def _is_own_op(query: Output, key: Output, value: Output, mask: Output | None, scale: float | None) -> bool:
    """Is this what the writer makes of irc's op? Then it needs no Call to be written as it was."""
    kind, rows = query.element_type, query.partial_shape
    if kind is not f32 or value.element_type is not f32:  # Spelled out, narrower scores could overflow.
        return False
    shapes = (operand.partial_shape for operand in (query, key, value))
    if any(shape.rank != 4 or not PartialShape(shape[:_TOKENS]).same_as(rows[:_TOKENS]) for shape in shapes):
        return False
    if scale is not None and not scale > 0:
        return False
    if mask is None:
        return True
    is_finite = mask.element_type is kind and (known := fixed(mask)) is not None and np.isfinite(known).all()
    return bool(is_finite) and mask.partial_shape.same_as([rows[_TOKENS], key.partial_shape[_TOKENS]])


def _as_matrices(mask: Output) -> Output:
    """`mask` with at least the two axes of queries and keys, and a known rank."""
    if mask.rank is None:
        last_four = sliced(joined([1] * 4, sizes(mask)), -4)
        return reshape(mask, reshape(last_four, [4]))
    return mask if mask.rank >= 2 else ops.Unsqueeze(mask, list(range(2 - mask.rank))).output()


def _padded(mask: Output, key: Output) -> Output:
    """A mask that stops short of the keys hides the rest."""
    hidden = like(mask, False if mask.element_type is boolean else -math.inf)
    missing = joined(sizes(mask, 0, -1), sizes(key, _TOKENS, _DEPTH) - sizes(mask, -1))
    return ops.Concat([mask, ops.Broadcast(hidden, missing)], -1).output()
