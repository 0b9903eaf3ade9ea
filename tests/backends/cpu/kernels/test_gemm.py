import ml_dtypes
import numpy as np
import pytest

from irc.backends.cpu.kernels import Gemm, MatMul
from tests.backends.cpu.kernels.harness import (
    Residual,
    assert_close,
    blank,
    every_width,
    floats,
    leading_strides,
    packed,
    run,
    runnable,
    widened,
)

ROWS = (0, 1, 2, 3, 5, 7, 13, 50, 401)


@runnable("avx512", "avx2", "sse2", "aarch64")
@pytest.mark.parametrize(
    ("depth", "columns"), [(0, 5), (1, 1), (37, 2), (48, 1), (19, 24), (70, 203), (2051, 70)]
)
def test_gemm(target, depth, columns):
    rng = np.random.default_rng(depth)
    kernel = Gemm(target, depth, columns, Residual())
    weights, bias = floats(rng, columns, depth).T, floats(rng, columns)
    for rows in ROWS:
        a = floats(rng, rows, depth)
        (full, *others), expected = Residual.sample(rng, a.astype(float) @ weights + bias)
        plan = kernel.plan(2, rows, (depth + 3, columns + 1, columns + 2))
        arrays = widened(a, 3), packed(kernel, weights, bias), blank(rows, columns + 1), widened(full, 2)
        assert_close(run(kernel, plan, *arrays, *others)[2], widened(expected, 1))


@every_width
def test_no_columns(target):
    assert Gemm(target, 5, 0).plan(2, 9).tasks == 0


@runnable("avx512bf16")
@pytest.mark.parametrize(("depth", "columns"), [(33, 70), (2100, 48)])
def test_bf16_rounds_both_sides_and_sums_in_f32(target, depth, columns):
    rng = np.random.default_rng(0)
    kernel, a, weights = (
        Gemm(target, depth, columns, bf16=True),
        floats(rng, 15, depth),
        floats(rng, depth, columns),
    )
    result = run(kernel, kernel.plan(2, 15), a, packed(kernel, weights, None), blank(15, columns))[2]
    assert_close(
        result, a.astype(ml_dtypes.bfloat16).astype(float) @ weights.astype(ml_dtypes.bfloat16).astype(float)
    )


@every_width
@pytest.mark.parametrize("transpose_b", [False, True])
def test_matmul(target, transpose_b):
    rng, kernel = np.random.default_rng(0), MatMul(target, transpose_b)
    for rows, depth, columns in [
        (1, 1, 1),
        (0, 3, 4),
        (5, 0, 4),
        (3, 4, 0),
        (7, 33, 65),
        (401, 9, 17),
        (9, 1100, 70),
    ]:
        a, b = floats(rng, 2, 1, rows, depth), floats(rng, 1, 3, depth, columns)
        stored = widened(b.mT if transpose_b else b, 1).copy()
        out = blank(2, 3, rows, columns + 1)
        plan = kernel.plan(2, (2, 3), rows, depth, columns, *map(leading_strides, (a, stored, out)))
        assert_close(run(kernel, plan, a, stored, out)[2], widened(a.astype(float) @ b, 1))
