"""Generating text in irc and its peers: the time for a prompt and for a token, and peak memory.

Each engine reads a prompt and then tokens one by one, and then does the same late in a long text. It has a
process of its own; the engines take turns, and the best of each figure counts. The first round is cold,
and the others find irc's program in the cache. Engines that are not installed are left out.

The divergence is the mean Kullback-Leibler divergence from the predictions of the format's own runtime, with
its optimizations off. Wrong results take irc out of the ratios.
"""

import argparse
import importlib.util
import itertools
import json
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tools.benchmark.common import ZOO, fresh_cache, measured, own_peak
from tools.benchmark.decoders import ENGINES, Read, Settings, start_oracle
from tools.benchmark.zoo_llm import FORMS

FOLDER = ZOO / "llm"
_MOST_DIVERGENCE = 0.03
_JUDGED = (0, *range(40, 65), 70)
"""Where the pieces of the judged text end: a prompt, single tokens, and several on top of a cache."""
_ORACLE = "oracle"


class Figures(NamedTuple):
    prompt: float
    token: float
    late_token: float
    mebibytes: float
    ready: float
    """Seconds until the first prompt has been read."""


def model_in(form: str) -> Path:
    """For a form of the zoo, a folder or a file."""
    path = FOLDER / form if (FOLDER / form).exists() else Path(form)
    files = (file for file in (path, path / "model.onnx", path / "openvino_model.xml") if file.is_file())
    return next(files, None) or sys.exit(
        f"{form} holds no model; `python -m tools.benchmark.zoo_llm` makes some"
    )


def label(path: Path) -> str:
    return "gguf" if path.suffix == ".gguf" else path.absolute().parent.name


def text_of(args: argparse.Namespace) -> list[int]:
    """Real text if the zoo has it, repeated as far as needed."""
    tokens = np.load(args.text) if args.text.exists() else np.random.default_rng(0).integers(32, size=256)
    return np.resize(tokens, max(args.prompt, args.late, _JUDGED[-1]) + args.tokens).tolist()


def timed(read: Read, text: list[int], args: argparse.Namespace, started: float) -> Figures:
    def ms(start: int, end: int) -> float:
        before = time.perf_counter()
        read(text[start:end], start)
        return 1e3 * (time.perf_counter() - before)

    def token_after(length: int) -> float:
        return statistics.median(ms(at, at + 1) for at in range(length, length + args.tokens))

    ms(0, args.prompt)
    ready = time.perf_counter() - started
    prompt, token = min(ms(0, args.prompt) for _ in range(3)), token_after(args.prompt)
    for start in range(0, args.late, args.prompt):
        ms(start, min(start + args.prompt, args.late))
    return Figures(prompt, token, token_after(args.late), own_peak(), ready)


def child(args: argparse.Namespace) -> None:
    text, started = text_of(args), time.perf_counter()
    start = start_oracle if args.child == _ORACLE else ENGINES[args.child].start
    read = start(Path(args.forms[0]), Settings(args.threads, len(text) + 1))
    if args.child != _ORACLE:
        print(json.dumps(timed(read, text, args, started)))
    if args.scores:
        scores = [np.array(read(text[start:end], start)) for start, end in itertools.pairwise(_JUDGED)]
        if scores[0].ndim:
            np.save(args.scores, scores)


def divergence(scores: np.ndarray, expected: np.ndarray) -> float:
    got, wanted = (
        s - np.logaddexp.reduce(s, axis=1, keepdims=True) for s in map(np.float64, (scores, expected))
    )
    return float((np.exp(wanted) * (wanted - got)).sum(axis=1).mean())


