"""Partial shapes, whose rank and sizes may be unknown, and their spelling."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, SupportsIndex, overload

from irc.core import symint
from irc.core.errors import IrcError
from irc.core.expression import Symbol, is_placeholder
from irc.core.limits import MAX_RANK
from irc.core.symint import UNKNOWN_SIZE, Dimension, sym

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_ITEM = re.compile(rf'(?:{_QUOTED}|[^,"])+')
_RANGE = re.compile(r"(\d*)\s*\.\.\s*(\d*)|(\d+)", re.ASCII)
_NAMED = re.compile(rf'({_QUOTED}|[^\W\d][^:="]*?|[?*]+)\s*(?:[:=]\s*(.*))?', re.DOTALL)
_NOT_IN_NAMES = re.compile(r"[<>;!]|\.\.")  # Without quotes, these are a range or a list that is misspelt.

DimensionLike = Dimension | SupportsIndex | str | None


def dimension(spec: DimensionLike) -> Dimension:
    """A size from `3`, `None`, `-1`, `"?"`, `"1..8"`, `"2.."`, `"seq"` or `"seq:1..512"`."""
    if isinstance(spec, Dimension):
        return spec
    if isinstance(spec, str):
        return _parse_dimension(spec.strip())
    if spec is None or spec == -1:
        return UNKNOWN_SIZE
    if not hasattr(spec, "__index__") or sym(spec).min < 0:
        raise IrcError(f"{spec!r} is not a size")
    return sym(spec)


def _parse_dimension(text: str) -> Dimension:
    name, bounds = "", text
    if named := _NAMED.fullmatch(text):
        name, bounds = named[1], named[2] or "?"
    is_quoted = name.startswith('"')
    if not is_quoted and is_placeholder(name):
        name = ""
    found = _RANGE.fullmatch(".." if bounds in ("?", "-1") else bounds)
    try:
        name = json.loads(name) if is_quoted else name
    except ValueError:
        found = None
    if not found or len(bounds) > 50 or (not is_quoted and _NOT_IN_NAMES.search(name)):
        raise IrcError(f"{text!r} is not a size; write it like 3, ?, 1..8, seq or seq:1..512")
    low, high = (found[3], found[3]) if found[3] else found.group(1, 2)
    size = Dimension(int(low or 0), int(high) if high else math.inf)
    return Dimension.symbol(name, size.min, size.max) if name else size


def _parse(text: str) -> list[str] | None:
    inside = text.strip()
    if inside[:1] + inside[-1:] in ("[]", "()"):
        inside = inside[1:-1].strip()
    if inside == "...":
        return None
    items = _ITEM.findall(inside)
    if ",".join(items) != inside.removesuffix(","):
        raise IrcError(f"{text!r} is not a shape; write it like [batch:1..8, 3, ?]")
    return items


class PartialShape:
    """An immutable list of dimensions, or a shape of unknown rank.

    Make one from text such as `"[batch:1..8, 3, ?]"`, from a list of sizes, or, for an unknown
    rank, from `None` or `"[...]"`.
    """

    __slots__ = ("_dims", "_hash", "_numbers", "is_named", "is_static", "rank")
    _dims: tuple[Dimension, ...]
    _hash: int | None
    _numbers: tuple[int, ...] | None
    rank: int | None

    def __init__(self, spec: ShapeLike = None) -> None:
        if isinstance(spec, PartialShape):
            spec = None if spec.rank is None else spec._dims
        elif isinstance(spec, str):
            spec = _parse(spec)
        self._dims = (
            () if spec is None else tuple([n if type(n) is Dimension else dimension(n) for n in spec])
        )
        self.rank = None if spec is None else len(self._dims)
        self._hash = self._numbers = None
        self.is_static = spec is not None
        self.is_named = True
        """Whether each size has an expression and cannot be negative, as in the type of a value."""
        for size in self._dims:
            if not size.is_static:
                self.is_static = False
            if size.expression is None or size.min < 0:
                self.is_named = False
        if len(self._dims) > MAX_RANK:
            raise IrcError(f"a rank of {self.rank} is past the limit of {MAX_RANK}")

    @staticmethod
    def of_rank(rank: int | None) -> PartialShape:
        """A shape of which at most the rank is known."""
        return PartialShape(None if rank is None else [UNKNOWN_SIZE] * min(rank, MAX_RANK + 1))

    @property
    def dims(self) -> tuple[Dimension, ...]:
        if self.rank is None:
            raise IrcError("the shape's rank is unknown")
        return self._dims

    def to_shape(self) -> tuple[int, ...]:
        if not self.is_static:
            raise IrcError(f"the shape {self} is not static")
        if self._numbers is None:
            self._numbers = tuple([int(size.min) for size in self._dims])
        return self._numbers

    @property
    def size(self) -> Dimension:
        """The number of elements."""
        return UNKNOWN_SIZE if self.rank is None else symint.product(self._dims)

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(size.symbols for size in self._dims))

    def compatible(self, other: ShapeLike) -> bool:
        """Could one tensor have both shapes?"""
        return self == other or self.merge(other) is not None

    def same_as(self, other: ShapeLike) -> bool:
        """Are the two shapes provably equal?"""
        other = as_shape(other)
        if self.rank is None or self.rank != other.rank:
            return False
        return all(map(Dimension.same_as, self._dims, other._dims))

    def refines(self, other: ShapeLike) -> bool:
        """Does every tensor of this shape also fit the rank and the ranges of `other`?"""
        other = as_shape(other)
        if other.rank is None or self.rank != other.rank:
            return other.rank is None
        return all(b.min <= a.min and a.max <= b.max for a, b in zip(self, other, strict=True))

    def merge(self, other: ShapeLike) -> PartialShape | None:
        """What is known of a tensor that has both shapes; None when none can."""
        other = as_shape(other)
        if self.rank is None or other.rank is None:
            return other if self.rank is None else self
        return _whole(map(Dimension.merge, self, other)) if self.rank == other.rank else None

    def broadcast_merge(self, other: ShapeLike) -> PartialShape | None:
        """The shape that the two broadcast to, as in numpy; None when they cannot."""
        other = as_shape(other)
        if self.rank is None or other.rank is None:
            return PartialShape()
        if self is other or not other.rank or self._dims[-other.rank :] == other._dims:
            return self
        rank = max(self.rank, other.rank)
        return _broadcast(self.padded(rank), other.padded(rank))

    def hull(self, other: PartialShape) -> PartialShape:
        """What is known of a tensor that has one of the two shapes."""
        if self.rank is None or self.rank != other.rank:
            return PartialShape()
        return PartialShape(map(symint.hull, zip(self, other, strict=True)))

    def padded(self, rank: int) -> tuple[Dimension, ...]:
        """The dimensions, with ones in front up to `rank`."""
        return (sym(1),) * (rank - len(self)) + self._dims

    def replaced(self, axis: int, size: DimensionLike) -> PartialShape:
        """This shape with another size along `axis`."""
        if self.rank is None:
            return self
        dims = list(self._dims)
        dims[axis] = dimension(size)
        return PartialShape(dims)

    @overload
    def __getitem__(self, index: int) -> Dimension: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Dimension, ...]: ...
    def __getitem__(self, index: int | slice) -> Dimension | tuple[Dimension, ...]:
        """A dimension or a tuple of them. Any one axis of an unknown rank has an unknown size."""
        if self.rank is None and not isinstance(index, slice):
            return UNKNOWN_SIZE
        return self.dims[index]

    def __iter__(self) -> Iterator[Dimension]:
        return iter(self.dims)

    def __len__(self) -> int:
        return len(self.dims)

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        if isinstance(other, PartialShape):
            return self is other or (self.rank == other.rank and self._dims == other._dims)
        return isinstance(other, Sequence) and self.rank is not None and self._dims == tuple(other)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(self._dims)
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        return PartialShape, (None if self.rank is None else self._dims,)

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """The first release pickled the slots that it had."""
        slots = state[1]
        PartialShape.__init__(self, None if slots["rank"] is None else slots["_dims"])

    def __repr__(self) -> str:
        return "[...]" if self.rank is None else f"[{', '.join(map(repr, self._dims))}]"


ShapeLike = PartialShape | str | Iterable[DimensionLike] | None


def as_shape(spec: ShapeLike) -> PartialShape:
    return spec if isinstance(spec, PartialShape) else PartialShape(spec)


@lru_cache(maxsize=1 << 12)
def _broadcast(a: tuple[Dimension, ...], b: tuple[Dimension, ...]) -> PartialShape | None:
    return _whole(map(symint.broadcast, a, b))


def _whole(sizes: Iterable[Dimension | None]) -> PartialShape | None:
    found = list(sizes)
    return None if any(size is None for size in found) else PartialShape(found)
