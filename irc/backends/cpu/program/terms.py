"""Terms: how one element of a tensor is computed from its position."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from typing import NamedTuple

from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.sizes import Shape, Size
from irc.core.element_type import ElementType, boolean, i64


class Op(Enum):
    NUMBER, COORDINATE, LOAD, STORE, KEPT = range(5)
    """Those of the subclasses of `Term`."""
    CHECKED = 5
    """(position, size): the position counted from the front, or a failure."""
    RESULT, OPERAND = range(6, 8)
    """The leaves of an epilogue."""

    CONVERT, SELECT, FMA, NEGATIVE, ABS = range(8, 13)
    ADD, SUBTRACT, MULTIPLY, MAXIMUM, MINIMUM = range(13, 18)
    AT_LEAST, AT_MOST = range(18, 20)
    """Extrema that ignore a NaN in their second operand."""
    DIVIDE, FLOOR_DIVIDE, MOD, FLOOR_MOD = range(20, 24)
    AND, OR, XOR, NOT = range(24, 28)
    EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL = range(28, 34)
    SQRT, FLOOR, CEIL, TRUNC, ROUND, ROUNDEVEN = range(34, 40)
    EXP, LOG, ERF, TANH, SIGMOID, GELU, SIN, COS = range(40, 48)
    POW, TAN, ASIN, ACOS, ATAN = range(48, 53)
    SINH, COSH, ASINH, ACOSH, ATANH = range(53, 58)

    SUM, PRODUCT, GREATEST, LEAST = range(58, 62)
    """Reductions over the rows of a loop."""
    GREATEST_NUMBER, LEAST_NUMBER = range(62, 64)
    """Reductions that skip NaN."""
    RUNNING_SUM, EARLIER_SUM = range(64, 66)
    """Scans over the rows of a loop, with and without the element at hand."""
    SHIFT_LEFT, SHIFT_RIGHT, BITS = range(66, 69)
    """The last gives the same bits another type."""
    QUANTIZE = 69
    """(steps, zero): roundeven(steps) + zero, saturated to a u8. NaN gives 0."""
    DEQUANTIZE = 70
    """(levels, zero, scale): (levels - zero) * scale. Kernels on bytes take it apart."""

    __hash__ = object.__hash__  # Enum's own is written in Python.

    def __repr__(self) -> str:
        return self.name.lower()


COMPARISONS = frozenset([Op.EQUAL, Op.NOT_EQUAL, Op.LESS, Op.LESS_EQUAL, Op.GREATER, Op.GREATER_EQUAL])
REDUCTIONS = frozenset([Op.SUM, Op.PRODUCT, Op.GREATEST, Op.LEAST, Op.GREATEST_NUMBER, Op.LEAST_NUMBER])
SCANS = frozenset([Op.RUNNING_SUM, Op.EARLIER_SUM])
POLYNOMIALS = frozenset([Op.EXP, Op.LOG, Op.ERF, Op.TANH, Op.SIGMOID, Op.GELU, Op.SIN, Op.COS])
DIVISIONS = frozenset([Op.DIVIDE, Op.FLOOR_DIVIDE, Op.MOD, Op.FLOOR_MOD])
LIBRARY_CALLS = frozenset(
    [Op.POW, Op.TAN, Op.ASIN, Op.ACOS, Op.ATAN, Op.SINH, Op.COSH, Op.ASINH, Op.ACOSH, Op.ATANH]
)
COSTLY = POLYNOMIALS | DIVISIONS | LIBRARY_CALLS | {Op.SQRT}


class Affine(NamedTuple):
    """`offset + sum(position[axis] * strides[axis])`."""

    offset: Size
    strides: Shape


class Term:
    """An immutable operation on `args`."""

    __slots__ = ("args", "op", "type", "weight")

    def __init__(self, op: Op, type: ElementType, args: Iterable[Term] = ()) -> None:
        self.op, self.type, self.args = op, type, tuple(args)
        self.weight: int = 1 + sum([arg.weight for arg in set(self.args)])
        """At least the number of terms within."""

    def over(self, args: Iterable[Term]) -> Term:
        """The same operation on other arguments."""
        return Term(self.op, self.type, args)

    def apply(self, op: Op, *others: Term | float) -> Term:
        """An operation whose operands and result have this term's type."""
        args = [other if isinstance(other, Term) else Number(other, self.type) for other in others]
        return Term(op, boolean if op in COMPARISONS else self.type, [self, *args])

    def to(self, type: ElementType) -> Term:
        return self if type is self.type else Term(Op.CONVERT, type, [self])

    def where(self, chosen: Term, other: Term | float) -> Term:
        """`chosen` where this boolean holds, and `other` elsewhere."""
        other = other if isinstance(other, Term) else Number(other, chosen.type)
        return Term(Op.SELECT, chosen.type, [self, chosen, other])

    def viewed_as(self, type: ElementType) -> Term:
        return Term(Op.BITS, type, [self])

    def clamped(self, low: Term | float, high: Term | float) -> Term:
        return self.apply(Op.AT_LEAST, low).apply(Op.AT_MOST, high)

    def equals(self, other: Term | float) -> Term:
        return self.apply(Op.EQUAL, other)

    def __add__(self, other: Term | float) -> Term:
        return self.apply(Op.ADD, other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply(Op.SUBTRACT, other)

    def __mul__(self, other: Term | float) -> Term:
        return self.apply(Op.MULTIPLY, other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply(Op.DIVIDE, other)

    def __neg__(self) -> Term:
        return self.apply(Op.NEGATIVE)

    def __abs__(self) -> Term:
        return self.apply(Op.ABS)

    def __and__(self, other: Term | int) -> Term:
        return self.apply(Op.AND, other)

    def __or__(self, other: Term | int) -> Term:
        return self.apply(Op.OR, other)

    def __xor__(self, other: Term | int) -> Term:
        return self.apply(Op.XOR, other)

    def __lshift__(self, other: Term | int) -> Term:
        return self.apply(Op.SHIFT_LEFT, other)

    def __rshift__(self, other: Term | int) -> Term:
        return self.apply(Op.SHIFT_RIGHT, other)

    def __invert__(self) -> Term:
        return self.apply(Op.NOT)

    def __lt__(self, other: Term | float) -> Term:
        return self.apply(Op.LESS, other)

    def __gt__(self, other: Term | float) -> Term:
        return self.apply(Op.GREATER, other)

    def __ge__(self, other: Term | float) -> Term:
        return self.apply(Op.GREATER_EQUAL, other)


class Number(Term):
    __slots__ = ("value",)

    def __init__(self, value: float, type: ElementType) -> None:
        super().__init__(Op.NUMBER, type)
        self.value = float(value) if type.is_float else int(value)

    def over(self, args: Iterable[Term]) -> Term:
        return self


class Coordinate(Term):
    """All dependence on the position is in these leaves, so moving data only rewrites them."""

    __slots__ = ("place",)

    def __init__(self, offset: Size, strides: Shape) -> None:
        super().__init__(Op.COORDINATE, i64)
        self.place = Affine(offset, strides)


class Access(Term):
    """An element of a buffer, at a coordinate plus any shift. A guard that is false skips the access.

    - LOAD (coordinate, shift?, guard?) gives the element, or 0 if it is skipped.
    - STORE (coordinate, value, shift?, guard?) writes it.
    - KEPT (coordinate, value) is a value that one pass over the rows stores, and later passes load.
    """

    __slots__ = ("buffer", "place")

    def __init__(self, op: Op, buffer: Buffer, args: Iterable[Term]) -> None:
        super().__init__(op, buffer.type, args)
        coordinate = self.args[0]
        assert isinstance(coordinate, Coordinate)
        self.buffer, self.place = buffer, coordinate.place

    def over(self, args: Iterable[Term]) -> Access:
        return Access(self.op, self.buffer, args)

    @property
    def is_affine(self) -> bool:
        """Whether it has neither a shift nor a guard."""
        return len(self.args) == (1 if self.op is Op.LOAD else 2)


def size_term(size: Size, rank: int) -> Term:
    """The same integer at every position."""
    return Coordinate(size, (0,) * rank)


def position(axis: int, rank: int, offset: Size = 0) -> Term:
    """The position along one axis, plus `offset`."""
    return Coordinate(offset, tuple(int(other == axis) for other in range(rank)))


def _optional(shift: Term | None, guard: Term | None) -> list[Term]:
    return [shift or Number(0, i64), guard] if guard else [shift] if shift else []


def load(buffer: Buffer, at: Term, shift: Term | None = None, guard: Term | None = None) -> Access:
    return Access(Op.LOAD, buffer, [at, *_optional(shift, guard)])


def store(
    buffer: Buffer, at: Term, value: Term, shift: Term | None = None, guard: Term | None = None
) -> Access:
    return Access(Op.STORE, buffer, [at, value, *_optional(shift, guard)])


def ordered(roots: Iterable[Term]) -> list[Term]:
    """The terms within `roots`, each once and after its arguments."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in found:
            for arg in term.args:
                visit(arg)
            found[term] = None

    for root in roots:
        visit(root)
    return list(found)


def loads_in(roots: Iterable[Term]) -> list[Access]:
    return [term for term in ordered(roots) if isinstance(term, Access) and term.op is Op.LOAD]


def places_in(roots: Iterable[Term]) -> list[Affine]:
    return [term.place for term in ordered(roots) if isinstance(term, Coordinate)]


def is_uniform(term: Term, axes: Iterable[int] | None = None) -> bool:
    """Is it the same all along these axes, or else along all?"""
    places = places_in([term])
    if axes is None:
        return all(stride == 0 for place in places for stride in place.strides)
    return all(place.strides[axis] == 0 for axis in axes for place in places)


def reindexed(root: Term, change: Callable[[Affine], Affine]) -> Term:
    twins: dict[Term, Term] = {}
    for term in ordered([root]):
        if isinstance(term, Coordinate):
            twins[term] = Coordinate(*change(term.place))
        else:
            args = tuple([twins[arg] for arg in term.args])
            twins[term] = term if args == term.args else term.over(args)
    return twins[root]
