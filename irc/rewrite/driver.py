"""Applies rewrites. Every change that a pass makes goes through here, so it can be named and counted."""

import gc
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import attrs

from irc.core.declaration import as_outputs
from irc.core.errors import IrcError, ValidationError
from irc.core.function import Function
from irc.core.node import Node
from irc.core.operators import Operators
from irc.core.output import Output
from irc.core.records import record
from irc.rewrite.pattern import OUTLINED_INPUTS
from irc.rewrite.rule import Decline, Rule

_STEPS_PER_NODE = 200
_WORTH_COLLECTING = 1 << 28


class _Index:
    """Finds the rules that could fit a node from its class and the outlines of its inputs."""

    def __init__(self, rules: Sequence[Rule], watched: Collection[str]) -> None:
        self._rules, self._watched = rules, watched
        self._by_class: dict[type[Node], list[Rule]] = {}
        self._by_outline: dict[Any, list[Rule]] = {}

    def rooted_at(self, kind: type[Node]) -> list[Rule]:
        if kind not in self._by_class:
            self._by_class[kind] = [rule for rule in self._rules if rule.pattern.admits(kind, True)]
        return self._by_class[kind]

    def candidates(self, node: Node) -> list[Rule]:
        rules = self.rooted_at(kind := type(node))
        if not (rules and node.outputs):
            return []
        inputs = tuple([(type(v.node), v.constant is not None) for v in node.inputs[:OUTLINED_INPUTS]])
        found = self._by_outline.get(key := (kind, inputs))
        if found is None:
            found = [r for r in rules if r.name in self._watched or r.pattern.admits(kind, True, inputs)]
            self._by_outline[key] = found
        return found


_index = lru_cache(maxsize=64)(_Index)


def _as_names(names: str | Collection[str]) -> Collection[str]:
    return [names] if isinstance(names, str) else names


@record
class Rewriter:
    """The switches and the tally of one run of passes."""

    allow_rounding: bool = True
    disabled: Collection[str] = attrs.field(default=(), converter=_as_names)
    limit: int | None = None
    """Stop after this many rewrites. Bisection varies it."""
    on_rewrite: Callable[[str, Node], None] | None = None
    """Called with the rule's name and the root node just before each rewrite."""
    watched: Collection[str] = ()
    on_miss: Callable[[str, Node, str], None] | None = None
    """Called with the rule's name, the node and the reason when a `watched` rule does not fire."""
    counts: Counter[str] = attrs.field(factory=Counter)
    total: int = 0

    def allows(self, name: str) -> bool:
        return name not in self.disabled and (self.limit is None or self.total < self.limit)

    def begin(self, name: str, node: Node) -> bool:
        """Ask leave for one rewrite, and count it. For changes that `replace` cannot express."""
        if not self.allows(name):
            return False
        if node.function is not None:
            _free_dropped_weights(node.function)
        if self.on_rewrite:
            self.on_rewrite(name, node)
        self.counts[name] += 1
        self.total += 1
        return True

    def replace(self, name: str, old: Node | Output, new: Any) -> list[Node] | None:
        """Replace a node or one value. Return the nodes that joined, or None if nothing was done."""
        node, olds = (old, old.outputs) if isinstance(old, Node) else (old.node, [old])
        news = _as_values(name, olds, new)
        function = node.function
        if function is None or news == olds:
            return None
        pairs = _checked(name, zip(olds, news, strict=True))
        return function.substitute(pairs) if self.begin(name, node) else None

    def replace_all(self, name: str, node: Node, edits: Mapping[Output, Any]) -> list[Node] | None:
        """Replace several values as one rewrite at `node`. Return the nodes that joined and their users."""
        pairs = _checked(name, ((old, _as_values(name, [old], new)[0]) for old, new in edits.items()))
        function = node.function
        if function is None or all(old is new for old, new in pairs) or not self.begin(name, node):
            return None
        changed = []
        for old, new in pairs:
            if old.node.function is function:
                users = [use.node for use in old.uses]
                changed += function.substitute([(old, new)]) + users
        return changed

    def apply(self, function: Function, rules: Sequence[Rule]) -> None:
        """Sweep the Function once in order, coming back to what each rewrite changed."""
        active = [r for r in rules if self.allows(r.name) and (self.allow_rounding or not r.changes_rounding)]
        index = _index(tuple(active), tuple(self.watched))
        pending = function.ordered_ops()[::-1] if any(map(index.rooted_at, function.classes())) else []
        queued = set(pending)
        budget = self.total + _STEPS_PER_NODE * (len(pending) + 10)
        while pending:
            node = pending.pop()
            queued.discard(node)
            if node.function is not function:
                continue
            if node.is_stale:
                function.refresh(node)
            for candidate in index.candidates(node):
                again = self._try(candidate, node)
                if again is not None:
                    if self.total > budget:
                        raise IrcError(f"{node!r}: the rule {candidate.name} never comes to rest")
                    fresh = [other for other in dict.fromkeys(again) if other not in queued]
                    pending += reversed(fresh)
                    queued.update(fresh)
                    break
        function.settle()

    def _try(self, candidate: Rule, node: Node) -> list[Node] | None:
        """Apply a rule at a node if it fits. Return the nodes to visit again."""
        misses: list[tuple[int, str]] = []
        is_watched = self.on_miss is not None and candidate.name in self.watched
        try:
            offer = candidate.propose(node, (lambda *miss: misses.append(miss)) if is_watched else None)
        except ValidationError as error:
            raise error.noted(f"while applying rule {candidate.name}") from None
        if offer is None or isinstance(offer, Decline):
            if is_watched and self.on_miss and (offer or misses):
                self.on_miss(candidate.name, node, offer.reason if offer else max(misses)[1])
            return None
        if isinstance(offer, Mapping):
            return self.replace_all(candidate.name, node, offer)
        users = node.users
        added = self.replace(candidate.name, node, offer)
        return None if added is None else added + users


def _free_dropped_weights(function: Function) -> None:
    """Python's collector counts objects, not bytes, so it would let replaced weights pile up.

    This runs between rewrites, where the graph is whole.
    """
    if function.dropped_bytes > _WORTH_COLLECTING:
        function.dropped_bytes = 0
        gc.collect()


def _checked(name: str, pairs: Iterable[tuple[Output, Output]]) -> list[tuple[Output, Output]]:
    listed = list(pairs)
    for old, new in listed:
        if old.element_type.merge(new.element_type) is None or not old.partial_shape.compatible(
            new.partial_shape
        ):
            raise IrcError(f"{old.node!r}: the rule {name} would replace {old} by {new}")
    return listed


def _as_values(name: str, olds: Sequence[Output], new: Any) -> list[Output]:
    if isinstance(new, Node):
        new = new.outputs
    elif not (isinstance(new, list | tuple) and any(isinstance(item, Operators) for item in new)):
        new = [new]
    if len(new) != len(olds):
        raise IrcError(f"{olds[0].node!r}: the rule {name} gives {len(new)} values for {len(olds)}")
    try:
        return [as_outputs([old, item], [True, True])[1] for old, item in zip(olds, new, strict=True)]
    except IrcError as error:
        raise error.located(f"{olds[0].node!r}: the result of the rule {name}") from None
