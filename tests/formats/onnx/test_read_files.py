"""Reading tensors from the model's file and from data files, sound or broken."""

import contextlib
import json
import mmap
import random
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import irc
from irc.core.evaluator import evaluate_outputs
from irc.formats.onnx import origin
from irc.formats.onnx.types import ELEMENT_TYPES, type_proto, value_type
from tests.oracles import floats

with_links = pytest.mark.skipif(sys.platform == "win32", reason="Windows has links only for some users")
NUMERIC = [code for code, kind in ELEMENT_TYPES.items() if kind.bitwidth]


def holding(tensor, nodes=None):
    """A model whose output is the initializer "w", or what `nodes` make of it."""
    nodes = nodes or [helper.make_node("Identity", ["w"], ["y"])]
    graph = helper.make_graph(nodes, "g", [], [onnx.ValueInfoProto(name="y")], [tensor])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def load(model, path):
    path.write_bytes(model.SerializeToString())
    return irc.load(path)


def weights(model, path):
    return evaluate_outputs([load(model, path).value("w")], {})[0]


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, memoryview) and isinstance(array.obj, mmap.mmap)


def external(location, **place):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[3], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **place}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("code", NUMERIC, ids=TensorProto.DataType.Name)
def test_every_element_type(code, raw, tmp_path):
    for count in (5, 5001):
        expected = np.resize([1, -2, 2, 4, -1], count).astype(helper.tensor_dtype_to_np_dtype(code))
        tensor = (
            numpy_helper.from_array(expected, "w")
            if raw
            else helper.make_tensor("w", code, [count], expected)
        )
        got, expected = weights(holding(tensor), tmp_path / "m.onnx"), numpy_helper.to_array(tensor)
        assert got.dtype == expected.dtype
        np.testing.assert_array_equal(got.astype(float), expected.astype(float))


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.skipif(sys.platform == "win32", reason="there only irc replaces a mapped file")
def test_large_weights_are_views_of_the_file_that_outlast_its_replacement(raw, tmp_path, monkeypatch):
    monkeypatch.setattr("irc.formats.onnx.reader.READ_BYTES", 0)
    expected, path = floats(110, 100), tmp_path / "m.onnx"
    tensor = helper.make_tensor("w", TensorProto.FLOAT, expected.shape, expected, raw)
    got = weights(holding(tensor), path)
    (tmp_path / "new").write_bytes(b"other")
    (tmp_path / "new").replace(path)
    assert is_mapped(got) and not got.flags.writeable
    assert np.array_equal(got, expected)


def test_an_opaque_node_carries_its_tensors_along(tmp_path):
    large, stored = floats(2000), floats(3)
    stored.tofile(tmp_path / "w.data")
    node = helper.make_node(
        "Op", [], ["y"], domain="other", a=numpy_helper.from_array(large), b=external("w.data")
    )
    opaque = load(holding(numpy_helper.from_array(stored, "w"), [node]), tmp_path / "m.onnx").value("y").node
    a, b = origin.restore(opaque.origin, [], ["y"], str).attribute
    assert np.array_equal(numpy_helper.to_array(a.t), large)
    assert np.array_equal(numpy_helper.to_array(b.t), stored)


def test_a_complex_initializer_passes_through(tmp_path):
    function = load(holding(numpy_helper.from_array(np.ones(2, np.complex64), "w")), tmp_path / "m.onnx")
    assert function.value("y").element_type.description == "tensor(complex64)"


