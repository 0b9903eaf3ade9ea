"""The values of an expression at a few fixed sizes. One of them often shows that no proof can exist.

A sample only ever cuts short a search that would fail, so the choice of sizes changes no answer.
"""

from collections.abc import Sequence

from irc.core.expression import FUNCTIONS, Apply, Atom, Expression, Symbol

Samples = Sequence[int | None]
"""The value at each point; None where it is undefined, as after a division by zero."""

_POINTS = 7


def samples(value: Expression | Atom) -> Samples:
    if value.samples is None:
        if isinstance(value, Expression):
            value.samples = _of_expression(value)
        else:
            value.samples = _of_symbol(value) if isinstance(value, Symbol) else _of_function(value)
    return value.samples


def _of_symbol(symbol: Symbol) -> Samples:
    """At the first four points all symbols are alike, and at the others they differ."""
    own = (symbol.serial + sum(symbol.name.encode(errors="replace"))) * 2654435761 >> 8
    wanted = 0, 1, 2, 96, own % 2, 3 + own % 7, 200 + own % 997
    return [int(min(max(size, symbol.min), symbol.max)) for size in wanted]


def _of_function(atom: Apply) -> Samples:
    def at(*arguments: int | None) -> int | None:
        if None in arguments or (atom.kind in ("floordiv", "mod") and arguments[1] == 0):
            return None
        result = FUNCTIONS[atom.kind](*arguments)
        return result if atom.min <= result <= atom.max else None  # Its bounds hold only where it is valid.

    return list(map(at, *map(samples, atom.arguments)))


def _of_expression(expression: Expression) -> Samples:
    totals: Samples = [0] * _POINTS
    for monomial, coefficient in expression.terms.items():
        term: Samples = [coefficient] * _POINTS
        for atom in monomial:
            term = [
                None if a is None or b is None else a * b for a, b in zip(term, samples(atom), strict=True)
            ]
        totals = [None if a is None or b is None else a + b for a, b in zip(totals, term, strict=True)]
    return totals
