"""Kernels that scale elements by statistics of their neighbours. Sums are taken as f64."""

import math

import numpy as np

from irc.core.element_type import Array
from irc.reference import reduction
from irc.reference.reduction import Axes


def _total(x: Array, axes: Axes) -> Array:
    return reduction.total(x, axes, keepdims=True).astype(x.dtype)


def _mean(x: Array, axes: Axes) -> Array:
    return reduction.mean(x, axes, keepdims=True).astype(x.dtype)


def _below_peak(x: Array, axis: int) -> Array:
    return x - x.max(axis, keepdims=True, initial=-np.inf)


def softmax(x: Array, axis: int) -> Array:
    powers = _below_peak(x, axis)
    np.exp(powers, out=powers)
    powers /= _total(powers, (axis,))
    return powers


def log_softmax(x: Array, axis: int) -> Array:
    shifted = _below_peak(x, axis)
    return shifted - np.log(_total(np.exp(shifted), (axis,)))


def centred(x: Array, axes: Axes) -> Array:
    return x - _mean(x, axes)


def over_rms(x: Array, axes: Axes, inside: float, outside: float = 0.0) -> Array:
    """`x` over its root mean square, with a small number added inside or outside the root."""
    return x / (np.sqrt(_mean(x * x, axes) + inside) + outside)


def over_norm(x: Array, axes: Axes, added: float = 0.0, least: float = 0.0) -> Array:
    return x / np.sqrt(np.maximum(_total(x * x, axes) + added, least))


def per_channel(values: Array, like: Array) -> Array:
    return values.reshape(like.shape[1], *[1] * (like.ndim - 2))


def batch_norm(x: Array, gamma: Array, beta: Array, mean: Array, variance: Array, epsilon: float) -> Array:
    factor = gamma / np.sqrt(variance + epsilon)
    return (x - per_channel(mean, x)) * per_channel(factor, x) + per_channel(beta, x)


def group_norm(x: Array, scale: Array, bias: Array, groups: int, epsilon: float) -> Array:
    if x.shape[1] % groups:
        raise ValueError(f"{x.shape[1]} channels do not divide into {groups} groups")
    grouped = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    normal = over_rms(centred(grouped, (2,)), (2,), epsilon).reshape(x.shape)
    return normal * per_channel(scale, x) + per_channel(bias, x)


def neighbour_sums(x: Array, axes: Axes, size: int) -> Array:
    """The sum over a box of `size` around each element. An even box reaches further forward."""
    for axis in axes:
        rows = np.moveaxis(x, axis, 0)
        total = rows.copy()
        for shift in range(1, min(size // 2 + 1, len(rows))):
            total[:-shift] += rows[shift:]
            if 2 * shift < size:
                total[shift:] += rows[:-shift]
        x = np.moveaxis(total, 0, axis)
    return x
