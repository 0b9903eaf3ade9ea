"""Passes work inside local functions, and the file keeps the functions."""

import pickle

import numpy as np
import onnx
import pytest

import irc
from irc.formats.onnx.reader import from_proto
from irc.formats.onnx.writer import to_model
from tests.formats.onnx.written import op_types, run
from tests.oracles import assert_same, floats

IMPORTS = 'opset_import: ["" : 18, "local" : 1]'


def parsed(graph, *functions, **weights):
    definitions = "".join(f'<domain: "local", {IMPORTS}> {text}' for text in functions)
    model = onnx.parser.parse_model(f"<ir_version: 10, {IMPORTS}> g {graph} {definitions}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in weights.items())
    return model


def optimized(model, feed):
    function = from_proto(model)
    irc.optimize(function)
    written, expected = to_model(function), run(model, feed)
    onnx.checker.check_model(written, full_check=True)
    assert_same(run(written, feed), expected)
    assert_same(irc.compile(from_proto(written), backend="interpreter")(feed), expected)
    return written


def test_calls_share_the_optimized_function():
    model = parsed(
        "(float[n,3] x) => (float[n,3] y) { a = local.Outer(x) y = local.Outer(a) }",
        "Kept (v) => (w) { w = Tanh(v) }",
        "Inner (v) => (w) { a = Transpose(v) b = Transpose(a) w = Exp(b) }",
        "Outer (v) => (w) { a = Identity(v) b = local.Inner(a) w = local.Kept(b) }",
    )
    written = optimized(model, {"x": floats(2, 3)})
    assert [function.name for function in written.functions] == ["Kept", "Inner", "Outer"]
    assert written.functions[0] == model.functions[0]
    assert op_types(written) == ["Outer", "Outer", "Tanh", "Exp", "Inner", "Kept"]


@pytest.mark.parametrize("channels", [2, 12])
def test_weights_fold_for_each_call_and_are_stored_once(channels):
    weights = {f"w{n}": floats(channels, channels, 3, 3, seed=n) / 9 for n in (0, 1)}
    weights |= {f"s{n}": floats(channels, low=0.5, seed=n) for n in (0, 1)}
    model = parsed(
        f"(float[1,{channels},6,6] x) => (float[1,{channels},2,2] y)"
        "{ a = local.Block(x, w0, s0) y = local.Block(a, w1, s1) }",
        "Block (v, w, s) => (out) { c = Conv(v, w) out = BatchNormalization(c, s, s, s, s) }",
        **weights,
    )
    written = optimized(model, {"x": floats(1, channels, 6, 6)})
    assert op_types(written) == ["Block", "Block", "Conv"]
    assert len(written.graph.initializer) == 4


def test_calls_that_come_out_differently_get_a_function_each():
    model = parsed(
        """(float[3] x, float top) => (float[3] a, float[3] b) {
            a = local.F<slope=0.5>(x)  b = local.F<slope=0.25>(x, "", top) }""",
        """F <slope> (v, low, high) => (w) {
            t = Identity(v)  u = LeakyRelu<alpha: float = @slope>(t)  w = Clip(u, low, high) }""",
    )
    written = optimized(model, {"x": np.float32([-2, 0, 2]), "top": np.array(1, np.float32)})
    assert [function.name for function in written.functions] == ["F", "F_1"]


def test_a_branch_within_a_function_serves_other_shapes():
    model = parsed(
        "(bool c, float[2] x, float[5] z) => (float[2] a, float[5] b) "
        "{ a = local.F(c, x) b = local.F(c, z) }",
        """F (c, v) => (w) { i = Identity(v)  w = If(c) <
            then_branch = t () => (float[?] p) { e = Exp(i) p = Sin(e) },
            else_branch = e () => (float[?] q) { q = Abs(i) }> }""",
    )
    assert len(optimized(model, {"c": np.array(True), "x": floats(2), "z": floats(5)}).functions) == 1


def test_a_function_that_no_pass_changed_is_written_as_it_was(tmp_path):
    model = parsed(
        "(float[n,3] x) => (float[n,3] y) { y = local.F<slope=0.5>(x) }",
        "F <slope> (v) => (w) { a = LeakyRelu<alpha: float = @slope>(v) b = Identity(a) w = Hardmax(b) }",
    )
    function = from_proto(model)
    function.reshape({"x": [4, 3]})
    irc.save(function, tmp_path / "m.irc")
    for copy in (function.clone(), irc.load(tmp_path / "m.irc"), pickle.loads(pickle.dumps(function))):
        assert list(to_model(copy).functions) == list(model.functions)
