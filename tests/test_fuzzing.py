"""A short run of the fuzzer, and proof that it notices faults."""

import numpy as np
import pytest

import irc
from irc import ops
from irc.core import symint
from irc.formats.text import to_text
from irc.passes.simplify import no_ops
from tools.fuzzing.campaign import Tally, failures
from tools.fuzzing.checks import CHECKS
from tools.fuzzing.generator import generate


def test_random_graphs_pass_every_check():
    tally = Tally()
    assert [
        str(failure) for failure in failures(range(100), dict.fromkeys(CHECKS, 1) | {"cpu": 7}, tally)
    ] == []
    assert all(tally[check, "passed"] >= (12 if check == "cpu" else 85) for check in CHECKS)


def test_a_seed_gives_one_graph():
    first, second = generate(5), generate(5)
    assert to_text(first.function, lossless=True) == to_text(second.function, lossless=True)
    np.testing.assert_equal(first.feeds, second.feeds)


@pytest.mark.parametrize("check", ["O1", "O2", "passes"])
def test_a_wrong_rule_is_found_and_reduced(monkeypatch, check):
    monkeypatch.setattr(no_ops, "_all_equal", lambda array, value: array.size > 0 and array.flat[0] >= value)
    small = next(failures(range(200), {check: 1}, Tally())).reduced()
    assert sum(irc.passes.manager.count_ops(small).values()) <= 3


def test_a_wrong_bound_is_found(monkeypatch):
    monkeypatch.setattr(ops.Minimum, "symbolic", symint.maximum)
    assert next(failures(range(500), {"inference": 1}, Tally())).check == "inference"
