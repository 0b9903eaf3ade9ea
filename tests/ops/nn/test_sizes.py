"""Symbolic output sizes, against counts made by enumeration and against the kernels."""

import itertools
import math

import numpy as np
import pytest

from irc import ops

SIZES = range(26)


def symbolic_size(make, spec="n"):
    """The last size of an op's result, as a function of the input's."""
    x = ops.Parameter("f32", f"[1, 1, {spec}]").output()
    size, symbol = make(x).output(0).partial_shape[-1], x.partial_shape[-1].as_symbol

    def at(n):
        value = size.evaluate({symbol: n})
        assert size.contains(value)
        return value

    return at


def computed_size(make, n):
    node = make(np.ones((1, 1, n), np.float32))
    return node.run([source.constant for source in node.inputs])[0].shape[-1]


def count_windows(n, extent, stride, before, after, rounding):
    total, count = before + n + after, 0
    while count * stride + extent <= total:
        count += 1
    if rounding != "floor" and (count - 1) * stride + extent < total:
        count += 1
    return count - (rounding == "ceil_torch" and (count - 1) * stride >= before + n)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "ceil_torch"])
def test_windows(rounding):
    for taps, stride, dilation, before, after in itertools.product(
        (1, 3), (1, 2, 5), (1, 2), (0, 2), (0, 1, 4)
    ):
        attributes = {
            "kernel": [taps],
            "strides": [stride],
            "dilations": [dilation],
            "rounding_type": rounding,
        }

        def make(x, attributes=attributes | {"pads_begin": [before], "pads_end": [after]}):
            return ops.AvgPool(x, **attributes)

        at, extent = symbolic_size(make), (taps - 1) * dilation + 1
        for n in SIZES[max(extent - before - after, 1) :]:
            assert at(n) == count_windows(n, extent, stride, before, after, rounding)
        assert at(9) == computed_size(make, 9)


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_same_padding_covers_the_input(stride):
    x = ops.Parameter("f32", "[1, 1, n]").output()
    [sweep] = ops.MaxPool(x, kernel=[2], strides=[stride], auto_pad="same_upper").sweeps()
    for n in SIZES[1:]:
        sizes = {x.partial_shape[2].as_symbol: n}
        count, before, after = (size.evaluate(sizes) for size in (sweep.count, sweep.before, sweep.after))
        assert count == math.ceil(n / stride)
        assert before + after == max((count - 1) * stride + 2 - n, 0)
        assert after - before in (0, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: ops.Convolution(
            x, np.ones((2, 1, 3), np.float32), strides=[2], pads_end=[3], dilations=[2]
        ),
        lambda x: ops.ConvolutionBackpropData(
            x, np.ones((1, 2, 4), np.float32), strides=[3], pads_begin=[2], output_padding=[1]
        ),
        *[
            lambda x, scale=scale: ops.Interpolate(x, [scale], [2], shape_calculation_mode="scales")
            for scale in (3.0, 0.25, 1.5)
        ],
    ],
)
def test_expression_is_the_computed_size(make):
    at = symbolic_size(make, "n:2..")
    assert [at(n) for n in SIZES[2:]] == [computed_size(make, n) for n in SIZES[2:]]


def test_an_inexact_scale_gives_only_bounds():
    def make(x):
        return ops.Interpolate(x, [0.7], [2], shape_calculation_mode="scales")

    size = make(ops.Parameter("f32", "[1, 1, n:3..10]")).output().partial_shape[2]
    assert (size.min, size.max) == (computed_size(make, 3), computed_size(make, 10)) == (2, 7)
    assert not any(symbol.name for symbol in size.symbols)


def test_halving_and_doubling_is_provably_the_identity():
    x = ops.Tile(ops.Parameter("f32", "[1, 1, n]"), [2]).output()
    halved = ops.Convolution(x, np.ones((1, 1, 3), np.float32), strides=[2], pads_begin=[1], pads_end=[1])
    doubled = ops.Interpolate(halved, [1.0, 1.0, 2.0], shape_calculation_mode="scales")
    assert doubled.output().partial_shape.same_as(x.partial_shape)
    assert ops.Interpolate(halved, ops.ShapeOf(x)).output().partial_shape.same_as(x.partial_shape)
