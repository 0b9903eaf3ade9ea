"""How an op class declares its inputs and attributes.

A field annotated with one of the input types is an input; any other is an attribute. The
annotations are read at run time, so op modules do not use `from __future__ import annotations`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Union, get_args, get_origin

import numpy as np

from irc.core.element_type import ElementType
from irc.core.output import Output, Value
from irc.core.shape import PartialShape, as_shape

if TYPE_CHECKING:
    from irc.core.node import Node

REQUIRED: Any = object()


class InputField:
    """Reads a declared input from the node's flat list. `layout` has each field's length."""

    is_list: ClassVar[bool] = False
    is_optional: ClassVar[bool] = False
    is_operand: ClassVar[bool] = True

    def __init__(self, name: str, position: int) -> None:
        self.name, self.position = name, position

    def span(self, node: Node) -> slice:
        start = sum(node.layout[: self.position])
        return slice(start, start + node.layout[self.position])

    def assign(self, node: Node, value: Any) -> None:
        node.set_input(self.span(node).start, value)


class In(InputField):
    """A tensor input. A number or a list takes the element type of the op's other `In`s."""

    def __get__(self, node: Node, owner: Any = None) -> Output:
        if node is None:
            return self
        return node.inputs[self.position and sum(node.layout[: self.position])]

    def __set__(self, node: Node, value: Value) -> None:
        self.assign(node, value)


class Aux(In):
    """An input with a type of its own, such as axes, a shape, indices or a condition."""

    is_operand = False


class OptionalIn(InputField):
    """An `In` that may be left out. Declare it with `= optional()`."""

    is_optional = True

    def __get__(self, node: Node, owner: Any = None) -> Output | None:
        if node is None:
            return self
        return node.inputs[self.span(node).start] if node.layout[self.position] else None

    def __set__(self, node: Node, value: Value | None) -> None:
        node.check(node.layout[self.position] and value is not None, "cannot add or drop an input")
        self.assign(node, value)


class OptionalAux(OptionalIn):
    """An `Aux` that may be left out."""

    is_operand = False


class InList(InputField):
    """Any number of inputs."""

    is_list = True

    def __get__(self, node: Node, owner: Any = None) -> list[Output]:
        if node is None:
            return self
        return node.inputs[self.span(node)]

    def __set__(self, node: Node, value: Sequence[Value]) -> None:
        node.fail(f"cannot assign the list {self.name}; use set_input")


def optional() -> Any:
    """The default of an input that may be left out."""
    return None


@dataclass
class _Internal:
    default: Any


def internal(default: Any) -> Any:
    """The default of an attribute that is cloned and kept in `.irc`, but not visited."""
    return _Internal(default)


class Attribute:
    """A declared attribute. It has no `__get__`, so reads go straight to the node's `__dict__`."""

    def __init__(self, name: str, annotation: Any, default: Any) -> None:
        self.name, self.annotation = name, annotation
        self.is_internal = isinstance(default, _Internal)
        self.default = default.default if self.is_internal else default
        self.convert = _converter(annotation)

    def __set__(self, node: Node, value: Any) -> None:
        node.set_attribute(self.name, value)


def _converter(annotation: Any) -> Callable[[Any], Any]:
    """A function that brings a value to its stored form, or raises TypeError or ValueError."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType) and len(arguments) == 2 and arguments[1] is NoneType:
        present = _converter(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is tuple and arguments[-1] is Ellipsis:
        item = _converter(arguments[0])
        return lambda values: tuple([item(value) for value in values])
    if origin is Literal:
        return lambda value: _checked(value, value in arguments, f"one of {list(arguments)}")
    return _CONVERTERS.get(annotation, lambda value: value)


def _checked(value: Any, holds: bool, expected: str) -> Any:
    if not holds:
        raise ValueError(f"{value!r} is not {expected}")
    return value


_CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    int: operator.index,
    float: lambda value: float(_checked(value, not isinstance(value, str), "a number")),
    bool: lambda value: bool(_checked(value, value in (0, 1), "a boolean")),
    str: lambda value: _checked(value, isinstance(value, str), "a string"),
    ElementType: ElementType.of,
    PartialShape: as_shape,
}


def hashable(value: Any) -> Any:
    """A key that is equal only for the same bits: `0.0 == -0.0` and `1 == True` in Python."""
    if isinstance(value, float):
        return value.hex()
    if isinstance(value, tuple | list):
        return tuple([hashable(item) for item in value])
    if isinstance(value, dict):
        return tuple([(key, hashable(item)) for key, item in value.items()])
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return value
