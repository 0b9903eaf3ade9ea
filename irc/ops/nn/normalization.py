"""Ops that scale elements by statistics of their neighbours."""

import math
import operator
from functools import reduce
from typing import Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from irc.core.element_type import FLOAT, Array
from irc.core.fields import Aux, In, OptionalIn, optional
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import Span, sums
from irc.core.spans.curves import APPROXIMATION
from irc.core.spans.relations import Shares
from irc.core.symint import INT64_MAX
from irc.ops.nn.layer import Layer, along, axes_from, converted, widened
from irc.ops.tensor import (
    Exp,
    Log,
    Maximum,
    Pad,
    ReduceMax,
    ReduceMean,
    ReduceSum,
    Reshape,
    ShapeOf,
    Slice,
    Sqrt,
)
from irc.reference import normalization
from irc.reference.reduction import Axes

_MAX_SPELLED_BOX = 64


class Normalization(Layer):
    """The result has the type and the shape of `data`."""

    hazard = "the sum of squares may be 0 or overflow"

    def validate_and_infer_types(self) -> None:
        self.validate()
        self.set_output_type(0, self.common_type(self.data, kinds=FLOAT), self.data.partial_shape)

    def validate(self) -> None:
        raise NotImplementedError

    def need_axis(self, axis: int) -> None:
        if self.data.rank is not None:
            self.normal_axis(axis, self.data.rank)

    def narrowed(self, value: Output) -> Output:
        """A result that was computed in a wider type, in the type of `data`."""
        return converted(value, self.data.element_type)


class AlongAxis(Normalization):
    axis: int = 1
    hazard = "a row may be fully masked"

    def validate(self) -> None:
        self.need_axis(self.axis)

    def may_give_nan(self, data: Span) -> bool:
        """The greatest of each row must be finite."""
        is_ranked = self.data.rank is not None
        surest = data.ranked(self.data.rank or 0).low.max(self.axis).min() if is_ranked else data.least
        return data.may_be_nan or data.greatest == math.inf or surest == -math.inf

    def below_peak(self) -> Output:
        x = widened(self.data)
        return x - ReduceMax(x, [self.axis], keep_dims=True)


class SoftmaxBase(AlongAxis):
    def compute(self, data: Array) -> Array:
        return normalization.softmax(data, self.axis)

    def decompose(self) -> Output:
        powers = Exp(self.below_peak())
        return self.narrowed(powers / ReduceSum(powers, [self.axis], keep_dims=True))

    def infer_spans(self, data: Span) -> Span:
        rank, count = self.data.rank, self.data.partial_shape[self.axis]
        total = 1 + APPROXIMATION + 2 * sums.sum_error(count, self.data.element_type)
        is_last = self.axis == -1 or self.axis + 1 == rank
        return Span(0.0, 1 + APPROXIMATION, self.may_give_nan(data), Shares(total) if is_last else None)


@op("Softmax", version=1)
class SoftmaxV1(SoftmaxBase):
    """Version 8 with an axis that is counted from the front."""

    def validate(self) -> None:
        self.check(self.axis >= 0, "a negative axis needs version 8")
        super().validate()


@op("Softmax", version=8)
class Softmax(SoftmaxBase):
    """exp(x) over its sum along `axis`."""


@op("LogSoftmax", version=5)
class LogSoftmax(AlongAxis):
    """The logarithm of Softmax, without underflow."""

    def compute(self, data: Array) -> Array:
        return normalization.log_softmax(data, self.axis)

    def decompose(self) -> Output:
        shifted = self.below_peak()
        return self.narrowed(shifted - Log(ReduceSum(Exp(shifted), [self.axis], keep_dims=True)))

    def infer_spans(self, data: Span) -> Span:
        row, count = data.over([self.axis], self.data.rank), self.data.partial_shape[self.axis]
        logarithm = Span(0.0, math.log(2 * min(max(count.max, 1), 2**63)))
        low = (data.knowing(None) - row - logarithm).loosened(APPROXIMATION).low
        return Span(low, APPROXIMATION, self.may_give_nan(data))


def _per_channel_shape(node: Node, data: Output) -> PartialShape:
    """The shape of `data`, given that each other input holds one value for each channel."""
    node.check(data.rank not in (0, 1), "data must have rank 2 or more")
    channels = data.partial_shape[1]
    for source in node.inputs:
        if source is not data:
            what = f"the channels of data and %{source.label}"
            channels = node.equal_size(channels, node.ranked(source, 1)[0], what)
    return data.partial_shape.replaced(1, channels)


