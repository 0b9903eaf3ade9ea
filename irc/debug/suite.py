"""Runs the node tests that ship with the onnx package on a backend."""

import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from irc.backends import compile
from irc.core.element_type import Array
from irc.core.errors import UnsupportedError
from irc.formats.onnx.reader import from_proto

RANDOM = re.compile("bernoulli|training_dropout|random|multinomial")


class Verdicts(dict[str, str]):
    """By test: "pass", "refused", "wrong", or "failed: " and the error."""

    @property
    def faults(self) -> list[str]:
        """The tests that were accepted and did not pass."""
        return [name for name, verdict in self.items() if verdict not in ("pass", "refused")]

    def __str__(self) -> str:
        counts = Counter(verdict.partition(":")[0] for verdict in self.values())
        summary = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        return "\n".join([*(f"{name}: {self[name]}" for name in self.faults), summary])


def numeric_cases() -> list[Any]:
    """Those whose inputs and outputs are numeric tensors."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for case in cases:
        case.model = case.model or onnx.load(Path(case.model_dir or "", "model.onnx"))
    others = onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING
    ports = ([*case.model.graph.input, *case.model.graph.output] if case.model else [] for case in cases)
    return [
        case
        for case, own in zip(cases, ports, strict=True)
        if all(port.type.tensor_type.elem_type not in others for port in own)
    ]


def as_array(value: Any) -> Array:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def agrees(got: Array, expected: Array, case: Any) -> bool:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind in "iub":
        return np.array_equal(got, expected)
    rtol, atol = (2e-2, 2e-3) if expected.dtype.itemsize <= 2 else (case.rtol, max(case.atol, 1e-5))
    return np.allclose(got.astype(float), expected.astype(float), rtol, atol, equal_nan=True)


def verdict(case: Any, backend: Any) -> str:
    inputs, outputs = ([*map(as_array, values)] for values in case.data_sets[0])
    feed = {port.name: value for port, value in zip(case.model.graph.input, inputs, strict=False)}
    try:
        results = compile(from_proto(case.model), backend)(feed)
    except UnsupportedError:
        return "refused"
    except Exception as error:  # A backend under test may raise anything.
        return f"failed: {type(error).__name__}: {error}".partition("\n")[0]
    return "pass" if all(agrees(*pair, case) for pair in zip(results, outputs, strict=True)) else "wrong"


def run_suite(backend: Any, pattern: str) -> Verdicts:
    cases = (
        case for case in numeric_cases() if re.search(pattern, case.name) and not RANDOM.search(case.name)
    )
    return Verdicts({case.name: verdict(case, backend) for case in cases})
