"""Each op, written in several opsets, gives in onnxruntime what irc's interpreter gives."""

import numpy as np
import onnx
import pytest

import irc
from irc import ops
from irc.core.element_type import f16, f32, i32, i64, u8
from irc.core.registry import find_op
from irc.core.shape import PartialShape
from irc.formats.onnx.writer import to_model
from tests.formats.onnx.written import assert_recorded_shapes_hold, op_types, run
from tests.oracles import assert_same, build, floats, integers, run_irc

OPSETS = 7, 9, 10, 11, 13, 18, 21, 24

X, IMAGE, ROWS = floats(2, 3, 4), floats(1, 4, 5, 6), floats(3, 4)
SPECIAL = np.array([np.nan, np.inf, -np.inf, -0.0, 0.5, -1.5, 2.5, 0.49999997], np.float32)
DIVIDENDS, DIVISORS = (
    np.array([7, -7, 7, -7, 0, -(2**31)], np.int32),
    np.array([2, 2, -2, -2, 3, 3], np.int32),
)
TRUTHS = integers(3, 4, low=0, high=2).astype(bool)
BYTES = integers(3, 4, low=-128, high=128, dtype=np.int8)
LENGTHS = np.array([3, 0], np.int32)


def const(*shape):
    return floats(*shape, seed=1).tolist()


def recurrent(gates, directions, states, extra=0):
    weights = const(directions, gates * 2, 4), const(directions, gates * 2, 2)
    first = [floats(2, directions, 2, seed=n) for n in range(states)]
    return [X, *first, LENGTHS, *weights, const(directions, (gates + extra) * 2)]


