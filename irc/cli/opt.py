"""Optimize a model, or convert it between .onnx, .xml and .irc."""

import argparse
import atexit
import gc
import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import irc
from irc._system.terminal import progress
from irc.backends.plugins import Backend, name_of
from irc.cli.common import amount, check_side_file, load_model, new_parser, save_arrays
from irc.cli.console import note, run_command, show
from irc.cli.plugins import load_plugins
from irc.cli.quantization import add_quantization_flags, check_quantization_flags, quantized
from irc.core.errors import IrcError, located, unknown_name
from irc.core.function import Function
from irc.core.node import Node
from irc.formats import check_writable
from irc.passes import ConstantFolding, Manager, Pass, Report, pipeline
from irc.passes.base import PASSES, default_options
from irc.passes.manager import Step
from irc.passes.upgrade import StandardOps
from irc.rewrite import Rewriter

_MAX_MISSES = 20
_STANDARD = "standard"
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


class Optimizer:
    """The passes and switches that the flags ask for."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, plugins = args, load_plugins(args.plugin)
        budget = ConstantFolding.budget if args.fold_budget is None else args.fold_budget
        standard = pipeline(args.level, fold_budget=budget, extra=plugins)
        self._steps: Sequence[Step] = standard
        if args.passes is not None:
            names = _listed(args.passes)
            if args.fold_budget is not None and _STANDARD not in names:
                raise IrcError(f"with -p, give the budget as constant-folding:budget={budget}")
            self._steps = [step for name in names for step in _steps_named(name, standard)]
        if args.standard_ops or Path(args.output or "").suffix.lower() == ".xml":
            self._steps = [StandardOps(), *self._steps]
        self._plugins = plugins
        for name in args.print_after:
            if name != "all" and name not in PASSES:
                raise unknown_name("pass", name, PASSES)
        patterned = [rule.name for kind in PASSES.values() for rule in kind.rules]
        for name in args.explain_rule:
            if name not in patterned:
                rules = [rule.name for rule in PASSES[name].rules] if name in PASSES else []
                raise unknown_name("rule with a pattern called", name, rules or patterned)
        self.misses: dict[str, dict[Node, str]] = {rule: {} for rule in args.explain_rule}
        self._manager()  # It refuses unknown names before the model is read.

    def _manager(
        self, after_pass: Callable[[Pass, Function], None] | None = None, **switches: object
    ) -> Manager:
        disabled = _listed(",".join(self._args.disable))
        rewriter = Rewriter(self._args.level >= 2, disabled, **switches)  # type: ignore[arg-type]
        return Manager(self._steps, validate=self._args.validate, rewriter=rewriter, after_pass=after_pass)

    def run(self, function: Function) -> Report:
        def record(rule: str, node: Node, reason: str) -> None:
            self.misses[rule][node] = reason

        def after_pass(step: Pass, function: Function) -> None:
            advance(step.name)
            if {step.name, "all"} & set(self._args.print_after):
                note(f"// after {step.name}\n{function}")

        with progress("optimizing") as advance:
            report = self._manager(after_pass, watched=self._args.explain_rule, on_miss=record).run(function)
        for name in dict.fromkeys([*self._args.print_after, *(step.name for step in self._plugins)]):
            if name not in ("all", *report.seconds, *_listed(",".join(self._args.disable))):
                warnings.warn(f"the pass {name} did not run; -p {name} runs it", stacklevel=1)
        return report

    def replay(
        self, function: Function, limit: int | None, announce: Callable[[str, Node], None] | None
    ) -> None:
        self._manager(limit=limit, on_rewrite=announce).run(function)


def _steps_named(spec: str, standard: Sequence[Step]) -> Sequence[Step]:
    """What one item of -p stands for. A plug-in's pass may have any name."""
    name = spec.partition(":")[0].strip()
    if name in PASSES:
        return [spec]
    if name != _STANDARD:
        raise unknown_name("pass", name, [*PASSES, _STANDARD])
    if spec != name:
        raise IrcError(f"{_STANDARD} has no options; -O and --fold-budget apply to it")
    return standard


def _listed(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def _optimize(args: argparse.Namespace) -> int:
    optimizer = Optimizer(args)
    if args.list_passes:
        show(_pass_list())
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
        findings = _findings(original, function, optimizer, report, args)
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
    return backends_named(_listed(args.split))


def _findings(
    original: Function, function: Function, optimizer: Optimizer, report: Report, args: argparse.Namespace
) -> list[str]:
    found = []
    for name in args.explain:
        from irc.debug.explain import explain

        try:
            found.append(explain(function, name))
        except IrcError:
            found.append(explain(original, name) + "\nthe optimized model no longer has this value")
    for rule, misses in optimizer.misses.items():
        rows = [f"  {node!r}: {reason}" for node, reason in misses.items()]
        rest = [f"  and at {len(rows) - _MAX_MISSES} more nodes"] * (len(rows) > _MAX_MISSES)
        head = f"{rule} fired {report.rewrites[rule]} times, and did not at {len(rows)} nodes"
        found.append("\n".join([head, *rows[:_MAX_MISSES], *rest]))
    if args.lint or args.witness:
        found.append(_lint(function, args.witness))
    if args.summary:
        from irc.debug.summary import summary

        found.append(summary(function))
    return found


def _lint(function: Function, witness_path: str | None) -> str:
    from irc.debug.lint import hazards, witnesses

    found = hazards(function)
    shown = witnesses(function, [hazard.node for hazard in found])
    if witness_path and shown:
        save_arrays(next(iter(shown.values()))[1], function, Path(witness_path))
    elif witness_path:
        note(f"note: no inputs were found that show a hazard, so {witness_path} is not written")
    entries = [f"{h}\n  it does for {shown[h.node][0]}" if h.node in shown else str(h) for h in found]
    return "\n".join([*entries, f"places that may give a NaN or an infinity: {len(found)}"])


def _pass_list() -> str:
    lines = []
    for name, kind in sorted(PASSES.items()):
        options = "".join(f":{option}={default}" for option, default in default_options(kind).items())
        lines += [
            name + options,
            *(f"    {line}" for line in inspect.cleandoc(kind.__doc__ or "").splitlines() if line),
        ]
        docs = {rule.name: (rule.__doc__ or "").partition("\n")[0] for rule in kind.rules}
        docs |= kind.rule_docs
        lines += [
            f"      {rule:32} {docs.get(rule, '')}".rstrip() for rule in kind.rule_names() if rule != name
        ]
    return "\n".join(
        [*lines, _STANDARD, "    The whole pipeline of the level that -O gives, as one step of -p."]
    )


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # The process is ours, and short. Collecting a large graph at exit takes seconds.
        gc.disable()
        atexit.register(gc.freeze)
    return run_command(_optimize, _parser(), argv)


if __name__ == "__main__":
    sys.exit(main())
