"""Checks that a transformation kept a model's results, and finds the rewrite that did not."""

import bisect
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from irc.backends import Outputs
from irc.backends.interpreter import Interpreter
from irc.core.errors import IrcError
from irc.core.function import Function
from irc.core.node import Node
from irc.debug.compare import difference
from irc.debug.inputs import Feed, candidate_feeds, no_feed_fits

Transform = Callable[[Function, int | None, Callable[[str, Node], None] | None], object]
"""Changes a Function in place, making at most so many rewrites, and announcing each."""

_WANTED_FEEDS = 4
_QUANTIZERS = ("DynamicQuantizeLinear", "QuantizeLinear", "FakeQuantize", "FakeConvert")


@dataclass(frozen=True)
class Sample:
    """A feed, and what the original model gives for it."""

    feed: Feed
    expected: Outputs
    again: Outputs | None = None
    """What a model with state gives for the same feed on its second call."""

    def __str__(self) -> str:
        return ", ".join(f"{name}{list(array.shape)}" for name, array in self.feed.items()) or "no inputs"

    def fault(self, function: Function, tolerance: float) -> str | None:
        """How `function` departs from the original on this feed, if it does."""
        try:
            run = Interpreter(repeatable(function))
            fault = difference(run(self.feed), self.expected, tolerance, self.expected.names)
            if fault is None and self.again is not None:
                later = difference(run(self.feed), self.again, tolerance, self.again.names)
                return later and f"on the second call, {later}"
        except IrcError as error:
            return f"it fails: {error}"
        return fault


@dataclass(frozen=True)
class Blame:
    """The first rewrite after which the results differ."""

    number: int
    rule: str
    node: str
    sources: tuple[str, ...]

    def __str__(self) -> str:
        names = ", ".join(self.sources[:8]) + ", ..." * (len(self.sources) > 8)
        origin = f", which came from {names}" if names else ""
        return f"rewrite {self.number} is at fault: the rule {self.rule} at {self.node}{origin}"


def all_nodes(function: Function) -> Iterator[Node]:
    """Every node, with those in the bodies that passes do not enter."""
    for node in function.ordered_ops():
        yield node
        for body in node.bodies:
            yield from all_nodes(body)


def repeatable(function: Function) -> Function:
    """The Function or, if it draws random numbers, a copy that draws the same ones each time."""
    seeds = {"seed": 1.0, "global_seed": 1, "alignment": "tensorflow"}
    if not any(seeds.keys() & node.attribute_fields.keys() for node in all_nodes(function)):
        return function
    function = function.clone()
    for node in all_nodes(function):
        vars(node).update({name: value for name, value in seeds.items() if name in node.attribute_fields})
    return function


def default_tolerance(*functions: Function) -> float:
    """What a change of rounding may do to the outputs, as a share of each one's largest magnitude."""
    nodes = [node for function in functions for node in all_nodes(function)]
    if any(node.type_info.name in _QUANTIZERS and node.inputs[0].constant is None for node in nodes):
        return 0.1  # Quantization turns a difference in the last bit into a whole step.
    kinds = {v.element_type.name for node in nodes for v in node.outputs if v.element_type.is_float}
    return 0.1 if "bf16" in kinds else 0.02 if "f16" in kinds else 1e-3


def samples(function: Function, feeds: Sequence[Feed] = ()) -> list[Sample]:
    """Run the model on the given feeds or, without any, on the generated ones that it accepts."""
    run, found, refusals = Interpreter(repeatable(function)), [], []
    for feed in feeds or candidate_feeds(function):
        run.reset_state()
        try:
            first, again = run(feed), None
            if function.sinks:
                with contextlib.suppress(IrcError):  # The new state may need a feed of another size.
                    again = run(feed)
            found.append(Sample(feed, first, again))
        except IrcError as error:
            if feeds:
                raise
            refusals.append(error)
        if not feeds and len(found) == _WANTED_FEEDS:
            break
    if not found:
        raise no_feed_fits(refusals[2])
    return found


def first_fault(function: Function, known: Iterable[Sample], tolerance: float) -> tuple[Sample, str] | None:
    faults = ((sample, sample.fault(function, tolerance)) for sample in known)
    return next(((sample, fault) for sample, fault in faults if fault), None)


def blame(original: Function, transform: Transform, sample: Sample, tolerance: float) -> Blame | None:
    """Bisect over the rewrites that `transform` makes."""
    made: list[Blame] = []

    def record(rule: str, node: Node) -> None:
        made.append(Blame(len(made) + 1, rule, repr(node), node.sources))

    def is_wrong(rewrite: Blame) -> bool:
        function = original.clone()
        transform(function, rewrite.number, None)
        return sample.fault(function, tolerance) is not None

    transform(original.clone(), None, record)
    first = bisect.bisect_left(made, True, key=is_wrong)
    return made[first] if first < len(made) else None