def test_a_sparse_initializer(tmp_path):
    model = holding(numpy_helper.from_array(floats(1), "unused"))
    parts = (
        numpy_helper.from_array(np.array([5, 7]), "w"),
        numpy_helper.from_array(np.array([[0, 1], [1, 0]])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    assert weights(model, tmp_path / "m.onnx").tolist() == [[0, 5], [7, 0]]


def test_opaque_types_can_be_spelled_again():
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    mapping = helper.make_map_type_proto(TensorProto.STRING, helper.make_sequence_type_proto(tensor))
    for proto in (tensor, mapping, helper.make_optional_type_proto(helper.make_sequence_type_proto(mapping))):
        assert type_proto(value_type(proto)) == proto


def test_external_data_is_mapped_from_its_offset(tmp_path):
    (tmp_path / "sub").mkdir()
    np.arange(1 << 22, dtype=np.float32).tofile(tmp_path / "sub/w.data")
    tensor = external("sub/w.data", offset=8)
    tensor.dims[0] = 5000
    function = load(holding(tensor), tmp_path / "m.onnx")
    assert function.value("w").constant.tolist() == list(range(2, 5002))
    assert is_mapped(function.value("w").constant)
    assert function.metadata["onnx"]["external_data"]


@with_links
def test_a_model_and_its_data_may_both_be_links_into_one_store(tmp_path):
    store, folder = tmp_path / "store", tmp_path / "snapshot"
    store.mkdir(), folder.mkdir()
    floats(3).tofile(store / "a")
    (store / "b").write_bytes(holding(external("w.data")).SerializeToString())
    (folder / "w.data").symlink_to(store / "a")
    (folder / "m.onnx").symlink_to(store / "b")
    assert np.array_equal(irc.load(folder / "m.onnx").value("w").constant, floats(3))


@pytest.mark.parametrize(
    ("location", "place", "message"),
    [
        ("gone.data", {}, '"gone.data".* is missing'),
        ("w.data", {"offset": 4}, '"w.data".* is too short'),
        ("w.data", {"length": 8}, "8 bytes, not 12"),
        ("w.data", {"offset": -4}, "no valid offset"),
        ("../outside.data", {}, "outside the model's folder"),
        ("{root}/outside.data", {}, "outside the model's folder"),
        pytest.param("link.data", {}, "outside the model's folder", marks=with_links),
    ],
)
def test_bad_external_data_is_refused_by_name(location, place, message, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (folder / "w.data", tmp_path / "outside.data"):
        path.write_bytes(bytes(12))
    if location == "link.data":
        (folder / location).symlink_to(tmp_path / "outside.data")
    with pytest.raises(irc.IrcError, match=message):
        load(holding(external(location.format(root=tmp_path), **place)), folder / "m.onnx")


def test_the_data_file_of_another_model_is_refused(tmp_path):
    for seed, name in enumerate("ab"):
        model = holding(numpy_helper.from_array(floats(1000, seed=seed), "w"))
        irc.save(load(model, tmp_path / "m.onnx"), tmp_path / f"{name}.onnx", external_data=True)
    assert "metadata_props" not in irc.load(tmp_path / "a.onnx").metadata["onnx"]
    (tmp_path / "b.onnx.data").replace(tmp_path / "a.onnx.data")
    with pytest.raises(irc.IrcError, match="belongs to another model"):
        irc.load(tmp_path / "a.onnx")


def test_a_cut_off_file_is_refused(tmp_path):
    data, path = holding(numpy_helper.from_array(floats(1500), "w")).SerializeToString(), tmp_path / "m.onnx"
    for length in (*range(60), 3000, *range(len(data) - 20, len(data))):
        path.write_bytes(data[:length])
        with pytest.raises(irc.IrcError, match=r"m\.onnx"):
            irc.load(path)


def test_a_damaged_file_loads_or_is_refused_but_never_crashes(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17], doc_string: "text">
        g (bool c, float[n,1,4] x) => (float[n,?] y) <float[1,1,2] w = {1,2}> {
        [conv] a = Conv<pads=[1,0], strides=[2]>(x, w)  f = Flatten<axis=2>(a)
        y = If(c) <then_branch = t () => (float[n,?] u) { u = Softmax(f) },
                   else_branch = e () => (float[n,?] v) { v = Trilu<upper=0>(f) }> }""")
    rng, path, loaded = random.Random(0), tmp_path / "m.onnx", 0
    for _ in range(600):
        data = bytearray(model.SerializeToString())
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])
        path.write_bytes(data)
        with contextlib.suppress(irc.IrcError):
            json.dumps(irc.load(path).metadata)
            loaded += 1
    assert 0 < loaded < 600
