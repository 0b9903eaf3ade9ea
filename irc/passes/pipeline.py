"""The standard pipelines."""

from collections.abc import Collection, Sequence

from irc._system.collector import collecting_rarely
from irc.core.errors import IrcError
from irc.core.function import Function
from irc.passes import algebra, fusion
from irc.passes.constant_folding import ConstantFolding
from irc.passes.cse import CommonSubexpressions
from irc.passes.guards import DropGuards
from irc.passes.manager import FixedPoint, Manager, Report, Step
from irc.passes.shapes import RuleOutEmpty, ShapeArithmetic, ShapeTargets
from irc.passes.simplify import control_flow, dead_code, no_op_removal, simplify
from irc.passes.upgrade import Upgrade
from irc.rewrite import Rewriter


def pipeline(
    level: int = 2, *, fold_budget: int = ConstantFolding.budget, extra: Sequence[Step] = ()
) -> list[Step]:
    """The passes of an optimization level. `extra` ones take their turn in every round."""
    if level not in (0, 1, 2):
        raise IrcError(f"there is no level {level!r}; choose 0, 1 or 2")
    if level == 0:
        return []
    clean_up = [
        no_op_removal,  # First, because it is the cheapest way to make the graph smaller.
        ConstantFolding(fold_budget),
        control_flow,
        ShapeTargets(),  # Before the arithmetic, most of which it leaves unused.
        ShapeArithmetic(),
        simplify,
        dead_code,
        CommonSubexpressions(),
    ]
    # Patterns match best on a clean graph, and algebra would take apart what fusion looks for.
    rounds = [RuleOutEmpty(), FixedPoint(clean_up), *extra, *fusion.PASSES, DropGuards(), *algebra.PASSES]
    return [Upgrade(), FixedPoint(rounds)]


@collecting_rarely()
def optimize(function: Function, level: int = 2, *, disable: Collection[str] = ()) -> Report:
    """Optimize in place. Level 1 keeps every value exactly; level 2 may also change rounding."""
    rewriter = Rewriter(allow_rounding=level >= 2, disabled=disable)
    return Manager(pipeline(level), rewriter=rewriter).run(function)
