"""irc beside onnxruntime and OpenVINO: time for a call, time to the first result, and peak memory.

Each engine has a process of its own, because idle workers spin. The engines take turns, and the
best median counts. Dynamic shapes stay dynamic. The first round is cold, and the others find irc's program
in the cache. An engine whose results are wrong is shown, and left out of the ratios.
"""

import argparse
import functools
import json
import pickle
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tools.benchmark.common import (
    Feed,
    feeds_of,
    fresh_cache,
    measured,
    models,
    onnxruntime_session,
    own_peak,
)
from tools.benchmark.judging import Judge

Run = Callable[[Feed], Sequence[Any]]


def start_irc(path: str, threads: int, precision: str) -> Run:
    import irc

    return irc.compile(irc.load(path), threads=threads, precision=precision)


def start_onnxruntime(path: str, threads: int, precision: str) -> Run:
    return functools.partial(onnxruntime_session(path, threads).run, None)


def start_openvino(path: str, threads: int, precision: str) -> Run:
    import openvino

    config = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True).to_tuple()


ENGINES = {"irc": start_irc, "onnxruntime": start_onnxruntime, "openvino": start_openvino}


def chosen_feeds(path: Path, tokens: str | None) -> list[Feed]:
    """The first is timed, and all are judged."""
    feeds = feeds_of(path)
    shape = tokens and [int(size) for size in tokens.split("x")]
    return [{name: np.resize(array, shape) for name, array in feeds[0].items()}] if shape else feeds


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
    (feed, *others), start = chosen_feeds(path, args.tokens), time.perf_counter()
    run = ENGINES[args.child](str(path), args.threads, args.precision)
    first, ready = list(run(feed)), time.perf_counter() - start
    times, until = list[float](), time.perf_counter() + args.seconds
    while len(times) < 3 or time.perf_counter() < until:
        start = time.perf_counter()
        generate(run, feed, args.generate) if args.generate else run(feed)
        times.append(time.perf_counter() - start)
    print(json.dumps([1e3 * statistics.median(times), own_peak(), ready]))
    Path(args.results).write_bytes(pickle.dumps([first, *(list(run(other)) for other in others)]))


class Round(NamedTuple):
    ms: float
    mebibytes: float
    ready: float
    """Seconds until the first result."""


def compare(path: Path, args: argparse.Namespace, folder: str) -> dict[str, Round]:
    """Print a row for each engine. For those that are right, return the best time with the warm figures."""
    judge = Judge(path, chosen_feeds(path, args.tokens), is_rough=args.precision == "bf16")
    flags = [f"--{name}={getattr(args, name)}" for name in ("threads", "precision", "generate", "seconds")]
    flags += [f"--tokens={args.tokens}"] if args.tokens else []
    runs: dict[str, list[Round]] = {engine: [] for engine in args.engines}
    print(path.stem, flush=True)
    for engine in args.engines * args.rounds:
        try:
            if engine in runs:
                own = ["--child", engine, "--results", Path(folder, f"{engine}.pickle")]
                done = measured([sys.executable, "-m", __spec__.name, path, *own, *flags])
                runs[engine].append(Round(*json.loads(done.output[-1])))
        except RuntimeError as error:
            print(f"  {engine:12} failed: {error}")
            del runs[engine]
    right = {}
    for engine, rounds in runs.items():
        cold, best = rounds[0], rounds[-1]._replace(ms=min(own.ms for own in rounds))
        verdict = judge(pickle.loads(Path(folder, f"{engine}.pickle").read_bytes()))
        print(
            f"  {engine:12} {best.ms:9.3f} ms {cold.mebibytes:6.0f} MiB cold, {best.mebibytes:4.0f} warm"
            f"   first result after {cold.ready:.2f} s cold, {best.ready:.2f} warm   {verdict}"
        )
        right |= {engine: best} if verdict.is_right else {}
    return right


def summarize(title: str, ratios: Sequence[float]) -> None:
    if ratios:
        print(f"{title}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark.latency", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME | FOLDER | FILE.onnx", help="a folder is such as shipped"
    )
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="of timing in each round")
    parser.add_argument("--precision", choices=("f32", "bf16"), default="f32", help="for irc and OpenVINO")
    parser.add_argument("--tokens", metavar="BATCHxLENGTH", help="give every input this shape")
    parser.add_argument("--generate", type=int, default=0, metavar="N", help="time a decoder over N tokens")
    for hidden in ("--child", "--results"):
        parser.add_argument(hidden, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.child:
        return child(args)
    times, peaks = [], []
    for path in models(args.names):
        with fresh_cache() as folder:
            rows = compare(path, args, folder)
        ours = rows.pop("irc", Round(np.inf, np.inf, np.inf))
        if rows and "irc" in args.engines:
            times.append(ours.ms / min(row.ms for row in rows.values()))
            peaks += [ours.mebibytes / rows["onnxruntime"].mebibytes] if "onnxruntime" in rows else []
    summarize("time, irc / faster peer", times)
    summarize("warm peak memory, irc / onnxruntime", peaks)


if __name__ == "__main__":
    main()
