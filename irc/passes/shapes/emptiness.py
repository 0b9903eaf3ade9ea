"""The pass that proves sizes not to be 0, where a Reshape's meaning depends on that."""

from irc import ops
from irc.core.errors import ValidationError
from irc.core.expression import Expression, Symbol
from irc.core.function import Function
from irc.core.symint import SymInt, from_expression, sym
from irc.passes.base import Pass
from irc.rewrite import Rewriter

_MAX_PROBES = 8


class RuleOutEmpty(Pass):
    """Learn that a size is at least 1, where the model cannot be valid when it is 0.

    Exporters put sizes into Reshape targets in which a 0 means "copy". Unless 0 is ruled out, that
    second meaning hides every later size.
    """

    name = "rule-out-empty"

    def run(self, function: Function, rewriter: Rewriter) -> None:
        tried: set[Symbol] = set()
        for node in [node for node in function.ordered_ops() if isinstance(node, ops.Reshape)]:
            for symbol in doubtful_symbols(node):
                if symbol not in tried and len(tried) < _MAX_PROBES:
                    tried.add(symbol)
                    if _fails_at_zero(function, symbol) and rewriter.begin(self.name, node):
                        function.assume(symbol, SymInt(1, symbol.max, Expression.of(symbol)))


def doubtful_symbols(node: ops.Reshape) -> list[Symbol]:
    """The symbols that may be 0, in a target that inference could not take at its word."""
    target, shape = node.integers(node.shape), node.output().partial_shape
    if target is None or node.function is None:
        return []
    known = node.data.partial_shape.symbols.union(*(size.symbols for size in target))
    if all(
        size.symbols <= known if n == -1 else n == 0 or n.same_as(size)
        for n, size in zip(target, shape, strict=True)
    ):
        return []
    resolve = node.function.facts.resolve
    symbols = {symbol for size in target for symbol in size.symbols}
    return sorted(
        (s for s in symbols if resolve(from_expression(Expression.of(s))).min == 0), key=lambda s: s.key
    )


def _fails_at_zero(function: Function, symbol: Symbol) -> bool:
    try:
        function.clone().assume(symbol, sym(0))
    except ValidationError:
        return True
    return False
