"""Shrinks a model while a fault remains."""

import bisect
import math
import time
from collections.abc import Callable, Collection, Sequence

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.errors import IrcError
from irc.core.function import Function, built
from irc.core.node import Node
from irc.core.output import Output
from irc.core.surgery import extracted, standing_for
from irc.debug.inputs import Feed
from irc.debug.verify import SEARCH_SECONDS, repeatable, samples

Fails = Callable[[Function, Feed], bool]
"""Does the fault show in this model, on this feed?"""

_MAX_TRIED_SINGLY = 200


class _Case:
    """A failing model, with each value that it computes on its feed."""

    def __init__(self, function: Function, feed: Feed, fails: Fails, deadline: float = math.inf) -> None:
        self.function, self.feed, self._fails, self._deadline = function, feed, fails, deadline
        self.nodes = [node for node in function.ordered_ops() if node.inputs and node.outputs]
        self._arrays: dict[Output, Array] = {}

    def part(self, outputs: Sequence[Output], without: Collection[Node] = ()) -> "_Case | None":
        """The part that computes `outputs` and is fed what `without` gave, if it still fails."""
        if time.monotonic() >= self._deadline:
            return None
        cut = [value for node in without for value in node.outputs if value.uses]
        names = _unique_names([*(p.output() for p in self.function.parameters), *cut, *outputs])
        inputs = {value: standing_for(value, names[value]) for value in cut}
        try:
            part = built(extracted(self.function, inputs, {names[v]: v for v in outputs if v not in inputs}))
        except IrcError:
            return None
        given = self.feed | {names[value]: self._array(value) for value in cut}
        feed = {p.name: given[p.name] for p in part.parameters if p.name in given}
        return (
            _Case(part, feed, self._fails, self._deadline)
            if part.results and self._fails(part, feed)
            else None
        )

    def _array(self, value: Output) -> Array:
        if not self._arrays:
            values = [output for node in self.nodes for output in node.outputs]
            whole = built(extracted(self.function, {}, {str(index): v for index, v in enumerate(values)}))
            feed = {p.name: self.feed[p.name] for p in whole.parameters if p.name in self.feed}
            self._arrays = dict(zip(values, samples(whole, [feed])[0].expected, strict=True))
        return self._arrays[value]

    @property
    def outputs(self) -> list[Output]:
        return [result.value for result in self.function.results]

    @property
    def size(self) -> tuple[int, int]:
        """A part may be no smaller than the whole, since it keeps the updates of the state it reads."""
        return len(self.nodes), len(self.outputs)

    def live_after(self, count: int) -> list[Output]:
        """What the rest of the model needs from its first `count` nodes."""
        early = set(self.nodes[:count])
        return [
            v for node in self.nodes[:count] for v in node.outputs if any(u.node not in early for u in v.uses)
        ]

    def shortest_start(self) -> int:
        """How many of the first nodes it takes to fail."""
        counts = range(1, len(self.nodes))
        return 1 + bisect.bisect_left(counts, True, key=lambda n: self.part(self.live_after(n)) is not None)

    def smaller(self) -> "_Case | None":
        if len(self.outputs) > 1 and (
            found := next(filter(None, (self.part([v]) for v in self.outputs)), None)
        ):
            return found
        if (count := self.shortest_start()) < len(self.nodes):
            return self.part(self.live_after(count))
        counts = range(1, len(self.nodes))
        dropped = bisect.bisect_left(counts, True, key=lambda n: not self.part(self.outputs, self.nodes[:n]))
        if dropped:
            return self.part(self.outputs, self.nodes[:dropped])
        singly = (self.part(self.outputs, [node]) for node in self.nodes[:-1][-_MAX_TRIED_SINGLY:])
        return next(filter(None, singly), None)


def _unique_names(values: Sequence[Output]) -> dict[Output, str]:
    names: dict[Output, str] = {}
    taken: set[str] = set()
    for value in dict.fromkeys(values):
        name = value.node.name if isinstance(value.node, ops.Parameter) else value.label
        while name in taken:
            name += "_"
        names[value] = name
        taken.add(name)
    return names


def first_failing_node(function: Function, feed: Feed, fails: Fails) -> Node | None:
    """The node with which the model, cut off after it, first fails."""
    case = _Case(function, feed, fails)
    return case.nodes[case.shortest_start() - 1] if case.nodes else None


def reduce(function: Function, feed: Feed, fails: Fails, seconds: float = SEARCH_SECONDS) -> Function:
    """A small part of `function` that still fails. Its inputs default to the values that show it.

    No part is tried after `seconds`.
    """
    deadline = time.monotonic() + seconds
    case = _Case(repeatable(function).clone(), feed, fails, deadline)
    while (smaller := case.smaller()) is not None and smaller.size < case.size:
        case = smaller
    for parameter in case.function.parameters:
        if parameter.name in case.feed:
            parameter.default = np.asarray(case.feed[parameter.name])
    case.function.metadata.clear()
    return case.function
