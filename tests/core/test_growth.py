"""Loading and optimizing do work in proportion to the model. Work is counted in calls, not timed."""

import cProfile
import random

import numpy as np
import pytest

import irc
from irc.core import proofs, symint
from irc.core.facts import Facts
from irc.core.symint import SymInt
from irc.formats.onnx.reader import from_proto
from tests.core.growing import FAMILIES, NESTS

# Up to the cap on an expression's size, each step of these costs more than the last.
SIZES = dict.fromkeys(
    ["summed", "added in turn", "added both ways", "appended in turn", "expanded in turn", "wide branches"],
    (70, 210),
) | {"sizes summed": (100, 300), "split and scaled": (40, 160)}
SIZES |= dict.fromkeys(["reshaped in turn", "cropped in turn", "halved", "tiled in turn", "squared"], (9, 18))


def calls(work):
    profile = cProfile.Profile()
    profile.runcall(work)
    return sum(entry.callcount for entry in profile.getstats())


def cost(model):
    return calls(lambda: irc.optimize(from_proto(model)))


@pytest.fixture(scope="module", autouse=True)
def modules_are_imported():
    cost(FAMILIES["summed"](2))


@pytest.mark.parametrize("family", FAMILIES)
def test_work_is_linear_in_the_model(family):
    small, large = (cost(FAMILIES[family](n)) / n for n in SIZES.get(family, (20, 80)))
    assert large < 1.4 * small


@pytest.mark.parametrize("family", NESTS)
def test_work_is_at_most_quadratic_in_the_depth_of_bodies(family):
    assert cost(NESTS[family](12)) < 5.5 * cost(NESTS[family](6))


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
def test_facts_in_any_order_take_linear_work(order):
    def learn(count):
        facts, sizes = Facts(), [SymInt.symbol() for _ in range(count)]
        steps = list(range(1, count))[:: -1 if order == "falling" else 1]
        if order == "shuffled":
            random.Random(0).shuffle(steps)
        for step in steps:
            facts.learn(sizes[step], sizes[step - 1] + 1)
        assert all(facts.resolve(size).same_as(sizes[0] + step) for step, size in enumerate(sizes))

    assert calls(lambda: learn(200)) < 5 * calls(lambda: learn(50))


def test_products_and_quotients_are_not_multiplied_out_past_the_cap():
    x, *others = (SymInt.symbol(f"s{index:02}", 1) for index in range(60))
    total = sum(others, x)
    assert calls(lambda: total * (total + 1)) < 2000
    assert ((total * total).expression, (total * total).min) == (None, 3600)
    power = symint.product([others[-1]] * 40)
    assert calls(lambda: power // total) < 100_000
    assert (total * x).expression.exact_quotient(total.expression) == x.expression


def random_size(rng, symbols, depth=3):
    if not depth:
        return rng.choice([*symbols, symint.sym(rng.randint(-3, 5))])
    a, b = (random_size(rng, symbols, rng.randrange(depth)) for _ in range(2))
    return rng.choice(
        [a + b, a - b, a * b, a // rng.randint(2, 4), symint.minimum(a, b), symint.maximum(a, b)]
    )


def test_samples_change_no_answer(monkeypatch):
    def answers():
        proofs.is_nonnegative.cache_clear()
        symint._nonnegative.cache_clear()
        symint._zero.cache_clear()
        return [(a.at_most(b), a.same_as(b), a.compatible(b)) for a, b in pairs]

    rng, symbols = random.Random(0), [SymInt.symbol("a"), SymInt.symbol("b", 1), SymInt.symbol("c", 2, 500)]
    pairs = [(random_size(rng, symbols), random_size(rng, symbols)) for _ in range(300)]
    pairs += [(symint.minimum(a, b) + symint.maximum(a, b), a + b) for a, b in pairs[:100]]
    quick = answers()
    for module in (proofs, symint):
        monkeypatch.setattr(module, "samples", lambda _: [None])
    assert answers() == quick
    assert np.all(np.any(quick, axis=0)) and not np.any(np.all(quick, axis=0))
