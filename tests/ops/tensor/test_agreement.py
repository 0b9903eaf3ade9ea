"""Cases at the edge of an op's domain, where its kernel and its inference must still agree."""

import numpy as np
import pytest

import irc
from irc import ops


def run(value, parameters, *arrays, level=0):
    function = irc.Function([value], parameters)
    irc.optimize(function, level)
    return irc.compile(function, "interpreter")(list(arrays))[0]


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize(
    "overflowing",
    [
        lambda x: ops.ReduceSum(ops.Relu(x), [0]),
        lambda x: ops.Relu(x) * ops.ShapeOf(x),
        lambda x: ops.Relu(ops.Gather(x, [0], 0)) * ops.ShapeOf(x),
    ],
)
def test_data_that_overflows_is_not_taken_for_a_size(overflowing, level):
    x = ops.Parameter(irc.i64, ["n"])
    assert not run(ops.Relu(overflowing(x)), [x], np.array([2**62, 2**62]), level=level).any()


@pytest.mark.parametrize("level", [0, 1])
def test_the_first_squeeze_keeps_the_rank_that_it_inferred(level):
    x = ops.Parameter(irc.f32, ["n", 2])
    with pytest.raises(irc.IrcError, match="squeeze"):
        run(irc.opset(1).Squeeze(x, [0]), [x], np.zeros((3, 2), np.float32), level=level)


def test_an_empty_tensor_is_not_repeated_a_negative_number_of_times():
    x, repeats = ops.Parameter(irc.f32, [0]), ops.Parameter(irc.i64, [1])
    with pytest.raises(irc.IrcError, match="negative"):
        run(ops.Tile(x, repeats), [x, repeats], np.zeros(0, np.float32), np.array([-1]))


@pytest.mark.parametrize("level", [0, 1])
def test_a_size_that_wrapped_around_as_u64_is_negative_as_i64(level):
    x = ops.Parameter(irc.f32, ["n"])
    signed = ops.Convert(ops.Convert(ops.ShapeOf(x) - 2, irc.u64), irc.i64)
    assert run(ops.Relu(signed), [x], np.zeros(1, np.float32), level=level) == [0]


def test_the_length_of_a_shape_may_be_learned_while_the_rank_is_unknown():
    x = ops.Parameter(irc.f32, None)
    assert run(ops.Reshape(ops.ShapeOf(x), [2]), [x], np.zeros((3, 4), np.float32)).tolist() == [3, 4]


@pytest.mark.parametrize("kind", [ops.DepthToSpace, ops.SpaceToDepth])
def test_blocks_must_divide_an_empty_tensor_too(kind):
    x = ops.Parameter(irc.f32, "[?, ?, ?, ?]")
    with pytest.raises(irc.IrcError, match="does not divide"):
        run(kind(x, "blocks_first", 2), [x], np.zeros((0, 1, 1, 8), np.float32))
