"""Integers that are worked out during a call, such as sizes and a kernel's share of tasks.

A formula over `Amount`s gives a plain int if it gets only ints. Otherwise it writes the commands that
compute it, for the machine to run. So one piece of Python serves static and dynamic sizes alike.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias, overload

LEAST, GREATEST = -(1 << 63), (1 << 63) - 1


class Calculation(IntEnum):
    """The commands (code, result, a, b). An overflow fails the call, and a division by 0 gives 0."""

    ADD, SUBTRACT, MULTIPLY, FLOOR_DIVIDE, CEIL_DIVIDE, MODULO, MINIMUM, MAXIMUM, LESS, EQUAL = range(10)
    KEEP_IF, KEEP_UNLESS = 10, 11
    """`a` or else 0, as `b` is other than 0."""


_MEANINGS: dict[Calculation, Callable[[int, int], int]] = {
    Calculation.ADD: operator.add,
    Calculation.SUBTRACT: operator.sub,
    Calculation.MULTIPLY: operator.mul,
    Calculation.FLOOR_DIVIDE: lambda a, b: a // b if b else 0,
    Calculation.CEIL_DIVIDE: lambda a, b: -(-a // b) if b else 0,
    Calculation.MODULO: lambda a, b: a % b if b else 0,
    Calculation.MINIMUM: min,
    Calculation.MAXIMUM: max,
    Calculation.LESS: lambda a, b: int(a < b),
    Calculation.EQUAL: lambda a, b: int(a == b),
    Calculation.KEEP_IF: lambda a, b: a if b else 0,
    Calculation.KEEP_UNLESS: lambda a, b: 0 if b else a,
}


def _method(kind: Calculation, *, reflected: bool = False) -> Callable[[Register, Amount], Amount]:
    if reflected:
        return lambda self, other: self.commands.calculate(kind, other, self)
    return lambda self, other: self.commands.calculate(kind, self, other)


class Register:
    """A value of the machine, known to lie in `low..high`. Comparisons give 0 or 1, for `&` and `|`."""

    __slots__ = ("commands", "high", "low", "number")

    def __init__(self, commands: Commands, number: int, low: int = LEAST, high: int = GREATEST) -> None:
        self.commands, self.number, self.low, self.high = commands, number, low, high

    __add__ = __radd__ = _method(Calculation.ADD)
    __mul__ = __rmul__ = _method(Calculation.MULTIPLY)
    __sub__ = _method(Calculation.SUBTRACT)
    __rsub__ = _method(Calculation.SUBTRACT, reflected=True)
    __floordiv__ = _method(Calculation.FLOOR_DIVIDE)
    __rfloordiv__ = _method(Calculation.FLOOR_DIVIDE, reflected=True)
    __mod__ = _method(Calculation.MODULO)
    __rmod__ = _method(Calculation.MODULO, reflected=True)
    __and__ = __rand__ = _method(Calculation.MINIMUM)
    __or__ = __ror__ = _method(Calculation.MAXIMUM)
    __lt__ = _method(Calculation.LESS)
    __gt__ = _method(Calculation.LESS, reflected=True)

    def __le__(self, other: Amount) -> Amount:
        return 1 - (self > other)

    def __ge__(self, other: Amount) -> Amount:
        return 1 - (self < other)

    def __bool__(self) -> bool:
        raise TypeError("a register has no truth until it runs: use `select`")


Amount: TypeAlias = int | Register


class Plan(NamedTuple):
    """How a kernel runs at certain sizes."""

    integers: Sequence[Amount]
    tasks: Amount
    scratch: Amount = 0
    """The bytes that each thread needs at `Builder.scratch`."""


def _calculate(kind: Calculation, a: Amount, b: Amount) -> Any:
    if isinstance(a, Register):
        return a.commands.calculate(kind, a, b)
    return b.commands.calculate(kind, a, b) if isinstance(b, Register) else _MEANINGS[kind](a, b)


def least(first: Amount, *others: Amount) -> Amount:
    for other in others:
        first = _calculate(Calculation.MINIMUM, first, other)
    return first


def most(first: Amount, *others: Amount) -> Amount:
    for other in others:
        first = _calculate(Calculation.MAXIMUM, first, other)
    return first


def equal(a: Amount, b: Amount) -> Amount:
    result: Amount = _calculate(Calculation.EQUAL, a, b)
    return result


@overload
def ceil_div(a: int, b: int) -> int: ...
@overload
def ceil_div(a: Amount, b: Amount) -> Amount: ...
def ceil_div(a: Amount, b: Amount) -> Amount:
    result: Amount = _calculate(Calculation.CEIL_DIVIDE, a, b)
    return result


def select(condition: Amount, chosen: Amount, other: Amount) -> Amount:
    """Both are worked out, whatever the condition."""
    if not isinstance(condition, Register):
        return chosen if condition else other
    if chosen == other:
        return chosen
    kept: Amount = _calculate(Calculation.KEEP_IF, chosen, condition)
    return kept + _calculate(Calculation.KEEP_UNLESS, other, condition)  # type: ignore[no-any-return]


class Commands:
    """A list of commands, in which nothing is calculated twice. Constants are the registers below 0."""

    def __init__(self) -> None:
        self.words: list[int] = []
        self.constants: dict[int, int] = {}
        self.registers = 0
        self.known: dict[object, Any] = {}
        """What the commands so far have worked out, by any key."""

    def register(self, low: int = LEAST, high: int = GREATEST) -> Register:
        self.registers += 1
        return Register(self, self.registers - 1, low, high)

    def number(self, amount: Amount) -> int:
        """The register that holds `amount`."""
        if isinstance(amount, Register):
            return amount.number
        if not LEAST <= amount <= GREATEST:  # It overflows if the machine ever gets here.
            return self._write(Calculation.ADD, GREATEST, GREATEST, LEAST, GREATEST).number
        return self.constants.setdefault(int(amount), -1 - len(self.constants))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For commands that may be skipped, so that later ones cannot count on their results."""
        count = len(self.known)
        yield
        while len(self.known) > count:
            self.known.popitem()

    def calculate(self, kind: Calculation, a: Amount, b: Amount) -> Amount:
        if (found := self.known.get((kind, a, b))) is None:
            found = _simplified(kind, a, b)
            if found is None:
                low, high = _bounds(kind, _range(a), _range(b))
                found = low if low == high else self._write(kind, a, b, low, high)
            self.known[kind, a, b] = found
        return found

    def _write(self, kind: Calculation, a: Amount, b: Amount, low: int, high: int) -> Register:
        operands = self.number(a), self.number(b)
        result = self.register(min(max(low, LEAST), GREATEST), max(min(high, GREATEST), LEAST))
        self.words += (kind, result.number, *operands)
        return result


