import operator

import numpy as np
import pytest

from irc.backends.cpu.codegen import Builder, Value, f32, i32, i64
from irc.backends.cpu.target import host
from tests.backends.cpu.kernels.harness import mapped


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.float32, np.float64])
def test_operators_agree_with_numpy(dtype, lanes):
    x, y = np.random.default_rng(0).integers(-100, 100, (2, 37)).astype(dtype)
    y[y == 0] = 1
    cases = [(op, op) for op in (operator.sub, operator.mul, operator.lt)] + [
        (operator.mod, np.fmod),
        (Value.maximum, np.maximum),
        (lambda x, y: (x >= y).select(3 - x, abs(y)), lambda x, y: np.where(x >= y, 3 - x, abs(y))),
    ]
    for ours, theirs in cases:
        np.testing.assert_array_equal(mapped(host(), ours, dtype, x, y, lanes=lanes), theirs(x, y))


def test_extremes_keep_nan_from_either_side():
    x, y = np.float32([np.nan, 1, 2]), np.float32([1, np.nan, 3])
    np.testing.assert_array_equal(mapped(host(), Value.maximum, np.float32, x, y), np.maximum(x, y))
    np.testing.assert_array_equal(mapped(host(), Value.minimum, np.float32, x, y), np.minimum(x, y))


def test_variables_pass_through_nested_loops_and_branches():
    def collatz(start):
        b = start.b
        steps, untouched = b.variable(b.value(0)), b.variable(start)
        for seed in b.range(1, start):
            n = b.variable(seed)
            with b.repeat(lambda n=n: n.value > 1):
                for parity in b.switch(n.value & 1, [0, 1]):
                    n.value = 3 * n.value + 1 if parity else n.value >> 1
                steps.value += 1
        return steps.value * 100 + untouched.value

    # The numbers from 1 take 0, 1, 7, 2, 5 and 8 steps.
    assert mapped(host(), collatz, np.int64, np.int64([0, 2, 4, 7]), lanes=1).tolist() == [0, 2, 804, 2307]


def test_misuse_is_caught_while_building():
    b = Builder(host())
    with pytest.raises(TypeError, match="expected"):
        b.value(1, i32) + b.value(1, i64)
    with pytest.raises(TypeError, match="not a value"):
        b.value(1, i32) * 0.5
    with pytest.raises(TypeError, match="no truth"):
        bool(b.value(1, f32) > 0)
