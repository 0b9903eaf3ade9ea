"""Fourier transforms, windows and filter banks. A signal's last axis holds one real part, or two parts."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from irc import ops
from irc.core.element_type import f64, i64
from irc.core.output import Output
from irc.formats.onnx.converters.registry import Floats, converter
from irc.formats.onnx.types import element_type
from irc.ops.idioms import (
    Made,
    along,
    arange,
    cast,
    ints,
    joined,
    rank_of,
    reshape,
    scalar,
    size,
    sizes,
)


@converter("DFT")
def dft_by_attribute(
    signal: Output, length: Output | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Made:
    return dft(signal, length, ints([axis]), inverse=inverse, onesided=onesided)


@converter("DFT", since=20)
def dft(
    signal: Output,
    length: Output | None = None,
    axis: Output | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Made:
    rank = rank_of(signal)
    axes = reshape(ints([-2]) if axis is None else axis, [1]) % rank
    lengths = None if length is None else reshape(length, [1])
    if onesided and inverse:
        return ops.Unsqueeze(ops.IRDFT(signal, axes, lengths), [-1])
    if onesided:
        return ops.RDFT(ops.Squeeze(signal, [-1]), axes, lengths)
    both_parts = ops.Pad(signal, [0] * rank, joined([0] * (rank - 1), 2 - sizes(signal, -1)))
    return (ops.IDFT if inverse else ops.DFT)(both_parts, axes, lengths)


@converter("STFT")
def stft(
    signal: Output,
    step: Output,
    window: Output | None = None,
    length: Output | None = None,
    *,
    onesided: int = 1,
) -> Made:
    if signal.rank == 2:  # PyTorch leaves out the axis of a real signal's one component.
        signal = signal[..., None]
    total = size(signal, 1)
    count = scalar(cast(length, i64)) if length is not None else total if window is None else size(window, 0)
    starts = ops.Range(np.int64(0), total - count + 1, scalar(cast(step, i64)), i64)
    frames = ops.Gather(signal, along(starts, 0, 2) + arange(count), 1).output()
    return dft(frames if window is None else frames * along(window, 0, 2), onesided=onesided)


def _cosine_window(length: Output, weights: Floats, periodic: int, output_datatype: int) -> Made:
    """weights[0] - weights[1] * cos(t) + weights[2] * cos(2 * t), as t makes one turn."""
    count = scalar(cast(length, i64))
    angles = cast(arange(count), f64) * (2 * np.pi) / cast(count if periodic else count - 1, f64)
    waves = (ops.Cos(angles * k) * (weight * (-1) ** k) for k, weight in enumerate(weights[1:], 1))
    return cast(functools.reduce(operator.add, waves) + weights[0], element_type(output_datatype))


def _window(*weights: float) -> Callable[..., Made]:
    def convert(length: Output, *, periodic: int = 1, output_datatype: int = 1) -> Made:
        return _cosine_window(length, weights, periodic, output_datatype)

    return convert


converter("HannWindow", since=17)(_window(0.5, 0.5))
converter("HammingWindow", since=17)(_window(25 / 46, 21 / 46))
converter("BlackmanWindow", since=17)(_window(0.42, 0.5, 0.08))


@converter("HammingWindow", since=29)
def hamming_window(
    length: Output, *, alpha: float = 0.54, beta: float = 0.46, periodic: int = 1, output_datatype: int = 1
) -> Made:
    return _cosine_window(length, (alpha, beta), periodic, output_datatype)


@converter("MelWeightMatrix")
def mel_weight_matrix(
    bands: Output,
    dft_length: Output,
    sample_rate: Output,
    low: Output,
    high: Output,
    *,
    output_datatype: int = 1,
) -> Made:
    """Triangles between frequency bins that lie evenly on the mel scale."""
    count, length = scalar(cast(bands, i64)), scalar(cast(dft_length, i64))
    first, last = (ops.Log(1 + cast(hertz, f64) / 700) for hertz in (low, high))
    mels = first + cast(arange(count + 2), f64) * (last - first) / cast(count + 2, f64)
    edges = ops.Floor(cast(length + 1, f64) * 700 * (ops.Exp(mels) - 1) / cast(sample_rate, f64))
    left, peak, right = (ops.Gather(edges, arange(count) + offset, 0) for offset in range(3))
    bins = along(cast(arange(length // 2 + 1), f64), 0, 2)
    slopes = ops.Select(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = ops.Select(ops.Equal(bins, peak), 1, ops.Maximum(slopes, 0))
    return cast(weights, element_type(output_datatype))
