"""Finds where a NaN or an infinity can first arise, and where one did."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from irc import ops
from irc.backends.interpreter import Interpreter
from irc.core.element_type import Array, ElementType
from irc.core.errors import IrcError
from irc.core.evaluator import RUNNER
from irc.core.function import Function, all_nodes
from irc.core.node import Node
from irc.core.output import Output
from irc.core.spans import ANYTHING, Span
from irc.core.spans.analysis import Analysis, stored
from irc.core.spans.span import FORMATS
from irc.core.values import widened
from irc.debug.inputs import Feed, candidate_feeds, within_ranges

_TRIED_SHAPES = 3


class Hazard(NamedTuple):
    node: Node
    result: str
    cause: str
    operands: list[Span]

    def __str__(self) -> str:
        operands = zip(self.node.input_ports(), self.node.inputs, self.operands, strict=True)
        rows = [
            f"  {port.name} = %{x.label} in {span}" for port, x, span in operands if x.element_type.is_float
        ]
        return "\n".join([f"{self.node!r}: may give {self.result}: {self.cause}", *rows])


class _Lint(Analysis):
    """Goes on after each hazard as if it had not struck, and takes what has no bound to be of ordinary size.

    Growth from such a guess proves nothing, so what follows from one is held to that size at each step.
    """

    def __init__(self) -> None:
        super().__init__()
        self.hazards: dict[Node, Hazard] = {}
        self._guessed: set[Output] = set()

    def unknown(self, value: Output) -> Span:
        self._guessed.add(value)
        return _ordinary(stored(ANYTHING, value), value.element_type)

    def step(self, node: Node, inputs: list[Span]) -> list[Span]:
        spans = super().step(node, inputs)
        if node.function is None or not node.inputs or (node.has_bodies and not isinstance(node, ops.Call)):
            return spans
        floats = [s for v, s in zip(node.outputs, spans, strict=True) if v.element_type in FORMATS]
        operands = [s for v, s in zip(node.inputs, inputs, strict=True) if v.element_type in FORMATS]
        gives_nan = any(s.may_be_nan for s in floats) and not any(s.may_be_nan for s in operands)
        overflows = not all(s.is_finite for s in floats) and all(s.is_finite for s in operands)
        is_guess = not self._guessed.isdisjoint(node.inputs)
        if gives_nan or overflows:
            cause = node.hazard or ("the result may overflow" if overflows else "an operand may be infinite")
            self.hazards[node] = Hazard(node, "NaN" if gives_nan else "an infinity", cause, inputs)
        elif not (is_guess and all(s.is_finite for s in floats)):
            return spans
        self._guessed.update(node.outputs)
        return [_ordinary(span, value.element_type) for value, span in zip(node.outputs, spans, strict=True)]


def _limit(kind: ElementType) -> float:
    """Products of a few such numbers do not overflow."""
    return FORMATS[kind].greatest ** 0.25 if kind in FORMATS else 2.0**31


def _ordinary(span: Span, kind: ElementType) -> Span:
    limited = span.clamped(-_limit(kind), _limit(kind))
    return Span(limited.low, limited.high, False, limited.relation)


def hazards(function: Function) -> list[Hazard]:
    """Each place at which finite inputs, in their declared ranges, may first give a NaN or an infinity."""
    analysis = _Lint()
    analysis.of_function(function)
    return list(analysis.hazards.values())


def origins(function: Function, feed: Feed) -> dict[Node, str]:
    """The nodes that give a NaN from inputs without one, or an infinity from finite ones, as they run."""
    run, found = Interpreter(function), dict[Node, str]()
    originals = dict(zip(all_nodes(run.function), all_nodes(function), strict=True))

    def watching(node: Node, inputs: list[Array]) -> list[Array]:
        results = node.run(inputs)
        worst = _worst(results) if node in originals and node.inputs and not node.has_bodies else ""
        if worst and _SEVERITY[worst] > _SEVERITY[_worst(inputs)]:
            found.setdefault(originals[node], worst)
        return results

    token = RUNNER.set(watching)
    try:
        run(feed)
    finally:
        RUNNER.reset(token)
    return found


_SEVERITY = {"": 0, "an infinity": 1, "NaN": 2}


def _worst(arrays: Iterable[Array]) -> str:
    floats = [widened(array) for array in arrays if ElementType.of(array.dtype).is_float]
    odd = [array for array in floats if not np.isfinite(array).all()]
    return "NaN" if any(np.isnan(array).any() for array in odd) else "an infinity" if odd else ""


def first_nan(function: Function, feed: Feed) -> str:
    """Where the interpreter first meets a NaN, in words."""
    if spoilt := [name for name, array in feed.items() if _worst([np.asarray(array)]) == "NaN"]:
        return f"the input {spoilt[0]} holds a NaN"
    found = origins(function, feed)
    nan, infinity = (next((n for n in found if found[n] == kind), None) for kind in ("NaN", "an infinity"))
    lines = [f"the first NaN comes from {nan!r}"] if nan is not None else ["no node gives a NaN"]
    return "\n".join(lines + [f"the first infinity comes from {infinity!r}"] * (infinity is not None))


def witnesses(function: Function, nodes: Iterable[Node]) -> Mapping[Node, tuple[str, Feed]]:
    """For those of `nodes` that a few simple feeds make fail: such a feed, and a description of it."""
    wanted, found = set(nodes), dict[Node, tuple[str, Feed]]()
    for description, feed in _simple_feeds(function) if wanted else ():
        try:
            struck = origins(function, feed)
        except IrcError:
            continue
        found |= {node: (description, feed) for node in struck if node in wanted and node not in found}
        if len(found) == len(wanted):
            break
    return found


def _simple_feeds(function: Function) -> Iterator[tuple[str, Feed]]:
    for base in itertools.islice(candidate_feeds(function, ends=False), _TRIED_SHAPES):
        try:
            Interpreter(function)(base)
        except IrcError:
            continue
        yield "random inputs", base
        for parameter in function.parameters:
            array, kind = base[parameter.name], parameter.element_type
            large = _limit(kind) if kind.is_float else 0
            for number in dict.fromkeys([0, 1, -large, large] if kind.bitwidth else []):
                filled = within_ranges(parameter, np.full_like(array, number))
                if filled.size and math.isfinite(shown := float(filled.flat[0])):
                    yield f"{parameter.name} filled with {shown:g}", base | {parameter.name: filled}
        return
