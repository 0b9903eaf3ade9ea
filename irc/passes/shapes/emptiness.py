"""The pass that proves sizes not to be 0, where a Reshape's meaning depends on that."""

from collections.abc import Iterator
from itertools import takewhile

from irc import ops
from irc.core.errors import ValidationError
from irc.core.expression import Apply, Bound, Expression, Symbol
from irc.core.function import Function
from irc.core.symint import SymInt, from_expression
from irc.passes.base import Pass
from irc.rewrite import Rewriter

_MAX_PROBES, _LONGEST_WINDOW = 8, 4096


class RuleOutEmpty(Pass):
    """Learn that a size is at least 1, where the model cannot be valid when it is 0.

    Exporters put sizes into Reshape targets in which a 0 means "copy". Unless 0 is ruled out, that
    second meaning hides every later size. They also spell a convolution's output size in ways that are
    right only if it is not 0, and then all the input sizes that make it 0 must be ruled out.
    """

    name = "rule-out-empty"

    def run(self, function: Function, rewriter: Rewriter) -> None:
        tried: set[tuple[Symbol, int]] = set()
        for node in [node for node in function.ordered_ops() if isinstance(node, ops.Reshape)]:
            for symbol, last in [*((symbol, 0) for symbol in doubtful_symbols(node)), *_emptying(node)]:
                least = _least(function, symbol)
                if (symbol, last) not in tried and len(tried) < _MAX_PROBES and least <= last < symbol.max:
                    tried.add((symbol, last))
                    small = SymInt(least, last, Expression.of(symbol))
                    if _fails(function, symbol, small) and rewriter.begin(self.name, node):
                        function.assume(symbol, SymInt(last + 1, symbol.max, Expression.of(symbol)))


def _least(function: Function, symbol: Symbol) -> Bound:
    return function.facts.resolve(from_expression(Expression.of(symbol))).min


def _emptying(node: ops.Reshape) -> Iterator[tuple[Symbol, int]]:
    """If the size that a -1 stands for does not come out: up to which value a symbol makes the data empty."""
    sizes, data = node.output().partial_shape, node.data.partial_shape
    if node.function is None or not (sizes.rank and data.rank) or not any(map(_divides_by_size, sizes)):
        return
    for factor in {
        atom: None
        for size in data
        if size.min == 0 and size.expression
        for term in size.expression.terms
        for atom in term
    }:
        if isinstance(factor, Apply) and factor.kind == "floordiv" and len(factor.symbols) == 1:
            [symbol] = factor.symbols
            if not factor.arguments[1].symbols and (least := _least(node.function, symbol)) >= 0:
                values = range(int(least), int(least) + _LONGEST_WINDOW)
                if empty := list(takewhile(lambda value: factor.evaluate({symbol: value}) == 0, values)):  # noqa: B023
                    yield symbol, empty[-1]


def _divides_by_size(size: SymInt) -> bool:
    """Or is it so long a quotient that a hidden symbol stands for it?"""
    atom = size.expression and size.expression.atom
    is_quotient = isinstance(atom, Apply) and atom.kind == "floordiv" and bool(atom.arguments[1].symbols)
    return is_quotient or (isinstance(atom, Symbol) and not atom.name)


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
    symbols = {symbol for size in target for symbol in size.symbols}
    return sorted((s for s in symbols if _least(node.function, s) == 0), key=lambda s: s.key)


def _fails(function: Function, symbol: Symbol, size: SymInt) -> bool:
    try:
        function.clone().assume(symbol, size)
    except ValidationError:
        return True
    return False
