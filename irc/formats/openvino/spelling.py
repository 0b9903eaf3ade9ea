"""How the XML spells element types, shapes, tensor names and runtime info."""

import math
import re
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element

from irc.core.element_type import ElementType, dynamic
from irc.core.errors import IrcError, UnsupportedError
from irc.core.limits import MAX_NESTING
from irc.core.shape import PartialShape
from irc.core.symint import INT64_MAX, Dimension

KEY = "openvino"
"""Under this key, a node's or a Function's metadata has what only this format can say."""
DIGEST_ATTRIBUTE = "irc_weights"
"""On `<net>`. OpenVINO drops it when it saves the model with other weights, unlike runtime info."""
SHAPES_INFO = "irc_input_shapes"
"""The model's runtime info that holds the names of dimensions, as JSON from input to shape."""

_SAME_IN_CAPITALS = "bf16 f8e4m3 f8e5m2 f8e8m0 f4e2m1 nf4 i4 i8 i16 i32 i64 u2 u3 u4 u6 u8 u16 u32 u64 string"
PRECISIONS = {name: name.upper() for name in _SAME_IN_CAPITALS.split()} | {
    "f16": "FP16", "f32": "FP32", "f64": "FP64", "boolean": "BOOL", "u1": "BIN", "dynamic": "UNSPECIFIED",
}  # fmt: skip
"""For each of OpenVINO's element types, its name on a port."""
_ALIASES = {label.lower(): name for name, label in PRECISIONS.items()} | {"undefined": "dynamic"}
WIDENED = {"u1": "u8", "u3": "u8", "u6": "u8", "nf4": "f32"}
"""The types that irc lacks, and the ones in which it holds such constants."""

_RANGE = re.compile(r"(\d{1,19})|\?|-1|(\d{0,19})\.\.(\d{0,19})", re.ASCII)


def required(element: Element, key: str) -> str:
    if key not in element.attrib:
        raise IrcError(f"<{element.tag}> lacks the attribute {key}")
    return element.attrib[key]


def integer(element: Element, key: str, default: int | None = None) -> int:
    text = required(element, key) if default is None else element.get(key, str(default))
    if not re.fullmatch(r"-?\d{1,19}", text.strip(), re.ASCII) or abs(int(text)) > INT64_MAX:
        raise IrcError(f"<{element.tag}> has {key}={text[:40]!r}, which is no integer")
    return int(text)


def type_name(text: str) -> str:
    """An element type's name in `<data>`, from either of its spellings."""
    name = _ALIASES.get(text.lower(), text.lower())
    if name not in PRECISIONS:
        raise UnsupportedError(f"the element type {text!r} is not known")
    return name


def read_type(text: str) -> ElementType:
    name = type_name(text)
    if name in WIDENED:
        raise UnsupportedError(f"only constants can have the element type {name}")
    return ElementType.of(name)


def spell_type(kind: ElementType) -> str:
    if kind.name not in PRECISIONS:
        raise UnsupportedError(f"OpenVINO has no element type {kind}")
    return kind.name


def read_shape(text: str) -> PartialShape:
    inside = text.strip().removeprefix("[").removesuffix("]")
    if inside in ("...", ""):
        return PartialShape(None if inside else [])
    return PartialShape([_size(item) for item in inside.split(",")])


def _size(text: str) -> Dimension:
    found = _RANGE.fullmatch(text.strip())
    if not found or any(int(end) > INT64_MAX for end in found.groups() if end):
        raise IrcError(f"{text[:40]!r} is not a size")
    if found[1]:
        return Dimension(int(found[1]))
    return Dimension(int(found[2] or 0), int(found[3]) if found[3] else math.inf)


def spell_shape(shape: PartialShape) -> str:
    def size(dim: Dimension) -> str:
        text = f"{dim.min or ''}..{dim.max if dim.max < INT64_MAX else ''}"
        return str(dim.min) if dim.is_static else "?" if text == ".." else text

    return "..." if shape.rank is None else ",".join(map(size, shape))


def port_type(port: Element) -> tuple[ElementType, PartialShape]:
    """A port with no sizes may be a scalar or of unknown rank."""
    kind = read_type(port.get("precision", dynamic.name))
    return kind, PartialShape([_size(dim.text or "") for dim in port.findall("dim")] or None)


def read_names(text: str) -> tuple[str, ...]:
    return tuple({name.replace("\\,", ","): None for name in re.split(r"(?<!\\),", text) if name})


def spell_names(names: Iterable[str]) -> str:
    """A name that ends in a backslash would swallow the next comma, so only one is kept, at the end."""
    escaped = [name.replace(",", "\\,") for name in names]
    open_ended = [name for name in escaped if name.endswith("\\")]
    return ",".join([name for name in escaped if name not in open_ended] + open_ended[:1])


def read_tree(element: Element, depth: int = 0) -> list[Any]:
    """The children of an element, each as `[tag, attributes, children]`."""
    if depth > MAX_NESTING:
        raise IrcError(f"runtime info is nested deeper than the limit of {MAX_NESTING}")
    return [[child.tag, dict(child.attrib), read_tree(child, depth + 1)] for child in element]


def tree_element(tag: str, attributes: dict[str, str], children: list[Any]) -> Element:
    element = Element(tag, attributes)
    element.extend([tree_element(*child) for child in children])
    return element
