"""How an op class declares its inputs and attributes.

A field annotated with one of the input types is an input; any other is an attribute. The
annotations are read at run time, so op modules do not use `from __future__ import annotations`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Union, get_args, get_origin

import attrs
import numpy as np

from irc.core.element_type import ElementType
from irc.core.errors import IrcError
from irc.core.output import Output, Value
from irc.core.shape import PartialShape, as_shape

if TYPE_CHECKING:
    from irc.core.node import Node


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


def internal(default: Any) -> Any:
    """The default of an attribute that is cloned and kept in `.irc`, but not visited."""
    return attrs.field(default=default, metadata={"is_internal": True})


def is_internal(field: attrs.Attribute[Any]) -> bool:
    return "is_internal" in field.metadata


class Derived:
    """A tuple attribute that, while it is left empty, reads as what `fill` makes of the node."""

    def __init__(self, fill: Callable[[Any], tuple[Any, ...]]) -> None:
        self._fill = fill

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, node: Node | None, owner: Any = None) -> Any:
        return self if node is None else node.given_attribute(self._name) or self._fill(node)

    def __set__(self, node: Node, value: tuple[Any, ...]) -> None:
        vars(node)[self._name] = value


def derived(fill: Callable[[Any], tuple[Any, ...]]) -> Any:
    """The default of a tuple attribute whose items depend on the node, such as one for each axis."""
    return Derived(fill)


class Schema:
    """The attributes of an op class: for each name, its annotation and what the class body gave it.

    attrs takes a third of a millisecond to write a class's methods, and a model uses few of the ops.
    So it does that on first use, and a subclass that adds no attribute shares its base's Schema.
    """

    def __init__(self, declared: dict[str, tuple[Any, Any]]) -> None:
        self.declared = declared
        self._record: Any = None

    @property
    def record(self) -> Any:
        """An attrs class with these fields, whose `__init__` and `__setattr__` work on nodes."""
        if self._record is None:
            body = {name: () if isinstance(d, Derived) else d for name, (_, d) in self.declared.items()}
            body["__annotations__"] = {name: annotation for name, (annotation, _) in self.declared.items()}
            self._record = _define(type("Attributes", (), body))
        return self._record


def _with_converters(_: type, fields: list[attrs.Attribute[Any]]) -> list[attrs.Attribute[Any]]:
    return [f.evolve(alias=f.name, converter=f.converter or _field_converter(f)) for f in fields]


def _reinfer(node: Node, field: attrs.Attribute[Any], value: Any) -> Any:
    node._edit(partial(node.store_attribute, field.name), node.given_attribute(field.name), value)
    return value


_define = attrs.define(
    slots=False,
    eq=False,
    repr=False,
    match_args=False,
    kw_only=True,
    auto_attribs=True,
    field_transformer=_with_converters,
    on_setattr=[attrs.setters.convert, attrs.setters.validate, _reinfer],
)


def _field_converter(field: attrs.Attribute[Any]) -> Callable[[Any], Any]:
    convert, default = _converter(field.type), field.default

    def converted(value: Any) -> Any:
        try:
            return value if value is default else convert(value)
        except (TypeError, ValueError, OverflowError, IrcError) as error:
            raise ValueError(f"attribute {field.name}: {error}") from None

    return converted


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
