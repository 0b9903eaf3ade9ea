"""What follows from an op's declared fields: its constructor, visitor and copies."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, dataclass_transform, get_origin

import attrs
import numpy as np

from irc.core.element_type import ElementType, dynamic, f32, i64, string
from irc.core.errors import IrcError, UnknownAttributeError, ValidationError, is_misspelt, unknown_name
from irc.core.fields import Derived, InputField, Schema, hashable, is_internal
from irc.core.operators import Operators
from irc.core.output import Output
from irc.core.registry import TypeInfo, VendorOp, build

T = TypeVar("T")

store = object.__setattr__
"""Assigns without the checks of `Declared.__setattr__`, where each node of a graph would pay for them."""


class AttributeVisitor:
    """Receives each attribute of a node from `Node.visit_attributes`."""

    def on_attribute(self, name: str, value: Any) -> None:
        raise NotImplementedError


class _FromRecord(Generic[T]):
    """A class attribute that is read from an op's attrs class, which is made on first use."""

    def __init__(self, read: Callable[[Any], T]) -> None:
        self._read = read

    def __get__(self, node: Any, kind: type[Declared]) -> T:
        return self._read(kind._schema.record)


@dataclass_transform(eq_default=False, field_specifiers=(attrs.field,))
class Declared(Operators):
    """Collects the fields of each subclass. Inputs come before attributes in the constructor.

    Inputs are views of the node's one flat list. Attributes are attrs fields, which convert and
    validate what they are given, and infer the node anew when they are assigned.
    """

    type_info: ClassVar[TypeInfo]
    vendor_op: ClassVar[VendorOp | None] = None
    input_fields: ClassVar[dict[str, InputField]] = {}
    attribute_fields = _FromRecord(attrs.fields_dict)
    __attrs_attrs__ = _FromRecord(attrs.fields)
    _schema: ClassVar[Schema] = Schema({})
    _field_names: ClassVar[tuple[str, ...]] = ()
    _plain_inputs: ClassVar[int | None] = None
    """How many Outputs fill all the inputs, which then need no check. None if there is a list."""

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        inputs: dict[str, type[InputField]] = {}
        attributes: dict[str, tuple[Any, Any]] = {}
        for base in reversed(cls.__mro__[1:]):
            if issubclass(base, Declared):
                inputs |= {name: type(port) for name, port in base.input_fields.items()}
                attributes |= base._schema.declared
        declared = {} if cls.__base__ is Declared else inspect.get_annotations(cls, eval_str=True)
        for name, annotation in declared.items():
            if isinstance(annotation, type) and issubclass(annotation, InputField):
                inputs[name] = annotation
            elif ClassVar not in (annotation, get_origin(annotation)):
                attributes[name] = annotation, vars(cls).get(name, attrs.NOTHING)
        is_inherited = list(map(id, attributes.values())) == list(map(id, cls._schema.declared.values()))
        cls._schema = cls._schema if is_inherited else Schema(attributes)
        cls.input_fields = {name: kind(name, i) for i, (name, kind) in enumerate(inputs.items())}
        cls._field_names = (*inputs, *attributes)
        cls._plain_inputs = None if any(kind.is_list for kind in inputs.values()) else len(inputs)
        for name, port in cls.input_fields.items():
            setattr(cls, name, port)
        for name, (_, default) in attributes.items():  # A field hides whatever a base has of that name.
            setattr(cls, name, default if isinstance(default, Derived) else None)

    if not TYPE_CHECKING:  # A type checker would take it to allow any name.

        def __setattr__(self, name, value):
            if name in self._schema.declared:
                self.set_attribute(name, value)
            elif hasattr(self, name) or _may_add(type(self), name):
                store(self, name, value)
            else:
                raise UnknownAttributeError(f"{self!r}: {unknown_name('attribute', name, self._field_names)}")

    @property
    def attributes(self) -> dict[str, Any]:
        """All attributes by name, the internal ones included."""
        return {name: getattr(self, name) for name in self._schema.declared}

    def visit_attributes(self, visitor: AttributeVisitor) -> None:
        for name, field in self.attribute_fields.items():
            if not is_internal(field):
                visitor.on_attribute(name, getattr(self, name))

    def attribute_key(self) -> Any:
        """A hashable value that is equal for nodes whose attributes have the same bits."""
        return tuple([hashable(getattr(self, name)) for name in self._schema.declared])

    def set_attribute(self, name: str, value: Any) -> None:
        """What an assignment does: infer the node and its users anew, or raise and change nothing."""
        if name not in self._schema.declared:
            raise unknown_name("attribute", name, self._schema.declared)
        try:
            self._schema.record.__setattr__(self, name, value)
        except (TypeError, ValueError) as error:
            raise self._misuse(_reason(error)) from error

    def store_attribute(self, name: str, value: Any) -> None:
        """Change an attribute as it is given. Inferring what depends on it is left to the caller."""
        store(self, name, value)

    def given_attribute(self, name: str) -> Any:
        """An attribute as it was given, which differs for one that is `derived`."""
        return vars(self)[name]

    def _take_arguments(
        self, positional: Sequence[Any], named: dict[str, Any]
    ) -> tuple[list[Output], tuple[int, ...]]:
        """Store the attributes. Return the inputs, and how many of them each field holds."""
        is_plain = len(positional) == self._plain_inputs and set(map(type, positional)) == {Output}
        if is_plain and (not named or named.keys() <= self._schema.declared.keys()):
            self._take_attributes(named)
            return list(positional), (1,) * len(positional)
        if len(positional) > len(self._field_names):
            raise self._misuse(f"takes {', '.join(self._field_names)}, and no more")
        given = dict(zip(self._field_names, positional, strict=False))
        for name, value in named.items():
            if name in given or name not in self._field_names:
                fault = "is given twice" if name in given else "is not among its fields"
                raise self._misuse(f"{name} {fault}; it takes {', '.join(self._field_names)}")
            given[name] = value
        values: list[Any] = []
        layout, operands = [], []
        for name, port in self.input_fields.items():
            value = given.pop(name, None)
            if value is None and not port.is_optional:
                raise self._misuse(f"needs the input {name}")
            if port.is_list and not isinstance(value, Sequence):
                raise self._misuse(f"{name} must be a list of inputs")
            items = () if value is None else value if port.is_list else (value,)
            values += items
            operands += [port.is_operand] * len(items)
            layout.append(len(items))
        self._take_attributes(given)
        return as_outputs(values, operands), tuple(layout)

    def _take_attributes(self, given: dict[str, Any]) -> None:
        if not self._schema.declared:
            return
        try:
            self._schema.record.__init__(self, **given)
        except (TypeError, ValueError) as error:
            for name, field in self.attribute_fields.items():
                if field.default is attrs.NOTHING and name not in given:
                    raise self._misuse(f"needs the attribute {name}") from None
            raise self._misuse(_reason(error)) from None

    def _misuse(self, message: str) -> ValidationError:
        return ValidationError(f"{self!r}: {message}")


