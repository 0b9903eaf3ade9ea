"""Cutting and joining models that keep state."""

import numpy as np
import pytest

import irc
from irc import ops


def running_sum():
    x = ops.Parameter(irc.f32, [], name="x")
    total = ops.Add(ops.ReadValue(0.0, variable_id="v"), x, name="total")
    outputs = {"y": ops.Relu(total), "negated": -x}
    return irc.Function(outputs, [x], sinks=[ops.Assign(total, variable_id="v")])


def first_three(function, backend="interpreter"):
    run = irc.compile(function, backend)
    return [run([np.float32(1)])[0].item() for _ in range(3)]


def test_a_cut_keeps_the_state_that_it_reads_and_no_other():
    assert first_three(running_sum().cut(outputs="total")) == [1, 2, 3]
    assert first_three(running_sum().cut(inputs="x")) == [1, 2, 3]
    assert not running_sum().cut(outputs="negated").sinks
    assert not running_sum().cut(inputs="total", outputs="y").sinks


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
def test_joined_models_keep_their_own_state(backend):
    part = running_sum().cut(outputs="y")
    twice = part.join(part, {"x": "y"})
    assert first_three(twice, backend) == [1, 3, 6]
    assert first_three(twice.join(twice, {"x": "y"}), backend) == [1, 5, 15]
