"""The file around the nodes: interface, names, shapes, metadata, opsets and weights."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import irc
from irc import ops
from irc.core.element_type import boolean, f32
from irc.formats.onnx import writer
from irc.formats.onnx.reader import from_proto
from irc.formats.onnx.writer import to_model
from tests.formats.onnx.written import all_graphs, op_types, run, spelled_shape
from tests.oracles import assert_same, floats


def parsed(text, opset=18, more=""):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}{more}]> g {text}')


def rewritten(model, **options):
    return to_model(from_proto(model), **options)


def layer(weight):
    x = ops.Parameter(f32, ["n", len(weight)], name="x")
    return irc.Function({"y": ops.Tanh(x @ weight)}, [x])


def test_a_round_trip_keeps_what_the_source_said():
    source = parsed("(float[n,3] x, float[3] w, bool unused) => (float[n,3] y) <float[3] w = {1,2,3}>"
                    '{ ["größe, <1>"] "a b" = Mul(x, w) [last] y = Relu("a b") }')  # fmt: skip
    source.producer_name, source.domain, source.model_version, source.doc_string = "maker", "org", 3, "about"
    for part in (source, source.graph, source.graph.node[0], source.graph.input[0]):
        part.metadata_props.add(key="k", value="v")
        part.doc_string = "notes"
    written = rewritten(source)
    assert [(info.name, spelled_shape(info)) for info in written.graph.value_info] == [("a b", ["n", 3])]
    assert numpy_helper.to_array(written.graph.initializer[0]).tolist() == [1, 2, 3]
    for model in (source, written):
        del model.graph.value_info[:], model.graph.initializer[:]
    assert onnx.printer.to_text(written) == onnx.printer.to_text(source)
    assert written.graph.input == source.graph.input
    assert (written.graph.doc_string, written.graph.node[0].doc_string) == ("notes", "notes")
    assert written.graph.node[0].metadata_props == source.graph.node[0].metadata_props


def test_the_function_is_left_as_it_was(tmp_path):
    x = ops.Parameter(f32, ["n", 4])
    function = irc.Function([ops.Gelu(ops.LayerNormalization(x, floats(4)))], [x])

    def state():
        return function.revision, [
            (n, list(o.uses), o.names) for n in function.ordered_ops() for o in n.outputs
        ]

    before = state()
    irc.save(function, tmp_path / "m.onnx", opset=11)
    assert state() == before


def test_clashing_names_are_made_unique():
    x = ops.Parameter(f32, [2], name="x")
    first = ops.Exp(x, name="same")
    second = ops.Tanh(first, name="same")
    first.output().names, second.output().names = ("x",), ("y",)
    model = to_model(irc.Function({"y": -second, "x": x}, [x]))
    assert [(n.name, n.output[0]) for n in model.graph.node] == [
        ("same", "x_1"),
        ("same_1", "y_1"),
        ("Neg", "y"),
    ]
    with pytest.raises(irc.IrcError, match="same name"):
        to_model(irc.Function({"z": -(z := ops.Parameter(f32, [2], name="z"))}, [z]))


def test_bounds_come_back(tmp_path):
    x = ops.Parameter(f32, '[batch:1..8, 2.., "a, b":..5, ?]', name="x")
    irc.save(irc.Function([ops.Relu(x)], [x]), tmp_path / "m.onnx")
    assert str(irc.load(tmp_path / "m.onnx").parameters[0].shape) == str(x.shape)


def test_one_name_is_never_two_sizes():
    source = parsed(
        '(float[a] x, float[b] y, float["a + b"] z) => (float[?] out)'
        "{ t = Concat<axis=0>(x, y) u = Concat<axis=0>(x, x) v = Relu(z)"
        "out = Concat<axis=0>(t, u, v) }"
    )
    shapes = {info.name: spelled_shape(info) for info in rewritten(source).graph.value_info}
    assert shapes == {"t": [""], "u": ["2*a"], "v": ["a + b"]}


@pytest.mark.parametrize(
    ("given", "declared", "written"),
    [("n", "own", "own"), ("n", "1", "n"), ("?", "1", ""), ("2", "own", 2), ("n", "m", "n")],
)
def test_the_size_of_an_output(given, declared, written):
    source = parsed(f"(float[{given}] x, float[m] other) => (float[{declared}] y) {{ y = Relu(x) }}")
    assert spelled_shape(rewritten(source).graph.output[0]) == [written]


def test_a_deep_graph_is_written_with_few_shapes():
    value = x = ops.Parameter(f32, ["batch", 8])
    for _ in range(5000):
        value = ops.Tanh(value)
    model = to_model(irc.Function([value], [x]))
    assert len(model.graph.node) == 5000
    assert 0 < sum(info.ByteSize() for info in model.graph.value_info) < 40_000


def test_equal_weights_are_stored_once_where_their_readers_meet():
    shared, own, almost = floats(40, 40), floats(40, 40, seed=1), floats(40, 40)
    almost[7, 7] += 1

    def branch(*weights):
        value = x = ops.Parameter(f32, [1, 40])
        for weight in weights:
            value = value @ weight.copy()
        return irc.Function([value], [x])

    x, flag = ops.Parameter(f32, [1, 40], name="x"), ops.Parameter(boolean, [], name="flag")
    model = to_model(
        irc.Function([ops.If(flag, [x], branch(shared, own, own), branch(shared, almost))], [x, flag])
    )
    assert [len(graph.initializer) for graph in all_graphs(model.graph)] == [1, 1, 1]
    row = floats(1, 40)
    assert_same(run(model, {"x": row, "flag": np.array(False)}), [row @ shared @ almost], atol=1e-3)


@pytest.mark.parametrize("name", ["i4", "u4", "i2", "f4e2m1", "bf16", "f8e4m3", "boolean", "u64", "string"])
def test_constants_of_every_type(name):
    kind = irc.ElementType.of(name)
    numbers = np.array([[1, 0, -1], [-2, 1, 1], [0, 0, 1]]).T
    array = numbers.astype(str).astype(object) if name == "string" else numbers.astype(kind.dtype)
    model = to_model(irc.Function([ops.Constant(array)], []), opset=25)
    assert numpy_helper.to_array(model.graph.node[0].attribute[0].t).tolist() == array.tolist()


def test_external_data_is_kept_also_over_the_input(tmp_path):
    path, weight, row = tmp_path / "a model.onnx", floats(600, 600), floats(1, 600)
    irc.save(layer(weight.T), path, external_data=True)
    irc.save(irc.load(path), path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a model.onnx", "a model.onnx.data"]
    assert path.stat().st_size < 1000
    onnx.checker.check_model(path)
    assert_same(run(path, {"x": row}), [np.tanh(row @ weight.T)], atol=1e-3)
    irc.save(irc.load(path), path, external_data=False)
    assert path.stat().st_size > weight.nbytes
    assert not onnx.load(path).metadata_props


def test_the_data_of_another_model_is_refused(tmp_path):
    for seed, name in enumerate("ab"):
        irc.save(layer(floats(40, 40, seed=seed)), tmp_path / f"{name}.onnx", external_data=True)
    (tmp_path / "b.onnx.data").replace(tmp_path / "a.onnx.data")
    with pytest.raises(irc.IrcError, match=r"a\.onnx\.data.*another model"):
        irc.load(tmp_path / "a.onnx")


def test_past_protobufs_limit_weights_go_outside(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_PROTOBUF_LIMIT", 5000)
    function, path = layer(floats(40, 40)), tmp_path / "m.onnx"
    path.write_bytes(b"precious")
    with pytest.raises(irc.IrcError, match="external data"):
        irc.save(function, path, external_data=False)
    assert path.read_bytes() == b"precious"
    irc.save(function, path)
    assert (tmp_path / "m.onnx.data").stat().st_size >= 6400


@pytest.mark.parametrize("opset", [6, 1000, "17"])
def test_an_opset_that_does_not_exist_is_refused(opset):
    with pytest.raises(irc.IrcError, match=r"opset must be in 7\.\."):
        to_model(layer(floats(2, 2)), opset=opset)


@pytest.mark.parametrize(("old", "new"), [(11, 13), (13, 11), (11, 21), (17, 12)])
def test_another_opset_means_the_same(old, new):
    source = parsed(
        "(float[n,3,4] x) => (float[n,3,4] y, int64[n,1,4] i)"
        "{ s = Softmax<axis=1>(x) h = Hardmax<axis=1>(x) y = Add(s, h) i = ArgMax<axis=1>(x) }",
        old,
    )
    written, feed = rewritten(source, opset=new), {"x": floats(2, 3, 4)}
    onnx.checker.check_model(written, full_check=True)
    assert_same(run(written, feed), run(source, feed))


def test_an_opaque_op_moves_only_to_an_opset_where_it_is_the_same():
    source = parsed("(string[n] x) => (string[n] y) { [joiner] y = StringConcat(x, x) }", 20)
    assert op_types(rewritten(source, opset=22)) == ["StringConcat"]
    with pytest.raises(irc.UnsupportedError, match=r'"joiner".*opset 19'):
        rewritten(source, opset=19)


def test_local_functions_stay_while_they_are_called():
    head = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    source = parsed(
        f"(float[3] x) => (float[3] y) {{ y = local.Outer(x) }} {head} Inner (v) => (w) {{ w = Neg(v) }}"
        f"{head} Unused (v) => (w) {{ w = Abs(v) }}"
        f"{head} Outer (v) => (w) {{ t = local.Inner(v) w = Exp(t) }}",
        more=', "local" : 1',
    )
    assert [function.name for function in rewritten(source).functions] == ["Inner", "Outer"]
    assert op_types(rewritten(source, opset=13)) == ["Neg", "Exp"]


def test_the_same_bytes_for_any_hash_seed_and_no_heavy_import(tmp_path):
    text = "(float[n,3] x, bool c) => (float[n,3] y) <float[3] w = {1,2,3}> { a = Mul(x, w) y = If(c) <"
    text += "then_branch = t () => (float[n,3] p) { p = Add(a, x) },"
    text += "else_branch = e () => (float[n,3] q) { q = Sub(x, w) }> }"
    onnx.save(parsed(text), tmp_path / "in.onnx")
    code = "import sys, irc; f = irc.load('in.onnx'); irc.optimize(f); irc.save(f, sys.argv[1] + '.onnx');"
    code += "assert not {'onnx', 'ml_dtypes'} & set(sys.modules)"
    for seed in "12":
        settings = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", code, seed], cwd=tmp_path, env=settings, check=True)
    assert (tmp_path / "1.onnx").read_bytes() == (tmp_path / "2.onnx").read_bytes()
