"""softmax(q kᵀ scale + mask) v, which reads its inputs in place and never holds all the scores.

Many queries go a block at a time with one query in each lane. Both products are then transposed: their left
sides are the keys and the values, which need no packing, and softmax needs no sum across lanes.
A few queries would leave those lanes empty, so they go one by one with the lanes along the head.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Literal

from attrs import define, frozen

from irc.backends.cpu.codegen import (
    Amount,
    Builder,
    Plan,
    Target,
    Value,
    ceil_div,
    f32,
    i32,
    select,
    u8,
    vector_math,
)
from irc.backends.cpu.kernels.arithmetic import Arithmetic
from irc.backends.cpu.kernels.epilogue import LINE
from irc.backends.cpu.kernels.microkernel import Tile, widest_tile
from irc.backends.cpu.kernels.tasks import round_up, share, task_count, unravel
from irc.backends.cpu.kernels.vectors import (
    Rows,
    clear,
    lane_sums,
    pieces,
    transpose,
    unrolled_pieces,
    whole_pieces,
)

KEY_BLOCK = 96
"""The keys whose scores are held at once. With the queries they should fit in the L1 cache."""
FEW_QUERIES = 4
"""Queries go one by one when a block has room for this many times as many."""
ACCUMULATORS = 8

HeadStrides = tuple[Amount, Amount, Amount]
"""The elements between batches, heads and rows. The last axis is contiguous."""


@define
class _Head:
    query: Rows
    key: Rows
    value: Rows
    output: Rows
    mask: Rows
    queries: Value
    keys: Value
    scale: Value
    causal_offset: Value


@frozen
class Attention:
    """Its pointers are (query, key, value, output), and then the mask if there is one.

    A boolean mask is true where a key may be seen. With `causal`, query i sees the keys up to
    i + causal_offset. A query that may see none of the keys gives NaN, as softmax does. With
    `zeroes_nan`, weights that are NaN count as 0.
    """

    target: Target
    head_size: int
    value_size: int
    masked: Literal["additive", "boolean"] | None = None
    causal: bool = False
    zeroes_nan: bool = False

    @cached_property
    def _tile(self) -> Tile:
        return widest_tile(Arithmetic(self.target))

    def plan(
        self,
        threads: Amount,
        batch: Amount,
        heads: Amount,
        queries: Amount,
        keys: Amount,
        scale_bits: int,
        strides: Sequence[HeadStrides],
        group: int = 1,
        causal_offset: Amount = 0,
    ) -> Plan:
        """`strides` are those of each pointer. Each `group` of heads shares its keys and values."""
        width, sizes = self._tile.width, self.head_size + self.value_size
        blocks, few = ceil_div(queries, width), FEW_QUERIES * queries <= width
        work = keys * select(
            few, queries * (4 * (sizes // self.target.lanes + 1)), sizes * self._tile.vectors
        )
        words = select(few, round_up(keys, LINE), width * (sizes + 2 * KEY_BLOCK))
        items = batch * heads * blocks
        tasks = task_count(threads, items, work)
        integers = (tasks, items, few, scale_bits, heads, blocks, group, queries, keys, causal_offset)
        return Plan((*integers, *chain(*strides), *[0, 0, 0] * (not self.masked)), tasks, 4 * words)

    def emit(self, b: Builder) -> None:
        arrays = [b.pointer(f32) for _ in range(4)]
        arrays.append(b.pointer(u8 if self.masked == "boolean" else f32) if self.masked else arrays[0])
        tasks, items, few, scale_bits, heads, blocks, group, queries, keys, offset = b.integers(10)
        strides, scale = [b.integers(3) for _ in arrays], scale_bits.cast(i32).bitcast(f32)
        for item in b.range(*share(b.task, tasks, items)):
            batch, index, block = unravel(item, heads, blocks)
            indices = (index, index // group, index // group, index, index)
            query, key, value, output, mask = (
                Rows(array + batch * by_batch + own * by_head, by_row)
                for array, own, (by_batch, by_head, by_row) in zip(arrays, indices, strides, strict=True)
            )
            head = _Head(query, key, value, output, mask, queries, keys, scale, offset)
            for singly in b.either(few.ne(0)):
                if singly:
                    for row in b.range(queries):
                        self._attend_one(b, head, row)
                else:
                    self._attend_block(b, head, block * self._tile.width)

    def _attend_block(self, b: Builder, head: _Head, first: Value) -> None:
        tile, width, parts = self._tile, self._tile.width, whole_pieces(b, self._tile.width)
        queries = Rows(b.scratch.cast(f32), width)
        outputs = Rows(queries(self.head_size), width)
        scores = Rows(outputs(self.value_size), width)
        masks = Rows(scores(KEY_BLOCK), width)
        count = (head.queries - first).at_most(width)
        clear(queries.start, (self.head_size + self.value_size) * width)
        transpose(head.query.part(first), queries, count, self.head_size, lambda vector: vector * head.scale)
        # The running maximum and sum of each query wait in memory while the products need the registers.
        peaks, totals = b.stack(f32, width), b.stack(f32, width)
        for part in parts:
            part.store(peaks, b.value(-math.inf, f32.vector(part.lanes)))
            part.store(totals, head.keys.eq(0).cast(f32).splat(part.lanes))

        visible = self._visible(head, first + count - 1)
        for start in b.range(0, visible, KEY_BLOCK):
            keys = (visible - start).at_most(KEY_BLOCK)
            key, value = head.key.part(start), head.value.part(start)
            tile.multiply_into(scores, keys, key, self.head_size, queries.start)
            if self.masked:
                self._fetch_mask(b, head.mask.part(first, start), masks, count, keys)

            highest = [b.variable(part.load(peaks)) for part in parts]
            for row in b.range(keys):
                for part, peak in zip(parts, highest, strict=True):
                    score = part.load(scores(row))
                    if self.masked:
                        score = self._masked(score, part.load(masks(row)))
                    if self.causal:
                        blind = start + row - head.causal_offset - first - part.offset
                        score = b.first_lanes(blind, part.lanes).select(-math.inf, score)
                    if self.masked or self.causal:
                        part.store(scores(row), score)
                    peak.value = peak.value.at_least(score)

            bases = [_base(peak.value) for peak in highest]
            fades = [
                vector_math.exp_flushed(p.load(peaks) - base) for p, base in zip(parts, bases, strict=True)
            ]
            with b.when(start > 0):
                for row in b.range(self.value_size):
                    for part, fade in zip(parts, fades, strict=True):
                        part.store(outputs(row), part.load(outputs(row)) * fade)
            sums = [b.variable(part.load(totals) * fade) for part, fade in zip(parts, fades, strict=True)]
            for row in b.range(keys):
                for offset in range(0, self.head_size, LINE):
                    (key(row + KEY_BLOCK) + offset).prefetch(2)
                for offset in range(0, self.value_size, LINE):
                    (value(row) + offset).prefetch(2)
                for part, base, total in zip(parts, bases, sums, strict=True):
                    weight = vector_math.exp_flushed(part.load(scores(row)) - base)
                    part.store(scores(row), weight)
                    total.value += weight
            for part, peak, total in zip(parts, highest, sums, strict=True):
                part.store(peaks, peak.value)
                part.store(totals, total.value)
            features = Rows(value.start, 1)
            tile.multiply_into(
                outputs, self.value_size, features, keys, scores.start, add=True, left_step=value.stride
            )

        factors = [1.0 / part.load(totals) for part in parts]
        for row in b.range(self.value_size):
            for part, factor in zip(parts, factors, strict=True):
                part.store(outputs(row), part.load(outputs(row)) * factor)
        transpose(outputs, head.output.part(first), self.value_size, count)
        for row in b.range(count) if self.zeroes_nan else ():
            self._mend(b, head, first + row, totals[row])

    def _fetch_mask(self, b: Builder, source: Rows, masks: Rows, queries: Value, keys: Value) -> None:
        for shared in b.either(b.value(source.stride).eq(0)):
            if shared:
                for row in b.range(keys):
                    masks(row).store(source.start[row].cast(f32).splat(self._tile.width))
            else:
                transpose(source, masks, queries, keys, lambda vector: vector.cast(f32))

    def _attend_one(self, b: Builder, head: _Head, row: Value) -> None:
        lanes, scores, keys = b.target.lanes, b.scratch.cast(f32), self._visible(head, row)
        zero, parts = b.value(0, f32.vector(lanes)), whole_pieces(b, self.head_size)
        query = [part.load(head.query(row)) * head.scale for part in parts]
        products, peak = b.stack(f32, lanes * lanes), b.variable(b.value(-math.inf, zero.type))
        for start in b.range(0, keys, lanes):
            for lane in b.range(lanes):
                key, dot = head.key((start + lane).at_most(keys - 1)), zero
                for part, factor in zip(parts, query, strict=True):
                    dot = part.load(key).fma(factor, dot)
                (products + lane * lanes).store(dot)
            score = lane_sums([(products + lane * lanes).load(lanes) for lane in range(lanes)])
            present = b.first_lanes(keys - start, lanes)
            if self.masked:
                score = self._masked(score, (head.mask(row) + start).load(lanes, present).cast(f32))
            score = present.select(score, -math.inf)
            (scores + start).store(score)
            peak.value = peak.value.at_least(score)

        base, total = _base(peak.value.reduce(Value.at_least)), b.variable(zero)
        for start in b.range(0, keys, lanes):
            weight = vector_math.exp_flushed((scores + start).load(lanes) - base)
            (scores + start).store(weight)
            total.value += weight
        factor = 1.0 / head.keys.eq(0).select(1.0, total.value.sum())

        parts = list(unrolled_pieces(b, self.value_size))
        for index in range(0, len(parts), ACCUMULATORS):
            sums = [(p, b.variable(b.value(0, f32.vector(p.lanes)))) for p in parts[index:][:ACCUMULATORS]]
            for start in b.range(keys):
                for part, output in sums:
                    output.value = part.load(head.value(start)).fma(scores[start], output.value)
            for part, output in sums:
                part.store(head.output(row), output.value * factor)
        if self.zeroes_nan:
            self._mend(b, head, row, total.value.sum())

    def _mend(self, b: Builder, head: _Head, row: Value, total: Value) -> None:
        """A total of 0 or NaN makes a whole row of weights NaN. As zeros they still pass on a NaN value."""
        with b.when(~(total > 0.0)):
            for part in pieces(b, self.value_size):
                output = b.variable(b.value(0, f32.vector(part.lanes)))
                for key in b.range(head.keys):
                    output.value = part.load(head.value(key)).fma(0.0, output.value)
                part.store(head.output(row), output.value)

    def _visible(self, head: _Head, query: Value) -> Value:
        return (query + head.causal_offset + 1).at_most(head.keys) if self.causal else head.keys

    def _masked(self, score: Value, mask: Value) -> Value:
        return mask.ne(0.0).select(score, -math.inf) if self.masked == "boolean" else score + mask


def _base(peak: Value) -> Value:
    """What to take from scores. While all of them are -inf, that must not make NaN."""
    return peak.eq(-math.inf).select(0.0, peak)
