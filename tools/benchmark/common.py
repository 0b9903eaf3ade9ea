"""What the benchmarks share: models with their feeds, the peers' sessions, and a process's peak memory."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ZOO = Path(os.environ.get("IRC_ZOO", Path.home() / ".cache/irc-zoo"))

Feed = dict[str, np.ndarray]

# A child starts with its parent's peak, so a fresh, small process does the measuring.
_MEASURE = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


class Finished(NamedTuple):
    output: list[str]
    seconds: float
    mebibytes: float


def models(names: Sequence[str]) -> list[Path]:
    """Files, or models and folders of the zoo. Without any: the zoo or, if it is empty, the bundled block."""

    def named(name: str) -> list[Path]:
        if name.endswith(".onnx"):
            return [Path(name)]
        return sorted((ZOO / name).glob("*.onnx")) or [ZOO / f"{name}.onnx"]

    paths = [path for name in names for path in named(name)] or sorted(ZOO.glob("*.onnx"))
    if missing := [path for path in paths if not path.exists()]:
        sys.exit(f"{missing[0]} is missing; `python -m tools.benchmark.zoo` fetches the zoo")
    return paths or [_bundled()]


def _bundled() -> Path:
    import irc
    from examples.transformer_block import WIDTH, block

    path = Path(tempfile.mkdtemp(), "block.onnx")
    irc.save(block(), path)
    np.savez(
        path.with_suffix(".0.npz"), tokens=np.random.default_rng(0).standard_normal((1, 128, WIDTH), "f")
    )
    return path


def feeds_of(model: Path) -> list[Feed]:
    """NAME.0.npz, NAME.1.npz and so on, beside the model. The first is the one that is timed."""
    files = sorted(model.parent.glob(f"{model.stem}.[0-9].npz"))
    if not files:
        sys.exit(f"{model.with_suffix('.0.npz')} is missing; it holds the inputs by name")
    return [dict(np.load(file)) for file in files]


def onnxruntime_session(model: Path | str, threads: int = 0, *, optimized: bool = True) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_reuse = False  # Reuse trusts stored shapes.
    return onnxruntime.InferenceSession(model, options)


@contextmanager
def fresh_cache() -> Iterator[str]:
    """A scratch folder that is also irc's cache, so that the first compilation within is cold."""
    with tempfile.TemporaryDirectory() as folder:
        before, os.environ["IRC_CACHE"] = os.environ.get("IRC_CACHE", ""), folder
        try:
            yield folder
        finally:
            os.environ["IRC_CACHE"] = before


def own_peak() -> float:
    """The most MiB that this process has held. `measured` must have started it."""
    import resource

    return _mebibytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def _mebibytes(peak: int) -> float:
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def measured(command: Sequence[object]) -> Finished:
    """Run a command to its end. A RuntimeError has its last words if it fails."""
    start = time.perf_counter()
    wrapped = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(wrapped, capture_output=True, text=True)
    if done.returncode > 256 - signal.NSIG:  # The wrapper has passed on a negative status.
        raise RuntimeError(f"it was ended by a signal: {signal.strsignal(256 - done.returncode)}")
    if done.returncode:
        raise RuntimeError((done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1][:100])
    *output, peak = done.stdout.splitlines()
    return Finished(output, time.perf_counter() - start, _mebibytes(int(peak)))
