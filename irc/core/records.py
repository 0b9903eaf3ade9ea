"""attrs classes that also pass for dataclasses.

Programs give irc's public records to `dataclasses.replace` and `asdict`, and derive dataclasses from
them. Records that are not public use attrs directly.
"""

import dataclasses
from functools import cache
from numbers import Real
from typing import Any, NoReturn, TypeVar, dataclass_transform

import attrs

from irc.core.errors import UnknownAttributeError, expect, is_misspelt, unknown_name

Kind = TypeVar("Kind", bound=type)


@dataclass_transform(field_specifiers=(attrs.field,))
def record(kind: Kind) -> Kind:
    """Define a public record."""
    attrs.define(kind, slots=False, on_setattr=attrs.setters.NO_OP, field_transformer=_with_validators)
    _refuse_misspelling(kind)
    _pose_as_dataclass(kind, is_frozen=False)
    return kind


@dataclass_transform(frozen_default=True, field_specifiers=(attrs.field,))
def frozen_record(kind: Kind) -> Kind:
    """Define a public record whose fields are read-only. A subclass may still keep state beside them."""
    attrs.define(kind, slots=False, unsafe_hash=True, on_setattr=_refuse, field_transformer=_with_validators)
    _refuse_misspelling(kind)
    _pose_as_dataclass(kind, is_frozen=True)
    return kind


def _with_validators(_: type, fields: list["attrs.Attribute[Any]"]) -> list["attrs.Attribute[Any]"]:
    return [f.evolve(validator=_is_number) if f.type is int and not f.validator else f for f in fields]


def _is_number(owner: object, field: "attrs.Attribute[Any]", value: object) -> None:
    """A float will do, because limits are often given as `1e9` or `math.inf`."""
    expect(value, Real, f"{type(owner).__name__}'s {field.name}", "a number")


def _refuse_misspelling(kind: Any) -> None:
    assign, names = kind.__setattr__, attrs.fields_dict(kind)

    def checked(self: object, name: str, value: object) -> None:
        if type(self) is kind and name not in names and not name.startswith("_") and is_misspelt(name, names):
            raise UnknownAttributeError(f"{kind.__name__}: {unknown_name('attribute', name, names)}")
        assign(self, name, value)

    kind.__setattr__ = checked


def _refuse(_: object, field: "attrs.Attribute[Any]", value: object) -> NoReturn:
    raise dataclasses.FrozenInstanceError(f"cannot assign to field {field.name!r}")


def _pose_as_dataclass(kind: Any, *, is_frozen: bool) -> None:
    for field in attrs.fields(kind):
        if field.default is not attrs.NOTHING and not _has_factory(field):
            setattr(kind, field.name, field.default)
    for name in ("__dataclass_fields__", "__dataclass_params__"):
        setattr(kind, name, _FromTwin(kind, name, is_frozen))


class _FromTwin:
    """Reads a class attribute from an equal dataclass, which is made only if someone asks."""

    def __init__(self, kind: type, name: str, is_frozen: bool) -> None:
        self._kind, self._name, self._is_frozen = kind, name, is_frozen

    def __get__(self, instance: object, owner: type) -> Any:
        return getattr(_twin(self._kind, self._is_frozen), self._name)


@cache
def _twin(kind: Any, is_frozen: bool) -> type:
    fields = [(field.name, field.type, _as_dataclass_field(field)) for field in attrs.fields(kind)]
    return dataclasses.make_dataclass(kind.__name__, fields, frozen=is_frozen)


def _as_dataclass_field(field: Any) -> Any:
    settings = {"init": field.init, "repr": bool(field.repr), "compare": field.eq, "kw_only": field.kw_only}
    if _has_factory(field):
        settings["default_factory"] = field.default.factory
    elif field.default is not attrs.NOTHING:
        settings["default"] = field.default
    return dataclasses.field(**settings)


def _has_factory(field: Any) -> bool:
    return type(field.default) is type(attrs.Factory(list))
