"""Patterns over the graph, which bind what they match to names."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from irc.core.errors import expect
from irc.core.node import Node
from irc.core.output import Output

Bindings = dict[str, Any]
Miss = Callable[[int, str], None] | None
"""Told, for each dead end, how many names were bound by then and what did not fit."""
Outline = tuple[type[Node], bool]
"""The class of a value's node, and whether the value is constant. Rules are indexed by these."""
OUTLINED_INPUTS = 4


class Pattern:
    def bind(self, value: Output, found: Bindings, miss: Miss) -> list[Bindings]:
        """Each way in which `value` fits, as `found` with more names."""
        raise NotImplementedError

    def admits(self, kind: type[Node], is_known: bool, inputs: Sequence[Outline] | None = None) -> bool:
        """Could a value with this outline fit, if its node's first inputs have the given ones?"""
        return True

    def names(self) -> set[str]:
        """The names that every match binds."""
        return {getattr(self, "name", "_")} - {"_"}


PatternLike = Pattern | str
"""A string matches any value and binds its Output; "_" binds nothing."""


def _named(name: str, item: Any, found: Bindings, miss: Miss) -> list[Bindings]:
    if name == "_" or found.get(name) is item:
        return [found]
    if name not in found:
        return [{**found, name: item}]
    if miss:
        miss(len(found), f"{name} is not the same value in both places")
    return []


@attrs.frozen
class _Any(Pattern):
    name: str

    def bind(self, value: Output, found: Bindings, miss: Miss) -> list[Bindings]:
        return _named(self.name, value, found, miss)


@attrs.frozen
class _Const(Pattern):
    name: str

    def bind(self, value: Output, found: Bindings, miss: Miss) -> list[Bindings]:
        if value.constant is not None:
            return _named(self.name, value.constant, found, miss)
        if miss:
            miss(len(found), f"%{value.label} is not a constant")
        return []

    def admits(self, kind: type[Node], is_known: bool, inputs: Sequence[Outline] | None = None) -> bool:
        return is_known


@attrs.frozen
class _Either(Pattern):
    options: tuple[Pattern, ...]

    def bind(self, value: Output, found: Bindings, miss: Miss) -> list[Bindings]:
        return [way for option in self.options for way in option.bind(value, found, miss)]

    def admits(self, kind: type[Node], is_known: bool, inputs: Sequence[Outline] | None = None) -> bool:
        return any(option.admits(kind, is_known, inputs) for option in self.options)

    def names(self) -> set[str]:
        return set.intersection(*(option.names() for option in self.options)) if self.options else set()


@attrs.frozen
class _Match(Pattern):
    kinds: tuple[type[Node], ...]
    inputs: tuple[Pattern, ...]
    name: str
    only_use: bool

    def bind(self, value: Output, found: Bindings, miss: Miss) -> list[Bindings]:
        node = value.node
        if not isinstance(node, self.kinds) or len(node.inputs) < len(self.inputs):
            if miss:
                wanted = " or ".join(kind.__name__ for kind in self.kinds)
                miss(len(found), f"%{value.label} is a {node.type_info.name}, not a {wanted}")
        elif self.only_use and len(value.uses) > 1:
            if miss:
                miss(len(found) + 1, f"%{value.label} has other uses")
        elif named := _named(self.name, node, found, miss):
            ways = self._bind_inputs(node.inputs, named, miss)
            if node.is_commutative and self.inputs:
                return ways + self._bind_inputs(node.inputs[::-1], named, miss)
            return ways
        return []

    def _bind_inputs(self, values: Sequence[Output], ways: list[Bindings], miss: Miss) -> list[Bindings]:
        for index, pattern in enumerate(self.inputs):
            earlier, ways = ways, []
            for found in earlier:
                ways += pattern.bind(values[index], found, miss)
        return ways

    def admits(self, kind: type[Node], is_known: bool, inputs: Sequence[Outline] | None = None) -> bool:
        if inputs is None or not issubclass(kind, self.kinds):
            return issubclass(kind, self.kinds)
        if len(inputs) < min(len(self.inputs), OUTLINED_INPUTS):
            return False
        orders = (inputs, inputs[::-1]) if kind.is_commutative else (inputs,)
        return any(all(p.admits(*v) for p, v in zip(self.inputs, order, strict=False)) for order in orders)

    def names(self) -> set[str]:
        return super().names().union(*(pattern.names() for pattern in self.inputs))


def _pattern(spec: PatternLike) -> Pattern:
    expect(spec, PatternLike, "a part of a pattern", "a name, or come from match, const or either")
    return _Any(spec) if isinstance(spec, str) else spec


def match(
    kind: type[Node] | tuple[type[Node], ...], *inputs: PatternLike, name: str = "_", only_use: bool = False
) -> Pattern:
    """A node of `kind` whose first inputs fit `inputs`; both ways round if it is commutative.

    `name` binds the node. With `only_use`, nothing else may read the matched value.
    """
    kinds = kind if isinstance(kind, tuple) else (kind,)
    for each in kinds:
        expect(each, type, "what match looks for", "an op class, such as ops.Relu")
    return _Match(kinds, tuple(map(_pattern, inputs)), name, only_use)


def const(name: str = "_") -> Pattern:
    """A value that is known ahead of time. `name` binds its array."""
    return _Const(name)


def either(*options: PatternLike) -> Pattern:
    """Any of `options`. A name that only some of them bind needs a default in the rule."""
    return _Either(tuple(map(_pattern, options)))
