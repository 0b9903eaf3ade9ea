"""Checks that a transformation kept a model's results, and finds the rewrite that did not."""

import contextlib
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import attrs
import xxhash

from irc import ops
from irc.backends import Outputs
from irc.backends.interpreter import Interpreter
from irc.core.element_type import Array, bf16, f16
from irc.core.errors import IrcError
from irc.core.evaluator import Runner
from irc.core.function import Function
from irc.core.node import Node
from irc.core.relaxation import loose_places
from irc.debug.allowance import Allowance, Observed
from irc.debug.budget import Meter, OverBudget, Work
from irc.debug.inputs import Feed, candidate_feeds, no_feed_fits, second_feed, shapes_of
from irc.debug.shaking import running_with
from irc.debug.special import special_feeds
from irc.debug.stand_ins import Guess, Replay, StandIns, bound_sizes, lacks_kernel
from irc.debug.weights import ROUNDED_BLOCK, fixed_values, with_decoded_weights

Transform = Callable[[Function, int | None, Callable[[str, Node], None] | None], object]
"""Changes a Function in place, making at most so many rewrites, and announcing each."""

SEARCH_SECONDS = 60.0
"""After this long, a search for a fault's cause settles for what it has found."""

_WANTED_FEEDS, _INPUTS_SHOWN = 4, 8
_FEWEST_SPECIAL, _MOST_SPECIAL = 8, 48
_SPECIAL_ELEMENTS, _ELEMENTS_PER_STEP = 1e8, 5000
"""What the special feeds beyond the fewest may cost together, and what running a node costs by itself."""
_UNLIMITED = Work(math.inf, math.inf, math.inf)
_GENERATED_LIMIT = Work(200_000, math.inf, 1 << 30)
_MAX_STOPPED = 3
_MAX_RETRIES, _MAX_RETRIES_PER_FEED = 1000, 200
"""Of runs that fail, with other forms for the results that are made up."""
_QUANTIZERS = ("DynamicQuantizeLinear", "QuantizeLinear", "FakeQuantize", "FakeConvert")


def _plainly(node: Node, inputs: list[Array]) -> list[Array]:
    return node.run(inputs)


def _quantizes(node: Node) -> bool:
    """Does it round activations?"""
    is_quantizer = node.type_info.name in _QUANTIZERS and node.inputs[0].constant is None
    return is_quantizer or (isinstance(node, ops.MatMul) and ROUNDED_BLOCK in node.metadata)


