"""Ops that take the greatest or the mean element of each window."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from irc.core.element_type import FLOAT, NUMBER, Array, ElementType, i32, i64
from irc.core.fields import Aux
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import ZERO, Span, sums
from irc.core.symint import UNKNOWN_SIZE, Dimension, sym
from irc.ops.nn.layer import Layer, by_channel, converted, resampled, revalidated, widened
from irc.ops.nn.sliding import AutoPad, Ints, Sliding, for_each_axis
from irc.ops.tensor import ReduceMean
from irc.reference import pooling
from irc.reference.resampling import Taps


class Pooling(Sliding, kw_only=True):
    """Rounding by "ceil" keeps a last, partial window; "ceil_torch" only if it starts in the data."""

    pads_begin: Ints = for_each_axis(0)
    pads_end: Ints = for_each_axis(0)
    kernel: Ints = ()
    rounding_type: Literal["floor", "ceil", "ceil_torch"] = "floor"
    auto_pad: AutoPad = "explicit"

    def spatial_rank(self) -> int:
        self.check(self.kernel, "needs the attribute kernel")
        return len(self.kernel)

    def taps(self, rank: int) -> Sequence[Dimension]:
        return [sym(size) for size in self.kernel]

    def validate_and_infer_types(self) -> None:
        self.check(min(self.pads_begin + self.pads_end, default=0) >= 0, "a pad is negative")
        is_new = self.type_info.version >= 14
        self.check(is_new or self.rounding_type != "ceil_torch", "ceil_torch needs version 14")
        shape = self.ranked(self.data, self.spatial_rank() + 2)
        self.set_output_type(0, self.common_type(self.data, kinds=NUMBER), self.swept_shape(shape[1]))


@op("MaxPool", version=1)
class MaxPoolV1(Pooling):
    """Version 14 without dilations and indices."""

    def compute(self, data: Array) -> Array:
        return pooling.max_pool(data, self.static_sweeps(data))

    def upgrade(self) -> Output:
        return MaxPool(self.data, **self.attributes).output(0)


def _set_indices(node: Node, kind: ElementType) -> None:
    node.check(kind in (i32, i64), f"index_element_type must be i32 or i64, not {kind}")
    node.set_output_type(1, kind, node.outputs[0].partial_shape)


class IndexedMaxPool(Pooling):
    dilations: Ints = for_each_axis(1)
    index_element_type: ElementType = i64
    axis: int = 0

    def validate_and_infer_types(self) -> None:
        super().validate_and_infer_types()
        self.normal_axis(self.axis, len(self.kernel) + 2)
        _set_indices(self, self.index_element_type)

    def compute(self, data: Array) -> list[Array]:
        sweeps = self.static_sweeps(data)
        greatest = pooling.max_pool(data, sweeps)
        planes = np.arange(math.prod(data.shape[:2])).reshape(*data.shape[:2], *[1] * len(sweeps))
        indices = planes * math.prod(data.shape[2:]) + pooling.max_positions(data, greatest, sweeps)
        return [greatest, indices % max(math.prod(data.shape[self.axis :]), 1)]

    def infer_spans(self, data: Span) -> Span:
        found, sweeps = by_channel(data, self.data), self.sweeps() or []
        may_miss_data = self.rounding_type == "ceil" or any(
            max(s.before.max, s.after.max) >= (s.taps.min if s.dilation == 1 else 1) for s in sweeps
        )
        return found.hull(Span(-math.inf, -math.inf)) if may_miss_data else found


@op("MaxPool", version=8)
class MaxPoolV8(IndexedMaxPool):
    """Version 14 without "ceil_torch"."""

    def upgrade(self) -> list[Output]:
        return MaxPool(self.data, **self.attributes).outputs


@op("MaxPool", version=14)
class MaxPool(IndexedMaxPool):
    """The greatest element of each window, and its first index in `data` flattened from `axis` on."""


class AveragePooling(Pooling):
    exclude_pad: bool = True

    def compute(self, data: Array) -> Array:
        counted = "data" if self.exclude_pad else "all" if self.rounding_type == "ceil" else "pads"
        return pooling.average_pool(data, self.static_sweeps(data), counted)

    def infer_spans(self, data: Span) -> Span:
        terms, taps = by_channel(data, self.data).hull(ZERO), sym(math.prod(self.kernel))
        return sums.average(terms, taps, self.data.element_type)


@op("AvgPool", version=1)
class AvgPoolV1(AveragePooling):
    """Version 14 without "ceil_torch"."""


@op("AvgPool", version=14)
class AvgPoolV14(AveragePooling):
    """Version 16 without dilations."""


@op("AvgPool", version=16)
class AvgPool(AveragePooling):
    """The mean of each window. Pads count as zeros unless `exclude_pad`.

    What a partial window has past the pads counts like them under "ceil", and never under "ceil_torch".
    """

    dilations: Ints = for_each_axis(1)


class AdaptivePooling(Layer):
    """Bin i of n along an axis of size s spans floor(i * s / n) up to ceil((i + 1) * s / n)."""

    output_shape: Aux

    def validate_and_infer_types(self) -> None:
        shape, sizes = self.need_rank(3), self.integers(self.output_shape)
        if sizes is None and shape.rank is not None:
            sizes = [UNKNOWN_SIZE] * (shape.rank - 2)
        if sizes is not None:
            self.check(sizes, "output_shape is empty")
            shape = PartialShape([*self.ranked(self.data, len(sizes) + 2)[:2], *sizes])
        self.set_output_type(0, self.common_type(self.data, kinds=FLOAT), shape)

    def static_sizes(self, *arrays: Array) -> Sequence[int]:
        return revalidated(self, arrays).outputs[0].shape[2:]


@op("AdaptiveAvgPool", version=8)
class AdaptiveAvgPool(AdaptivePooling):
    """The means of bins that bring the spatial sizes to `output_shape`."""

    def compute(self, data: Array, output_shape: Array) -> Array:
        return pooling.adaptive_average_pool(data, self.static_sizes(data, output_shape))

    def decompose(self) -> Node | Output | None:
        sizes = self.output_shape.ints()
        if sizes is not None and set(sizes) == {1}:
            return ReduceMean(self.data, list(range(2, len(sizes) + 2)), keep_dims=True)
        if kernel := _even_bins(self):
            return AvgPool(self.data, strides=kernel, kernel=kernel)
        shape = self.data.partial_shape
        if sizes is None or shape.rank is None or not all(n.is_static and n.min for n in shape[2:]):
            return None
        result = widened(self.data)
        for axis, count in enumerate(sizes, 2):
            indices, own = pooling.bins(int(shape[axis]), count)
            # A bin that is filled up shares its last element's weight, so that no infinity meets a 0.
            repeats = 1 + (indices == indices[:, -1:]) * (~own).sum(axis=1, keepdims=True)
            result = resampled(result, axis, Taps(indices, 1 / (repeats * own.sum(axis=1, keepdims=True))))
        return converted(result, self.data.element_type)

    def infer_spans(self, data: Span, _: Span) -> Span:
        return sums.average(by_channel(data, self.data), self.data.partial_shape.size, self.data.element_type)


@op("AdaptiveMaxPool", version=8)
class AdaptiveMaxPool(AdaptivePooling):
    """The greatest elements of bins that bring the spatial sizes to `output_shape`, and their indices."""

    index_element_type: ElementType = i64

    def validate_and_infer_types(self) -> None:
        super().validate_and_infer_types()
        _set_indices(self, self.index_element_type)

    def compute(self, data: Array, output_shape: Array) -> list[Array]:
        return pooling.adaptive_max_pool(data, self.static_sizes(data, output_shape))

    def decompose(self) -> list[Output] | None:
        kernel = _even_bins(self)
        if kernel is None:
            return None
        return MaxPool(
            self.data, strides=kernel, kernel=kernel, index_element_type=self.index_element_type, axis=2
        ).outputs

    def infer_spans(self, data: Span, _: Span) -> Span:
        return by_channel(data, self.data)


def _even_bins(node: AdaptivePooling) -> Ints | None:
    """The size of the bins along each axis, where it is static and they do not overlap."""
    counts, shape = node.output_shape.ints(), node.data.partial_shape
    if counts is None or shape.rank is None:
        return None
    pairs = list(zip(shape[2:], counts, strict=True))
    if all(size.is_static and 0 < count <= size.min and size % count == 0 for size, count in pairs):
        return tuple(int(size) // count for size, count in pairs)
    return None
