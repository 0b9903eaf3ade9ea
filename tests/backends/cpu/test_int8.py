"""Models on bytes. Powers of two as scales make floats exact, so the interpreter agrees to the bit."""

import numpy as np
import pytest

import irc
from irc import ops
from tests.backends.cpu.checking import SIZES, check, feed_for, graph, weights

ZERO = np.uint8(101)


def rounded(x, zero=ZERO, scale=1 / 16):
    return ops.DequantizeLinear(ops.QuantizeLinear(x, np.float32(scale), zero), np.float32(scale), zero)


def faked(x, below=101, levels=256, scale=1 / 16):
    limits = np.float32(-below * scale), np.float32((levels - 1 - below) * scale)
    return ops.FakeQuantize(x, *limits, *limits, levels)


def stored(*shape, axis=0, dtype=np.int8, is_symmetric=True):
    rng, limits = np.random.default_rng(shape), np.iinfo(dtype)
    codes, zeros = (rng.integers(limits.min, limits.max + 1, s).astype(dtype) for s in (shape, shape[axis]))
    scales = np.float32(2.0 ** rng.integers(-10, -7, shape[axis]))
    return ops.DequantizeLinear(codes, scales, zeros * (not is_symmetric), axis)


def bias(channels, rank=4):
    integers = np.random.default_rng(channels).integers(-900, 900, (channels, *[1] * (rank - 2)), np.int32)
    return ops.DequantizeLinear(integers, np.float32(1 / 1024))


def padded(kind, x, filters, **attributes):
    return kind(x, filters, pads_begin=[1, 1], pads_end=[1, 2], **attributes)


def residual_block(x):
    x = rounded(x)
    main = rounded(ops.Relu(padded(ops.Convolution, x, stored(20, 5, 3, 4)) + bias(20)), np.uint8(0))
    main = rounded(ops.Convolution(main, stored(70, 20, 1, 1)) + bias(70), np.int8(-3))
    side = rounded(ops.Convolution(x, stored(70, 5, 1, 1, dtype=np.uint8, is_symmetric=False)))
    return ops.Transpose(ops.QuantizeLinear(main + side, np.float32(1 / 8), np.int8(5)), [0, 2, 3, 1])