def compare(path: Path, args: argparse.Namespace, folder: str) -> dict[str, Figures]:
    """Print a row for each engine that takes the file, and return the figures that count."""

    def run(engine: str, *, is_judged: bool) -> list[str]:
        flags = [
            f"--{name}={getattr(args, name)}" for name in ("threads", "prompt", "late", "tokens", "text")
        ]
        flags += [f"--scores={Path(folder, engine)}.npy"] if is_judged else []
        return measured([sys.executable, "-m", __spec__.name, path, f"--child={engine}", *flags]).output

    def diverges_by(engine: str) -> float | None:
        if not (scores := Path(folder, f"{engine}.npy")).exists():
            return None
        if not (expected := Path(folder, f"{_ORACLE}.npy")).exists():
            run(_ORACLE, is_judged=True)
        return divergence(np.load(scores), np.load(expected))

    runs: dict[str, list[Figures]] = {engine: [] for engine in args.engines if ENGINES[engine].takes(path)}
    for engine in list(runs) * args.rounds:
        try:
            if engine in runs:
                runs[engine].append(Figures(*json.loads(run(engine, is_judged=not runs[engine])[-1])))
        except RuntimeError as error:
            print(f"{label(path):8} {engine:12} failed: {error}")
            del runs[engine]
    counted = {}
    for engine, rounds in runs.items():
        cold, warm, apart = rounds[0], rounds[-1], diverges_by(engine)
        best = Figures(*map(min, zip(*rounds, strict=True)))._replace(mebibytes=warm.mebibytes)
        is_wrong = apart is not None and not apart <= _MOST_DIVERGENCE
        print(
            f"{label(path):8} {engine:12} {best.prompt:9.1f} {best.token:8.2f} {best.late_token:8.2f}",
            f"{cold.mebibytes:9.0f} {warm.mebibytes:5.0f} {cold.ready:9.2f} {warm.ready:5.2f}",
            "" if apart is None else f"{apart:11.4f}{' TOO FAR' * is_wrong}",
            flush=True,
        )
        if not (is_wrong and engine.startswith("irc")):
            counted[engine] = best
    return counted


def summarize(results: dict[Path, dict[str, Figures]]) -> None:
    """An OpenVINO file is compared with OpenVINO on it, and an ONNX file with all peers on any other form."""
    rows = [(path, engine, row) for path, own in results.items() for engine, row in own.items()]
    peers = [(path, row) for path, engine, row in rows if not engine.startswith("irc")]
    for path, engine, ours in (row for row in rows if row[1].startswith("irc")):
        rivals = [row for other, row in peers if other == path or ".xml" not in (path.suffix, other.suffix)]
        if rivals:
            ratios = [own / min(others) for own, *others in zip(ours, *rivals, strict=True)]
            line = "prompt {:.2f}, token {:.2f}, late token {:.2f}".format(*ratios)
            if alike := results[path].get("onnxruntime") or results[path].get("openvino"):
                line += f"; warm peak memory / the file's own runtime {ours.mebibytes / alike.mebibytes:.2f}"
            print(f"{label(path):8} {engine} / best peer: {line}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark.generation", description=__doc__)
    add = parser.add_argument
    add("forms", nargs="*", metavar="FORM | FOLDER | FILE", help="by default, all in the zoo's folder llm")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=2)
    add("--prompt", type=int, default=128, help="its length; the long text is read in such pieces too")
    add("--late", type=int, default=1024, help="the length of the long text")
    add("--tokens", type=int, default=64, help="how many are timed one by one")
    add("--text", type=Path, default=FOLDER / "text.npy", help="tokens to read, as a .npy file")
    for hidden in ("--child", "--scores"):
        add(hidden, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.child:
        return child(args)
    if missing := [engine for engine in args.engines if not importlib.util.find_spec(ENGINES[engine].module)]:
        print(f"not installed: {', '.join(missing)}")
    args.engines = [engine for engine in args.engines if engine not in missing]
    present = [name for name in FORMS if name != "text.npy" and (FOLDER / name).exists()]
    paths, results = list(map(model_in, args.forms or present or ["genai"])), {}
    print(f"{'':21} prompt ms token ms  late ms  MiB cold  warm  s to first  warm divergence")
    for path in paths:
        with fresh_cache() as folder:
            results[path] = compare(path, args, folder)
    summarize(results)


if __name__ == "__main__":
    main()
