"""Sizes that depend on data, which native code reads back, and the scans behind them."""

import itertools

import numpy as np
import pytest

import irc
from irc import ops
from tests.backends.cpu.checking import check, graph, weights


def agree(build, feeds):
    """Natively, for each feed, the interpreter's results or a refusal where it refuses."""
    function = graph(build)
    run, reference, valid = irc.compile(function), irc.compile(function, "interpreter"), None
    for feed in feeds:
        try:
            expected = reference(feed)
        except irc.IrcError:
            with pytest.raises(irc.IrcError):
                run(feed)
            continue
        for got, wanted in zip(run(valid := feed), expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True, err_msg=str(feed[1:]))
    assert not [row.fallback for row in run.profile(valid).rows if row.fallback]


def test_nonzero_and_a_range_of_its_count():
    def build(x="f32[n, m]"):
        picked = ops.GatherND(x, ops.Transpose(ops.NonZero(x > 0), [1, 0]))
        count = ops.ReduceSum(ops.Convert(x > 1, irc.i64), [0, 1])
        return [ops.Exp(picked) * ops.ReduceMax(x, [0, 1]), ops.Range(0, count, 1, irc.i64) + 1]

    check(build)
    check(lambda x="i32[]", y="boolean[1, 1]": [ops.NonZero(x), ops.NonZero(y, irc.i32)])


@pytest.mark.parametrize(
    ("axis", "exclusive", "reverse"), list(itertools.product([0, 1, 2], *[[False, True]] * 2))
)
def test_running_sums(axis, exclusive, reverse):
    check(lambda x="f32[n, 1, m]": ops.CumSum(x * 2, axis, exclusive, reverse))


@pytest.mark.parametrize("special_zero", [False, True])
def test_every_small_target_of_a_reshape(special_zero):
    arrays = [weights(2, 3), weights(0, 2), weights(4, 1)]
    targets = list(itertools.product(range(-2, 5), repeat=2))
    agree(
        lambda x="f32[n, m]", shape="i64[2]": -ops.Reshape(x, shape, special_zero),
        [[x, np.array(target)] for x in arrays for target in targets],
    )


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_every_small_window_of_a_slice(step):
    ends = [*range(-6, 7), -(2**63), 2**63 - 1]
    agree(
        lambda x="f32[n]", start="i64[1]", stop="i64[1]": ops.Slice(x, start, stop, [step]),
        [[weights(size), [start], [stop]] for size in (0, 4) for start in ends for stop in ends],
    )


def test_growing_and_splitting_by_amounts_that_are_fed():
    feeds = [[weights(2, 1), np.array(pair)] for pair in itertools.product(range(-1, 4), repeat=2)]
    agree(lambda x="f32[n, m]", a="i64[2]": ops.Tile(x, a), feeds)
    agree(lambda x="f32[n, m]", a="i64[2]": ops.Broadcast(x, a), feeds)
    agree(lambda x="f32[n, m]", a="i64[2]": ops.Broadcast(x, a, mode="bidirectional"), feeds)
    agree(lambda x="f32[n, m]", a="i64[2]": ops.Pad(x, a, [1, 0]), feeds)
    agree(lambda x="f32[n, m]", a="i64[2]": ops.VariadicSplit(x, 0, a).outputs, feeds)


def test_ranges_with_ends_that_are_fed():
    whole = list(map(list, itertools.product([-3, 0, 4], [-2, 0, 7], [-2, 0, 1, 3])))
    agree(lambda a="i64[]", b="i64[]", c="i64[]": ops.Range(a, b, c, irc.i64), whole)
    real = [*whole, [0, 1, 0.25], [0, np.inf, 1], [np.nan, 1, 1]]
    agree(lambda a="f32[]", b="f32[]", c="f32[]": ops.Range(a, b, c, irc.f32), real)


def test_random_numbers_are_native_fresh_and_well_spread():
    def build(shape="i64[1]"):
        uniform = ops.RandomUniform(shape, np.float32(2), np.float32(4), irc.f32)
        return [ops.RandomNormal(shape, irc.f32, 1.0, 3.0), uniform, ops.RandomUniform(shape, -1, 3, irc.i64)]

    run, count = irc.compile(graph(build)), 200_000
    (normal, uniform, whole), again = run([[count]]), run([[count]])
    assert not any(row.fallback for row in run.profile([[1]]).rows)
    # Each bound is eight standard errors or more.
    assert abs(normal.mean() - 1) < 0.06 and abs(normal.std() - 3) < 0.04
    assert abs((abs(normal - 1) < 3).mean() - 0.6827) < 0.01
    assert uniform.min() >= 2 and uniform.max() <= 4 and abs(uniform.mean() - 3) < 0.011
    assert np.abs(np.bincount(whole + 1) / count - 0.25).max() < 0.008
    correlations = np.corrcoef([normal[1:], normal[:-1], uniform[1:], again[0][1:]])
    assert np.abs(correlations - np.eye(4)).max() < 0.02
