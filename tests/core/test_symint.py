"""Symbolic integers against enumeration."""

import base64
import itertools
import math
import operator
import pickle
import random

import pytest

import irc
from irc import PartialShape
from irc.core import symint
from irc.core.facts import Facts
from irc.core.symint import SymInt, sym


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


RULES = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (symint.trunc_div, truncated),
    (symint.trunc_mod, lambda a, b: a - truncated(a, b) * b),
    (symint.ceil_div, lambda a, b: -(-a // b)),
    (symint.minimum, min),
    (symint.maximum, max),
    (symint.less, lambda a, b: int(a < b)),
    (symint.equal, lambda a, b: int(a == b)),
    (lambda a, b: abs(a - b), lambda a, b: abs(a - b)),
    (lambda a, b: symint.select(symint.less(a, 2), a, b), lambda a, b: a if a < 2 else b),
]


def random_term(rng, leaves, depth):
    """A symbolic integer, and the same computation on plain ones."""
    if not depth:
        if rng.random() < 0.3:
            number = rng.randint(-5, 6)
            return sym(number), lambda point: number
        index = rng.randrange(len(leaves))
        return leaves[index], operator.itemgetter(index)
    symbolic, plain = rng.choice(RULES)
    (a, first), (b, second) = (random_term(rng, leaves, rng.randrange(depth)) for _ in range(2))
    return symbolic(a, b), lambda point: plain(first(point), second(point))


@pytest.mark.parametrize("high", [4, 300, math.inf], ids=["enumerated", "wide", "unbounded"])
def test_bounds_and_expressions_hold_at_every_point(high):
    rng = random.Random(0)
    for _ in range(500):
        lows = rng.randint(0, 2), rng.randint(0, 2)
        leaves = [SymInt.symbol(name, low, high) for name, low in zip("mn", lows, strict=True)]
        found, plain = random_term(rng, leaves, 4)
        for point in itertools.product(*([*range(low, 5), min(high, 299)] for low in lows)):
            try:
                expected = plain(point)
            except ZeroDivisionError:
                continue
            assert found.contains(expected), (found, point)
            if found.expression is not None:
                assert (
                    found.evaluate(dict(zip((s.as_symbol for s in leaves), point, strict=True))) == expected
                )


def test_the_three_questions_differ():
    a, b, n = SymInt.symbol(), SymInt.symbol(), SymInt.symbol("n", 0, 9)
    assert a.compatible(b) and not a.same_as(b) and a.same_as(a)
    assert SymInt(1, 8) == SymInt(1, 8) and not SymInt(1, 8).same_as(SymInt(1, 8))
    assert (n // 2 * 2 + n % 2).same_as(n)
    assert not (2 * a).compatible(2 * b + 1)


def test_broadcasting_is_not_the_maximum():
    m, n = SymInt.symbol("m"), SymInt.symbol("n")
    both = symint.broadcast(m, n)
    assert [both.evaluate({m.as_symbol: a, n.as_symbol: b}) for a, b in [(0, 1), (1, 0), (1, 5)]] == [0, 0, 5]
    assert symint.broadcast(sym(2), sym(3)) is None


def test_a_large_expression_leaves_its_interval():
    total = sum((SymInt.symbol(f"s{index}", 1, 2) for index in range(150)), sym(0))
    assert (total.expression, total.min, total.max) == (None, 150, 300)


def test_facts_explain_the_sum_by_its_parts():
    total, past, seq = (SymInt.symbol(name) for name in ("total", "past", "seq"))
    facts = Facts()
    assert facts.learn(total, past + seq)
    assert facts.resolve(total - past).same_as(seq)
    assert facts.learn(symint.less_equal(3, seq), sym(1))
    assert facts.resolve(seq).min == 3


@pytest.mark.parametrize("text", ["[]", "[...]", "[2, ?, 1..8, 3.., seq, n:1..4]", '["a, b", "<é>":2..]'])
def test_shapes_read_back(text):
    assert repr(irc.PartialShape(repr(irc.PartialShape(text)))) == repr(irc.PartialShape(text))
    assert repr(irc.PartialShape(text)) == text


@pytest.mark.parametrize("text", ["[8..1]", "[-2]", "[1,,2]", "[1.5]", f"[{'1,' * 65}]"])
def test_bad_shapes_are_refused(text):
    with pytest.raises(irc.IrcError):
        irc.PartialShape(text)


def test_merge_broadcast_and_refine():
    shape = irc.PartialShape
    assert shape("[1..8, ?]").merge("[4..16, 3]") == shape("[4..8, 3]")
    assert shape("[1..3]").merge("[4]") is None and shape("[...]").merge([2]) == shape([2])
    assert shape("[1, 3]").broadcast_merge("[2..4, 1]") == shape("[2..4, 3]")
    assert shape("[2]").refines("[1..4]") and not shape("[1..4]").refines([2])


def test_a_shape_that_the_first_release_pickled_opens():
    stored = (
        "gASVxAAAAAAAAACMDmlyYy5jb3JlLnNoYXBllIwMUGFydGlhbFNoYXBllJOUKYGUTn2UKIwFX2RpbXOUjA9pcmMuY29yZS5z"
        "eW1pbnSUjAZTeW1JbnSUk5RLAksCjBNpcmMuY29yZS5leHByZXNzaW9ulIwKRXhwcmVzc2lvbpSTlH2UKUsCc4WUUpSHlFKU"
        "aAhLA0sDaAt9lClLA3OFlFKUh5RSlIaUjAhpc19uYW1lZJSIjAlpc19zdGF0aWOUiIwEcmFua5RLAnWGlGIu"
    )
    shape = pickle.loads(base64.b64decode(stored))
    assert shape.to_shape() == (2, 3) and shape in {PartialShape([2, 3])}
