"""Kernels between images and the patches that a window sees."""

import math
from collections.abc import Sequence

import numpy as np

from irc.core.element_type import Array
from irc.reference.keys import key


def _taps(
    counts: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> list[tuple[slice, ...]]:
    """For each place in the window, the pixels that it visits."""
    return [
        tuple(
            slice(at * dilation, at * dilation + count * stride, stride)
            for at, count, stride, dilation in zip(place, counts, strides, dilations, strict=True)
        )
        for place in np.ndindex(*kernel)
    ]


def extract(padded: Array, counts: Sequence[int], *window: Sequence[int]) -> Array:
    """The pixels under each place of the window, joined along the channels."""
    return np.concatenate([padded[key(..., *tap)] for tap in _taps(counts, *window)], 1)


def overlay(columns: Array, sizes: Sequence[int], counts: Sequence[int], *window: Sequence[int]) -> Array:
    """Add the patches [..., channels * places, count] into an image."""
    taps = _taps(counts, *window)
    *batch, depth, count = columns.shape
    if depth % len(taps) or count != math.prod(counts):
        raise ValueError(f"the data is not {math.prod(counts)} patches of {len(taps)} places")
    patches = columns.reshape(*batch, depth // len(taps), len(taps), *counts)
    image = np.zeros((*batch, depth // len(taps), *sizes), columns.dtype)
    for tap, pixels in zip(taps, np.moveaxis(patches, len(batch) + 1, 0), strict=True):
        image[key(..., *tap)] += pixels
    return image
