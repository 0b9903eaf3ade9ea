"""Kernels that reduce groups of rows."""

import numpy as np

from irc.core.element_type import Array
from irc.reference.indexing import positions


def _column(values: Array, like: Array) -> Array:
    return values.reshape(len(values), *[1] * (like.ndim - 1))


def bags_of_offsets(offsets: Array, count: int) -> Array:
    """The bag of each of `count` items, when bags start at `offsets`; -1 before the first."""
    if (np.diff(offsets, prepend=0, append=count) < 0).any():
        raise ValueError(f"the offsets must ascend within 0..{count}")
    return np.searchsorted(offsets, np.arange(count), "right") - 1


def embedding_bags(
    table: Array,
    indices: Array,
    bags: Array,
    count: int,
    default: Array | None,
    weights: Array | None,
    mean: bool,
) -> Array:
    """Sum the rows `indices` of `table` into their `bags`. An empty bag gets the row `default`, or 0."""
    if bags.shape != indices.shape or (weights is not None and weights.shape != indices.shape):
        raise ValueError("there must be one segment and one weight for each index")
    rows = table[positions(indices, len(table), from_end=False)]
    if weights is not None:
        rows = rows * _column(weights, rows)
    inside, sums = (bags >= 0) & (bags < count), np.zeros((count, *table.shape[1:]), table.dtype)
    np.add.at(sums, bags[inside], rows[inside])
    sizes = np.bincount(bags[inside], minlength=count)
    if mean:
        sums = (sums / _column(np.maximum(sizes, 1), sums)).astype(table.dtype)
    if default is not None and default.item() != -1:
        sums[sizes == 0] = table[positions(default.reshape(()), len(table), from_end=False)]
    return sums


def segment_max(data: Array, segments: Array, count: int, empty: float) -> Array:
    """Rows whose segment is `count` or more are left out."""
    if segments.shape != data.shape[:1] or (segments < 0).any():
        raise ValueError("there must be one segment for each row, and none negative")
    inside, result = segments < count, np.full((count, *data.shape[1:]), empty, data.dtype)
    result[segments[inside]] = data[inside]
    np.maximum.at(result, segments[inside], data[inside])
    return result
