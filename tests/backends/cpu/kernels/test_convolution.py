from typing import NamedTuple

import numpy as np
import pytest

from irc.backends.cpu.kernels import Pooling, TransposedConvolution, convolution
from irc.backends.cpu.kernels.adaptive import AdaptiveConvolution
from irc.backends.cpu.kernels.depthwise import DepthwiseConvolution
from irc.backends.cpu.kernels.direct import DirectConvolution
from irc.backends.cpu.kernels.window import span
from irc.backends.cpu.kernels.winograd import WinogradConvolution
from irc.backends.cpu.program.operations import Window
from tests.backends.cpu.kernels.harness import (
    Residual,
    assert_close,
    blank,
    every_width,
    floats,
    packed,
    run,
    runnable,
    widened,
)


def taps(window, size, grid, pads):
    """For each tap: its place, the grid points at which it falls inside `size`, and where it falls."""
    for tap in np.ndindex(*window.kernel):
        under = [
            np.arange(grid[axis]) * window.strides[axis] + tap[axis] * window.dilations[axis] - pads[axis]
            for axis in (0, 1)
        ]
        inside = [np.flatnonzero((at >= 0) & (at < limit)) for at, limit in zip(under, size, strict=True)]
        yield (
            tap,
            (slice(None), *np.ix_(*inside)),
            (slice(None), *np.ix_(under[0][inside[0]], under[1][inside[1]])),
        )


def grouped_product(x, matrices):
    """[..., groups * inputs] by [groups, inputs, outputs]."""
    parts = np.split(x.astype(float), len(matrices), axis=-1)
    return np.concatenate([part @ matrix for part, matrix in zip(parts, matrices, strict=True)], axis=-1)


def convolve(layer, x, weights, output, pads):
    result = np.zeros((len(x), *output, layer.outputs))
    for tap, points, under in taps(layer.window, x.shape[1:3], output, pads):
        result[points] += grouped_product(x[under], [w.T for w in np.split(weights[..., *tap], layer.groups)])
    return result


def convolve_transposed(layer, x, weights, output, pads):
    result = np.zeros((len(x), *output, layer.outputs))
    for tap, points, under in taps(layer.window, output, x.shape[1:3], pads):
        result[under] += grouped_product(x[points], np.split(weights[..., *tap], layer.groups))
    return result


def geometries(rng, window, transposed=False):
    """Batches, sizes, outputs and pads: tiny, wide, tall, empty, unpadded, and with pads that crop."""
    for batch, size in [
        (1, (1, 1)),
        (2, (5, 7)),
        (1, (1, 420)),
        (1, (23, 22)),
        (3, (2, 0)),
        (0, (4, 4)),
        (2, (9, 10)),
    ]:
        pads, ends = rng.integers(-1, 4, (2, 2)) * (size != (9, 10))
        if transposed:
            output = [span(window, a, size[a]) - pads[a] - ends[a] for a in (0, 1)]
        else:
            output = [
                (size[a] + pads[a] + ends[a] - window.extent(a)) // window.strides[a] + 1 for a in (0, 1)
            ]
        yield batch, size, tuple(max(1, int(n)) for n in output), tuple(pads.tolist())


class Layer(NamedTuple):
    channels: int
    outputs: int
    window: Window
    groups: int = 1


