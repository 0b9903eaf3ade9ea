"""Convolutions: plain, grouped, transposed and deformable."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from irc.core import symint
from irc.core.element_type import FLOAT, NUMBER, Array
from irc.core.fields import In, OptionalAux, OptionalIn, optional
from irc.core.node import Node
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import ZERO, Span, sums
from irc.core.symint import UNKNOWN_SIZE, Dimension, SymInt, sym
from irc.ops.nn.layer import by_channel
from irc.ops.nn.sliding import AutoPad, Ints, Sliding, for_each_axis
from irc.reference import convolution
from irc.reference.windows import Sweep


class Filtering(Sliding, kw_only=True):
    """A sliding window whose weights are the input `filters`."""

    pads_begin: Ints = for_each_axis(0)
    pads_end: Ints = for_each_axis(0)
    dilations: Ints = for_each_axis(1)
    auto_pad: AutoPad = "explicit"
    is_grouped: ClassVar[bool] = False
    """Whether the filters have a leading axis of groups."""

    @property
    def filter_shape(self) -> PartialShape:
        return self.inputs[self.input_fields["filters"].position].partial_shape

    def spatial_rank(self) -> int | None:
        data, filters = self.data.rank, self.filter_shape.rank
        if filters is None:
            return len(self.given_attribute("strides")) or None if data is None else data - 2
        self.check(data in (None, filters - self.is_grouped), "the ranks of data and filters do not match")
        return filters - self.is_grouped - 2

    def taps(self, rank: int) -> Sequence[Dimension]:
        return [self.filter_shape[axis] for axis in range(-rank, 0)]

    def filter_channels(self) -> tuple[Dimension, Dimension, Dimension]:
        """The number of groups, and the filters' next two sizes."""
        self.check(self.spatial_rank() not in range(-3, 1), "data must have rank 3 or more")
        shape, first = self.filter_shape, int(self.is_grouped)
        return shape[0] if first else sym(1), shape[first], shape[first + 1]

    def _filtered_span(self, data: Span, filters: Span, *, backward: bool, skips_taps: bool) -> Span | None:
        """As a product of each group's channels, repeated for each tap, with its filters."""
        rank = self.data.rank
        if rank is None or not self.filter_shape.is_static or self.filter_shape.size == 0:
            return None
        groups, *sizes = map(int, self.filter_channels())
        shape, inputs = self.filter_shape.to_shape(), sizes[0 if backward else 1]
        taps = int(symint.product(self.taps(rank - 2)))

        def as_rows(ends: Array) -> Array:
            return np.broadcast_to(ends.ravel(), groups * inputs).repeat(taps).reshape(groups, 1, -1)

        def as_matrices(ends: Array) -> Array:
            grouped = np.broadcast_to(ends, shape).reshape(groups, *sizes, taps)
            return (grouped.swapaxes(1, 2) if backward else grouped).reshape(groups, -1, inputs * taps).mT

        channels = by_channel(data, self.data)
        rows = (channels.hull(ZERO) if skips_taps else channels).rearranged(as_rows)
        found = sums.contracted(
            rows, filters.rearranged(as_matrices), sym(inputs * taps), self.data.element_type
        )
        return found.rearranged(lambda ends: ends.reshape(-1, *[1] * (rank - 2)))

    def count_flops(self) -> SymInt:
        return self._flops_over(self.output().partial_shape)

    def _flops_over(self, image: PartialShape) -> SymInt:
        """Each weight is used once for each pixel of `image`."""
        pixels = symint.product([image[0], *image[2:]]) if image.rank else image.size
        return 2 * self.filter_shape.size * pixels


class ForwardConvolution(Filtering):
    filters: In

    def validate_and_infer_types(self) -> None:
        groups, outputs, inputs = self.filter_channels()
        self.equal_size(self.data.partial_shape[1], groups * inputs, "the channels of data and filters")
        kind = self.common_type(self.data, self.filters, kinds=NUMBER)
        self.set_output_type(0, kind, self.swept_shape(groups * outputs))

    def compute(self, data: Array, filters: Array) -> Array:
        sweeps = self.static_sweeps(data, filters)
        return convolution.convolve(data, filters if self.is_grouped else filters[None], sweeps)

    def infer_spans(self, data: Span, filters: Span) -> Span | None:
        pads = self.explicit_pads()
        return self._filtered_span(
            data, filters, backward=False, skips_taps=pads is None or bool(np.any(pads))
        )


@op("Convolution", version=1)
class Convolution(ForwardConvolution):
    """The cross-correlation of `data` [N, I, ...] with `filters` [O, I, ...]."""


@op("GroupConvolution", version=1)
class GroupConvolution(ForwardConvolution):
    """A Convolution for each of G groups of channels, with `filters` [G, O/G, I/G, ...]."""

    is_grouped = True


