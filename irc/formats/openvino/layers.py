"""Op classes and their attributes, as layer types and `<data>`."""

import re
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from irc.core.declaration import AttributeVisitor
from irc.core.element_type import ElementType
from irc.core.errors import IrcError, UnsupportedError
from irc.core.fields import is_internal
from irc.core.node import Node
from irc.core.registry import find_op, find_vendor_op, op_versions
from irc.core.shape import PartialShape
from irc.formats.openvino.spelling import read_shape, read_type, spell_shape, spell_type
from irc.ops.opsets import NEWEST_OPSET, first_opset

EXTENSION = "extension"

_TYPES = {"Constant": "Const", "Relu": "ReLU", "Softmax": "SoftMax", "PRelu": "PReLU"}
_OPS = {layer_type: name for name, layer_type in _TYPES.items()}
_KEYS = {"pythondiv": "m_pythondiv", "exclude_pad": "exclude-pad"}
_SYNONYMS = {
    ("auto_pad", "notset"): "explicit",
    ("auto_broadcast", "explicit"): "none",
    ("mode", "none"): "explicit",
}

# The opsets in which an op got a new version, whether or not irc has that version.
_REVISED_IN = {
    3: "Broadcast NonMaxSuppression ShapeOf TopK",
    4: "Interpolate LSTMCell NonMaxSuppression Proposal Range",
    5: "BatchNormInference LSTMSequence NonMaxSuppression",
    6: "Assign MVN ReadValue",
    7: "Gather Gelu",
    8: "DeformableConvolution DetectionOutput Gather GatherND MaxPool PriorBox Softmax",
    9: "MulticlassNms NonMaxSuppression ROIAlign",
    11: "Interpolate TopK",
    12: "Pad ScatterElementsUpdate",
    14: "AvgPool MaxPool",
    15: "ScatterNDUpdate Squeeze",
    16: "AvgPool OneHot",
}
_ONCE_IN_FIRST = ("MVN", "ROIPooling", "ReorgYolo")  # Early releases labelled these opset1.


def is_users(kind: type[Node]) -> bool:
    return not kind.__module__.startswith("irc.")


def layer_class(layer_type: str, label: str) -> type[Node]:
    """The class that a layer's `type` and `version` stand for."""
    if vendors := find_vendor_op(label, layer_type):
        return vendors
    name = _OPS.get(layer_type, layer_type)
    kinds = [find_op(name, version) for version in op_versions(name)]
    if label == EXTENSION and kinds and is_users(kinds[-1]):
        return kinds[-1]
    if (found := re.fullmatch(r"opset(\d\d?)", label)) and int(found[1]) <= NEWEST_OPSET:
        number = max(int(found[1]), 1 + (name in _ONCE_IN_FIRST))
        since = max(
            (n for n, names in _REVISED_IN.items() if n <= number and name in names.split()), default=1
        )
        for kind in kinds[::-1]:
            if since <= (first_opset(kind) or 0) <= number:
                return kind
    raise UnsupportedError(f"irc does not know {layer_type} of {label}")


def layer_label(kind: type[Node]) -> tuple[str, str]:
    """The `type` and `version` of a class's layers."""
    name = kind.type_info.name
    if kind.vendor_op:
        return kind.vendor_op.name, kind.vendor_op.domain
    if is_users(kind):
        return name, EXTENSION
    return _TYPES.get(name, name), f"opset{2 if name == 'LogicalXor' else first_opset(kind)}"


def read_attributes(kind: type[Node], data: Mapping[str, str]) -> dict[str, Any]:
    fields = {
        _key(kind, name): field for name, field in kind.attribute_fields.items() if not is_internal(field)
    }
    attributes = {}
    for key, text in _plain(kind.type_info.name, data).items():
        if key not in fields:
            raise UnsupportedError(f"the attribute {key} is not implemented")
        try:
            synonym = text if is_users(kind) else _SYNONYMS.get((key, text.lower()), text)
            attributes[fields[key].name] = _value(synonym, fields[key].type)
        except (KeyError, ValueError):
            raise IrcError(f"the attribute {key} cannot be {text[:40]!r}") from None
        except UnsupportedError as error:
            raise error.located(f"attribute {key}") from None
    return attributes


def _plain(name: str, data: Mapping[str, str]) -> dict[str, str]:
    """`data` without the other spellings that some release of OpenVINO has for the same thing."""
    plain = dict(data)
    if name in ("Convolution", "GroupConvolution") and not plain.get("output_padding", "").strip("0, "):
        plain.pop("output_padding", None)
    for key in ("output_size", "output_roi") if name == "ROIPooling" else ():
        if sizes := plain.pop(key, None):
            plain = dict(zip(("pooled_h", "pooled_w"), sizes.split(","), strict=False)) | plain
    return plain


def _key(kind: type[Node], name: str) -> str:
    return name if is_users(kind) else _KEYS.get(name, name)


def _value(text: str, annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        return _value(text, arguments[0])
    if origin is tuple and arguments[-1] is Ellipsis:
        return tuple([_value(item.strip(), arguments[0]) for item in text.split(",")] if text.strip() else [])
    if origin is Literal:
        options = {str(option).lower(): option for option in arguments}
        if text.lower() not in options:
            raise UnsupportedError(f"{text!r} is not implemented")
        return options[text.lower()]
    if annotation not in _READERS:
        raise UnsupportedError(f"a value of type {annotation} cannot be read from XML")
    return _READERS[annotation](text)


_READERS: dict[Any, Any] = {
    int: int,
    float: float,
    str: str,
    bool: lambda text: {"true": True, "1": True, "false": False, "0": False}[text.strip().lower()],
    ElementType: read_type,
    PartialShape: read_shape,
}


class DataWriter(AttributeVisitor):
    """Collects the attributes of `<data>`."""

    def __init__(self, kind: type[Node]) -> None:
        self.kind = kind
        self.data: dict[str, str] = {}

    def on_attribute(self, name: str, value: Any) -> None:
        if value is not None:
            items = value if isinstance(value, tuple) else (value,)
            self.data[_key(self.kind, name)] = ", ".join([_spelled(name, item) for item in items])


def _spelled(name: str, value: Any) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int() | float() | str():
            return str(value)
        case ElementType():
            return spell_type(value)
        case PartialShape():
            return spell_shape(value)
    raise UnsupportedError(f"the attribute {name} holds a {type(value).__name__}, which XML cannot")
