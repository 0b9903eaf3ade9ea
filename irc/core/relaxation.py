"""Equalities between inputs' sizes that only a file's names assert, and a Function without them.

An exporter may give one name to sizes that differ, and other runtimes do not check names. So a
reader marks such axes as loose. Inference and passes treat them like any other, and a backend falls
back on `relaxed(function)` for a feed in which they differ.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from irc.core.errors import IrcError
from irc.core.expression import Symbol
from irc.core.shape import PartialShape

if TYPE_CHECKING:
    from irc.core.function import Function
    from irc.core.terminals import Parameter

_LOOSE_AXES = "loose_axes"
"""A key of `Parameter.metadata`: the axes whose names no user has vouched for."""

_RELIED_ON = "relies_on_names"
"""A key of `Function.metadata`: a rewrite may have used the equalities, so they can no longer be dropped."""

Place = tuple[int, int]
"""The position of an input, and one of its axes."""


def relaxed(function: Function) -> Function | None:
    """A copy in which each loose size keeps its range and equals no other; None if there is none to free."""
    places = set() if is_relied_on(function) else loose_places(function.parameters)
    if not places:
        return None
    copy = function.clone()
    shapes = [parameter.shape for parameter in copy.parameters]
    for at, axis in places:
        shapes[at] = shapes[at].replaced(axis, shapes[at][axis].interval)
    copy.declare_shapes(shapes)
    return copy


def shared_places(shapes: Sequence[PartialShape]) -> dict[Place, Symbol]:
    """The places whose symbol also stands in another, in order."""
    sizes = (((at, axis), n) for at, shape in enumerate(shapes) if shape.rank for axis, n in enumerate(shape))
    symbols = {place: symbol for place, size in sizes if (symbol := size.as_symbol)}
    mentions = Counter(symbols.values())
    return {place: symbol for place, symbol in symbols.items() if mentions[symbol] > 1}


def loose_places(parameters: Sequence[Parameter]) -> set[Place]:
    """The places that equal others on a file's word alone."""
    shared = shared_places([parameter.shape for parameter in parameters])
    return {(at, axis) for at, axis in shared if axis in loose_axes(parameters[at])}


def loose_axes(parameter: Parameter) -> Collection[int]:
    axes = parameter.metadata.get(_LOOSE_AXES)
    return axes if isinstance(axes, list) else ()


def set_loose_axes(parameter: Parameter, axes: Iterable[int]) -> None:
    parameter.metadata.pop(_LOOSE_AXES, None)
    if listed := sorted(axes):
        parameter.metadata[_LOOSE_AXES] = listed


def declared_axes(parameters: Sequence[Parameter]) -> str:
    """For a writer: as JSON, the axes of each input whose equality a user declared; empty if none."""
    shared, loose = shared_places([parameter.shape for parameter in parameters]), loose_places(parameters)
    axes: dict[str, list[int]] = {}
    for at, axis in shared:
        if (at, axis) not in loose:
            axes.setdefault(parameters[at].name, []).append(axis)
    return json.dumps(axes) if axes else ""


def loosen(parameters: Sequence[Parameter], declared: str) -> None:
    """For a reader: mark the axes that share a name, but for those in a text from `declared_axes`."""
    try:
        kept = {(name, axis) for name, axes in json.loads(declared or "{}").items() for axis in axes}
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise IrcError(f"the record of the axes that are declared equal is damaged: {error}") from None
    for at, axis in shared_places([parameter.shape for parameter in parameters]):
        if (parameters[at].name, axis) not in kept:
            set_loose_axes(parameters[at], {*loose_axes(parameters[at]), axis})


def note_rewritten(function: Function) -> None:
    """Record that passes have changed `function`, taking its loose sizes for equal."""
    if loose_places(function.parameters):
        function.metadata[_RELIED_ON] = True


def is_relied_on(function: Function) -> bool:
    return bool(function.metadata.get(_RELIED_ON))
