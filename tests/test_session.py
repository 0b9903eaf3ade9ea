"""irc.InferenceSession does what onnxruntime's does, and irc.load takes models from memory."""

import pickle
import queue
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

import irc

TEXT = """
<ir_version: 9, opset_import: ["": 19], producer_name: "maker", domain: "org.test", model_version: 4,
 doc_string: "about", metadata_props: ["labels": "a,b"]>
net (float[batch, None, 64] x, int64[?] ids, float[64] bias, bool flag)
    => (float[batch, rows, 64] y, int64[count] doubled, bool[] flipped, float[n] shifted) {
  product = MatMul(x, w)
  y = Add(product, bias)
  doubled = Add(ids, ids)
  flipped = Not(flag)
  shifted = Neg(bias)
}
"""
RNG = np.random.default_rng(0)
FEED = {"x": RNG.standard_normal((2, 3, 64), np.float32), "ids": np.arange(5), "flag": np.array(True)}


@pytest.fixture(scope="module")
def model():
    proto = onnx.parser.parse_model(TEXT)
    for name, shape in (("w", (64, 64)), ("bias", (64,))):
        proto.graph.initializer.append(numpy_helper.from_array(RNG.standard_normal(shape, np.float32), name))
    return proto


@pytest.fixture(scope="module")
def ours(model):
    return irc.InferenceSession(model.SerializeToString())


@pytest.fixture(scope="module")
def theirs(model):
    return ort.InferenceSession(model.SerializeToString())


def assert_same(got, expected):
    assert len(got) == len(expected)
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4, strict=True)


