"""Bounds of an expression that are sharper than interval arithmetic."""

import contextlib
import itertools
import math
from functools import lru_cache

from irc.core.expression import Apply, Expression, Interval
from irc.core.limits import MAX_ENUMERATED_POINTS

_DEPTH = 5


@lru_cache(maxsize=1 << 14)
def tight_bounds(expression: Expression) -> Interval:
    """Exact bounds where the symbols have few values, else those of interval arithmetic."""
    symbols = list(expression.symbols)
    counts = (min(symbol.max - symbol.min + 1, MAX_ENUMERATED_POINTS + 1) for symbol in symbols)
    values = []
    if not expression.is_linear and math.prod(counts) <= MAX_ENUMERATED_POINTS:
        for point in itertools.product(*(range(int(s.min), int(s.max) + 1) for s in symbols)):
            with contextlib.suppress(ZeroDivisionError):  # The model fails at such a point.
                values.append(expression.evaluate(dict(zip(symbols, point, strict=True))))
    return (min(values), max(values)) if values else (expression.min, expression.max)


@lru_cache(maxsize=1 << 14)
def is_nonnegative(expression: Expression, depth: int = _DEPTH) -> bool:
    """Try to prove `expression >= 0` by replacing an atom with something no more favourable."""
    if expression.min >= 0:
        return True
    if expression.max < 0 or not depth:
        return False
    for monomial, coefficient in expression.terms.items():
        if len(monomial) != 1 or not isinstance(atom := monomial[0], Apply):
            continue
        rest = expression - Expression({monomial: coefficient})
        if atom.kind in ("min", "max"):
            cases = (rest + argument.scaled(coefficient) for argument in atom.arguments)
            needed = any if (atom.kind == "max") == (coefficient > 0) else all
            proved = needed(is_nonnegative(case, depth - 1) for case in cases)
            if proved or needed is all:
                return proved
        elif atom.kind == "floordiv" and 0 < atom.arguments[1].min == atom.arguments[1].max:
            # a - d + 1 <= d * floordiv(a, d) <= a, and an integer above -1 is not negative.
            dividend, divisor = atom.arguments[0], int(atom.arguments[1].min)
            least = dividend - Expression.of(divisor - 1) if coefficient > 0 else dividend
            relaxed = rest.scaled(divisor) + least.scaled(coefficient) + Expression.of(divisor - 1)
            if is_nonnegative(relaxed, depth - 1):
                return True
    return False
