"""The symbolic integer: an interval and an expression, for sizes and for shape tensors' elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from typing import Any, SupportsIndex

from irc.core.errors import IrcError
from irc.core.expression import (
    Apply,
    Bound,
    Expression,
    Symbol,
    as_int32,
    function_bounds,
    product_bounds,
)
from irc.core.limits import MAX_EXPRESSION_SIZE
from irc.core.proofs import is_nonnegative, tight_bounds
from irc.core.samples import samples

INT64_MAX = 2**63 - 1


class SymInt:
    """An integer that lies in `min..max` and, where `expression` is not None, equals it.

    `SymInt(3)` is static, `SymInt(1, 8)` bounded and `SymInt()` any size. Arithmetic is exact and
    `//` and `%` floor, as in Python. Keep three questions apart: `==` (the same representation),
    `compatible` (could be equal) and `same_as` (provably equal).
    """

    __slots__ = ("_hash", "expression", "is_static", "max", "min")

    def __init__(
        self, min: Bound | None = None, max: Bound | None = None, expression: Expression | None = None
    ) -> None:
        self.min: Bound = 0 if min is None else min
        self.max: Bound = max if max is not None else math.inf if min is None else min
        if self.min > self.max:
            raise IrcError(f"the range {self.min}..{self.max} is empty")
        self.is_static = self.min == self.max
        self.expression = Expression.of(int(self.min)) if self.is_static else expression
        self._hash = hash(self.min if self.is_static else (self.min, self.max, expression))

    @staticmethod
    def symbol(name: str = "", low: Bound = 0, high: Bound = math.inf) -> SymInt:
        """A named unknown or, without a name, a fresh one that equals no other."""
        return SymInt(low, high, Expression.of(Symbol(name, low, high)))

    @property
    def as_symbol(self) -> Symbol | None:
        """The symbol that this integer is, if it is nothing more."""
        atom = self.expression and self.expression.atom
        return atom if isinstance(atom, Symbol) else None

    @property
    def symbols(self) -> frozenset[Symbol]:
        return self.expression.symbols if self.expression else frozenset()

    @property
    def interval(self) -> SymInt:
        """The same bounds without the expression."""
        return self if self.is_static else SymInt(self.min, self.max)

    def within(self, low: Bound, high: Bound = math.inf) -> SymInt | None:
        """This integer, given that it lies in `low..high`; None when it cannot."""
        if low <= self.min and self.max <= high:
            return self
        low, high = max(self.min, low), min(self.max, high)
        return SymInt(low, high, self.expression) if low <= high else None

    def contains(self, value: int) -> bool:
        return self.min <= value <= self.max

    def compatible(self, other: IntLike) -> bool:
        """Could the two be equal?"""
        other = sym(other)
        return self == other or _is_ever(operator.eq, self, other) or equal(self, other).max == 1

    def same_as(self, other: IntLike) -> bool:
        """Are the two equal for every size?"""
        other = sym(other)
        if self.expression is None or other.expression is None:
            return False
        if self.expression == other.expression:
            return True
        return not _is_ever(operator.ne, self, other) and equal(self, other).min == 1

    def at_most(self, other: IntLike) -> bool:
        """Is this no greater than `other` for every size?"""
        other = sym(other)
        if self.max <= other.min:
            return True
        return not _is_ever(operator.gt, self, other) and less_equal(self, other).min == 1

    def merge(self, other: IntLike) -> SymInt | None:
        """What is known when the two are equal; None when they cannot be."""
        other = sym(other)
        if self == other:
            return self
        best, rest = sorted((self, other), key=_complexity)
        return best.within(rest.min, rest.max) if self.compatible(other) else None

    def evaluate(self, sizes: Mapping[Symbol, int]) -> int:
        if self.expression is None:
            raise IrcError(f"{self} has no expression to evaluate")
        return self.expression.evaluate(sizes)

    def substitute(self, values: Mapping[Symbol, SymInt]) -> SymInt:
        """This integer with some symbols replaced. Its own interval is not carried over."""
        if self.expression is None or not any([symbol in values for symbol in self.expression.symbols]):
            return self
        return _rebuild(self.expression, values)

    def __add__(self, other: IntLike) -> SymInt:
        return _add(self, sym(other))

    def __sub__(self, other: IntLike) -> SymInt:
        return _subtract(self, sym(other))

    def __rsub__(self, other: IntLike) -> SymInt:
        return _add(-self, sym(other))

    def __mul__(self, other: IntLike) -> SymInt:
        return _multiply(self, sym(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> SymInt:
        return _multiply(self, sym(-1))

    def __abs__(self) -> SymInt:
        return _assume(maximum(self, -self), 0, math.inf)

    def __floordiv__(self, other: IntLike) -> SymInt:
        return _floordiv(self, sym(other))

    def __rfloordiv__(self, other: IntLike) -> SymInt:
        return _floordiv(sym(other), self)

    def __mod__(self, other: IntLike) -> SymInt:
        return _mod(self, sym(other))

    def __index__(self) -> int:
        if not self.is_static:
            raise IrcError(f"the size {self} is not static")
        return int(self.min)

    def __bool__(self) -> bool:
        raise TypeError("a symbolic integer has no truth value; ask for its min, max or same_as")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, SymInt):
            return self is other or (
                self.min == other.min
                and self.max == other.max
                and (self.is_static or self.expression == other.expression)
            )
        return self.is_static and bool(self.min == other)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return SymInt, (self.min, self.max, self.expression)

    def __repr__(self) -> str:
        """As a shape spells it: `3`, `?`, `1..8`, `seq` or `past + seq:1..`; no hidden symbols."""
        if self.is_static:
            return str(self.min)
        bounds = f"{self.min}..{'' if self.max == math.inf else self.max}"
        if self.expression is None or not all(symbol.name for symbol in self.symbols):
            return "?" if bounds == "0.." else bounds
        return repr(self.expression) + ("" if bounds == "0.." else f":{bounds}")


Dimension = SymInt
IntLike = SymInt | SupportsIndex
UNKNOWN_SIZE = SymInt()
_static = lru_cache(maxsize=1 << 14)(SymInt)
_cached = lru_cache(maxsize=1 << 14)


def sym(value: IntLike) -> SymInt:
    """`value` as a symbolic integer."""
    return value if isinstance(value, SymInt) else _static(operator.index(value))


def _is_ever(relation: Callable[[int, int], bool], a: SymInt, b: SymInt) -> bool:
    """Do the samples show sizes at which the relation holds? That is much quicker than a proof that fails."""
    if a.expression is None or b.expression is None:
        return False
    for x, y in zip(samples(a.expression), samples(b.expression), strict=True):
        if x is not None and y is not None and relation(x, y) and a.min <= x <= a.max and b.min <= y <= b.max:
            return True
    return False


def _complexity(value: SymInt) -> tuple[Bound, ...]:
    if value.expression is None:
        return (math.inf,)
    newest = max((symbol.serial for symbol in value.symbols), default=-1)
    return newest, value.expression.size


def _assume(value: SymInt, low: Bound, high: Bound) -> SymInt:
    """Narrow `value`. Where the two contradict, the code that computes it can never run."""
    narrowed = value.within(low, high)
    return value if narrowed is None else narrowed


def _make(bounds: tuple[Bound, Bound], expression: Expression | None) -> SymInt:
    if expression is None or expression.size > MAX_EXPRESSION_SIZE:
        return SymInt(*bounds)
    return _assume(SymInt(*tight_bounds(expression), expression), *bounds)


def _apply(kind: str, *arguments: SymInt) -> SymInt:
    bounds = function_bounds(kind, [(argument.min, argument.max) for argument in arguments])
    known = [argument.expression for argument in arguments if argument.expression]
    if len(known) < len(arguments):
        return SymInt(*bounds)
    if kind in ("min", "max", "broadcast"):
        flat = {part for expression in known for part in _operands(kind, expression)}
        known = sorted(flat, key=lambda expression: expression.key)
        if len(known) == 1:
            return _make(bounds, known[0])
    return _make(bounds, Expression.of(Apply(kind, known)))


def _operands(kind: str, expression: Expression) -> tuple[Expression, ...]:
    atom = expression.atom
    return atom.arguments if isinstance(atom, Apply) and atom.kind == kind else (expression,)


def from_expression(expression: Expression) -> SymInt:
    return _make((-math.inf, math.inf), expression)


@_cached
def _add(a: SymInt, b: SymInt) -> SymInt:
    total = a.expression + b.expression if a.expression and b.expression else None
    return _make((a.min + b.min, a.max + b.max), total)


@_cached
def _subtract(a: SymInt, b: SymInt) -> SymInt:
    return _add(a, -b)


@_cached
def _multiply(a: SymInt, b: SymInt) -> SymInt:
    result = a.expression.capped_product(b.expression) if a.expression and b.expression else None
    return _make(product_bounds((a.min, a.max), (b.min, b.max)), result)


@_cached
def _floordiv(a: SymInt, b: SymInt) -> SymInt:
    if b == 0:
        return SymInt(-math.inf, math.inf)
    if a.expression is None or b.expression is None:
        return _apply("floordiv", a, b)
    bounds = function_bounds("floordiv", [(a.min, a.max), (b.min, b.max)])
    if exact := a.expression.exact_quotient(b.expression):
        return _make(bounds, exact)
    if not b.is_static:
        return _apply("floordiv", a, b)
    divisor = int(b)
    if divisor < 0:
        return -a // -b
    whole = Expression({m: c // divisor for m, c in a.expression.terms.items()})
    rest = a.expression - whole.scaled(divisor)
    common = math.gcd(divisor, *(c for m, c in rest.terms.items() if m))
    rest, divisor = Expression({m: c // common for m, c in rest.terms.items()}), divisor // common
    offset = rest.terms.get((), 0)
    inner = (rest - Expression.of(offset)).atom
    if isinstance(inner, Apply) and inner.kind == "floordiv":
        dividend, first = map(from_expression, inner.arguments)
        if first.is_static:  # (x // p + c) // q is (x + c*p) // (p*q).
            return _assume(from_expression(whole) + (dividend + first * offset) // (first * divisor), *bounds)
    part = from_expression(rest)
    part = part if divisor == 1 else _apply("floordiv", part, sym(divisor))
    return _assume(from_expression(whole) + part, *bounds)


@_cached
def _mod(a: SymInt, b: SymInt) -> SymInt:
    if b == 0:
        return SymInt(-math.inf, math.inf)
    bounds = function_bounds("mod", [(a.min, a.max), (b.min, b.max)])
    if (quotient := a // b).is_static:
        return _assume(a - quotient * b, *bounds)
    if a.expression and b.expression and a.expression.exact_quotient(b.expression):
        return sym(0)
    if a.expression and b.is_static:
        a = from_expression(Expression({m: c % int(b) for m, c in a.expression.terms.items()}))
        if a.is_static:
            return sym(int(a) % int(b))
    return _assume(_apply("mod", a, b), *bounds)


@_cached
def _nonnegative(value: SymInt) -> SymInt:
    if value.expression and value.min < 0 <= value.max:
        if is_nonnegative(value.expression):
            return sym(1)
        if is_nonnegative(Expression.of(-1) - value.expression):
            return sym(0)
    return _apply("nonnegative", value)


@_cached
def int32(value: SymInt) -> SymInt:
    """What a signed 32-bit integer keeps of `value`.

    Spelled with mod it would have huge constants, and a product of such sizes would overflow term by term.
    """
    low, high = value.min, value.max
    if math.isfinite(low) and as_int32(low) + high - low < 2**31:
        return value + int(as_int32(low) - low)
    if value.expression is not None:
        terms = value.expression.terms.items()
        exact = sum((product(map(_before_int32, atoms)) * factor for atoms, factor in terms), sym(0))
        if exact.expression not in (None, value.expression):
            return int32(exact)
    return _apply("int32", value)


def _before_int32(atom: Symbol | Apply) -> SymInt:
    """Sums and products wrap to the same result whether or not their parts did."""
    if isinstance(atom, Apply) and atom.kind == "int32":
        return from_expression(atom.arguments[0])
    return from_expression(Expression.of(atom))


def less_equal(a: IntLike, b: IntLike) -> SymInt:
    """1 where `a <= b`, else 0."""
    a, b = sym(a), sym(b)
    if a.max <= b.min or (b.min >= INT64_MAX and a.as_symbol):  # A size is below 2**63.
        return sym(1)
    return sym(0) if a.min > b.max else _nonnegative(b - a)


def less(a: IntLike, b: IntLike) -> SymInt:
    """1 where `a < b`, else 0."""
    return 1 - less_equal(b, a)


@_cached
def _zero(value: SymInt) -> SymInt:
    above, below = _nonnegative(value), _nonnegative(-value)
    if above.max == 0 or below.max == 0:
        return sym(0)
    if above.min == 1 and below.min == 1:
        return sym(1)
    if (value.min, value.max) == (0, 1):
        return 1 - value
    if value.expression:
        terms = value.expression.terms
        if terms.get((), 0) % (math.gcd(*(c for m, c in terms.items() if m)) or 1):
            return sym(0)
        if next(iter(terms.values())) < 0:
            value = -value
    return _apply("zero", value)


def equal(a: IntLike, b: IntLike) -> SymInt:
    """1 where `a == b`, else 0."""
    a, b = sym(a), sym(b)
    return sym(0) if a.max < b.min or b.max < a.min else _zero(a - b)


def minimum(a: IntLike, b: IntLike) -> SymInt:
    a, b = sym(a), sym(b)
    return a if a.at_most(b) else b if b.at_most(a) else _apply("min", a, b)


def maximum(a: IntLike, b: IntLike) -> SymInt:
    a, b = sym(a), sym(b)
    return b if a.at_most(b) else a if b.at_most(a) else _apply("max", a, b)


def hull(values: Iterable[SymInt]) -> SymInt:
    """What is known of an integer that is one of `values`."""
    first, *rest = values
    shared = first.expression if all(first.same_as(other) for other in rest) else None
    low, high = min(v.min for v in (first, *rest)), max(v.max for v in (first, *rest))
    return SymInt(low, high, shared)


def select(condition: SymInt, a: IntLike, b: IntLike) -> SymInt:
    """`a` where `condition` is 1 and `b` where it is 0."""
    a, b = sym(a), sym(b)
    if condition.is_static:
        return a if condition.min else b
    either = hull([a, b])
    if either.expression:
        return either
    return _assume(b + condition * (a - b), either.min, either.max)


def ceil_div(a: IntLike, b: IntLike) -> SymInt:
    a, b = sym(a), sym(b)
    return (a + b - 1) // b if b.is_static and b.min > 0 else -(-a // b)


def trunc_div(a: SymInt, b: SymInt) -> SymInt:
    """Division that rounds toward zero, as in C."""
    if b.min < 0 < b.max:
        return select(less(b, 0), -trunc_div(a, abs(b)), trunc_div(a, abs(b)))
    if b.min < 0:
        return -trunc_div(a, -b)
    return maximum(a, 0) // b - maximum(-a, 0) // b


def trunc_mod(a: SymInt, b: SymInt) -> SymInt:
    """The remainder that takes the dividend's sign, as in C."""
    return maximum(a, 0) % abs(b) - maximum(-a, 0) % abs(b)


