"""Attention as kernels: what they take, and how they cut their work into tasks."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain

from attrs import frozen

from irc.backends.cpu.codegen import Amount, Builder, Plan, Target, Value, ceil_div, f32, i32, select, u8
from irc.backends.cpu.kernels.arithmetic import Arithmetic
from irc.backends.cpu.kernels.attention import blocks, rows
from irc.backends.cpu.kernels.attention.heads import Head, Operand
from irc.backends.cpu.kernels.microkernel import Tile, widest_tile
from irc.backends.cpu.kernels.tasks import share, task_count, unravel
from irc.backends.cpu.program.operations import Attend

FEW_QUERIES = 4
"""Queries go as rows when a block has room for this many times as many."""

Strides = Sequence[tuple[Amount, Amount, Amount]]
"""For each pointer, the elements between batches, heads and rows."""


@frozen
class Attention:
    """Its pointers are (query, key, value, output), then any mask and its reach, and then any partials.

    With more than one of `parts`, AttentionMerge must
    follow. A query that may see none of the keys gives NaN, as softmax does.
    """

    target: Target
    operation: Attend

    @cached_property
    def _tile(self) -> Tile:
        return widest_tile(Arithmetic(self.target))

    def plan(
        self,
        threads: Amount,
        shape: tuple[Amount, Amount, Amount],
        keys: Amount,
        scale_bits: int,
        parts: Amount,
        strides: Strides,
    ) -> Plan:
        (batch, heads, queries), tile, operation, group = (
            shape,
            self._tile,
            self.operation,
            self.operation.group,
        )
        as_rows = (FEW_QUERIES * queries <= tile.width) | (parts > 1)
        sizes = operation.head_size + operation.value_size
        shares, own_keys = select(as_rows, parts, ceil_div(queries, tile.width)), ceil_div(keys, parts)
        items = batch * shares * select(as_rows, heads // group, heads)
        row_work = group * queries * (4 * (sizes // self.target.lanes + 1))
        tasks = task_count(threads, items, own_keys * select(as_rows, row_work, sizes * tile.vectors))
        words = select(
            as_rows,
            rows.scratch_words(operation, group * queries, own_keys),
            blocks.scratch_words(operation, tile),
        )
        common = *chain(*strides), queries, keys, scale_bits
        return Plan((*common, tasks, items, heads, shares, as_rows), tasks, 4 * words)

    def emit(self, b: Builder) -> None:
        _, (*_, as_rows) = _heads(b, self.operation), b.integers(5)
        for is_few in b.either(as_rows.ne(0)):
            method = _InRows(self.operation) if is_few else _InBlocks(self.operation, self._tile)
            b.call_address(b.function(method), b.arguments, b.task, b.scratch)


@frozen
class _InRows:
    """Each way of attending is a function of its own, so that two cores can compile them."""

    operation: Attend

    def emit(self, b: Builder) -> None:
        head_at, (tasks, items, heads, parts) = _heads(b, self.operation), b.integers(4)
        for item in b.range(*share(b.task, tasks, items)):
            # The groups of a part follow each other, as their keys may in memory.
            batch, part, index = unravel(item, parts, heads // self.operation.group)
            rows.Group(head_at(batch, index * self.operation.group), part, parts).attend()


@frozen
class _InBlocks:
    operation: Attend
    tile: Tile

    def emit(self, b: Builder) -> None:
        head_at, (tasks, items, heads, count) = _heads(b, self.operation), b.integers(4)
        for item in b.range(*share(b.task, tasks, items)):
            batch, index, block = unravel(item, heads, count)
            blocks.Block(head_at(batch, index), self.tile, block * self.tile.width).attend()


@frozen
class AttentionMerge:
    """Joins the partials that Attention has left, and takes what that took."""

    target: Target
    operation: Attend

    def plan(
        self,
        threads: Amount,
        shape: tuple[Amount, Amount, Amount],
        keys: Amount,
        scale_bits: int,
        parts: Amount,
        strides: Strides,
    ) -> Plan:
        batch, heads, queries = shape
        items = batch * heads * queries
        tasks = task_count(threads, items, parts * (self.operation.value_size // self.target.lanes + 8))
        common = *chain(*strides), queries, keys, scale_bits
        return Plan((*common, tasks, items, heads, queries, parts), tasks, 4 * parts)

    def emit(self, b: Builder) -> None:
        head_at, (tasks, items, heads, queries, parts) = _heads(b, self.operation), b.integers(5)
        for item in b.range(*share(b.task, tasks, items)):
            batch, index, query = unravel(item, heads, queries)
            rows.merge(head_at(batch, index), query, parts)


def _heads(b: Builder, operation: Attend) -> Callable[[Value, Value], Head]:
    """Take the arguments that both kernels begin with. Gives the head at a batch and an index."""
    types = dict.fromkeys(["query", "key", "value", "output"], f32)
    if operation.masked:
        types |= {"mask": u8 if operation.masked == "boolean" else f32, "reach": i32}
    if operation.may_part_keys:
        types["partials"] = f32
    starts = {name: b.pointer(type) for name, type in types.items()}
    operands = {name: Operand(start, *b.integers(3)) for name, start in starts.items()}
    queries, keys, scale_bits = b.integers(3)
    return partial(Head, operation, operands, queries, keys, scale_bits.cast(i32).bitcast(f32))
