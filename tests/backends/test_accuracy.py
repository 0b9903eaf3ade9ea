"""Both backends keep exact results exact and long sums accurate. The truth is f64 or integer arithmetic."""

import math
from fractions import Fraction

import numpy as np
import onnx.parser
import pytest

import irc
from irc import ops
from irc.formats.onnx.reader import from_proto
from irc.passes.rounding import tolerates_noise

both = pytest.mark.parametrize("backend", ["interpreter", "cpu"])
LEARNED = np.random.default_rng(0).normal(0, 0.1, (16, 16, 3, 3)).astype(np.float32)
BIAS = LEARNED[:, :1, 0, :1]


def run(backend, build, *arrays):
    inputs = [ops.Parameter(irc.f32, array.shape) for array in arrays]
    return irc.compile(irc.Function([build(*inputs)], inputs), backend=backend)(list(arrays))[0]


def conv(x, weights=LEARNED):
    return ops.Convolution(x, weights, strides=(1, 1), pads_begin=(1, 1), pads_end=(1, 1), dilations=(1, 1))


@pytest.mark.parametrize(
    ("after", "tolerates"),
    [
        (lambda y: ops.Sigmoid(y + BIAS), True),
        (lambda y: ops.Log(conv(ops.Relu(y)) + BIAS), True),
        (lambda y: y / 3, True),
        (lambda y: 3 / (y + 1e-8), False),
        (lambda y: ops.Equal(conv(ops.Relu(y)), 0), False),
        (lambda y: ops.Sqrt(ops.Relu(y)), False),
        (lambda y: ops.Convert(y * 255, irc.i32), False),
    ],
)
def test_noise_is_judged_by_its_users(after, tolerates):
    x = ops.Parameter(irc.f32, [1, 16, 24, 24])
    function = irc.Function([after(y := conv(x))], [x])
    assert y.function is function
    assert tolerates_noise(y, LEARNED) == tolerates


def test_counts_and_holes_stay_exact():
    x = np.zeros((1, 16, 24, 24), np.float32)
    x[..., 9:12, 9:12] = np.random.default_rng(0).integers(1, 9, (16, 3, 3))
    for build in (lambda x: conv(x, np.ones_like(LEARNED)), lambda x: ops.Equal(conv(x), 0)):
        assert np.array_equal(run("cpu", build, x), run("interpreter", build, x))


COUNT = 1 << 18
TENTHS = np.full((COUNT, 2), 0.1, np.float32)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: ops.MatMul(x, x, True), COUNT / 100),
        (lambda x: ops.MatMul(x, TENTHS, True), COUNT / 100),
        (lambda x: ops.ReduceMean(x, [0]), 0.1),
        (lambda x: ops.AvgPool(ops.Reshape(x, [1, 2, COUNT]), kernel=(COUNT,)), 0.1),
    ],
)
def test_long_sums_do_not_drift(build, expected):
    np.testing.assert_allclose(run("cpu", build, TENTHS), expected, 1e-5)


@both
def test_long_softmax(backend):
    x = TENTHS.copy()
    x[0] = 1
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(
        run(backend, lambda x: ops.Softmax(x, axis=0), x), powers / powers.sum(0), 1e-5
    )


@both
def test_equal_values_normalize_to_zero(backend):
    x = np.repeat(np.float32([[0.1], [0.7], [1234.567]]), 768, 1)
    assert not run(
        backend, lambda x: ops.LayerNormalization(x, np.ones(768, np.float32), epsilon=1e-12), x
    ).any()


@both
@pytest.mark.parametrize(
    ("coordinates", "mode", "pick"),
    [
        ("half_pixel", "round_prefer_floor", lambda i, step: math.ceil((2 * i + 1) * step / 2 - 1)),
        ("half_pixel", "round_prefer_ceil", lambda i, step: math.floor((2 * i + 1) * step / 2)),
        ("asymmetric", "floor", lambda i, step: math.floor(i * step)),
    ],
)
def test_resize_breaks_ties_exactly(backend, coordinates, mode, pick):
    x, like = ops.Parameter(irc.f32, "[n]"), ops.Parameter(irc.f32, "[m]")
    y = ops.Interpolate(x, ops.ShapeOf(like), coordinate_transformation_mode=coordinates, nearest_mode=mode)
    resize = irc.compile(irc.Function([y], [x, like]), backend=backend)
    for size in (2, 6, 14, 20):
        for count in range(1, 48):
            [got] = resize([np.arange(size, dtype=np.float32), np.zeros(count, np.float32)])
            assert got.tolist() == [min(pick(i, Fraction(size, count)), size - 1) for i in range(count)]


def run_onnx(backend, text, *arrays):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 19]> g {text}')
    return irc.compile(from_proto(model), backend=backend)(list(arrays))[0].tolist()


@both
def test_a_crop_to_the_same_size_crops(backend):
    text = """(float[3] x) => (float[3] y) <float[2] roi = {0, 0.5}, int64[1] size = {3}>
    { y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, roi, "", size) }"""
    assert run_onnx(backend, text, np.float32([0, 2, 4])) == [0, 1, 2]


@both
def test_half_gemm_is_scaled_before_it_is_rounded(backend):
    text = "(float16[1,1] a) => (float16[1,1] y) { y = Gemm<alpha=0.0009765625>(a, a) }"
    assert run_onnx(backend, text, np.float16([[512]])) == [[256]]
