"""Batched products of two matrices of bytes that are both known only at run time."""

from collections.abc import Iterator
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
    i8,
    i32,
    i64,
    joined,
    least,
    most,
    stored_as,
    u8,
)
from irc.backends.cpu.kernels.arithmetic import Bytes
from irc.backends.cpu.kernels.integer.amx import best_engine
from irc.backends.cpu.kernels.integer.engines import Engine, Left, Right, RowSums
from irc.backends.cpu.kernels.matmul import BatchStrides
from irc.backends.cpu.kernels.microkernel import Runs
from irc.backends.cpu.kernels.staging import Patch, Staging
from irc.backends.cpu.kernels.tasks import CACHE_LINE, Product, aligned, round_up, share, task_count, unravel
from irc.backends.cpu.kernels.vectors import Rows, pieces, transposed

CHUNK = 4096
"""How much of the inner axis is copied at a time. Its sums are far from overflowing."""
_SLACK = 4 * CACHE_LINE


@frozen
class IntegerMatMul:
    """(a - a_zero_point) @ (b - b_zero_point) for u8. Its pointers are (a, b, output, and the zero points).

    With `transpose_b`, b is stored as [columns, depth]. The output is i32, or f32 with `gives_floats`, in
    which no depth overflows. `columns` is their number if that is static, and only a hint.
    """

    target: Target
    transpose_b: bool = False
    gives_floats: bool = False
    columns: int | None = None

    @cached_property
    def _engine(self) -> Engine:
        return best_engine(self.target, self.columns or 16 * self.target.lanes)

    def plan(
        self,
        threads: Amount,
        batch: tuple[Amount, Amount],
        rows: Amount,
        depth: Amount,
        columns: Amount,
        *strides: BatchStrides,
    ) -> Plan:
        """The `strides` are those of a, b and the output."""
        engine, copies = self._engine, batch[0] * batch[1]
        padded = round_up(least(depth, CHUNK), engine.arithmetic.depth * self.target.lanes)
        panels, work, row_bytes = (
            ceil_div(columns, engine.columns),
            engine.work(depth),
            padded * engine.element_bytes,
        )
        whole = Product(rows, row_bytes, panels, engine.columns, work, copies)
        threads = whole.threads(threads)
        blocks = least(rows, whole.row_blocks(threads))
        block, parts = ceil_div(rows, most(blocks, 1)), whole.panel_groups(threads, blocks, staged=True)
        items = copies * blocks * parts
        tasks = task_count(threads, items, (block + 8) * work * ceil_div(panels, most(parts, 1)))
        row_sums = engine.sums_bytes
        panel = row_sums + aligned(4 * block)
        right = panel + engine.columns * row_bytes
        left = right + aligned(engine.columns * row_bytes) + _SLACK
        sizes = batch[1], blocks, parts, panels, rows, depth, columns, row_sums, panel, right, left
        steps = (stride for own in strides for stride in own)
        return Plan((tasks, items, *sizes, *steps), tasks, left + (block + engine.rows) * row_bytes + _SLACK)

    def emit(self, b: Builder) -> None:
        engine, arithmetic = self._engine, self._engine.arithmetic
        arrays = [b.pointer(u8), b.pointer(u8), b.pointer(f32 if self.gives_floats else i32)]
        left_zero, right_zero = (b.pointer(u8)[0].cast(i32) for _ in range(2))
        tasks, items, inner_batch, blocks, parts, panels, rows, depth, columns = b.integers(9)
        row_sums, panel, right_stage, left_stage = ((b.scratch + at).cast(i32) for at in b.integers(4))
        strides, sums = [b.integers(3) for _ in arrays], b.scratch.cast(i32)
        start = b.stack(i64, 1)
        start[0], offset = 0, right_zero - 128

        def width(index: Value) -> Value:
            return (columns - index * engine.columns).at_most(engine.columns)

        def prepare(index: Value, initial: Pointer) -> Pointer:
            corner = index * engine.columns, skipped
            source = right.part(*(corner if self.transpose_b else corner[::-1]))
            for vector, total in self._pack(source, right_stage, panel, width(index), length, pitch):
                centred = total - offset * length.cast(i32)
                (initial + vector * total.lanes).store(centred * (arithmetic.shift - left_zero))
            return panel

        with engine.started(b):
            for item in b.range(*share(b.task, tasks, items)):
                outer, inner, block, part = unravel(item, inner_batch, blocks, parts)
                a, right, output = (
                    Rows(array + outer * by_outer + inner * by_inner, by_row)
                    for array, (by_outer, by_inner, by_row) in zip(arrays, strides, strict=True)
                )
                first, end = share(block, blocks, rows)
                for skipped in b.range(0, depth.at_least(1), CHUNK):
                    length = (depth - skipped).at_most(CHUNK)
                    steps = (length + (engine.step - 1)) // engine.step
                    pitch, runs = steps * engine.step, Runs(start, 1, steps)
                    stage = left_stage.cast(arithmetic.element)
                    _copy(
                        Staging(arithmetic, u8),
                        a.part(first, skipped),
                        Rows(stage, pitch),
                        end - first,
                        length,
                    )
                    left = Left(stage, pitch.__mul__, end - first, pitch)
                    RowSums(arithmetic)(left, runs, length, row_sums)
                    for index, row, own in engine.multiply(
                        left, runs, Right(share(part, parts, panels), prepare), sums
                    ):
                        target = output(first + row) + index * engine.columns
                        self._finish(own, row_sums[row] * offset, target, width(index), skipped > 0)

    def _finish(self, sums: Pointer, excess: Value, output: Pointer, count: Value, adds: Value) -> None:
        for is_later in sums.b.either(adds):
            for piece in pieces(sums.b, count):
                result = ((sums + piece.offset).load(piece.lanes) - excess).cast(output.element)
                piece.store(output, piece.load(output) + result if is_later else result)

    def _pack(
        self, source: Rows, stage: Pointer, panel: Pointer, columns: Value, length: Value, pitch: Value
    ) -> Iterator[tuple[Value, Value]]:
        """Make a panel of b - 128, and yield each vector's number and the sums of its columns.

        What is packed from beyond the last column is never stored.
        """
        b, engine, arithmetic = panel.b, self._engine, self._engine.arithmetic
        lanes, depth, weight = b.target.lanes, arithmetic.depth, stored_as(arithmetic.weight)
        words, staging = pitch // depth, Staging(Bytes(self.target), u8)
        staged = Rows(stage.cast(u8), pitch if self.transpose_b else engine.columns)
        _copy(staging, source, staged, *((columns, length) if self.transpose_b else (length, columns)))

        def signed(start: Pointer, count: int) -> Value:
            return (start.load(count) ^ 128).cast(i8).cast(weight)

        def lines(vector: Value) -> Iterator[tuple[Value, Value]]:
            if not self.transpose_b:
                order = [tap * lanes + lane for lane in range(lanes) for tap in range(depth)]
                for word in b.range(words):
                    taps = [
                        signed(staged(word * depth + tap) + vector * lanes, lanes) for tap in range(depth)
                    ]
                    real = [(word * depth + tap < length).select(row, 0) for tap, row in enumerate(taps)]
                    yield word, joined(real).shuffle(order).bitcast(i32)
                return
            square = b.stack(i32, lanes * lanes)
            for first in b.range(0, words, lanes):
                is_real = b.first_lanes(length - first * depth, lanes * depth)
                rows = (
                    signed(staged(vector * lanes + lane) + first * depth, lanes * depth)
                    for lane in range(lanes)
                )
                for lane, line in enumerate(
                    transposed([is_real.select(row, 0).bitcast(i32) for row in rows])
                ):
                    (square + lane * lanes).store(line)
                for word in b.range((words - first).at_most(lanes)):
                    yield first + word, (square + word * lanes).load(lanes)

        ones = b.value(1, arithmetic.element.vector(lanes * depth)).bitcast(i32)
        for vector in b.range((columns + (lanes - 1)) // lanes):
            total = b.variable(b.value(0, ones.type))
            for word, line in lines(vector):
                (panel + engine.line(word, vector, words) * lanes).store(line)
                total.value = arithmetic.multiply_add(ones, line, total.value)
            yield vector, total.value


def _copy(staging: Staging, source: Rows, target: Rows, rows: Value, length: Value) -> None:
    """As one row of an image, whose pixels are the rows."""
    patch = Patch(1, 1, 0, 0, 0, 1, 0, rows, 0, rows, source.stride, length, target.stride)
    staging(source.start, target.start, patch)
