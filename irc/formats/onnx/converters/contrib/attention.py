"""Attention and MultiHeadAttention, whose masks lower the scores of hidden keys by a finite amount."""

from collections.abc import Sequence

import numpy as np

from irc import ops
from irc.core.element_type import i64
from irc.core.errors import UnsupportedError
from irc.core.output import Output, Value
from irc.formats.onnx.converters.attention import merge_heads, scores, split_heads, window_mask
from irc.formats.onnx.converters.contrib.common import Results, contrib, plus, refuse
from irc.formats.onnx.converters.contrib.integers import scaled_product
from irc.formats.onnx.converters.registry import Ints, Wanted
from irc.ops.idioms import (
    arange,
    cast,
    ints,
    like,
    rank_of,
    reshape,
    size,
    sizes,
    type_of,
    wide,
)

_TOKENS = 2
_HIDDEN = -10000.0
_LOWEST = float(np.finfo(np.float32).min)


def _visible(mask: Output, query: Output, key: Output) -> Output:
    """From a mask of 0 and 1, or from a list of each row's end, which a list of their starts may follow."""
    if (rank := rank_of(mask)) in (2, 3):
        return ops.Unsqueeze(mask > 0, [1, 2] if rank == 2 else [1]).output()
    if rank != 1:
        raise UnsupportedError(f"a mask of {rank} axes is not supported")
    keys, batch = arange(size(key, _TOKENS)), sizes(query, 0, 1)
    limits = cast(mask, i64)
    if mask.partial_shape[0].same_as(query.partial_shape[0]):
        return keys < reshape(limits, [-1, 1, 1, 1])
    limits = ops.Concat([limits, ops.Broadcast(ints(0), batch)], 0).output()
    ends, starts = (
        reshape(ops.Slice(limits, batch * n, batch * (n + 1), [1]), [-1, 1, 1, 1]) for n in (0, 1)
    )
    return (keys < ends) & (keys >= starts)


def _added_to_scores(
    query: Output,
    key: Output,
    first: Value,
    mask: Output | None,
    bias: Output | None,
    hidden: float,
    is_causal: int,
) -> Output | None:
    """`first` is the place of the first query among the keys."""
    added = None
    if mask is not None:
        added = ops.Select(_visible(mask, query, key), like(query, 0), like(query, hidden)).output()
    if is_causal:
        is_earlier = window_mask(query, key, first, None, 0)
        added = (
            is_earlier
            if added is None and bias is None
            else ops.Select(
                is_earlier, like(query, 0) if added is None else added, like(query, _LOWEST)
            ).output()
        )
    if bias is None:
        return added
    return wide(bias) if added is None else plus(added, bias)


def _attended(
    query: Output, key: Output, value: Output, added: Output | None, scale: float, is_triangle: bool
) -> Output:
    mask = None if is_triangle else added
    return merge_heads(
        ops.ScaledDotProductAttention(
            query, wide(key), wide(value), mask, scale or None, causal=is_triangle
        ).output()
    )


def _self_attention(
    projected: Output,
    mask: Output | None,
    past: Output | None,
    bias: Output | None,
    widths: Ints,
    heads: int,
    hidden: float,
    scale: float,
    is_causal: int,
) -> Results:
    """`past` and the second result hold keys and values, along their first axis."""
    parts = ops.VariadicSplit(projected, -1, list(widths)) if widths else ops.Split(projected, -1, 3)
    query, key, value = (split_heads(part, heads) for part in parts.outputs)
    first: Value = 0
    if past is not None:
        first = size(past, 3)
        key, value = (ops.Concat([past[n], new], _TOKENS).output() for n, new in enumerate((key, value)))
    query = wide(query)
    added = _added_to_scores(query, key, first, mask, bias, hidden, is_causal)
    is_triangle = bool(is_causal) and mask is past is bias is None
    result = cast(_attended(query, key, value, added, scale, is_triangle), type_of(projected))
    can_stack = key.partial_shape.compatible(value.partial_shape)
    return [result, ops.Concat([key[None], value[None]], 0)] if can_stack else [result]


@contrib("Attention")
def attention(
    data: Output,
    weights: Output,
    bias: Output | None = None,
    mask: Output | None = None,
    past: Output | None = None,
    attention_bias: Output | None = None,
    past_sequence_length: Output | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _HIDDEN,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Results:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = plus(data @ weights, bias)
    return _self_attention(
        projected,
        mask,
        past,
        attention_bias,
        qkv_hidden_sizes,
        num_heads,
        mask_filter_value,
        scale,
        unidirectional,
    )


@contrib("QAttention")
def quantized_attention(
    data: Output,
    weights: Output,
    bias: Output,
    data_scale: Output,
    weights_scale: Output,
    mask: Output | None = None,
    data_zero: Output | None = None,
    weights_zero: Output | None = None,
    past: Output | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _HIDDEN,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Results:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = scaled_product(data, weights, data_scale, weights_scale, data_zero, weights_zero, bias)
    return _self_attention(
        projected, mask, past, None, (), num_heads, mask_filter_value, scale, unidirectional
    )


@contrib("MultiHeadAttention")
def multi_head_attention(
    query: Output,
    key: Output,
    value: Output,
    bias: Output | None = None,
    mask: Output | None = None,
    attention_bias: Output | None = None,
    past_key: Output | None = None,
    past_value: Output | None = None,
    past_sequence_length: Output | None = None,
    cache_indirection: Output | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _HIDDEN,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: Wanted,
) -> Results:
    """Keys and values of four axes have their heads apart already, and their bias in them."""
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    kind = type_of(query)
    biases: Sequence[Output | None] = [None] * 3
    if bias is not None:
        width = sizes(query, 2)
        biases = ops.VariadicSplit(bias, 0, ops.Concat([width, width, sizes(bias) - 2 * width], 0)).outputs
    query, key, value = (
        x if rank_of(x) == 4 else split_heads(plus(x, own), num_heads)
        for x, own in zip((query, key, value), biases, strict=True)
    )
    is_square = query.partial_shape[_TOKENS].same_as(key.partial_shape[_TOKENS])
    first: Value = 0 if past_key is None else size(past_key, _TOKENS)
    if not is_square:  # The last query sees every key, however many there are.
        is_last = ops.Equal(arange(size(query, _TOKENS)), size(query, _TOKENS) - 1)
        first = ops.Select(is_last, size(key, _TOKENS), 0).output()[:, None] + first
    if past_key is not None and past_value is not None:
        key, value = (ops.Concat(pair, _TOKENS).output() for pair in ([past_key, key], [past_value, value]))
    query = wide(query)
    added = _added_to_scores(query, key, first, mask, attention_bias, mask_filter_value, unidirectional)
    is_triangle = bool(unidirectional) and is_square and mask is past_key is attention_bias is None
    results: Results = [cast(_attended(query, key, value, added, scale, is_triangle), kind), key, value]
    if len(outputs) > len(results):
        results.append(cast(scores(query, wide(key), added, scale or None, 0).masked, kind))
    return results
