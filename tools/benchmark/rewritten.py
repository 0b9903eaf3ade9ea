"""What irc-opt does to the time that a model takes in onnxruntime.

python -m tools.benchmark.rewritten [NAME | FILE.onnx ...]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import irc
from tools.benchmark.common import feeds_of, models
from tools.benchmark.latency import start_onnxruntime

_ROUNDS, _SECONDS = 12, 0.15


def compare(source: Path, target: Path) -> tuple[float, ...]:
    """The median seconds of each. They take turns on one thread, so no idle worker disturbs the other."""
    feed, runs = feeds_of(source)[0], [start_onnxruntime(str(path), 1, "f32") for path in (source, target)]
    times: list[list[float]] = [[], []]
    for _ in range(_ROUNDS):
        for run, taken in zip(runs, times, strict=True):
            run(feed)
            until = time.perf_counter() + _SECONDS
            while (start := time.perf_counter()) < until:
                run(feed)
                taken.append(time.perf_counter() - start)
    return tuple(map(statistics.median, times))


def main() -> None:
    for source in models(sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            irc.optimize(function := irc.load(source))
            irc.save(function, target := Path(folder, source.name))
            before, after = compare(source, target)
        print(
            f"{source.stem:18} {1e3 * before:9.3f} ms -> {1e3 * after:9.3f} ms  {after / before:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
