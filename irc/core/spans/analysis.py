"""Takes spans through a graph."""

from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar

import numpy as np

from irc.core.errors import IrcError
from irc.core.evaluator import Schedule
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.legalize import respelled
from irc.core.node import Node
from irc.core.output import Output
from irc.core.spans.span import ANYTHING, EXACT_INTEGERS, Span
from irc.core.terminals import DECLARED, Constant, Parameter
from irc.core.values import moved_inputs

_LARGEST_KEPT = 1 << 16
_LARGEST_COMPUTED = 1 << 22
_MAX_DEPTH = 32


class Analysis:
    """Proves ranges. A subclass may assume more by changing `unknown` and `step`."""

    def __init__(self) -> None:
        self._depth = 0

    def of_function(self, function: Function, given: Mapping[Output, Span] = {}) -> dict[Output, Span]:
        """The span of each of its own values."""
        return self.run(function.ordered_ops(), given)

    def of_values(self, values: Sequence[Output], given: Mapping[Output, Span] = {}) -> list[Span]:
        """Looks only at what they depend on, back to the values that are `given`."""
        known = {value.node for value in given}
        found = self.run(post_order((v.node for v in values), skip=known.__contains__), given, values)
        return [found[value] for value in values]

    def of_body(self, body: Function, inputs: Sequence[Span]) -> list[Span]:
        given = {parameter.output(): span for parameter, span in zip(body.parameters, inputs, strict=True)}
        return self.of_values([result.value for result in body.results], given)

    def run(
        self, nodes: Iterable[Node], given: Mapping[Output, Span], wanted: Sequence[Output] = ()
    ) -> dict[Output, Span]:
        found, token = dict(given), CURRENT.set(self)
        steps = Schedule([n for n in nodes if n.outputs and n.outputs[0] not in given], wanted).steps
        try:
            with np.errstate(all="ignore"):
                for node, dead in steps.items():
                    spans = self.step(node, [found.get(v) or self.unknown(v) for v in node.inputs])
                    found.update(zip(node.outputs, spans, strict=True))
                    found.update({v: found[v].whole() for v in dead if v in found and _is_large(found[v])})
        finally:
            CURRENT.reset(token)
        return found

    def unknown(self, value: Output) -> Span:
        """The span of an input that has no declared range, or of the result of an op that has no rule."""
        return stored(ANYTHING, value)

    def step(self, node: Node, inputs: list[Span]) -> list[Span]:
        if isinstance(node, Parameter):
            declared = node.metadata.get(DECLARED)
            return [stored(Span(*declared), node.output()) if declared else self.unknown(node.output())]
        if not any(value.element_type.bitwidth for value in node.outputs):
            return [ANYTHING] * len(node.outputs)
        if (arrays := _exact_results(node, inputs)) is not None:
            return list(map(Span.exactly, arrays))
        spans = self.by_rule(node, inputs) or [None] * len(node.outputs)
        return [
            self.unknown(value) if span is None else span if _only_moved(node, value) else stored(span, value)
            for value, span in zip(node.outputs, spans, strict=True)
        ]

    def by_rule(self, node: Node, inputs: list[Span]) -> Sequence[Span | None] | None:
        found = node.infer_spans(*node.by_field(inputs))
        if found is not None:
            return [found] + [None] * (len(node.outputs) - 1) if isinstance(found, Span) else found
        if node.moves:
            moved = (span for span, is_moved in zip(inputs, moved_inputs(node), strict=True) if is_moved)
            return [Span.hull(*(span.whole() for span in moved))] * len(node.outputs)
        if self._depth > _MAX_DEPTH or (parts := respelled(node)) is None:
            return None
        self._depth += 1
        try:
            return self.of_values(parts, dict(zip(node.inputs, inputs, strict=True)))
        finally:
            self._depth -= 1


CURRENT: ContextVar[Analysis] = ContextVar("analysis")
"""The one that is running, through which an op with bodies analyses those."""


def stored(span: Span, value: Output) -> Span:
    """What a span of real numbers comes to in `value`, whose type inference may know more."""
    span = span.stored_as(value.element_type)
    if not value.element_type.is_integral:
        return span
    known = [value.bounds()] if value.tracked is None or not value.tracked.size else list(value.tracked.flat)
    low = [item.min if abs(item.min) < EXACT_INTEGERS else -np.inf for item in known]
    high = [item.max if abs(item.max) < EXACT_INTEGERS else np.inf for item in known]
    return span.clamped(*np.array([low, high], np.float64).reshape(2, *(value.shape if known[1:] else ())))


def _only_moved(node: Node, value: Output) -> bool:
    return bool(node.moves) and value.element_type.is_float


def _is_large(span: Span) -> bool:
    return span.low.size > _LARGEST_KEPT


def _exact_results(node: Node, inputs: Sequence[Span]) -> list[np.ndarray] | None:
    """The results, if they are constants on which all runtimes agree to the last bit."""
    known = [value.constant for value in node.outputs if value.element_type.is_integral]
    if isinstance(node, Constant):
        return [node.value]
    if len(known) == len(node.outputs) and all(array is not None for array in known):
        return known  # type: ignore[return-value]
    arrays = [span.constant for span in inputs if span.constant is not None]
    if not arrays or len(arrays) < len(inputs) or node.bodies or not node.can_precompute:
        return None
    widens = node.decompresses and not node.quantizes
    is_exact = node.moves or widens or node.inputs[0].element_type.is_integral
    limit = max(_LARGEST_COMPUTED, 8 * arrays[0].size)
    if not is_exact or any(value.partial_shape.size.max > limit for value in node.outputs):
        return None
    try:
        return node.run(arrays)
    except IrcError:  # It fails whenever it runs, so any range holds.
        return None


def declared_spans(function: Function, ranges: Mapping[str, Sequence[float]]) -> dict[Output, Span]:
    """Check the ranges that a user gives for inputs."""
    found = {}
    for name, ends in ranges.items():
        value = function.parameter(name).output()
        try:
            low, high = map(float, ends)
        except (TypeError, ValueError):
            raise IrcError(f"the range of {name} must be two numbers, (low, high), not {ends!r}") from None
        if not low <= high:
            raise IrcError(f"the range of {name}, {low:g}..{high:g}, is empty")
        if not value.element_type.bitwidth:
            raise IrcError(f"the input {name} holds {value.element_type}, which has no range")
        if value.element_type.is_integral:
            least, greatest = map(float, value.element_type.range)
            low, high = np.clip([low, high], least, greatest)
        with np.errstate(all="ignore"):
            found[value] = stored(Span(low, high), value)
    return found


def declare_ranges(function: Function, ranges: Mapping[str, Sequence[float]]) -> None:
    """Record them on the inputs, for all later proofs."""
    for value, span in declared_spans(function, ranges).items():
        value.node.metadata[DECLARED] = [span.least, span.greatest]
    function.touch()


def nearby_span(value: Output, budget: int) -> Span:
    """A span from at most `budget` nodes, and from no weights."""
    near, pending = dict[Node, None](), [value.node]
    for node in pending:
        is_light = not node.bodies and all(v.constant is None or v.is_small for v in node.inputs)
        if len(near) < budget and is_light and node not in near:
            near[node] = None
            pending += [v.node for v in node.inputs if v.element_type.is_float or v.constant is not None]
    analysis = Analysis()
    found = analysis.run(post_order([value.node], skip=lambda node: node not in near), {}, [value])
    return found.get(value) or analysis.unknown(value)
