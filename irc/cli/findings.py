"""What irc-opt tells of a model for --explain, --explain-rule, --lint and --summary."""

import argparse
from pathlib import Path

from irc.cli.common import save_arrays
from irc.cli.console import note
from irc.cli.optimizer import Optimizer
from irc.core.errors import IrcError
from irc.core.function import Function
from irc.passes import Report

_MAX_MISSES = 20


def findings_of(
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
