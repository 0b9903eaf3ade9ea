"""Chooses how to scale the channels of activations, so that their outliers move into the weights."""

from collections.abc import Iterator, Sequence

import numpy as np

from irc._quantize.products import Product
from irc._quantize.statistics import Channels, Histogram
from irc.core.element_type import Array

LEVELS = 255

_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
_QUIET_SHARE = 0.6
"""A channel that was quiet on the feeds may not be on others. It counts as this share of a typical one."""
_COMPENSATED = 0.25
"""About what is left of the weights' noise, once their rounding errors make up for one another."""
_CLIPPING_COST = 4.0
"""Clipped values are the strongest features, and other feeds have more of them."""


def best_divisors(
    seen: Sequence[Channels], readers: Sequence[tuple[Product, Channels]], shift: Array | float = 0.0
) -> tuple[Array, float]:
    """What to divide each channel of the tensors `seen` by, and the noise that their `readers` then give."""
    peaks = np.max([np.maximum(c.high - shift, shift - c.low) / _whole_peak(c, shift) for c in seen], 0)
    peaks = np.sqrt(peaks**2 + (_QUIET_SHARE * np.median(peaks)) ** 2) + 1e-4
    noises = [_Noise(product, channels, shift) for product, channels in readers]
    trials = [(sum(noise(divisors) for noise in noises), divisors) for divisors in _candidates(peaks, noises)]
    noise, divisors = min(trials, key=lambda trial: trial[0])
    return (divisors / divisors.max()).astype(np.float32), noise


def _whole_peak(channels: Channels, shift: Array | float) -> float:
    return max(float(np.max(channels.high - shift)), float(np.max(shift - channels.low))) or 1.0


def _candidates(peaks: Array, noises: Sequence["_Noise"]) -> Iterator[Array]:
    yield np.ones_like(peaks)
    gains = np.sqrt(sum(noise.gains / (noise.gains.mean() or 1) for noise in noises) + 0.01)
    for strength in _STRENGTHS:
        yield peaks**strength
        yield peaks**strength / gains ** (1 - strength)


class _Noise:
    """The variance that 8 bits add to a product's results, over a measure of their own."""

    def __init__(self, product: Product, channels: Channels, shift: Array | float) -> None:
        groups, outputs, _ = product.matrices.shape
        taps = np.abs(product.matrices.astype(np.float32)).reshape(
            groups, outputs, channels.low.size // groups, -1
        )
        self._peaks, self._taps = taps.max(-1), taps.shape[-1]
        self.gains: Array = np.einsum("goct,goct->gc", taps, taps).ravel()
        self._low, self._high, self._squares = (
            channels.low - shift,
            channels.high - shift,
            channels.mean_square,
        )
        self._signal = float(self.gains @ self._squares) or 1.0

    def __call__(self, divisors: Array) -> float:
        step = (max((self._high / divisors).max(), 0) - min((self._low / divisors).min(), 0)) / LEVELS
        of_activations = step**2 * (self.gains @ divisors**2)
        grouped = divisors.reshape(len(self._peaks), 1, -1)
        weight_steps = (self._peaks * grouped).max(-1) / (LEVELS / 2)
        powers = (self._squares.reshape(grouped.shape) / grouped**2).sum(-1) * self._taps
        return float(of_activations + _COMPENSATED * (weight_steps**2 * powers).sum()) / self._signal


def least_error_range(histogram: Histogram) -> tuple[float, float]:
    """The ends at which rounding and clipping together lose least."""
    shares = np.linspace(1, 0.2, 33)[:, None]
    lows, highs, centres = histogram.low * shares, histogram.high * shares, histogram.centres
    below = np.minimum(centres - lows, 0) ** 2 @ histogram.counts
    above = np.maximum(centres - highs, 0) ** 2 @ histogram.counts
    rounding = ((highs.T - lows) / LEVELS) ** 2 / 12 * histogram.counts.sum()
    errors = rounding + _CLIPPING_COST * (below[:, None] + above)
    first, second = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[first, 0]), float(highs[second, 0])


def affine_grid(low: float, high: float) -> tuple[np.float32, np.uint8]:
    """The scale and the zero point of bytes for that range."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = max((high - low) / LEVELS, 1e-12)
    return np.float32(scale), np.uint8(round(-low / scale))