def _range(amount: Amount) -> tuple[int, int]:
    return (amount.low, amount.high) if isinstance(amount, Register) else (int(amount), int(amount))


def _simplified(kind: Calculation, a: Amount, b: Amount) -> Amount | None:
    """One of the operands, where that is the result."""
    (a_low, a_high), (b_low, b_high) = _range(a), _range(b)
    match kind:
        case Calculation.ADD | Calculation.MULTIPLY:
            neutral = int(kind is Calculation.MULTIPLY)
            return a if b == neutral else b if a == neutral else None
        case Calculation.SUBTRACT:
            return a if b == 0 else 0 if a is b else None
        case Calculation.FLOOR_DIVIDE | Calculation.CEIL_DIVIDE:
            return a if b == 1 else None
        case Calculation.MINIMUM:
            return a if a_high <= b_low or a is b else b if b_high <= a_low else None
        case Calculation.MAXIMUM:
            return a if a_low >= b_high or a is b else b if b_low >= a_high else None
        case Calculation.LESS | Calculation.EQUAL:
            return int(kind is Calculation.EQUAL) if a is b else None
        case Calculation.KEEP_IF | Calculation.KEEP_UNLESS if b == 0 or not b_low <= 0 <= b_high:
            return a if (b == 0) == (kind is Calculation.KEEP_UNLESS) else 0
    return None


def _bounds(kind: Calculation, a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    if kind is Calculation.EQUAL:
        return 0, int(a[0] <= b[1] and b[0] <= a[1])
    if kind in (Calculation.KEEP_IF, Calculation.KEEP_UNLESS):
        return min(a[0], 0), max(a[1], 0)
    if kind is Calculation.MODULO:
        return min(b[0] + 1, 0), max(b[1] - 1, 0)
    if kind in (Calculation.FLOOR_DIVIDE, Calculation.CEIL_DIVIDE) and b[0] <= 0:
        reach = max(-a[0], a[1])
        return 0 if a[0] >= 0 and b[0] >= 0 else -reach, reach
    corners = [_MEANINGS[kind](x, y) for x in a for y in b]
    return min(corners), max(corners)
