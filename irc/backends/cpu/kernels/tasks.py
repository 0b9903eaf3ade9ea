"""Cutting work into tasks. Work is counted in vector multiply-adds, of which a core does two in a cycle."""

from collections.abc import Iterator
from typing import NamedTuple

from irc.backends.cpu.native import Index, Value, i64

THREAD_WORK = 8192
"""The least work that pays for bringing in another thread."""
TASK_WORK = 32768
"""Tasks smaller than this are merged, as long as each thread still has one."""
BLOCK_BYTES = 384 << 10
"""How much of a product's left side stays in the L2 cache while the weights stream past."""
BLOCK_ROWS = range(48, 384 + 1)
"""The bounds on a block's rows. Fewer would stream the weights too often."""
WEIGHT_BOUND = 4
"""With this many times more columns than rows, threads part the weights, so that each is read only once."""
STREAMING_ROWS = 4
"""Below this many rows, a product takes as long as loading its weights does."""


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def round_up(x: int, multiple: int) -> int:
    return ceil_div(x, multiple) * multiple


def useful_threads(threads: int, work: int) -> int:
    return max(1, min(threads, work // THREAD_WORK))


def task_count(threads: int, items: int, item_work: int) -> int:
    """Into how many even tasks to cut a sequence of items."""
    work = items * item_work
    threads = useful_threads(threads, work)
    return min(items, 1 if threads == 1 else threads * max(1, work // (TASK_WORK * threads)))


def share(task: Value, tasks: Index, items: Index) -> tuple[Value, Value]:
    """The range of items of one of `tasks` even tasks."""
    return task * items // tasks, (task + 1) * items // tasks


def unravel(index: Value, *sizes: Index) -> list[Value]:
    """The coordinates of a row-major index, given the sizes of all axes but the first."""
    coordinates = []
    for size in reversed(sizes):
        coordinates.append(index % size)
        index //= size
    return [index, *reversed(coordinates)]


def coordinates(first: Value, end: Value, *sizes: Index) -> Iterator[tuple[Value, list[Value]]]:
    """Loop over a range of row-major indices, with coordinates that are counted and not divided."""
    b = first.b
    outermost, *digits = (b.variable(start) for start in unravel(first, *sizes))
    for index in b.range(first, end):
        yield index, [outermost.value, *[digit.value for digit in digits]]
        carry = b.value(1)
        for digit, size in reversed(list(zip(digits, sizes, strict=True))):
            if isinstance(size, Value) or size > 1:
                wraps = (digit.value + carry).eq(size)
                digit.value, carry = wraps.select(0, digit.value + carry), wraps.cast(i64)
        outermost.value += carry


class Product(NamedTuple):
    """The sizes that decide how `copies` equal products are cut into blocks of rows and of panels."""

    rows: int
    row_bytes: int
    panels: int
    panel_columns: int
    work: int
    """For one row and one panel."""
    copies: int = 1

    def threads(self, available: int) -> int:
        return useful_threads(
            available, self.copies * max(self.rows, STREAMING_ROWS) * self.panels * self.work
        )

    def row_blocks(self, threads: int) -> int:
        limit = min(max(BLOCK_BYTES // max(self.row_bytes, 1), BLOCK_ROWS[0]), BLOCK_ROWS[-1])
        columns = self.panels * self.panel_columns
        blocks = ceil_div(self.rows, 2 * limit if columns >= WEIGHT_BOUND * self.rows else limit)
        # Threads share the smaller side and part the larger, unless the panels do not part evenly.
        tall = self.rows >= columns
        uneven = self.panels % threads and self.panels < 8 * threads and self.rows >= 8 * threads
        if (self.copies * blocks) % threads and self.copies < 4 * threads and (blocks > 1 or tall or uneven):
            blocks = round_up(blocks, threads)
        return max(1, min(blocks, self.rows))

    def panel_groups(self, threads: int, blocks: int, staged: bool) -> int:
        """How many tasks share a block. Each of them copies a `staged` block, so those are few."""
        blocks *= self.copies
        least = 1 if blocks % threads == 0 or blocks >= 8 * threads else threads
        if staged or threads == 1:
            return min(self.panels, least)
        work = max(self.rows * self.copies // blocks, STREAMING_ROWS) * self.work
        if work >= TASK_WORK // 2:
            return self.panels
        return min(self.panels, round_up(max(1, self.panels * work // TASK_WORK), least))
