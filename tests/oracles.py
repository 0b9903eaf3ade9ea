"""Runs one op in irc and in its peers, so that tests can compare them.

An input is a numpy array, which is fed at run time, or a Python number or list, which is a constant.
"""

import functools
import itertools

import numpy as np

from irc import ops
from irc.core.composite import decomposed
from irc.core.declaration import as_outputs
from irc.core.element_type import ElementType
from irc.core.evaluator import evaluate_outputs
from irc.core.fields import is_internal
from irc.core.shape import PartialShape
from irc.ops.opsets import first_opset

_SPELLINGS = {"exclude_pad": "exclude-pad"}


def floats(*shape, seed=0, low=-2.0, high=2.0):
    """Seeded f32 values, which differ from shape to shape."""
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def integers(*shape, low, high, dtype=np.int64, seed=0):
    """Seeded values from `low` up to but not including `high`."""
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def build(kind, inputs, attributes, shape_of=lambda array: array.shape):
    """A node with a Parameter for each array among `inputs`, and the feed for them."""
    feed = {}

    def operand(value):
        if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            return [operand(item) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        parameter = ops.Parameter(ElementType.of(value.dtype), shape_of(value)).output()
        feed[parameter] = value
        return parameter

    return kind(*map(operand, inputs), **attributes), feed


def run_irc(kind, inputs, attributes):
    node, feed = build(kind, inputs, attributes)
    return evaluate_outputs(node.outputs, feed)


def assert_same(got, expected, rtol=1e-4, atol=1e-5):
    """Lists of arrays agree in shapes, element types and values; integers exactly."""
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ElementType.of(ours.dtype).is_float:
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, atol)
        else:
            np.testing.assert_array_equal(ours, theirs)


def check(kind, inputs, attributes, expected, **tolerances):
    """The kernel, `upgrade` and `decompose` give `expected`, and inference allows it, whether the
    inputs' shapes are static, dynamic or of unknown rank."""
    for shape_of in (lambda a: a.shape, lambda a: PartialShape.of_rank(a.ndim), lambda a: PartialShape()):
        node, feed = build(kind, inputs, attributes, shape_of)
        upgraded = node.upgrade()
        if upgraded is not None:
            parts = (
                upgraded if isinstance(upgraded, list | tuple) else getattr(upgraded, "outputs", [upgraded])
            )
            upgraded = as_outputs(parts, [False] * len(parts))
        for outputs in filter(None, (node.outputs, upgraded, decomposed(node))):
            for output, array in zip(outputs, expected, strict=True):
                assert output.partial_shape.compatible(array.shape), (output, array.shape)
            assert_same(evaluate_outputs(outputs, feed), expected, **tolerances)


def check_with_openvino(kind, inputs, attributes, **tolerances):
    """`check` against OpenVINO. Where it infers a static shape, so must irc."""
    node, feed = build(kind, inputs, attributes)
    model = openvino_model(node, feed)
    check(kind, inputs, attributes, _run_openvino(model, feed), **tolerances)
    for ours, theirs in zip(node.outputs, model.outputs, strict=True):
        assert ours.partial_shape.is_static or theirs.partial_shape.is_dynamic


def run_openvino(kind, inputs, attributes):
    node, feed = build(kind, inputs, attributes)
    return _run_openvino(openvino_model(node, feed), feed)


def fold_in_openvino(kind, inputs, attributes):
    """The result of OpenVINO's own reference kernel, for cases where its CPU plugin departs from it."""
    from openvino.passes import ConstantFolding, Manager

    model, manager = openvino_model(kind(*inputs, **attributes), {}), Manager()
    manager.register_pass(ConstantFolding())
    manager.run_passes(model)
    return [np.array(result.input_value(0).get_node().data) for result in model.get_results()]


def openvino_model(node, feed):
    """The op of the same name, version and attributes. Inputs that are not fed must be constant."""
    import openvino as ov
    from openvino.utils.node_factory import NodeFactory

    parameters = {s: ov.op.Parameter(ov.Type(a.dtype), ov.Shape(a.shape)) for s, a in feed.items()}
    sources = [parameters[s] if s in feed else ov.op.Constant(np.array(s.constant)) for s in node.inputs]
    attributes = {
        _SPELLINGS.get(name, name): list(value) if isinstance(value, tuple) else getattr(value, "name", value)
        for name, value in node.attributes.items()
        if value is not None and not is_internal(node.attribute_fields[name])
    }
    factory = NodeFactory(f"opset{first_opset(type(node))}")
    peer = factory.create(node.type_info.name, [source.output(0) for source in sources], attributes)
    return ov.Model(peer.outputs(), list(parameters.values()))


@functools.cache
def _openvino_core():
    import openvino

    return openvino.Core()


def _run_openvino(model, feed):
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "SNIPPETS_MODE": "DISABLE"}
    compiled = _openvino_core().compile_model(model, "CPU", options)
    results = compiled([np.array(array, order="C") for array in feed.values()])
    return [np.array(results[index]) for index in range(len(model.outputs))]


def onnx_model(op_type, inputs, attributes, outputs=1, opset=21):
    """One ONNX node, with all its inputs as initializers. None leaves an input out."""
    from onnx import helper, numpy_helper

    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    arrays = [np.asarray(value) for value in inputs if value is not None]
    tensors = list(itertools.starmap(numpy_helper.from_array, zip(arrays, filter(None, names), strict=True)))
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(op_type, names, results, **attributes)
    graph = helper.make_graph(
        [node], "one", [], list(map(helper.make_empty_tensor_value_info, results)), tensors
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def run_onnxruntime(op_type, inputs, attributes, outputs=1, opset=21):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)  # Under Wine, printing a warning crashes it.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    model = onnx_model(op_type, inputs, attributes, outputs, opset)
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {})


def run_onnx_reference(op_type, inputs, attributes, outputs=1, opset=21):
    """ONNX's own evaluator, for the element types that onnxruntime cannot hand back."""
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(onnx_model(op_type, inputs, attributes, outputs, opset)).run(None, {})


def cases(*rows):
    """Parametrize a test by rows of (op class, inputs, attributes)."""
    import pytest

    names = [f"{kind.type_info}-{index}" for index, (kind, *_) in enumerate(rows)]
    return pytest.mark.parametrize(("kind", "inputs", "attributes"), rows, ids=names)
