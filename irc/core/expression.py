"""Normalised integer polynomials over symbols and a few non-polynomial atoms."""

from __future__ import annotations

import itertools
import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from irc.core.limits import MAX_EXPRESSION_SIZE

Bound = int | float
"""An integer, or one of the two infinities."""

_MAX_DIVISION_SIZE = 2 * MAX_EXPRESSION_SIZE  # A division that does not come out can grow for long.
_serials = itertools.count(1)
PLAIN_NAME = re.compile(r"[A-Za-z_]\w*(?:\.\w+)*", re.ASCII)
_PLACEHOLDER = re.compile(
    r"[\W_]*(?:none|null|nil|nan|unk|unknown|undefined|unspecified|dyn|dynamic|any)?[\W_]*|-\d+|0",
    re.IGNORECASE,
)


def is_placeholder(name: str) -> bool:
    """Does `name` only say that a size is unknown, as `None`, `?` and `-1` do? `unk__12` does not."""
    return len(name) <= 32 and _PLACEHOLDER.fullmatch(name) is not None


class _Keyed:
    """Compared, hashed and ordered by `key`, which does not depend on the hash seed."""

    __slots__ = ("_hash", "key", "max", "min", "samples", "size", "symbols")
    key: tuple[Any, ...]
    _hash: int
    min: Bound
    max: Bound
    samples: Sequence[int | None] | None
    """Kept here by `irc.core.samples`."""
    size: int
    symbols: frozenset[Symbol]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Keyed) and self.key == other.key)

    def __hash__(self) -> int:
        return self._hash


class Symbol(_Keyed):
    """An unknown integer in a range. One without a name is hidden, and equals only itself."""

    __slots__ = ("name", "serial")

    def __init__(self, name: str = "", low: Bound = 0, high: Bound = math.inf) -> None:
        self.name, self.serial = name, 0 if name else next(_serials)
        self.min, self.max, self.size, self.samples = low, high, 1, None
        self.key = (0, self.serial, name, low, high)
        self._hash = hash(self.key)
        self.symbols = frozenset([self])

    def evaluate(self, sizes: Mapping[Symbol, int]) -> int:
        return sizes[self]

    def __repr__(self) -> str:
        if not self.name:
            return f"?{self.serial}"
        plain = PLAIN_NAME.fullmatch(self.name) and not is_placeholder(self.name)
        return self.name if plain else json.dumps(self.name, ensure_ascii=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.name, self.min, self.max)


def _broadcast(*sizes: int) -> int:
    return next((size for size in sizes if size != 1), 1)


def as_int32(value: Any) -> Any:
    return (value + 2**31) % 2**32 - 2**31


FUNCTIONS: dict[str, Callable[..., int]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
    "broadcast": _broadcast,
    "nonnegative": lambda value: int(value >= 0),
    "zero": lambda value: int(value == 0),
    "int32": as_int32,
}
"""The meaning of each kind of `Apply`."""


class Apply(_Keyed):
    """One of `FUNCTIONS` applied to expressions."""

    __slots__ = ("arguments", "kind")

    def __init__(self, kind: str, arguments: Iterable[Expression]) -> None:
        self.kind, self.arguments, self.samples = kind, tuple(arguments), None
        self.min, self.max = function_bounds(kind, [(a.min, a.max) for a in self.arguments])
        self.size = 1 + sum(argument.size for argument in self.arguments)
        self.symbols = frozenset().union(*(argument.symbols for argument in self.arguments))
        self.key = (1, kind, tuple(argument.key for argument in self.arguments))
        self._hash = hash((kind, self.arguments))

    def evaluate(self, sizes: Mapping[Symbol, int]) -> int:
        return FUNCTIONS[self.kind](*[argument.evaluate(sizes) for argument in self.arguments])

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(map(repr, self.arguments))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Apply, (self.kind, self.arguments)


Atom = Symbol | Apply
Monomial = tuple[Atom, ...]
Interval = tuple[Bound, Bound]


