"""Normalizations, with the sums and gates around them."""

from irc import ops
from irc.core.element_type import i32
from irc.core.output import Output
from irc.formats.onnx.converters.contrib.common import Results, contrib, plus, unwrapped
from irc.formats.onnx.converters.normalization import EPSILON, rms_normalization
from irc.formats.onnx.converters.quantization import dequantized
from irc.formats.onnx.converters.registry import Wanted, converter
from irc.ops.idioms import (
    Made,
    arange,
    cast,
    chosen,
    in_wide_floats,
    ints,
    like,
    normal_axis,
    rank_of,
    reshape,
    size,
    sizes,
    type_of,
    wide,
)

_BERT_EPSILON = 9.999999960041972e-13


def _inverse_rms(x: Output, axes: Output, epsilon: float) -> Output:
    return 1 / ops.Sqrt(ops.ReduceMean(x * x, axes, keep_dims=True) + epsilon)


@converter("SimplifiedLayerNormalization")
def simplified(
    data: Output,
    scale: Output,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
    outputs: Wanted,
) -> Results:
    """onnxruntime has it in the standard domain."""
    made = rms_normalization(data, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    results: Results = [unwrapped(made)]
    if len(outputs) > 1:
        rank = rank_of(data)
        results.append(_inverse_rms(wide(data), ints(range(normal_axis(axis, rank), rank)), epsilon))
    return results


def _with_skip(data: Output, skip: Output, bias: Output | None) -> Output:
    """The bias comes first, so that it lies next to the product that made `data`."""
    return plus(plus(wide(data), bias), skip)


@contrib("SkipLayerNormalization")
def skip_layer_normalization(
    data: Output,
    skip: Output,
    gamma: Output,
    beta: Output | None = None,
    bias: Output | None = None,
    *,
    epsilon: float = _BERT_EPSILON,
    outputs: Wanted,
) -> Results:
    total, kind = _with_skip(data, skip, bias), type_of(data)
    normalized = ops.LayerNormalization(
        total, wide(gamma), bias=None if beta is None else wide(beta), epsilon=epsilon
    )
    mean = inverse = None
    if any(outputs[1:3]):
        mean = ops.ReduceMean(total, [-1], keep_dims=True)
        inverse = _inverse_rms(total - mean, ints([-1]), epsilon)
    return [cast(normalized, kind), mean, inverse, cast(total, kind)]


@contrib("SkipSimplifiedLayerNormalization")
def skip_simplified(
    data: Output,
    skip: Output,
    gamma: Output,
    bias: Output | None = None,
    *,
    epsilon: float = _BERT_EPSILON,
    outputs: Wanted,
) -> Results:
    total, kind = _with_skip(data, skip, bias), type_of(data)
    normalized = ops.RMSNormalization(total, wide(gamma), epsilon=epsilon)
    mean = inverse = None
    if any(outputs[1:3]):
        inverse = _inverse_rms(total, ints([-1]), epsilon)
        mean = ops.Broadcast(like(total, 0), sizes(inverse))
    return [cast(normalized, kind), mean, inverse, cast(total, kind)]


@contrib("GatedRMSNorm")
@in_wide_floats
def gated_rms_norm(
    data: Output, scale: Output, gate: Output, *, activation: str = "silu", epsilon: float = EPSILON
) -> Made:
    """Each group of as many elements as `scale` has is normalized by itself."""
    groups = reshape(data, sizes(data, 0, -1), sizes(data, -1) // sizes(scale), sizes(scale))
    activate = chosen(
        "activation", activation, {"silu": ops.Swish, "swish": ops.Swish, "sigmoid": ops.Sigmoid}
    )
    normalized = reshape(ops.RMSNormalization(groups, scale, epsilon=epsilon), sizes(data))
    return ops.Multiply(normalized, activate(gate))


def _embedded(
    rows: list[Output], gamma: Output, beta: Output, mask: Output | None, epsilon: float
) -> Results:
    """The normalized sum of embeddings, the number of tokens that `mask` shows in each row, and the sum."""
    total, kind = sum(map(wide, rows[1:]), wide(rows[0])), type_of(gamma)
    normalized = ops.LayerNormalization(total, wide(gamma), bias=wide(beta), epsilon=epsilon)
    if mask is None:
        lengths: Made = ops.Broadcast(ops.Constant(0, i32), sizes(total, 0, 1))
    else:
        lengths = ops.ReduceSum(cast(ops.Equal(mask, 1), i32), [1])
    return [cast(normalized, kind), lengths, cast(total, kind)]


@contrib("EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Output,
    segment_ids: Output | None,
    words: Output,
    places: Output,
    segments: Output | None,
    gamma: Output,
    beta: Output,
    mask: Output | None = None,
    position_ids: Output | None = None,
    *,
    epsilon: float = _BERT_EPSILON,
    mask_index_type: int = 1,
) -> Results:
    positions = arange(size(ids, 1)) if position_ids is None else position_ids
    lookups = (words, ids), (places, positions), (segments, segment_ids)
    rows = [
        ops.Gather(table, at, 0).output() for table, at in lookups if table is not None and at is not None
    ]
    return _embedded(rows, gamma, beta, mask, epsilon)


@contrib("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    ids: Output,
    segment_ids: Output | None,
    words: Output,
    places: Output,
    segments: Output | None,
    gamma: Output,
    beta: Output,
    mask: Output | None,
    word_scale: Output,
    place_scale: Output,
    segment_scale: Output | None,
    gamma_scale: Output,
    beta_scale: Output,
    word_zero: Output,
    place_zero: Output,
    segment_zero: Output | None,
    gamma_zero: Output,
    beta_zero: Output,
    *,
    epsilon: float = _BERT_EPSILON,
) -> Results:
    lookups = [(words, ids, word_scale, word_zero), (places, arange(size(ids, 1)), place_scale, place_zero)]
    if (
        segments is not None
        and segment_ids is not None
        and segment_scale is not None
        and segment_zero is not None
    ):
        lookups.append((segments, segment_ids, segment_scale, segment_zero))
    rows = [dequantized(ops.Gather(table, at, 0), scale, zero) for table, at, scale, zero in lookups]
    gamma, beta = dequantized(gamma, gamma_scale, gamma_zero), dequantized(beta, beta_scale, beta_zero)
    return _embedded(rows, gamma, beta, mask, epsilon)[:2]
