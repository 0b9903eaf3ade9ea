"""The kernels on bytes give numpy's exact sums, on every target that runs here."""

import numpy as np
import pytest

from irc.backends.cpu.kernels.integer import IntegerConvolution, IntegerDepthwiseConvolution, IntegerMatMul
from irc.backends.cpu.kernels.integer.batched import CHUNK
from irc.backends.cpu.loops.bytes import quantized
from irc.backends.cpu.program.operations import Window
from tests.backends.cpu.kernels.harness import leading_strides, mapped, packed, run, runnable

every_target = runnable("amx", "avx512vnni", "avx512", "avxvnni", "avx2", "sse2", "aarch64dot", "aarch64")
ZERO = 77


def random_bytes(rng, *shape, dtype=np.uint8):
    """Half of them are extremes, whose products would saturate 16 bits."""
    limits = np.iinfo(dtype)
    return rng.integers(limits.min - 128, limits.max + 128, shape).clip(limits.min, limits.max).astype(dtype)


def convolved(x, weights, window, groups, output, pads, is_transposed=False):
    """By the definition, on integers that are less their zero points."""
    sums = np.zeros((len(x), *output, len(weights)), np.int64)
    filters = weights.reshape(groups, -1, *weights.shape[1:])
    for *tap, y, column in np.ndindex(*window.kernel, *(x.shape[1:3] if is_transposed else output)):
        own = np.array([y, column])
        other = own * window.strides + np.multiply(tap, window.dilations) - pads
        if (other >= 0).all() and (other < (output if is_transposed else x.shape[1:3])).all():
            source, target = (own, other) if is_transposed else (other, own)
            pixel = x[:, source[0], source[1]].reshape(len(x), groups, -1)
            sums[:, target[0], target[1]] += np.einsum(
                "ngc,goc->ngo", pixel, filters[..., tap[0], tap[1]]
            ).reshape(len(x), -1)
    return sums


@every_target
@pytest.mark.parametrize(
    ("channels", "outputs", "window", "groups", "is_transposed", "dtype", "size", "output", "pads"),
    [
        (1031, 100, Window((1, 1)), 1, False, np.uint8, (1, 37), (1, 37), (0, 0)),
        (7, 1, Window((1, 1)), 1, False, np.int8, (1, 801), (1, 801), (0, 0)),
        (3, 40, Window((5, 4), (2, 3)), 1, False, np.int8, (13, 17), (7, 6), (2, 1)),
        (40, 70, Window((3, 2), (1, 2), (5, 3)), 2, False, np.uint8, (9, 12), (4, 7), (3, 2)),
        (12, 18, Window((3, 1), (3, 2), (2, 1)), 6, False, np.uint8, (11, 8), (4, 4), (1, -1)),
        (10, 6, Window((3, 4), (2, 3), (2, 1)), 2, True, np.uint8, (4, 5), (9, 15), (1, 2)),
    ],
)
def test_convolution(target, channels, outputs, window, groups, is_transposed, dtype, size, output, pads):
    rng, has_offsets = np.random.default_rng(channels), dtype is np.uint8
    x, weights = (
        random_bytes(rng, 2, *size, channels),
        random_bytes(rng, outputs, channels // groups, *window.kernel, dtype=dtype),
    )
    zero_points = random_bytes(rng, outputs, dtype=dtype) * has_offsets
    centred = weights.astype(int) - zero_points[:, None, None, None]
    expected = convolved(x.astype(int) - ZERO, centred, window, groups, output, pads, is_transposed)
    kernel = IntegerConvolution(target, channels, outputs, window, groups, is_transposed, has_offsets)
    arrays = x, packed(kernel, weights, zero_points), np.full(expected.shape, -1, np.int32), np.uint8([ZERO])
    for threads in (1, 5):
        np.testing.assert_array_equal(
            run(kernel, kernel.plan(threads, 2, size, output, pads), *arrays)[2], expected
        )


@every_target
@pytest.mark.parametrize(
    ("channels", "window", "dtype", "size", "output", "pads"),
    [
        (115, Window((3, 3)), np.int8, (3, 131), (3, 131), (1, 1)),
        (18, Window((5, 2), (2, 3), (2, 4)), np.uint8, (9, 9), (4, 5), (3, 5)),
        (2, Window((1, 19)), np.int8, (1, 7), (1, 7), (0, 9)),
    ],
)
def test_depthwise(target, channels, window, dtype, size, output, pads):
    rng, has_offsets = np.random.default_rng(channels), dtype is np.uint8
    x, weights = (
        random_bytes(rng, 2, *size, channels),
        random_bytes(rng, channels, 1, *window.kernel, dtype=dtype),
    )
    zeros, zero_points = random_bytes(rng, channels), random_bytes(rng, channels, dtype=dtype) * has_offsets
    centred = weights.astype(int) - zero_points[:, None, None, None]
    expected = convolved(x.astype(int) - zeros, centred, window, channels, output, pads)
    kernel = IntegerDepthwiseConvolution(target, channels, window, has_offsets)
    arrays = x, packed(kernel, weights, zero_points), np.full(expected.shape, -1, np.int32), zeros
    np.testing.assert_array_equal(run(kernel, kernel.plan(2, 2, size, output, pads), *arrays)[2], expected)


@every_target
@pytest.mark.parametrize(("transpose_b", "dtype"), [(False, np.int32), (True, np.float32)])
def test_two_activations(target, transpose_b, dtype):
    rng, kernel = np.random.default_rng(0), IntegerMatMul(target, transpose_b, dtype is np.float32)
    for rows, depth, columns in [
        (1, 1, 1),
        (5, 0, 4),
        (3, 4, 0),
        (33, 32, 65),
        (401, 9, 17),
        (2, CHUNK + 70, 3),
    ]:
        a, b = random_bytes(rng, 2, 1, rows, depth), random_bytes(rng, 1, 3, depth, columns)
        arrays = a, b.mT.copy() if transpose_b else b, np.full((2, 3, rows, columns), -1, dtype)
        plan = kernel.plan(2, (2, 3), rows, depth, columns, *map(leading_strides, arrays))
        result = run(kernel, plan, *arrays, np.uint8([ZERO]), np.uint8([201]))[2]
        expected = (a.astype(int) - ZERO) @ (b.astype(int) - 201)
        np.testing.assert_allclose(result, expected, rtol=0, atol=2 * (dtype is np.float32 and depth > CHUNK))


@runnable("avx512", "avx2", "sse2", "aarch64")
@pytest.mark.parametrize("vectors", [0.25, 1, 2, 4])
def test_rounding_to_bytes(target, vectors):
    steps = np.float32([*np.arange(-300, 300, 0.25), np.inf, -np.inf, 3e9, -3e9, np.nan])
    zeros = np.random.default_rng(0).integers(0, 256, len(steps)).astype(np.float32)
    result = mapped(target, quantized, np.uint8, steps, zeros, lanes=int(vectors * target.lanes))
    np.testing.assert_array_equal(result, np.nan_to_num(np.rint(steps) + zeros).clip(0, 255))
