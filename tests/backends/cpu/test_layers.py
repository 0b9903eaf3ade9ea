"""Lowering onto the tuned kernels: layouts, views, epilogues and sizes."""

import numpy as np
import pytest

import irc
from irc import ops
from tests.backends.cpu.checking import SIZES, check, feed_for, graph, weights

IMAGES = [
    {"n": 2, "h": 9, "w": 14},
    {"n": 1, "h": 33, "w": 30},
    {"n": 0, "h": 5, "w": 5},
    {"n": 1, "h": 1, "w": 1},
]
SAME = {"pads_begin": (1, 1), "pads_end": (1, 1)}


def kernels(rows):
    return [row.kernel for row in rows]


def conv(x, outputs, taps=3, **attributes):
    filters = weights(outputs, int(x.partial_shape[1]), *[taps] * (x.rank - 2))
    return ops.Convolution(x, filters, **attributes) + weights(1, outputs, *[1] * (x.rank - 2))


def heads(x):
    return ops.Transpose(ops.Reshape(x, [0, 0, 3, 8], True), [0, 2, 1, 3])


def lstm(x, h, c, **attributes):
    shape, count = ops.ShapeOf(x), int(h.partial_shape[1])
    lengths = ops.Broadcast(ops.Gather(shape, 1, 0), ops.Gather(shape, [0], 0))
    trained = weights(count, 80, 7), weights(count, 80, 20), weights(count, 80)
    return ops.LSTMSequence(x, h, c, lengths, *trained, hidden_size=20, **attributes).outputs


def integer_product(x, zero_point):
    levels, scale, zero = ops.DynamicQuantizeLinear(x).outputs
    matrix = (weights(40, 70) * 100).astype(np.int8)
    sums = ops.MatMulInteger(levels, matrix, zero, np.int8(zero_point))
    return ops.Relu(ops.Convert(sums, irc.f32) * (scale * weights(70)) + weights(70, seed=1))


PRODUCTS = {
    "weights": lambda x="f32[n, m, 19]": ops.Gelu(x @ weights(19, 70) + weights(70)),
    "transposed": lambda x="f32[19, m]": ops.MatMul(x, weights(5, 19), True, True),
    "vectors": lambda x="f32[19]", y="f32[m, 19]": [x @ weights(19, 3), y @ weights(19) + 1.25, y @ x],
    "strided rows": lambda x="f32[m, 30]": ops.Slice(x, [3], [22], [1], [1]) @ weights(19, 8),
    "joined": lambda x="f32[m, 9]": ops.Concat([ops.Relu(x @ weights(9, 20)), x], axis=1),
    "result used twice": lambda x="f32[m, 9]": [(y := x @ weights(9, 9)), y + x],
    "transposed sum": lambda x="f32[9, 9]": (y := x @ weights(9, 9)) + ops.Transpose(y, [1, 0]),
    "by row": lambda x="f32[m, 9]", s="f32[m, 1]": (x @ weights(9, 17)) * s,
    "batches": lambda a="f32[n, 1, m, k]", b="f32[3, k, m]": [a @ b, ops.MatMul(b, a, True, True)],
    "deep batches": lambda a="f32[2, n, 1, 4, k]", b="f32[n, 3, k, m]": a @ b,
    "empty depth": lambda a="f32[m, n]", b="f32[n, k]": a @ b,
    "half": lambda x="f16[m, 9]": (
        ops.Convert(x, irc.f32) @ ops.Convert(weights(9, 9).astype(np.float16), irc.f32)
    ),
    "signed bytes": lambda x="i8[m, 21]": ops.MatMulInteger(
        x, (weights(21, 9) * 99).astype(np.int8), np.int8(-2)
    ),
    "quantized": lambda x="f32[n, m, 40]": integer_product(x, 0),
    "quantized with an offset": lambda x="f32[m, 40]": integer_product(x, 3),
    "attention": lambda q="f32[n, 2, k, 8]", v="f32[n, 1, m, 8]", mask="f32[n, 1, 1, m]": (
        ops.ScaledDotProductAttention(q, v, v * 2, mask)
    ),
    "causal": lambda q="f32[n, m, 20]": ops.ScaledDotProductAttention(
        q, q, q, scale=np.float32(0.1), causal=True
    ),
    "boolean mask": lambda q="f32[k, 8]", v="f32[m, 8]", mask="boolean[k, m]": ops.ScaledDotProductAttention(
        q, v, v, mask
    ),
    "lstm": lambda x="f32[n, k, 7]", h="f32[n, 1, 20]", c="f32[n, 1, 20]": lstm(x, h, c),
    "both ways": lambda x="f32[n, k, 7]", h="f32[n, 2, 20]": lstm(x, h, h * 2, direction="bidirectional"),
}