def product(values: Iterable[IntLike]) -> SymInt:
    number, result = 1, None
    for value in map(sym, values):
        if value.is_static and abs(number) <= INT64_MAX and abs(value.min) <= INT64_MAX:
            number *= int(value.min)
        else:
            result = value if result is None else _multiply(result, value)
    return sym(number) if result is None else _multiply(result, sym(number))


@_cached
def broadcast(a: SymInt, b: SymInt) -> SymInt | None:
    """The size that `a` and `b` broadcast to, or None when they cannot. 0 with 1 is 0."""
    if a == 1 or b == 1:
        return b if a == 1 else a
    if a.same_as(b):
        return a.merge(b)
    a_stretches, b_stretches = a.compatible(1), b.compatible(1)
    if not a_stretches and not b_stretches:
        return a.merge(b)
    if not a_stretches or not b_stretches:
        return b if a_stretches else a
    if _is_capped(a, b) or _is_capped(b, a):  # The capped size is 1 only when both are.
        return b if _is_capped(a, b) else a
    return _apply("broadcast", a, b)


def _is_capped(a: SymInt, b: SymInt) -> bool:
    """Is `a` the minimum of `b` and sizes that are 2 or more?"""
    if a.expression is None or b.expression is None:
        return False
    caps = [part for part in _operands("min", a.expression) if part != b.expression]
    return all(cap.min >= 2 for cap in caps) and b.expression in _operands("min", a.expression)