class _Model:
    """A Function on the interpreter, with each node's run under a caller's control."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._interpreter = Interpreter(with_decoded_weights(repeatable(function)), needs_kernels=False)
        self.quantizes = any(map(_quantizes, all_nodes(function)))
        self._missing = {type(node) for node in all_nodes(function) if lacks_kernel(node)}
        self.guess: Guess = {}
        """The latest with which the model ran."""
        self.retries = _MAX_RETRIES

    def stand_ins(self, feed: Feed, guess: Guess, *, special: bool = False) -> StandIns:
        fed = [(p.output(), feed[p.name]) for p in self.function.parameters if p.name in feed]
        sizes = {symbol: size for value, array in fed for symbol, size in bound_sizes(value, array).items()}
        return StandIns(sizes, guess, special=special)

    def started(self, meter: Meter, stand_in: Runner, runner: Runner = _plainly) -> Callable[[Feed], Outputs]:
        """The means to make one call after another, from a fresh state."""

        def run(node: Node, inputs: list[Array]) -> list[Array]:
            meter.admit(node, inputs)
            results = (stand_in if type(node) in self._missing else runner)(node, inputs)
            meter.count(results)
            return results

        def call(feed: Feed) -> Outputs:
            with running_with(run):
                return self._interpreter(feed)

        self._interpreter.reset_state()
        return call


class Sample:
    """A feed, and what the original model gives for it.

    A model with state is called once more. `feeds` has each call's feed, and `again` the second outputs.
    """

    def __init__(
        self, model: _Model, feed: Feed, stand_ins: StandIns, meter: Meter, by_element: bool
    ) -> None:
        self.model, self.feed, self.feeds, self._stand_ins = model, feed, [feed], stand_ins
        call = model.started(meter, stand_ins)
        self.expected, self.again = call(feed), None
        if model.function.sinks:
            with contextlib.suppress(IrcError):  # The new state may need a feed of yet another size.
                self.again = call(second := second_feed(model.function, feed))
                self.feeds.append(second)
        self.work = meter.done

        # What an op without a kernel is given comes first, since a difference there causes any other.
        labelled = self._stand_ins.inputs
        for prefix, outputs in (("", self.expected), ("on the second call, ", self.again or Outputs())):
            labelled += [
                (f"{prefix}output {name}", a) for name, a in zip(outputs.names, outputs, strict=True)
            ]
        self.allowance = Allowance(
            [array for _, array in labelled],
            [label for label, _ in labelled],
            lambda runner: self._observed(model, runner),
            by_element=by_element,
            quantizes=model.quantizes,
        )

    @property
    def guess(self) -> Guess:
        return self._stand_ins.guess

    def __str__(self) -> str:
        def shown(name: str, array: Array) -> str:
            values = f" = {', '.join(map(str, array.flat[:3]))}{', ...' * (array.size > 3)}"
            return f"{name}{list(array.shape)}{values * bool(array.size)}"

        if not self._stand_ins.special:
            return shapes_of(self.feed) or "no inputs"
        items = list(itertools.starmap(shown, self.feed.items()))
        return "; ".join(items[:_INPUTS_SHOWN] + ["..."] * (len(items) > _INPUTS_SHOWN)) or "no inputs"

    def fault(self, function: Function, tolerance: float) -> str | None:
        """How `function` departs from the original on this feed, if it does."""
        return self._fault(_Model(function), tolerance)

    def _fault(self, model: _Model, tolerance: float) -> str | None:
        if (count := len(model.function.results)) != len(self.expected):
            return f"there are {count} outputs, not {len(self.expected)}"
        try:
            observed = self._observed(model)
        except IrcError as error:
            return None if self.allowance.may_fail(tolerance) else f"it fails: {error}"
        return self.allowance.difference(observed, tolerance)

    def _observed(self, model: _Model, runner: Runner = _plainly) -> Observed:
        replay = Replay(self._stand_ins)
        call = model.started(Meter(self.work.with_slack()), replay, runner)
        outputs = [array for feed in self.feeds for array in call(feed)]
        return [*replay.inputs, *outputs]


@attrs.frozen
class Blame:
    """The first rewrite after which the results differ.

    If the search ran out of time, the one at fault may also be among the `earlier` rewrites' rules.
    """

    number: int
    rule: str
    node: str
    sources: tuple[str, ...]
    earlier: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.earlier:
            rules = ", ".join(dict.fromkeys([*self.earlier, self.rule]))
            span = f"{self.number - len(self.earlier)} to {self.number}"
            return f"the search ran out of time: one of the rewrites {span} is at fault, by the rules {rules}"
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
        for name in seeds.keys() & node.attribute_fields.keys():
            setattr(node, name, seeds[name])
    return function


def default_tolerance(original: Function, result: Function | None = None) -> float:
    """What a change of rounding may do to a result, as a share of its magnitude.

    Weights of 16 bits do not count if `result` has rounded none anew. A backend, which is what the original
    is compared with otherwise, need not round them while it decodes.
    """
    functions = [original] if result is None else [original, result]
    keeps_weights = result is not None and _narrow_constants(result) <= _narrow_constants(original)
    exact = {value for function in functions if keeps_weights for value in fixed_values(function)}
    values = (value for function in functions for node in all_nodes(function) for value in node.outputs)
    kinds = {value.element_type for value in values if value not in exact}
    return 0.1 if bf16 in kinds else 0.02 if f16 in kinds else 1e-3


def _narrow_constants(function: Function) -> set[bytes]:
    constants = (node for node in all_nodes(function) if isinstance(node, ops.Constant))
    narrow = (node.value for node in constants if node.output().element_type in (f16, bf16))
    return {xxhash.xxh3_128_digest(array.tobytes()) for array in narrow}


def samples(function: Function, feeds: Sequence[Feed] = (), *, by_element: bool = True) -> list[Sample]:
    """Run the model on the given feeds or, without any, on the ordinary generated ones that it accepts.

    Without `by_element`, a tolerance is a share of each output's largest magnitude.
    """
    model = _Model(function)
    if feeds:
        return [_sample(model, feed, _UNLIMITED, by_element) for feed in feeds]
    found, refusals = [], []
    for feed in candidate_feeds(function):
        try:
            found.append(_sample(model, feed, _GENERATED_LIMIT, by_element))
        except IrcError as error:
            refusals.append(error)
        if len(found) == _WANTED_FEEDS or sum(isinstance(e, OverBudget) for e in refusals) == _MAX_STOPPED:
            break
    if not found:
        raise no_feed_fits(refusals[2])
    return found


def _sample(model: _Model, feed: Feed, limit: Work, by_element: bool) -> Sample:
    """Where ops cannot run, this searches for forms of their results that the rest of the model accepts.

    It changes one form at a time, and keeps a change with which the run gets further.
    """
    guesses, furthest = iter([model.guess]), -1.0
    last_retry = max(model.retries - _MAX_RETRIES_PER_FEED, 0)
    while (guess := next(guesses, None)) is not None:
        stand_ins, meter = model.stand_ins(feed, guess), Meter(limit)
        try:
            sample = Sample(model, feed, stand_ins, meter, by_element)
        except IrcError as error:
            if meter.done.steps > furthest:
                guesses, furthest, refusal = stand_ins.other_guesses(), meter.done.steps, error
            model.retries -= 1
            if isinstance(error, OverBudget) or model.retries <= last_retry:
                break
        else:
            model.guess = guess
            return sample
    raise refusal


def special_samples(
    function: Function, ordinary: Sequence[Sample], *, by_element: bool = True
) -> Iterator[Sample]:
    """Run the model on special values, in the shapes of an ordinary sample. A cheaper model gets more."""

    def promise(sample: Sample) -> tuple[bool, float]:
        """Enough elements for a mix of values, and then little work."""
        count = sum(array.size for array in sample.feed.values())
        return all(array.size for array in sample.feed.values()), min(count, 64) - 1e-9 * sample.work.elements

    base = max(ordinary, key=promise)
    cost = base.work.elements + _ELEMENTS_PER_STEP * base.work.steps + 1
    count = min(max(int(_SPECIAL_ELEMENTS / cost), _FEWEST_SPECIAL), _MOST_SPECIAL)
    for feed in itertools.islice(special_feeds(function, base.feed), count):
        with contextlib.suppress(IrcError):
            stand_ins = base.model.stand_ins(feed, base.guess, special=True)
            yield Sample(base.model, feed, stand_ins, Meter(base.work.with_slack()), by_element)


def first_fault(function: Function, known: Iterable[Sample], tolerance: float) -> tuple[Sample, str] | None:
    model = _Model(function)
    faults = ((sample, sample._fault(model, tolerance)) for sample in known)
    return next(((sample, fault) for sample, fault in faults if fault), None)


def fault_at_unequal_sizes(original: Function, result: Function, tolerance: float) -> str | None:
    """Where a file gives one name to two axes of an input: how the models differ if the sizes do."""
    loose = sorted(loose_places(original.parameters))
    mentions = Counter((at, original.parameters[at].shape[axis]) for at, axis in loose)
    places = [(at, axis) for at, axis in loose if mentions[at, original.parameters[at].shape[axis]] > 1]

    def freed(function: Function) -> Function:
        copy = function.clone()
        shapes = [parameter.shape for parameter in copy.parameters]
        for at, axis in places:
            shapes[at] = shapes[at].replaced(axis, shapes[at][axis].interval)
        copy.declare_shapes(shapes)
        return copy

    def is_unequal(feed: Feed) -> bool:
        sizes = {(at, feed[original.parameters[at].name].shape[axis]) for at, axis in places}
        return len(sizes) > len({at for at, _ in places})

    if not places:
        return None
    model, known = _Model(freed(original)), list[Sample]()
    for feed in filter(is_unequal, candidate_feeds(model.function)):
        with contextlib.suppress(IrcError):  # The original itself may need them to be equal.
            known.append(_sample(model, feed, _GENERATED_LIMIT, by_element=True))
        if len(known) == _WANTED_FEEDS:
            break
    try:
        found = first_fault(freed(result), known, tolerance)
    except IrcError as error:
        found = (known[0], f"it fails: {error}") if known else None
    return found and f"for {found[0]}, {found[1]}"


def blame(
    original: Function,
    transform: Transform,
    sample: Sample,
    tolerance: float,
    seconds: float = SEARCH_SECONDS,
) -> Blame | None:
    """Bisect over the rewrites that `transform` makes. No step starts after `seconds`."""
    made: list[Blame] = []
    deadline = time.monotonic() + seconds

    def record(rule: str, node: Node) -> None:
        made.append(Blame(len(made) + 1, rule, repr(node), node.sources))

    def is_wrong(rewrites: int) -> bool:
        function = original.clone()
        transform(function, rewrites, None)
        return sample.fault(function, tolerance) is not None

    transform(whole := original.clone(), None, record)
    if not made or sample.fault(whole, tolerance) is None:
        return None
    right, wrong = 0, len(made)
    while wrong - right > 1 and time.monotonic() < deadline:
        middle = (right + wrong) // 2
        right, wrong = (right, middle) if is_wrong(middle) else (middle, wrong)
    return attrs.evolve(made[wrong - 1], earlier=tuple(other.rule for other in made[right : wrong - 1]))
