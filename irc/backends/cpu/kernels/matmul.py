"""Batched products of two matrices that are both known only at run time."""

from functools import cached_property

from attrs import frozen

from irc.backends.cpu.codegen import (
    Amount,
    Builder,
    Plan,
    Pointer,
    Target,
    Value,
    ceil_div,
    f32,
    f64,
    least,
    most,
    select,
)
from irc.backends.cpu.kernels.arithmetic import Arithmetic
from irc.backends.cpu.kernels.microkernel import Tile, widest_tile
from irc.backends.cpu.kernels.tasks import Product, share, task_count, unravel
from irc.backends.cpu.kernels.vectors import Rows, clear, pieces, transpose
from irc.passes.rounding import LONGEST_NARROW_SUM

CHUNK_STEPS = 512
"""How many rows of the right side are copied into a panel at a time."""

BatchStrides = tuple[Amount, Amount, Amount]
"""The elements between the entries of each batch axis, 0 to broadcast, and between stored rows."""


@frozen
class MatMul:
    """Its pointers are (a, b, output). With `transpose_b`, b is stored as [columns, depth]."""

    target: Target
    transpose_b: bool = False

    @cached_property
    def _tile(self) -> Tile:
        return widest_tile(Arithmetic(self.target))

    def plan(
        self,
        threads: Amount,
        batch: tuple[Amount, Amount],
        rows: Amount,
        depth: Amount,
        columns: Amount,
        a: BatchStrides,
        b: BatchStrides,
        out: BatchStrides,
    ) -> Plan:
        width, copies = self._tile.width, batch[0] * batch[1]
        panels, work = ceil_div(columns, width), (depth + 4) * self._tile.vectors
        product = Product(rows, 4 * least(depth, CHUNK_STEPS), panels, width, work, copies)
        blocks = least(rows, product.row_blocks(product.threads(threads)))
        block = ceil_div(rows, most(blocks, 1))
        items = copies * blocks * panels
        tasks = task_count(threads, items, (block + 4) * work)
        scratch = 4 * width * (least(depth, CHUNK_STEPS) + block * select(depth > LONGEST_NARROW_SUM, 3, 1))
        sizes = (batch[1], blocks, panels, rows, depth, columns)
        return Plan((tasks, items, *sizes, *a, *b, *out), tasks, scratch)

    def emit(self, b: Builder) -> None:
        arrays, width = [b.pointer(f32) for _ in range(3)], self._tile.width
        tasks, items, inner_batch, blocks, panels, rows, depth, columns = b.integers(8)
        strides = [b.integers(3) for _ in arrays]
        panel = Rows(b.scratch.cast(f32), width)
        sums = Rows(panel(depth.at_most(CHUNK_STEPS)), width)
        for item in b.range(*share(b.task, tasks, items)):
            outer, inner, block_index, panel_index = unravel(item, inner_batch, blocks, panels)
            left, right, output = (
                Rows(array + outer * by_outer + inner * by_inner, by_row)
                for array, (by_outer, by_inner, by_row) in zip(arrays, strides, strict=True)
            )
            (first, end), column = share(block_index, blocks, rows), panel_index * width
            count, used = end - first, (columns - column).at_most(width)
            clear(sums.start, count * width)
            totals, is_long = sums(count).cast(f64), depth > LONGEST_NARROW_SUM
            with b.when(is_long):
                clear(sums(count), 2 * count * width)
            with b.when(used < width):
                clear(panel.start, depth.at_most(CHUNK_STEPS) * width)
            for start in b.range(0, depth, CHUNK_STEPS):
                steps = (depth - start).at_most(CHUNK_STEPS)
                if self.transpose_b:
                    transpose(right.part(column, start), panel, used, steps)
                else:
                    for step in b.range(steps):
                        for piece in pieces(b, used):
                            piece.store(panel(step), piece.load(right(start + step) + column))
                self._tile.multiply_into(sums, count, left.part(first, start), steps, panel.start, add=True)
                with b.when(is_long):
                    _carry(sums.start, totals, count * width, is_last=(start + steps).eq(depth))
            for row in b.range(count):
                for piece in pieces(b, used):
                    piece.store(output(first + row) + column, piece.load(sums(row)))


def _carry(sums: Pointer, totals: Pointer, count: Value, is_last: Value) -> None:
    """Move a chunk's sums into f64 totals, so that no error builds up. The last gets the totals back."""
    lanes = sums.b.target.lanes
    for at in sums.b.range(0, count, lanes):
        total = (totals + at).load(lanes) + (sums + at).load(lanes).cast(f64)
        (totals + at).store(total)
        (sums + at).store(is_last.select(total.cast(f32), 0))
