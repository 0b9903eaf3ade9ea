"""Layers that carry a state of fixed size from token to token."""

import math
from collections.abc import Sequence

from irc import ops
from irc.core.errors import UnsupportedError, ValidationError
from irc.core.output import Output
from irc.formats.onnx.converters.attention import merge_heads, split_heads
from irc.formats.onnx.converters.contrib.common import Results, contrib, refuse
from irc.formats.onnx.converters.control import scanned
from irc.formats.onnx.converters.convolution import conv
from irc.ops.idioms import (
    cast,
    chosen,
    joined,
    length_of,
    like,
    moved,
    rank_of,
    reshape,
    size,
    sizes,
    sliced,
    type_of,
    wide,
)
from irc.ops.nn.attention import repeated_heads

_HEADS, _TOKENS, _DEPTH = 1, 2, 3
_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}
"""Whether the state decays, and whether a value is stored less what its key already finds."""
_L2_EPSILON = 1e-12


@contrib("CausalConvWithState")
def causal_conv(
    data: Output,
    filters: Output,
    bias: Output | None = None,
    past: Output | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    ndim: int = 1,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> Results:
    refuse(ndim=ndim != 1 or rank_of(data) != 3, state_channels_last=state_channels_last != -1)
    refuse(input_channel_offset=input_channel_offset, input_channels=input_channels)
    refuse(state_length=state_length, state_update_capacity=state_update_capacity, state_window=state_window)
    reach = (length_of(filters, 2) - 1) * dilation
    if channels_last:
        data, past = moved(data, 2, 1), None if past is None else moved(past, 2, 1)
    whole = (
        ops.Pad(data, [0, 0, reach], [0, 0, 0]) if past is None else ops.Concat([past, data], 2)
    ).output()
    result = conv(whole, filters, bias, dilations=(dilation,), group=length_of(filters))
    if chosen("activation", activation, {"none": False, "silu": True, "swish": True}):
        result = ops.Swish(result)
    present = sliced(whole, -reach, None, 2) if reach else sliced(whole, 0, 0, 2)
    return [moved(x, 1, 2) if channels_last else x for x in (result, present)]


@contrib("LinearAttentionGate")
def gates(a: Output, dt_bias: Output, decay_scale: Output, b: Output | None = None) -> Results:
    decay = cast(decay_scale * ops.SoftPlus(wide(a) + dt_bias), type_of(a))
    return [decay] if b is None else [decay, ops.Sigmoid(b)]


def _recurrence(
    query: Output,
    key: Output,
    value: Output,
    state: Output | None,
    decay: Output | None,
    rate: Output | None,
    rule: str,
    scale: float,
) -> list[Output]:
    """The results, and the last state of [batch, heads, key's depth, value's depth].

    The others have [batch, heads, tokens, depth], where `decay` and `rate` may broadcast.
    """
    decays, corrects = chosen("update_rule", rule, _RULES)
    if (decays and decay is None) or (corrects and rate is None):
        raise ValidationError(f"the rule {rule} lacks an input")
    key, heads = repeated_heads(key, value), sizes(value, 0, _TOKENS)
    if length_of(query, _HEADS) < length_of(value, _HEADS):
        query = repeated_heads(query, value)
    query = query * scale if scale else query / ops.Sqrt(cast(size(query, _DEPTH), type_of(query)))
    if state is None:
        state = ops.Broadcast(
            like(value, 0), joined(heads, sizes(key, _DEPTH), sizes(value, _DEPTH))
        ).output()
    group = length_of(query, _HEADS) // length_of(value, _HEADS)
    queries = reshape(
        moved(query, _TOKENS, 0), sizes(query, _TOKENS, _DEPTH), heads, [group], sizes(query, _DEPTH)
    )
    columns = [key, *([ops.Exp(decay).output()] if decays and decay is not None else [])]
    rows = [value, *([rate] if corrects and rate is not None else [])]

    def step(own: list[Output], _: Sequence[Output]) -> list[Output]:
        state, q, k, *rest = own
        if decays:
            state = state * rest.pop(0)
        stored = (rest[0] - ops.MatMul(k, state, transpose_a=True)) * rest[1] if corrects else rest[0]
        state = state + k * stored
        return [state, q @ state]

    by_token = [
        *(moved(x, _TOKENS, 0)[..., None] for x in columns),
        *(moved(x, _TOKENS, 0)[..., None, :] for x in rows),
    ]
    last, found = scanned(step, [state], [queries, *by_token])
    found = reshape(found, sizes(query, _TOKENS, _DEPTH), sizes(query, 0, _TOKENS), sizes(value, _DEPTH))
    return [moved(found, 0, _TOKENS), last]


@contrib("LinearAttention")
def linear_attention(
    query: Output,
    key: Output,
    value: Output,
    past: Output | None = None,
    decay: Output | None = None,
    beta: Output | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> Results:
    refuse(state_window=state_window)
    kind, key_heads = type_of(query), length_of(key, 2) * q_num_heads // length_of(query, 2)
    found, state = _recurrence(
        split_heads(wide(query), q_num_heads),
        split_heads(wide(key), key_heads),
        split_heads(wide(value), kv_num_heads),
        None if past is None else wide(past),
        None if decay is None else split_heads(wide(decay), kv_num_heads),
        None if beta is None else moved(wide(beta), 2, _HEADS)[..., None],
        update_rule,
        scale,
    )
    return [cast(merge_heads(found), kind), cast(state, kind if past is None else type_of(past))]


@contrib("GatedDeltaNet")
def gated_delta_net(
    query: Output,
    key: Output | None = None,
    value: Output | None = None,
    cu_seqlens: Output | None = None,
    decay: Output | None = None,
    beta: Output | None = None,
    past: Output | None = None,
    a_log: Output | None = None,
    dt_bias: Output | None = None,
    *,
    beta_activation: str = "none",
    chunk_size: int = 64,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    qk_l2_norm: int = 0,
    scale: float = 0.0,
    state_update_capacity: int = 0,
    update_rule: str = "gated_delta",
) -> Results:
    """Tokens come before heads, with or without an axis for the batch. The state is transposed."""
    refuse(cu_seqlens=cu_seqlens, state_update_capacity=state_update_capacity)
    if past is None:
        raise UnsupportedError("it needs an initial state")
    kind, (heads, width, depth) = type_of(query), (length_of(past, axis) for axis in (1, 2, 3))
    tokens = sizes(query, 0, -1 if key is None else -2)
    token_rank = rank_of(query) - (1 if key is None else 2)

    def by_head(x: Output, length: int) -> Output:
        count = math.prod(length_of(x, axis) for axis in range(token_rank, rank_of(x))) // length
        return moved(reshape(wide(x), sizes(past, 0, 1), [-1, count, length]), 2, _HEADS)

    if key is None or value is None:
        shared = (length_of(query, -1) - heads * width) // 2
        query, key, value = ops.VariadicSplit(query, -1, [shared, shared, heads * width]).outputs
    query, key, value = by_head(query, depth), by_head(key, depth), by_head(value, width)
    if qk_l2_norm:
        query, key = (ops.NormalizeL2(x, [_DEPTH], eps=_L2_EPSILON).output() for x in (query, key))
    if beta is not None:
        beta = by_head(beta, 1)
        if chosen("beta_activation", beta_activation, {"none": False, "sigmoid": True}):
            beta = ops.Sigmoid(beta).output()
    if decay is not None:
        decay = by_head(decay, 1 if rank_of(decay) == token_rank + 1 else depth)
        if gate_activation != "none":
            if a_log is None or dt_bias is None:
                raise ValidationError("the gate's activation needs a_log and dt_bias")
            raw, speed = (
                decay + reshape(dt_bias, [heads, 1, -1]),
                ops.Exp(reshape(a_log, [heads, 1, 1])).output(),
            )
            is_bounded = chosen(
                "gate_activation",
                gate_activation,
                {"softplus": False, "qwen": False, "sigmoid": True, "kda": True},
            )
            decay = (
                ops.Sigmoid(speed * raw).output() * gate_lower_bound
                if is_bounded
                else -speed * ops.SoftPlus(raw)
            )
    found, state = _recurrence(query, key, value, moved(past, 3, 2), decay, beta, update_rule, scale)
    return [cast(reshape(moved(found, _HEADS, 2), tokens, [heads, width]), kind), moved(state, 3, 2)]
