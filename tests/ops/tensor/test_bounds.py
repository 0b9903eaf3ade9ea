"""Each op's rule for bounds and shapes, against its kernel at every size."""

import itertools

import numpy as np
import pytest

import irc
from irc import ops
from irc.core.evaluator import evaluate_outputs


def real(value):
    return ops.Convert(value, irc.f32)


def whole(value):
    return ops.Convert(value, irc.i64)


def counted(n):
    return ops.Range(0, n, 1, irc.i64)


# Each takes a tensor [m, n], its shape, and the vector [m - 3, 2 - n], whose elements change sign.
CASES = {
    "arithmetic": lambda x, s, v: -(s * v) + abs(v) - ops.Sign(v) + ops.Relu(v),
    "division": lambda x, s, v: ops.Concat(
        [ops.Divide(v, d, pythondiv=p) for d in (2, -3, s + 1) for p in (0, 1)], 0
    ),
    "modulo": lambda x, s, v: ops.Concat(
        [kind(v, d) for d in (3, -2, s + 1) for kind in (ops.Mod, ops.FloorMod)], 0
    ),
    "power": lambda x, s, v: v**2 + v**3 + (s + 1) ** ops.Minimum(s, 3),
    "limits": lambda x, s, v: ops.Maximum(v, -1) + ops.Minimum(v, s) + ops.Clamp(v, -1.5, 0.5),
    "comparison": lambda x, s, v: (v < 0) ^ (v >= s) | ~ops.Equal(v, 1) & ops.NotEqual(s, 2) & (v > -2),
    "select": lambda x, s, v: ops.Select(v <= 0, s, v),
    "narrowing": lambda x, s, v: whole(ops.Convert(v * 70, irc.i8)) + whole(ops.Convert(v, irc.u8)),
    "boolean": lambda x, s, v: whole(ops.Convert(v, irc.boolean)),
    "floor_of_floats": lambda x, s, v: whole(ops.Floor(real(v) * 1.5 / 7.0)),
    "ceiling_of_floats": lambda x, s, v: whole(ops.Ceiling(real(v) / -3.0) + 0.5),
    "inexact_floats": lambda x, s, v: whole(real(s) * 0.1 * 10.0 - ops.Sqrt(real(s)) / (real(s) + 1.0)),
    "rounded_twice": lambda x, s, v: whole(real(s) / 49.0 * 49.0),
    "moved_floats": lambda x, s, v: whole(ops.Concat([real(v)[::-1], np.float32([2.5])], 0)[1:]),
    "reductions": lambda x, s, v: (
        ops.ReduceSum(v, 0) + ops.ReduceProd(v, 0) * ops.ReduceMax(v, 0) - ops.ReduceMin(v, 0)
    ),
    "logic_reductions": lambda x, s, v: ops.ReduceLogicalAnd(v < 1, 0) ^ ops.ReduceLogicalOr(v < 0, 0),
    "range": lambda x, s, v: ops.Range(v[0], v[1], 2, irc.i64),
    "backward_range": lambda x, s, v: ops.Range(s[0], v[1], -2, irc.i64),
    "sum_of_range": lambda x, s, v: ops.ReduceSum(counted(s[0]) - 1, 0),
    "gather": lambda x, s, v: ops.Gather(v, [1, -2, 1], 0) + ops.Gather(np.arange(9) * 2, s[0], 0),
    "scatter": lambda x, s, v: ops.ScatterNDUpdate(ops.Concat([s, v], 0), [[3], [0]], v * 2),
    "padded_values": lambda x, s, v: ops.Pad(ops.Tile(v, [2]), [1], [-1]),
    "slice": lambda x, s, v: ops.Slice(x, v, s - 1, [1, 2]),
    "backward_slice": lambda x, s, v: ops.Slice(x, v, -s - 1, [-1, -2]),
    "slice_to_the_ends": lambda x, s, v: x[-3:, ::-1][1:-1, :2],
    "pad": lambda x, s, v: ops.Pad(x, v, [1, 0]),
    "reshape": lambda x, s, v: ops.Reshape(x, [0, -1, 1], special_zero=True),
    "reshape_with_zeros": lambda x, s, v: ops.Reshape(x, s[::-1], special_zero=True),
    "broadcast": lambda x, s, v: ops.Broadcast(x, s[::-1], mode="bidirectional"),
    "split": lambda x, s, v: ops.VariadicSplit(x, 0, [2, -1]).output(1),
}


def contains(number, value, sizes):
    is_known = number.expression is not None and number.symbols <= sizes.keys()
    return number.contains(value) and (not is_known or number.evaluate(sizes) == value)


@pytest.mark.parametrize("ranges", ["[m:0..6, n:0..5]", "[m:0..900, n:0..900]", "[m, n]"])
@pytest.mark.parametrize("case", CASES)
def test_inference_holds_at_every_size(case, ranges):
    x = ops.Parameter(irc.f32, ranges)
    shape = ops.ShapeOf(x).output()
    value = CASES[case](x, shape, shape * [1, -1] + [-3, 2]).output()
    lower, upper, runs = value.node.evaluate_lower(), value.node.evaluate_upper(), 0
    for point in itertools.product(range(7), range(6)):
        try:
            [array] = evaluate_outputs([value], {x.output(): np.zeros(point, np.float32)})
        except irc.IrcError:
            continue
        runs += 1
        sizes = {size.as_symbol: n for size, n in zip(x.shape, point, strict=True)}
        assert all(contains(*pair, sizes) for pair in zip(value.partial_shape, array.shape, strict=True))
        if value.element_type.is_integral:
            elements = value.elements()
            known = [value.bounds()] * array.size if elements is None else elements.flat
            assert all(contains(number, int(n), sizes) for number, n in zip(known, array.flat, strict=True))
        if lower is not None:
            assert (lower[value.index].data <= array).all() and (array <= upper[value.index].data).all()
    assert runs >= 6


def test_an_edit_reaches_through_floats():
    x = ops.Parameter(irc.f32, "[n:2..4]")
    scaled = real(ops.ShapeOf(x)) * 2.0
    result = whole(ops.Floor(scaled))
    function = irc.Function([result], [x])
    function.replace(scaled.node.inputs[1], 3.0)
    assert result.evaluate_upper()[0].data.tolist() == [12]
