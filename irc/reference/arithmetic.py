"""Elementwise kernels that numpy lacks, or defines otherwise."""

import math
from functools import cache

import numpy as np

from irc.core.element_type import Array

_ERF_STEPS, _ERF_END = 64, 6


@cache
def _erf_series() -> Array:
    """Taylor coefficients of erf at each grid point; its derivatives are Hermite functions."""
    x = np.arange(_ERF_END * _ERF_STEPS + 1) / _ERF_STEPS
    rows = [np.array([math.erf(point) for point in x])]
    before, derivative = np.zeros_like(x), 2 / math.sqrt(math.pi) * np.exp(-x * x)
    for n in range(1, 8):
        rows.append(derivative / math.factorial(n))
        before, derivative = derivative, -2 * x * derivative - 2 * (n - 1) * before
    return np.array(rows)


def erf(x: Array) -> Array:
    series = _erf_series() if x.dtype == np.float64 else _erf_series()[:4].astype(np.float32)
    size = np.minimum(np.abs(x), _ERF_END)
    point = np.rint(size * _ERF_STEPS)
    offset, index = size - point / _ERF_STEPS, point.astype(np.intp)
    total = series[-1].take(index, mode="clip")
    for row in series[-2::-1]:
        total = total * offset + row.take(index, mode="clip")
    return np.asarray(np.copysign(total, x))


def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x >= 0, 1, small) / (1 + small))


def relu(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0))


def round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _divisor(b: Array) -> Array:
    if b.dtype.kind != "f" and not b.all():
        raise ZeroDivisionError("integer division by zero")
    return b


def divide(a: Array, b: Array, *, floors: bool) -> Array:
    """True division of floats. Integers round down if `floors`, and otherwise toward zero."""
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    a, b = np.broadcast_arrays(a, b)
    return np.asarray((a if floors else a - trunc_mod(a, b)) // _divisor(b))


def trunc_mod(a: Array, b: Array) -> Array:
    return np.asarray(np.fmod(a, _divisor(b) if a.size else b))


def floor_mod(a: Array, b: Array) -> Array:
    return np.asarray(np.mod(a, _divisor(b) if a.size else b))


def power(a: Array, b: Array) -> Array:
    """A negative power of an integer rounds toward zero."""
    if (is_root := b == 0.5).any():  # numpy may take a square root, which differs from pow at -0 and -inf.
        a = np.where(is_root & ((a == 0) | np.isinf(a)), np.abs(a), a)
    if a.dtype.kind != "i":
        return np.asarray(np.power(a, b))
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def convert(x: Array, dtype: np.dtype[np.generic]) -> Array:
    """Floats become integers by truncation; integers wrap around."""
    if dtype.kind in "iu" and x.dtype.kind == "f" and dtype.itemsize < 8:
        x = x.astype(np.int64)
    return x.astype(dtype, copy=False)
