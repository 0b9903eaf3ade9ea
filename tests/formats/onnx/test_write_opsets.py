"""What was read can be written in its opset, and what is written in another is valid there."""

import contextlib

import numpy as np
import onnx
import pytest

import irc
from irc.formats.onnx.reader import from_proto
from irc.formats.onnx.writer import to_model
from irc.formats.text import parse


def model(opset, text):
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    parsed.graph.node[0].ClearField("domain")
    return parsed


@pytest.mark.parametrize(
    ("opset", "inputs", "output", "node"),
    [
        (17, "float[3] x, int64[2] i, float[2] u", "float", 'ScatterElements<reduction="max">(x, i, u)'),
        (16, "float[3] x, int64[2,1] i, float[2] u", "float", 'ScatterND<reduction="min">(x, i, u)'),
        (13, "float[3] x, int64[2] p", "float", 'Pad<mode="wrap">(x, p)'),
        (13, "float[4] x, float[1] s", "float",
         'Resize<mode="linear", coordinate_transformation_mode="tf_half_pixel_for_nn">(x, , s)'),
        (18, "float[4] x, float[1] s", "float",
         'Resize<coordinate_transformation_mode="half_pixel_symmetric">(x, , s)'),
        (10, "float[2,3] x, float[3] s", "uint8", "QuantizeLinear(x, s)"),
        (13, "int4[2] x, float s", "float", "DequantizeLinear(x, s)"),
        (11, "float[2] x", "bfloat16", "Cast<to=16>(x)"),
        (17, "int32[2] x", "int32", "BitwiseAnd(x, x)"),
        (11, "int64[2] x", "int64", "Pow(x, x)"),
    ],
)  # fmt: skip
def test_a_node_that_its_opset_lacks_is_written_as_it_was(opset, inputs, output, node):
    before = model(opset, f"({inputs}) => ({output}[] y) {{ [only] y = {node} }}")
    function = from_proto(before)
    irc.compile(function, "interpreter")
    irc.optimize(function)
    after = to_model(function)
    assert (after.graph.node, after.opset_import) == (before.graph.node, before.opset_import)


def test_such_a_node_is_spelled_out_where_that_is_possible():
    after = to_model(
        from_proto(model(11, "(float[2] x, float[2] z) => (bool[2] y) { y = GreaterOrEqual(x, z) }"))
    )
    onnx.checker.check_model(after, full_check=True)


def test_such_a_node_becomes_standard_in_a_later_opset():
    text = "(float[3] x, int64[2] i, float[2] u) => (float[3] y) "
    text += '{ [only] y = ScatterElements<axis=0, reduction="max">(x, i, u) }'
    after = to_model(from_proto(model(17, text)), opset=18)
    assert after.graph.node == model(18, text).graph.node
    with pytest.raises(irc.UnsupportedError, match="opset 16"):
        to_model(from_proto(model(17, text)), opset=16)


@pytest.mark.parametrize(
    "text",
    [
        "(float[2] x, float16[2] e) => (float[2] y) { y = Pow(x, e) }",
        "(float16[1,2,3] x, float[2] p) => (float16[1,2,3] y) { y = BatchNormalization(x, p, p, p, p) }",
        "(float[2,2] x) => (bfloat16[2,2] y) { y = RandomNormalLike<dtype=16>(x) }",
        "(float[2,2] x) => (bfloat16[2,2] y) { y = EyeLike<dtype=16>(x) }",
        "(float[3,2] x) => (float[3,2] y) { y = Scan<num_scan_inputs=1, "
        "body=b (float[2] a) => (float[2] c) { c = Relu(a) }>(x) }",
    ],
)
def test_an_older_opset_gets_a_valid_model_of_its_time(text):
    function, written = from_proto(model(22, text)), 0
    for opset, version in {9: 4, 11: 6, 13: 7, 17: 8, 22: 10}.items():
        with contextlib.suppress(irc.UnsupportedError):
            after = to_model(function, opset=opset)
            onnx.checker.check_model(after, full_check=True)
            assert after.ir_version == version
            written += 1
    assert written


@pytest.mark.parametrize(("suffix", "depth"), [(".onnx", 31), (".onnx", 32), (".xml", 32), (".irc", 32)])
def test_the_deepest_bodies_are_read_again_or_not_written(suffix, depth, tmp_path):
    text, head = "%y = Sin(%x) return %y", "func(%x: f32[n], %c: boolean[])"
    for _ in range(depth):
        text = f"%y = If(%c, [%x, %c], then_body={head} {{{text}}}, else_body={head} {{return %x}}) return %y"
    function, path = parse(f"{head} {{{text}}}"), tmp_path / f"m{suffix}"
    if (suffix, depth) == (".onnx", 32):
        with pytest.raises(irc.UnsupportedError, match="nested too deep"):
            irc.save(function, path)
    else:
        irc.save(function, path)
        [y] = irc.compile(irc.load(path), "interpreter")([np.ones(1, np.float32), np.array(True)])
        assert y == np.sin(np.float32(1))


def test_lengths_stay_where_shape_inference_can_read_them(tmp_path):
    x = irc.ops.Parameter(irc.f32, [399], name="x")
    parts = irc.ops.VariadicSplit(x, 0, np.array([1] + [2] * 199))
    irc.save(irc.Function(parts.outputs, [x]), tmp_path / "m.onnx", external_data=True)
    onnx.shape_inference.infer_shapes(
        onnx.load(tmp_path / "m.onnx", load_external_data=False), strict_mode=True
    )
