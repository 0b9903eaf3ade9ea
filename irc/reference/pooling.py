"""The greatest and the mean element of each window."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from irc.core.element_type import Array
from irc.reference import windows
from irc.reference.windows import Sweep


def _lowest(x: Array) -> float:
    return -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min


def max_pool(x: Array, sweeps: Sequence[Sweep]) -> Array:
    return reduce(np.maximum, windows.tap_views(windows.padded(x, sweeps, _lowest(x)), sweeps))


def max_positions(x: Array, greatest: Array, sweeps: Sequence[Sweep]) -> Array:
    """Where in its plane each window first holds its greatest element; 0 if it holds only pads."""
    plane = np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:])
    values = windows.tap_views(windows.padded(x, sweeps), sweeps)
    places = windows.tap_views(windows.padded(plane, sweeps, -1), sweeps)
    found = np.zeros(greatest.shape, np.int64)
    for value, place in reversed(list(zip(values, places, strict=True))):
        np.copyto(found, place, where=((value == greatest) | (value != value)) & (place >= 0))
    return found


def average_pool(x: Array, sweeps: Sequence[Sweep], counted: str) -> Array:
    """Each sum is divided by the number of taps in the "data", in data and "pads", or of "all"."""
    total = np.zeros((*x.shape[:2], *windows.counts(sweeps)), np.float64)
    for view in windows.tap_views(windows.padded(x, sweeps), sweeps):
        total += view
    shares = []
    for sweep, size in zip(sweeps, x.shape[2:], strict=True):
        low, high = (0, size) if counted == "data" else (-int(sweep.before), size + int(sweep.after))
        at = sweep.positions()
        shares.append((((low <= at) & (at < high)) | (counted == "all")).sum(axis=1))
    mean = total / np.maximum(reduce(np.multiply.outer, shares), 1)
    return mean if x.dtype.kind == "f" else np.rint(mean)


def bins(size: int, count: int) -> tuple[Array, Array]:
    """The indices of each adaptive bin, filled up with its last one, and which of them are its own."""
    if count and not size:
        raise ValueError("an empty axis cannot be pooled")
    edges = np.arange(count + 1)[:, None] * size
    starts, stops = edges[:-1] // max(count, 1), -(-edges[1:] // max(count, 1))
    indices = starts + np.arange((stops - starts).max(initial=1))
    return np.minimum(indices, stops - 1), indices < stops


def adaptive_average_pool(x: Array, sizes: Sequence[int]) -> Array:
    for axis, count in enumerate(sizes, 2):
        indices, own = bins(x.shape[axis], count)
        x = np.moveaxis(np.moveaxis(x, axis, -1)[..., indices].mean(-1, np.float64, where=own), -1, axis)
    return x


def adaptive_max_pool(x: Array, sizes: Sequence[int]) -> list[Array]:
    """The greatest elements and their positions in the plane. The last axis goes first, for ties."""
    places = np.broadcast_to(np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:]), x.shape)
    for axis, count in reversed(list(enumerate(sizes, 2))):
        indices, _ = bins(x.shape[axis], count)
        binned = [array.take(indices, axis) for array in (x, places)]
        best = binned[0].argmax(axis + 1, keepdims=True)
        x, places = (np.take_along_axis(array, best, axis + 1).squeeze(axis + 1) for array in binned)
    return [x, places]