def _reason(error: Exception) -> str:
    """The message alone: attrs' validators add the field and the value as further arguments."""
    return str(error.args[0]) if error.args else type(error).__name__


@cache
def _may_add(kind: type[Declared], name: str) -> bool:
    """Is a name that is new to a node meant as state, and not a misspelt field?

    It is if it is private, or if a method of the op assigns it. Users' ops also take any name that
    is unlike their fields, since their state may be set from elsewhere.
    """
    own = [base for base in kind.__mro__ if Declared not in base.__bases__]
    members = [member for base in own for member in vars(base).values()]
    methods = [f for m in members for f in ((m.fget, m.fset) if isinstance(m, property) else (m,))]
    codes = [method.__code__ for method in methods if inspect.isfunction(method)]
    steps = (step for code in codes if name in code.co_names for step in dis.get_instructions(code))
    if name.startswith("_") or any(step.opname == "STORE_ATTR" and step.argval == name for step in steps):
        return True
    return not (kind.__module__.startswith("irc.") or is_misspelt(name, kind._field_names))


def as_outputs(values: Sequence[Any], operands: Sequence[bool]) -> list[Output]:
    """Make Outputs of nodes, arrays and literals. Literal operands take the other operands' type."""
    found = [_typed(value) for value in values]
    if None not in found:
        return found  # type: ignore[return-value]
    typed = (v.element_type for v, shares in zip(found, operands, strict=True) if v is not None and shares)
    shared = next(typed, dynamic)
    return [
        literal(value, shared if shares else dynamic) if output is None else output
        for output, value, shares in zip(found, values, operands, strict=True)
    ]


def _typed(value: Any) -> Output | None:
    if isinstance(value, Operators):
        return value.output()
    return build("Constant", value).output() if isinstance(value, np.ndarray | np.generic) else None


def literal(value: Any, element_type: ElementType = dynamic) -> Output:
    """A Constant for a Python number or list: i64, f32 or boolean unless a type is given."""
    try:
        array = np.array(value)
    except ValueError as error:
        raise IrcError(f"{value!r} is not a tensor: {error}") from None
    is_text = array.dtype.kind in "SU"
    if array.dtype.kind in "Oc" or (is_text and element_type not in (dynamic, string)):
        raise IrcError(f"{value!r} is neither a value of the graph nor an array of numbers")
    if element_type is dynamic:
        natural = f32 if array.dtype.kind == "f" else ElementType.of(array.dtype)
        element_type = natural if array.size else i64
    with np.errstate(all="ignore"):
        stored = array.astype(element_type.dtype)
    if element_type.is_integral and not np.array_equal(stored, array):
        raise IrcError(f"{value!r} is not a value of type {element_type}")
    return build("Constant", stored).output()
