"""Run a model, as native code or on the reference interpreter."""

import argparse
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import irc
from irc.backends import Executable, Outputs
from irc.cli.common import (
    add_rounding_flags,
    amount,
    check_side_file,
    listed,
    load_feed,
    load_model,
    new_parser,
    reshape_inputs,
    rounding_options,
    save_arrays,
)
from irc.cli.console import note, run_command, show
from irc.cli.plugins import load_plugins
from irc.core.element_type import Array, ElementType
from irc.core.errors import IrcError, located
from irc.core.function import Function
from irc.core.symint import Dimension
from irc.core.terminals import Parameter
from irc.debug.inputs import Feed, candidate_feeds, no_feed_fits, shapes_of
from irc.passes import Manager, pipeline

_BENCH_SECONDS = 1.5
_SHOWN = 6
_REFERENCE = ["interpreter"]
_FOR_SAVED = ("input", "output", "shape", "threads", "bench", "profile", "plugin")
"""The flags that need no graph."""


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("irc-run", __doc__)
    parser.add_argument("model", help="a .onnx, .xml, .irc or .pt2 file, or a saved .ircx program")
    add = parser.add_argument_group("running").add_argument
    add(
        "--input",
        action="append",
        default=[],
        metavar="FEED.npz",
        help="arrays by input name; without it, inputs are generated",
    )
    add("--output", metavar="FILE.npz", help="save the outputs by name")
    add("--backend", type=listed, default="cpu", metavar="NAME,NAME", help="cpu, interpreter or a plugin's")
    add("--threads", type=int, metavar="N", help="by default, one for each core")
    add_rounding_flags(add)
    add = parser.add_argument_group("measuring and checking").add_argument
    add("--bench", action="store_true", help="time repeated calls")
    add("--profile", action="store_true", help="show each step's time")
    add("--find-nan", action="store_true", help="name the node that gives the first NaN")
    add("--compare", action="store_true", help="find the first value at which the two backends part")
    add(
        "--tolerance",
        type=amount(float),
        help="the difference allowed, as a share of a value's largest magnitude",
    )
    add("--reduce", metavar="FILE.irc", help="compare, and write a small model that shows the same fault")
    return parser


def _compares(args: argparse.Namespace) -> bool:
    return bool(args.compare or args.reduce or args.tolerance is not None)


def _check_flags(args: argparse.Namespace) -> None:
    if len(args.input) > 1:
        raise IrcError("give --input once, with all the arrays in one .npz file")
    if "cpu" not in args.backend and (args.threads is not None or rounding_options(args)):
        raise IrcError("--threads, --precision and --round-activations need --backend cpu")
    if args.backend == _REFERENCE and _compares(args):
        raise IrcError("--compare, --tolerance and --reduce need --backend cpu, or a plugin's")
    check_side_file("--output", args.output, ".npz", *args.input)
    check_side_file("--reduce", args.reduce, ".irc", args.model)


def _run(args: argparse.Namespace) -> int:
    _check_flags(args)
    plugins = load_plugins(args.plugin)
    given = load_feed(args.input[0]) if args.input else None
    start = time.perf_counter()
    saved = _load_saved(args) if Path(args.model).suffix.lower() == ".ircx" else None
    function = load_model(args.model, args) if saved is None else _inputs_alone(saved, args.shape)

    def build(model: Function, **options: Any) -> Executable:
        if plugins and args.backend != _REFERENCE:
            Manager(pipeline(extra=plugins)).run(model := model.clone())
        options = rounding_options(args) | options if "cpu" in args.backend else {}
        chosen = args.backend[0] if len(args.backend) == 1 else args.backend
        return irc.compile(model, chosen, threads=args.threads, **options)

    with located(args.model):
        run = build(function) if saved is None else saved
        feed, outputs = _first_result(run, function, given)
        ready = time.perf_counter() - start
        for name, array in outputs.to_dict().items():
            show(f"{name} : {_preview(array)}")
        if args.find_nan:
            from irc.debug.lint import first_nan

            show(first_nan(function, feed))
        elif any(ElementType.of(array.dtype).is_float and np.isnan(array).any() for array in outputs):
            note("note: an output holds NaN; --find-nan names the node that gives the first")
        if args.bench:
            show(f"first result after {ready:.2f} s; {_bench(run, feed)}")
        if args.profile:
            run.reset_state()
            show(run.profile(feed))
        if _compares(args):
            from irc.cli.comparison import compare

            if not compare(function, feed, build, args):
                return 1
    if args.output:
        save_arrays(outputs.to_dict(), function, Path(args.output))
    return 0


def _load_saved(args: argparse.Namespace) -> Executable:
    plain = vars(_parser().parse_args(["--", args.model]))
    if any(value != plain[name] for name, value in vars(args).items() if name not in _FOR_SAVED):
        raise IrcError(
            f"{args.model}: a saved program has no graph, and takes only --{', --'.join(_FOR_SAVED)}"
        )
    return irc.load_compiled(args.model, threads=args.threads)


def _inputs_alone(run: Executable, shapes: list[str]) -> Function:
    """A Function with just the inputs that a saved program needs, for which feeds can be generated."""
    parameters = [
        Parameter(
            kind, shape and [Dimension.symbol(n) if isinstance(n, str) else n for n in shape], name=name
        )
        for at, (name, kind, shape) in enumerate(run.inputs)
        if at not in run._interface.defaults
    ]
    function = Function([], parameters)
    reshape_inputs(function, shapes)
    return function


def _first_result(run: Executable, function: Function, given: Feed | None) -> tuple[Feed, Outputs]:
    if given is not None:
        return given, run(given)
    refusals = []
    for feed in candidate_feeds(function, ends=False):
        try:
            outputs = run(feed)
        except IrcError as error:
            refusals.append(error)
            run.reset_state()
        else:
            note(f"generated inputs: {shapes_of(feed) or 'none'}")
            return feed, outputs
    raise no_feed_fits(refusals[0])


def _preview(array: Array) -> str:
    items = [
        f"{item:.6g}" if isinstance(item, float) else repr(item) for item in array.flat[:_SHOWN].tolist()
    ]
    items += ["..."] * (array.size > _SHOWN)
    return f"{ElementType.of(array.dtype)}{list(array.shape)} = {', '.join(items)}"


def _bench(run: Executable, feed: Feed) -> str:
    """Time first calls: on the state that a call leaves, the same feed may cost more, or not fit."""
    times, until = list[float](), time.perf_counter() + _BENCH_SECONDS
    while len(times) < 5 or time.perf_counter() < until:
        run.reset_state()
        start = time.perf_counter()
        run(feed)
        times.append(1e3 * (time.perf_counter() - start))
    return f"median {statistics.median(times):.3f} ms, fastest {min(times):.3f} ms, of {len(times)} calls"


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(_run, _parser(), argv)


if __name__ == "__main__":
    sys.exit(main())