@op("BatchNormInference", version=0)
class BatchNormInferenceV0(Node):
    """Version 5 with its inputs in another order."""

    gamma: In
    beta: In
    data: In
    mean: In
    variance: In
    epsilon: float = 1e-5

    def validate_and_infer_types(self) -> None:
        self.set_output_type(
            0, self.common_type(*self.inputs, kinds=FLOAT), _per_channel_shape(self, self.data)
        )

    def compute(self, gamma: Array, beta: Array, data: Array, mean: Array, variance: Array) -> Array:
        return normalization.batch_norm(data, gamma, beta, mean, variance, self.epsilon)

    def upgrade(self) -> Node:
        return BatchNormInference(self.data, self.gamma, self.beta, self.mean, self.variance, self.epsilon)


@op("BatchNormInference", version=5)
class BatchNormInference(Layer):
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, with one of each for each channel."""

    gamma: In
    beta: In
    mean: In
    variance: In
    epsilon: float = 1e-5

    def validate_and_infer_types(self) -> None:
        self.set_output_type(
            0, self.common_type(*self.inputs, kinds=FLOAT), _per_channel_shape(self, self.data)
        )

    def compute(self, data: Array, gamma: Array, beta: Array, mean: Array, variance: Array) -> Array:
        return normalization.batch_norm(data, gamma, beta, mean, variance, self.epsilon)

    def decompose(self) -> Output:
        x, gamma, beta, mean, variance = map(widened, self.inputs)
        factor = gamma / Sqrt(variance + self.epsilon)
        return converted(x * along(factor, 1, x) + along(beta - mean * factor, 1, x), self.data.element_type)


class OverAxes(Normalization):
    axes: Aux

    def validate(self) -> None:
        axes = self.known_ints(self.axes)
        if axes is not None and self.data.rank is not None:
            self.normal_axes(axes, self.data.rank)


def _axes(axes: Array, data: Array) -> Axes:
    return normalize_axis_tuple(axes.ravel().tolist(), data.ndim)


@op("MVN", version=0)
class MVNV0(Normalization):
    """Version 6 over `reduction_axes`; by default over the spatial axes, and the channels if asked."""

    across_channels: bool = True
    normalize_variance: bool = True
    eps: float = 1e-9
    reduction_axes: tuple[int, ...] = ()

    def validate(self) -> None:
        if self.data.rank is not None:
            self.normal_axes(self.reduction_axes, self.data.rank)

    def compute(self, data: Array) -> Array:
        axes = self.reduction_axes or tuple(range(2 - self.across_channels, data.ndim))
        centred = normalization.centred(data, axes)
        return normalization.over_rms(centred, axes, self.eps) if self.normalize_variance else centred

    def upgrade(self) -> Node:
        axes = list(self.reduction_axes) or axes_from(self.data, 2 - self.across_channels)
        return MVN(self.data, axes, self.normalize_variance, self.eps, "inside_sqrt")


@op("MVN", version=6)
class MVN(OverAxes):
    """x less its mean over `axes` and, with `normalize_variance`, over its standard deviation."""

    normalize_variance: bool = True
    eps: float = 1e-9
    eps_mode: Literal["inside_sqrt", "outside_sqrt"] = "inside_sqrt"

    def compute(self, data: Array, axes: Array) -> Array:
        centred = normalization.centred(data, _axes(axes, data))
        added = (self.eps, 0.0) if self.eps_mode == "inside_sqrt" else (0.0, self.eps)
        return (
            normalization.over_rms(centred, _axes(axes, data), *added) if self.normalize_variance else centred
        )

    def decompose(self) -> Output:
        x = widened(self.data)
        centred = x - ReduceMean(x, self.axes, keep_dims=True)
        if not self.normalize_variance:
            return self.narrowed(centred)
        variance = ReduceMean(centred * centred, self.axes, keep_dims=True)
        inside = self.eps_mode == "inside_sqrt"
        return self.narrowed(centred / (Sqrt(variance + self.eps) if inside else Sqrt(variance) + self.eps))


@op("GroupNormalization", version=12)
class GroupNormalization(Layer):
    """MVN over each of `num_groups` groups of channels, then a scale and a bias for each channel."""

    scale: In
    bias: In
    num_groups: int
    epsilon: float = 1e-5

    def validate_and_infer_types(self) -> None:
        shape, groups = _per_channel_shape(self, self.data), self.num_groups
        self.check(
            groups > 0 and (shape[1] % groups).min == 0, f"channels do not divide into {groups} groups"
        )
        self.set_output_type(0, self.common_type(*self.inputs, kinds=FLOAT), shape)

    def compute(self, data: Array, scale: Array, bias: Array) -> Array:
        return normalization.group_norm(data, scale, bias, self.num_groups, self.epsilon)

    def decompose(self) -> Output:
        x = self.data
        if x.partial_shape[1] == self.num_groups:
            normal: Node = MVN(x, axes_from(x, 2), eps=self.epsilon)
        else:
            grouped = Reshape(x, [0, self.num_groups, -1], special_zero=True)
            normal = Reshape(MVN(grouped, [2], eps=self.epsilon), ShapeOf(x))
        return normal * along(self.scale, 1, x) + along(self.bias, 1, x)


@op("LRN", version=0)
class LRN(OverAxes):
    """x / (bias + alpha * m) ** beta, where m is the mean square in a box of `size` along `axes`."""

    alpha: float
    beta: float
    bias: float
    size: int

    def validate(self) -> None:
        self.check(self.size > 0, "size must be positive")
        super().validate()

    def compute(self, data: Array, axes: Array) -> Array:
        sums = normalization.neighbour_sums(data * data, _axes(axes, data), self.size)
        return data / (self.bias + self.alpha / self.size**axes.size * sums) ** self.beta

    def decompose(self) -> Output | None:
        axes, rank, x = self.axes.ints(), self.data.rank, widened(self.data)
        if axes is None or rank is None or self.size > _MAX_SPELLED_BOX:
            return None
        sums, spare = x * x, self.size - 1
        for axis in axes:
            unit = np.eye(rank, dtype=np.int64)[axis]
            padded = Pad(sums, unit * (spare // 2), unit * (spare - spare // 2))
            shifted = (Slice(padded, [n], [n - spare or INT64_MAX], [1], [axis]) for n in range(self.size))
            sums = reduce(operator.add, (part.output() for part in shifted))
        return self.narrowed(x / (sums * (self.alpha / self.size ** len(axes)) + self.bias) ** self.beta)


@op("NormalizeL2", version=0)
class NormalizeL2(OverAxes):
    """x over the root of its sum of squares along `axes`, which `eps` is added to or is the least of."""

    eps: float
    eps_mode: Literal["add", "max"] = "add"

    def compute(self, data: Array, axes: Array) -> Array:
        guards = (self.eps, 0.0) if self.eps_mode == "add" else (0.0, self.eps)
        return normalization.over_norm(data, _axes(axes, data), *guards)

    def decompose(self) -> Output:
        x = widened(self.data)
        total = ReduceSum(x * x, self.axes, keep_dims=True)
        return self.narrowed(
            x / Sqrt(total + self.eps if self.eps_mode == "add" else Maximum(total, self.eps))
        )


@op("GRN", version=0)
class GRN(Normalization):
    """x over the root of `bias` plus its sum of squares across the channels."""

    bias: float

    def validate(self) -> None:
        self.need_rank(2)

    def compute(self, data: Array) -> Array:
        return normalization.over_norm(data, (1,), self.bias)

    def decompose(self) -> Node:
        return NormalizeL2(self.data, [1], self.bias, "add")


class OverLastAxes(Normalization):
    """Normalizes over the axes from `axis` on. The other inputs broadcast to `data`."""

    scale: In
    axis: int = -1
    epsilon: float = 1e-5
    in_opsets = False

    def validate(self) -> None:
        self.need_axis(self.axis)
        self.common_type(*self.inputs)
        for source in self.inputs[1:]:
            self.need_stretch(source, self.data.partial_shape)

    def last_axes(self, data: Array) -> Axes:
        return tuple(range(normalize_axis_index(self.axis, data.ndim), data.ndim))


@op("LayerNormalization")
class LayerNormalization(OverLastAxes):
    """MVN over the axes from `axis` on, times `scale`, plus `bias`."""

    bias: OptionalIn = optional()

    def compute(self, data: Array, scale: Array, bias: Array | None) -> Array:
        axes = self.last_axes(data)
        result = normalization.over_rms(normalization.centred(data, axes), axes, self.epsilon)
        result *= scale
        return result if bias is None else np.add(result, bias, out=result)

    def decompose(self) -> Output:
        scaled = MVN(self.data, axes_from(self.data, self.axis), eps=self.epsilon) * self.scale
        return scaled if self.bias is None else scaled + self.bias


@op("RMSNormalization")
class RMSNormalization(OverLastAxes):
    """x over its root mean square along the axes from `axis` on, times `scale`."""

    def compute(self, data: Array, scale: Array) -> Array:
        return normalization.over_rms(data, self.last_axes(data), self.epsilon) * np.broadcast_to(
            scale, data.shape
        )

    def decompose(self) -> Output:
        x = widened(self.data)
        mean_square = ReduceMean(x * x, axes_from(x, self.axis), keep_dims=True)
        return self.narrowed(x / Sqrt(mean_square + self.epsilon)) * self.scale
