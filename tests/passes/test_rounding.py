"""Level 2 stays within the bound of irc.passes.rounding. The truth is numpy's, in f64."""

import numpy as np
import pytest

import irc
from irc import ops
from irc.passes.manager import count_ops

F = np.float32
LEARNED = np.random.default_rng(0).normal(0, 0.5, (4, 4)).astype(F)
BIAS = np.random.default_rng(1).normal(0, 0.5, 4).astype(F)
DIFFERENCES = F([[1, 0, 0, -1], [-1, 1, 0, 0], [0, -1, 1, 0], [0, 0, -1, 1]])
ONES = np.ones(4, F)
LOCAL = {"digest": ""}


def output(value):
    return value if isinstance(value, irc.Output) else value.output()


def before_and_after(build, rows):
    """What `build` gives for an f32[n, 4] input as written and at level 2, and the optimized Function."""
    x = ops.Parameter(irc.f32, "[n, 4]")
    function, rows = irc.Function([build(x.output())], [x]), F(rows).reshape(-1, 4)
    [before] = irc.compile(function, backend="interpreter")([rows])
    irc.optimize(function)
    return before, irc.compile(function, backend="interpreter")([rows])[0], function


def batch_norm(x, mean, variance, beta=0.0):
    return ops.BatchNormInference(x, ONES, ONES * F(beta), ONES * F(mean), ONES * F(variance), epsilon=0.0)


def far(x):
    for _ in range(40):
        x = ops.Abs(ops.Transpose(ops.Concat([x], 0), [1, 0]))
    return x


def crowded(x):
    others = [ops.Maximum(x, -float(index)) for index in range(300)]
    return ops.Concat([*others, ops.Floor(x)], 0)


def called(build, x, origin=None):
    inner = ops.Parameter(irc.f32, x.partial_shape)
    return ops.Call([x], irc.Function([build(inner.output())], [inner]), "inner", origin).outputs[0]


def sobel(x):
    slope = (x / 255) @ DIFFERENCES
    return ops.Sqrt(slope * slope)


NEAR_ONE, LARGE = [1, 0.5, 0, 0.75], [1e6, 1e6 + 1, 1e6 + 3, 1e6 + 3]
TRAPS = {
    "a guard before a logarithm": (lambda x: ops.Log(1 - x + 1e-8), NEAR_ONE),
    "a guard in a divisor": (lambda x: 1 / (1 - x + 1e-7), NEAR_ONE),
    "a guard that the caller needs": (lambda x: 1 - x + 1e-8, NEAR_ONE),
    "a guard among larger shifts": (lambda x: 1 - x + F([1e-8, 1, 1, 1]), NEAR_ONE),
    "a coarse guard before a root": (lambda x: ops.Power(1 - x + 1e-3, -0.5), NEAR_ONE),
    "a guard after a saturated gate": (lambda x: ops.Log(1 - ops.Sigmoid(x @ LEARNED) + 1e-7), [99] * 4),
    "a guard after a learned product": (lambda x: ops.Log(x @ LEARNED + 1 - 1 + 1e-4), [0] * 4),
    "a guard in a BatchNorm": (lambda x: ops.Log(batch_norm(x, 1, 1, 1e-8) * 3), [1] * 4),
    "a guard in a BatchNorm after a product": (
        lambda x: ops.Log(batch_norm(x @ LEARNED + 1, 1, 0.09, 1e-8)),
        [0] * 4,
    ),
    "a mean far from zero": (lambda x: (x - 1e6) * 0.1 + 1, LARGE),
    "a mean before a product": (lambda x: (x - 1e6) @ LEARNED + BIAS, LARGE),
    "a tiny deviation before a product": (lambda x: (x - 100) / 1e-6 @ LEARNED + BIAS, [100] * 4),
    "a constant feature in a BatchNorm": (lambda x: batch_norm(x, 3, 1e-12) @ LEARNED + BIAS, [3] * 4),
    "a dead channel": (lambda x: batch_norm(x @ LEARNED + 7, 7, 1e-9, 0.3), [0] * 4),
    "a large scale further on": (lambda x: ops.Relu((x - 1) * 0.3 + 0.001) * 1e6, NEAR_ONE),
    "a variable divisor further on": (lambda x: (x + 1 - 1) / x, [1e-5, 3e-6, 1e-7, 1]),
    "a difference of variables further on": (lambda x: (x * 0.1 * 10 - x) * 1e7, [0.3, 9, 1.7, 13]),
    "a scale after differences": (lambda x: x @ DIFFERENCES * 0.1, LARGE),
    "a scale before differences": (sobel, [77] * 4),
    "differences before a product": (lambda x: x @ DIFFERENCES @ LEARNED, LARGE),
    "a scale after a product of variables": (lambda x: (x * 2) @ (x * 0 + DIFFERENCES) * 0.1, LARGE * 4),
    "a mean of counts that is compared": (lambda x: ops.Equal(x @ np.ones((4, 4), F) / 41, 1), [41, 0, 0, 0]),
    "a reciprocal before a truncation": (lambda x: ops.Convert(x * (1 / x), irc.i32), [41, 47, 55, 61]),
    "an angle": (lambda x: ops.Sin(x * 0.1 * 1000.3), [901, 77, 1234, 4321]),
    "an arc cosine": (lambda x: ops.Acos(x / 41 * 2), [20.5] * 4),
    "a root of a logarithm": (lambda x: ops.Sqrt(ops.Log(x / 41 * 2)), [20.5] * 4),
    "a step far away": (lambda x: ops.Floor(far(x / 41 * 2)), [20.5] * 4),
    "a step among many users": (lambda x: crowded(x / 41 * 2), [20.5] * 4),
    "a step inside a call": (lambda x: called(ops.Floor, x / 41 * 2), [20.5] * 4),
    "a step inside a local function": (lambda x: called(ops.Floor, x / 41 * 2, LOCAL), [20.5] * 4),
    "a step after a local function": (
        lambda x: ops.Floor(called(lambda y: y / 41 * 2, x, LOCAL)),
        [20.5] * 4,
    ),
    "a hard gate before a logarithm": (lambda x: ops.Log(ops.Clamp(x + 3, 0, 6) / 6), [-2.999999] * 4),
    "like terms before a gate": (lambda x: x * ops.Sigmoid(x * 1e7 + x - x * 1e7), [0.3, 0.7, 1.1, 2.3]),
    "factors that overflow together": (lambda x: x * (x - 3e38) + x * (x - 2e38), [0] * 4),
    "a negated zero in a divisor": (lambda x: 1 / -(x @ DIFFERENCES), [1] * 4),
    "a zero's sign in a divisor": (lambda x: 1 / ops.Transpose(x + 0.0, [1, 0]), [-0.0] * 4),
}


