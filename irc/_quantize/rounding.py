"""Rounds weights to a few levels, so that the error in the product is least."""

from typing import NamedTuple

import numpy as np

from irc._quantize.statistics import Gram
from irc.core.element_type import Array

_COLUMNS_AT_ONCE = 32
_ELEMENTS_AT_ONCE = 1 << 17
_DAMPING, _SHRINKAGE = 0.01, 0.5
_CLIPPINGS = (1.0, 0.96, 0.92, 0.88, 0.84, 0.8)
_LEAST_SCALE = 1e-20


class Grid(NamedTuple):
    """A weight is `(code - zero) * scale`. The arrays are [groups, outputs, blocks along the depth]."""

    scales: Array
    zeros: Array
    least: int
    greatest: int

    def spread(self, array: Array, depth: int) -> Array:
        return array if array.shape[-1] == 1 else array.repeat(depth // array.shape[-1], -1)

    def codes(self, matrices: Array) -> Array:
        scales, zeros = (self.spread(part, matrices.shape[-1]) for part in self[:2])
        return np.asarray(np.clip(np.rint(matrices / scales) + zeros, self.least, self.greatest), np.int8)

    def values(self, codes: Array) -> Array:
        scales, zeros = (self.spread(part, codes.shape[-1]) for part in self[:2])
        return np.asarray((codes - zeros) * scales, np.float32)


def byte_grid(matrices: Array, least_scales: Array | float = _LEAST_SCALE) -> Grid:
    """Symmetric, with a scale for each output channel."""
    peaks = np.maximum(matrices.max(-1, keepdims=True), -matrices.min(-1, keepdims=True)).astype(np.float32)
    scales = np.maximum(np.maximum(peaks / 127, least_scales), _LEAST_SCALE).astype(np.float32)
    return Grid(scales, np.zeros_like(scales), -127, 127)


def block_grid(matrix: Array, block_size: int, importance: Array | None) -> Grid:
    """16 levels for each block, clipped where that lessens the error that `importance` weighs by column."""
    count, depth = matrix.shape
    weights = np.ones(depth, np.float32) if importance is None else importance.astype(np.float32)
    weights, found = weights.reshape(-1, block_size).T[:, None], []
    for rows in np.array_split(matrix, min(matrix.size // _ELEMENTS_AT_ONCE + 1, count)):
        blocks = np.ascontiguousarray(rows.reshape(len(rows), -1, block_size).transpose(2, 0, 1), np.float32)
        low, high, trials = np.minimum(blocks.min(0), 0), np.maximum(blocks.max(0), 0), []
        for clipping in _CLIPPINGS:
            scales = np.maximum((high - low) * np.float32(clipping / 15), np.float32(_LEAST_SCALE))
            zeros = np.clip(np.rint(7.5 - (high + low) / (2 * scales)), 0, 15)
            levels = blocks / scales
            misses = np.clip(np.rint(levels), -zeros, 15 - zeros) - levels
            trials.append(((misses * misses * weights).sum(0) * scales * scales, scales, zeros))
        errors, *choices = np.stack(trials, 1)
        found.append([np.take_along_axis(choice, errors.argmin(0)[None], 0) for choice in choices])
    scales, zeros = np.concatenate(found, 2)
    return Grid(scales, zeros, 0, 15)


def rounded(
    matrices: Array, grid: Grid, gram: Gram | None, *, divisors: Array | None, centred: bool
) -> Array:
    """The codes. With a `gram` of the inputs, each column makes up for the errors of those before it.

    The inputs are divided by `divisors` first. `centred` says that a bias will make up for the mean error.
    """
    if gram is None or not gram.count:
        return grid.codes(matrices)
    codes, depth = np.empty(matrices.shape, np.int8), matrices.shape[-1]
    for index, block in enumerate(gram.blocks):
        moments = gram.moments(index, centred=centred)
        if divisors is not None:
            moments /= divisors[..., block] * divisors[..., block].mT
        places = np.arange(depth)[block] * grid.scales.shape[-1] // depth
        codes[..., block] = _compensated(matrices[..., block], grid, places, _trusted(moments, gram.count))
    gram.release()
    return codes


def _trusted(moments: Array, count: int) -> Array:
    """With few rows, much of what seems to tie columns together is chance."""
    size = moments.shape[-1]
    diagonal = np.maximum(np.diagonal(moments, axis1=1, axis2=2), 0)
    trusted = moments * (1 - max(_SHRINKAGE * size / (size + count), 1e-3))
    damping = _DAMPING * diagonal.mean(-1, keepdims=True) + 1e-6 * diagonal.max(-1, keepdims=True) + 1e-30
    trusted[:, range(size), range(size)] = diagonal + damping
    return trusted


def _compensated(matrices: Array, grid: Grid, places: Array, moments: Array) -> Array:
    """With moments L Lᵀ and errors E, the product's error is that of E L.

    Its column j depends on the columns of E from j on, so going backward each is chosen to cancel the others.
    The most important columns go first, while there are still many to make up for them.
    """
    order = np.argsort(np.diagonal(moments, axis1=1, axis2=2).sum(0), kind="stable")
    try:
        factor = np.linalg.cholesky(moments[:, order][:, :, order])
    except np.linalg.LinAlgError:  # Centring has cancelled all digits, as for an input that never varies.
        factor = np.broadcast_to(np.eye(len(order)), moments.shape)
    feedback = (factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]).mT.astype(np.float32)
    exact = np.ascontiguousarray(matrices.mT[:, order], np.float32)
    scales, zeros = (np.ascontiguousarray(part.mT) for part in grid[:2])
    errors, codes = np.zeros_like(exact), np.empty(exact.shape, np.int8)
    for end in range(len(order), 0, -_COLUMNS_AT_ONCE):
        start = max(end - _COLUMNS_AT_ONCE, 0)
        wanted = exact[:, start:end] + feedback[:, start:end, end:] @ errors[:, end:]
        for column in reversed(range(start, end)):
            recent = feedback[:, column, None, column + 1 : end] @ errors[:, column + 1 : end]
            scale, zero = scales[:, places[order[column]]], zeros[:, places[order[column]]]
            level = np.rint((wanted[:, column - start] + recent[:, 0]) / scale) + zero
            codes[:, column] = code = np.minimum(np.maximum(level, grid.least), grid.greatest)
            errors[:, column] = exact[:, column] - (code - zero) * scale
    return codes[:, np.argsort(order)].mT
