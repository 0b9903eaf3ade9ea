"""The first stage: an optimized copy of the Function, in ops that the backend knows."""

from dataclasses import dataclass

from irc.core.composite import decomposed
from irc.core.function import Function
from irc.ops import Call
from irc.passes import Manager, Pass, pipeline
from irc.passes.upgrade import Upgrade
from irc.rewrite import Rewriter

_FOLD_BUDGET = 1 << 20


@dataclass(frozen=True)
class _InlineCalls(Pass):
    """The optimizer does not look into a Call, so the weights that one rearranges would not fold."""

    def run(self, function: Function, rewriter: Rewriter) -> None:
        pending = function.ordered_ops()[::-1]
        while pending:
            node = pending.pop()
            if isinstance(node, Call) and node.function is function:
                pending += rewriter.replace("inline-calls", node, decomposed(node) or []) or []


def prepared(function: Function, level: int) -> Function:
    copy = function.clone()
    steps = [_InlineCalls(), *(pipeline(level, fold_budget=_FOLD_BUDGET) or [Upgrade()])]
    Manager(steps, rewriter=Rewriter(allow_rounding=level >= 2)).run(copy)
    return copy