@pytest.mark.parametrize("name", TRAPS)
def test_an_exact_result_survives(name):
    before, after, _ = before_and_after(*TRAPS[name])
    np.testing.assert_allclose(after.astype(float), before.astype(float), rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x: batch_norm(x @ LEARNED + BIAS, 3, 0.01), {"MatMul": 1, "Add": 1}),
        (lambda x: (x / 255 - 0.45) / 0.22 @ LEARNED + BIAS, {"MatMul": 1, "Add": 1}),
        (lambda x: x @ DIFFERENCES * 0.25, {"MatMul": 1}),
        (lambda x: ops.Floor(x * 3 * 0.5), {"Multiply": 1, "Floor": 1}),
        (lambda x: ops.Sqrt(x * 0.3 * 7), {"Multiply": 1, "Sqrt": 1}),
        (lambda x: ops.LogSoftmax(x @ LEARNED * 0.3, 1), {"MatMul": 1, "LogSoftmax": 1}),
    ],
)
def test_a_harmless_rewrite_is_made(build, left):
    before, after, function = before_and_after(build, [1, 2, 3, 4])
    assert count_ops(function) == left
    np.testing.assert_allclose(after, before, rtol=1e-5)


CONSTANTS = F([1, 1, -1, 2, 3, 0.1, 0.3, 6, 41, 100, 255, 1e4, 1e6, 1e-3, 1e-6, 1e-8])


def random_layer(rng):
    """One layer as a pair of functions: of an Output, and of an array in f64."""
    c, d = rng.choice(CONSTANTS, (2, 4) if rng.random() < 0.3 else (2, 1)) * ONES
    weights = [LEARNED, DIFFERENCES, np.eye(4, dtype=F)][rng.integers(3)]
    both = [lambda x: x + c, lambda x: x - c, lambda x: c - x, lambda x: x * c, lambda x: x / c] * 2
    both += [lambda x: x @ weights, lambda x: x @ weights + c, lambda x: (x - c) / d]
    pairs = [
        *((layer, layer) for layer in both),
        (lambda x: batch_norm(x, c, abs(d)), lambda x: (x - c) / np.sqrt(abs(d).astype(float))),
        (ops.Relu, lambda x: np.maximum(x, 0)),
        (lambda x: ops.Clamp(x, 0, 6), lambda x: np.clip(x, 0, 6)),
    ]
    return pairs[rng.integers(len(pairs))]


ENDS = [
    *[(lambda x: x, lambda x: x)] * 3,
    (ops.Log, np.log),
    (ops.Sqrt, np.sqrt),
    (ops.Floor, np.floor),
    (lambda x: 1 / x, lambda x: 1 / x),
    (lambda x: ops.Equal(x, 0), lambda x: x == 0),
]


def excess_errors(seed):
    """Of a random chain: the true, original and optimized values where level 2 spoils an accurate one."""
    rng = np.random.default_rng(seed)
    layers = [*(random_layer(rng) for _ in range(rng.integers(2, 6))), ENDS[rng.integers(len(ENDS))]]
    special = np.concatenate([F([0]), CONSTANTS, -CONSTANTS, CONSTANTS + 1])
    rows = F([*np.outer(special, ONES), *rng.choice(special, (16, 4)), *rng.normal(0, 2, (16, 4))])

    def chain(x, side):
        for layer in layers:
            x = output(layer[0](x)) if side == "irc" else layer[1](x)
        return x

    with np.errstate(all="ignore"):
        truth = chain(rows.astype(float), "numpy").astype(float)
        before, after = (v.astype(float) for v in before_and_after(lambda x: chain(x, "irc"), rows)[:2])
        # A product may add a rounding of its terms, which the greatest result of a row stands for.
        terms = np.nan_to_num(abs(truth), posinf=0).max(1, keepdims=True)
        was_right = np.isclose(before, truth, 1e-6, 1e-7)
        is_right = (after == before) | (abs(after - truth) <= 5e-5 + 1e-5 * terms)
    return np.stack([truth, before, after], -1)[was_right & ~is_right]


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_an_accurate_result_stays_accurate(first):
    for seed in range(first, first + 100):
        assert not excess_errors(seed).size, seed
