"""Reading whole graphs: the interface, bodies, functions, sequences and what irc does not know."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import irc
from irc import onnx_backend, ops
from irc.formats.onnx import origin
from irc.formats.onnx.reader import from_proto
from tests.oracles import assert_same, floats


def parse(text, opset=18, ir_version=10):
    imports = f'"" : {opset}, "local" : 1, "other" : 1'
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]> g {text}")


def read(text, **options):
    return from_proto(parse(text), **options)


def nodes(function, kind):
    return [node for node in function.ordered_ops() if isinstance(node, kind)]


def run(function, feed):
    return irc.compile(function, backend="interpreter")(feed)


def check(text, *feeds):
    """The Function, once it agrees with onnxruntime."""
    model = parse(text)
    function, session = from_proto(model), onnxruntime.InferenceSession(model.SerializeToString())
    for feed in feeds:
        feed = {name: np.asarray(value) for name, value in feed.items()}
        assert_same(run(function, feed), session.run(None, feed))
    return function


TWO_INPUTS = "(float[n,3] a, float[n,-1] b) => (float[n,?] y) { y = Add(a, b) }"
OVERRIDABLE = "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1,2}> { y = Add(x, w) }"


def test_dimensions_that_share_a_name_share_a_size():
    feed = {"a": floats(1, 3), "b": floats(2, 3)}
    a, b = (parameter.shape[0] for parameter in read(TWO_INPUTS).parameters)
    assert a.same_as(b)
    assert_same(run(read(TWO_INPUTS, share_dimensions=False), feed), [feed["a"] + feed["b"]])


@pytest.mark.parametrize(
    ("stored", "expected"),
    [("[n:1..8, 2..5]", "[n:1..8, 2..5]"), ("[m:1..8, ?]", "[n, ?]"), ("[n:1..8]", "[n, ?]")],
)
def test_stored_ranges_hold_unless_the_shape_has_changed(stored, expected):
    model = parse(TWO_INPUTS)
    model.metadata_props.add(key=origin.BOUNDS_PROPERTY, value=json.dumps({"b": stored}))
    function = from_proto(model)
    assert str(function.parameter("b").shape) == expected
    assert function.parameter("a").shape[0] == function.parameter("b").shape[0]
    assert "metadata_props" not in function.metadata["onnx"]


def test_an_input_with_an_initializer_can_be_overridden_or_frozen():
    x = np.zeros(2, np.float32)
    assert run(read(OVERRIDABLE), {"x": x})[0].tolist() == [1, 2]
    assert run(read(OVERRIDABLE), {"x": x, "w": x})[0].tolist() == [0, 0]
    for frozen in read(OVERRIDABLE, freeze_initializers=True), from_proto(parse(OVERRIDABLE, 8, 3)):
        assert [parameter.name for parameter in frozen.parameters] == ["x"]


def test_names_and_notes_are_kept_as_json():
    model = parse("(float[2] x) => (float[n] y) { [first] t = Shape<start=0, end=1>(x) y = Expand(x, t) }")
    model.doc_string, model.graph.node[0].doc_string = "model", "node"
    before = model.SerializeToString()
    function = from_proto(model)
    assert function.value("t").node.name == "first"
    assert function.value("t").node.metadata == {"onnx": {"doc_string": "node"}}
    assert str(function.results[0].declared_shape) == "[n]"
    assert json.loads(json.dumps(function.metadata))["onnx"]["doc_string"] == "model"
    assert model.SerializeToString() == before


def test_no_size_is_built_in_so_a_static_model_can_be_reshaped():
    function = read("""(float[1,2] x) => (float[?,?] y, float[?,?] z) {
        s = Shape(x)  p = Concat<axis=0>(s, s)  y = Pad(x, p)  z = Trilu(y) }""")
    function.reshape({"x": "[2, 3]"})
    padded = np.pad(floats(2, 3), [(2, 2), (3, 3)])
    assert_same(run(function, [floats(2, 3)]), [padded, np.triu(padded)])


def test_nodes_may_come_in_any_order():
    function = read("(float[2] x) => (float[2] y) { y = Add(a, b)  b = Neg(a)  a = Exp(x) }")
    assert run(function, [floats(2)])[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{ y = Add(x, ghost) }", '"ghost" is not defined'),
        ("{ z = Relu(x) }", 'output "y" is not defined'),
        ("{ a = Add(x, y)  y = Relu(a) }", "cycle"),
        ("{ y = Relu(x)  y = Neg(x) }", '"y" is defined twice'),
        ("<float[4] w = {1,2,3,4}> { [bias] y = Add(x, w) }", r'node "bias" \(Add\): .* do not broadcast'),
        ("<int64[1] w = {1}> { y = Add(x, w) }", "element types differ"),
        ("{ y = Add(x) }", "input b is missing"),
        ("{ y = Concat(x) }", "attribute axis is missing"),
        ('{ y = Softmax<axis="last">(x) }', "attribute axis has the wrong type"),
    ],
)
def test_an_invalid_graph_is_refused_with_its_cause(body, message):
    with pytest.raises(irc.IrcError, match=message):
        read(f"(float[n,3] x) => (float[n,3] y) {body}")


def test_what_irc_does_not_know_is_opaque_and_listed_when_run():
    function = read("""(float[n,3] x, string[2] s) => (float[n,3] y, float[2] f)
        <float[n,3] a, float[1,1] b> {
        a = other.Mystery<k=1>(x)  b = Neg(a)  y = Relu<leak=0.5>(b)  f = Cast<to=1>(s) }""")
    assert function.value("b").partial_shape == function.parameter("x").shape
    with pytest.raises(irc.UnsupportedError, match=r"(?s)other.Mystery.*attribute leak.*convert string"):
        run(function, {})


def test_a_type_that_only_onnx_allows_is_opaque():
    function = read('(bool[2] x) => (bool[4] y) <float[1] s = {2}> { y = Resize(x, "", s) }')
    assert "boolean" in nodes(function, ops.Opaque)[0].reason


def test_an_opset_from_the_future_is_not_guessed_at():
    assert nodes(from_proto(parse("(float[2] x) => (float[2] y) { y = Relu(x) }", 999)), ops.Opaque)


def test_an_opaque_subgraph_has_its_captures_as_inputs_and_is_restored():
    function = read("""(float[2] x) => (float[2] y) { a = Exp(x)
        y = other.Run<body = b () => (float[2] t) { t = Add(a, a) }>("", x) }""")
    [opaque] = nodes(function, ops.Opaque)
    assert opaque.values == [function.value("x"), function.value("a")]
    node = origin.restore(opaque.origin, ["t", "u"], ["v"], lambda name: name + "2")
    inner = node.attribute[0].g.node[0]
    assert (node.input, node.output, inner.input, inner.output) == (["", "t"], ["v"], ["u", "u"], ["t2"])


def test_an_op_of_several_nodes_is_one_call():
    [call] = nodes(read("(float[2,3] x) => (int64[3] y) { [pick] y = ArgMax<keepdims=0>(x) }"), ops.Call)
    assert (call.name, call.op_type, call.origin["opset"]) == ("pick", "ArgMax", 18)


def test_local_functions_bind_attributes_defaults_and_absent_inputs():
    function = check(
        """(float[4] x) => (float[4] y) { a = local.Relu<slope=0.5>(x)  y = local.Relu(a) }
        <domain: "local", opset_import: ["" : 18]>
        Relu <slope: float = 3.0> (v, top) => (out) {
            t = LeakyRelu<alpha: float = @slope>(v)  out = Clip(t, "", top) }""",
        {"x": floats(4)},
    )
    assert len(nodes(function, ops.Call)) == 2


def test_functions_that_recurse_or_explode_are_refused():
    def defined(name, callee):
        calls = f"b = local.{callee}(a)  c = local.{callee}(b)"
        return f'<domain: "local", opset_import: ["local" : 1]> {name} (a) => (c) {{ {calls} }}'

    graph = "(float[1] x) => (float[1] y) { y = local.f0(x) }"
    with pytest.raises(irc.IrcError, match="calls itself"):
        read(graph + defined("f0", "f0"))
    with pytest.raises(irc.IrcError, match="expands to more than"):
        read(graph + "".join(defined(f"f{i}", f"f{i + 1}") for i in range(30)))


def test_nested_branches_capture_values_and_constants():
    check(
        """(bool c, bool d, float[n] x) => (float[n] y) <float k = {3}> { e = Exp(x)
        y = If(c) <then_branch = a () => (float[n] t) {
                t = If(d) <then_branch = aa () => (float[n] u) { u = Mul(e, k) },
                           else_branch = ab () => (float[n] v) { v = Neg(x) }> },
            else_branch = b () => (float[n] w) { w = Add(x, k) }> }""",
        *({"c": c, "d": d, "x": floats(3)} for c in (True, False) for d in (True, False)),
    )


def test_a_branch_that_is_invalid_fails_only_when_taken():
    function = read("""(bool c, float[3] x) => (float[?] y) <float[2] w = {1,2}> {
        y = If(c) <then_branch = a () => (float[?] t) { t = Add(x, w) },
                   else_branch = b () => (float[?] e) { e = Neg(x) }> }""")
    assert_same(run(function, [False, floats(3)]), [-floats(3)])
    with pytest.raises(irc.IrcError, match="do not broadcast"):
        run(function, [True, floats(3)])


def test_a_loop_with_a_negative_count_does_not_run():
    check(
        """(int64 m, float[2] x) => (float[2] y) <bool go = {1}> {
        y = Loop(m, go, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
            d = Identity(c)  w = Add(v, x) }> }""",
        *({"m": m, "x": floats(2)} for m in (-1, 0, 3)),
    )


def test_a_carried_value_may_change_its_rank():
    function = read("""(float[2] x) => (float[] y, float[3] sums) <int64 m = {3}, int64[1] front = {0}> {
        y, sums = Loop(m, "", x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w, float s) {
            d = Identity(c)  s = ReduceSum<keepdims=0>(v)
            u = Unsqueeze(v, front)  w = Concat<axis=0>(u, u) }> }""")
    y, sums = run(function, [np.ones(2, np.float32)])
    assert (y.shape, sums.tolist()) == ((2, 2, 2, 2), [2, 4, 8])


def test_scan_follows_axes_and_directions():
    check(
        """(float[2] s, float[2,n] x, float[2] k) => (float[2] y, float[2,n] z) {
        y, z = Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1], scan_output_axes=[1],
            body = b (float[2] a, float[2] r) => (float[2] t, float[2] o) {
                t = Add(a, r)  o = Mul(t, k) }>(s, x) }""",
        {"s": floats(2), "x": floats(2, 3), "k": floats(2, seed=1)},
    )


def test_a_static_sequence_becomes_its_items():
    function = check(
        """(float[n,5] x) => (float[n,1] y, float[n,?] z, int64 count) <int64 two = {2}, int64 last = {-1}> {
        s = SplitToSequence<axis=1>(x, two)  y = SequenceAt(s, last)
        t = SequenceErase(s, last)  u = SequenceInsert(t, x, last)
        z = ConcatFromSequence<axis=1>(u)  count = SequenceLength(u) }""",
        {"x": floats(2, 5)},
    )
    assert not nodes(function, ops.Opaque)


def test_any_other_sequence_passes_through_with_its_type():
    function = read("""(float[n,5] x, int64 i) => (float[?,?] y) {
        s = SplitToSequence(x)  t = SequenceAt(s, i)  y = Neg(t) }""")
    assert function.value("s").element_type.description == "seq(tensor(float))"
    assert function.value("y").element_type is irc.f32


def test_the_onnx_backend_interface():
    model, x = parse(OVERRIDABLE), np.ones(2, np.float32)
    assert onnx_backend.prepare(model, backend="interpreter").run([x])["y"].tolist() == [2, 3]
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert onnx_backend.run_node(node, [x, 3 * x], backend="interpreter")[0].tolist() == [-2, -2]
    assert onnx_backend.is_compatible(model)
    assert not onnx_backend.is_compatible(parse("(float[2] x) => (float[2] y) { y = other.Op(x) }"))
    with pytest.raises(irc.UnsupportedError, match="CUDA"):
        onnx_backend.prepare(model, "CUDA")


def test_reading_does_not_import_onnx_and_does_not_hinder_it(tmp_path):
    onnx.save(parse(TWO_INPUTS), tmp_path / "model.onnx")
    script = """if True:
        import sys, irc
        irc.load(sys.argv[1])
        assert not {"onnx", "ml_dtypes"} & set(sys.modules)
        import onnx
        from irc.formats.onnx.protos import ModelProto
        assert isinstance(onnx.load(sys.argv[1]), ModelProto)"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx"], check=True)


@pytest.mark.parametrize("shape", ["[2, 3, 4]", "[...]", "[1, 3]"])
def test_reshape_keeps_the_ranks_that_the_translation_relied_on(shape):
    function = from_proto(parse("(float[2,3] x) => (float[2,3] y) { s = Squeeze(x) y = Softmax(s) }", 11))
    with pytest.raises(irc.IrcError, match="rank"):
        function.reshape({"x": shape})
    function.reshape({"x": [5, 3]})


def test_opsets_before_7_are_upgraded():
    model = onnx.parser.parse_model("""<ir_version: 3, opset_import: ["": 1]>
    old (float[2, 3] x, float[2] b) => (float[3, 2] y) {
        r = Add<broadcast=1, axis=0>(x, b)  y = Reshape<shape=[3, 2]>(r) }""")
    x, b = np.arange(6, dtype=np.float32).reshape(2, 3), np.float32([10, 20])
    [y] = irc.compile(irc.load(model), "interpreter")([x, b])
    np.testing.assert_array_equal(y, (x + b[:, None]).reshape(3, 2))
