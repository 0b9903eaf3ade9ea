"""Runs checks on a range of seeds, keeps the tally, and reduces what fails."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from irc import Function
from irc.debug.inputs import Feed
from irc.debug.reduce import reduce
from tools.fuzzing.checks import CHECKS, Skip, Trial
from tools.fuzzing.generator import Case, generate

Tally = Counter[tuple[str, str]]
"""Graphs by check and outcome."""


@dataclass(frozen=True)
class Failure:
    seed: int
    check: str
    error: Exception

    def __str__(self) -> str:
        return f"seed {self.seed}, {self.check}: {type(self.error).__name__}: {self.error}"

    def reduced(self) -> Function | None:
        """A small graph that fails alike, whose inputs default to the values that show it."""
        case = generate(self.seed)
        for feed in [*case.feeds, case.extreme or {}]:

            def fails(function: Function, given: Feed, is_extreme: bool = feed is case.extreme) -> bool:
                part = (
                    Case(self.seed, function, [], given) if is_extreme else Case(self.seed, function, [given])
                )
                return type(_error(self.check, Trial(part))) is type(self.error)

            with contextlib.suppress(Exception):  # A broken irc may also break the reducer.
                if fails(case.function, feed):
                    return reduce(case.function, feed, fails)
        return None


def _error(check: str, trial: Trial) -> Exception | None:
    try:
        CHECKS[check](trial)
    except Exception as error:  # A crash is a fault too.
        return error
    return None


def failures(seeds: Iterable[int], periods: Mapping[str, int], tally: Tally) -> Iterator[Failure]:
    """Make each of the named checks on every so many graphs."""
    for seed in seeds:
        try:
            trial = Trial(generate(seed))
        except Exception as error:
            tally["generate", "failed"] += 1
            yield Failure(seed, "generate", error)
            continue
        for check in (name for name, period in periods.items() if seed % period == 0):
            outcome = _error(check, trial)
            if outcome is None or isinstance(outcome, Skip):
                tally[check, f"skipped: {outcome}" if outcome else "passed"] += 1
            else:
                tally[check, "failed"] += 1
                yield Failure(seed, check, outcome)
