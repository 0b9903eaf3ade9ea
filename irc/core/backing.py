"""The mapped files that a Function's weights are views of, and the check that they are as they were."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from irc._system.mapping import Mapping, live_mappings
from irc.core.errors import IrcError

if TYPE_CHECKING:
    from irc.core.function import Function


def check_unchanged(function: Function) -> None:
    """Refuse a Function whose weights were overwritten in their file. Call it before reading them."""
    if any(mapping.has_changed() for mapping in live_mappings()):
        check_mappings(mappings_of(function))


def check_mappings(mappings: Iterable[Mapping]) -> None:
    for mapping in mappings:
        if mapping.has_changed():
            raise IrcError(
                f"{mapping.path} was overwritten after the model was loaded from it; load the model again"
            )


def mappings_of(function: Function) -> set[Mapping]:
    owners = map(_owner, _arrays(function)) if live_mappings() else ()
    return {owner for owner in owners if isinstance(owner, Mapping)}


def _arrays(function: Function) -> Iterator[Any]:
    for node in function.ordered_ops():
        yield from (value for value in node.attributes.values() if isinstance(value, np.ndarray))
        for body in node.bodies:
            yield from _arrays(body)


def _owner(view: Any) -> Any:
    """What holds the memory. A view made with explicit strides has a helper object as its base."""
    while (base := view.obj if isinstance(view, memoryview) else getattr(view, "base", None)) is not None:
        view = base
    return view
