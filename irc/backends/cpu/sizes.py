"""Sizes, strides and offsets: plain integers, or formulas over the shapes of run-time arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import TypeAlias, cast

from irc.core.expression import FUNCTIONS, Apply, Expression, Symbol

_NOMINAL = 100
_cached = lru_cache(maxsize=1 << 13)


class Variable(Symbol):
    """One size of the array whose shape a run keeps at `slot` of its frame."""

    __slots__ = ("axis", "slot")

    def __init__(self, slot: int, axis: int, high: float) -> None:
        super().__init__(f"a{slot // 2}_{axis}", 0, high)
        self.slot, self.axis = slot, axis


class Formula:
    """An integer that is known only at run time. Unlike a SymInt it has no size cap and proves nothing."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression

    @cached_property
    def nominal(self) -> int:
        sizes = {s: int(min(max(_NOMINAL, s.min), s.max)) for s in self.expression.symbols}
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
    return Formula(expression) if expression.symbols else expression.terms.get((), 0)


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


def variables(sizes: Iterable[Size]) -> frozenset[Variable]:
    groups = (size.expression.symbols for size in sizes if isinstance(size, Formula))
    return cast(frozenset[Variable], frozenset().union(*groups))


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


_SPELLINGS = {
    "floordiv": "{} // {}",
    "mod": "{} % {}",
    "nonnegative": "int({} >= 0)",
    "zero": "int({} == 0)",
}


class SizeCode:
    """Writes a Python function of the frame that works out each distinct formula once."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.slots: dict[int, None] = {}
        self._names: dict[object, str] = {}
        self._globals: dict[str, object] = {"broadcast": FUNCTIONS["broadcast"]}

    def name(self, size: Size) -> str:
        """Source text for the value of `size`."""
        return self._sum(size.expression) if isinstance(size, Formula) else str(size)

    def source(self, value: object) -> str:
        """Source text for a size, a number, None, or nested tuples of them."""
        if isinstance(value, tuple | list):
            return f"({''.join(self.source(item) + ', ' for item in value)})"
        return self.name(value) if isinstance(value, Formula) else repr(value)

    def refer(self, value: object) -> str:
        """Source text for any Python object."""
        name = f"g{len(self._globals)}"
        self._globals[name] = value
        return name

    def assign(self, key: object, text: Callable[[], str]) -> str:
        """A local that holds `text()`, which is written only for a new `key`."""
        if key not in self._names:
            source = text()
            self._names[key] = f"v{len(self._names)}"
            self.lines.append(f"{self._names[key]} = {source}")
        return self._names[key]

    def function(self, result: str) -> Callable[..., object]:
        """The function `(frame) -> result`."""
        body = "".join(f"    {line}\n" for line in [*self.lines, f"return {result}"])
        exec(compile(f"def sizes(frame):\n{body}", "<irc sizes>", "exec"), self._globals)
        return cast(Callable[..., object], self._globals.pop("sizes"))

    def _sum(self, expression: Expression) -> str:
        if not expression.symbols:
            return str(size_of(expression))
        if atom := expression.atom:
            return self._atom(atom)
        terms = (
            "*".join([str(c)] * (c != 1 or not m) + [self._atom(atom) for atom in m])
            for m, c in expression.terms.items()
        )
        return self.assign(expression, lambda: " + ".join(terms))

    def _atom(self, atom: Symbol | Apply) -> str:
        if isinstance(atom, Apply):
            arguments = [self._sum(argument) for argument in atom.arguments]
            call = f"{atom.kind}({', '.join(arguments)})"
            return self.assign(atom, lambda: _SPELLINGS.get(atom.kind, call).format(*arguments))
        variable = cast(Variable, atom)
        self.slots[variable.slot] = None
        return self.assign(atom, lambda: f"frame[{variable.slot}][{variable.axis}]")
