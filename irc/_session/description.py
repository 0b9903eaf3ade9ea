"""What a session tells of its model, in onnxruntime's terms."""

from typing import Any

import attrs

from irc.backends.executable import Port
from irc.formats.onnx import types
from irc.formats.onnx.ports import properties
from irc.formats.onnx.protos import ModelProto, TypeProto, text


@attrs.frozen
class NodeArg:
    """An input or an output. A scalar and a tensor of unknown rank both have the shape []."""

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]


@attrs.frozen
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def node_arg(port: Port, declared: TypeProto) -> NodeArg:
    """Callers look sizes up by the file's names, so those stay wherever irc has not found a number."""
    shape = list(port.shape or ())
    stored = list(map(_size, declared.tensor_type.shape.dim))
    if port.shape is None:
        shape = stored
    elif len(stored) == len(shape):
        shape = [own if isinstance(own, int) else named for own, named in zip(shape, stored, strict=True)]
    return NodeArg(port.name, types.describe(types.type_proto(port.element_type)), shape)


def _size(dim: Any) -> int | str | None:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    return text(dim.dim_param) or None


def metadata(model: ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=text(model.producer_name),
        graph_name=text(model.graph.name),
        domain=text(model.domain),
        description=text(model.doc_string),
        graph_description=text(model.graph.doc_string),
        version=model.model_version,
        custom_metadata_map=properties(model.metadata_props),
    )
