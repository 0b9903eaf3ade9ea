"""The caches of keys and values that attention ops keep: whole or for a window, in floats or in codes."""

from typing import NamedTuple, Self

import numpy as np

from irc import ops
from irc.core.element_type import i8, i32, i64, u8
from irc.core.errors import UnsupportedError, ValidationError
from irc.core.output import Output
from irc.ops.idioms import (
    arange,
    cast,
    chosen,
    length_of,
    reshape,
    scalar,
    size,
    sizes,
    type_of,
    wide,
)

_HEADS, _TOKENS, _DEPTH = 1, 2, 3
_NIBBLE = 16


class Places(NamedTuple):
    """Where the new tokens go. The rows of a prompt are padded at their ends, so they all start at 0."""

    length: Output
    """The most tokens that a row has, with the new ones."""
    totals: Output
    """For each row, with the new tokens."""
    starts: Output
    queries: Output
    """Of [batch, queries]."""

    @classmethod
    def of(cls, query: Output, totals: Output, length: Output, counts: Output | None = None) -> Self:
        """`counts` says how many of each row's new tokens are no padding."""
        count, totals = size(query, _TOKENS), reshape(cast(totals, i64), [-1])
        starts = ops.Maximum(totals - (count if counts is None else cast(counts, i64)), 0).output()
        return cls(scalar(cast(length, i64)), totals, starts, starts[:, None] + arange(count))

    def cached(self, past: Output | None, new: Output) -> Output:
        return new if past is None else ops.UpdateCache(past, new, self.starts, self.length).output()

    def distances(self, key: Output) -> Output:
        """How far each key lies before each query, as [batch, 1, queries, keys]."""
        return ops.Unsqueeze(self.queries, [1, 3]) - arange(size(key, _TOKENS))


class Window(NamedTuple):
    """A cache of fixed capacity. When it is full, it forgets all but the tokens that the window needs.

    onnxruntime refuses one that is smaller than the window. Here it grows, so that it can start empty.
    """

    places: Places
    """Counted from the oldest token that a row holds before the call."""
    capacity: Output
    forgotten: Output
    """For each row, in this call."""

    @classmethod
    def of(cls, places: Places, past: Output | None, width: int) -> Self:
        if past is None or width < 1:
            raise ValidationError("sliding_window_cache needs a past and a local_window_size")
        capacity = ops.Maximum(size(past, _TOKENS), width).output()
        step = capacity - (width - 1)

        def oldest(totals: Output) -> Output:
            return ops.Maximum(totals - width, 0) // step * step

        before, length = oldest(places.starts), capacity + size(places.queries, 1)
        own = Places(length, places.totals - before, places.starts - before, places.queries - before[:, None])
        return cls(own, capacity, oldest(places.totals) - before)

    def kept(self, whole: Output) -> Output:
        """The cache after the call, from one that has room for all the new tokens."""
        rows = self.forgotten[:, None] + arange(self.capacity)
        return ops.Gather(whole, ops.Minimum(rows, self.places.length - 1), _TOKENS, batch_dims=1).output()


class Coding(NamedTuple):
    """How a cache holds its numbers: as they are, as i8, or as two of -8..7 in a byte, each plus 8."""

    scale: Output | None = None
    bits: int = 8

    @classmethod
    def of(cls, mode: str, scale: Output | None, bits: int, past: Output | None, new: Output) -> Self:
        if not chosen("quant_type", mode.upper(), {"NONE": False, "PER_TENSOR": True, "PER_CHANNEL": True}):
            return cls()
        if scale is None or past is None or (bits, type_of(past)) not in ((8, i8), (4, u8)):
            raise UnsupportedError("a quantized cache needs a scale, and integers of 4 or 8 bits")
        is_single = scale.partial_shape.size == 1
        return cls(scalar(scale) if is_single else reshape(scale, [length_of(new, _HEADS), 1, -1]), bits)

    def encoded(self, new: Output) -> Output:
        if self.scale is None:
            return new
        middle = 1 << self.bits - 1
        levels = ops.Clamp(ops.Round(wide(new) / self.scale), -middle, middle - 1).output()
        if self.bits == 8:
            return cast(levels, i8)
        codes = levels + middle
        return cast(codes[..., 0::2] + _NIBBLE * codes[..., 1::2], u8)

    def decoded(self, cache: Output) -> Output:
        """In wide floats."""
        if self.scale is None:
            return wide(cache)
        if self.bits == 4:
            pairs = cast(cache, i32)[..., None] // np.array([1, _NIBBLE], np.int32) % _NIBBLE
            cache = reshape(pairs - _NIBBLE // 2, sizes(cache, 0, _DEPTH), 2 * sizes(cache, _DEPTH))
        return cast(cache, type_of(self.scale)) * self.scale
