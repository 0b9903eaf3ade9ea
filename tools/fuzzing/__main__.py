"""The command: check many random graphs, print a tally, and save a small reproducer of each failure."""

import argparse
import gc
from pathlib import Path

import irc
from tools.fuzzing.campaign import Tally, failures
from tools.fuzzing.checks import CHECKS, USUAL


def _check(spec: str) -> tuple[str, int]:
    name, _, period = spec.partition("/")
    if name not in CHECKS or int(period or 1) < 1:
        raise argparse.ArgumentTypeError(f"write NAME or NAME/N, with a NAME of {', '.join(CHECKS)}")
    return name, int(period or 1)


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.fuzzing", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="how many graphs")
    parser.add_argument("--seed", type=int, default=0, help="the first graph's seed; the others count up")
    parser.add_argument(
        "--checks",
        nargs="+",
        type=_check,
        default=[(name, 1) for name in USUAL],
        metavar="NAME[/N]",
        help=f"of {', '.join(CHECKS)}; with /N, on every Nth graph (default: all but the last)",
    )
    parser.add_argument("--output", type=Path, default=Path("build/fuzzing"), help="where reproducers go")
    options = parser.parse_args()

    gc.set_threshold(100_000)  # Every graph is a cycle; collect those of several seeds at once.
    tally, failed = Tally(), set()
    for failure in failures(range(options.seed, options.seed + options.count), dict(options.checks), tally):
        print(failure, flush=True)
        if failure.seed not in failed and failure.check in CHECKS and (small := failure.reduced()):
            options.output.mkdir(parents=True, exist_ok=True)
            irc.save(small, options.output / f"{failure.seed}-{failure.check}.irc")
        failed.add(failure.seed)
    for (check, outcome), count in sorted(tally.items()):
        print(f"{check:16} {count:6} {outcome}")
    print(f"{len(failed)} of {options.count} graphs failed" + f"; see {options.output}" * bool(failed))
    return int(bool(failed))


if __name__ == "__main__":
    raise SystemExit(main())
