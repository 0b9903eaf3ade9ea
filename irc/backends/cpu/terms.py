"""Terms: how one element of a tensor is computed from its position."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from irc.backends.cpu.native import Arena
from irc.backends.cpu.sizes import Shape, Size, product
from irc.core.element_type import Array, ElementType, boolean, i64


@dataclass(eq=False)
class Buffer:
    """Dense memory: a constant, a part of the arena or, if Python sees it, a numpy array."""

    type: ElementType
    shape: Shape
    constant: Array | None = None
    pack: Callable[[Array, Arena], Array] | None = None
    """Rearranges the constant for a kernel, into memory from the arena."""
    slot: int | None = None
    """For a numpy array, where a run keeps it in its frame. Its actual shape is in the next slot."""
    origin: str = ""
    """For an array that Python makes, what it is. Its `shape` is then a claim to be checked."""
    has_rank: bool = True

    @property
    def bytes(self) -> Size:
        return product(self.shape) * self.type.dtype.itemsize


class Affine(NamedTuple):
    """`offset + sum(position[axis] * strides[axis])`."""

    offset: Size
    strides: Shape


class Term:
    """An immutable operation on `args`. Beside arithmetic there are these:

    - "index": the Affine in `detail`. All dependence on the position is in these leaves, so moving
      data only rewrites them.
    - "number": the number in `detail`.
    - "load" (index, shift?, guard?): an element of the Buffer in `detail`; 0 where the guard is false.
    - "store" (index, value, shift?): writes an element of the Buffer in `detail`.
    - "checked" (position, size): the position counted from the front, or a failure.
    - "sum", "product", "greatest", "least" (value): a reduction over the rows of the loop.
    - "kept" (index, value): a value that one pass over the rows stores, and later passes load.
    """

    __slots__ = ("args", "detail", "op", "type", "weight")

    def __init__(self, op: str, type: ElementType, args: Iterable[Term] = (), detail: Any = None) -> None:
        self.op, self.type, self.args, self.detail = op, type, tuple(args), detail
        self.weight: int = 1 + sum([arg.weight for arg in set(self.args)])
        """At least the number of terms within."""

    def apply(self, op: str, *others: Term | float, detail: Any = None) -> Term:
        """An operation whose operands and result have this term's type."""
        args = [other if isinstance(other, Term) else number(other, self.type) for other in others]
        return Term(op, boolean if op in COMPARISONS else self.type, [self, *args], detail)

    def to(self, type: ElementType) -> Term:
        return self if type is self.type else Term("convert", type, [self])

    def where(self, chosen: Term, other: Term | float) -> Term:
        """`chosen` where this boolean holds, and `other` elsewhere."""
        other = other if isinstance(other, Term) else number(other, chosen.type)
        return Term("select", chosen.type, [self, chosen, other])

    def clamped(self, low: Term | float, high: Term | float) -> Term:
        return self.apply("maximum", low).apply("minimum", high)

    def __add__(self, other: Term | float) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("subtract", other)

    def __mul__(self, other: Term | float) -> Term:
        return self.apply("multiply", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("divide", other)

    def __neg__(self) -> Term:
        return self.apply("negative")

    def __and__(self, other: Term) -> Term:
        return self.apply("and", other)

    def __lt__(self, other: Term | float) -> Term:
        return self.apply("less", other)

    def __gt__(self, other: Term | float) -> Term:
        return self.apply("greater", other)

    def __ge__(self, other: Term | float) -> Term:
        return self.apply("greater_equal", other)


COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
REDUCTIONS = ("sum", "product", "greatest", "least")
POLYNOMIALS = ("exp", "log", "erf", "tanh", "sigmoid", "gelu", "sin", "cos")
DIVISIONS = ("divide", "floor_divide", "mod", "floor_mod")
LIBRARY_CALLS = (
    "pow",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
)
COSTLY = frozenset([*POLYNOMIALS, *DIVISIONS, *LIBRARY_CALLS, "sqrt"])


def number(value: float, type: ElementType) -> Term:
    """The value is kept as text, which tells 0.0 from -0.0 and equals itself when NaN."""
    return Term("number", type, detail=repr(float(value) if type.is_float else int(value)))


def index(offset: Size, strides: Shape) -> Term:
    return Term("index", i64, detail=Affine(offset, strides))


def size_term(size: Size, rank: int) -> Term:
    """The same integer at every position."""
    return index(size, (0,) * rank)


def position(axis: int, rank: int, offset: Size = 0) -> Term:
    """The position along one axis, plus `offset`."""
    return index(offset, tuple(int(other == axis) for other in range(rank)))


def load(buffer: Buffer, at: Term, shift: Term | None = None, guard: Term | None = None) -> Term:
    if guard is not None:
        return Term("load", buffer.type, [at, shift or number(0, i64), guard], buffer)
    return Term("load", buffer.type, [at] if shift is None else [at, shift], buffer)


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


def rewritten(root: Term, change: Callable[[Term], Term]) -> Term:
    """`root` with `change` applied to each term, innermost first."""
    twins: dict[Term, Term] = {}
    for term in ordered([root]):
        args = tuple([twins[arg] for arg in term.args])
        twins[term] = change(term if args == term.args else Term(term.op, term.type, args, term.detail))
    return twins[root]


def reindexed(root: Term, change: Callable[[Affine], Affine]) -> Term:
    return rewritten(root, lambda term: index(*change(term.detail)) if term.op == "index" else term)
