"""Checks a rule, a pass or a backend the way irc checks its own.

    check("func(%x: f32[n]) { %y = Negative(%x)  %z = Negative(%y)  return %z }", my_rule)

docs/text-format.md lists the directives that a case can hold.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from irc.backends.interpreter import Interpreter
from irc.backends.plugins import find_backend
from irc.core.element_type import Array, ElementType
from irc.core.errors import IrcError, UnsupportedError, unknown_name
from irc.core.function import Function
from irc.core.records import frozen_record
from irc.debug.compare import difference
from irc.debug.inputs import Feed, sample_feeds
from irc.formats.text import parse, to_text
from irc.formats.text.parser import Parser
from irc.passes import Manager, Pass, pipeline
from irc.passes.manager import Step
from irc.rewrite import Rewriter, Rule

if TYPE_CHECKING:
    from irc.debug.suite import Verdicts

__all__ = ["check", "onnx_suite", "read_cases"]

_DIRECTIVE = re.compile(r"^[ \t]*// ?(?:([A-Z][A-Z-]+):|(UNCHANGED)\b)(.*)", re.MULTILINE)
_DIRECTIVES = ("RUN", "CHECK", "CHECK-NOT", "UNCHANGED", "TOLERANCE")
_ROUNDING = 1e-4


def onnx_suite(backend: Any, pattern: str = "") -> "Verdicts":
    """Run ONNX's numeric node tests, or those whose names match, on what `irc.compile` takes as a backend."""
    from irc.debug.suite import run_suite

    if backend not in ("cpu", "interpreter") and not isinstance(backend, list | tuple):
        backend = find_backend(backend)
    return run_suite(backend, pattern)


def read_cases(path: str | os.PathLike[str]) -> dict[str, str]:
    """The cases of a file, parted by `// -----`, by their function's name. Line numbers are kept."""
    cases: dict[str, str] = {}
    line = 0
    for text in re.split(r"^// -{5,} *$", Path(path).read_text("utf-8-sig"), flags=re.MULTILINE):
        if text.strip():
            named = re.search(r"^func @(\w+)", text, re.MULTILINE)
            cases[named[1] if named and named[1] not in cases else f"line_{line + 1}"] = "\n" * line + text
        line += text.count("\n")
    return cases


def check(case: str | Function, *passes: Rule | Step, tolerance: float | None = None) -> Function:
    """Transform a copy of `case` and return it, or raise an AssertionError that says what is wrong.

    The result must be valid, survive the text form, satisfy the case's directives, and compute
    what the original does at both ends of each range and inside. Unless a `tolerance` is given,
    that means exactly, NaN and infinity included, for all that does not declare a change of rounding.
    """
    directives = _directives(case) if isinstance(case, str) else []
    given = dict(directives)
    original = _parsed(case) if isinstance(case, str) else case
    steps, may_round = _steps(passes, given.get("RUN", ""))
    tolerance = float(given["TOLERANCE"]) if "TOLERANCE" in given else tolerance
    feeds = sample_feeds(original, 5)

    result, rewriter = _transformed(original, steps, may_round=may_round)
    exact, exact_rewriter = _transformed(original, steps, may_round=False)
    if tolerance is None:
        _compare(original, exact, [*feeds, _with_special_values(feeds[-1])], 0.0)
    if tolerance is not None or rewriter.counts != exact_rewriter.counts:
        _compare(original, result, feeds, _ROUNDING if tolerance is None else tolerance)

    stored = to_text(result, lossless=True)
    reread = parse(stored)
    _require(
        _untyped(to_text(reread, lossless=True)) == _untyped(stored), "the text does not read back", result
    )
    if "UNCHANGED" in given:
        _require(not rewriter.total, f"nothing should change, but {dict(rewriter.counts)} fired", result)
    _match_lines(result, directives)
    return result


def _require(condition: object, message: str, result: Function) -> None:
    if not condition:
        raise AssertionError(f"{message}\n\n{to_text(result)}")


def _directives(text: str) -> list[tuple[str, str]]:
    found = [(name or flag, rest.strip()) for name, flag, rest in _DIRECTIVE.findall(text)]
    for name, _ in found:
        if name not in _DIRECTIVES and name.startswith("CHECK"):
            raise unknown_name("directive", name, _DIRECTIVES)
    return found