def check(kernel, layer=None, tolerance=5e-6):
    layer = layer or kernel
    rng = np.random.default_rng(layer.channels)
    transposed = isinstance(kernel, TransposedConvolution)
    sides = (layer.channels, layer.outputs)[:: 1 if transposed else -1]
    weights = floats(rng, sides[0], sides[1] // layer.groups, *layer.window.kernel)
    bias, reference = floats(rng, layer.outputs), convolve_transposed if transposed else convolve
    constant = packed(kernel, weights, bias)
    for index, (batch, size, output, pads) in enumerate(geometries(rng, layer.window, transposed)):
        x, extra = floats(rng, batch, *size, layer.channels), index % 2
        operands, expected = Residual.sample(rng, reference(layer, x, weights, output, pads) + bias)
        strides = (layer.channels + extra, layer.outputs + extra, layer.outputs)
        plan = kernel.plan(2, batch, size, output, pads, strides if extra else None)
        result = run(
            kernel, plan, widened(x, extra), constant, widened(blank(*expected.shape), extra), *operands
        )
        assert_close(result[2], widened(expected, extra), tolerance)


@every_width
@pytest.mark.parametrize(
    ("channels", "outputs", "window", "groups"),
    [
        (3, 16, Window((7, 7), (2, 2)), 1),
        (17, 70, Window((1, 1)), 1),
        (12, 18, Window((1, 1), (2, 3)), 2),
        (6, 9, Window((1, 1)), 3),
        (20, 1, Window((1, 7)), 1),
        (8, 24, Window((3, 2), (1, 2), (5, 3)), 1),
        (5, 10, Window((3, 1), (4, 1)), 5),
        (130, 33, Window((3, 3)), 1),
        (350, 5, Window((2, 3), (2, 2)), 1),
    ],
)
def test_direct(target, channels, outputs, window, groups):
    check(DirectConvolution(target, channels, outputs, window, groups, Residual()))


@runnable("avx512bf16")
def test_direct_in_bf16(target):
    check(DirectConvolution(target, 19, 20, Window((3, 3)), 1, Residual(), bf16=True), tolerance=1e-2)


@every_width
@pytest.mark.parametrize(
    ("channels", "outputs", "window", "groups"),
    [
        (24, 1, Window((2, 2), (2, 2)), 1),
        (9, 70, Window((1, 8), (1, 4)), 1),
        (6, 24, Window((3, 3), (2, 3), (2, 1)), 2),
        (4, 5, Window((1, 2), (3, 1), (1, 2)), 1),
    ],
)
def test_transposed(target, channels, outputs, window, groups):
    check(TransposedConvolution(target, channels, outputs, window, groups, Residual()))


@every_width
@pytest.mark.parametrize(
    ("channels", "window"),
    [(35, Window((3, 3))), (16, Window((5, 5), (2, 2))), (3, Window((2, 11), (1, 3), (3, 2)))],
)
def test_depthwise(target, channels, window):
    kernel = convolution(target, channels, channels, window, channels, Residual())
    assert isinstance(kernel, DepthwiseConvolution)
    check(kernel, Layer(channels, channels, window, channels))


@every_width
@pytest.mark.parametrize(("channels", "outputs", "pixels", "size"), [(19, 100, 56 * 56, 4), (32, 21, 49, 2)])
def test_winograd(target, channels, outputs, pixels, size):
    layer = Layer(channels, outputs, Window((3, 3)))
    kernel = convolution(target, *layer, Residual(), pixels=pixels)
    assert isinstance(kernel, WinogradConvolution) and kernel.tile == (size, size)
    assert isinstance(convolution(target, *layer, winograd=False, pixels=pixels), DirectConvolution)
    check(kernel, layer)


@every_width
@pytest.mark.parametrize(
    "window",
    [
        Window((1, 3)),
        Window((1, 7), dilations=(1, 12)),
        Window((5, 1), dilations=(2, 1)),
        Window((3, 3), dilations=(2, 3)),
    ],
)
def test_winograd_for_long_inputs_and_direct_for_short_ones(target, window):
    layer = Layer(33, 32, window)
    kernel = convolution(target, *layer, Residual())
    assert isinstance(kernel, AdaptiveConvolution)
    assert [kernel.plan(2, 1, (n, n), (n, n), (1, 1)).integers[-1] for n in (2, 100)] == [False, True]
    check(kernel, layer)


@every_width
@pytest.mark.parametrize("mode", ["max", "average", "average_with_pads"])
def test_pooling(target, mode):
    rng, window, channels = np.random.default_rng(0), Window((3, 2), (2, 1), (1, 2)), 83
    kernel = Pooling(target, channels, window, mode)
    for batch, size, output, pads in geometries(rng, window):
        x = floats(rng, batch, *size, channels)
        x.flat[::101] = np.nan
        expected = np.full((batch, *output, channels), -np.inf if mode == "max" else 0.0)
        counts = np.zeros((1, *output, 1))
        for _, points, under in taps(window, size, output, pads):
            expected[points] = (np.maximum if mode == "max" else np.add)(expected[points], x[under])
        padded = (np.add(size, pads) + 1, output, (0, 0))
        for _, points, _ in taps(window, *(padded if mode == "average_with_pads" else (size, output, pads))):
            counts[points] += 1
        with np.errstate(invalid="ignore"):
            expected /= 1 if mode == "max" else counts
        plan = kernel.plan(2, batch, size, output, pads, (channels + 1, channels + 2), (1, 1))
        result = run(kernel, plan, widened(x, 1), blank(batch, *output, channels + 2))[1]
        assert_close(result, widened(expected, 2))
