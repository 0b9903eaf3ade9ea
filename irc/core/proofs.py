"""Bounds of an expression that are sharper than interval arithmetic."""

import contextlib
import itertools
from functools import lru_cache

from irc.core.expression import Apply, Bound, Expression, Interval, Symbol
from irc.core.limits import MAX_ENUMERATED_POINTS, MAX_PROOF_WORK
from irc.core.samples import samples

_DEPTH = 5


@lru_cache(maxsize=1 << 14)
def tight_bounds(expression: Expression) -> Interval:
    """Exact bounds where the symbols have few values, else those of interval arithmetic."""
    symbols = list(expression.symbols)
    values = []
    if _have_few_values(symbols) and not expression.is_linear:
        for point in itertools.product(*(range(int(s.min), int(s.max) + 1) for s in symbols)):
            with contextlib.suppress(ZeroDivisionError):  # The model fails at such a point.
                values.append(expression.evaluate(dict(zip(symbols, point, strict=True))))
    return (min(values), max(values)) if values else (expression.min, expression.max)


def _have_few_values(symbols: list[Symbol]) -> bool:
    points: Bound = 1
    for symbol in symbols:
        points *= symbol.max - symbol.min + 1
        if points > MAX_ENUMERATED_POINTS:
            return False
    return True


@lru_cache(maxsize=1 << 14)
def is_nonnegative(expression: Expression) -> bool:
    """Try to prove `expression >= 0` by replacing an atom with something no more favourable."""
    return _Search().proves(expression, _DEPTH)


class _Search:
    """One attempt at a proof. It branches at every atom, so it has a budget of terms and atoms to look at."""

    def __init__(self) -> None:
        self.budget = MAX_PROOF_WORK
        self._known: dict[tuple[Expression, int], bool] = {}

    def proves(self, expression: Expression, depth: int) -> bool:
        if expression.min >= 0:
            return True
        self.budget -= expression.size
        if expression.max < 0 or not depth:
            return False
        if any([value is not None and value < 0 for value in samples(expression)]):
            return False
        if (expression, depth) not in self._known:
            self._known[expression, depth] = self._by_an_atom(expression, depth - 1)
        return self._known[expression, depth]

    def _by_an_atom(self, expression: Expression, depth: int) -> bool:
        for monomial, coefficient in expression.terms.items():
            if len(monomial) != 1 or not isinstance(atom := monomial[0], Apply) or self.budget < 0:
                continue
            rest = Expression({**expression.terms, monomial: 0})
            if atom.kind in ("min", "max"):
                cases = (rest.plus(argument, coefficient) for argument in atom.arguments)
                needed = any if (atom.kind == "max") == (coefficient > 0) else all
                proved = needed(self.proves(case, depth) for case in cases)
                if proved or needed is all:
                    return proved
            elif atom.kind == "floordiv" and 0 < atom.arguments[1].min == atom.arguments[1].max:
                # a - d + 1 <= d * floordiv(a, d) <= a, and an integer above -1 is not negative.
                dividend, divisor = atom.arguments[0], int(atom.arguments[1].min)
                slack = (divisor - 1) * (1 - max(coefficient, 0))
                relaxed = Expression.of(slack).plus(rest, divisor).plus(dividend, coefficient)
                if self.proves(relaxed, depth):
                    return True
        return False
