"""Every op class, by name and version."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from irc.core.errors import IrcError, expect, unknown_name

if TYPE_CHECKING:
    from irc.core.node import Node

NodeClass = TypeVar("NodeClass", bound="type[Node]")


class TypeInfo(NamedTuple):
    """An op's identity."""

    name: str
    version: int

    def __str__(self) -> str:
        return f"{self.name}.v{self.version}"


_CLASSES: dict[str, dict[int, type[Node]]] = {}


@cache
def _all_classes() -> dict[str, dict[int, type[Node]]]:
    """The ops' own package may not have been imported yet, as when a Function comes from a pickle."""
    importlib.import_module("irc.ops")
    return _CLASSES


def op(name: str, version: int = 0) -> Callable[[NodeClass], NodeClass]:
    """Register a Node subclass, so that builders, readers and opsets find it."""
    expect(name, str, "the argument of op", 'a name, as in @irc.op("Blend")')

    def register(kind: NodeClass) -> NodeClass:
        if not hasattr(kind, "input_fields"):
            raise IrcError(f"the op {name} must be a subclass of irc.Node or irc.Composite")
        taken = _CLASSES.setdefault(name, {}).get(version)
        if taken and (taken.__module__, taken.__qualname__) != (kind.__module__, kind.__qualname__):
            raise IrcError(f"{taken.type_info} is already defined in {taken.__module__}")
        kind.type_info = TypeInfo(name, version)
        _CLASSES[name][version] = kind
        return kind

    return register


def find_op(name: str, version: int | None = None) -> type[Node]:
    """The class of an op; by default its newest version."""
    if name not in _all_classes():
        raise unknown_name("op", name, _CLASSES)
    versions = _CLASSES[name]
    if version is not None and version not in versions:
        raise IrcError(f"{name} has no version {version}, only {sorted(versions)}")
    return versions[max(versions) if version is None else version]


def build(op_name: str, /, *arguments: Any, **attributes: Any) -> Node:
    """A node of the newest version of an op, for layers that cannot import its class."""
    return find_op(op_name)(*arguments, **attributes)


def registered_ops() -> Iterator[type[Node]]:
    """All classes, ordered by name and version."""
    for name in sorted(_all_classes()):
        yield from (kind for _, kind in sorted(_CLASSES[name].items()))


def op_versions(name: str) -> list[int]:
    return sorted(_all_classes().get(name, ()))