@pytest.mark.parametrize("method", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_ports_are_described_alike(ours, theirs, method):
    got, expected = ([(p.name, p.type, p.shape) for p in getattr(s, method)()] for s in (ours, theirs))
    assert got == expected


def test_metadata_and_providers_are_alike(ours, theirs):
    for name in (name for name in dir(theirs.get_modelmeta()) if not name.startswith("_")):
        assert getattr(ours.get_modelmeta(), name) == getattr(theirs.get_modelmeta(), name), name
    assert ours.get_providers() == theirs.get_providers()
    assert ours.get_provider_options() == theirs.get_provider_options()
    assert ours.end_profiling() == theirs.end_profiling()


@pytest.mark.parametrize("names", [None, [], ["doubled", "y"], ("y",)])
@pytest.mark.parametrize(
    "more",
    [{}, {"bias": np.ones(64, "f")}, {"ids": [4, 5]}, {"x": ort.OrtValue.ortvalue_from_numpy(FEED["x"])}],
)
def test_runs_are_alike(ours, theirs, names, more):
    got = ours.run(names, FEED | more, ort.RunOptions())
    assert type(got) is list
    assert_same(got, theirs.run(names, FEED | more))


def test_a_model_comes_from_any_file_or_from_memory(model, theirs, tmp_path):
    (path := tmp_path / "blob").write_bytes(data := model.SerializeToString())
    for source in (path, str(path), model, bytearray(data)):
        assert_same(irc.InferenceSession(source).run(None, FEED), theirs.run(None, FEED))
    assert irc.InferenceSession(path)._model_path == ort.InferenceSession(path)._model_path


def test_load_keeps_nothing_that_the_caller_can_change(model, theirs):
    data, proto = bytearray(model.SerializeToString()), onnx.ModelProto.FromString(model.SerializeToString())
    functions = [irc.load(data), irc.load(memoryview(data)), irc.load(proto, freeze_initializers=True)]
    assert proto == model
    data[:] = bytes(len(data))
    proto.Clear()
    for function in functions:
        assert_same(irc.compile(function, "interpreter")(FEED), theirs.run(None, FEED))
    assert [len(function.parameters) for function in functions] == [4, 4, 3]


def test_a_model_in_memory_finds_its_data_in_a_folder(model, theirs, tmp_path):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, path := tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    with pytest.raises(irc.IrcError, match="has no folder"):
        irc.load(path.read_bytes())
    function = irc.load(path.read_bytes(), folder=str(tmp_path))
    assert_same(irc.compile(function, "interpreter")(FEED), theirs.run(None, FEED))
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    assert_same(irc.InferenceSession(path.read_bytes(), options).run(None, FEED), theirs.run(None, FEED))


def test_options_set_threads_and_save_the_optimized_model(model, theirs, tmp_path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 3, str(tmp_path / "small.onnx")
    session = irc.InferenceSession(model, options, ["CPUExecutionProvider"], [{}], disabled_optimizers=[])
    assert session._model._threads == 3
    assert session.get_session_options() is options
    assert_same(ort.InferenceSession(tmp_path / "small.onnx").run(None, FEED), theirs.run(None, FEED))
    assert (
        irc.InferenceSession(model, SimpleNamespace(intra_op_num_threads=3), threads=1)._model._threads == 1
    )


def test_only_a_provider_for_another_device_warns(model, recwarn):
    irc.InferenceSession(model, providers=ort.get_available_providers()[-2:])
    assert not recwarn
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider"):
        irc.InferenceSession(model, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])


def test_bindings_are_alike(ours, theirs):
    def bound_run(session):
        x, y = FEED["x"].copy(), np.zeros((2, 3, 64), "f")
        doubled, binding = ort.OrtValue.ortvalue_from_numpy(np.zeros(5, np.int64)), session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_ortvalue_input("ids", ids := ort.OrtValue.ortvalue_from_numpy(FEED["ids"]))
        binding.bind_cpu_input("flag", FEED["flag"])
        binding.bind_output("shifted")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        binding.bind_ortvalue_output("doubled", doubled)
        x *= 2  # Bound memory is read at the run.
        session.run_with_iobinding(binding)
        forms = [(value.shape(), value.data_type(), value.element_type()) for value in binding.get_outputs()]
        return forms, [y, doubled.numpy(), ids.numpy(), *binding.copy_outputs_to_cpu()]

    (forms, arrays), (expected_forms, expected) = bound_run(ours), bound_run(theirs)
    assert forms == expected_forms
    assert_same(arrays, expected)


def test_values_feed_the_next_run(ours):
    [once] = ours.run_with_ort_values(["doubled"], FEED)
    [twice] = ours.run_with_ort_values(["doubled"], FEED | {"ids": once})
    assert twice.numpy().tolist() == [0, 4, 8, 12, 16]


def test_an_asynchronous_run_reports_results_and_errors(ours):
    answers = queue.Queue()
    ours.run_async(["doubled"], FEED, lambda *answer: answers.put(answer), "mine")
    [doubled], data, error = answers.get(timeout=60)
    assert (doubled.tolist(), data, error) == ([0, 2, 4, 6, 8], "mine", "")
    ours.run_async(None, {}, lambda *answer: answers.put(answer), None)
    assert "was not fed" in answers.get(timeout=60)[2]


def test_a_session_pickles(ours):
    assert_same(pickle.loads(pickle.dumps(ours)).run(None, FEED), ours.run(None, FEED))


def too_small_a_buffer(session):
    binding, y = session.io_binding(), np.zeros(3, "f")
    for name, array in FEED.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s: s.run("y", FEED), "must be a list"),
        (lambda s: s.run(["z"], FEED), "no output 'z'"),
        (lambda s: s.run(None, list(FEED.values())), "a dict of arrays"),
        (lambda s: s.run(None, FEED | {"ids": np.ones(2)}), "must be i64"),
        (lambda s: s.run(None, FEED, SimpleNamespace(terminate=True)), "terminate"),
        (lambda s: s.io_binding().bind_output("y", "cuda"), "memory of cuda"),
        (lambda s: s.io_binding().bind_input("x", "cpu", 0, np.float32, [1], 0), "address 0"),
        (lambda s: s.io_binding().get_outputs(), "no outputs yet"),
        (too_small_a_buffer, r"bound to it is f32\[3\]"),
        (ort.IOBinding, r"session.io_binding\(\)"),
        (lambda _: irc.InferenceSession("missing.onnx"), "missing.onnx"),
        (lambda _: irc.InferenceSession(None), "a file's path"),
        (lambda _: irc.InferenceSession(b"model.onnx"), "not an ONNX model"),
        (lambda _: irc.InferenceSession(b"", providers="CPUExecutionProvider"), "a list of names"),
        (lambda _: irc.load(b""), "no graph"),
        (lambda _: irc.load(b"version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda _: irc.load(b"", foldr="."), "did you mean folder"),
    ],
)
def test_a_mistake_gets_a_clear_error(ours, mistake, message):
    with pytest.raises(irc.IrcError, match=message):
        mistake(ours)


def test_onnxruntime_is_not_imported(model, tmp_path):
    onnx.save(model, path := tmp_path / "m.onnx")
    code = "import irc, sys; irc.InferenceSession(sys.argv[1]); assert 'onnxruntime' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, path], check=True)