def attention(x):
    def heads(seed):
        y = rounded(rounded(x) @ stored(9, 12 + seed, axis=1) + bias(12 + seed, 2))
        return ops.Transpose(ops.Reshape(y, [0, 0, 3, (12 + seed) // 3], special_zero=True), [0, 2, 1, 3])

    scores = rounded(ops.MatMul(heads(0), rounded(heads(0), np.int8(9)), False, True), scale=1)
    return scores @ heads(3)


def dynamic_product(a, b):
    (left, _, left_zero), (right, _, right_zero) = (ops.DynamicQuantizeLinear(x).outputs for x in (a, b))
    return ops.MatMulInteger(left, right, left_zero, right_zero)


def integer_convolution(x, zero):
    filters = np.random.default_rng(0).integers(-200, 50, (4, 3, 2, 2), np.int32)
    return padded(ops.Convolution, ops.Convert(x, irc.i32) - ops.Convert(zero, irc.i32), filters)


def grouped(*shape, **options):
    return ops.Reshape(stored(shape[0] * shape[1], *shape[2:], **options), list(shape))


BY_CHANNEL = np.arange(90, 110).reshape(20, 1, 1)
MODELS = {
    "residual block": lambda x="f32[n, 5, k, m]": residual_block(x),
    "depthwise": lambda x="f32[n, 20, k, m]": rounded(
        padded(ops.GroupConvolution, faked(x, BY_CHANNEL), grouped(20, 1, 1, 3, 3), strides=[2, 1]) + bias(20)
    ),
    "grouped": lambda x="f32[n, 6, k, m]": padded(ops.GroupConvolution, rounded(x), grouped(3, 5, 2, 2, 3)),
    "one axis": lambda x="f32[n, 6, m]": ops.Convolution(rounded(x, np.int8(0)), stored(9, 6, 1), [2]),
    "transposed": lambda x="f32[n, 6, k, m]": rounded(
        ops.ConvolutionBackpropData(rounded(x), stored(6, 7, 3, 2, axis=1), strides=[2, 2]) + bias(7)
    ),
    "fake weights": lambda x="f32[n, 9, k, m]": faked(
        ops.Convolution(faked(x, 3, 16), faked(weights(12, 9, 1, 1), 127, 255, 1 / 256))
    ),
    "attention": lambda x="f32[n, m, 9]": attention(x),
    "a vector": lambda x="f32[9]": ops.MatMul(rounded(x), stored(70, 9), False, True),
    "scales by row": lambda x="u8[7, 9]": (
        ops.DequantizeLinear(x, np.float32(2.0 ** np.arange(7)), axis=0) @ stored(9, 20, axis=1)
    ),
    "dynamic": lambda a="f32[n, 1, m, k]", b="f32[3, k, m]": dynamic_product(a, b),
    "integers": lambda x="i8[n, 3, k, m]", zero="i8[]": integer_convolution(x, zero),
}


@pytest.mark.parametrize("name", MODELS)
def test_products_take_bytes(name, width):
    kernels = [row.kernel for row in check(MODELS[name], tolerance=0) if row.flops]
    assert kernels
    assert all(kernel.startswith("Integer") for kernel in kernels), kernels


def test_only_bytes_lie_between_layers():
    listing = irc.compile(graph(MODELS["residual block"])).describe()
    assert "i32[" not in listing
    assert listing.count("f32[") == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda x="f32[n, 20, k, m]": ops.Convolution(faked(x, BY_CHANNEL), stored(4, 20, 1, 1)),
        lambda x="f32[n, 4, k, m]": ops.Convolution(rounded(x), stored(5, 4, 1, 1, axis=1)),
        lambda x="f32[m, 9]": rounded(x) @ stored(9, 20, axis=0),
        lambda x="f32[n, 4, k, m]": padded(ops.Convolution, faked(x, 100.5), stored(5, 4, 2, 2)),
    ],
)
def test_scales_that_vary_within_a_sum_leave_it_to_floats(build):
    check(build, SIZES[:1])


def test_sums_beyond_32_bits_do_not_wrap():
    depth, one = 40_000, np.float32(1)
    matrix = ops.DequantizeLinear(np.full((depth, 2), 255, np.uint8), one)
    function = graph(
        lambda x=f"u8[1, {depth}]": [
            (y := ops.DequantizeLinear(x, one)) @ matrix,
            ops.MatMul(y, y, False, True),
        ]
    )
    for output in irc.compile(function)({"x": np.full((1, depth), 255, np.uint8)}):
        np.testing.assert_allclose(output, depth * 255.0**2, rtol=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda x="f32[n, 70, k, m]": rounded(
            ops.MaxPool(rounded(x), kernel=[1, 2], pads_end=[0, 1]).output(0)
        ),
        lambda x="f32[n, 3, k, m]": ops.MaxPool(rounded(x), kernel=[1, 1], pads_end=[0, 1]).output(0),
        lambda x="i8[n, 3, k, m]": ops.MaxPool(x, kernel=[1, 1], pads_end=[0, 1]).output(0),
        lambda x="f32[n, 19, k, m]": ops.AvgPool(
            rounded(x), kernel=[3, 3], pads_begin=[1, 1], pads_end=[1, 2], exclude_pad=False
        ),
    ],
)
def test_pooling(build, width):
    check(build, tolerance=1e-6)


@pytest.mark.parametrize("zero", [np.uint8(3), np.int8(-128)])
def test_an_input_is_quantized_exactly(zero, width):
    scale = np.float32(0.0137)
    function = graph(lambda x="f32[m]": ops.QuantizeLinear(x, scale, zero))
    ties = np.arange(-300.5, 300, dtype=np.float32) * scale
    x = np.concatenate(
        [ties, np.nextafter(ties, 9), np.nextafter(ties, -9), np.float32([np.inf, -np.inf, 1e30])]
    )
    expected = (np.rint(x / scale) + zero).clip(np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max)
    np.testing.assert_array_equal(irc.compile(function)({"x": x})[0], expected)


def test_merged_scales_move_few_results_and_those_by_one_level():
    def build(x="f32[1, 40, 9, 9]"):
        x = rounded(x, scale=0.037)
        y = rounded(ops.Convolution(x, stored(40, 40, 1, 1)) * 0.3 + bias(40), scale=0.051)
        return ops.QuantizeLinear(ops.HSwish(y) / 0.7 - x, np.float32(0.11), np.uint8(90))

    function = graph(build)
    feed = feed_for(function, {})
    distance = abs(irc.compile(function)(feed)[0].astype(int) - irc.compile(function, "interpreter")(feed)[0])
    assert distance.max() <= 1
    assert distance.mean() < 0.002
