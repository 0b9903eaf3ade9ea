import math

import numpy as np
import pytest

from irc.backends.cpu.codegen import vector_math
from tests.backends.cpu.kernels.harness import mapped, runnable

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
targets = runnable("avx512", "avx2", "sse2", "aarch64")
rng = np.random.default_rng(0)
SAMPLES = np.concatenate(
    [
        rng.integers(0, 2**32, 20_000, np.uint32).view(np.float32),
        *[np.linspace(-reach, reach, 20_001, dtype=np.float32) for reach in (1.5, 10, 110)],
        np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 88.72, 88.73, 3.4e38]),
    ]
)


@targets
@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("exp", np.exp),
        ("log", np.log),
        ("tanh", np.tanh),
        ("erf", erf),
        ("sin", np.sin),
        ("cos", np.cos),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_within_three_units_in_the_last_place(target, name, exact):
    result = mapped(target, getattr(vector_math, name), np.float32, SAMPLES)
    with np.errstate(all="ignore"):
        expected = exact(SAMPLES.astype(float))
        rounded = expected.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(result[finite]), np.signbit(rounded[finite]))
    assert (abs(result[finite] - expected[finite]) / np.spacing(abs(rounded[finite]))).max() <= 3


@targets
def test_gelu(target):
    with np.errstate(all="ignore"):
        x = SAMPLES.astype(float)
        expected = np.where(x == -np.inf, 0, x * erfc(-x / math.sqrt(2)) / 2)
    result = mapped(target, vector_math.gelu, np.float32, SAMPLES)
    np.testing.assert_allclose(result, expected, rtol=2e-7, atol=1e-7)
    assert not result[x < -9].any()


@targets
def test_exp_flushed(target):
    x = -abs(SAMPLES)
    with np.errstate(all="ignore"):
        expected = np.where(x < -64, 0, np.exp(x.astype(float)))
    result = mapped(target, vector_math.exp_flushed, np.float32, x)
    np.testing.assert_allclose(result, expected, rtol=5e-6)
    np.testing.assert_allclose(result, expected, atol=1.5e-7, rtol=0)
