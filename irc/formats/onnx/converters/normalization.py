"""Normalizations and softmax."""

from collections.abc import Callable
from typing import Any

from irc import ops
from irc.core.element_type import f32, f64
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.formats.onnx.converters.reductions import hardmax
from irc.formats.onnx.converters.registry import Ints, Wanted, Whole, converter
from irc.formats.onnx.converters.shapes import flatten
from irc.formats.onnx.types import element_type
from irc.ops.idioms import (
    Made,
    along,
    arange,
    axes_from,
    cast,
    chosen,
    in_wide_floats,
    ints,
    joined,
    normal_axis,
    rank_of,
    reshape,
    size,
    sizes,
    type_of,
    wide,
)

EPSILON = 9.999999747378752e-06


def _along_axis(op: Callable[[Output, int], Made]) -> Callable[..., Made]:
    def convert(data: Output, *, axis: int = -1) -> Made:
        return op(data, axis)

    return convert


def _from_axis_on(op: Callable[[Output, int], Made]) -> Callable[..., Made]:
    """Before opset 13, all the axes from `axis` on count as one."""

    def convert(data: Output, *, axis: int = 1) -> Made:
        if axis == -1 or (data.rank is not None and normal_axis(axis, data.rank) == data.rank - 1):
            return op(data, axis)
        return reshape(op(flatten(data, axis=axis).output(), 1), sizes(data))

    return convert


_SOFTMAXES: dict[str, Callable[[Output, int], Made]] = {
    "Softmax": ops.Softmax,
    "LogSoftmax": ops.LogSoftmax,
    "Hardmax": hardmax,
}
for _name, _op in _SOFTMAXES.items():
    converter(_name)(_from_axis_on(_op))
    converter(_name, since=13)(_along_axis(_op))


def _moments(data: Output, axes: Output) -> tuple[Made, Made]:
    mean = ops.ReduceMean(data, axes, keep_dims=True)
    return mean, ops.ReduceMean(ops.SquaredDifference(data, mean), axes, keep_dims=True)


@converter("BatchNormalization", since=7)
def batch_normalization(
    data: Output,
    scale: Output,
    bias: Output,
    mean: Output,
    variance: Output,
    *,
    epsilon: float = EPSILON,
    momentum: float = 0.8999999761581421,
    spatial: int = 1,
    training_mode: int = 0,
    outputs: Wanted,
) -> Made | list[Made]:
    if data.rank == 1:  # It counts as one channel.
        options: dict[str, Any] = {"epsilon": epsilon, "momentum": momentum, "training_mode": training_mode}
        column = ops.Unsqueeze(data, [1]).output()
        made = batch_normalization(column, scale, bias, mean, variance, **options, outputs=outputs)
        normalized, *statistics = made if isinstance(made, list) else [made]
        return [ops.Squeeze(normalized, [1]), *statistics]
    given = [data, scale, bias, mean, variance]
    if len(outputs) > (3 if training_mode else 1):
        raise UnsupportedError("the outputs for training before opset 14 are not supported")
    if spatial and not training_mode and all(value.element_type.merge(data.element_type) for value in given):
        return ops.BatchNormInference(data, scale, bias, mean, variance, epsilon)
    x, gamma, beta, center, spread = (cast(value, type_of(wide(data))) for value in given)
    if not spatial:
        return cast((x - center) / ops.Sqrt(spread + epsilon) * gamma + beta, data.element_type)
    running: list[Made] = []
    if training_mode:
        current = [reshape(moment, [-1]) for moment in _moments(x, ints([0, *range(2, rank_of(x))]))]
        rows = zip((center, spread), current, (mean, variance), strict=True)
        running = [
            cast(old * momentum + new * (1 - momentum), stored.element_type) for old, new, stored in rows
        ]
        center, spread = current
    return [
        cast(ops.BatchNormInference(x, gamma, beta, center, spread, epsilon), data.element_type),
        *running,
    ]


@converter("InstanceNormalization")
def instance_normalization(data: Output, scale: Output, bias: Output, *, epsilon: float = EPSILON) -> Made:
    if scale.partial_shape.is_static and scale.shape[0]:
        return ops.GroupNormalization(data, scale, bias, num_groups=scale.shape[0], epsilon=epsilon)
    x, rank = wide(data), rank_of(data)
    mean, variance = _moments(x, axes_from(x, 2))
    return cast((x - mean) / ops.Sqrt(variance + epsilon), type_of(data)) * along(scale, 1, rank) + along(
        bias, 1, rank
    )


