"""Motifs whose results hang on the order of operations: guards, exact zeros, ties, range and long sums."""

from typing import Any

import numpy as np

import irc
from irc import ops
from tools.fuzzing.conditioning import LONG
from tools.fuzzing.graph import FLOATS, Graph, Motif, Size
from tools.fuzzing.layers import features

_TIED_SIZES = ((20, 26), (4, 6), (6, 9), (8, 12), (14, 21), (10, 13))
"""From and to: a Resize by these puts outputs exactly between two inputs."""


def guard(g: Graph) -> Any:
    """A tiny constant that keeps a value from a pole, which only special inputs reach."""
    x = g.pick(FLOATS)
    tiny = g.among(1e-4, 1e-3) if x.element_type is irc.f16 else g.among(1e-8, 1e-12, 1e-5)
    bounded = g.share(g.among(ops.Sigmoid, ops.Sigmoid, ops.Tanh)(x * g.among(0.5, 1.0)))
    gap = g.among(1.0 - bounded, 1.0 - bounded, bounded * -1.0 + 1.0, bounded + 1.0, ops.Abs(x - 2.5))
    guarded = g.share(gap + tiny)
    return g.among(ops.Log(guarded), ops.Log(guarded), 1.0 / guarded, ops.Sqrt(guarded), x / guarded)


def standardization(g: Graph) -> Any:
    """Features less their means and over their deviations, one of which may be tiny, and then a layer."""
    x, size = features(g, -1, (2, 3))
    mean, deviation, weights = (g.array(x.element_type, shape) for shape in ([size], [size], [size, 3]))
    deviation = np.abs(deviation) + 0.5
    mean[-1], deviation[-1] = g.among((100, 1e-3), (30, 1e-2), (1000, 1), (7, 1e-4))
    centred = g.share(x - mean)
    scaled = g.share(g.among(centred / deviation, centred * (1 / deviation)))
    return g.among(scaled, scaled @ weights, scaled @ weights) + g.array(x.element_type, [])


def counting(g: Graph) -> Any:
    """How many elements of a mask each window sees, which is exact, and then a test of that count."""
    channels, side = g.among(1, 2, 16), g.among(2, 3)
    x = g.input(irc.f32, map(Size.static, (1, channels, side, side)))
    border = [0, 0, *[g.among(2, 4)] * 2]
    mask = ops.Pad(ops.Convert(x > 0, irc.f32), border, border)
    ones = np.ones((channels, channels, 3, 3), np.float32)
    count = g.share(ops.Convolution(mask, ones, pads_begin=(1, 1), pads_end=(1, 1)))
    return g.among(ops.Equal(count, 0.0), count > 0, ops.Equal(count, float(channels)), ops.Floor(count))


def narrow_product(g: Graph) -> Any:
    """A product of f16 that stays in range only because of where its scale applies."""
    x, scale = g.pick((irc.f16,), (2, 3)), g.among(2.0**-10, 1e-3, 2.0**-6)
    if g.chance(0.5):
        return ops.MatMul(x * scale, x, transpose_b=True)
    wide = ops.Convert(x, irc.f32)
    return ops.Convert(ops.MatMul(wide, wide, transpose_b=True) * scale, irc.f16)


def tied_resize(g: Graph) -> Any:
    before, after = g.among(*_TIED_SIZES)
    return ops.Interpolate(
        g.input(irc.f32, [g.size(), *map(Size.static, (1, 2, before))]),
        [2, after],
        [2, 3],
        mode="nearest",
        shape_calculation_mode="sizes",
        coordinate_transformation_mode="half_pixel",
        nearest_mode=g.among("round_prefer_floor", "round_prefer_ceil"),
    )


def long_sum(g: Graph) -> Any:
    """Equal terms, on which a running sum in f32 drifts soonest."""
    terms = ops.Broadcast(g.input(irc.f32, map(Size.static, (1, 2))), [LONG, 2])
    if g.chance(0.5):
        return g.among(ops.ReduceSum, ops.ReduceMean)(terms, [0]) * 2.0**-10
    return ops.MatMul(terms, terms, transpose_a=True) * 2.0**-10


MOTIFS: list[Motif] = [*[guard, standardization] * 4, *[counting, narrow_product, tied_resize] * 2, long_sum]
