"""Products, normalizations and attention."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from irc import ops
from irc.core.element_type import ElementType, boolean, f32
from irc.core.errors import UnsupportedError
from irc.core.output import Output, Value
from irc.formats.pytorch.converters.elementwise import scaled
from irc.formats.pytorch.converters.registry import (
    Operand,
    Size,
    Traced,
    converter,
    number,
    vector,
)
from irc.ops.idioms import (
    Made,
    along,
    arange,
    cast,
    ints,
    like,
    moved,
    rank_of,
    reshape,
    scalar,
    size,
    sizes,
    wide,
)
from irc.ops.nn.attention import repeated_heads


@converter("mm.default", "bmm.default", "matmul")
def multiply(a: Output, b: Output) -> Made:
    return ops.MatMul(a, b)


@converter("addmm.default", "baddbmm.default")
def multiply_and_add(
    bias: Output, a: Output, b: Output, *, beta: Operand = 1, alpha: Operand = 1, kind: ElementType
) -> Made:
    """A `beta` of 0 hides even a NaN."""
    result = scaled(a @ b, alpha, kind)
    return result if beta == 0 else result + scaled(bias, beta, kind)


@converter("addbmm.default")
def sum_of_products(
    bias: Output, a: Output, b: Output, *, beta: Operand = 1, alpha: Operand = 1, kind: ElementType
) -> Made:
    inner = vector([size(a, 0) * size(a, 2)])
    rows, columns = reshape(moved(a, 0, 1), sizes(a, 1, 2), inner), reshape(b, inner, sizes(b, 2))
    return multiply_and_add(bias, rows, columns, beta=beta, alpha=alpha, kind=kind)


@converter("bilinear")
def bilinear(a: Output, b: Output, weights: Output, bias: Output | None) -> Made:
    count, height, width = (size(weights, axis) for axis in range(3))
    halves = a @ reshape(moved(weights, 1, 0), vector([height, count * width]))
    terms = reshape(halves, sizes(a, 0, -1), vector([count, width])) * ops.Unsqueeze(b, [-2])
    result = ops.ReduceSum(terms, [-1])
    return result if bias is None else result + bias


@converter("linear")
def linear(x: Output, weights: Output, bias: Output | None) -> Made:
    result = ops.MatMul(x, weights, transpose_b=True)
    return result if bias is None else result + bias


def _along_axis(op: Any, /, x: Output, axis: int, _widens: bool, *, traced: Traced) -> Made:
    x = cast(x, traced.kind)
    return op(x, axis) if x.rank else scalar(op(reshape(x, [1]), 0))


converter("_softmax")(partial(_along_axis, ops.Softmax))
converter("_log_softmax")(partial(_along_axis, ops.LogSoftmax))


def _moments(x: Output, axes: Sequence[int], keeps: bool) -> tuple[Output, Output]:
    centred = wide(x) - ops.ReduceMean(wide(x), ints(axes), True)
    mean, variance = (
        ops.ReduceMean(terms, ints(axes), keeps).output() for terms in (wide(x), centred * centred)
    )
    return mean, variance


def _saved(moments: Callable[[], tuple[Output, Output]], epsilon: float) -> list[Callable[[], Made]]:
    """The mean and the inverse deviation, which only a backward pass reads."""
    return [lambda: moments()[0], lambda: 1 / ops.Sqrt(moments()[1] + epsilon)]


def _or_filled(given: Output | None, value: float, x: Output, shape: Value) -> Made:
    return ops.Broadcast(like(x, value), shape) if given is None else cast(given, x.element_type)


@converter("native_layer_norm")
def layer_norm(
    x: Output, shape: Sequence[Size], scale: Output | None, bias: Output | None, epsilon: float
) -> list[Any]:
    gain, shift = _or_filled(scale, 1, x, vector(shape)), None if bias is None else cast(bias, x.element_type)
    result = ops.LayerNormalization(x, gain, bias=shift, axis=-len(shape), epsilon=epsilon)
    return [result, *_saved(lambda: _moments(x, range(-len(shape), 0), True), epsilon)]


@converter("native_group_norm")
def group_norm(x: Output, scale: Output | None, bias: Output | None, *rest: Any) -> list[Any]:
    batch, channels, pixels, groups, epsilon = rest
    gain, shift = (_or_filled(given, fill, x, vector([channels])) for given, fill in ((scale, 1), (bias, 0)))
    grouped = vector([batch, groups, channels // groups * pixels])
    result = ops.GroupNormalization(x, gain, shift, groups, epsilon)
    return [result, *_saved(lambda: _moments(reshape(x, grouped), [2], False), epsilon)]


@converter("_native_batch_norm_legit_no_training")
def batch_norm(x: Output, scale: Output | None, bias: Output | None, *rest: Any) -> list[Any]:
    mean, variance, _momentum, epsilon = rest
    data, channels = wide(x) if mean.element_type is f32 else x, sizes(x, 1, 2)
    gain, shift = (_or_filled(given, fill, data, channels) for given, fill in ((scale, 1), (bias, 0)))
    nothing = partial(like, mean, [])
    return [ops.BatchNormInference(data, gain, shift, mean, variance, epsilon), nothing, nothing]


@converter("_native_batch_norm_legit.no_stats")
def batch_norm_by_own_statistics(
    x: Output, scale: Output | None, bias: Output | None, *rest: Any
) -> list[Any]:
    _is_training, momentum, epsilon = rest
    moments = _moments(x, [0, *range(2, rank_of(x))], False)
    return [batch_norm(x, scale, bias, *moments, momentum, epsilon)[0], *_saved(lambda: moments, epsilon)]


@converter("scaled_dot_product_attention")
def attention(
    query: Output, key: Output, value: Output, mask: Output | None, dropout: float, is_causal: bool, *,
    scale: Operand | None = None, enable_gqa: bool = False,
) -> Made:  # fmt: skip
    """A query that sees no key gives zeros."""
    if dropout:
        raise UnsupportedError("dropout is not supported")
    if is_causal and mask is not None:
        raise UnsupportedError("a mask beside is_causal is not supported")
    if mask is not None and mask.element_type is not boolean:
        mask = cast(mask, query.element_type)
    is_grouped = enable_gqa and not key.partial_shape[-3].same_as(query.partial_shape[-3])
    factor = None if scale is None else number(scale, query.element_type)
    return ops.ScaledDotProductAttention(
        query, key, value, mask, factor, is_causal, zeroes_nan=mask is not None, grouped=is_grouped
    )


@converter("_scaled_dot_product_flash_attention_for_cpu")
def fused_attention(
    query: Output, key: Output, value: Output, dropout: float, is_causal: bool, *,
    attn_mask: Output | None = None, scale: Operand | None = None,
) -> list[Any]:  # fmt: skip
    def log_sum_exp() -> Made:
        """For a backward pass. torch gives 0 for a row that is fully masked."""
        kind = wide(query).element_type
        factor = 1 / ops.Sqrt(cast(size(query, -1), kind)) if scale is None else number(scale, kind)
        scores: Made = ops.MatMul(wide(query), wide(repeated_heads(key, query)), transpose_b=True) * factor
        if is_causal:
            scores = ops.Select(
                arange(size(key, -2)) <= along(arange(size(query, -2)), 0, 2), scores, -math.inf
            )
        scores = scores if attn_mask is None else scores + cast(attn_mask, kind)
        peaks = ops.ReduceMax(scores, [-1])
        total = ops.ReduceSum(ops.Exp(scores - ops.Unsqueeze(peaks, [-1])), [-1])
        return ops.Select(ops.Equal(peaks, -math.inf), 0, peaks + ops.Log(total))

    return [
        attention(query, key, value, attn_mask, dropout, is_causal, scale=scale, enable_gqa=True),
        log_sum_exp,
    ]