def _parsed(text: str) -> Function:
    rng = np.random.default_rng(0)

    def fill(kind: ElementType, shape: tuple[int, ...]) -> Array:
        if kind.is_float:
            return np.asarray(rng.uniform(-1, 1, shape).astype(np.float32), kind.dtype)
        low, high = max(kind.range[0], -100), min(kind.range[1], 100)
        return np.asarray(rng.integers(low, high, shape, endpoint=True), kind.dtype)

    return Parser(text, fill=fill).document()


@frozen_record
class _Rules(Pass):
    given: Sequence[Rule]

    def run(self, function: Function, rewriter: Rewriter) -> None:
        rewriter.apply(function, self.given)


def _steps(passes: Sequence[Rule | Step], run: str) -> tuple[list[Step], bool]:
    """What to run, and whether it may change rounding."""
    steps: list[Step] = [step for step in passes if not isinstance(step, Rule)]
    if rules := [step for step in passes if isinstance(step, Rule)]:
        steps.insert(0, _Rules(rules))
    if run in ("-O1", "-O2"):
        steps += pipeline(int(run[2]))
    elif run.startswith("-p "):
        steps += run[3:].split(",")
    elif run or not steps:
        raise IrcError("give a rule or a pass, or a line such as `// RUN: -p cse` or `// RUN: -O2`")
    return steps, run != "-O1"


def _transformed(original: Function, steps: list[Step], *, may_round: bool) -> tuple[Function, Rewriter]:
    function, rewriter = original.clone(), Rewriter(allow_rounding=may_round)
    Manager(steps, validate=True, rewriter=rewriter).run(function)
    return function, rewriter


def _with_special_values(feed: Feed) -> Feed:
    special = {name: array.copy() for name, array in feed.items()}
    for offset, array in enumerate(special.values()):
        if ElementType.of(array.dtype).is_float:
            for index, value in enumerate((np.inf, np.nan, 0.0, -np.inf)):
                array.reshape(-1)[offset % 2 + 2 * index :: 23] = value
    return special


def _compare(original: Function, result: Function, feeds: list[Feed], tolerance: float) -> None:
    try:
        Interpreter(original)
    except UnsupportedError:
        return  # An opaque node cannot run, so only the other checks apply.
    is_pure = all(node.is_pure for node in original.ordered_ops())
    refusals = []
    for feed in feeds:
        try:
            expected = Interpreter(original)(feed)
        except IrcError as error:  # A rewrite must hold only where the original runs.
            refusals.append(error)
            continue
        shapes = ", ".join(f"{name}{list(array.shape)}" for name, array in feed.items())
        try:
            got: Sequence[Array] = Interpreter(result)(feed)
        except IrcError as error:
            raise AssertionError(
                f"for {shapes} only the result fails: {error}\n\n{to_text(result)}"
            ) from None
        for port, array in zip(result.results, got, strict=True):
            fits = port.value.partial_shape.compatible(array.shape)
            _require(fits, f"for {shapes} {port.value} has the shape {list(array.shape)}", result)
        if not is_pure and difference(Interpreter(original)(feed), expected):  # Random: only types can agree.
            got, expected[:] = [np.zeros_like(a) for a in got], [np.zeros_like(a) for a in expected]
        fault = difference(got, expected, tolerance, expected.names)
        _require(fault is None, f"for {shapes}, with a tolerance of {tolerance}, {fault}", result)
    if len(refusals) == len(feeds):
        raise AssertionError(f"the original runs on none of the sample inputs: {refusals[-1]}")


def _untyped(text: str) -> str:
    """Without inferred types, which a rewrite may leave sharper than inference alone finds them."""
    return re.sub(r"\) : \w.*?\](?= <|$)", ")", text, flags=re.MULTILINE)


def _match_lines(result: Function, directives: list[tuple[str, str]]) -> None:
    def pattern(text: str) -> re.Pattern[str]:
        parts = re.split(r"\{\{(.*?)\}\}(?!\})", text)
        return re.compile("".join(f"(?:{p})" if i % 2 else re.escape(p) for i, p in enumerate(parts)))

    rest, unmatched = to_text(result), list[str]()
    for wanted in (text for name, text in directives if name == "CHECK"):
        found = pattern(wanted).search(rest)
        _require(
            found, f"CHECK: {wanted}\nis not there{' after the CHECK before it' * bool(unmatched)}", result
        )
        assert found
        unmatched.append(rest[: found.start()])
        rest = rest[found.end() :]
    for banned in (text for name, text in directives if name == "CHECK-NOT"):
        _require(
            not any(map(pattern(banned).search, [*unmatched, rest])), f"CHECK-NOT: {banned}\nis there", result
        )
