"""The passes that the flags of irc-opt ask for."""

import argparse
import inspect
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from irc._system.terminal import progress
from irc.cli.common import listed
from irc.cli.console import note
from irc.cli.plugins import load_plugins
from irc.core.errors import IrcError, unknown_name
from irc.core.function import Function
from irc.core.node import Node
from irc.passes import ConstantFolding, Manager, Pass, Report, pipeline
from irc.passes.base import PASSES, default_options
from irc.passes.manager import Step
from irc.passes.upgrade import StandardOps
from irc.rewrite import Rewriter

_STANDARD = "standard"


class Optimizer:
    """The passes and switches that the flags ask for."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, plugins = args, load_plugins(args.plugin)
        budget = ConstantFolding.budget if args.fold_budget is None else args.fold_budget
        standard = pipeline(args.level, fold_budget=budget, extra=plugins)
        self._steps: Sequence[Step] = standard
        if args.passes is not None:
            names = listed(args.passes)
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
        disabled = listed(",".join(self._args.disable))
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
            if name not in ("all", *report.seconds, *listed(",".join(self._args.disable))):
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


def pass_list() -> str:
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
