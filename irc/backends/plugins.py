"""Backends that others write, and finding one by its name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from irc.core.element_type import Array
from irc.core.errors import IrcError, expect, unknown_name

if TYPE_CHECKING:
    from irc.core.function import Function
    from irc.core.node import Node

ENTRY_POINTS = "irc.backends"
OWN = ("cpu", "interpreter")

_CLASSES: dict[str, type[Backend]] = {}


class Backend:
    """A way to run some ops. A subclass with a `name` can be asked for by it, once it is imported."""

    name: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        if name := vars(cls).get("name"):
            if name in OWN:
                raise IrcError(f"irc has a backend named {name} already")
            _CLASSES[name] = cls

    def accepts(self, node: Node) -> bool:
        """Asked about the newest version of each op, but not about Parameters, Constants or Results."""
        raise IrcError(f"the backend {name_of(self)} must define accepts")

    def compile(self, function: Function) -> Callable[[list[Array]], Sequence[Array]]:
        """From an array for each Parameter to one for each Result.

        It must not change the arrays that it gets.
        """
        raise IrcError(f"the backend {name_of(self)} must define compile")


def name_of(backend: Backend) -> str:
    return backend.name or type(backend).__name__


def defined_backends() -> dict[str, type[Backend]]:
    return dict(_CLASSES)


def find_backend(wanted: Any) -> Backend:
    """For a Backend, its class, its name, or the name of its entry point."""
    from importlib.metadata import entry_points

    if not isinstance(wanted, str):
        backend = wanted() if isinstance(wanted, type) and issubclass(wanted, Backend) else wanted
        expect(backend, Backend, "a backend", "a name or an irc.Backend")
        return backend
    if wanted in _CLASSES:
        return _CLASSES[wanted]()
    points = entry_points(group=ENTRY_POINTS)
    if wanted not in points.names:
        raise unknown_name("backend", wanted, [*OWN, *_CLASSES, *sorted(points.names)])
    backend = find_backend(points[wanted].load())
    vars(backend)["name"] = wanted
    return backend
