"""Loop."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from irc.core import symint
from irc.core.body import BodyNode
from irc.core.composite import adopt_types
from irc.core.element_type import BOOLEAN, INTEGER, Array, boolean, i64
from irc.core.errors import IrcError, ValidationError
from irc.core.evaluator import evaluate
from irc.core.fields import Aux, InList
from irc.core.function import Function
from irc.core.output import Descriptor, Output, symbolic_array
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import ANYTHING, Span
from irc.core.spans.analysis import CURRENT, stored
from irc.core.symint import Dimension, sym
from irc.ops.control.widening import either, widened

_WIDENING_ROUNDS, _GROWING_ROUNDS = 8, 2
_MAX_WIDENED_DEPTH = 3  # Rounds multiply with nesting, so loops around deeper ones take only one.
_MAX_FOLDED_ITERATIONS = 1024

_SCALAR = PartialShape([])
_TRUE = Descriptor(boolean, _SCALAR, np.array(True))


@op("Loop", version=5)
class Loop(BodyNode):
    """Runs `body` while the condition holds, at most `trip_count` times; -1 sets no limit.

    The body's Parameters are the iteration number, the condition and one for each of `values`.
    Its Results are the next condition, the next of the first `carried` values, and scan values.
    The outputs are the final carried values, then each scan value stacked on a new axis 0. After
    no iteration, the sizes of a scan value that are not static are 0.
    """

    trip_count: Aux
    condition: Aux
    values: InList
    body: Function
    carried: int

    def _start(self) -> None:
        super()._start()
        self.depth: int = 1 + max((loop.depth for loop in self._inner_loops()), default=0)
        self._settled: tuple[list[Descriptor], list[Descriptor]] | None = None
        """The inputs at the last inference, and the body's arguments that were a fixed point."""

    def _inner_loops(self) -> list["Loop"]:
        return [n for body in self.body.functions() for n in body.body_owners() if isinstance(n, Loop)]

    def validate_and_infer_types(self) -> None:
        self._check_ports()
        self.failure: str | None = None
        """Why the body cannot be valid for the known shapes. The loop then fails if it is entered."""
        self.iterations: Dimension = self._count(None)
        try:
            self._specialize()
        except ValidationError as error:
            if self.iterations.min:
                raise
            self.failure = str(error)
        proceeds, *results = (result.value for result in self.body.results)
        self.common_type(proceeds, kinds=BOOLEAN)
        self.check(proceeds.partial_shape.size.compatible(1), "the body's condition must be one element")
        self.iterations = sym(0) if self.failure else self._count(proceeds)
        finals = map(self._final, self.values, results[: self.carried])
        adopt_types(self, [*finals, *map(self._stacked, results[self.carried :])])

    def _check_ports(self) -> None:
        self.common_type(self.trip_count, kinds=INTEGER)
        self.common_type(self.condition, kinds=BOOLEAN)
        for source in (self.trip_count, self.condition):
            self.check(source.partial_shape.size.compatible(1), f"%{source.label} must be one element")
        self.check(0 <= self.carried <= len(self.values), "carried is not in 0..the number of values")
        self.check(
            len(self.body.parameters) == 2 + len(self.values),
            "the body needs Parameters for the iteration, the condition and each value",
        )
        self.check(
            len(self.body.results) > self.carried,
            "the body needs Results for the condition and each carried value",
        )

    def _count(self, proceeds: Output | None) -> Dimension:
        """The number of iterations, given the body's condition if that has been inferred."""
        limit, enters = self.trip_count.bounds(), self.condition.bounds()
        again = Dimension(0, 1) if proceeds is None else proceeds.bounds()
        count = Dimension(int(limit == -1), math.inf) if limit.contains(-1) else symint.maximum(limit, 0)
        if again.max == 0:
            count = symint.minimum(count, 1)
        elif again.min == 0:
            count = Dimension(min(count.min, 1), count.max)
        return symint.select(enters, count, 0)

    def _specialize(self) -> None:
        """Give the body arguments that hold in every iteration."""
        given = [source.descriptor for source in self.inputs]
        if self._settled and all(map(Descriptor.says_same, self._settled[0], given)):
            arguments = self._settled[1]
        else:
            index = symbolic_array([Dimension(0, max(self.iterations.max - 1, 1))], ())
            arguments = [Descriptor(i64, _SCALAR, tracked=index), _TRUE, *given[2:]]
        carried = slice(2, 2 + self.carried)
        for _ in range(_WIDENING_ROUNDS if self.depth <= _MAX_WIDENED_DEPTH else 0):
            self.body.specialize(arguments)
            pairs = zip(arguments[carried], self.body.results[1:], strict=False)
            looser = [widened(known, result.value.descriptor, self.body.facts) for known, result in pairs]
            if all(map(Descriptor.says_same, arguments[carried], looser)):
                break
            arguments = [*arguments[:2], *looser, *arguments[carried.stop :]]
        else:
            types = [Descriptor(known.element_type) for known in arguments[carried]]
            arguments = [*arguments[:2], *types, *arguments[carried.stop :]]
            self.body.specialize(arguments)
        self._settled = given, arguments

    def _final(self, first: Output, later: Output) -> Descriptor:
        if first.element_type.merge(later.element_type) is None:
            self.fail(
                f"the carried value %{first.label} turns from {first.element_type} to {later.element_type}"
            )
        if self.iterations.max == 0:
            return first.descriptor
        return later.descriptor if self.iterations.min else either(first.descriptor, later.descriptor)

    def _stacked(self, item: Output) -> Descriptor:
        shape, kind = item.partial_shape, item.element_type
        if shape.rank is not None:
            ran = symint.less(0, self.iterations)
            sizes = (size if size.is_static else symint.select(ran, size, 0) for size in shape)
            shape = PartialShape([self.iterations, *sizes])
        return Descriptor(kind, shape, envelope=item.bounds().interval if kind.is_integral else None)

    def infer_spans(self, _count: Span, _condition: Span, values: list[Span]) -> list[Span] | None:
        """The carried ranges grow until the body keeps them, and then give up the ends that still move."""
        if self.failure or self.depth > _MAX_WIDENED_DEPTH:
            return None
        counters = [stored(ANYTHING, parameter.output()) for parameter in self.body.parameters[:2]]
        state = [span.whole() for span in values[: self.carried]]
        invariant = [span.knowing(None) for span in values[self.carried :]]
        for round_ in itertools.count():
            results = CURRENT.get().of_body(self.body, [*counters, *state, *invariant])[1:]
            later = [span.whole() for span in results]
            if all(map(Span.contains, state, later)):
                break
            state = list(map(Span.widened if round_ >= _GROWING_ROUNDS else Span.hull, state, later))
            state = state if round_ < _WIDENING_ROUNDS else [ANYTHING] * len(state)
        return [*state, *later[self.carried :]]

    @property
    def can_precompute(self) -> bool:
        counts = (max(loop.iterations.max, 1) for loop in (self, *self._inner_loops()))
        return super().can_precompute and math.prod(counts) <= _MAX_FOLDED_ITERATIONS

    def compute(self, trip_count: Array, condition: Array, values: list[Array]) -> list[Array]:
        limit, state, invariant = trip_count.item(), values[: self.carried], values[self.carried :]
        scans: list[list[Array]] = [[] for _ in self.outputs[self.carried :]]
        for index in itertools.count() if limit == -1 else range(limit):
            if not condition.item():
                break
            if self.failure:
                raise IrcError(f"{self!r}: the body is not valid for these shapes: {self.failure}")
            counters = np.array(index, np.int64), np.array(True)
            condition, *results = evaluate(self.body, [*counters, *state, *invariant])
            state = results[: self.carried]
            for scan, item in zip(scans, results[self.carried :], strict=True):
                scan.append(item)
        return [*state, *map(_stack, scans, self.outputs[self.carried :])]


def _stack(items: Sequence[Array], output: Output) -> Array:
    if items:
        return np.stack(items)
    sizes = output.partial_shape[1:] if output.rank else ()
    return np.empty([0, *(int(size) if size.is_static else 0 for size in sizes)], output.element_type.dtype)