CONVOLUTIONS = {
    "padded": lambda x="f32[n, 3, h, w]": ops.Relu(conv(x, 20, **SAME)),
    "too small": lambda x="f32[n, 3, h, w]": conv(x, 4, taps=4),
    "same": lambda x="f32[n, 5, h, w]": conv(x, 1, strides=(2, 3), auto_pad="same_lower"),
    "one axis": lambda x="f32[n, 6, w]": (
        ops.PRelu(conv(x, 6, dilations=(3,), auto_pad="same_upper"), 0.1) + x
    ),
    "depthwise": lambda x="f32[n, 18, h, w]": ops.HSwish(
        ops.GroupConvolution(x, weights(18, 1, 1, 3, 3), **SAME)
    ),
    "groups": lambda x="f32[n, 6, h, w]": ops.GroupConvolution(x, weights(2, 5, 3, 1, 1)),
    "transposed": lambda x="f32[n, 6, h, w]": ops.ConvolutionBackpropData(
        x, weights(6, 7, 3, 3), strides=(2, 2), **SAME
    ),
    "transposed groups": lambda x="f32[n, 6, w]": ops.GroupConvolutionBackpropData(
        x, weights(2, 3, 5, 4), strides=(3,), output_padding=(1,)
    ),
    "pools": lambda x="f32[n, 19, h, w]": [
        ops.MaxPool(x, strides=(2, 2), kernel=(3, 3), **SAME).output(0),
        ops.AvgPool(x, strides=(2, 2), kernel=(3, 3), exclude_pad=False, rounding_type="ceil_torch", **SAME),
        ops.AvgPool(x, kernel=(2, 3), **SAME),
    ],
    "excitation": lambda x="f32[n, 3, h, w]": (
        (y := conv(x, 24, **SAME)) * ops.Sigmoid(conv(ops.ReduceMean(y, [2, 3], True).output(), 24, taps=1))
    ),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_match_the_interpreter(name, width):
    check(PRODUCTS[name], tolerance=2e-5)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_match_the_interpreter(name, width):
    check(CONVOLUTIONS[name], IMAGES, tolerance=2e-5)


def test_a_residual_block_changes_layout_only_at_its_ends():
    def block(x="f32[n, 3, h, w]"):
        stem = ops.Relu(conv(x, 32, **SAME)).output()
        summed = ops.Relu(conv(ops.Relu(conv(stem, 16, taps=1)).output(), 32, **SAME) + stem)
        return conv(ops.Concat([summed, conv(stem, 8, taps=1)], axis=1).output(), 8, taps=1)

    rows = check(block, IMAGES, tolerance=2e-5)
    assert [kernel in ("Loop", "Transposition") for kernel in kernels(rows)] == [True, *[False] * 5, True]


def test_attention_reads_and_writes_its_heads_in_place():
    def layer(x="f32[n, m, 24]"):
        parts = ops.Split(x @ weights(24, 72) + weights(72), 2, 3).outputs
        mixed = ops.Transpose(ops.ScaledDotProductAttention(*map(heads, parts)), [0, 2, 1, 3])
        return ops.Reshape(mixed, [0, 0, 24], True) @ weights(24, 24) + weights(24) + x

    assert kernels(check(layer, tolerance=2e-5)) == ["Gemm", "Attention", "Gemm"]


def test_heads_that_share_keys_are_not_copied():
    def layer(q="f32[n, 6, k, 8]", v="f32[n, 2, m, 8]"):
        repeated = ops.Broadcast(ops.Unsqueeze(v, [2]), [1, 2, 3, 1, 8], mode="bidirectional")
        shared = ops.Reshape(repeated, [0, 6, -1, 8], True)
        return ops.Transpose(ops.ScaledDotProductAttention(q, shared, shared), [0, 2, 1, 3])

    assert "Loop" not in kernels(check(layer, tolerance=2e-5))
    decoding = [{"n": 2, "k": k, "m": m} for k, m in [(1, 700), (4, 33), (1, 31), (5, 700), (1, 0)]]
    assert kernels(check(layer, decoding, tolerance=2e-5)) == ["Attention", "AttentionMerge"]


@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("hidden", [None, -np.inf, np.finfo(np.float32).min])
def test_keys_outside_every_window_are_not_read(queries, hidden):
    def attend(q="f32[1, 2, n, 8]", v="f32[1, 2, m, 8]", seen="boolean[n, m]"):
        return ops.ScaledDotProductAttention(
            q, v, v, seen if hidden is None else ops.Select(seen, np.float32(0), hidden)
        )

    function = graph(attend)
    feed = feed_for(function, {"n": queries, "m": 400})
    feed["seen"] = np.tri(queries, 400, 200, dtype=bool) & ~np.tri(queries, 400, 150, dtype=bool)
    [expected] = irc.compile(function, "interpreter")(feed)
    feed["v"][:, :, :151] = feed["v"][:, :, 200 + queries :] = np.nan
    np.testing.assert_allclose(irc.compile(function)(feed)[0], expected, atol=1e-4)


def test_bf16_stays_within_its_error():
    check(lambda x="f32[m, 64]": x @ weights(64, 64), tolerance=1e-2, precision="bf16")


@pytest.mark.parametrize("queries", [2, 70])
def test_attention_that_zeroes_nan_weights(queries):
    def attend(q="f32[1, 2, n, 8]", v="f32[1, 2, m, 20]", mask="f32[n, m]"):
        return ops.ScaledDotProductAttention(q, v[..., :8], v, mask, zeroes_nan=True)

    function = graph(attend)
    feed = feed_for(function, {"n": queries, "m": 100})
    feed["mask"][0], feed["q"][0, 1, 1, 3], feed["v"][0, 0, 7, 19] = -np.inf, np.nan, np.inf
    run = irc.compile(function)
    [got], [expected] = run(feed), irc.compile(function, "interpreter")(feed)
    np.testing.assert_allclose(got, expected, atol=1e-4)
    assert not got[0, 1, :2].any() and "Attention" in kernels(run.profile(feed).rows)


@pytest.mark.parametrize(
    ("kind", "gates", "hidden", "attributes"),
    [
        (ops.RNNSequence, 1, 3, {"direction": "reverse"}),
        (ops.GRUSequence, 3, 35, {"direction": "bidirectional"}),
        (ops.GRUSequence, 3, 20, {"linear_before_reset": True}),
        (ops.LSTMSequence, 4, 70, {"direction": "bidirectional"}),
    ],
)
def test_recurrent_layers(kind, gates, hidden, attributes, width):
    count, rows = 1 + (attributes.get("direction") == "bidirectional"), gates * hidden
    bias = weights(count, rows + hidden * ("linear_before_reset" in attributes))

    def layer(x="f32[n, k, 7]", h=f"f32[n, {count}, {hidden}]"):
        sizes, states = ops.ShapeOf(x), [h, h * 2][: 1 + (gates == 4)]
        trained = weights(count, rows, 7), weights(count, rows, hidden) / 4, bias
        lengths = ops.Broadcast(sizes[1], sizes[:1])
        return kind(x, *states, lengths, *trained, hidden_size=hidden, **attributes).outputs

    rows_run = check(layer, [*SIZES, {"n": 2, "k": 0}], tolerance=2e-5)
    assert "Recurrence" in kernels(rows_run)


def test_a_transposing_copy_goes_by_squares(width):
    def copies(x="f32[k, n, m]", i="i32[n, m]"):
        return [ops.Transpose(x, [0, 2, 1]), ops.Concat([ops.Transpose(i[1:], [1, 0])] * 2, 1)]

    rows = check(copies, [*SIZES, {"n": 65, "m": 128, "k": 3}], tolerance=0)
    assert kernels(rows).count("Transposition") == 2


def test_shuffled_channels_stay_last_and_keep_their_sizes():
    def shuffled(x):
        plane = ops.Slice(ops.ShapeOf(x), [2], [4], [1])
        groups = ops.Reshape(x, ops.Concat([[1, 2, 10], plane], 0), True)
        return ops.Reshape(ops.Transpose(groups, [0, 2, 1, 3, 4]), ops.Concat([[1, 20], plane], 0), True)

    def build(x="f32[1, 3, h, w]"):
        x = conv(x, 20, strides=(2, 2), **SAME)
        for _ in range(4):
            kept, changed = ops.Split(shuffled(x), 1, 2).outputs
            x = ops.Concat([kept, conv(changed, 10, 1)], 1).output()
        return ops.ReduceMean(conv(x, 8, strides=(2, 2), **SAME), [2, 3])

    assert "Transposition" not in kernels(check(build, IMAGES))
