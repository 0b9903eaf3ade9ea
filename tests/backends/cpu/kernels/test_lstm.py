import numpy as np
import pytest

from irc.backends.cpu.kernels import Lstm
from tests.backends.cpu.kernels.harness import (
    assert_close,
    blank,
    every_width,
    floats,
    leading_strides,
    packed,
    run,
)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@every_width
@pytest.mark.parametrize(("inputs", "hidden", "reverse"), [(5, 35, False), (1030, 3, True)])
def test_lstm(target, inputs, hidden, reverse):
    rng, kernel = np.random.default_rng(0), Lstm(target, inputs, hidden, reverse)
    w, r = (floats(rng, 4 * hidden, size) / size**0.5 for size in (inputs, hidden))
    bias = floats(rng, 4 * hidden)
    for batch, steps in [(1, 1), (3, 53), (2, 0), (0, 2)]:
        x, states = floats(rng, batch, steps, inputs), floats(rng, 2, batch, hidden)
        (h, c), y = states.astype(float), blank(batch, steps, hidden)
        plan = kernel.plan(2, batch, steps, leading_strides(x), leading_strides(y), hidden)
        results = run(kernel, plan, x, *states, packed(kernel, w, r, bias), y, *blank(2, batch, hidden))[4:]
        for step in range(steps)[:: -1 if reverse else 1]:
            forget, admit, candidate, reveal = np.split(x[:, step] @ w.T + h @ r.T + bias, 4, axis=1)
            c = sigmoid(forget) * c + sigmoid(admit) * np.tanh(candidate)
            y[:, step] = h = sigmoid(reveal) * np.tanh(c)
        for result, expected in zip(results, (y, h, c), strict=True):
            assert_close(result, expected)
