"""Kernels for random numbers: the counter-based generator Philox 4x32-10, as TensorFlow uses it."""

import math

import numpy as np

from irc.core.element_type import Array, ElementType

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_LOW = 0xFFFFFFFF
_MANTISSA_BITS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}


class Philox:
    """The stream of 32-bit words for two seeds, from the block `start` on."""

    def __init__(self, key: int, stream: int, start: int) -> None:
        self.key, self.stream, self.start = key % 2**64, stream % 2**64, start

    def words(self, count: int) -> Array:
        blocks = np.arange(-(-count // 4), dtype=np.uint64) + self.start
        a, b = blocks & _LOW, blocks >> 32
        c, d = np.full_like(a, self.stream & _LOW), np.full_like(a, self.stream >> 32)
        for turn in range(10):
            left = (self.key + turn * _KEY_STEPS[0]) & _LOW
            right = ((self.key >> 32) + turn * _KEY_STEPS[1]) & _LOW
            p, q = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
            a, b, c, d = (q >> 32) ^ b ^ left, q & _LOW, (p >> 32) ^ d ^ right, p & _LOW
        return np.stack([a, b, c, d], -1).ravel()[:count]

    def fractions(self, count: int, bits: int = 52) -> Array:
        """Multiples of `2**-bits` in [0, 1), as f64."""
        words = self.words(count * (1 + (bits > 32)))
        raw = words[::2] << 32 | words[1::2] if bits > 32 else words
        return (raw & ((1 << bits) - 1)) / 2.0**bits


def uniform(source: Philox, count: int, low: Array, high: Array) -> Array:
    kind = ElementType.of(low.dtype)
    if kind.is_float:
        return source.fractions(count, _MANTISSA_BITS[kind.name]).astype(low.dtype) * (high - low) + low
    if not low < high:
        raise ValueError(f"the range {low}..{high} is empty")
    words = source.words(count * (1 + (kind.bitwidth > 32)))
    raw = words[1::2] << 32 | words[::2] if kind.bitwidth > 32 else words
    return (raw % (int(high) - int(low))).astype(low.dtype) + low


def normal(source: Philox, count: int) -> Array:
    """Standard normal numbers, by the Box-Muller transform."""
    radius, angle = source.fractions(2 * count, 32).reshape(2, count)
    return np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * math.pi * angle)


def multinomial(weights: Array, draws: Array, *, with_replacement: bool) -> Array:
    """For each row of `weights`, the classes that its row of `draws` in [0, 1) falls on."""
    weights, chosen = weights.copy(), np.empty(draws.shape, np.intp)
    rows = np.arange(len(weights))
    for sample in range(draws.shape[1]):
        if not (sample and with_replacement):
            edges = np.cumsum(weights, -1)
            if (weights < 0).any() or not (edges[:, -1] > 0).all():
                raise ValueError("a probability is negative, or too few are positive")
        chosen[:, sample] = (edges[:, :-1] <= draws[:, sample, None] * edges[:, -1:]).sum(-1)
        weights[rows, chosen[:, sample]] = 0
    return chosen
