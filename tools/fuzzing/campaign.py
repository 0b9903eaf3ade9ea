"""Runs checks on a range of seeds, keeps the tally, and reduces what fails."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import attrs

from irc import Function
from irc.debug.inputs import Feed
from irc.debug.reduce import reduce
from tools.fuzzing.checks import CHECKS
from tools.fuzzing.generator import Case, generate
from tools.fuzzing.trial import Skip, Trial

Tally = Counter[tuple[str, str]]
"""Graphs by check and outcome."""


@attrs.frozen
class Failure:
    seed: int
    check: str
    error: Exception

    def __str__(self) -> str:
        return f"seed {self.seed}, {self.check}: {type(self.error).__name__}: {self.error}"

    def reduced(self) -> Function | None:
        """A small graph that fails alike, whose inputs default to the values that show it."""
        case = generate(self.seed)
        for feed in [*case.feeds, *case.special, case.extreme or {}]:
            with contextlib.suppress(Exception):  # A broken irc may also break the reducer.
                fails = functools.partial(self._fails, case, feed)
                if fails(case.function, feed):
                    return reduce(case.function, feed, fails)
        return None

    def _fails(self, case: Case, origin: Feed, function: Function, feed: Feed) -> bool:
        """`feed` is judged as `origin`, the feed of the whole case from which it comes."""
        if origin is case.extreme:
            part = Case(self.seed, function, extreme=feed)
        elif any(origin is special for special in case.special):
            part = Case(self.seed, function, special=[feed])
        else:
            part = Case(self.seed, function, [feed])
        return type(_error(self.check, Trial(part))) is type(self.error)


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