# The op, its inputs and attributes, and the first opset that can express it.
CASES = [
    (ops.Round, [SPECIAL], {"mode": "half_away_from_zero"}, 11),
    (ops.Floor, [DIVIDENDS], {}, 7),
    (ops.Relu, [DIVIDENDS.astype(np.int64)], {}, 9),
    (ops.Negative, [BYTES.view(np.uint8)], {}, 7),
    (ops.IsFinite, [SPECIAL], {}, 7),
    (ops.IsInf, [SPECIAL.astype(np.float16)], {"detect_negative": False}, 10),
    (ops.Clamp, [SPECIAL], {"min": 0, "max": np.inf}, 7),
    (ops.Clamp, [BYTES], {"min": -2.5, "max": 1000}, 9),
    (ops.Add, [BYTES, BYTES], {}, 7),
    (ops.Divide, [DIVIDENDS, DIVISORS], {}, 9),
    (ops.Divide, [DIVIDENDS, DIVISORS], {"pythondiv": False}, 7),
    (ops.Divide, [1.0, X], {}, 7),
    (ops.Mod, [DIVIDENDS, DIVISORS], {}, 7),
    (ops.FloorMod, [DIVIDENDS, DIVISORS], {}, 9),
    (ops.FloorMod, [X, floats(4)], {}, 10),
    (ops.Power, [DIVISORS, 3], {}, 7),
    (ops.Maximum, [DIVIDENDS.astype(np.int64) << 30, DIVISORS.astype(np.int64)], {}, 9),
    (ops.SquaredDifference, [X, ROWS], {}, 7),
    (ops.NotEqual, [SPECIAL, SPECIAL], {}, 9),
    (ops.NotEqual, [TRUTHS, TRUTHS[0]], {}, 7),
    (ops.LessEqual, [SPECIAL, SPECIAL[::-1].copy()], {}, 9),
    (ops.GreaterEqual, [DIVIDENDS, DIVISORS], {}, 9),
    (ops.Less, [TRUTHS, TRUTHS[0]], {}, 9),
    (ops.BitwiseXor, [TRUTHS, TRUTHS[0]], {}, 7),
    (ops.BitwiseAnd, [DIVIDENDS, DIVISORS], {}, 18),
    (ops.BitwiseLeftShift, [DIVIDENDS, 2], {}, 11),
    (ops.BitwiseRightShift, [DIVIDENDS, 2], {}, 11),
    (ops.Select, [TRUTHS[0], TRUTHS, ~TRUTHS], {}, 9),
    (ops.Convert, [X], {"destination_type": f16}, 7),
    (ops.ShapeOf, [X], {"output_type": i32}, 7),
    (find_op("ShapeOf", 0), [X], {}, 7),
    (ops.Reshape, [floats(2, 0), np.array([0, 5, 0])], {}, 9),
    (ops.Reshape, [X, np.array([4, 3, 2], np.int32)], {}, 9),
    (ops.Reshape, [floats(0, 3, 4), [0, -1]], {"special_zero": True}, 7),
    (ops.Squeeze, [floats(2, 1, 4), [-2]], {}, 7),
    (ops.Unsqueeze, [X, [-1, 0]], {}, 7),
    (ops.Unsqueeze, [X, np.array([1])], {}, 13),
    (ops.Transpose, [X, []], {}, 7),
    (ops.Broadcast, [1.5, np.array([2, 3])], {}, 9),
    (ops.Broadcast, [floats(3), [2, 3, 4], [1]], {"mode": "explicit"}, 9),
    (ops.Tile, [ROWS, [2]], {}, 7),
    (ops.Tile, [ROWS, [2, 1, 3]], {}, 7),
    (ops.Pad, [ROWS, [1, -1], [0, 2], 5.0], {}, 7),
    (ops.Pad, [BYTES, np.array([1, 0]), np.array([0, 2])], {"pad_mode": "edge"}, 11),
    (ops.Pad, [ROWS, [2, 0], [3, 4]], {"pad_mode": "symmetric"}, 11),
    (ops.Pad, [ROWS, [2, 0], [1, 3]], {"pad_mode": "wrap"}, 11),
    (ops.Range, [np.array(1, np.int32), np.array(9, np.int32), 3], {"output_type": u8}, 11),
    (ops.Concat, [[X, X]], {"axis": -1}, 7),
    (ops.Split, [X, -1], {"num_splits": 2}, 7),
    (ops.VariadicSplit, [X, 2, [1, -1]], {}, 11),
    (ops.VariadicSplit, [X, 2, np.array([-1, 1])], {}, 11),
    (ops.Slice, [X, [1], [2**62], [1], [-1]], {}, 7),
    (ops.Slice, [X, np.array([-1], np.int32), [-(2**62)], [-2], [2]], {}, 10),
    (ops.StridedSlice, [X, [0, 1], [2, 3], [1, 1]], {}, 7),
    (ops.Gather, [X, np.array([[2, 0]], np.uint8), -1], {}, 7),
    (ops.Gather, [X, integers(2, 5, low=-4, high=4), 2], {"batch_dims": 1}, 13),
    (ops.GatherElements, [ROWS, integers(2, 4, low=0, high=3)], {"axis": 0}, 11),
    (ops.GatherND, [X, np.array([[1, 2]], np.int32)], {}, 11),
    (ops.ScatterNDUpdate, [ROWS, [[1], [1]], floats(2, 4)], {"reduction": "sub"}, 18),
    (ops.ScatterUpdate, [X, [[2, 0]], floats(2, 1, 2, 4), 1], {}, 11),
    (ops.ScatterElementsUpdate, [ROWS, [[1, 0]], floats(1, 2), 1], {}, 9),
    (
        ops.ScatterElementsUpdate,
        [ROWS, [[1, 1]], floats(1, 2), 1],
        {"reduction": "max", "use_init_val": False},
        18,
    ),
    (ops.ReduceSum, [X, []], {}, 7),
    (ops.ReduceSum, [X, np.zeros(0, np.int64)], {}, 13),
    (ops.ReduceMean, [IMAGE, [2, -1]], {"keep_dims": True}, 7),
    (ops.ReduceMax, [BYTES, [1, -1]], {}, 7),
    (ops.ReduceL2, [X, np.array([1])], {}, 18),
    (ops.ReduceLogicalOr, [TRUTHS, [0]], {}, 7),
    (ops.ReduceLogicalAnd, [TRUTHS, [1]], {"keep_dims": True}, 7),
    (ops.TopK, [ROWS, 2], {"mode": "min", "sort": "index"}, 11),
    (find_op("TopK", 1), [ROWS, np.array(9)], {}, 11),
    (ops.NonZero, [TRUTHS], {"output_type": i32}, 9),
    (ops.Unique, [integers(9, low=0, high=4)], {"count_element_type": i32}, 11),
    (ops.CumSum, [BYTES, 1], {"reverse": True}, 11),
    (ops.OneHot, [np.array([-1, 2, 7]), 3, 1.0, 0.0], {"axis": 0}, 9),
    (ops.OneHot, [np.array([-1, 2]), 3, True, False], {"negative_indices_mode": "normalize"}, 9),
    (ops.Bucketize, [X, [-1.0, 0.0, 1.0]], {}, 11),
    (ops.SearchSorted, [np.sort(ROWS), ROWS], {"right_mode": True}, 7),
    (ops.ReverseSequence, [X, [4, 2, 1]], {"batch_axis": 1, "seq_axis": 2}, 10),
    (ops.DepthToSpace, [IMAGE], {"mode": "depth_first", "block_size": 2}, 9),
    (
        ops.EmbeddingBagOffsets,
        [ROWS, np.array([0, 2, 1, 1]), np.array([1, 1, 3]), 2],
        {"reduction": "mean"},
        18,
    ),
    (ops.SegmentMax, [ROWS, np.array([0, 2, 2])], {}, 18),
    (ops.MatMul, [ROWS, ROWS], {"transpose_a": True}, 7),
    (ops.MatMul, [X, const(5, 4)], {"transpose_b": True}, 7),
    (ops.MatMul, [BYTES, BYTES], {"transpose_b": True}, 9),
    (ops.Einsum, [[X, ROWS]], {"equation": "...Ij,kj->...kI"}, 9),
    (ops.Convolution, [IMAGE, const(2, 4, 2, 3)], {"strides": (2, 2), "auto_pad": "same_lower"}, 7),
    (ops.Convolution, [IMAGE, const(2, 4, 2, 2)], {"pads_begin": (-1, 1), "dilations": (1, 2)}, 7),
    (ops.GroupConvolution, [IMAGE, const(2, 3, 2, 3, 3)], {"auto_pad": "same_upper"}, 7),
    (ops.ConvolutionBackpropData, [X, const(3, 2, 3)], {"strides": (2,), "output_padding": (3,)}, 7),
    (ops.GroupConvolutionBackpropData, [X, const(3, 1, 2, 3)], {"pads_begin": (1,)}, 7),
    (ops.MaxPool, [IMAGE], {"kernel": (2, 3), "strides": (2, 2), "rounding_type": "ceil", "axis": 2}, 10),
    (find_op("MaxPool", 1), [IMAGE], {"kernel": (2, 2), "auto_pad": "same_upper"}, 7),
    (ops.AvgPool, [IMAGE], {"kernel": (3, 3), "pads_end": (1, 1), "exclude_pad": False}, 7),
    (ops.AdaptiveAvgPool, [IMAGE, [3, 4]], {}, 10),
    (ops.Gelu, [X], {}, 9),
    (ops.Gelu, [X], {"approximation_mode": "tanh"}, 7),
    (ops.Swish, [X, 0.5], {}, 7),
    (ops.HSwish, [X], {}, 7),
    (ops.HardSigmoid, [X, np.array(0.3, np.float32), 0.5], {}, 7),
    (ops.Mish, [X], {}, 7),
    (ops.Elu, [X.astype(np.float64)], {"alpha": 0.3}, 9),
    (ops.Selu, [X, 1.5, 0.5], {}, 7),
    (ops.PRelu, [X, 0.25], {}, 7),
    (ops.PRelu, [X, const(3)], {}, 9),
    (ops.Softmax, [X], {"axis": 1}, 7),
    (ops.LogSoftmax, [X], {"axis": -1}, 7),
    (ops.BatchNormInference, [X, const(3), const(3), const(3), [1.0, 2.0, 3.0]], {}, 7),
    (ops.GroupNormalization, [IMAGE, const(4), const(4)], {"num_groups": 4}, 7),
    (ops.GroupNormalization, [IMAGE, const(4), const(4)], {"num_groups": 2}, 9),
    (ops.MVN, [IMAGE, [2, 3]], {}, 7),
    (ops.MVN, [X, [1]], {"eps": 0.1, "eps_mode": "outside_sqrt"}, 7),
    (ops.LRN, [IMAGE, [1]], {"alpha": 0.5, "beta": 0.75, "bias": 2, "size": 3}, 7),
    (ops.NormalizeL2, [X, [1]], {"eps": 0.5}, 7),
    (ops.LayerNormalization, [X, const(4), const(3, 1)], {"axis": 1}, 7),
    (ops.RMSNormalization, [X, 1.0], {}, 7),
    (ops.ScaledDotProductAttention, [IMAGE, IMAGE, IMAGE], {"causal": True}, 11),
    (ops.ScaledDotProductAttention, [X, X, X, floats(3, 3), 1.0], {}, 7),
    (ops.QuantizeLinear, [X, [0.1, 0.2, 0.3]], {"output_type": irc.ElementType.of("i8")}, 11),
    (ops.DequantizeLinear, [BYTES, 0.5, BYTES[0, 0][...]], {}, 7),
    (ops.DynamicQuantizeLinear, [X], {}, 11),
    # Seven bits, since without VNNI onnxruntime saturates each pair of u8 x i8 products at 16 bits.
    (ops.MatMulInteger, [BYTES.view(np.uint8), BYTES.T >> 1], {}, 9),
    (ops.FakeQuantize, [X, -1.0, 1.0, 0.0, 4.0], {"levels": 5}, 11),
    (ops.Interpolate, [IMAGE, np.array([7, 3], np.int32), [3, 2]], {"mode": "linear"}, 11),
    (ops.Interpolate, [IMAGE, [3, 4], [2, 3]], {"mode": "bicubic_pillow", "pads_end": (0, 0, 1)}, 18),
    (
        ops.Interpolate,
        [IMAGE, [8, 4], [2, 3]],
        {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"},
        11,
    ),
    (
        ops.Interpolate,
        [IMAGE, [2.0], [3]],
        {
            "shape_calculation_mode": "scales",
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "simple",
        },
        7,
    ),
    (ops.LSTMSequence, recurrent(4, 2, 2), {"hidden_size": 2, "direction": "bidirectional"}, 9),
    (ops.GRUSequence, recurrent(3, 1, 1, extra=1), {"hidden_size": 2, "linear_before_reset": True}, 9),
    (
        ops.RNNSequence,
        recurrent(1, 1, 1),
        {"hidden_size": 2, "direction": "reverse", "activations": ("relu",)},
        9,
    ),
    (ops.GridSample, [IMAGE, floats(1, 2, 3, 2)], {"padding_mode": "border"}, 18),
    (
        ops.ROIAlign,
        [IMAGE, [[0.5, 1.0, 3.0, 4.0]], [0]],
        {"pooled_h": 2, "pooled_w": 2, "aligned_mode": "half_pixel"},
        18,
    ),
    (ops.NonMaxSuppression, [floats(1, 6, 4), floats(1, 2, 6), 3, 0.2], {"output_type": i32}, 11),
    (ops.ExtractImagePatches, [IMAGE], {"sizes": (2, 3), "strides": (2, 1), "auto_pad": "same_lower"}, 11),
    (ops.Col2Im, [floats(4, 4), [3, 3], [2, 2]], {}, 18),
    (ops.RDFT, [X, [1, 2]], {}, 18),
    (ops.IDFT, [floats(2, 3, 2), [1], [4]], {}, 18),
    (ops.STFT, [floats(12), floats(3), 4, 2], {"transpose_frames": True}, 18),
]


def function_of(kind, inputs, attributes, shape_of=lambda array: array.shape):
    node, feed = build(kind, inputs, attributes, shape_of)
    function = irc.Function(node.outputs, [source.node for source in feed])
    return function, {source.node.name: array for source, array in feed.items()}


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "since"),
    CASES,
    ids=[f"{row[0].__name__}-{n}" for n, row in enumerate(CASES)],
)
def test_op(kind, inputs, attributes, since):
    """From `since` on it is written; before, it is written or refused, and never wrong."""
    expected, seen = run_irc(kind, inputs, attributes), set()
    for shape_of in (
        lambda array: array.shape,
        lambda array: [None] * array.ndim if array.dtype.kind == "f" else array.shape,
    ):
        function, feed = function_of(kind, inputs, attributes, shape_of)
        for opset in OPSETS:
            try:
                model = to_model(function, opset=opset)
            except irc.UnsupportedError as error:
                assert opset < since, error
                assert kind.type_info.name in str(error)
                continue
            assert model.opset_import[0].version == opset
            onnx.checker.check_model(model, full_check=True)
            has_kernel = kind is not ops.ROIAlign or opset < 22
            if has_kernel and (key := model.graph.SerializeToString()) not in seen:
                seen.add(key)
                assert_same(run(model, feed), expected, rtol=1e-3, atol=1e-4)
        assert_recorded_shapes_hold(to_model(function), feed)


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "word"),
    [
        (ops.Inverse, [floats(2, 2)], {}, "no op like Inverse"),
        (ops.Transpose, [X, np.array([0, 2, 1])], {}, "constant for the order"),
        (ops.Convolution, [BYTES[None], [[[1], [2], [3]]]], {}, "convolution of i8"),
        (ops.ScatterElementsUpdate, [ROWS, [[1]], floats(1, 1), 1], {"reduction": "mean"}, "mean"),
        (
            ops.ROIPooling,
            [IMAGE, [[0.0] * 5]],
            {"pooled_h": 1, "pooled_w": 1, "method": "bilinear"},
            "bilinear",
        ),
        (ops.Convert, [X], {"destination_type": "f4e2m1"}, "f4e2m1 only from opset 23"),
        (ops.Exp, [X.astype(irc.ElementType.of("f8e5m2").dtype)], {}, "Exp does not take f8e5m2"),
    ],
)
def test_what_onnx_lacks_is_refused_by_name(kind, inputs, attributes, word):
    function, _ = function_of(kind, inputs, attributes | {"name": "culprit"})
    with pytest.raises(irc.UnsupportedError, match=f'node "culprit".*{word}'):
        to_model(function, opset=21)


