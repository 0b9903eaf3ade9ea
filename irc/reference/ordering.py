"""Kernels that sort and search."""

import math

import numpy as np

from irc.core.element_type import Array


def top_k(data: Array, k: int, axis: int, *, largest: bool, by_index: bool) -> list[Array]:
    """Of equal elements the earlier comes first. NaN counts as the largest."""
    if k < 0:
        raise ValueError(f"k is negative, {k}")
    rows = np.moveaxis(data, axis, -1)
    if largest:
        order = rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1][..., :k]
    else:
        order = np.argsort(rows, kind="stable")[..., :k]
    order = np.moveaxis(np.sort(order) if by_index else order, -1, axis)
    return [np.take_along_axis(data, order, axis), order]


def unique(data: Array, axis: int | None, *, ascending: bool) -> list[Array]:
    """The distinct slices, where each first occurs, which one each slice is, and their counts."""
    data, axis = (data.ravel(), 0) if axis is None else (data, axis)
    rows = np.moveaxis(data, axis, 0)
    # Ranks stand in for the elements, so that strings and NaNs compare as numbers do.
    ranks = np.unique(rows, return_inverse=True)[1].reshape(len(rows), math.prod(rows.shape[1:]))
    keys = ranks.ravel() if ranks.shape[1] == 1 else np.pad(ranks, [(0, 0), (0, 1)])
    _, first, inverse, counts = np.unique(keys, True, True, True, axis=0)
    order = np.arange(first.size) if ascending else np.argsort(first)
    return [data.take(first[order], axis), first[order], np.argsort(order)[inverse.ravel()], counts[order]]


def search_sorted(rows: Array, values: Array, *, right: bool) -> Array:
    """A binary search in all rows at once."""
    if rows.ndim == 1:
        return np.searchsorted(rows, values, "right" if right else "left")
    if rows.shape[:-1] != values.shape[:-1]:
        raise ValueError("the sequence and the values differ before the last axis")
    length, found = rows.shape[-1], np.zeros(values.shape, np.intp)
    for bit in reversed(range(length.bit_length())):
        further = np.minimum(found + (1 << bit), length)
        passed = np.take_along_axis(rows, further - 1, -1)
        found = np.where(passed > values if right else passed >= values, found, further)
    return found
