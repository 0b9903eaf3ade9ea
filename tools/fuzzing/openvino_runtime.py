"""Runs what irc writes in OpenVINO's runtime, which gets a process of its own since some graphs crash it."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import irc
from irc.core.element_type import Array
from tools.fuzzing.trial import Fault, Skip, Trial, refusal_skips

_Calls = Sequence[Sequence[Array]]
"""For each call, its inputs or its outputs."""

_PLAIN = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "SNIPPETS_MODE": "DISABLE"}
_MAX_BYTES = 1 << 30


def check(trial: Trial) -> None:
    """OpenVINO must read the file. A wrong result is irc's fault unless OpenVINO shows it to be its own."""
    with tempfile.TemporaryDirectory() as folder:
        written, other = Path(folder, "model.xml"), Path(folder, "model.onnx")
        with refusal_skips():
            irc.save(trial.subject, written)
        if _fault(trial, _run_plugin, written) is None:
            return
        _apart(_read, written)
        other.write_bytes(trial.model.SerializeToString())
        if _fault(trial, _run_plugin, other):
            raise Skip("OpenVINO reads it, but also fails on the graph as ONNX")
        if _fault(trial, _run_reference, written) is None:
            raise Skip("OpenVINO's CPU plugin departs from its reference kernels")
        _restart()  # An earlier graph may have damaged the worker's memory.
        if fault := _fault(trial, _run_plugin, written):
            raise fault


def _fault(trial: Trial, job: Callable[[Path, _Calls], _Calls], path: Path) -> Fault | None:
    calls = [[feed[p.name] for p in trial.function.parameters] for feed in trial.case.feeds]
    try:
        outputs = iter(_apart(job, path, calls))
        trial.agrees_roughly(lambda _: next(outputs))
    except Fault as fault:
        return fault
    return None


@cache
def _worker() -> ProcessPoolExecutor:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _limit_memory)


def _restart() -> None:
    _worker().shutdown()
    _worker.cache_clear()


def _apart(job: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return _worker().submit(job, *arguments).result()
    except BrokenProcessPool:
        _restart()
        raise Fault("OpenVINO crashes") from None
    except (RuntimeError, MemoryError) as error:
        raise Fault(f"OpenVINO fails: {' '.join(str(error).split())}") from None


# What follows runs in the worker.


def _limit_memory() -> None:
    """The plugin computes sizes in 32 bits, and allocates whatever comes of that."""
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_BYTES, _MAX_BYTES))


@cache
def _core() -> Any:
    import openvino  # type: ignore[import-untyped]

    return openvino.Core()


def _read(path: Path) -> None:
    _core().read_model(path)


def _run_plugin(path: Path, calls: _Calls) -> _Calls:
    compiled = _core().compile_model(_core().read_model(path), "CPU", _PLAIN)
    return [compiled(list(inputs), share_inputs=False).to_tuple() for inputs in calls]


def _run_reference(path: Path, calls: _Calls) -> _Calls:
    import openvino

    def run(inputs: Sequence[Array]) -> list[Array]:
        model = _core().read_model(path)
        outputs = [openvino.Tensor(port.element_type, [0]) for port in model.outputs]
        if not model.evaluate(outputs, [openvino.Tensor(np.array(array, order="C")) for array in inputs]):
            raise RuntimeError("an op has no reference kernel")
        return [np.array(tensor.data) for tensor in outputs]

    return list(map(run, calls))