@converter("GroupNormalization", since=18)
def group_normalization_by_group(
    data: Output, scale: Output, bias: Output, *, num_groups: int, epsilon: float = EPSILON
) -> Made:
    """The scale and the bias have an element for each group."""
    groups = arange(size(data, 1)) // (size(data, 1) // num_groups)
    gamma, beta = (ops.Gather(operand, groups, 0) for operand in (scale, bias))
    return ops.GroupNormalization(data, gamma, beta, num_groups=num_groups, epsilon=epsilon)


@converter("GroupNormalization", since=21)
def group_normalization(
    data: Output,
    scale: Output,
    bias: Output,
    *,
    num_groups: int,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> Made | Whole:
    x, scale, bias = _stashed(stash_type, data, scale, bias)
    normalized = ops.GroupNormalization(x, scale, bias, num_groups=num_groups, epsilon=epsilon)
    return _as_stored(normalized, data, stash_type)


def _stashed(stash_type: int, *operands: Any) -> list[Any]:
    """irc's normalizations compute in at least f32, so only f64 asks for more."""
    if element_type(stash_type) is not f64:
        return list(operands)
    return [None if operand is None else cast(operand, f64) for operand in operands]


def _as_stored(result: Made, like: Output, stash_type: int) -> Made | Whole:
    """Only the original node tells a runtime of another precision than f32."""
    return result if element_type(stash_type) is f32 else Whole(cast(result, type_of(like)))


@converter("LayerNormalization")
def layer_normalization(
    data: Output,
    scale: Output,
    bias: Output | None = None,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
    outputs: Wanted,
) -> Made | Whole:
    x, scale, bias = _stashed(stash_type, data, scale, bias)
    normalized = ops.LayerNormalization(x, scale, bias=bias, axis=axis, epsilon=epsilon)
    if len(outputs) == 1:
        return _as_stored(normalized, data, stash_type)
    if x.rank is not None:
        axis = normal_axis(axis, x.rank)
    mean, variance = _moments(wide(x), ints(range(axis, 0)) if axis < 0 else axes_from(x, axis))
    statistics = [cast(value, element_type(stash_type)) for value in (mean, 1 / ops.Sqrt(variance + epsilon))]
    return Whole([cast(normalized, type_of(data)), *statistics])


@converter("RMSNormalization")
def rms_normalization(
    data: Output, scale: Output, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> Made | Whole:
    """The result has the type of the scale."""
    x, factors = _stashed(stash_type, data, scale)
    if x.element_type.merge(factors.element_type):
        return _as_stored(ops.RMSNormalization(x, factors, axis=axis, epsilon=epsilon), scale, stash_type)
    common = f64 if f64 in (x.element_type, factors.element_type) else f32
    normalized = ops.RMSNormalization(cast(x, common), cast(factors, common), axis=axis, epsilon=epsilon)
    return cast(normalized, type_of(scale))


@converter("MeanVarianceNormalization", since=9)
def mean_variance_normalization(data: Output, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Whole:
    x = wide(data)
    mean, variance = _moments(x, ints(axes) if axes else axes_from(x, 0))
    return Whole(cast((x - mean) / (ops.Sqrt(variance) + epsilon), type_of(data)))


@converter("LpNormalization")
@in_wide_floats
def lp_normalization(data: Output, *, axis: int = -1, p: int = 2) -> Made:
    norm = chosen("p", p, {1: ops.ReduceL1, 2: ops.ReduceL2})(data, [axis], keep_dims=True)
    return data / ops.Select(ops.Equal(norm, 0), 1, norm)


@converter("LRN")
def local_response_normalization(
    data: Output, *, size: int, alpha: float = 9.999999747378752e-05, beta: float = 0.75, bias: float = 1.0
) -> Made:
    if size % 2:
        return ops.LRN(data, [1], alpha=alpha, beta=beta, bias=bias, size=size)
    # An even window reaches further up the channels than down.
    x = wide(data)
    squares = ops.Reshape(x * x, joined(sizes(x, 0, 1), [1], sizes(x, 1, 2), [-1]))
    before, after = ((size - 1) // 2, 0), (size // 2, 0)
    means = ops.AvgPool(
        squares,
        strides=(1, 1),
        dilations=(1, 1),
        pads_begin=before,
        pads_end=after,
        kernel=(size, 1),
        exclude_pad=False,
    )
    return cast(x / (bias + alpha * reshape(means, sizes(x))) ** beta, type_of(data))
