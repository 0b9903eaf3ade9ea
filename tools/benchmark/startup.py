"""From a new process to its first result: python -m tools.benchmark.startup [NAME | FILE.onnx ...]

`cold` compiles with an empty cache, `warm` with a full one, and `saved` opens a `.ircx` file.
"""

import os
import statistics
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tools.benchmark.common import Finished, measured, models

_ROUNDS = 3
_START = "import sys, numpy; model, saved, feed = sys.argv[1:]; feed = dict(numpy.load(feed)); "
_PROGRAMS = {
    "cold": "import irc; irc.compile(irc.load(model))(feed)",
    "warm": "import irc; irc.compile(irc.load(model))(feed)",
    "saved": "import irc; irc.load_compiled(saved)(feed)",
    "onnxruntime": "import onnxruntime; onnxruntime.InferenceSession(model).run(None, feed)",
    "openvino": "import openvino; openvino.compile_model(model, 'CPU')(feed)",
}
_RATIOS = [("saved", "onnxruntime"), ("warm", "openvino"), ("cold", "openvino")]


def quickest(model: Path, folder: Path) -> dict[str, Finished]:
    saved, runs = folder / "model.ircx", dict[str, list[Finished]]()
    measured([sys.executable, "-m", "irc.cli.compile", model, "-o", saved])
    for attempt in range(_ROUNDS):
        os.environ["IRC_CACHE"] = str(folder / str(attempt))
        for name, program in _PROGRAMS.items():
            with suppress(RuntimeError):
                command = [sys.executable, "-c", _START + program, model, saved, model.with_suffix(".0.npz")]
                done = measured(command)
                runs.setdefault(name, []).append(done)
    return {name: min(own, key=lambda run: run.seconds) for name, own in runs.items()}


def main() -> None:
    rows = []
    for model in models(sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(row := quickest(model, Path(folder)))
        figures = (f"{name} {run.seconds:.2f} s, {run.mebibytes:.0f} MiB" for name, run in row.items())
        print(f"{model.stem:16}", "; ".join(figures), flush=True)
    for own, peer in _RATIOS:
        ratios = [row[own].seconds / row[peer].seconds for row in rows if peer in row]
        print(
            f"{own} / {peer}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}"
        )


if __name__ == "__main__":
    main()
