"""Copies 32-bit elements between layouts whose innermost axes differ, a square of vectors at a time."""

from attrs import frozen

from irc.backends.cpu.codegen import Amount, Builder, Plan, Target, ceil_div, f32, least
from irc.backends.cpu.kernels.tasks import share, task_count, unravel
from irc.backends.cpu.kernels.vectors import Rows, transpose, transposed

BLOCK = 64
"""The side of the part of a matrix that is one item of work. Its lines on both sides stay in the L1 cache."""


@frozen
class Transposition:
    """target[n, j, i] = source[n, i, j]. Its pointers are (source, target)."""

    target: Target

    def plan(
        self,
        threads: Amount,
        count: Amount,
        rows: Amount,
        columns: Amount,
        source: tuple[Amount, Amount],
        result: tuple[Amount, Amount],
    ) -> Plan:
        """`source` and `result` are the elements between matrices and between their own rows."""
        down, across = ceil_div(rows, BLOCK), ceil_div(columns, BLOCK)
        items = count * down * across
        tasks = task_count(threads, items, least(rows, BLOCK) * least(columns, BLOCK))
        return Plan((tasks, items, down, across, rows, columns, *source, *result), tasks)

    def emit(self, b: Builder) -> None:
        source, result, lanes = b.pointer(f32), b.pointer(f32), b.target.lanes
        tasks, items, down, across, rows, columns, source_step, source_row, step, row = b.integers(10)
        for item in b.range(*share(b.task, tasks, items)):
            matrix, y, x = unravel(item, down, across)
            bottom, right = ((y + 1) * BLOCK).at_most(rows), ((x + 1) * BLOCK).at_most(columns)
            for i in b.range(y * BLOCK, bottom, lanes):
                for j in b.range(x * BLOCK, right, lanes):
                    given = Rows(source + matrix * source_step, source_row).part(i, j)
                    made = Rows(result + matrix * step, row).part(j, i)
                    for is_whole in b.either((i + lanes <= rows) & (j + lanes <= columns)):
                        if is_whole:
                            for at, vector in enumerate(
                                transposed([given(k).load(lanes) for k in range(lanes)])
                            ):
                                made(at).store(vector)
                        else:
                            transpose(given, made, (rows - i).at_most(lanes), (columns - j).at_most(lanes))
