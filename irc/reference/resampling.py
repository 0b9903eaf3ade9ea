"""Resizing, one axis at a time: each output is a weighted sum of a few inputs."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from irc.core.element_type import Array

SIMPLE_DENOMINATOR = 1024
_HALF = Fraction(1, 2)


class Stretch(NamedTuple):
    """One axis going from `size` to `count` elements. `start..end` is the part to crop, in 0..1."""

    size: int
    count: int  # type: ignore[assignment]
    scale: Fraction
    start: float = 0.0
    end: float = 1.0


class Taps(NamedTuple):
    """Output i is the sum over t of `weights[i, t] * x[indices[i, t]]`, unless it is `outside`.

    Indices are in range. `weights` is None where one input is simply copied.
    """

    indices: Array
    weights: Array | None = None
    outside: Array | None = None


def as_fraction(number: float) -> Fraction:
    """What an f32 stands for: a simple fraction that rounds to it, such as 3/5 for 0.6, or else itself."""
    simple = Fraction(number).limit_denominator(SIMPLE_DENOMINATOR)
    return simple if np.float32(float(simple)) == np.float32(number) else Fraction(number)


def coordinates(stretch: Stretch, mode: str) -> Array:
    """Where in the input each output lies. Dividing last keeps whole numbers and halves exact."""
    first, step = _line(stretch, mode)
    unit = math.lcm(first.denominator, step.denominator)
    return (float(first * unit) + float(step * unit) * np.arange(stretch.count)) / float(unit)


def _line(stretch: Stretch, mode: str) -> tuple[Fraction, Fraction]:
    """The place of the first output, and the step to the next."""
    step, last, gaps = 1 / stretch.scale, Fraction(stretch.size - 1), stretch.count - 1
    match mode:
        case "asymmetric":
            return Fraction(0), step
        case "tf_half_pixel_for_nn":
            return step / 2, step
        case "align_corners":
            return Fraction(0), last / max(gaps, 1)
        case "pytorch_half_pixel" if not gaps:
            return Fraction(0), step
        case "half_pixel_symmetric":
            return (last - gaps * step) / 2, step
        case "tf_crop_and_resize":
            start, end = as_fraction(stretch.start) * last, as_fraction(stretch.end) * last
            return (start, (end - start) / gaps) if gaps else ((start + end) / 2, step)
    return step / 2 - _HALF, step


def nearest(at: Array, stretch: Stretch, mode: str) -> Taps:
    match mode:
        case "round_prefer_floor":
            at = np.ceil(at - 0.5)
        case "round_prefer_ceil":
            at = np.floor(at + 0.5)
        case _:
            at = np.ceil(at) if mode == "ceil" or (mode == "simple" and stretch.scale < 1) else np.floor(at)
    return Taps(np.clip(at.astype(np.intp), 0, stretch.size - 1)[:, None])


class Filter(NamedTuple):
    """A weight as a function of distance, which is 0 from `radius` on."""

    radius: int
    weight: Callable[[Array], Array]


TRIANGLE = Filter(1, lambda distance: np.maximum(1 - distance, 0))


def cubic(a: float) -> Filter:
    """Keys' cubic convolution filter."""

    def weight(d: Array) -> Array:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        return np.where(d < 1, near, np.where(d < 2, far, 0))

    return Filter(2, weight)


def filtered(at: Array, size: int, shape: Filter, *, width: float, exclude_outside: bool) -> Taps:
    """Taps of a filter that is stretched `width` times. Those past an end repeat it, or are left out."""
    reach = math.ceil(shape.radius * width)
    indices = np.floor(at).astype(np.intp)[:, None] + np.arange(1 - reach, reach + 1)
    weights = shape.weight(np.abs(indices - at[:, None]) / width)
    if exclude_outside:
        weights = weights * ((indices >= 0) & (indices < size))
    totals = weights.sum(axis=1, keepdims=True)
    return Taps(np.clip(indices, 0, size - 1), weights / np.where(totals == 0, 1, totals))


def resample(x: Array, by_axis: dict[int, Taps], fill: float) -> Array:
    kind = x.dtype
    for axis, (indices, weights, _) in by_axis.items():
        if weights is None:
            x = x.take(indices[:, 0], axis)
        else:
            columns = weights.T.astype(kind if kind.kind == "f" else np.float64)
            pairs = zip(indices.T, columns, strict=True)
            x = np.asarray(sum(x.take(i, axis) * w.reshape(-1, *[1] * (x.ndim - 1 - axis)) for i, w in pairs))
    if x.dtype != kind:
        x = np.clip(np.rint(x), np.iinfo(kind).min, np.iinfo(kind).max).astype(kind)
    for axis, taps in by_axis.items():
        if taps.outside is not None:
            np.moveaxis(x, axis, 0)[taps.outside] = fill
    return x
