"""How sequences and optional values are held, and how they cross to and from plain Python.

Each is a vector of objects. An optional value has one item, or none.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from irc.core.element_type import Array, ElementType

_SPELLINGS = {"float": "float32", "double": "float64"}
"""Where ONNX's name of an element type is neither numpy's nor irc's."""


def boxed(items: Iterable[Any]) -> Array:
    """Unlike `np.array`, this never joins the items."""
    return np.fromiter(items, object)


def is_optional(kind: ElementType) -> bool:
    return kind.kind == "opaque" and kind.description.startswith("optional(")


def is_collection(kind: ElementType) -> bool:
    return kind.kind == "opaque" and kind.description.startswith(("seq(", "optional("))


def _unwrapped(description: str) -> tuple[str, str]:
    constructor, _, inside = description.removesuffix(")").partition("(")
    return constructor, inside


def from_python(value: Any, kind: ElementType) -> Array:
    """Takes a list for a sequence, and None or what it holds for an optional. Raises TypeError."""

    def convert(value: Any, description: str) -> Any:
        match _unwrapped(description):
            case "optional", inside:
                return boxed([] if value is None else [convert(value, inside)])
            case "seq", inside if isinstance(value, list | tuple | np.ndarray):
                return boxed(convert(item, inside) for item in value)
            case "seq", _:
                raise TypeError(f"a sequence is a list, not {type(value).__name__}")
            case "tensor", name:
                wanted, array = ElementType.of(_SPELLINGS.get(name, name)), np.asarray(value)
                if ElementType.of(array.dtype) is not wanted:
                    raise TypeError(f"an item is {ElementType.of(array.dtype)}, not {wanted}")
                return array.astype(wanted.dtype)
        return value

    array: Array = convert(value, kind.description)
    return array


def to_python(array: Array, kind: ElementType) -> Any:
    """The converse of `from_python`. A tensor stays as it is."""

    def convert(value: Any, description: str) -> Any:
        match _unwrapped(description):
            case "optional", inside:
                return convert(value[0], inside) if len(value) else None
            case "seq", inside:
                return [convert(item, inside) for item in value]
        return value

    return convert(array, kind.description) if kind.kind == "opaque" else array


def flattened(array: Array) -> Array:
    """A tensor that stands for a collection in comparisons: its items' elements, in one vector."""
    if not (array.dtype.hasobject and array.size and isinstance(array.flat[0], np.ndarray | dict)):
        return array
    parts = (
        np.array(list(item.values()), np.float32) if isinstance(item, dict) else item for item in array.flat
    )
    return np.concatenate([flattened(part).ravel() for part in parts])
