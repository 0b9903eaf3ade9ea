"""What validation teaches about a Function's sizes."""

import contextlib
import copy
import math
from collections.abc import Iterable, Mapping

from irc.core.expression import Expression, Symbol
from irc.core.symint import SymInt, from_expression

_TRIED_SIZES = 64


class Facts:
    """Symbols that must equal other sizes, or be at least so large, whenever the Function runs.

    A symbol is only ever replaced by older ones, so a size that depends on data is explained by
    the inputs' sizes and never the other way round.

    As in union-find, a new fact leaves the others alone, and each is brought up to date when it is read.
    """

    def __init__(self) -> None:
        self._values: dict[Symbol, SymInt] = {}
        self._clock = 0
        """How many facts have been recorded. The other times are readings of it."""
        self._recorded_at: dict[Symbol, int] = {}
        self._updated_at: dict[Symbol, int] = {}
        self._all_updated_at = 0
        self._tried_at: dict[tuple[SymInt, SymInt], int] = {}
        """Equalities are offered after every pass, and can say no more until another fact is new."""

    def copy(self) -> "Facts":
        twin = copy.copy(self)
        twin._values, twin._recorded_at = dict(self._values), dict(self._recorded_at)
        twin._updated_at, twin._tried_at = dict(self._updated_at), dict(self._tried_at)
        return twin

    @property
    def values(self) -> Mapping[Symbol, SymInt]:
        """What each symbol with a fact equals, in terms of the symbols that remain."""
        if self._all_updated_at != self._clock:
            self._update(self._values)
            self._all_updated_at = self._clock
        return self._values

    def resolve(self, size: SymInt) -> SymInt:
        """`size` in terms of the symbols that remain."""
        if self._all_updated_at != self._clock:
            self._update(size.symbols)
        return self._substituted(size)

    def _substituted(self, size: SymInt) -> SymInt:
        narrowed = size.substitute(self._values).within(size.min, size.max)
        return size if narrowed is None else narrowed

    def _update(self, symbols: Iterable[Symbol]) -> None:
        """Apply later facts to the values of `symbols`, after doing so to the values that those mention."""
        pending: list[tuple[Symbol, int | None]] = [(symbol, None) for symbol in symbols]
        while pending:
            symbol, since = pending.pop()
            if since is not None:  # The second visit.
                value = self._values[symbol]
                if any(self._recorded_at.get(other, 0) > since for other in value.symbols):
                    self._values[symbol] = self._substituted(value)
            elif (since := self._updated_at.get(symbol, self._clock)) != self._clock:
                self._updated_at[symbol] = self._clock
                pending += [(symbol, since), *((other, None) for other in self._values[symbol].symbols)]

    def learn(self, a: SymInt, b: SymInt) -> bool:
        """Record that `a == b`. Say whether that told more about a symbol."""
        if self._tried_at.get((a, b)) == self._clock:
            return False
        self._tried_at[a, b] = self._clock
        a, b = self.resolve(a), self.resolve(b)
        difference = None if a == b else (a - b).expression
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
        self._clock += 1
        self._values[symbol] = value
        self._recorded_at[symbol], self._updated_at[symbol] = self._clock, 0
        return True


def _solve(difference: Expression, symbol: Symbol) -> SymInt | None:
    """The value of `symbol` that makes `difference` zero, if that is a polynomial in the others."""
    coefficient = difference.terms.get((symbol,), 0)
    rest = difference - Expression({(symbol,): coefficient})
    if symbol in rest.symbols:
        return None
    value = rest.exact_quotient(Expression.of(-coefficient))
    return None if value is None else from_expression(value)
