"""The first stage: an optimized copy of the Function, in ops that the backend knows."""

from collections.abc import Callable
from functools import partial

from irc.backends.cpu.lowering.fake_weights import RoundFakeWeights
from irc.backends.cpu.lowering.stacked_caches import StackedCaches
from irc.core.function import Function
from irc.core.legalize import legalize
from irc.core.node import Node
from irc.core.surgery import copied
from irc.ops import Call, Constant, If, Loop, UnpackBits, quantized_weights
from irc.passes import Manager, Pass, pipeline
from irc.passes.fusion.decoders import decoders
from irc.passes.upgrade import Upgrade
from irc.rewrite import Rewriter

_FOLD_BUDGET = 1 << 20


class _InlineCalls(Pass):
    """The optimizer does not look into a Call, so the weights that one rearranges would not fold."""

    def run(self, function: Function, rewriter: Rewriter) -> None:
        replace = partial(rewriter.replace, "inline-calls")
        legalize(function, lambda node: not isinstance(node, Call), replace=replace)


def prepared(function: Function, level: int, advance: Callable[[str], None] = lambda step: None) -> Function:
    copy = function.clone()
    extra = [decoders, StackedCaches()] if copy.sinks else [decoders]
    optimizer = pipeline(level, fold_budget=_FOLD_BUDGET, extra=extra) or [Upgrade()]
    steps = [_InlineCalls(), *optimizer, RoundFakeWeights()]
    rewriter = Rewriter(allow_rounding=level >= 2)
    Manager(steps, rewriter=rewriter, after_pass=lambda step, _: advance(step.name)).run(copy)
    for outer in copy.functions():
        for owner in outer.body_owners():
            _move_weights_in(owner)
    return copy


def _move_weights_in(owner: Node) -> None:
    """A kernel can pack weights only if it sees how they are stored, so each body gets its own spelling.

    This comes last, since the optimizer would turn weights that bodies share into a copy for each.
    """
    if not isinstance(owner, If | Loop):
        return
    passed = owner.values[owner.carried :] if isinstance(owner, Loop) else owner.values
    for place, value in enumerate(reversed(passed), 1):
        if value.is_small or not (isinstance(value.node, Constant | UnpackBits) or quantized_weights(value)):
            continue
        for body in owner.bodies:
            if (port := body.parameters[-place].output()).uses:
                body.substitute([(port, copied([value.node], {})[value])])
