"""Kernels that read and write by index. Without a reduction they also run on object arrays."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from irc.core.element_type import Array
from irc.reference.keys import key

Index = tuple[Array, ...]

_COMBINERS: dict[str, np.ufunc] = {
    "sum": np.add, "mean": np.add, "sub": np.subtract, "prod": np.multiply,
    "min": np.minimum, "max": np.maximum,
}  # fmt: skip


def positions(indices: Array, size: int, *, from_end: bool = True) -> Array:
    """`indices` into an axis of `size`, checked and counted from the front."""
    low, high = (int(indices.min()), int(indices.max())) if indices.size else (0, -1)
    if high >= size or low < -size * from_end:
        raise IndexError(f"index {high if high >= size else low} is out of range for size {size}")
    indices = indices.astype(np.intp, copy=False)
    return np.where(indices < 0, indices + size, indices) if low < 0 else indices


def along_axis(shape: tuple[int, ...], indices: Array, axis: int) -> Index:
    """Each element's own coordinates, with its value in place of the one on `axis`."""
    axis = normalize_axis_index(axis, len(shape))
    if any(n > size for at, (n, size) in enumerate(zip(indices.shape, shape, strict=True)) if at != axis):
        raise ValueError("the indices are larger than the data along another axis")
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], positions(indices, shape[axis]), *grid[axis + 1 :])


def by_tuples(shape: tuple[int, ...], indices: Array, batch_dims: int = 0) -> Index:
    """The coordinates that the last axis of `indices` spells, after those of the batch."""
    if indices.shape[:batch_dims] != shape[:batch_dims] or batch_dims + indices.shape[-1] > len(shape):
        raise ValueError("the indices do not fit the data")
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return (*batch, *map(positions, np.moveaxis(indices, -1, 0), shape[batch_dims:]))


def gather_nd(data: Array, indices: Array, batch_dims: int) -> Array:
    front = np.zeros(indices.shape[:-1], np.intp)  # It keeps the shape when the tuples are empty.
    return data[None][key(front, *by_tuples(data.shape, indices, batch_dims), ...)]


def scatter(data: Array, index: Index, updates: Array, reduction: str, *, use_data: bool = True) -> Array:
    """`data` with `updates` combined into `data[index]`; unless `use_data`, they replace what was there."""
    result, picked = data.copy(), np.broadcast_shapes(*(part.shape for part in index))
    shape = (*picked, *data.shape[len(index) :])
    if updates.shape != shape and not updates.size == math.prod(shape) == 1:
        raise ValueError(f"the updates must have the shape {list(shape)}")
    updates = updates.reshape(shape)
    if reduction == "none" or not use_data:
        result[key(*index, ...)] = {"sum": 0, "mean": 0, "prod": 1}.get(reduction, updates)
    if reduction != "none":
        combine = np.logical_xor if reduction == "sub" and data.dtype == bool else _COMBINERS[reduction]
        combine.at(result, index, updates)
    if reduction == "mean":
        counts = np.full(data.shape, int(use_data))
        np.add.at(counts, index, 1)
        divisor = np.maximum(counts, 1).astype(data.dtype)
        return result // divisor if data.dtype.kind in "iu" else result / divisor
    return result


def scatter_slices(data: Array, indices: Array, updates: Array, axis: int) -> Array:
    axis = normalize_axis_index(axis, data.ndim)
    if updates.shape != (shape := (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])):
        raise ValueError(f"the updates must have the shape {list(shape)}")
    result = data.copy()
    result[key(*[slice(None)] * axis, positions(indices, data.shape[axis]), ...)] = updates
    return result


def one_hot(indices: Array, depth: int, axis: int, *, from_end: bool) -> Array:
    """A mask that is true where the position along the new `axis` is the index."""
    if depth < 0:
        raise ValueError(f"the depth {depth} is negative")
    wide = indices.astype(np.int64)
    wanted = np.where(wide < 0, wide + depth, wide) if from_end else wide
    return np.moveaxis(wanted[..., None] == np.arange(depth), -1, axis)


def cumulative_sum(data: Array, axis: int, *, exclusive: bool, reverse: bool) -> Array:
    rows = np.moveaxis(np.flip(data, axis) if reverse else data, axis, 0)
    if exclusive:
        rows = np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])
    sums = np.moveaxis(np.cumsum(rows, 0, data.dtype), 0, axis)
    return np.flip(sums, axis) if reverse else sums
