"""What decoders have around their attention: rotary embeddings, and a cache of keys or values."""

import numpy as np

from irc.core import symint
from irc.core.element_type import FLOAT, INTEGER, Array, i64
from irc.core.fields import Aux, In
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.symint import INT64_MAX, UNKNOWN_SIZE
from irc.ops.nn.layer import Layer, converted, need_scalars, size_of, widened
from irc.ops.tensor import (
    Concat,
    Gather,
    Maximum,
    Range,
    Reshape,
    Select,
    ShapeOf,
    Slice,
    Split,
    Squeeze,
    Unsqueeze,
)

_TOKENS = 2


@op("RotaryEmbedding")
class RotaryEmbedding(Layer):
    """`data` with pairs of elements of its last axis turned by angles, of which `cos` and `sin` are given.

    Their last axis has an element for each pair, and their others broadcast to those of `data`.
    Elements after the pairs stay. A pair is two neighbours if `interleaved`, else one of each half.
    """

    cos: In
    sin: In
    interleaved: bool = False
    in_opsets = False

    def validate_and_infer_types(self) -> None:
        kind, shape = self.common_type(*self.inputs, kinds=FLOAT), self.need_rank(1)
        angles = self.equal_shape(self.cos.partial_shape, self.sin.partial_shape)
        self.check(angles.rank != 0, "the angles need an axis for the pairs")
        self.check(2 * angles[-1].min <= shape[-1].max, "there are more angles than pairs")
        if shape.rank is not None:
            self.need_stretch(self.cos, shape.replaced(shape.rank - 1, angles[-1]))
        self.set_output_type(0, kind, shape)

    def compute(self, data: Array, cos: Array, sin: Array) -> Array:
        pairs, turned = cos.shape[-1], data.copy()
        step, apart = (2, 1) if self.interleaved else (1, pairs)
        real, imaginary = (np.s_[..., first : first + step * pairs : step] for first in (0, apart))
        turned[real] = cos * data[real] - sin * data[imaginary]
        turned[imaginary] = sin * data[real] + cos * data[imaginary]
        return turned

    def decompose(self) -> Output:
        x, cos, sin = map(widened, self.inputs)
        is_whole = x.partial_shape[-1].same_as(2 * cos.partial_shape[-1])
        depth = Unsqueeze(2 * size_of(cos, -1), [0])
        turning = x if is_whole else Slice(x, [0], depth, [1], [-1]).output()
        if self.interleaved:
            halves = [Slice(turning, [first], [INT64_MAX], [2], [-1]) for first in (0, 1)]
            real, imaginary = (half.output() for half in halves)
        else:
            real, imaginary = Split(turning, -1, 2).outputs
        parts = [cos * real - sin * imaginary, sin * real + cos * imaginary]
        if self.interleaved:
            parts = [Reshape(Concat([part[..., None] for part in parts], -1), ShapeOf(turning)).output()]
        if not is_whole:
            parts.append(Slice(x, depth, [INT64_MAX], [1], [-1]).output())
        return converted(parts[0] if len(parts) == 1 else Concat(parts, -1), self.data.element_type)


@op("UpdateCache")
class UpdateCache(Node):
    """For each row of the batch: its first `starts[row]` tokens of `past`, then those of `new`, then zeros.

    The axes are batch, heads, tokens and depth. The result has `length` tokens, or as many as `past` if
    that has more. Where no row is padded, this is a Concat of the two.
    """

    past: In
    new: In
    starts: Aux
    length: Aux
    in_opsets, widens_floats = False, False

    def validate_and_infer_types(self) -> None:
        past, new = self.ranked(self.past, 4), self.ranked(self.new, 4)
        self.common_type(self.starts, self.length, kinds=INTEGER)
        need_scalars(self, self.length)
        self.equal_size(self.ranked(self.starts, 1)[0], new[0], "the sizes of the batch")
        [length] = self.integers(self.length) or [UNKNOWN_SIZE]
        shape = self.equal_shape(new.replaced(_TOKENS, past[_TOKENS]), past)
        tokens = symint.maximum(length, past[_TOKENS])
        self.set_output_type(0, self.common_type(self.past, self.new), shape.replaced(_TOKENS, tokens))

    def compute(self, past: Array, new: Array, starts: Array, length: Array) -> Array:
        batch, heads, tokens, depth = past.shape
        cache = np.zeros((batch, heads, max(length.item(), tokens), depth), past.dtype)
        for row, start in zip(range(batch), starts.tolist(), strict=True):
            if not 0 <= start <= min(tokens, cache.shape[_TOKENS] - new.shape[_TOKENS]):
                raise IndexError(f"row {row} of the cache cannot go on at token {start}")
            cache[row, :, :start] = past[row, :, :start]
            cache[row, :, start : start + new.shape[_TOKENS]] = new[row]
        return cache

    def decompose(self) -> Node:
        old, added = size_of(self.past, _TOKENS), size_of(self.new, _TOKENS)
        length = converted(Squeeze(self.length) if self.length.rank != 0 else self.length, i64)
        places = Range(0, Maximum(length, old), 1, i64).output()
        in_new = places - Unsqueeze(converted(self.starts, i64), [1])
        is_filled = in_new < added
        sources = Select(in_new < 0, places, Select(is_filled, in_new + old, 0))
        moved = Gather(Concat([self.past, self.new], _TOKENS), sources, _TOKENS, batch_dims=1)
        return Select(Unsqueeze(is_filled, [1, 3]), moved, 0)
