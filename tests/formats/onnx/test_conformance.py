"""The node tests and the networks that ship with the onnx package, on both backends."""

import collections
import functools
from pathlib import Path

import numpy as np
import onnx
import pytest

import irc
from irc.debug.suite import RANDOM, agrees, numeric_cases
from irc.debug.suite import as_array as array
from irc.formats.onnx.converters import NEWEST_OPSET
from irc.formats.onnx.reader import from_proto
from tests.formats.onnx.written import run

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


@functools.cache
def node_cases():
    """Those whose inputs and outputs are numeric tensors, and whose result is not random."""
    cases = [case for case in numeric_cases() if not RANDOM.search(case.name)]
    return [case for case in cases if case.model.opset_import[0].version <= NEWEST_OPSET]


def a_few_of_each_op():
    by_op = collections.defaultdict(list)
    for case in node_cases():
        if "_expanded" not in case.name:
            by_op[case.model.graph.node[0].op_type].append(case)
    return [case for cases in by_op.values() for case in cases[:: len(cases) // 4 + 1]]


def as_given(model, feed):
    pass


def with_dynamic_sizes(model, feed):
    for port in model.graph.input[:1]:
        for dim in port.type.tensor_type.shape.dim:
            dim.Clear()


def with_constant_operands(model, feed):
    for port in model.graph.input[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(port.name), port.name))
    del model.graph.input[1:]


def verdict(case, vary, backend):
    inputs, outputs = case.data_sets[0]
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    feed = {port.name: array(value) for port, value in zip(model.graph.input, inputs, strict=True)}
    vary(model, feed)
    try:
        function = from_proto(model)
        got = irc.compile(function, backend, threads=1)(feed)
    except irc.UnsupportedError:
        return "refused"
    for result, value, expected in zip(function.results, got, map(array, outputs), strict=True):
        if not (agrees(value, expected, case) and result.value.partial_shape.compatible(expected.shape)):
            return "wrong"
    return "pass"


@pytest.mark.parametrize(
    ("vary", "backend"),
    [
        *[(vary, "interpreter") for vary in (as_given, with_dynamic_sizes, with_constant_operands)],
        *[(vary, "cpu") for vary in (as_given, with_constant_operands)],
    ],
)
def test_node_cases(vary, backend):
    cases = node_cases() if vary is as_given else a_few_of_each_op()
    if (
        backend == "cpu"
    ):  # These repeat the other cases in simpler ops, and take as long to compile as all of them.
        cases = [case for case in cases if "_expanded" not in case.name]
    verdicts = {case.name: verdict(case, vary, backend) for case in cases}
    assert len(verdicts) > (1000 if vary is as_given else 300)
    assert [name for name, found in verdicts.items() if found == "wrong"] == []
    refused = [name for name, found in verdicts.items() if found == "refused"]
    if vary is with_dynamic_sizes:  # The standard defines this one only for static sizes.
        refused = [name for name in refused if "causal_conv" not in name]
    assert refused == []


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_light_networks_load_with_their_weights_as_constants(path):
    function = irc.load(path)
    expected = array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    assert len(function.parameters) == 1
    assert function.results[0].value.shape == expected.shape
    assert not [node for node in function.ordered_ops() if isinstance(node, irc.ops.Opaque)]


@functools.cache
def with_random_weights(name):
    """A light network, an image, and onnxruntime's scores. Shipped, all weights of a layer are equal."""
    model, rng = onnx.load(LIGHT / f"{name}.onnx"), np.random.default_rng(0)
    shapes = {tensor.name: array(tensor) for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "ConstantOfShape":
            shape = shapes[node.input[0]]
            limit = np.sqrt(6 / shape[1:].prod())  # A filter keeps the variance; a vector may be one.
            weights = rng.uniform(-limit, limit, shape) if len(shape) > 1 else rng.uniform(0.25, 0.75, shape)
            value = onnx.numpy_helper.from_array(weights.astype(np.float32))
            node.CopyFrom(onnx.helper.make_node("Constant", [], node.output, value=value))
        elif node.op_type == "Softmax":  # It would hide all but the largest scores.
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    [port] = [port for port in model.graph.input if port.name not in shapes]
    feed = {port.name: rng.standard_normal((1, 3, 224, 224), np.float32)}
    return model, feed, run(model, feed)[0]


def light_network_error(name, backend):
    model, feed, expected = with_random_weights(name)
    [got] = irc.compile(from_proto(model), backend, threads=1)(feed)
    return np.abs(got - expected).max() / expected.std()


each_light_network = pytest.mark.parametrize("name", ["light_squeezenet", "light_shufflenet"])


@each_light_network
@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
def test_light_networks_run(name, backend):
    assert light_network_error(name, backend) < 1e-4


@each_light_network
def test_light_networks_notice_a_wrong_kernel(name, monkeypatch):
    monkeypatch.setattr(irc.ops.Relu, "compute", lambda self, data: np.zeros_like(data))
    assert light_network_error(name, "interpreter") > 0.1
