"""Convolutions as matrix products. Filters always have a leading axis of groups here."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from irc.core.element_type import Array
from irc.reference import windows
from irc.reference.windows import Sweep


def matmul(a: Array, b: Array) -> Array:
    """`a @ b`. Integers go through BLAS, which is far quicker, where f64 holds every sum exactly."""
    if a.dtype.kind != "f" and a.size and b.size:
        largest = math.prod(max(int(x.max()), -int(x.min())) for x in (a, b))
        if largest * a.shape[-1] < 2**53:
            return np.asarray(a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64).astype(a.dtype)
    return np.asarray(a @ b)


def convolve(x: Array, filters: Array, sweeps: Sequence[Sweep]) -> Array:
    """Filters are [groups, outputs, inputs, taps...].

    Floats are summed as f64: BLAS orders the sums of some rows differently, and in f32 that would
    give equal filters unequal results.
    """
    groups, outputs, inputs, *taps = filters.shape
    sizes, depth = windows.counts(sweeps), inputs * math.prod(taps)
    result = np.empty((len(x), groups, outputs, math.prod(sizes)), x.dtype)
    exact = np.float64 if x.dtype.kind == "f" else x.dtype
    rows = filters.reshape(groups, outputs, depth).astype(exact, copy=False)
    for image, target in zip(x, result, strict=True):  # One at a time bounds the size of the columns.
        columns = np.stack(
            list(windows.tap_views(windows.padded(image, sweeps), sweeps)), axis=1, dtype=exact
        )
        target[...] = matmul(rows, columns.reshape(groups, depth, math.prod(sizes)))
    return result.reshape(len(x), groups * outputs, *sizes)


def convolve_backward(x: Array, filters: Array, sweeps: Sequence[Sweep]) -> Array:
    """Filters are [groups, inputs, outputs, taps...]. Each element of `x` adds one window."""
    groups, inputs, outputs, *taps = filters.shape
    batch, _, *sizes = x.shape
    spread = [sweep._replace(count=size) for sweep, size in zip(sweeps, sizes, strict=True)]
    full = np.zeros((batch, groups * outputs, *windows.reach(spread)), x.dtype)
    columns = x.reshape(batch, groups, inputs, math.prod(sizes))
    by_tap = filters.reshape(groups, inputs, outputs, math.prod(taps)).transpose(3, 0, 2, 1)
    for rows, view in zip(np.ascontiguousarray(by_tap), windows.tap_views(full, spread), strict=True):
        view += matmul(rows, columns).reshape(view.shape)
    return windows.framed(full, [int(sweep.before) for sweep in sweeps], windows.counts(sweeps))


def convolve_deformed(
    x: Array,
    offsets: Array,
    filters: Array,
    mask: Array | None,
    sweeps: Sequence[Sweep],
    *,
    blends_with_pad: bool,
) -> Array:
    """`convolve`, where each tap is moved by an offset and read by linear interpolation.

    Without `blends_with_pad`, a tap outside the data is 0 and one past its last row repeats that row.
    """
    groups, outputs, inputs, *taps = filters.shape
    batch, channels, *sizes = x.shape
    rank, places, tap_count = len(taps), math.prod(windows.counts(sweeps)), math.prod(taps)
    parts = offsets.shape[1] // (tap_count * rank)
    moves = offsets.reshape(batch, parts, 1, tap_count, rank, places)
    neighbours = []
    for axis, (sweep, size) in enumerate(zip(sweeps, sizes, strict=True)):
        others = [other for other in range(2 * rank) if other % rank != axis]
        grid = np.broadcast_to(np.expand_dims(sweep.positions().T, others), taps + windows.counts(sweeps))
        at = grid.reshape(tap_count, places).astype(x.dtype) + moves[..., axis, :]
        if not blends_with_pad:
            at = np.where((at >= 0) & (at < size), np.minimum(at, size - 1), -1)
        low = np.floor(at)
        pair = (low, 1 - (at - low)), (low + 1, at - low)
        neighbours.append([(np.clip(i.astype(np.intp), -1, size) + 1, weight) for i, weight in pair])
    bordered = [size + 2 for size in sizes]
    planes = windows.framed(x, [-1] * rank, bordered)
    planes = planes.reshape(batch, parts, channels // parts, 1, math.prod(bordered))
    columns = np.zeros((batch, parts, channels // parts, tap_count, places), x.dtype)
    for corner in itertools.product(*neighbours):
        indices, weights = zip(*corner, strict=True)
        columns += np.take_along_axis(planes, np.ravel_multi_index(indices, bordered), -1) * math.prod(
            weights
        )
    if mask is not None:
        columns *= mask.reshape(batch, parts, 1, tap_count, places)
    depth = inputs * tap_count
    result = filters.reshape(groups, outputs, depth) @ columns.reshape(batch, groups, depth, places)
    return result.reshape(batch, groups * outputs, *windows.counts(sweeps))