class BackwardConvolution(Filtering):
    """In its sweeps, tap `t` of input `i` adds to output `i * stride + t * dilation - before`,
    and `count` is the size of the output."""

    filters: In
    output_shape: OptionalAux = optional()
    output_padding: Ints = for_each_axis(0)

    def validate_and_infer_types(self) -> None:
        groups, inputs, outputs = self.filter_channels()
        self.equal_size(self.data.partial_shape[1], groups * inputs, "the channels of data and filters")
        kind = self.common_type(self.data, self.filters, kinds=NUMBER)
        self.set_output_type(0, kind, self.swept_shape(groups * outputs))

    def place(self, sweeps: list[Sweep], sizes: Sequence[Dimension]) -> list[Sweep]:
        rank, placed = len(sizes), []
        wanted = None if self.output_shape is None else self.integers(self.output_shape)
        wanted = [UNKNOWN_SIZE] * rank if wanted is None else wanted
        self.check(len(wanted) == rank, f"output_shape must hold {rank} spatial sizes")
        extras = self._listed("output_padding", rank)
        for sweep, size, extra, count in zip(sweeps, sizes, extras, wanted, strict=True):
            full = (size - 1) * sweep.stride + sweep.extent + extra
            sweep = sweep if self.auto_pad == "explicit" else sweep.unpadded()
            if self.output_shape is None:
                count = full - sweep.before - sweep.after
            elif self.auto_pad.startswith("same"):
                total = symint.maximum(full - count, 0)
                sweep = sweep.sharing(total, more_after=self.auto_pad == "same_lower")
            placed.append(sweep._replace(after=full - sweep.before - count, count=count))
        return placed

    def compute(self, data: Array, filters: Array, output_shape: Array | None) -> Array:
        sweeps = self.static_sweeps(data, filters, output_shape)
        return convolution.convolve_backward(data, filters if self.is_grouped else filters[None], sweeps)

    def count_flops(self) -> SymInt:
        return self._flops_over(self.data.partial_shape)

    def infer_spans(self, data: Span, filters: Span, _: Span | None) -> Span | None:
        return self._filtered_span(data, filters, backward=True, skips_taps=True)


@op("ConvolutionBackpropData", version=1)
class ConvolutionBackpropData(BackwardConvolution):
    """The transposed convolution of `data` [N, I, ...] with `filters` [I, O, ...].

    Pads crop the result. `output_shape` gives its spatial sizes; without it, any `auto_pad` but
    "explicit" crops nothing. With it, "same_upper" crops an odd element at the beginning.
    """


@op("GroupConvolutionBackpropData", version=1)
class GroupConvolutionBackpropData(BackwardConvolution):
    """A ConvolutionBackpropData for each of G groups of channels, with `filters` [G, I/G, O/G, ...]."""

    is_grouped = True


class DeformableBase(Filtering):
    offsets: In
    filters: In
    group: int = 1
    deformable_group: int = 1

    def validate_and_infer_types(self) -> None:
        self.check(self.group > 0 and self.deformable_group > 0, "the numbers of groups must be positive")
        _, outputs, inputs = self.filter_channels()
        channels = self.equal_size(self.data.partial_shape[1], inputs * self.group, "input channels")
        self.check((outputs % self.group).min == 0, "the output channels do not divide by group")
        self.check((channels % self.deformable_group).min == 0, "channels do not divide by deformable_group")
        shape = self.swept_shape(outputs)
        if shape.rank is not None:
            rank = shape.rank - 2
            points = symint.product(self.taps(rank)) * self.deformable_group
            for source, depth in zip([self.offsets, *self.inputs[3:]], [points * rank, points], strict=False):
                what = f"the shape of %{source.label} and the one needed"
                self.equal_shape(source.partial_shape, shape.replaced(1, depth), what)
        self.set_output_type(0, self.common_type(*self.inputs, kinds=FLOAT), shape)

    def compute(self, data: Array, offsets: Array, filters: Array, mask: Any = None) -> Array:
        sweeps = self.static_sweeps(data, offsets, filters, mask)
        grouped = filters.reshape(self.group, len(filters) // self.group, *filters.shape[1:])
        blends = getattr(self, "bilinear_interpolation_pad", False)
        return convolution.convolve_deformed(data, offsets, grouped, mask, sweeps, blends_with_pad=blends)


@op("DeformableConvolution", version=1)
class DeformableConvolutionV1(DeformableBase):
    """Version 8 without a mask, and without blending at the border."""

    def upgrade(self) -> Node:
        return DeformableConvolution(self.data, self.offsets, self.filters, **self.attributes)


@op("DeformableConvolution", version=8)
class DeformableConvolution(DeformableBase):
    """A convolution whose taps are moved by `offsets` and weighted by `mask`.

    With `bilinear_interpolation_pad`, a tap near the border blends with zeros outside, as in ONNX.
    """

    mask: OptionalIn = optional()
    bilinear_interpolation_pad: bool = False
