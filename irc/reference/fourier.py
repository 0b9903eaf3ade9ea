"""Fourier kernels. A complex tensor has a last axis of size 2: the real and the imaginary part."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from irc.core.element_type import Array
from irc.reference.keys import key


def to_complex(pairs: Array) -> Array:
    if pairs.shape[-1] != 2:
        raise ValueError("the last axis of complex data must have size 2")
    return np.ascontiguousarray(pairs, np.float64).view(np.complex128)[..., 0]


def to_pairs(numbers: Array) -> Array:
    return np.stack([numbers.real, numbers.imag], -1)


def _centred(window: Array, frame_size: int) -> Array:
    spare = frame_size - len(window)
    if spare < 0:
        raise ValueError(f"the window is longer than the frame size {frame_size}")
    return np.pad(window.astype(np.float64), (spare // 2, spare - spare // 2))


def stft(signal: Array, window: Array, frame_size: int, frame_step: int) -> Array:
    """The spectrum of each frame, as complex [..., frames, frequencies]."""
    if frame_step < 1:
        raise ValueError("frame_step must be positive")
    frames = sliding_window_view(signal, frame_size, -1)[..., ::frame_step, :]
    return np.fft.rfft(frames * _centred(window, frame_size))


def istft(spectra: Array, window: Array, frame_size: int, frame_step: int) -> Array:
    """The inverse of `stft`, by overlap-add. A sample that no window covers is 0."""
    if frame_step < 1 or spectra.shape[-1] != frame_size // 2 + 1:
        raise ValueError("frame_step must be positive, and the frequencies number frame_size // 2 + 1")
    window, count = _centred(window, frame_size), spectra.shape[-2]
    places = np.arange(count)[:, None] * frame_step + np.arange(frame_size)
    energy = np.zeros((count - 1) * frame_step + frame_size)
    signal = np.zeros((*spectra.shape[:-2], len(energy)))
    np.add.at(energy, places, np.broadcast_to(window**2, places.shape))
    np.add.at(signal, key(..., places), np.fft.irfft(spectra, frame_size) * window)
    return np.where(energy > 0, signal / energy, 0)
