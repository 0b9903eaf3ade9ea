"""Reductions with defined results for empty inputs. Floats are summed as f64."""

import math
from typing import Any

import numpy as np

from irc.core.element_type import Array
from irc.reference.arithmetic import divide

Axes = tuple[int, ...]


def total(x: Array, axis: Axes, keepdims: bool) -> Any:
    return np.sum(x, axis, np.float64 if x.dtype.kind == "f" else x.dtype, keepdims=keepdims)


def mean(x: Array, axis: Axes, keepdims: bool) -> Any:
    sums = np.asarray(total(x if x.dtype.kind == "f" else x.astype(x.dtype.kind + "8"), axis, keepdims))
    count = max(math.prod(x.shape[a] for a in axis), 1)
    return divide(sums, np.array(count, sums.dtype), floors=False)


def greatest(x: Array, axis: Axes, keepdims: bool) -> Any:
    return np.max(
        x, axis, keepdims=keepdims, initial=-np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    )


def least(x: Array, axis: Axes, keepdims: bool) -> Any:
    return np.min(
        x, axis, keepdims=keepdims, initial=np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).max
    )


def l1_norm(x: Array, axis: Axes, keepdims: bool) -> Any:
    return total(np.abs(x), axis, keepdims)


def l2_norm(x: Array, axis: Axes, keepdims: bool) -> Any:
    return np.sqrt(total(np.square(x, dtype=np.float64), axis, keepdims))
