"""Whether an engine's results are right. The oracle is onnxruntime with its optimizations off."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tools.benchmark.common import Feed, onnxruntime_session

Results = Sequence[Sequence[Any]]
"""The outputs for each feed."""

_QUANTIZING = re.compile("Quantize|QLinear|NBits")
_EXACT_SHARE, _ROUGH_SHARE = 1e-3, 0.1
_FARTHER, _SLACK = 1.3, 0.005


class Verdict(NamedTuple):
    error: float
    allowed: float

    @property
    def is_right(self) -> bool:
        return self.error <= self.allowed

    def __str__(self) -> str:
        return f"error {self.error:.1e}" + ("" if self.is_right else f", WRONG: above {self.allowed:.1e}")


def oracle(model: Path, feeds: Sequence[Feed]) -> Results:
    session = onnxruntime_session(model, optimized=False)
    return [session.run(None, feed) for feed in feeds]


class Judge:
    """Quantization turns a difference in the last bit into whole steps, so two right results differ widely.

    Where NAME.source links to the f32 model, the error is therefore the relative RMS distance from that
    model's results, and may be a little larger than the oracle's own. Otherwise it is the largest difference
    from the oracle, as a share of the largest output.
    """

    def __init__(self, model: Path, feeds: Sequence[Feed], *, is_rough: bool = False) -> None:
        """`is_rough` is for engines that compute in bf16."""
        self._expected, source = oracle(model, feeds), model.with_suffix(".source")
        if source.exists():
            own, self._expected, self._error = self._expected, oracle(source.resolve(), feeds), _rms_error
            self._allowed = _FARTHER * _rms_error(own, self._expected) + _SLACK + _ROUGH_SHARE * is_rough
        else:
            self._error = _largest_error
            self._allowed = _ROUGH_SHARE if is_rough or _is_quantized(model) else _EXACT_SHARE

    def __call__(self, results: Results) -> Verdict:
        got, wanted = ([list(map(np.shape, outputs)) for outputs in r] for r in (results, self._expected))
        return Verdict(self._error(results, self._expected) if got == wanted else np.inf, self._allowed)


def _is_quantized(model: Path) -> bool:
    import onnx

    graph = onnx.load(model, load_external_data=False).graph
    return any(_QUANTIZING.search(node.op_type) for node in graph.node)


def _shares(results: Results, expected: Results, order: float) -> list[list[float]]:
    """For each output of each feed: the norm of the difference over that of the expected."""

    def share(got: Any, wanted: Any) -> float:
        got, wanted = (np.append(np.asarray(array, np.float64), 0) for array in (got, wanted))
        return float(np.linalg.norm(got - wanted, order) / max(np.linalg.norm(wanted, order), 1e-30))

    return [list(map(share, *outputs)) for outputs in zip(results, expected, strict=True)]


def _rms_error(results: Results, expected: Results) -> float:
    return float(np.max(_shares(results, expected, 2), axis=1).mean())


def _largest_error(results: Results, expected: Results) -> float:
    return float(np.max(_shares(results, expected, np.inf)))
