import numpy as np
import pytest

from irc.backends.cpu.kernels import TransposedConvolution, Window
from irc.backends.cpu.kernels.direct import DirectConvolution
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


def convolve(kernel, x, weights, output, pads):
    result = np.zeros((len(x), *output, kernel.outputs))
    for tap, points, under in taps(kernel.window, x.shape[1:3], output, pads):
        result[points] += grouped_product(
            x[under], [w.T for w in np.split(weights[..., *tap], kernel.groups)]
        )
    return result


def convolve_transposed(kernel, x, weights, output, pads):
    result = np.zeros((len(x), *output, kernel.outputs))
    for tap, points, under in taps(kernel.window, output, x.shape[1:3], pads):
        result[under] += grouped_product(x[points], np.split(weights[..., *tap], kernel.groups))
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
            output = [window.span(a, size[a]) - pads[a] - ends[a] for a in (0, 1)]
        else:
            output = [(size[a] + pads[a] + ends[a] - window.span(a)) // window.strides[a] + 1 for a in (0, 1)]
        yield batch, size, tuple(max(1, int(n)) for n in output), tuple(pads.tolist())


def check(kernel, tolerance=5e-6):
    rng = np.random.default_rng(kernel.channels)
    transposed = isinstance(kernel, TransposedConvolution)
    sides = (kernel.channels, kernel.outputs)[:: 1 if transposed else -1]
    weights = floats(rng, sides[0], sides[1] // kernel.groups, *kernel.window.kernel)
    bias, reference = floats(rng, kernel.outputs), convolve_transposed if transposed else convolve
    constant = packed(kernel, weights, bias)
    for index, (batch, size, output, pads) in enumerate(geometries(rng, kernel.window, transposed)):
        x, extra = floats(rng, batch, *size, kernel.channels), index % 2
        operands, expected = Residual.sample(rng, reference(kernel, x, weights, output, pads) + bias)
        strides = (kernel.channels + extra, kernel.outputs + extra, kernel.outputs)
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
