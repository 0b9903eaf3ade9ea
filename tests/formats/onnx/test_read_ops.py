"""Converters against onnxruntime, in the modes and old opsets that onnx's own cases leave out."""

import numpy as np
import onnx
import onnxruntime
import pytest

import irc
from irc.core.element_type import FLOAT
from irc.formats.onnx.converters import converted_ops, find_converter
from irc.formats.onnx.reader import from_proto
from irc.formats.onnx.writer import to_model
from tests.oracles import assert_same, floats


def i64(*values):
    return np.array(values, np.int64)


def f32(*values):
    return np.array(values, np.float32)


X, IMAGE, ROWS = floats(2, 3, 4), floats(2, 4, 5, 6), floats(5, 2, 3)
POSITIVE = floats(4, low=0.5)


def recurrent(gates, directions=1):
    rows = gates * 4
    return [ROWS, floats(directions, rows, 3), floats(directions, rows, 4), floats(directions, 2 * rows)]


LENGTHS, STATE = np.array([5, 3], np.int32), floats(2, 2, 4)
BOTH_WAYS = {"hidden_size": 4, "direction": "bidirectional"}
FILTERS, BIAS = floats(4, 3, 3, 2), floats(6)
CASES = [
    ("Softmax", 11, [X], {}),
    ("Softmax", 11, [X], {"axis": 2}),
    ("LogSoftmax", 11, [X], {"axis": -2}),
    ("STFT", 17, [floats(2, 12), np.int64(2), floats(4), np.int64(4)], {}),
    ("Hardmax", 11, [X], {"axis": 1}),
    ("Flatten", 13, [np.zeros((0, 3, 2), np.float32)], {}),
    ("Flatten", 13, [X], {"axis": 3}),
    ("Clip", 10, [X], {"min": -0.5}),
    ("Clip", 13, [X, np.float32(1), np.float32(-1)], {}),
    ("Clip", 13, [f32(np.inf, -np.inf, 1), np.float32(0)], {}),
    ("Clip", 13, [i64(2**60, 2**60 + 5, 0), np.int64(2**60 + 1), np.int64(2**60 + 3)], {}),
    ("Slice", 9, [X], {"starts": [1, -3], "ends": [9, -1], "axes": [0, 2]}),
    ("Slice", 13, [X, np.array([1], np.int32), np.array([9], np.int32)], {}),
    ("Pad", 10, [X], {"pads": [0, 1, 2, 0, -1, 1], "value": 1.5}),
    ("Pad", 18, [X, i64(1, 2, 0, 1), None, i64(-1, 0)], {"mode": "edge"}),
    ("Squeeze", 11, [floats(1, 3, 1)], {"axes": [-1]}),
    ("Squeeze", 13, [floats(1, 3, 1)], {}),
    ("Unsqueeze", 11, [X], {"axes": [-1, 0]}),
    ("Split", 11, [X], {"axis": 2, "split": [1, 3]}, 2),
    ("Split", 18, [floats(7)], {"num_outputs": 3}, 3),
    ("TopK", 9, [X], {"k": 2, "axis": 1}, 2),
    ("ArgMax", 13, [f32(1, 3, 3, 0)], {"select_last_index": 1, "keepdims": 0}),
    ("ReduceSum", 11, [X], {"axes": [0, -1], "keepdims": 0}),
    ("ReduceSum", 13, [X, i64()], {}),
    ("ReduceSum", 13, [X, i64()], {"noop_with_empty_axes": 1}),
    ("ReduceLogSumExp", 13, [X * 300], {"axes": [1]}),
    ("Pow", 15, [i64(4, 9), f32(0.5)], {}),
    ("Pow", 15, [X, i64(3)], {}),
    ("Div", 14, [i64(-7, 7), i64(2, -2)], {}),
    ("Shrink", 9, [np.arange(5, dtype=np.uint8)], {"lambd": 1.5, "bias": 1.0}),
    ("PRelu", 16, [floats(2, 3, 3), floats(3)], {}),
    ("Dropout", 7, [X], {"ratio": 0.3}),
    ("Gemm", 13, [floats(3, 2), floats(4, 3), floats(2, 1)], {"transA": 1, "transB": 1, "beta": 0.5}),
    ("Gemm", 13, [floats(2, 3), floats(3, 1), f32(np.nan)], {"beta": 0.0}),
    ("Conv", 11, [IMAGE, floats(6, 2, 3, 2), BIAS], {"group": 2, "strides": [2, 1],
                                                     "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", 11, [IMAGE, FILTERS, BIAS], {"group": 2, "strides": [2, 2], "pads": [1, 0, 0, 1]}),
    ("ConvTranspose", 11, [IMAGE, FILTERS], {"strides": [2, 1], "auto_pad": "SAME_UPPER"}),
    ("ConvTranspose", 11, [IMAGE, FILTERS], {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", 11, [IMAGE, FILTERS, floats(3)], {"strides": [2, 2], "output_shape": [10, 9]}),
    ("MaxPool", 12, [IMAGE], {"kernel_shape": [2, 3], "storage_order": 1}, 2),
    ("AveragePool", 19, [IMAGE], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1,
                                  "count_include_pad": 1}),
    ("LpPool", 18, [IMAGE], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1, "p": 3}),
    ("MaxRoiPool", 11, [IMAGE, f32(1, 0, 1, 4, 3)[None]], {"pooled_shape": [2, 2]}),
    ("RoiAlign", 10, [IMAGE, f32(0.5, 1, 4, 3)[None], i64(1)], {"output_height": 2, "sampling_ratio": 2}),
    ("BatchNormalization", 7, [X, *[floats(3, 4, seed=s, low=0.5) for s in range(4)]], {"spatial": 0}),
    ("InstanceNormalization", 11, [IMAGE, POSITIVE, floats(4)], {"epsilon": 0.1}),
    ("LayerNormalization", 17, [X, floats(3, 4)], {"axis": 1}, 3),
    ("Upsample", 7, [IMAGE], {"scales": [1.0, 1.0, 2.0, 1.5]}),
    ("Upsample", 9, [IMAGE, f32(1, 1, 2, 1.5)], {"mode": "linear"}),
    ("Resize", 10, [IMAGE, f32(1, 1, 0.6, 1.7)], {}),
    ("Resize", 11, [IMAGE, f32(), f32(), i64(2, 4, 7, 3)], {"mode": "linear"}),
    ("LSTM", 14, [*recurrent(4, 2), LENGTHS, STATE, -STATE, floats(2, 12)], BOTH_WAYS, 3),
    ("LSTM", 14, recurrent(4), {"hidden_size": 4, "direction": "reverse", "input_forget": 1, "clip": 0.7}, 3),
    ("GRU", 14, [*recurrent(3, 2), LENGTHS, STATE], BOTH_WAYS | {"linear_before_reset": 1}, 2),
    ("GRU", 14, recurrent(3), {"hidden_size": 4, "activations": ["Sigmoid", "LeakyRelu"],
                               "activation_alpha": [0.3]}),
    ("RNN", 14, recurrent(1, 2), BOTH_WAYS | {"activations": ["Relu", "Tanh"]}, 2),
    ("NonMaxSuppression", 11, [floats(1, 5, 4), floats(1, 2, 5), i64(3), f32(0.3)], {}),
    ("DFT", 17, [floats(2, 5, 2), np.int64(8)], {"axis": -2}),
    ("AffineGrid", 20, [floats(1, 2, 3), i64(1, 3, 4, 5)], {}),
    ("AffineGrid", 20, [floats(2, 2, 3), i64(2, 3, 1, 5)], {}),
    ("AffineGrid", 20, [floats(1, 3, 4), i64(1, 1, 2, 3, 4)], {"align_corners": 1}),
    ("MeanVarianceNormalization", 13, [IMAGE], {}),
    ("MeanVarianceNormalization", 9, [X], {"axes": [-1]}),
    ("BatchNormalization", 15, [floats(5), f32(2), f32(0.5), f32(1), f32(4)], {}),
    ("GroupNormalization", 21, [IMAGE, floats(4), POSITIVE], {"num_groups": 2, "stash_type": 11}),
    ("LayerNormalization", 17, [X, POSITIVE], {}, 3),
    ("Clip", 13, [np.array(2, np.float32), f32(0)], {}),
    ("Pow", 15, [f32(-1, -1), np.array([2**24 + 1, 3], np.int32)], {}),
    ("Slice", 13, [X, i64(-1), i64(2**63 - 1), i64(1), i64(-1)], {}),
    ("ScatterElements", 17, [f32(1, 2, 3), i64(1, 1), f32(5, 4)], {"reduction": "max"}),
    ("CenterCropPad", 18, [X, i64(1, 6)], {"axes": [-1, 1]}),
    ("CenterCropPad", 18, [X, i64(5, 2, 4)], {}),
    ("HannWindow", 17, [np.array(6)], {"periodic": 0}),
    ("HammingWindow", 17, [np.array(7)], {}),
    ("BlackmanWindow", 17, [np.array(5, np.int32)], {"output_datatype": 11}),
    ("NegativeLogLikelihoodLoss", 13, [X, i64(0, 2, -1, 1, 1, -1, 0, 0).reshape(2, 4), f32(1, 2, 3)],
     {"ignore_index": -1}),
    ("SoftmaxCrossEntropyLoss", 13, [floats(2, 3), i64(2, 0)], {"reduction": "none"}, 2),
]  # fmt: skip


def one_node(op_type, opset, inputs, attributes, outputs=1, *, fed):
    """A model whose first `fed` inputs have dynamic sizes, and whose others are constants."""
    helper, names = onnx.helper, ["" if value is None else f"in{i}" for i, value in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"out{i}" for i in range(outputs)], **attributes)
    graph = helper.make_graph([node], "g", [], [onnx.ValueInfoProto(name=name) for name in node.output])
    feed = {}
    for index, (name, value) in enumerate(zip(names, inputs, strict=True)):
        if name and index < fed:
            feed[name], kind = np.asarray(value), helper.np_dtype_to_tensor_dtype(value.dtype)
            shape = value.shape if index else [None] * value.ndim
            graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        elif name:
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), feed


