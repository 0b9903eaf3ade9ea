"""Reading ONNX models."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from irc._system.mapping import mapped
from irc.core.element_type import Array
from irc.core.errors import IrcError, ValidationError
from irc.core.function import FIXED_RANKS, Function
from irc.core.interface import unify_symbols
from irc.core.relaxation import loose_places, loosen
from irc.formats.onnx import model_file, origin, ports, stamp, types
from irc.formats.onnx.context import Context
from irc.formats.onnx.functions import check_calls
from irc.formats.onnx.protos import GraphProto, ModelProto, text
from irc.formats.onnx.scope import Scope
from irc.formats.onnx.tensors import TensorStore
from irc.formats.onnx.versions import OLDEST_OPSET
from irc.formats.weights import READ_BYTES

_FIRST_IR_WITH_OVERRIDES = 4


def read(path: Path, *, freeze_initializers: bool = False, share_dimensions: bool = True) -> Function:
    """The model in a `.onnx` file. Large weights are views of the file.

    With `freeze_initializers`, an input that has an initializer becomes a constant. Without
    `share_dimensions`, dimensions of inputs may differ even where they have the same name.
    """
    data = mapped(path, read_below=READ_BYTES)
    tensors = TensorStore(path.parent, data, path)
    return converted(model_file.parse(data), tensors, freeze_initializers, share_dimensions)


def from_proto(
    model: ModelProto,
    *,
    folder: Path | None = None,
    freeze_initializers: bool = False,
    share_dimensions: bool = True,
) -> Function:
    """`read` for a model in memory, which stays unchanged. External data is looked for in `folder`."""
    return converted(model, TensorStore(folder), freeze_initializers, share_dimensions)


def converted(model: ModelProto, tensors: TensorStore, freeze: bool, share_dimensions: bool) -> Function:
    """Names are not shared where that leaves the model valid for no inputs, or only for empty ones."""
    opset = ports.opset_versions(model.opset_import).get("", OLDEST_OPSET)
    if opset < OLDEST_OPSET:
        from irc.formats.onnx.old_opsets import upgraded

        if (newer := upgraded(model, tensors)) is not model:
            function = converted(newer, tensors, freeze, share_dimensions)
            op_types = sorted({text(node.op_type) for node in model.graph.node})
            function.metadata[origin.KEY] |= {"old_opset": opset, "old_op_types": op_types}
            return function
    if share_dimensions and ports.repeat_a_name(model.graph.input):
        with suppress(ValidationError):
            function = _function(model, tensors, freeze, share_dimensions=True)
            loose = loose_places(function.parameters)
            if all(function.parameters[at].output().partial_shape[axis].max for at, axis in loose):
                return function
        share_dimensions = False
    return _function(model, tensors, freeze, share_dimensions)


def _function(model: ModelProto, tensors: TensorStore, freeze: bool, share_dimensions: bool) -> Function:
    if not model.HasField("graph"):
        raise IrcError("this is not an ONNX model, or it is cut off: it has no graph")
    graph, opsets = model.graph, ports.opset_versions(model.opset_import)
    if not opsets:
        raise IrcError("the model imports no opset; the file may be cut off")
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    check_calls(functions)

    properties = ports.properties(model.metadata_props)
    bounds, tensors.stamp = properties.pop(origin.BOUNDS_PROPERTY, ""), properties.pop(stamp.PROPERTY, None)
    defaults = _defaults(graph, tensors)
    is_frozen = freeze or model.ir_version < _FIRST_IR_WITH_OVERRIDES
    inputs = [port for port in graph.input if not (is_frozen and port.name in defaults)]
    shapes = unify_symbols(ports.input_shapes(inputs, bounds, shared=share_dimensions))
    parameters = [ports.parameter(p, s, defaults.get(p.name)) for p, s in zip(inputs, shapes, strict=True)]
    loosen(parameters, properties.pop(origin.EQUALITIES_PROPERTY, ""))

    sizes = ports.named_sizes(shapes)
    scope = Scope(Context(tensors, opsets, functions, sizes if share_dimensions else {}))
    for port, parameter in zip(inputs, parameters, strict=True):
        scope.define(port.name, parameter.output())
        scope.context.item_ranks[parameter.output()] = types.item_rank(port.type)
    values = scope.convert_graph(graph)
    results = [ports.result(port, value, sizes) for port, value in zip(graph.output, values, strict=True)]
    function = Function(results, parameters, text(graph.name) or "main")
    function.metadata |= {origin.KEY: _model_info(model, properties, tensors), FIXED_RANKS: True}
    return function


def _defaults(graph: GraphProto, tensors: TensorStore) -> dict[str, Array]:
    names = {port.name for port in graph.input}
    dense = {t.name: tensors.array(t) for t in graph.initializer if t.name in names}
    return dense | {
        s.values.name: tensors.dense(s) for s in graph.sparse_initializer if s.values.name in names
    }


def _model_info(model: ModelProto, properties: dict[str, str], tensors: TensorStore) -> dict[str, Any]:
    """A `ModelInfo`."""
    functions = ModelProto(functions=model.functions).functions
    for node in (node for function in functions for node in function.node):
        tensors.embed(node)
    rest = ModelProto(training_info=model.training_info, configuration=model.configuration)
    if model.graph.quantization_annotation:
        rest.graph.quantization_annotation.extend(model.graph.quantization_annotation)
    texts = ("producer_name", "producer_version", "domain", "doc_string")
    info = {name: text(getattr(model, name)) for name in texts} | {
        "ir_version": model.ir_version,
        "model_version": model.model_version,
        "opsets": ports.opset_versions(model.opset_import),
        "metadata_props": properties,
        "graph_doc_string": text(model.graph.doc_string),
        "graph_metadata_props": ports.properties(model.graph.metadata_props),
        "functions": [origin.encode(function) for function in functions],
        "external_data": tensors.has_external_data,
        "rest": origin.encode(rest),
    }
    return {key: value for key, value in info.items() if value}
