"""Runs pipelines of passes, and reports what they did."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import attrs

from irc.core.backing import check_unchanged
from irc.core.errors import IrcError, expect, unknown_name
from irc.core.function import Function
from irc.core.records import frozen_record, record
from irc.core.relaxation import note_rewritten
from irc.core.terminals import Constant, Parameter, Result
from irc.passes.base import PASSES, Pass, parse_pass
from irc.rewrite import Rewriter


@frozen_record
class FixedPoint:
    """Passes that repeat until none of them changes anything. Stopping at `max_rounds` gives a warning."""

    passes: Sequence["Step"]
    max_rounds: int = 32


Step = Pass | FixedPoint | str


@record
class Report:
    """Node counts by op type before and after, rewrites by rule, and seconds by pass."""

    before: Counter[str]
    after: Counter[str] = attrs.field(factory=Counter)
    rewrites: Counter[str] = attrs.field(factory=Counter)
    seconds: dict[str, float] = attrs.field(factory=dict)

    def __str__(self) -> str:
        kinds = [
            kind for kind in sorted({*self.before, *self.after}) if self.before[kind] != self.after[kind]
        ]
        rows = [(kind, self.before[kind], self.after[kind]) for kind in kinds]
        rows.append(("all nodes", self.before.total(), self.after.total()))
        width = max(len(kind) for kind, _, _ in rows)
        return "\n".join(f"{kind:{width}} {old:6} -> {new}" for kind, old, new in rows)


def count_ops(function: Function) -> Counter[str]:
    """Operations by type, bodies included. Parameters, Constants and Results are not counted."""
    counts: Counter[str] = Counter()
    for part in function.functions():
        for kind, count in Counter([type(node) for node in part.ordered_ops()]).items():
            if not issubclass(kind, Parameter | Constant | Result):
                counts[kind.type_info.name] += count
    return counts


class Manager:
    """Runs passes, given as objects or as `NAME:OPTION=VALUE`, on a Function and all its bodies.

    With `validate`, every node is validated anew after each pass that changed something.
    `after_pass` is called after each pass. `rewriter` holds the switches and the tally.
    """

    def __init__(
        self,
        passes: Iterable[Step],
        *,
        validate: bool = False,
        rewriter: Rewriter | None = None,
        after_pass: Callable[[Pass, Function], None] | None = None,
    ) -> None:
        self.steps = _parsed(passes)
        self.validate, self.after_pass = validate, after_pass
        self.rewriter = rewriter or Rewriter()
        kinds = [*PASSES.values(), *(type(step) for step in _flat(self.steps))]
        known = [name for kind in kinds for name in (kind.name, *kind.rule_names())]
        for name in (*self.rewriter.disabled, *self.rewriter.watched):
            if name not in known:
                raise unknown_name("pass or rule", name, dict.fromkeys(known))

    def run(self, function: Function) -> Report:
        """Transform `function` in place."""
        expect(function, Function, "what is transformed")
        check_unchanged(function)
        report = Report(count_ops(function), rewrites=self.rewriter.counts)
        revision = function.revision
        try:
            complaints = self._run_steps(self.steps, function, report, {})
        finally:
            if function.revision != revision:
                note_rewritten(function)
        for complaint in complaints:
            warnings.warn(complaint, RuntimeWarning, stacklevel=2)
        report.after = count_ops(function)
        return report

    def _run_steps(
        self, steps: Sequence[Step], function: Function, report: Report, idle: dict[int, int]
    ) -> list[str]:
        """`idle` has, for each pass, the revision at which it last found nothing to do.

        Return a complaint for each fixed point among `steps` that was not reached.
        """
        complaints = []
        for step in steps:
            if isinstance(step, FixedPoint):
                complaints += self._repeat(step, function, report, idle)
            elif isinstance(step, Pass) and self.rewriter.allows(step.name):
                revision = function.revision
                if idle.get(id(step)) != revision:
                    self._run_pass(step, function, report)
                    if function.revision == revision:
                        idle[id(step)] = revision
        return complaints

    def _repeat(
        self, step: FixedPoint, function: Function, report: Report, idle: dict[int, int]
    ) -> list[str]:
        active: Counter[str] = Counter()
        for _ in range(step.max_rounds):
            before = self.rewriter.counts.copy()
            self._run_steps(step.passes, function, report, idle)
            if not (active := self.rewriter.counts - before):
                break
        complaint = f"no fixed point was reached in {step.max_rounds} rounds: {', '.join(active)} still fired"
        return [f"{complaint}. The model is valid, but may not be fully optimized"] if active else []

    def _run_pass(self, step: Pass, function: Function, report: Report) -> None:
        start, total = time.perf_counter(), self.rewriter.total
        try:
            self._run_within(step, function)
            if self.validate and self.rewriter.total != total:
                function.clone().infer_types()
        except IrcError as error:
            raise error.noted(f"in pass {step.name}") from error.__cause__
        report.seconds[step.name] = report.seconds.get(step.name, 0) + time.perf_counter() - start
        if self.after_pass:
            self.after_pass(step, function)

    def _run_within(self, step: Pass, function: Function) -> None:
        revision = function.revision
        step.run(function, self.rewriter)
        if step.enters_bodies:
            function.settle()
            for owner in function.body_owners():
                for body in owner.bodies:
                    self._run_within(step, body)
        if function.revision != revision:
            function.learn()


def _parsed(steps: Iterable[Step]) -> list[Step]:
    steps = steps.split(",") if isinstance(steps, str) else list(steps)
    for step in steps:
        expect(step, Step, "each step", "a pass's name, or an instance such as ConstantFolding()")
    return [
        parse_pass(step) if isinstance(step, str)
        else FixedPoint(_parsed(step.passes), step.max_rounds) if isinstance(step, FixedPoint)
        else step
        for step in steps
    ]  # fmt: skip


def _flat(steps: Iterable[Step]) -> list[Pass]:
    groups = (_flat(step.passes) if isinstance(step, FixedPoint) else [step] for step in steps)
    return [step for group in groups for step in group if isinstance(step, Pass)]