class Expression(_Keyed):
    """A sum of products of atoms, in one normal form: equal polynomials compare equal."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        rows = [((not m, *[atom.key for atom in m]), c, m) for m, c in terms.items() if c]
        rows.sort()
        self.terms = {monomial: coefficient for _, coefficient, monomial in rows}
        self.key = tuple([row[:2] for row in rows])
        size, hashed, symbols = len(rows), [], set[Symbol]()
        self.min = self.max = 0
        for _, coefficient, monomial in rows:
            low, high = _term_bounds(monomial, coefficient)
            self.min, self.max = self.min + low, self.max + high
            hashed.append(coefficient)
            for atom in monomial:
                size += atom.size
                hashed.append(atom._hash)
                symbols |= atom.symbols
        self.size, self._hash, self.symbols = size, hash(tuple(hashed)), frozenset(symbols)
        self.samples = None

    @staticmethod
    def of(value: int | Atom) -> Expression:
        return _number(value) if isinstance(value, int) else Expression({(value,): 1})

    @property
    def atom(self) -> Atom | None:
        """The one atom that this expression is, if it is nothing more."""
        if len(self.terms) == 1:
            [(monomial, coefficient)] = self.terms.items()
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    @property
    def is_linear(self) -> bool:
        return all(not m or (len(m) == 1 and isinstance(m[0], Symbol)) for m in self.terms)

    def __add__(self, other: Expression) -> Expression:
        return self.plus(other, 1)

    def __sub__(self, other: Expression) -> Expression:
        return self.plus(other, -1)

    def plus(self, other: Expression, times: int) -> Expression:
        """`self + other * times`."""
        terms = dict(self.terms)
        for monomial, coefficient in other.terms.items():
            terms[monomial] = terms.get(monomial, 0) + coefficient * times
        return Expression(terms)

    def __mul__(self, other: Expression) -> Expression:
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), other.terms.items()):
            monomial = tuple(sorted(left + right, key=lambda atom: atom.key))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return Expression(terms)

    def capped_product(self, other: Expression) -> Expression | None:
        """The product, unless multiplying out would make more terms than an expression may keep."""
        return None if len(self.terms) * len(other.terms) > MAX_EXPRESSION_SIZE else self * other

    def scaled(self, factor: int) -> Expression:
        return Expression({monomial: c * factor for monomial, c in self.terms.items()})

    def exact_quotient(self, divisor: Expression) -> Expression | None:
        """The polynomial that gives this one when multiplied by `divisor`, if a short search finds one."""
        if not divisor.terms:
            return None
        lead = max(divisor.terms, key=_graded)
        rest, quotient = self, Expression({})
        while rest.terms:
            if max(rest.size, quotient.size) > _MAX_DIVISION_SIZE:
                return None
            top = max(rest.terms, key=_graded)
            factor, remainder = divmod(rest.terms[top], divisor.terms[lead])
            atoms = list(top)
            for atom in lead:
                if atom not in atoms:
                    return None
                atoms.remove(atom)
            if remainder:
                return None
            step = Expression({tuple(atoms): factor})
            rest, quotient = rest - step * divisor, quotient + step
        return quotient

    def evaluate(self, sizes: Mapping[Symbol, int]) -> int:
        """The value when each symbol has the given size."""
        total = 0
        for monomial, value in self.terms.items():
            for atom in monomial:
                value *= atom.evaluate(sizes)
            total += value
        return total

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms.items(), key=lambda term: term[1] < 0):
            factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
            text += " - " if coefficient < 0 else " + "
            text += "*".join([*factors, *map(repr, monomial)])
        return "-" * text.startswith(" -") + text[3:] or "0"

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.terms,)


@lru_cache(maxsize=1 << 12)
def _number(value: int) -> Expression:
    return Expression({(): value})


def _graded(monomial: Monomial) -> tuple[Any, ...]:
    """A monomial order that multiplication preserves, so that long division ends."""
    return len(monomial), [atom.key for atom in reversed(monomial)]


_HUGE = 1 << 512


def product_bounds(a: Interval, b: Interval) -> Interval:
    """Bounds of a product. Ends too large for a float are widened, so they can meet infinity."""
    corners = [x * y if x and y else 0 for x in a for y in b]
    low, high = min(corners), max(corners)
    if low <= -_HUGE or high >= _HUGE:
        low = -math.inf if low <= -_HUGE else min(low, _HUGE >> 256)
        high = math.inf if high >= _HUGE else max(high, -(_HUGE >> 256))
    return low, high


def _term_bounds(monomial: Monomial, coefficient: int) -> Interval:
    bounds: Interval = (coefficient, coefficient)
    if not monomial:
        return bounds
    if len(monomial) == 1 and abs(coefficient) == 1:
        [atom] = monomial
        return (atom.min, atom.max) if coefficient > 0 else (-atom.max, -atom.min)
    for atom, run in itertools.groupby(monomial):
        power = len(list(run))
        factor: Interval = (atom.min, atom.max)
        if power % 2 == 0:
            factor = max(atom.min, -atom.max, 0), max(atom.max, -atom.min)
        for _ in range(power):
            bounds = product_bounds(bounds, factor)
    return bounds


def _floor_quotient(a: Bound, b: Bound) -> Bound:
    if isinstance(a, float):
        return a if b > 0 else -a
    if isinstance(b, float):
        return -1 if a and (a < 0) != (b < 0) else 0
    return a // b


def function_bounds(kind: str, arguments: list[Interval]) -> Interval:
    """Bounds of one of `FUNCTIONS`, wherever it is defined."""
    lows, highs = zip(*arguments, strict=True)
    if kind in ("min", "max"):
        return FUNCTIONS[kind](lows), FUNCTIONS[kind](highs)
    if kind == "nonnegative":
        return int(lows[0] >= 0), int(highs[0] >= 0)
    if kind == "zero":
        return int(lows[0] == highs[0] == 0), int(lows[0] <= 0 <= highs[0])
    if kind == "int32":
        return (lows[0], highs[0]) if lows[0] >= -(2**31) and highs[0] < 2**31 else (-(2**31), 2**31 - 1)
    if kind == "broadcast":
        return 0 if min(lows) <= 0 else max(lows), max(highs)
    dividend, (low, high) = arguments
    if kind == "mod":
        top = max(high - 1, 0)
        return min(low + 1, 0), min(top, dividend[1]) if dividend[0] >= 0 else top
    divisors = [d for d in (low, -1, 1, high) if d and low <= d <= high] or [1]
    corners = [_floor_quotient(a, b) for a in dividend for b in divisors]
    return min(corners), max(corners)
