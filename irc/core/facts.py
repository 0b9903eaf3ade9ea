"""What validation teaches about a Function's sizes."""

import contextlib
import math

from irc.core.expression import Expression, Symbol
from irc.core.symint import SymInt, from_expression

_TRIED_SIZES = 64


class Facts:
    """Symbols that must equal other sizes, or be at least so large, whenever the Function runs.

    A symbol is only ever replaced by older ones, so a size that depends on data is explained by
    the inputs' sizes and never the other way round.
    """

    def __init__(self) -> None:
        self.values: dict[Symbol, SymInt] = {}

    def copy(self) -> "Facts":
        twin = Facts()
        twin.values = dict(self.values)
        return twin

    def resolve(self, size: SymInt) -> SymInt:
        """`size` in terms of the symbols that remain."""
        narrowed = size.substitute(self.values).within(size.min, size.max)
        return size if narrowed is None else narrowed

    def learn(self, a: SymInt, b: SymInt) -> bool:
        """Record that `a == b`. Say whether that told more about a symbol."""
        difference = (self.resolve(a) - self.resolve(b)).expression
        if difference is None or not difference.symbols:
            return False
        newest = max(symbol.serial for symbol in difference.symbols)
        solutions = [
            (symbol, value)
            for symbol in sorted(difference.symbols, key=lambda symbol: symbol.key, reverse=True)
            if symbol.serial == newest and (value := _solve(difference, symbol)) is not None
        ]
        # Of `total = past + seq` and `past = total - seq`, only the first is plainly a size.
        for symbol, value in solutions:
            if value.min >= 0 and (value := value.within(symbol.min, symbol.max)) is not None:
                return self.record(symbol, value)
        return len(difference.symbols) == 1 and self._raise_minimum(difference)

    def _raise_minimum(self, difference: Expression) -> bool:
        """Rule out the smallest sizes, for as long as `difference` is not 0 at them."""
        [symbol] = difference.symbols
        known = self.resolve(from_expression(Expression.of(symbol)))
        if known.min == -math.inf:
            return False
        least = int(known.min)
        with contextlib.suppress(ZeroDivisionError):
            while least < min(known.max, symbol.min + _TRIED_SIZES) and difference.evaluate({symbol: least}):
                least += 1
        return least > known.min and self.record(symbol, SymInt(least, known.max, known.expression))

    def record(self, symbol: Symbol, value: SymInt) -> bool:
        self.values[symbol] = value
        self.values = {known: self.resolve(size) for known, size in self.values.items()}
        return True


def _solve(difference: Expression, symbol: Symbol) -> SymInt | None:
    """The value of `symbol` that makes `difference` zero, if that is a polynomial in the others."""
    coefficient = difference.terms.get((symbol,), 0)
    rest = difference - Expression({(symbol,): coefficient})
    if symbol in rest.symbols:
        return None
    value = rest.exact_quotient(Expression.of(-coefficient))
    return None if value is None else from_expression(value)