@pytest.mark.parametrize("shape", [[4000], np.array([4000])], ids=["static", "dynamic"])
@pytest.mark.parametrize("kind", [f32, i64])
def test_uniform_numbers_fill_their_range(kind, shape):
    limits = [ops.Constant(end, kind) for end in (-2, 3)]
    function, feed = function_of(ops.RandomUniform, [shape, *limits], {"output_type": kind, "op_seed": 1})
    [drawn] = run(to_model(function), feed)
    assert drawn.dtype == kind.dtype
    assert np.histogram(drawn, range(-2, 4))[0] == pytest.approx([800] * 5, abs=120)


def test_equal_random_ops_stay_apart():
    first, second = (ops.RandomNormal([4000], f32, mean=1.0, scale=2.0) for _ in range(2))
    model = to_model(irc.Function([first - second], []))
    assert op_types(model) == ["RandomNormal", "RandomNormal", "Sub"]
    assert run(model, {})[0].std() == pytest.approx(8**0.5, rel=0.1)


def test_an_unknown_rank_is_left_unrecorded():
    function, feed = function_of(ops.Softmax, [X], {"axis": -1}, lambda _: PartialShape())
    model = to_model(function)
    assert not model.graph.output[0].type.tensor_type.HasField("shape")
    assert_same(run(model, feed), run_irc(ops.Softmax, [X], {"axis": -1}))
