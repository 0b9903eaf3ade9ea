"""Numbers that blocks of a tensor share, such as scales."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import attrs
import numpy as np

from irc.core.element_type import Array

Shape = tuple[int, ...]


def grid_of(shape: Shape, block: Shape) -> Shape:
    return tuple(-(-size // step) for size, step in zip(shape, block, strict=True))


def common_block(shape: Shape, *blocks: Shape) -> Shape:
    """The largest block that lies within one of each."""
    return tuple(
        math.gcd(*(step for step in steps if step < size)) or size
        for size, *steps in zip(shape, *blocks, strict=True)
    )


@attrs.frozen(eq=False)
class Blocked:
    """One of `numbers` for each `block` of a tensor of `shape`. An axis's last block may be cut short."""

    numbers: Array
    shape: Shape
    block: Shape

    @classmethod
    def broadcast(cls, numbers: Array, shape: Shape) -> Self:
        numbers = numbers.reshape((1,) * (len(shape) - numbers.ndim) + numbers.shape)
        return cls(numbers, shape, grid_of(shape, numbers.shape))

    def refined(self, block: Shape) -> Array:
        """The numbers for smaller blocks."""
        numbers, grid = self.numbers, grid_of(self.shape, block)
        for axis, (coarse, fine) in enumerate(zip(self.block, block, strict=True)):
            if fine < coarse < self.shape[axis]:
                numbers = numbers.take(np.arange(grid[axis]) * fine // coarse, axis)
        return np.broadcast_to(numbers, grid)

    def transposed(self, order: Sequence[int]) -> Self:
        shape, block = (tuple(items[axis] for axis in order) for items in (self.shape, self.block))
        return type(self)(self.numbers.transpose(order), shape, block)

    def cropped(self, shape: Shape) -> Self:
        block = tuple(map(min, self.block, shape))
        return type(self)(self.numbers[tuple(map(slice, grid_of(shape, block)))], shape, block)

    def reshaped(self, shape: Shape) -> Self:
        steps: list[int] = []
        for old, new in _matching_axes(self.shape, shape):
            if len(self.shape[old]) == len(shape[new]) == 1:
                steps += self.block[old]
            else:
                steps += _as_block(_run_length(self.shape[old], self.block[old]), shape[new])
        grid = grid_of(shape, block := tuple(steps))
        if math.prod(grid) == self.numbers.size:
            return type(self)(self.numbers.reshape(grid), shape, block)
        corners = np.ix_(*(range(0, size, step) for size, step in zip(shape, block, strict=True)))
        places = np.unravel_index(np.ravel_multi_index(corners, shape), self.shape)
        cells = tuple(place // step for place, step in zip(places, self.block, strict=True))
        return type(self)(self.numbers[cells], shape, block)


def _matching_axes(old: Shape, new: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements before and after a reshape."""
    i = j = 0
    while i < len(old) or j < len(new):
        if old[i : i + 1] == (1,):
            ends = [i + 1, j]
        elif new[j : j + 1] == (1,):
            ends = [i, j + 1]
        else:
            ends = [i + 1, j + 1]
            while (before := math.prod(old[i : ends[0]])) != (after := math.prod(new[j : ends[1]])):
                ends[after < before] += 1
        yield slice(i, ends[0]), slice(j, ends[1])
        i, j = ends


def _run_length(shape: Shape, block: Shape) -> int:
    """How many neighbours in row-major order always share a block."""
    length = 1
    for size, step in zip(shape[::-1], block[::-1], strict=True):
        length *= math.gcd(size, step)
        if step < size:
            break
    return length


def _as_block(length: int, shape: Shape) -> list[int]:
    """The largest block that lies within a run of that length."""
    block = []
    for size in shape[::-1]:
        block.append(math.gcd(length, size))
        length = length // size if length % size == 0 else 1
    return block[::-1]
