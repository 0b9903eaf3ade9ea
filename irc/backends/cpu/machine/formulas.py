"""Works out a program's size formulas in the machine's registers, each distinct one once."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from irc.backends.cpu.codegen import Amount, equal, least, most, select
from irc.backends.cpu.machine.table import TableWriter
from irc.backends.cpu.program.sizes import Abbreviation, Measure, Size
from irc.backends.cpu.program.steps import Arguments
from irc.core.expression import Apply, Atom, Expression, as_int32


def _broadcast(*sizes: Amount) -> Amount:
    return reduce(lambda first, other: select(equal(first, 1), other, first), sizes)


_FUNCTIONS: dict[str, Callable[..., Amount]] = {
    "floordiv": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "min": least,
    "max": most,
    "broadcast": _broadcast,
    "nonnegative": lambda value: value >= 0,
    "zero": lambda value: equal(value, 0),
    "int32": as_int32,
}


class Formulas:
    def __init__(self, table: TableWriter) -> None:
        self._table = table

    def bind(self, source: int | None, position: int, value: Amount) -> None:
        """Give a measure its value, for the rest of the scope."""
        self._table.known["measure", source, position] = value

    def __call__(self, size: Size) -> Amount:
        return size if isinstance(size, int) else self._value(size.expression)

    def nested(self, arguments: Arguments) -> tuple[Any, ...]:
        return tuple([self.nested(item) if isinstance(item, tuple) else self(item) for item in arguments])

    def _value(self, formula: Expression | Atom) -> Amount:
        found: Amount | None = self._table.known.get(formula)
        if found is None:
            found = self._table.known[formula] = self._worked_out(formula)
        return found

    def _worked_out(self, formula: Expression | Atom) -> Amount:
        if isinstance(formula, Expression):
            terms = formula.terms.items()
            return sum([math.prod(map(self._value, atoms)) * coefficient for atoms, coefficient in terms])
        if isinstance(formula, Abbreviation):
            return self(formula.formula)
        if isinstance(formula, Measure):
            measured: Amount = self._table.known["measure", formula.source, formula.position]
            return measured
        assert isinstance(formula, Apply)
        arguments = list(map(self._value, formula.arguments))
        if formula.kind in ("floordiv", "mod"):
            self._table.require(arguments[1], "the model's sizes for these inputs divide by zero")
            if arguments[1] == 0:
                return 0
        return _FUNCTIONS[formula.kind](*arguments)
