"""What the installed onnx package knows about an op. Importing this module is slow."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.formats.onnx.protos import FunctionProto, NodeProto, TypeProto
from irc.formats.onnx.types import type_proto


def _schema(node: NodeProto, opset: int) -> Any:
    """An OpSchema, whose stubs lack half of its members, or None."""
    if not node.domain and opset > onnx.defs.onnx_opset_version():
        return None
    try:
        return onnx.defs.get_schema(node.op_type, opset, node.domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def last_changed(node: NodeProto, opset: int) -> int:
    """The opset that gave the node's op the meaning that it has in `opset`."""
    schema = _schema(node, opset)
    return opset if schema is None else schema.since_version


def function_body(node: NodeProto, opset: int, inputs: Sequence[Output | None]) -> FunctionProto | None:
    """The function by which the standard defines `node`, if it has one."""
    schema = _schema(node, opset)
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):
        return None
    for attribute in node.attribute:
        if attribute.name not in schema.attributes:
            raise UnsupportedError(f"the attribute {attribute.name} is not supported")
    # Sizes change when the model is reshaped, so a body gets to see them only if it must.
    for with_sizes in (False, True):
        function = _built(schema, node, opset, [_type_of(value, with_sizes) for value in inputs])
        if function.node:
            defaults = (spec.default_value for spec in schema.attributes.values())
            function.attribute_proto.extend(default for default in defaults if default.name)
            return function
    raise UnsupportedError("the standard has no function body for these inputs and attributes")


def _built(schema: Any, node: NodeProto, opset: int, types: Sequence[TypeProto]) -> FunctionProto:
    def fitting(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if schema.has_function:
        return FunctionProto.FromString(
            schema.get_function_with_opset_version(fitting(schema.function_opset_versions))
        )
    version = fitting(schema.context_dependent_function_opset_versions)
    context = node.SerializeToString(), [proto.SerializeToString() for proto in types]
    try:
        return FunctionProto.FromString(
            schema.get_context_dependent_function_with_opset_version(version, *context)
        )
    except Exception:  # The bindings raise whatever the builder in C++ threw.
        return FunctionProto()


def output_types(
    node: NodeProto, opsets: Mapping[str, int], inputs: Sequence[Output | None]
) -> dict[str, TypeProto]:
    """The types that ONNX's own inference gives the outputs, as far as it can."""
    schema = _schema(node, opsets[node.domain])
    types = {name: _type_of(value) for name, value in zip(node.input, inputs, strict=False) if name}
    if schema is None:
        return {}
    try:
        imports = [onnx.helper.make_opsetid(*item) for item in opsets.items()]
        return onnx.shape_inference.infer_node_outputs(schema, node, types, opset_imports=imports)
    except Exception:  # Inference is a courtesy here; the node passes through without it.
        return {}


def _type_of(value: Output | None, with_sizes: bool = False) -> TypeProto:
    proto = TypeProto() if value is None else type_proto(value.element_type)
    if value is not None and value.rank is not None and proto.HasField("tensor_type"):
        proto.tensor_type.shape.SetInParent()
        for size in value.partial_shape:
            proto.tensor_type.shape.dim.add(dim_value=int(size) if with_sizes and size.is_static else None)
    return proto
