"""Tensors that are not computed yet, and the data movement that only changes how they are indexed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from irc.backends.cpu.program.buffers import Address, Buffer
from irc.backends.cpu.program.sizes import Shape, Size, nominal, quotient
from irc.backends.cpu.program.terms import (
    Access,
    Affine,
    Coordinate,
    Op,
    Term,
    load,
    loads_in,
    places_in,
    reindexed,
)
from irc.core.element_type import ElementType

Order = Sequence[int]
"""Axes from the outermost in memory to the innermost."""


class Tensor(NamedTuple):
    """A shape, and the term that gives the element at each position. A plain load is a view."""

    shape: Shape
    term: Term

    @staticmethod
    def dense(buffer: Buffer, shape: Shape, order: Order | None = None) -> Tensor:
        return Tensor(shape, load(buffer, Coordinate(0, dense_strides(shape, order))))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> ElementType:
        return self.term.type

    @property
    def is_view(self) -> bool:
        return self.term.op is Op.LOAD and len(self.term.args) == 1

    @property
    def access(self) -> Access:
        assert isinstance(self.term, Access)
        return self.term

    @property
    def buffer(self) -> Buffer:
        return self.access.buffer

    @property
    def place(self) -> Affine:
        """Where a view's elements lie in its buffer."""
        return self.access.place

    @property
    def start(self) -> Address:
        return Address(self.buffer, self.place.offset)

    @property
    def strides(self) -> Shape:
        return self.place.strides

    def is_contiguous_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def holding(self, term: Term) -> Tensor:
        return Tensor(self.shape, term)

    def moved(self, shape: Sequence[Size], change: Callable[[Affine], Affine]) -> Tensor:
        def normal(place: Affine) -> Affine:
            offset, strides = change(place)
            return Affine(offset, tuple([0 if n == 1 else s for n, s in zip(shape, strides, strict=True)]))

        return Tensor(tuple(shape), reindexed(self.term, normal))

    def arranged(self, shape: Sequence[Size], axes: Sequence[int | None]) -> Tensor:
        """Axis i of the result is `axes[i]` of this tensor or, for None, repeats it. Others stay at 0."""
        return self.moved(
            shape, lambda at: Affine(at.offset, tuple(0 if a is None else at.strides[a] for a in axes))
        )

    def spread(self, shape: Sequence[Size], axis: int) -> Tensor:
        """This vector along one axis of `shape`, repeated along the others."""
        return self.arranged(shape, [0 if other == axis else None for other in range(len(shape))])

    def transposed(self, order: Order) -> Tensor:
        return self.arranged([self.shape[axis] for axis in order], order)

    def with_rank(self, rank: int) -> Tensor:
        """With axes of size 1 in front."""
        extra = rank - self.rank
        return self.arranged((1,) * extra + self.shape, [*[None] * extra, *range(self.rank)])

    def sliced(self, axis: int, start: Size, length: Size, step: Size = 1) -> Tensor:
        def change(at: Affine) -> Affine:
            stride = at.strides[axis]
            return Affine(at.offset + start * stride, replaced(at.strides, axis, stride * step))

        return self.moved(replaced(self.shape, axis, length), change)

    def reshaped(self, shape: Shape) -> Tensor | None:
        """The same elements in a shape of the same size, if strides can express that."""
        if shape == self.shape:
            return self
        places = places_in([self.term])
        strides = {at: found for at in places if (found := _restrided(self.shape, at, shape)) is not None}
        if any(at not in strides for at in places):
            return None
        return self.moved(shape, lambda at: Affine(at.offset, strides[at]))

    def varying_axes(self) -> int:
        """Along how many axes its elements may differ."""
        return sum(_varies(self.term, self.rank))

    def order_for(self, shape: Shape) -> list[int]:
        """The order nearest to the natural one in which it can be stored, and then take that shape."""
        ends, groups = set(accumulate(shape, mul)), list[list[int]]([[]])
        for axis, before in enumerate(accumulate(self.shape, mul)):
            groups[-1].append(axis)
            groups += [[]] if before in ends else []
        natural = self.natural_order()
        moving = [axis for axis in natural if self.shape[axis] != 1]
        groups.sort(key=lambda group: max((moving.index(a) for a in group if a in moving), default=-1))
        return [axis for group in groups for axis in group]

    def natural_order(self) -> list[int]:
        """The order in which the operand that varies along most axes lies in memory."""
        loads = [_reach(term.args[:2], self.rank) for term in loads_in([self.term])]
        orders = [(sum(map(bool, steps)), _order_of(steps)) for steps in loads]
        plain = list(range(self.rank))
        # In a tie a permuted operand wins, because some kernel has chosen its layout.
        return max(orders, key=lambda row: (row[0], row[1] != plain), default=(0, plain))[1]


def replaced(sizes: Shape, axis: int, size: Size) -> Shape:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def dense_strides(shape: Shape, order: Order | None = None) -> Shape:
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = 0 if shape[axis] == 1 else step
        step = step * shape[axis]
    return tuple(strides)


def _restrided(old: Shape, place: Affine, new: Shape) -> Shape | None:
    runs: list[tuple[Size, Size]] = []  # Sizes and strides, outermost first.
    for size, stride in zip(old, place.strides, strict=True):
        if runs and runs[-1][1] == size * stride:
            runs[-1] = runs[-1][0] * size, stride
        elif size != 1:
            runs.append((size, stride))
    left, stride = runs.pop() if runs else (1, 0)
    strides: list[Size] = []
    for size in reversed(new):
        if left == 1 and runs:
            left, stride = runs.pop()
        strides.append(stride)
        stride = stride * size
        if runs:  # The outermost run takes whatever remains, as the sizes are known to agree.
            rest = quotient(left, size)
            if rest is None:
                return None
            left = rest
    return None if runs else tuple(reversed(strides))


def _reach(terms: Sequence[Term], rank: int) -> list[int]:
    """About how far an address moves for one step along each axis."""
    steps = [0] * rank
    for term in terms:
        if isinstance(term, Coordinate):
            own = [abs(nominal(stride)) for stride in term.place.strides]
        elif term.op is Op.MULTIPLY and isinstance(factor := term.args[1], Coordinate):
            own = [bool(step) * abs(nominal(factor.place.offset)) for step in _varies(term, rank)]
        else:
            own = _reach(term.args, rank) if term.op is Op.ADD else _varies(term, rank)
        steps = list(map(max, steps, own))
    return steps


def _varies(root: Term, rank: int) -> list[int]:
    places = places_in([root])
    return [int(any(at.strides[axis] != 0 for at in places)) for axis in range(rank)]


def _order_of(steps: Sequence[int]) -> list[int]:
    """Sort the axes that move the address; the others keep their places."""
    moving = iter(sorted((axis for axis, step in enumerate(steps) if step), key=lambda axis: -steps[axis]))
    return [next(moving) if step else axis for axis, step in enumerate(steps)]
