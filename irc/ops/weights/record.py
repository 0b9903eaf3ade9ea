"""What a backend needs to know of quantized weights."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Literal, Self

import attrs
import numpy as np
import xxhash

from irc.core.element_type import Array, ElementType
from irc.ops.weights.blocks import Blocked, common_block
from irc.ops.weights.codes import Codes

Rounding = Literal["never", "allowed", "default"]


@attrs.frozen(eq=False, slots=False)
class QuantizedWeights:
    """A constant tensor whose elements are `(table[code] - zero_point) * scale`, each part being optional.

    `scales` and `zero_points` have the rank of `shape`. Along `axis` they have a number for each
    `block_size` elements, the last block maybe being short. Along any other axis they have one for
    each element, or one for all. Both have the same shape, and may be broadcast views.
    """

    view: Codes
    table: Array | None = None
    """The f32 value of each code, for NF4 and for floats of up to 8 bits."""
    shifts: Blocked | None = None
    factors: Blocked | None = None
    rounding: Rounding = "never"
    """May a product with these weights round its other operand to 8 bits? Either the file has "allowed"
    that, or it is silent and onnxruntime does so by "default"."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def code_type(self) -> ElementType:
        return self.view.kind

    @property
    def bits(self) -> int:
        return self.code_type.bitwidth

    @cached_property
    def _shared(self) -> tuple[int, ...]:
        """The largest block with one scale and one zero point."""
        parts = (part.block for part in (self.shifts, self.factors) if part is not None)
        return common_block(self.shape, self.shape, *parts)

    @cached_property
    def axis(self) -> int:
        """The last axis that has blocks, or else the last along which scales do not vary."""
        ranks = [(1 < step < size, step > 1) for size, step in zip(self.shape, self._shared, strict=True)]
        return max(reversed(range(len(ranks))), key=ranks.__getitem__)

    @property
    def block_size(self) -> int:
        return self._shared[self.axis]

    @cached_property
    def _block(self) -> tuple[int, ...]:
        steps = enumerate(zip(self.shape, self._shared, strict=True))
        return tuple(step if axis == self.axis or step == size else 1 for axis, (size, step) in steps)

    @cached_property
    def scales(self) -> Array | None:
        """In the file's type."""
        return None if self.factors is None else self.factors.refined(self._block)

    @cached_property
    def zero_points(self) -> Array | None:
        """Integers or floats, as in the file. None stands for zeros."""
        return None if self.shifts is None else self.shifts.refined(self._block)

    @cached_property
    def identity(self) -> Hashable:
        """Equal where two records read the same memory alike, as long as that memory lives."""
        arrays = self.table, self.scales, self.zero_points
        contents = (
            None if a is None else (a.dtype, a.shape, xxhash.xxh3_128_digest(a.tobytes())) for a in arrays
        )
        return self.view.place, self._block, *contents

    def codes(self, start: int = 0, stop: int | None = None) -> Array:
        """The codes of `weights[start:stop]`, of which no others are read. It may be a view, in any order.

        They are i8 for signed integers, u8 for other codes, and as stored if they have 16 bits.
        """
        rows = range(self.shape[0])[start:stop]
        return self.view.rows(rows.start, rows.start + len(rows))

    def values(self, start: int = 0, stop: int | None = None) -> Array:
        """`weights[start:stop]` in f32."""
        codes = self.codes(start, stop)
        found = codes.astype(np.float32) if self.table is None else self.table[codes]
        places = [np.arange(self.shape[0])[start:stop], *map(np.arange, self.shape[1:])]
        cells = [place // step for place, step in zip(places, self._block, strict=True)]

        def spread(numbers: Array) -> Array:
            numbers = numbers[cells[0]].astype(np.float32)
            return numbers.take(cells[self.axis], self.axis) if self.axis else numbers

        if self.zero_points is not None:
            found -= spread(self.zero_points)
        return found if self.scales is None else found * spread(self.scales)

    def transposed(self, order: Sequence[int] = (1, 0)) -> Self:
        return self._moved(self.view.transposed(order), lambda part: part.transposed(order))

    def reshaped(self, shape: Sequence[int]) -> Self | None:
        """None where the codes would have to be copied."""
        view = self.view.reshaped(tuple(shape))
        return None if view is None else self._moved(view, lambda part: part.reshaped(tuple(shape)))

    def cropped(self, shape: tuple[int, ...]) -> Self:
        """The first elements along each axis."""
        return self._moved(attrs.evolve(self.view, shape=shape), lambda part: part.cropped(shape))

    def _moved(self, view: Codes, move: Callable[[Blocked], Blocked]) -> Self:
        shifts, factors = (part and move(part) for part in (self.shifts, self.factors))
        return attrs.evolve(self, view=view, shifts=shifts, factors=factors)
