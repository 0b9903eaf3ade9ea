"""Sizes, strides and offsets: plain integers, or formulas over what a call measures."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import TypeAlias

import xxhash

from irc.core.expression import FUNCTIONS, Apply, Bound, Expression, Symbol

_NOMINAL = 100
_LONGEST_FORMULA = 128
_cached = lru_cache(maxsize=1 << 13)


class Measure(Symbol):
    """A number that a call finds out: a size of the array `source`, or an element that a step has read."""

    __slots__ = ("position", "source")

    def __init__(self, source: int, position: int, low: Bound, high: Bound) -> None:
        super().__init__(f"a{source}_{position}", low, high)
        self.source, self.position = source, position


class Abbreviation(Symbol):
    """Stands for a formula, which then is never multiplied out. Equal formulas get equal abbreviations."""

    __slots__ = ("formula", "nominal")

    def __init__(self, formula: Formula) -> None:
        name = "s" + xxhash.xxh3_64_hexdigest(repr(formula).encode())
        super().__init__(name, formula.expression.min, formula.expression.max)
        self.formula, self.nominal = formula, formula.nominal


class Formula:
    """An integer that is known only at run time. Unlike a SymInt it is always exact, and proves nothing."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression

    @cached_property
    def nominal(self) -> int:
        sizes = {
            s: s.nominal if isinstance(s, Abbreviation) else int(min(max(_NOMINAL, s.min), s.max))
            for s in self.expression.symbols
        }
        with contextlib.suppress(ZeroDivisionError):
            return self.expression.evaluate(sizes)
        return _NOMINAL

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else _add(self, other)

    def __mul__(self, other: Size) -> Size:
        return self if other == 1 else 0 if other == 0 else _multiply(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return apply("floordiv", self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return apply("floordiv", other, self)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Formula) and self.expression == other.expression)

    def __hash__(self) -> int:
        return hash(self.expression)

    def __repr__(self) -> str:
        return repr(self.expression)


Size: TypeAlias = int | Formula
Shape: TypeAlias = tuple[Size, ...]


@_cached
def size_of(expression: Expression) -> Size:
    if not expression.symbols:
        return expression.terms.get((), 0)
    return abbreviated(Formula(expression)) if expression.size > _LONGEST_FORMULA else Formula(expression)


def measure(source: int, position: int, low: Bound, high: Bound) -> Size:
    return size_of(Expression.of(Measure(source, position, low, high)))


@_cached
def abbreviated(size: Size) -> Size:
    return size if isinstance(size, int) else Formula(Expression.of(Abbreviation(size)))


def _expression(size: Size) -> Expression:
    return size.expression if isinstance(size, Formula) else Expression.of(size)


@_cached
def _add(a: Size, b: Size) -> Size:
    return size_of(_expression(a) + _expression(b))


@_cached
def _multiply(a: Size, b: Size) -> Size:
    return size_of(_expression(a) * _expression(b))


@_cached
def apply(kind: str, *arguments: Size) -> Size:
    """One of the core's `FUNCTIONS`, such as "max"."""
    if all(isinstance(argument, int) for argument in arguments):
        return FUNCTIONS[kind](*arguments)
    if kind in ("min", "max", "broadcast") and len(set(arguments)) == 1:
        return arguments[0]
    return size_of(Expression.of(Apply(kind, map(_expression, arguments))))


@_cached
def quotient(a: Size, b: Size) -> Size | None:
    """`a / b`, if that is a polynomial."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b and a % b == 0 else None
    exact = _expression(a).exact_quotient(_expression(b))
    return None if exact is None else size_of(exact)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def nominal(size: Size) -> int:
    """The value for typical sizes. It guides choices of layout, and is never relied on."""
    return size if isinstance(size, int) else size.nominal


def limits(size: Size) -> tuple[float, float]:
    """The least and the greatest value that the declared ranges allow, or wider."""
    return (size, size) if isinstance(size, int) else (size.expression.min, size.expression.max)


def is_equal(a: Size, b: Size) -> Size:
    """1 or 0."""
    low, high = limits(difference := a - b)
    return apply("zero", difference) if low <= 0 <= high else 0


def is_less(a: Size, b: Size) -> Size:
    low, high = limits(lead := b - a - 1)
    return 1 if low >= 0 else 0 if high < 0 else apply("nonnegative", lead)


def either(condition: Size, chosen: Size, other: Size) -> Size:
    """`chosen` where the condition is 1, and `other` where it is 0."""
    if isinstance(condition, int) or chosen == other:
        return chosen if condition else other
    return abbreviated(condition * chosen + abbreviated(1 - condition) * other)


def substituted(expression: Expression, values: Mapping[Symbol, Size]) -> Size:
    """`expression` with every symbol replaced. Raises KeyError for one that has no value."""

    def value(atom: Symbol | Apply) -> Size:
        if isinstance(atom, Symbol):
            return values[atom]
        return apply(atom.kind, *(substituted(argument, values) for argument in atom.arguments))

    total: Size = 0
    for monomial, coefficient in expression.terms.items():
        total = total + product(map(value, monomial)) * coefficient
    return total
