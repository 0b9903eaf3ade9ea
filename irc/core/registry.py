"""Every op class, by name and version."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from irc.core import services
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


class VendorOp(NamedTuple):
    """What files call an op. irc puts the domain before its own name for it only if that name is taken."""

    domain: str
    name: str


_STANDARD_DOMAINS = ("ai.onnx", "extension")
_CLASSES: dict[str, dict[int, type[Node]]] = {}
_VENDORS_NAMES: dict[VendorOp, str] = {}


@cache
def _all_classes() -> dict[str, dict[int, type[Node]]]:
    """The ops' own package may not have been imported yet, as when a Function comes from a pickle."""
    services.ops()
    return _CLASSES


def op(name: str, version: int = 0, *, domain: str = "") -> Callable[[NodeClass], NodeClass]:
    """Register a Node subclass, so that builders, readers and opsets find it.

    With a `domain`, files hold it as the op `name` of that domain, and not as its decomposition.
    """
    expect(name, str, "the argument of op", 'a name, as in @irc.op("Blend")')
    expect(domain, str, "an op's domain")
    if domain in _STANDARD_DOMAINS or domain.startswith(("ai.onnx.", "opset")):
        raise IrcError(f"the domain {domain} belongs to a standard; choose one like com.example")

    def register(kind: NodeClass) -> NodeClass:
        if not hasattr(kind, "input_fields"):
            raise IrcError(f"the op {name} must be a subclass of irc.Node or irc.Composite")
        rivals = _all_classes().get(name, {}).values() if domain else ()
        is_taken = any(not other.vendor_op or other.vendor_op.domain != domain for other in rivals)
        own = re.sub(r"\W", "_", f"{domain}_{name}") if is_taken else name
        taken = _CLASSES.setdefault(own, {}).get(version)
        if taken and (taken.__module__, taken.__qualname__) != (kind.__module__, kind.__qualname__):
            raise IrcError(f"{taken.type_info} is already defined in {taken.__module__}")
        kind.type_info, kind.vendor_op = TypeInfo(own, version), VendorOp(domain, name) if domain else None
        _CLASSES[own][version] = kind
        if kind.vendor_op:
            _VENDORS_NAMES[kind.vendor_op] = own
        return kind

    return register


def find_vendor_op(domain: str, name: str, opset: float = math.inf) -> type[Node] | None:
    """The newest class of that op that the domain's version `opset` has."""
    versions = _CLASSES.get(_VENDORS_NAMES.get(VendorOp(domain, name), ""), {})
    return next((versions[n] for n in sorted(versions, reverse=True) if n <= opset), None)


def vendor_opset(domain: str) -> int:
    """The version of a domain that has the newest of all its ops."""
    return max([1, *(max(_CLASSES[own]) for op, own in _VENDORS_NAMES.items() if op.domain == domain)])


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
