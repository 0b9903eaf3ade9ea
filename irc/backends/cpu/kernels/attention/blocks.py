"""Attention for a block of queries, with one in each lane.

Both products are transposed: their left sides are the keys and the values, which need no packing, and softmax
needs no sum across lanes.
"""

import math

from irc.backends.cpu.codegen import Pointer, Value, f32, i1, i32, vector_math
from irc.backends.cpu.kernels.attention.heads import Head, Sight, base_of
from irc.backends.cpu.kernels.epilogue import LINE
from irc.backends.cpu.kernels.microkernel import Tile
from irc.backends.cpu.kernels.vectors import Rows, clear, transpose, whole_pieces
from irc.backends.cpu.program.operations import Attend

KEY_BLOCK = 96
"""The keys whose scores are held at once. With the queries they should fit in the L1 cache."""


def scratch_words(operation: Attend, tile: Tile) -> int:
    return tile.width * (operation.head_size + operation.value_size + 2 * KEY_BLOCK)


class Block:
    """The queries of a head from `first` on."""

    def __init__(self, head: Head, tile: Tile, first: Value) -> None:
        b, width, operation = head.b, tile.width, head.operation
        self.b, self.head, self.tile, self.first, self.operation = b, head, tile, first, operation
        self.parts, self.count = whole_pieces(b, width), (head.queries - first).at_most(width)
        self.queries = Rows(b.scratch.cast(f32), width)
        self.outputs = Rows(self.queries(operation.head_size), width)
        self.scores = Rows(self.outputs(operation.value_size), width)
        self.masks = Rows(self.scores(KEY_BLOCK), width)
        # What is known of each query waits in memory while the products need the registers.
        self.peaks, self.totals = b.stack(f32, width), b.stack(f32, width)
        self.firsts, self.ends = b.stack(i32, width), b.stack(i32, width)
        self.hides = bool(operation.masked or operation.causal)

    def attend(self) -> None:
        b, head, tile = self.b, self.head, self.tile
        depth, size = self.operation.head_size, self.operation.value_size
        clear(self.queries.start, (depth + size) * tile.width)
        transpose(head["query"].part(self.first), self.queries, self.count, depth, lambda x: x * head.scale)
        for part in self.parts:
            part.store(self.peaks, b.value(-math.inf, f32.vector(part.lanes)))
            part.store(self.totals, head.keys.eq(0).cast(f32).splat(part.lanes))
        sight, keys, values = self._sight(), head["key"], head["value"]
        for start in b.range(sight.first, sight.end, KEY_BLOCK):
            count, key, value = (sight.end - start).at_most(KEY_BLOCK), keys.part(start), values.part(start)
            tile.multiply_into(self.scores, count, key, depth, self.queries.start)
            if self.operation.masked:
                with b.when(~sight.is_plain):
                    self._apply_mask(start, count)
            self._weigh(self._peaks(start, count), count, start > sight.first, key, value)
            features, weights = Rows(value.start, 1), self.scores.start
            tile.multiply_into(self.outputs, size, features, count, weights, add=True, left_step=value.stride)
        self._scale_outputs([1.0 / part.load(self.totals) for part in self.parts])
        transpose(self.outputs, head["output"].part(self.first), size, self.count)
        for row in b.range(self.count) if self.operation.zeroes_nan else ():
            head.mend(self.first + row, self.totals[row])

    def _sight(self) -> Sight:
        """That of all the queries together. Each one's own goes into `firsts` and `ends`."""
        b, head = self.b, self.head
        if not self.hides:
            return head.sight(self.first)
        first, end, is_plain = b.variable(head.keys), b.variable(b.value(0)), b.variable(b.value(1, i1))
        for row in b.range(self.tile.width):
            own = head.sight(self.first + row.at_most(self.count - 1))
            self.firsts[row], self.ends[row] = own.first.cast(i32), own.end.cast(i32)
            first.value, end.value = first.value.at_most(own.first), end.value.at_least(own.end)
            is_plain.value &= own.is_plain
        return Sight(first.value, end.value, is_plain.value)

    def _apply_mask(self, start: Value, count: Value) -> None:
        b, source = self.b, self.head["mask"].part(self.first, start)
        for shared in b.either(b.value(source.stride).eq(0)):
            if not shared:
                transpose(source, self.masks, self.count, count, lambda vector: vector.cast(f32))
            for row in b.range(count):
                for part in self.parts:
                    mask = source.start[row].cast(f32) if shared else part.load(self.masks(row))
                    part.store(self.scores(row), self.head.masked(part.load(self.scores(row)), mask))

    def _peaks(self, start: Value, count: Value) -> list[Value]:
        """Hide the keys that are out of a query's sight, and give its highest score so far."""
        peaks = [self.b.variable(part.load(self.peaks)) for part in self.parts]
        for row in self.b.range(count):
            for part, peak in zip(self.parts, peaks, strict=True):
                score = part.load(self.scores(row))
                if self.hides:
                    key = (start + row).cast(i32)
                    is_seen = (part.load(self.firsts) <= key) & (part.load(self.ends) > key)
                    part.store(self.scores(row), score := is_seen.select(score, -math.inf))
                peak.value = peak.value.at_least(score)
        return [peak.value for peak in peaks]

    def _weigh(self, peaks: list[Value], count: Value, has_outputs: Value, key: Rows, value: Rows) -> None:
        """Turn the scores into weights, and fade what was summed under lower peaks."""
        b, parts, bases = self.b, self.parts, list(map(base_of, peaks))
        pairs = list(zip(parts, bases, strict=True))
        fades = [vector_math.exp_flushed(part.load(self.peaks) - base) for part, base in pairs]
        with b.when(has_outputs):
            self._scale_outputs(fades)
        sums = [b.variable(part.load(self.totals) * fade) for part, fade in zip(parts, fades, strict=True)]
        for row in b.range(count):
            _fetch(key(row + KEY_BLOCK), self.operation.head_size)
            _fetch(value(row), self.operation.value_size)
            for (part, base), total in zip(pairs, sums, strict=True):
                weight = vector_math.exp_flushed(part.load(self.scores(row)) - base)
                part.store(self.scores(row), weight)
                total.value += weight
        for part, peak, total in zip(parts, peaks, sums, strict=True):
            part.store(self.peaks, peak)
            part.store(self.totals, total.value)

    def _scale_outputs(self, factors: list[Value]) -> None:
        for row in self.b.range(self.operation.value_size):
            for part, factor in zip(self.parts, factors, strict=True):
                part.store(self.outputs(row), part.load(self.outputs(row)) * factor)


def _fetch(row: Pointer, size: int) -> None:
    for offset in range(0, size, LINE):
        (row + offset).prefetch(2)
