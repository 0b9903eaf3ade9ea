"""What follows from an op's declared fields: its constructor, visitor and copies."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any, ClassVar, dataclass_transform, get_origin

import numpy as np

from irc.core.element_type import ElementType, dynamic, f32, i64, string
from irc.core.errors import IrcError, ValidationError
from irc.core.fields import REQUIRED, Attribute, InputField, hashable
from irc.core.operators import Operators
from irc.core.output import Output
from irc.core.registry import TypeInfo, build


class AttributeVisitor:
    """Receives each attribute of a node from `Node.visit_attributes`."""

    def on_attribute(self, name: str, value: Any) -> None:
        raise NotImplementedError


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
class Declared(Operators):
    """Collects the fields of each subclass. Inputs come before attributes in the constructor."""

    type_info: ClassVar[TypeInfo]
    input_fields: ClassVar[dict[str, InputField]] = {}
    attribute_fields: ClassVar[dict[str, Attribute]] = {}
    _field_names: ClassVar[tuple[str, ...]] = ()
    _plain_inputs: ClassVar[int | None] = None
    """How many Outputs make a whole call, which then needs no check. None if they never do."""

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        inputs: dict[str, type[InputField]] = {}
        attributes: dict[str, Attribute] = {}
        for base in reversed(cls.__mro__[1:]):
            inputs |= {name: type(f) for name, f in vars(base).get("input_fields", {}).items()}
            attributes |= vars(base).get("attribute_fields", {})
        declared = {} if cls.__base__ is Declared else inspect.get_annotations(cls, eval_str=True)
        for name, annotation in declared.items():
            if isinstance(annotation, type) and issubclass(annotation, InputField):
                inputs[name] = annotation
            elif ClassVar not in (annotation, get_origin(annotation)):
                attributes[name] = Attribute(name, annotation, vars(cls).get(name, REQUIRED))
        cls.input_fields = {name: kind(name, i) for i, (name, kind) in enumerate(inputs.items())}
        cls.attribute_fields = attributes
        cls._field_names = (*inputs, *attributes)
        takes_list = any(kind.is_list for kind in inputs.values())
        needs_attribute = any(field.default is REQUIRED for field in attributes.values())
        cls._plain_inputs = None if takes_list or needs_attribute else len(inputs)
        for name, field in (cls.input_fields | attributes).items():
            setattr(cls, name, field)

    @property
    def attributes(self) -> dict[str, Any]:
        """All attributes by name, the internal ones included."""
        return {name: self.__dict__[name] for name in self.attribute_fields}

    def visit_attributes(self, visitor: AttributeVisitor) -> None:
        for name, field in self.attribute_fields.items():
            if not field.is_internal:
                visitor.on_attribute(name, self.__dict__[name])

    def attribute_key(self) -> Any:
        """A hashable value that is equal for nodes whose attributes have the same bits."""
        return tuple([hashable(self.__dict__[name]) for name in self.attribute_fields])

    def _take_arguments(
        self, positional: Sequence[Any], named: dict[str, Any]
    ) -> tuple[list[Output], tuple[int, ...]]:
        """Store the attributes. Return the inputs, and how many of them each field holds."""
        if not named and len(positional) == self._plain_inputs and set(map(type, positional)) == {Output}:
            for name, field in self.attribute_fields.items():
                self.__dict__[name] = field.default
            return list(positional), (1,) * len(positional)
        if len(positional) > len(self._field_names):
            raise self._misuse(f"takes {', '.join(self._field_names)}, and no more")
        given = dict(zip(self._field_names, positional, strict=False))
        for name, value in named.items():
            if name in given or name not in self._field_names:
                fault = "is given twice" if name in given else "is not among its fields"
                raise self._misuse(f"{name} {fault}; it takes {', '.join(self._field_names)}")
            given[name] = value
        for name, field in self.attribute_fields.items():
            value = given.get(name, field.default)
            if value is REQUIRED:
                raise self._misuse(f"needs the attribute {name}")
            self.__dict__[name] = value if value is field.default else self._converted(name, value)
        values: list[Any] = []
        layout, operands = [], []
        for name, port in self.input_fields.items():
            value = given.get(name)
            if value is None and not port.is_optional:
                raise self._misuse(f"needs the input {name}")
            if port.is_list and not isinstance(value, Sequence):
                raise self._misuse(f"{name} must be a list of inputs")
            items = () if value is None else value if port.is_list else (value,)
            values += items
            operands += [port.is_operand] * len(items)
            layout.append(len(items))
        return as_outputs(values, operands), tuple(layout)

    def _converted(self, name: str, value: Any) -> Any:
        try:
            return self.attribute_fields[name].convert(value)
        except (TypeError, ValueError, OverflowError, IrcError) as error:
            raise self._misuse(f"attribute {name}: {error}") from None

    def _misuse(self, message: str) -> ValidationError:
        return ValidationError(f"{self!r}: {message}")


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
