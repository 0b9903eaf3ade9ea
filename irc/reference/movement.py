"""Kernels that only rearrange elements. They also run on object arrays of symbolic integers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irc.core.element_type import Array
from irc.reference.keys import key


def reshape(data: Array, target: Sequence[int], *, special_zero: bool) -> Array:
    """With `special_zero` a 0 copies the input's size. Copied sizes do not count toward a -1."""
    copied = [axis for axis, size in enumerate(target) if special_zero and size == 0]
    sizes = [data.shape[axis] if axis in copied else size for axis, size in enumerate(target)]
    if min(sizes, default=0) < -1:
        raise ValueError(f"the target {list(target)} has a size below -1")
    if sizes.count(-1) == 1:
        have = math.prod(size for axis, size in enumerate(data.shape) if axis not in copied)
        used = -math.prod(size for axis, size in enumerate(sizes) if axis not in copied)
        sizes[sizes.index(-1)] = have // used if used else -1
    return data.reshape(sizes)


def slice_axes(data: Array, start: Array, stop: Array, step: Array, axes: Array | None) -> Array:
    """Python's slicing, except that a backward slice that starts before the front starts at 0."""
    index = [slice(None)] * data.ndim
    chosen = range(start.size) if axes is None else axes.tolist()
    for axis, first, last, stride in zip(chosen, start.tolist(), stop.tolist(), step.tolist(), strict=True):
        index[axis] = slice(max(first, -data.shape[axis]), last, stride)
    return data[key(*index, ...)]


def gather(data: Array, indices: Array, axis: int, batch_dims: int) -> Array:
    axis = np.lib.array_utils.normalize_axis_index(axis, data.ndim)
    size = data.shape[axis]
    if indices.size and not (-size <= int(indices.min()) and int(indices.max()) < size):
        worst = indices.max() if int(indices.max()) >= size else indices.min()
        raise IndexError(f"index {worst} is out of range for axis {axis} of size {size}")
    indices = indices.astype(np.intp, copy=False)
    shape = (*data.shape[:axis], *indices.shape[batch_dims:], *data.shape[axis + 1 :])
    if not math.prod(shape):
        return np.empty(shape, data.dtype)
    if not batch_dims:
        return data[(slice(None),) * axis + (indices.ravel(),)].reshape(shape)
    batch = math.prod(data.shape[:batch_dims])
    rows = data.reshape(batch, math.prod(data.shape[batch_dims:axis]), size, -1)
    return np.take_along_axis(rows, indices.reshape(batch, 1, -1, 1), 2).reshape(shape)


def pad(data: Array, before: Sequence[int], after: Sequence[int], value: Any, mode: Any) -> Array:
    """Negative amounts crop, and do so first."""
    if not data.ndim:
        return data
    rows = list(zip(data.shape, before, after, strict=True))
    if any(size + front + back < 0 for size, front, back in rows):
        raise ValueError("the pads remove more than there is")
    kept = data[tuple(slice(max(-front, 0), max(size + min(back, 0), 0)) for size, front, back in rows)]
    if mode != "constant":
        return np.pad(kept, [(max(front, 0), max(back, 0)) for _, front, back in rows], mode)
    padded = np.full([size + front + back for size, front, back in rows], value, data.dtype)
    starts = (max(front, 0) for front in before)
    padded[tuple(slice(at, at + size) for at, size in zip(starts, kept.shape, strict=True))] = kept
    return padded
