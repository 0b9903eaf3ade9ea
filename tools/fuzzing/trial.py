"""A case on trial: what its graph computes, and the forms of it that several checks need."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

import irc
from irc import Function, IrcError, UnsupportedError
from irc.core.element_type import Array
from irc.core.evaluator import evaluate
from irc.debug.compare import difference
from irc.debug.inputs import Feed
from irc.debug.verify import Sample, samples
from irc.formats.onnx.writer import to_model
from tools.fuzzing.conditioning import TOLERANCE
from tools.fuzzing.generator import Case

Run = Callable[[Feed], Sequence[Array]]

_OPSETS = (11, 13, 17, 18, 21)


class Fault(Exception):
    """irc is wrong."""


class Skip(Exception):
    """The check cannot be made, for the given reason."""


def interpreted(function: Function) -> Run:
    return lambda feed: evaluate(function, [feed[parameter.name] for parameter in function.parameters])


@contextlib.contextmanager
def refusal_skips() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise Skip("the format cannot hold it") from error


class Trial:
    def __init__(self, case: Case) -> None:
        self.case, self.function = case, case.function
        self.opset = _OPSETS[case.seed % len(_OPSETS)]
        feeds = [*case.feeds, *case.special]
        self.samples = samples(case.function, feeds) if feeds else []

    @cached_property
    def expected(self) -> list[tuple[Feed, Sequence[Array]]]:
        """The results on every feed, with the extreme one if the graph accepts it."""
        known: list[tuple[Feed, Sequence[Array]]] = [
            (sample.feed, sample.expected) for sample in self.samples
        ]
        with contextlib.suppress(IrcError):
            if self.case.extreme is not None:
                known.append((self.case.extreme, interpreted(self.function)(self.case.extreme)))
        return known

    @cached_property
    def optimized(self) -> Function:
        function = self.function.clone()
        irc.optimize(function, 2)
        return function

    @cached_property
    def subject(self) -> Function:
        """What formats are given: now the graph as generated, now what the optimizer makes of it."""
        return self.optimized if self.case.seed // 30 % 2 else self.function

    @cached_property
    def model(self) -> Any:
        with refusal_skips():
            return to_model(self.subject, opset=self.opset)

    def agrees(self, run: Run, what: str = "", *, on: Sequence[Sample] | None = None) -> None:
        """As --verify judges it, element by element."""
        for sample in self.samples if on is None else on:
            tolerances = [_tolerance(array) for array in sample.expected]
            try:
                fault = sample.allowance.difference(run(sample.feed), tolerances)
            except IrcError:
                if not sample.allowance.may_fail(max(tolerances)):
                    raise
            else:
                _raise_if(fault, what, sample.feed)

    def agrees_exactly(self, run: Run) -> None:
        for feed, expected in self.expected:
            for index, (got, wanted) in enumerate(zip(run(feed), expected, strict=True)):
                _raise_if(_difference_in_bits(got, wanted, f"y{index}"), "", feed)

    def agrees_roughly(self, run: Run, what: str = "") -> None:
        """For a peer, whose kernels err by a share of 1: on ordinary feeds, by each output's magnitude."""
        for sample in self.samples[: len(self.case.feeds)]:
            for index, (got, wanted) in enumerate(zip(run(sample.feed), sample.expected, strict=True)):
                _raise_if(difference([got], [wanted], _tolerance(wanted), [f"y{index}"]), what, sample.feed)


def _tolerance(array: Array) -> float:
    """That of f32 for integers, which may differ only where a float decides them by a near-tie."""
    return TOLERANCE.get(array.dtype.name, TOLERANCE["float32"])


def _difference_in_bits(got: Array, wanted: Array, name: str) -> str | None:
    if (got.dtype, got.shape) == (wanted.dtype, wanted.shape) and got.tobytes() == wanted.tobytes():
        return None
    if fault := difference([got], [wanted], 0, [name]):
        return fault
    has_other_zero = ((np.signbit(got) != np.signbit(wanted)) & (wanted == 0)).any()
    return f"output {name} has a zero of the other sign" if has_other_zero else None


def _raise_if(fault: str | None, what: str, feed: Feed) -> None:
    if fault:
        shapes = ", ".join(f"{name}{list(array.shape)}" for name, array in feed.items())
        raise Fault(f"{what}{fault}, on {shapes}")