def _broadcast_all(*sizes: SymInt) -> SymInt:
    result = sizes[0]
    for size in sizes[1:]:
        merged = broadcast(result, size)
        result = result if merged is None else merged
    return result


_BUILDERS: dict[str, Callable[..., SymInt]] = {
    "floordiv": _floordiv,
    "mod": _mod,
    "min": lambda *values: reduce(minimum, values),
    "max": lambda *values: reduce(maximum, values),
    "broadcast": _broadcast_all,
    "nonnegative": _nonnegative,
    "zero": _zero,
    "int32": int32,
}


@_cached
def _unknown(symbol: Symbol) -> SymInt:
    return from_expression(Expression.of(symbol))


def _rebuild(expression: Expression, values: Mapping[Symbol, SymInt]) -> SymInt:
    def atom_value(atom: Symbol | Apply) -> SymInt:
        if isinstance(atom, Apply):
            return _BUILDERS[atom.kind](*(_rebuild(a, values) for a in atom.arguments))
        return values[atom] if atom in values else _unknown(atom)

    if not expression.symbols and expression.min == expression.max:
        return sym(int(expression.min))
    if (only := expression.atom) is not None:
        return atom_value(only)
    terms = (product(map(atom_value, m)) * c for m, c in expression.terms.items())
    return sum(terms, sym(0))
