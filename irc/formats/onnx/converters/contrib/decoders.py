"""Rotary embeddings, and the attention ops that keep a cache of keys with a length for each row."""

import numpy as np

from irc import ops
from irc.core.element_type import i64
from irc.core.errors import UnsupportedError, ValidationError
from irc.core.output import Output
from irc.formats.onnx.converters.attention import (
    grouped_product,
    merge_heads,
    restricted,
    rotated,
    scores,
    split_heads,
)
from irc.formats.onnx.converters.contrib.caches import Coding, Places, Window
from irc.formats.onnx.converters.contrib.common import Results, contrib, refuse
from irc.formats.onnx.converters.registry import Ints, Wanted
from irc.ops.idioms import (
    Made,
    arange,
    cast,
    chosen,
    fixed,
    joined,
    length_of,
    like,
    rank_of,
    reshape,
    scalar,
    size,
    sizes,
    sliced,
    type_of,
    wide,
)

_HEADS, _TOKENS = 1, 2


def _turned(data: Output, cos: Output, sin: Output, heads: int, depth: int, interleaved: int) -> Output:
    """`data` may have its heads merged, and then by default as many as the angles suggest."""
    if depth and not cos.partial_shape[-1].compatible(depth // 2):
        raise UnsupportedError("the caches must have an angle for each pair that is turned")
    if rank_of(data) == 4:
        return rotated(data, cos, sin, interleaved=bool(interleaved))
    apart = split_heads(data, heads or length_of(data, 2) // (2 * length_of(cos, -1)))
    return merge_heads(rotated(apart, cos, sin, interleaved=bool(interleaved)))


@contrib("RotaryEmbedding")
def rotary_embedding(
    data: Output,
    positions: Output,
    cos: Output,
    sin: Output,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Made:
    """A single position is that of the first token. The kernel ignores `scale`."""
    if rank_of(positions) < 2:
        positions = (scalar(positions) + arange(size(data, -2)))[None]
    cos, sin = (ops.Gather(table, positions, 0).output() for table in (cos, sin))
    return _turned(data, cos, sin, num_heads, rotary_embedding_dim, interleaved)


@contrib("MRotaryEmbedding")
def multimodal_rotary_embedding(
    data: Output,
    positions: Output,
    cos: Output,
    sin: Output,
    *,
    mrope_section: Ints,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Made:
    """A token has three positions, and each pair takes its angle from one of them."""
    pairs = np.arange(length_of(cos, 1))
    if len(mrope_section) != 3 or sum(mrope_section) != len(pairs):
        raise ValidationError("mrope_section must part the pairs in three")
    in_turns = np.where(pairs < 3 * np.take(mrope_section, pairs % 3), pairs % 3, 0)
    sources = chosen("mrope_layout", mrope_layout, {0: np.repeat(np.arange(3), mrope_section), 1: in_turns})
    places = ops.Gather(ops.Transpose(positions, [1, 2, 0]), sources, 2).output() * len(pairs) + pairs
    cos, sin = (ops.Gather(reshape(table, [-1]), places, 0).output() for table in (cos, sin))
    if scale != 1:
        cos, sin = cos * scale, sin * scale
    return _turned(data, cos, sin, num_heads, rotary_embedding_dim, interleaved)


def _heads_apart(
    query: Output, key: Output | None, value: Output | None, heads: int, shared: int
) -> list[Output]:
    """Without a key, `query` holds all three."""
    if key is None or value is None:
        return ops.VariadicSplit(
            split_heads(query, heads + 2 * shared), _HEADS, [heads, shared, shared]
        ).outputs
    return [split_heads(query, heads), split_heads(key, shared), split_heads(value, shared)]


def _both_rotated(
    query: Output, key: Output, cos: Output | None, sin: Output | None, at: Output, interleaved: int
) -> list[Output]:
    if cos is None or sin is None:
        raise ValidationError("do_rotary needs cos_cache and sin_cache")
    cos, sin = (ops.Gather(table, at, 0).output() for table in (cos, sin))
    return [rotated(x, cos, sin, interleaved=bool(interleaved)) for x in (query, key)]


def _attended(query: Output, key: Output, value: Output, mask: Output, scale: float) -> Output:
    is_grouped = query.partial_shape[_HEADS] != key.partial_shape[_HEADS]
    attended = ops.ScaledDotProductAttention(query, key, value, mask, scale or None, grouped=is_grouped)
    return merge_heads(attended.output())


def _for_keys(bias: Output, query: Output, key: Output) -> Output:
    """A bias may cover more tokens than there are, and a preallocated cache has more than the bias."""
    bias = ops.Slice(
        wide(bias), [0, 0], joined(sizes(query, _TOKENS, 3), sizes(key, _TOKENS, 3)), [1, 1], [2, 3]
    ).output()
    return ops.Pad(bias, [0] * 4, joined([0] * 3, sizes(key, _TOKENS, 3) - sizes(bias, 3))).output()


def _softmax_with_sink(logits: Output, sinks: Output) -> Output:
    """Each head has one more logit, whose weight goes nowhere."""
    column = ops.Broadcast(reshape(sinks, [-1, 1, 1]), joined(sizes(logits, 0, 3), [1]))
    return sliced(ops.Softmax(ops.Concat([logits, column], 3), -1), 0, -1, 3)


@contrib("GroupQueryAttention")
def group_query_attention(
    query: Output,
    key: Output | None,
    value: Output | None,
    past_key: Output | None,
    past_value: Output | None,
    last_places: Output,
    length: Output,
    cos: Output | None = None,
    sin: Output | None = None,
    positions: Output | None = None,
    bias: Output | None = None,
    sinks: Output | None = None,
    k_scale: Output | None = None,
    v_scale: Output | None = None,
    q_norm_weight: Output | None = None,
    k_norm_weight: Output | None = None,
    counts: Output | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 9.999999974752427e-07,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
    outputs: Wanted,
) -> Results:
    kind, shows_scores = type_of(query), len(outputs) > 3
    query, key, value = _heads_apart(query, key, value, num_heads, kv_num_heads)
    if q_norm_weight is not None and k_norm_weight is not None:
        query = ops.RMSNormalization(query, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon).output()
        key = ops.RMSNormalization(key, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon).output()
    places = Places.of(query, cast(last_places, i64) + 1, length, counts)
    if do_rotary:
        at = places.queries
        if positions is not None and counts is not None:
            at = positions
        elif positions is not None:  # A prompt counts on from its very first position.
            is_prompt = ops.Equal(places.length, size(query, _TOKENS))
            at = ops.Select(is_prompt, positions[:1, :1] + at, positions).output()
        query, key = _both_rotated(query, key, cos, sin, at, rotary_interleaved)
    window = Window.of(places, past_key, local_window_size) if sliding_window_cache else None
    if window is not None:
        refuse(attention_bias=bias, qk_output=shows_scores)
        places = window.places
    key_coding = Coding.of(k_quant_type, k_scale, kv_cache_bit_width, past_key, key)
    value_coding = Coding.of(v_quant_type, v_scale, kv_cache_bit_width, past_value, value)
    key = places.cached(past_key, key_coding.encoded(key))
    value = places.cached(past_value, value_coding.encoded(value))
    caches = [key, value] if window is None else [window.kept(key), window.kept(value)]

    visible = arange(size(key, _TOKENS)) < reshape(places.totals, [-1, 1, 1, 1])
    if causal:
        distances = places.distances(key)
        visible = distances >= 0
        if local_window_size > 0:
            visible = visible & (distances < local_window_size)
    q, k, v = wide(query), key_coding.decoded(key), value_coding.decoded(value)
    mask = restricted(None if bias is None else _for_keys(bias, q, k), visible)
    if sinks is None and smooth_softmax == 1:
        sinks = like(q, [0])
    if sinks is None and softcap <= 0 and not shows_scores:
        return [cast(_attended(q, k, v, mask, scale), kind), *caches]
    stages = scores(q, k, mask, scale or None, softcap)
    weights = stages.weights if sinks is None else _softmax_with_sink(stages.masked, wide(sinks))
    results: Results = [cast(merge_heads(grouped_product(weights, v)), kind), *caches]
    if shows_scores:
        before = ops.Select(visible, stages.masked, 0)
        results.append(cast(chosen("qk_output", qk_output, {1: before.output(), 2: weights}), kind))
    return results


def _dense_layouts(row_starts: Output, columns: Output) -> Output:
    """From compressed rows: for each layout, whether a block of queries sees a block of keys."""
    starts, listed = fixed(row_starts), fixed(columns)
    if starts is None or listed is None:
        raise UnsupportedError("the layouts of the blocks must be constant")
    count = starts.shape[1] - 1
    dense = np.zeros((len(starts), count, count), bool)
    for layout, own_starts, own_columns in zip(dense, starts, listed, strict=True):
        layout[np.repeat(np.arange(count), np.diff(own_starts)), own_columns[: own_starts[-1]]] = True
    return ops.Constant(dense).output()


@contrib("SparseAttention")
def sparse_attention(
    query: Output,
    key: Output | None,
    value: Output | None,
    past_key: Output,
    past_value: Output,
    row_starts: Output,
    columns: Output,
    length: Output,
    totals: Output,
    cos: Output | None = None,
    sin: Output | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
) -> Results:
    """The heads take the layouts in turns."""
    kind, layouts = type_of(query), _dense_layouts(row_starts, columns)
    query, key, value = _heads_apart(query, key, value, num_heads, kv_num_heads)
    places = Places.of(query, totals, length)
    if do_rotary:
        query, key = _both_rotated(query, key, cos, sin, places.queries, rotary_interleaved)
    key, value = places.cached(past_key, key), places.cached(past_value, value)
    by_head = ops.Gather(layouts, np.arange(num_heads) % layouts.shape[0], 0)
    by_query = ops.Transpose(ops.Gather(by_head, places.queries // sparse_block_size, 1), [1, 0, 2, 3])
    key_blocks = ops.Minimum(arange(size(key, _TOKENS)) // sparse_block_size, layouts.shape[2] - 1)
    visible = ops.Gather(by_query, key_blocks, 3) & (places.distances(key) >= 0)
    attended = _attended(wide(query), wide(key), wide(value), visible, scale)
    return [cast(attended, kind), key, value]
