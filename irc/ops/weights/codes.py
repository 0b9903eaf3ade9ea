"""A strided view of stored codes, which unlike numpy's can address parts of bytes."""

from collections.abc import Hashable, Sequence
from typing import Self

import attrs
import numpy as np
from numpy.lib.stride_tricks import as_strided

from irc.core.element_type import Array, ElementType
from irc.reference import packing


@attrs.frozen(eq=False)
class Codes:
    stored: Array = attrs.field(repr=False)
    """It starts at the first code. Flat bytes if `per_item` is above 1."""
    kind: ElementType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In codes."""
    per_item: int = 1
    high_first: bool = False

    @classmethod
    def of_array(cls, array: Array) -> Self:
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return cls(array, ElementType.of(array.dtype), array.shape, strides)

    @classmethod
    def of_bytes(cls, stored: Array, kind: ElementType, shape: tuple[int, ...], high_first: bool) -> Self:
        strides = tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))
        return cls(np.ascontiguousarray(stored), kind, shape, strides, 8 // kind.bitwidth, high_first)

    def transposed(self, order: Sequence[int]) -> Self:
        shape, strides = (tuple(items[axis] for axis in order) for items in (self.shape, self.strides))
        return attrs.evolve(self, shape=shape, strides=strides)

    def reshaped(self, shape: tuple[int, ...]) -> Self | None:
        """None where no strides describe the result."""
        stand_in = as_strided(np.empty(1, np.uint8), self.shape, self.strides)  # It is never read.
        try:
            return attrs.evolve(self, shape=shape, strides=stand_in.reshape(shape, copy=False).strides)
        except ValueError:
            return None

    @property
    def place(self) -> Hashable:
        """Equal for views of the same codes in the same arrangement."""
        steps = tuple(stride * (size > 1) for size, stride in zip(self.shape, self.strides, strict=True))
        return self.stored.ctypes.data, self.kind, self.per_item, self.high_first, self.shape, steps

    def items(self) -> Array:
        """The codes as a view, where each has an item of its own."""
        steps = [stride * self.stored.itemsize for stride in self.strides]
        unsigned = self.stored.view(f"u{self.stored.itemsize}")
        return as_strided(unsigned, self.shape, steps, writeable=False).view(self.stored.dtype)

    def rows(self, start: int, stop: int) -> Array:
        """A range of the first axis. Codes of under 16 bits come as i8 if signed integers, else as u8."""
        bits = self.kind.bitwidth
        if self.per_item > 1:
            found = self._unpacked(start, stop)
        else:
            found = self.items().view(f"u{self.stored.itemsize}")[start:stop]
        if bits > 8:
            return found.view(self.kind.dtype)
        if self.kind.kind == "signed":
            return found.view(np.int8) if bits == 8 else (found * (1 << 8 - bits)).view(np.int8) >> 8 - bits
        return found if bits == 8 or self.per_item > 1 else found & (1 << bits) - 1

    def _unpacked(self, start: int, stop: int) -> Array:
        bits, count = self.kind.bitwidth, self.per_item
        ranges = [range(start, stop), *map(range, self.shape[1:])]
        ragged = [a for a, stride in enumerate(self.strides) if stride % count and self.shape[a] > 1]
        if len(ragged) != 1 or self.strides[inner := ragged[0]] != 1:  # Rows start within bytes.
            places = sum(at * step for at, step in zip(np.ix_(*ranges), self.strides, strict=True))
            field = count - 1 - places % count if self.high_first else places % count
            return (self.stored[places // count] >> field * bits).astype(np.uint8) & (1 << bits) - 1
        sizes, steps = list(self.shape), [stride // count for stride in self.strides]
        sizes[inner], steps[inner] = -(-sizes[inner] // count), 1
        wanted = ranges[inner]
        ranges[inner] = range(wanted.start // count, -(-wanted.stop // count))
        stored = as_strided(self.stored, sizes, steps)[ranges[0].start : ranges[0].stop]
        fields = packing.unpack(np.moveaxis(stored, inner, -1), bits, self.high_first)
        return np.moveaxis(fields[..., wanted.start % count :][..., : len(wanted)], -1, inner)
