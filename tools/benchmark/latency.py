"""irc beside onnxruntime and OpenVINO: time for a call, time to the first result, and peak memory.

Each engine has a process of its own, because idle workers spin. The engines take turns, and the
best median counts. Dynamic shapes stay dynamic.
"""

import argparse
import functools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tools.benchmark.common import Feed, feeds_of, measured, models, oracle

Run = Callable[[Feed], Sequence[Any]]
_ROUNDS, _SECONDS = 3, 1.5


def start_irc(path: str, threads: int, precision: str) -> Run:
    import irc

    return irc.compile(irc.load(path), threads=threads, precision=precision)


def start_onnxruntime(path: str, threads: int, precision: str) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return functools.partial(onnxruntime.InferenceSession(path, options).run, None)


def start_openvino(path: str, threads: int, precision: str) -> Run:
    import openvino

    config = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True).to_tuple()


ENGINES = {"irc": start_irc, "onnxruntime": start_onnxruntime, "openvino": start_openvino}


def timed_feed(path: Path, tokens: str | None) -> Feed:
    feed = feeds_of(path)[0]
    shape = tokens and [int(size) for size in tokens.split("x")]
    return {name: np.resize(array, shape) for name, array in feed.items()} if shape else feed


def generate(run: Run, feed: Feed, count: int) -> None:
    """Decode greedily from an empty cache. Outputs after the logits feed the inputs named past*, in order."""
    cache = {name: array[:, :, :0] for name, array in feed.items() if name.startswith("past")}
    token = feed["input_ids"][:, :1]
    for position in range(count):
        mask = np.ones((len(token), position + 1), np.int64)
        step = {"input_ids": token, "attention_mask": mask, "position_ids": np.full_like(token, position)}
        logits, *present = run(step | cache)
        token, cache = logits.argmax(-1), dict(zip(cache, present, strict=True))


def child(args: argparse.Namespace) -> None:
    path = Path(args.names[0])
    feed, start = timed_feed(path, args.tokens), time.perf_counter()
    run = ENGINES[args.child](str(path), args.threads, args.precision)
    outputs, ready = run(feed), time.perf_counter() - start
    stored = np.load(args.expected).values()
    error = max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(outputs, stored, strict=True))
    times, until = list[float](), time.perf_counter() + _SECONDS
    while len(times) < 3 or time.perf_counter() < until:
        start = time.perf_counter()
        generate(run, feed, args.generate) if args.generate else run(feed)
        times.append(time.perf_counter() - start)
    print(json.dumps({"ms": 1e3 * statistics.median(times), "ready": ready, "error": float(error)}))


def compare(path: Path, args: argparse.Namespace, folder: str) -> float:
    """Print a row for each engine, and return irc's time over the faster peer's."""
    np.savez(expected := Path(folder, "expected.npz"), *oracle(path, [timed_feed(path, args.tokens)])[0])
    flags = ["--threads", args.threads, "--precision", args.precision, "--generate", args.generate]
    flags += ["--expected", expected, *(["--tokens", args.tokens] if args.tokens else [])]
    runs: dict[str, list[dict[str, float]]] = {engine: [] for engine in ENGINES}
    print(path.stem, flush=True)
    for engine in [*ENGINES] * _ROUNDS:
        try:
            if engine in runs:
                done = measured([sys.executable, "-m", __spec__.name, path, "--child", engine, *flags])
                runs[engine].append(json.loads(done.output[-1]) | {"MiB": done.mebibytes})
        except RuntimeError as error:
            print(f"  {engine:12} failed: {error}")
            del runs[engine]
    best = {engine: min(row["ms"] for row in rows) for engine, rows in runs.items()}
    for engine, (first, *_, last) in runs.items():
        print(
            f"  {engine:12} {best[engine]:9.3f} ms {last['MiB']:6.0f} MiB   error {last['error']:.0e}"
            f"   first result after {first['ready']:.2f} s cold, {last['ready']:.2f} s warm"
        )
    return best.pop("irc", np.inf) / min(best.values(), default=np.nan)


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark.latency", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME | FILE.onnx")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", choices=("f32", "bf16"), default="f32", help="for irc and OpenVINO")
    parser.add_argument("--tokens", metavar="BATCHxLENGTH", help="give every input this shape")
    parser.add_argument("--generate", type=int, default=0, metavar="N", help="time a decoder over N tokens")
    for hidden in ("--child", "--expected"):
        parser.add_argument(hidden, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return child(args)
    ratios = []
    for path in models(args.names):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["IRC_CACHE"] = folder  # So that the first round is cold.
            ratios.append(compare(path, args, folder))
    print(
        f"irc / faster peer: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}"
    )


if __name__ == "__main__":
    main()
