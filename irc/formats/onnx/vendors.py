"""The attributes of users' ops that have a domain, as ONNX holds them."""

from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any, get_args, get_origin

import numpy as np
from onnx import helper, numpy_helper

from irc.core.element_type import ElementType
from irc.core.errors import UnsupportedError
from irc.core.fields import is_internal
from irc.core.node import Node
from irc.core.output import Output
from irc.core.shape import PartialShape
from irc.formats.building import by_field
from irc.formats.onnx.protos import AttributeProto, NodeProto
from irc.formats.onnx.types import DATA_TYPES, ELEMENT_TYPES

_LISTS = {float: AttributeProto.FLOATS, str: AttributeProto.STRINGS}


def as_proto(node: Node) -> NodeProto:
    """With a placeholder for the name of each input and output."""
    assert node.vendor_op is not None
    fields = node.by_field(["given"] * len(node.inputs))
    inputs = [name for field in fields for name in (field if isinstance(field, list) else [field or ""])]
    while inputs and not inputs[-1]:
        inputs.pop()
    proto = NodeProto(domain=node.vendor_op.domain, op_type=node.vendor_op.name, input=inputs)
    proto.output.extend(["given"] * len(node.outputs))
    for name, field in node.attribute_fields.items():
        if (value := getattr(node, name)) is not None and not is_internal(field):
            kind = (
                _LISTS.get(_item_type(field.type), AttributeProto.INTS) if isinstance(value, tuple) else None
            )
            proto.attribute.append(helper.make_attribute(name, _stored(name, value), attr_type=kind))
    return proto


def _stored(name: str, value: Any) -> Any:
    match value:
        case bool() | int():
            return int(value)
        case float() | str():
            return value
        case ElementType():
            return DATA_TYPES[value]
        case PartialShape():
            return str(value)
        case np.ndarray():
            return numpy_helper.from_array(value)
        case tuple() if all(isinstance(item, int | float | str) for item in value):
            return [_stored(name, item) for item in value]
    raise UnsupportedError(f"the attribute {name} holds a {type(value).__name__}, which ONNX cannot")


def built(kind: type[Node], inputs: Sequence[Output | None], attributes: Mapping[str, Any]) -> Node:
    if unknown := attributes.keys() - kind.attribute_fields.keys():
        raise UnsupportedError(f"the class {kind.__name__} has no attribute {min(unknown)}")
    fields = kind.attribute_fields
    return kind(
        *by_field(kind, inputs), **{k: _read(value, fields[k].type) for k, value in attributes.items()}
    )


def _read(value: Any, annotation: Any) -> Any:
    """ONNX rounds floats to f32, and the shortest decimal that rounds alike is most likely what was meant."""
    if isinstance(value, tuple):
        return tuple(_read(item, None) for item in value)
    if isinstance(value, float):
        return float(str(np.float32(value)))
    return ELEMENT_TYPES.get(value, value) if ElementType in (annotation, *get_args(annotation)) else value


def _item_type(annotation: Any) -> Any:
    arguments = get_args(annotation)
    if NoneType in arguments:
        return _item_type(arguments[0])
    return arguments[0] if get_origin(annotation) is tuple else None
