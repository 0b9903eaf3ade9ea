"""Optimize a model, or convert it between .onnx, .xml and .irc."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import irc
from irc.backends.plugins import Backend, name_of
from irc.cli.common import amount, check_side_file, listed, load_model, new_parser
from irc.cli.console import note, run_command, show
from irc.cli.findings import findings_of
from irc.cli.optimizer import Optimizer, pass_list
from irc.cli.quantization import add_quantization_flags, check_quantization_flags, quantized
from irc.core.errors import IrcError, located
from irc.formats import check_writable

_WRITER_OPTIONS = ("opset", "external_data", "standard_ops", "matmul_nbits", "local_functions", "around")


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("irc-opt", __doc__)
    parser.add_argument("model", nargs="?", help="a .onnx, .xml, .irc or .pt2 file")
    add = parser.add_argument_group("writing").add_argument
    add("-o", "--output", metavar="FILE", help=".onnx, .xml, .irc, .svg or .dot; without it, text is printed")
    add("--opset", type=int, metavar="N", help="the ONNX opset to write; by default the source's")
    add("--external-data", action="store_true", default=None, help="put ONNX weights in a file of their own")
    add("--standard-ops", action="store_true", default=None, help="spell out onnxruntime's own ops")
    add("--matmul-nbits", action="store_true", default=None, help="write int4 products as onnxruntime's op")
    add("--local-functions", action="store_true", default=None, help="define your own ops in the ONNX file")
    add("--around", metavar="NAME", help="draw only what is near this node or tensor")
    add("-q", "--quiet", action="store_true", help="print no report")
    add = parser.add_argument_group("optimizing").add_argument
    add(
        "-O",
        dest="level",
        type=int,
        choices=(0, 1, 2),
        default=2,
        help="convert only, exact, or rounding too",
    )
    add("-p", "--passes", metavar="PASS,PASS:OPTION=VALUE", help="run these; `standard` is the pipeline")
    add("--disable", action="append", default=[], metavar="NAME,NAME", help="switch off passes or rules")
    add("--fold-budget", type=amount(int), metavar="BYTES", help="what a fold may add")
    add("--list-passes", action="store_true", help="list the passes, their options and their rules")
    add_quantization_flags(parser.add_argument_group("making it smaller").add_argument)
    add = parser.add_argument_group("splitting").add_argument
    add("--split", metavar="BACKEND,BACKEND", help="show which of these would run what, and set the devices")
    add("--parts", metavar="FILE", help="write each part as a model, with its number and backend in the name")
    add = parser.add_argument_group("checking").add_argument
    add("--verify", action="store_true", help="compare results before and after, and blame a difference")
    add("--input", action="append", default=[], metavar="FEED.npz", help="verify on these inputs")
    add(
        "--tolerance",
        type=amount(float),
        help="the difference allowed, as a share of an output's largest magnitude",
    )
    add("--reduce", metavar="FILE.irc", help="verify, and write a small model that shows the same fault")
    add("--lint", action="store_true", help="list the places where a NaN or an infinity can first arise")
    add("--witness", metavar="FEED.npz", help="lint, and save inputs for which one does")
    add("--validate", action="store_true", help="validate every node after each pass")
    add = parser.add_argument_group("looking inside").add_argument
    add("--summary", action="store_true", help="show inputs, outputs, ops, weights, FLOPs and memory")
    add(
        "--explain",
        action="append",
        default=[],
        metavar="NAME",
        help="show what is known of a value, and why",
    )
    add("--explain-rule", action="append", default=[], metavar="RULE", help="show where a rule nearly fired")
    add(
        "--print-after", action="append", default=[], metavar="PASS", help="print the text after it, or `all`"
    )
    add("--time-passes", action="store_true", help="show each pass's time and each rule's rewrites")
    return parser


def _optimize(args: argparse.Namespace) -> int:
    optimizer = Optimizer(args)
    if args.list_passes:
        show(pass_list())
        return 0
    if args.model is None:
        raise IrcError("name a model to read; see --help")
    given = {name: getattr(args, name) for name in _WRITER_OPTIONS}
    options = {name: value for name, value in given.items() if value is not None}
    if args.output is not None:
        check_writable(Path(args.output), options)
    elif options and not args.parts:
        raise IrcError(f"--{next(iter(options)).replace('_', '-')} needs a file to write; name it with -o")
    check_side_file("--reduce", args.reduce, ".irc", args.model, args.output)
    check_side_file("--witness", args.witness, ".npz", *args.input)
    check_quantization_flags(args)
    backends = _backends(args, options)
    function = load_model(args.model, args)
    verifies = args.verify or args.reduce or args.input or args.tolerance is not None
    original = function.clone() if verifies or args.explain else function
    with located(args.model):
        report = optimizer.run(function)
        if verifies:
            from irc.cli.verification import verify

            if not verify(original, function, optimizer.replay, args, options):
                return 1
        if args.quantize:
            function = quantized(function, args)
        findings = findings_of(original, function, optimizer, report, args)
        if backends:
            from irc.backends.splitting import Split

            split = Split(function, backends)
            function = split.function
            findings.append(str(split))
    for number, part in enumerate(split.parts) if args.parts else ():
        path = Path(args.parts)
        irc.save(part.function, path.with_stem(f"{path.stem}.{number}.{name_of(part.backend)}"), **options)
    if args.output:
        irc.save(function, args.output, **options)
    if findings or not args.output:
        show("\n\n".join(findings) or str(function).rstrip("\n"))
    if not args.quiet:
        note(report)
        defaults = sum(parameter.default is not None for parameter in function.parameters)
        if defaults and args.model.lower().endswith(".onnx"):
            note(f"note: {defaults} inputs have stored defaults; --freeze-initializers lets them fold")
    if args.time_passes:
        note("\n".join(f"{1e3 * seconds:9.1f} ms  {name}" for name, seconds in report.seconds.items()))
        note("\n".join(f"{count:9} x   {name}" for name, count in report.rewrites.most_common()))
    return 0


def _backends(args: argparse.Namespace, options: dict[str, Any]) -> list[Backend]:
    if args.split is None:
        if args.parts:
            raise IrcError("--parts needs --split")
        return []
    from irc.backends.together import backends_named

    if args.parts:
        check_writable(Path(args.parts), options)
    return backends_named(listed(args.split))


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # The process is ours, and short. Collecting a large graph at exit takes seconds.
        gc.disable()
        atexit.register(gc.freeze)
    return run_command(_optimize, _parser(), argv)


if __name__ == "__main__":
    sys.exit(main())