def run(model, feed):
    return irc.compile(from_proto(model), backend="interpreter")(feed)


@pytest.mark.parametrize("fed", [1, 9], ids=["constants", "inputs"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}{case[1]}")
def test_agrees_with_onnxruntime(case, fed):
    model, feed = one_node(*case, fed=fed)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
    assert_same(run(model, feed), expected)


def test_half_precision_is_normalized_without_overflow():
    x = (IMAGE * 1000).astype(np.float16)
    centred = x - x.mean((0, 2, 3), float, keepdims=True)
    expected = (centred / centred.std((0, 2, 3), keepdims=True)).astype(np.float16)
    assert_same(run(*one_node("MeanVarianceNormalization", 13, [x], {}, fed=1)), [expected], rtol=2e-3)


def test_instance_normalization_of_no_channels():
    x = np.zeros((2, 0, 3), np.float32)
    assert_same(run(*one_node("InstanceNormalization", 13, [x, f32(), f32()], {}, fed=1)), [x])


def test_the_first_group_normalization_has_a_scale_for_each_group():
    model, feed = one_node("GroupNormalization", 18, [IMAGE, f32(2, 3), f32(0, 1)], {"num_groups": 2}, fed=1)
    groups = IMAGE.reshape(2, 2, -1)
    plain = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    assert_same(run(model, feed), [(plain * f32([2], [3]) + f32([0], [1])).reshape(IMAGE.shape)])


@pytest.mark.parametrize(
    ("opset", "length", "attributes"), [(13, 6, {}), (18, 6, {"num_outputs": 3}), (18, 5, {"num_outputs": 3})]
)
def test_a_split_has_the_parts_that_have_no_name(opset, length, attributes):
    x = floats(length)
    model, feed = one_node("Split", opset, [x], attributes, 3, fed=1)
    model.graph.node[0].output[2] = ""
    del model.graph.output[2]
    assert_same(run(model, feed), [x[:2], x[2:4]])
    assert_same(run(to_model(from_proto(model)), feed), [x[:2], x[2:4]])


def test_a_reduction_ahead_of_its_opset_is_written_back():
    inputs = [f32(1, 2, 3), i64(1, 1), f32(5, 4)]
    model, feed = one_node("ScatterElements", 17, inputs, {"reduction": "max"}, fed=1)
    assert_same(run(to_model(from_proto(model)), feed), [f32(1, 5, 3)])


def test_an_element_type_that_only_onnx_takes_makes_a_node_opaque(monkeypatch):
    monkeypatch.setattr(irc.ops.Abs, "accepts", FLOAT)
    [result] = from_proto(one_node("Abs", 13, [i64(-1)], {}, fed=1)[0]).results
    assert isinstance(result.value.node, irc.ops.Opaque)
    with pytest.raises(irc.ValidationError):
        from_proto(one_node("Abs", 13, [np.array([True])], {}, fed=1)[0])


def test_ops_before_opset_27_need_no_function_body():
    """A body is whatever the installed onnx says, and releases differ."""
    schemas = onnx.defs.get_all_schemas_with_history()
    defined = [s for s in schemas if not s.domain and (s.has_function or s.has_context_dependent_function)]
    left = {s.name for s in defined if s.since_version < 27 and not find_converter(s.name, s.since_version)}
    assert left == {"SequenceMap"}


def test_an_even_lrn_window_reaches_further_up():
    model, feed = one_node("LRN", 13, [IMAGE], {"size": 2, "alpha": 0.8}, fed=1)
    squares = np.pad(IMAGE**2, [(0, 0), (0, 1), (0, 0), (0, 0)])
    assert_same(run(model, feed), [IMAGE / (1 + 0.4 * (squares[:, :-1] + squares[:, 1:])) ** 0.75])


@pytest.mark.parametrize("size", [1, 2, 5])
def test_determinants(size):
    matrices = floats(3, size, size)
    matrices[0, :, 0] = 0
    assert_same(run(*one_node("Det", 11, [matrices], {}, fed=1)), [np.linalg.det(matrices)])


@pytest.mark.parametrize(("op_type", "exact"), [("Log1p", np.log1p), ("Expm1", np.expm1)])
def test_small_arguments_keep_their_precision(op_type, exact):
    x = f32(1e-20, -1e-9, 3e-6, -0.4, 0.99, 50, np.inf)
    assert_same(run(*one_node(op_type, 29, [x], {}, fed=1)), [exact(x)], rtol=1e-6, atol=0)


def test_random_ops_follow_their_distributions():
    like = np.full((100, 100), 0.25, np.float32)
    [normal] = run(*one_node("RandomNormalLike", 17, [like], {"mean": 3.0, "scale": 2.0, "seed": 0.0}, fed=1))
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.1)
    [flat] = run(*one_node("RandomUniformLike", 17, [like], {"low": 2.0, "high": 4.0, "seed": 1.0}, fed=1))
    assert (flat.min(), flat.mean(), flat.max()) == pytest.approx((2, 3, 4), abs=0.05)
    [coins] = run(*one_node("Bernoulli", 17, [like], {"seed": 2.0}, fed=1))
    assert coins.mean() == pytest.approx(0.25, abs=0.02)
    kept, mask = run(*one_node("Dropout", 17, [like, np.float32(0.75), np.True_], {"seed": 3}, 2, fed=1))
    assert mask.mean() == pytest.approx(0.25, abs=0.02)
    assert np.array_equal(kept, mask)


def test_every_converter_is_for_an_op_of_the_standard():
    if onnx.defs.onnx_opset_version() < 29:
        pytest.skip("this onnx lacks the newest ops")
    assert [name for name in converted_ops() if not onnx.defs.has(name)] == ["SimplifiedLayerNormalization"]
