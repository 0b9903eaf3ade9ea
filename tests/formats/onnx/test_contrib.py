"""onnxruntime's own ops, against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import irc
from irc import ops
from irc.cli import opt
from irc.core.evaluator import evaluate_outputs
from irc.formats.onnx.converters import converted_ops
from irc.formats.onnx.reader import from_proto
from irc.formats.onnx.versions import CONTRIB_DOMAIN
from irc.formats.onnx.writer import to_model
from irc.passes import Manager
from tests.formats.examples import Fed
from tests.formats.onnx import written
from tests.formats.onnx.contrib_cases import MAKERS, Case, Draw, packed

_WITH_MANY_FORMS = {"Attention", "GroupQueryAttention", "MatMulNBits", "MultiHeadAttention"}


def model_of(op_type, case):
    """Each fed input of several axes has a dynamic first one."""
    inputs = list(case.inputs)
    while inputs[-1] is None:
        inputs.pop()
    names = ["" if value is None else f"in{at}" for at, value in enumerate(inputs)]
    outputs = [f"out{at}" * is_wanted for at, is_wanted in enumerate(case.outputs)]
    domain = "" if op_type == "SimplifiedLayerNormalization" else CONTRIB_DOMAIN
    node = helper.make_node(op_type, names, outputs, domain=domain, **case.attributes)
    graph, feed = helper.make_graph([node], "g", [], [onnx.ValueInfoProto(name=n) for n in outputs if n]), {}
    for name, value in zip(names, inputs, strict=True):
        if isinstance(value, Fed):
            array = feed[name] = value.array
            shape = [None, *array.shape[1:]] if array.ndim > 1 else array.shape
            graph.input.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
            )
        elif name:
            graph.initializer.append(numpy_helper.from_array(value, name))
    if op_type == "MultiHeadAttention":  # onnxruntime cannot infer the type of its scores.
        for port in graph.output:
            port.CopyFrom(helper.make_tensor_value_info(port.name, onnx.TensorProto.FLOAT, None))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB_DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def in_onnxruntime(model, feed):
    if model.graph.node[0].op_type != "SparseAttention":
        return written.run(model, feed)
    session = onnxruntime.InferenceSession(model.SerializeToString())  # It updates its caches in place.
    binding, values = (
        session.io_binding(),
        {n: onnxruntime.OrtValue.ortvalue_from_numpy(a.copy()) for n, a in feed.items()},
    )
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("out0")
    binding.bind_ortvalue_output("out1", values["in3"])
    binding.bind_ortvalue_output("out2", values["in4"])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def assert_close(got, expected, tolerance):
    """Floats by their greatest magnitude. A few bytes may lie on the other side of a tie."""
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            scale = np.abs(theirs[np.abs(theirs) < 1e3]).max(initial=1e-3)
            np.testing.assert_allclose(ours, theirs, 1e-6, tolerance * scale)
        else:
            steps = np.abs(ours.astype(int) - theirs)
            assert steps.max() <= (theirs.itemsize == 1) and steps.mean() < 0.05


def prepared(op_type, seed):
    case = MAKERS[op_type](Draw(seed))
    model, feed = model_of(op_type, case)
    function, expected = from_proto(model), in_onnxruntime(model, feed)
    node = function.results[0].value.node
    assert isinstance(node, ops.Call), node.reason
    return model, function, feed, lambda got: assert_close(got, expected, case.tolerance)


def interpreted(function, feed):
    return irc.compile(function, backend="interpreter")(feed)


def inlined(function):
    Manager(["decompose:only=Call"]).run(function)
    irc.optimize(function)
    return function


def test_every_converter_has_cases():
    assert set(MAKERS) == {*converted_ops(CONTRIB_DOMAIN), "SimplifiedLayerNormalization"}


@pytest.mark.parametrize("op_type", MAKERS)
def test_agrees_with_onnxruntime(op_type):
    for seed in range(40 if op_type in _WITH_MANY_FORMS else 8):
        _, function, feed, check = prepared(op_type, seed)
        got = interpreted(function, feed)
        check(got)
        assert all(
            r.value.partial_shape.compatible(a.shape) for r, a in zip(function.results, got, strict=True)
        )


@pytest.mark.parametrize("op_type", MAKERS)
def test_is_written_as_it_came_or_in_standard_ops(op_type):
    for seed in range(4 if op_type in _WITH_MANY_FORMS else 1):
        model, function, feed, check = prepared(op_type, seed)
        irc.optimize(function)
        [node], [source] = (again := to_model(function)).graph.node, model.graph.node
        assert (node.domain, node.op_type, node.attribute) == (source.domain, op_type, source.attribute)
        check(in_onnxruntime(again, feed))
        standard = to_model(function, standard_ops=True)
        assert [entry.domain for entry in standard.opset_import] == [""]
        onnx.checker.check_model(standard, full_check=True)
        check(written.run(standard, feed))
        check(interpreted(inlined(function), feed))


@pytest.mark.parametrize(
    "op_type",
    [
        "Attention",
        "GatherBlockQuantized",
        "GroupQueryAttention",
        "MatMulNBits",
        "QGemm",
        "QMoE",
        "RotaryEmbedding",
    ],
)
def test_runs_natively(op_type):
    _, function, feed, check = prepared(op_type, 2)
    compiled = irc.compile(function)
    check(compiled(feed))
    assert "Fallback" not in compiled.describe()


@pytest.mark.parametrize(
    "op_type", ["GatherBlockQuantized", "GroupQueryAttention", "MatMulBnb4", "MatMulNBits", "QLinearAdd"]
)
def test_runs_in_openvino(op_type, tmp_path):
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
    for seed in range(3):
        _, function, feed, check = prepared(op_type, seed)
        irc.save(function, path := tmp_path / f"{seed}.xml")
        check(openvino.Core().compile_model(path, "CPU", options)(feed).to_tuple())


@pytest.mark.parametrize(
    "op_type", ["GatherBlockQuantized", "MatMulBnb4", "MatMulNBits", "QGemm", "QLinearConv", "QMoE"]
)
def test_the_backend_sees_quantized_weights(op_type):
    for seed in range(6):
        case = MAKERS[op_type](Draw(seed))
        if op_type == "MatMulNBits":
            case.inputs[4] = None
        nodes = inlined(from_proto(model_of(op_type, case)[0])).ordered_ops()
        operands = [
            n.inputs[1] for n in nodes if isinstance(n, ops.MatMul | ops.Convolution | ops.GroupConvolution)
        ]
        for value in operands or [node.data for node in nodes if isinstance(node, ops.Gather)]:
            found, [expected] = ops.quantized_weights(value), evaluate_outputs([value], {})
            if value.element_type.is_float and found is None:
                assert (
                    isinstance(value.node, ops.Constant) and expected.nbytes <= 4096
                )  # It was worth folding.
            else:
                np.testing.assert_allclose(found.values(), expected, 1e-5, 1e-7)


def nbits(bits=4, level=4, zeros=None, groups=None, kind=np.float32):
    d = Draw(0)
    inputs = [
        Fed(d.floats(2, 256).astype(kind)),
        d.bytes(512, 8, 4 * bits),
        d.scale(512, 8).astype(kind),
        zeros,
        groups,
    ]
    attributes = {"K": 256, "N": 512, "bits": bits, "block_size": 32, "accuracy_level": level}
    return model_of("MatMulNBits", Case(inputs, attributes))


@pytest.mark.parametrize(("bits", "level"), [(2, 4), (4, 4), (8, 4), (4, 0)])
def test_standard_ops_keep_weights_packed_and_their_accuracy(bits, level, tmp_path):
    onnx.save(model := nbits(bits, level)[0], source := tmp_path / "source.onnx")
    path = tmp_path / "standard.onnx"
    assert opt.main([str(source), "-o", str(path), "--standard-ops", "-q"]) == 0
    assert path.stat().st_size < 1.05 * source.stat().st_size
    product = inlined(from_proto(model)).results[0].value.node
    assert ops.quantized_weights(product.b).rounding == ("allowed" if level else "never")
    assert (written.fused_types(onnx.load(path), tmp_path) == ["MatMulNBits"]) == bool(level)


def test_packed_zero_points_follow_g_idx():
    zeros, groups = Draw(1).ints(512, 8, high=16), Draw(2).ints(256, high=8)
    model, feed = nbits(4, 0, packed(zeros, 4), groups)
    expected = written.run(nbits(4, 0, zeros.astype(np.float32), groups)[0], feed)
    assert_close(interpreted(from_proto(model), feed), expected, 2e-5)


@pytest.mark.parametrize(
    "op_type", ["FastGelu", "GroupQueryAttention", "MatMulNBits", "RotaryEmbedding", "SkipLayerNormalization"]
)
def test_half_precision(op_type):
    def halved(value):
        if isinstance(value, Fed):
            return Fed(halved(value.array))
        return value.astype(np.float16) if value is not None and value.dtype == np.float32 else value

    for seed in range(4):
        case = MAKERS[op_type](Draw(seed))
        model, feed = model_of(op_type, case._replace(inputs=list(map(halved, case.inputs))))
        assert_close(
            interpreted(from_proto(model), feed), written.run(model, feed), max(case.tolerance, 5e-3)
        )


@pytest.mark.parametrize(
    ("op_type", "attributes", "reason"),
    [("Tokenizer", {}, "does not know"), ("Gelu", {"novel": 1}, "novel"), ("BiasGelu", {}, "broadcast")],
)
def test_what_irc_cannot_read_passes_through(op_type, attributes, reason):
    d = Draw(0)
    function = from_proto(model_of(op_type, Case([d.fed(2, 3), d.floats(4)], attributes))[0])
    assert reason in function.results[0].value.node.reason
    assert written.op_types(to_model(function)) == [op_type]
    with pytest.raises(irc.UnsupportedError, match="no standard op"):
        to_model(function, standard_ops=True)


def test_quantized_constants_are_not_folded():
    model, _ = model_of("DequantizeLinear", Case([np.int32([1, 2, 3]), np.array(0.5, np.float32)]))
    irc.optimize(function := from_proto(model))
    assert written.op_types(to_model(function)) == ["DequantizeLinear"]


DECODER = """
<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
decoder (float[b, s, 128] x, float[b, 2, p, 16] k, float[b, 2, p, 16] v, int32[b, t] mask) => (y, k2, v2) {
    one = Constant<value = int32 {1}>()
    axes = Constant<value_ints = [1]>()
    counts = ReduceSum<keepdims = 0>(mask, axes)
    last = Sub(counts, one)
    shape = Shape(mask)
    wide = Gather(shape, one)
    length = Cast<to = 6>(wide)
    y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>
        (x, "", "", k, v, last, length)
}
"""


def test_a_cache_becomes_a_concat_that_refuses_padding():
    model, d = onnx.parser.parse_model(DECODER), Draw(0)
    function = inlined(from_proto(model))
    [attention] = (node for node in function.ordered_ops() if isinstance(node, ops.ScaledDotProductAttention))
    assert attention.grouped and attention.key is function.results[1].value
    assert str(function.results[0].value.partial_shape) == "[b, s, 64]"
    feed = {"x": d.floats(2, 1, 128), "k": d.floats(2, 2, 3, 16), "v": d.floats(2, 2, 3, 16)}
    full, padded = (feed | {"mask": np.int32([[1] * 4, [1, 1, 1, last]])} for last in (1, 0))
    assert_close(interpreted(function, padded), written.run(model, padded), 2e-5)

    Manager(["plain-caches"]).run(function)
    irc.optimize(function)
    cache = function.results[1].value
    assert isinstance(cache.node, ops.Concat) and cache.node.inputs[0].node is function.parameters[1]
    assert str(cache.partial_shape) == "[b, 2, p + s, 16]"
    assert_close(interpreted(function, full), written.run(model, full), 2e-5)
    with pytest.raises(irc.IrcError, match="must not be padded"):
        interpreted(function, padded)


def test_a_node_fixes_the_sizes_of_inputs_that_it_needs():
    model = onnx.parser.parse_model(DECODER.replace("p, 16]", "p, depth]"))
    function = from_proto(model)
    assert str(function.parameter("k").output().partial_shape) == "[b, 2, p, 16]"
    assert to_model(function).graph.input == model.graph.input


@pytest.mark.parametrize(("width", "capacity"), [(1, 1), (3, 3), (3, 5), (4, 0)])
@pytest.mark.parametrize(("batch", "counts"), [(1, [2, 1, 7, 1, 3, 1, 1]), (2, [7, 1, 1, 1, 1])])
def test_a_cache_for_a_window(width, capacity, batch, counts):
    """Each side goes on from its own cache, of which only the rows that hold tokens are specified."""
    d, total, room = Draw(0), 0, max(capacity, width)
    ours, theirs = ([np.zeros((batch, 2, size, 16), np.float32)] * 2 for size in (capacity, room))
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    attributes |= {"local_window_size": width, "sliding_window_cache": 1}
    for count in counts:
        total += count
        x, lengths = d.fed(batch, count, 128), [Fed(np.int32([total - 1] * batch)), Fed(np.int32([total]))]
        rest = [*lengths, d.floats(20, 8), d.floats(20, 8)]
        (model, feed), peers = (
            model_of(
                "GroupQueryAttention", Case([x, None, None, *map(Fed, own), *rest], attributes, (True,) * 3)
            )
            for own in (ours, theirs)
        )
        (got, *ours), (expected, *theirs) = interpreted(from_proto(model), feed), written.run(*peers)
        held = total
        while held > room:
            held -= room - width + 1
        assert_close(
            [got, *(x[:, :, :held] for x in ours)], [expected, *(x[:, :, :held] for x in theirs)], 2e-5
        )


@pytest.mark.parametrize("window", [None, 3])
@pytest.mark.parametrize("has_positions", [False, True])
def test_chunks_that_are_padded_at_their_ends(window, has_positions):
    if not any(len(s.inputs) > 16 for s in get_all_operator_schema() if s.name == "GroupQueryAttention"):
        pytest.skip("this onnxruntime lacks query_seqlens")
    d, counts, totals = Draw(0), np.int32([3, 1, 0]), np.int32([3, 7, 5])
    inputs = [d.fed(3, 3, 128), None, None, *(d.fed(3, 2, window or 9, 16) for _ in range(2))]
    inputs += [Fed(totals - 1), Fed(np.int32([9])), d.floats(20, 8), d.floats(20, 8)]
    inputs += [Fed(d.ints(3, 3, high=9, dtype=np.int64)) if has_positions else None, *[None] * 6, Fed(counts)]
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": window}
    attributes["sliding_window_cache"] = window and 1
    model, feed = model_of("GroupQueryAttention", Case(inputs, attributes, (True,) * 3))

    def specified(results):
        tokens = [results[0][np.arange(3) < counts[:, None]]]
        return tokens + [x.swapaxes(1, 2)[np.arange(window or 9) < totals[:, None]] for x in results[1:]]

    assert_close(specified(interpreted(from_proto(model), feed)), specified(written.run(model, feed)), 2e-5)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_tied_weights_are_stored_once_in_standard_ops(level, has_zeros, tmp_path):
    d, zeros = Draw(0), ", zeros" * has_zeros
    model = onnx.parser.parse_model(f"""
    <ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]>
    tied (int64[b, s] ids) => (float[b, s, 512] y) {{
        shape = Constant<value_ints = [512, 128]>()
        table = Reshape(codes, shape)
        x = com.microsoft.GatherBlockQuantized<block_size = 32>(table, ids, scales{zeros})
        y = com.microsoft.MatMulNBits<K = 256, N = 512, block_size = 32, accuracy_level = {level}>
            (x, codes, scales{zeros})
    }}""")
    arrays = {"codes": d.bytes(512, 8, 16), "scales": d.scale(512, 8), "zeros": d.bytes(512, 4)}
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in arrays.items())
    feed = {"ids": d.ints(2, 3, low=-512, high=512, dtype=np.int64)}
    standard = to_model(from_proto(model), standard_ops=True)
    assert standard.ByteSize() < 1.05 * model.ByteSize()
    assert_close(written.run(standard, feed), written.run(model, feed), 2e-2 if level else 2e-5)
    assert_close(interpreted(from_proto(standard), feed), interpreted(from_proto(model), feed), 2e-5)
    left = written.fused_types(standard, tmp_path)
    assert not level or (left.count("MatMulNBits"), left.count("DequantizeLinear")) == (1, 1)
