"""Kernels that sample images at fractional coordinates."""

import itertools
import math

import numpy as np

from irc.core.element_type import Array

Taps = list[tuple[Array, Array]]
"""Along one axis: pixel numbers, each with its weights."""

CUBIC = -0.75


def _taps(coordinates: Array, mode: str) -> Taps:
    if mode == "nearest":
        return [(np.rint(coordinates), np.ones_like(coordinates))]
    base = np.floor(coordinates)
    rest = coordinates - base
    if mode == "bilinear":
        return [(base, 1 - rest), (base + 1, rest)]
    near = [((CUBIC + 2) * t - (CUBIC + 3)) * t * t + 1 for t in (rest, 1 - rest)]
    far = [(((t - 5) * t + 8) * t - 4) * CUBIC for t in (1 + rest, 2 - rest)]
    return [(base - 1, far[0]), (base, near[0]), (base + 1, near[1]), (base + 2, far[1])]


def _padded(
    pixels: Array, weights: Array, size: int, padding: str, align_corners: bool
) -> tuple[Array, Array]:
    if padding == "zeros":
        weights = np.where((pixels >= 0) & (pixels < size), weights, 0)
    elif padding == "reflection":
        period = max(2 * size - 2 * align_corners, 1)
        pixels = pixels % period
        pixels = np.where(pixels < size, pixels, period - pixels - (not align_corners))
    return np.nan_to_num(pixels).clip(0, size - 1).astype(np.intp), weights


def grid_sample(data: Array, grid: Array, mode: str, padding: str, *, align_corners: bool) -> Array:
    if len(grid) != len(data):
        raise ValueError("the batch sizes differ")
    axes = []
    for size, unit in zip(data.shape[2:], np.moveaxis(grid, -1, 0)[::-1], strict=True):
        coordinates = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        axes.append([_padded(*tap, size, padding, align_corners) for tap in _taps(coordinates, mode)])
    images, batch = np.moveaxis(data, 1, -1), np.arange(len(grid)).reshape(-1, *[1] * (grid.ndim - 2))
    total = np.zeros((*grid.shape[:-1], data.shape[1]), np.result_type(data, grid))
    for corner in itertools.product(*axes):
        pixels, weights = zip(*corner, strict=True)
        weight = np.prod(weights, 0)[..., None]
        total += np.where(weight == 0, 0, images[(batch, *pixels)] * weight)
    return np.moveaxis(total, -1, 1)


def _weighted_corners(image: Array, rows: Array, columns: Array, margin: int) -> Array:
    """The four terms of bilinear samples on a grid. Beyond `margin` pixels outside they are 0."""

    def taps(at: Array, size: int) -> Taps:
        inside = (at >= -margin) & (at <= size - 1 + margin)
        pairs = _taps(at.clip(0, size - 1), "bilinear")
        return [_padded(pixels, weights * inside, size, "border", False) for pixels, weights in pairs]

    corners = itertools.product(taps(rows, image.shape[1]), taps(columns, image.shape[2]))
    return np.stack([image[:, y[:, None], x] * np.outer(u, v) for (y, u), (x, v) in corners])


def roi_align(
    image: Array, origin: Array, extent: Array, bins: tuple[int, int], ratio: int, mode: str
) -> Array:
    """One region of [channels, height, width]; `origin` and `extent` are (y, x)."""
    counts = [ratio or max(math.ceil(length / n), 0) for length, n in zip(extent, bins, strict=True)]
    if 0 in counts:
        return np.zeros((len(image), *bins), image.dtype)
    rows, columns = (
        start + (np.arange(n * count, dtype=extent.dtype) + 0.5) * (length / n / count)
        for start, length, n, count in zip(origin, extent, bins, counts, strict=True)
    )
    terms = _weighted_corners(image, rows, columns, margin=1)
    samples = terms.max(0) if mode == "corner_max" else terms.sum(0)
    samples = samples.reshape(len(image), bins[0], counts[0], bins[1], counts[1])
    if mode == "avg":
        return samples.mean((2, 4))
    return samples.max((2, 4), initial=0 if mode == "max" else -np.inf)


def roi_bilinear(image: Array, box: Array, bins: tuple[int, int]) -> Array:
    """Samples from corner to corner of a box (x1, y1, x2, y2) in units of the image."""
    rows, columns = (
        (np.linspace(first, last, n) if n > 1 else np.array([(first + last) / 2])) * (size - 1)
        for first, last, n, size in zip(box[1::-1], box[:1:-1], bins, image.shape[1:], strict=True)
    )
    return _weighted_corners(image, rows, columns, margin=0).sum(0)


def roi_max(image: Array, box: Array, bins: tuple[int, int]) -> Array:
    """The maximum of each bin of a box (x1, y1, x2, y2) in pixels, and 0 for an empty bin."""
    corners = np.trunc(box + np.copysign(0.5, box)).astype(np.int64)
    for axis, first, last, n in zip((1, 2), corners[1::-1], corners[:1:-1], bins, strict=True):
        edges = np.arange(n + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / np.float32(n))
        starts, stops = ((first + e.astype(np.int64)).clip(0) for e in (np.floor(edges), np.ceil(edges)))
        parts = [np.moveaxis(image, axis, 0)[a:b] for a, b in zip(starts, stops[1:], strict=False)]
        image = np.stack([part.max(0) if len(part) else part.sum(0) for part in parts], axis)
    return image
