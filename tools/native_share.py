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

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import irc
from irc.backends.cpu.lowering import lower, prepared
from irc.backends.cpu.options import Options
from irc.backends.cpu.program.steps import Fallback

TARGET = 0.95
_RANDOM = re.compile("bernoulli|training_dropout|random|multinomial")


def is_numeric(case: Any) -> bool:
    ports = (*case.model.graph.input, *case.model.graph.output)
    others = onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING
    return all(port.type.tensor_type.elem_type not in others for port in ports)


def callbacks(function: irc.Function) -> list[str]:
    """The op and the reason of each fallback."""
    options = Options()
    program = lower(prepared(function, options.level), options)
    steps = (step for body in program.programs() for step in body.steps)
    return [f"{step.labels[-1].op}: {step.reason}" for step in steps if isinstance(step, Fallback)]


def is_right(function: irc.Function, case: Any) -> bool:
    inputs, outputs = (map(_array, values) for values in case.data_sets[0])
    feed = {port.name: value for port, value in zip(case.model.graph.input, inputs, strict=False)}
    for got, expected in zip(irc.compile(function)(feed), outputs, strict=True):
        if (got.shape, got.dtype) != (expected.shape, expected.dtype):
            return False
        rtol, atol = (2e-2, 2e-3) if expected.dtype.itemsize <= 2 else (case.rtol, max(case.atol, 1e-5))
        if expected.dtype.kind in "iub":
            rtol = atol = 0
        if not np.allclose(got.astype(float), expected.astype(float), rtol, atol, equal_nan=True):
            return False
    return True


def _array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _problem(case: Any, path: Path, runs: bool) -> str | None:
    onnx.save(case.model, path)
    try:
        function = irc.load(path)
        if found := callbacks(function):
            return found[0]
        is_wrong = runs and not _RANDOM.search(case.name) and not is_right(function, case)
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
    cases = [
        c for c in load_model_tests(kind="node") if re.search(arguments.pattern, c.name) and is_numeric(c)
    ]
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
