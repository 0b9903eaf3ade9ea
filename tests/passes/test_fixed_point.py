"""A fixed point that is not reached says so."""

import warnings

import pytest

import irc
from irc import ops
from irc.passes import FixedPoint, Manager, Pass
from irc.rewrite import match, rule


@rule(match(ops.Sin, "x"))
def to_cosine(x):
    return ops.Cos(x)


@rule(match(ops.Cos, "x"))
def to_sine(x):
    return ops.Sin(x)


def applying(*rules):
    return type("Applying", (Pass,), {"rules": rules})()


def sine():
    x = ops.Parameter(irc.f32, [2])
    return irc.Function([ops.Sin(x)], [x])


def test_passes_that_undo_each_other_are_named_once():
    inner = FixedPoint([applying(to_cosine), applying(to_sine)], max_rounds=2)
    with pytest.warns(RuntimeWarning, match="in 3 rounds: to_cosine, to_sine still fired") as caught:
        Manager([FixedPoint([inner], max_rounds=3)]).run(sine())
    assert len(caught) == 1


def test_a_fixed_point_that_an_outer_round_reaches_is_no_fault():
    with warnings.catch_warnings(action="error"):
        report = Manager([FixedPoint([FixedPoint([applying(to_cosine)], max_rounds=1)])]).run(sine())
    assert report.after == {"Cos": 1}
