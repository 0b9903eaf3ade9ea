"""The standard pipelines."""

from collections.abc import Collection

from irc.core.errors import IrcError
from irc.core.function import Function
from irc.passes.manager import Manager, Report, Step
from irc.rewrite import Rewriter


def pipeline(level: int = 2) -> list[Step]:
    """The passes of an optimization level."""
    if level not in (0, 1, 2):
        raise IrcError(f"there is no level {level}; choose 0, 1 or 2")
    return []


def optimize(function: Function, level: int = 2, *, disable: Collection[str] = ()) -> Report:
    """Optimize in place. Level 1 keeps every value exactly; level 2 may also change rounding."""
    rewriter = Rewriter(allow_rounding=level >= 2, disabled=disable)
    return Manager(pipeline(level), rewriter=rewriter).run(function)
