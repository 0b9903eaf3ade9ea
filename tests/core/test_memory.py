"""The garbage collector is left to the application, and replaced weights are still freed."""

import gc
import weakref

import numpy as np
import pytest

import irc
from irc import ops, passes


@pytest.fixture
def no_automatic_collection(monkeypatch):
    monkeypatch.setattr("irc.rewrite.driver._WORTH_COLLECTING", 1)
    gc.disable()
    yield
    gc.enable()


def scaled_twice():
    x = ops.Parameter(irc.f32, [100_000])
    first, second = (ops.Constant(np.full(100_000, n, np.float32)) for n in (2, 3))
    return irc.Function([x * -first, x * -second], [x]), weakref.ref(first.value)


def test_the_collector_stays_on_while_passes_run():
    seen = []
    passes.Manager(["constant-folding"], after_pass=lambda *_: seen.append(gc.isenabled())).run(
        scaled_twice()[0]
    )
    assert seen == [True]


def test_an_edit_collects_nothing(no_automatic_collection):
    function, weights = scaled_twice()
    function.results[0].set_input(0, function.parameters[0])
    function.results[1].set_input(0, function.parameters[0])
    assert weights() is not None and not gc.isenabled()


def test_passes_free_the_weights_that_were_dropped(no_automatic_collection):
    function, weights = scaled_twice()
    function.results[0].set_input(0, function.parameters[0])
    passes.Manager(["constant-folding"]).run(function)
    assert weights() is None and not gc.isenabled()
