"""How many of ONNX's numeric node tests the CPU backend runs with no callback into numpy.

    python -m tools.native_share [PATTERN] [--names] [--run]

It lists what falls back, by op and reason. Only `--run` generates code, and compares the results.
"""

import argparse
import re
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import onnx

import irc
from irc.backends.cpu.lowering import lower, prepared
from irc.backends.cpu.options import Options
from irc.backends.cpu.program.steps import Fallback
from irc.debug.suite import RANDOM, numeric_cases, verdict

TARGET = 0.95


def callbacks(function: irc.Function) -> list[str]:
    """The op and the reason of each fallback."""
    options = Options()
    program = lower(prepared(function, options.level), options)
    steps = (step for body in program.programs() for step in body.steps)
    return [f"{step.labels[-1].op}: {step.reason}" for step in steps if isinstance(step, Fallback)]


def _problem(case: Any, path: Path, runs: bool) -> str | None:
    onnx.save(case.model, path)
    try:
        function = irc.load(path)
        if found := callbacks(function):
            return found[0]
        is_wrong = runs and not RANDOM.search(case.name) and verdict(case, "cpu") != "pass"
    except irc.IrcError:
        return "refused"
    return "wrong" if is_wrong else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the tests whose names match")
    parser.add_argument("--names", action="store_true", help="name each test that falls back")
    parser.add_argument("--run", action="store_true", help="also run the native ones")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [case for case in numeric_cases() if re.search(arguments.pattern, case.name)]
    problems = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for number, case in enumerate(cases):
            if problem := _problem(case, Path(folder, f"{number}.onnx"), arguments.run):
                problems[problem].append(case.name)
    for problem, names in sorted(problems.items(), key=lambda row: -len(row[1])):
        print(f"{len(names):4} {problem} ({', '.join(names if arguments.names else names[:1])})")
    share = 1 - sum(map(len, problems.values())) / len(cases)
    print(f"{share:.1%} of {len(cases)} run with no callback (target {TARGET:.0%})")
    return int(share < TARGET or "wrong" in problems)


if __name__ == "__main__":
    sys.exit(main())
