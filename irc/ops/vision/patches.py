"""Ops between images and the patches that a sliding window sees."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from irc.core import symint
from irc.core.element_type import NUMBER, Array
from irc.core.fields import Aux, In
from irc.core.node import Node
from irc.core.registry import op
from irc.ops.indexing.checks import counts_in
from irc.ops.vision.blocks import exact_part
from irc.reference import movement, patches


def _window_counts(
    sizes: Sequence[Any], kernel: Sequence[Any], strides: Sequence[int], dilations: Sequence[int]
) -> list[Any]:
    rows = zip(sizes, kernel, strides, dilations, strict=True)
    return [(size - (n - 1) * dilation - 1) // stride + 1 for size, n, stride, dilation in rows]


@op("ExtractImagePatches", version=3)
class ExtractImagePatches(Node):
    """For each position of a window over [N, C, H, W], its pixels as channels: by row, column and C."""

    data: In
    sizes: tuple[int, ...]
    strides: tuple[int, ...] = (1, 1)
    rates: tuple[int, ...] = (1, 1)
    auto_pad: Literal["valid", "same_upper", "same_lower"] = "valid"

    def validate_and_infer_types(self) -> None:
        window = self.sizes, self.strides, self.rates
        self.check(
            all(len(p) == 2 and min(p) > 0 for p in window),
            "sizes, strides and rates must be two positive numbers",
        )
        batch, channels, *space = self.ranked(self.data, 4)
        depth = channels * self.sizes[0] * self.sizes[1]
        self.set_output_type(
            0, self.common_type(self.data, kinds=NUMBER), [batch, depth, *self._counts(space)]
        )

    def _counts(self, space: Sequence[symint.IntLike]) -> list[symint.Dimension]:
        if self.auto_pad == "valid":
            return [symint.maximum(n, 0) for n in _window_counts(space, self.sizes, self.strides, self.rates)]
        return list(map(symint.ceil_div, space, self.strides))

    def compute(self, data: Array) -> Array:
        counts = [int(count) for count in self._counts(data.shape[2:])]
        if self.auto_pad != "valid":
            reach = (np.array(counts) - 1) * self.strides + (np.array(self.sizes) - 1) * self.rates + 1
            spare = (reach - data.shape[2:]).clip(0)
            before = (spare + (self.auto_pad == "same_lower")) // 2
            data = np.pad(data, [(0, 0), (0, 0), *zip(before, spare - before, strict=True)])
        return patches.extract(data, counts, self.sizes, self.strides, self.rates)


@op("Col2Im", version=15)
class Col2Im(Node):
    """Adds the patches [N?, C * places in the kernel, positions] into images [N?, C, *output_size]."""

    data: In
    output_size: Aux
    kernel_size: Aux
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads_begin: tuple[int, ...] = (0, 0)
    pads_end: tuple[int, ...] = (0, 0)

    def validate_and_infer_types(self) -> None:
        rank, shape = len(self.strides), self.data.partial_shape
        self.check(
            rank and {*map(len, self.attributes.values())} == {rank}, "the attributes differ in length"
        )
        self.check(min(*self.strides, *self.dilations) > 0, "strides and dilations must be positive")
        self.check(min(*self.pads_begin, *self.pads_end) >= 0, "a pad is negative")
        self.check(shape.rank in (None, 2, 3), "the data must have rank 2 or 3")
        sizes, kernel = (
            counts_in(self, self.output_size, rank),
            counts_in(self, self.kernel_size, rank, least=1),
        )
        count = symint.product(_window_counts(self._padded(sizes), kernel, self.strides, self.dilations))
        self.check(shape[-1].compatible(count), f"the kernel has {count} positions, and the data {shape[-1]}")
        channels = exact_part(self, shape[-2], symint.product(kernel))
        kind = self.common_type(self.data, kinds=NUMBER)
        self.set_output_type(0, kind, None if shape.rank is None else [*shape[:-2], channels, *sizes])

    def _padded(self, sizes: Sequence[Any]) -> list[Any]:
        return [size + a + b for size, a, b in zip(sizes, self.pads_begin, self.pads_end, strict=True)]

    def compute(self, data: Array, output_size: Array, kernel_size: Array) -> Array:
        padded, window = (
            self._padded(output_size.tolist()),
            (kernel_size.tolist(), self.strides, self.dilations),
        )
        image = patches.overlay(data, padded, _window_counts(padded, *window), *window)
        front = [0] * (data.ndim - 1)
        before, after = ([*front, *(-n for n in pads)] for pads in (self.pads_begin, self.pads_end))
        return movement.pad(image, before, after, 0, "constant")
