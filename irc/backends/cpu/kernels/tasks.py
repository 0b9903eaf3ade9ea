"""Cutting work into tasks. Work is counted in vector multiply-adds, of which a core does two in a cycle."""

from collections.abc import Iterator
from typing import NamedTuple, overload

from irc.backends.cpu.codegen import Amount, Index, Value, ceil_div, equal, i64, least, most, select

CACHE_LINE = 64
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


@overload
def round_up(x: int, multiple: int) -> int: ...
@overload
def round_up(x: Amount, multiple: Amount) -> Amount: ...
def round_up(x: Amount, multiple: Amount) -> Amount:
    return ceil_div(x, multiple) * multiple


@overload
def aligned(size: int) -> int: ...
@overload
def aligned(size: Amount) -> Amount: ...
def aligned(size: Amount) -> Amount:
    """Bytes, rounded up to whole cache lines."""
    return round_up(size, CACHE_LINE)


def useful_threads(threads: Amount, work: Amount) -> Amount:
    return most(1, least(threads, work // THREAD_WORK))


def task_count(threads: Amount, items: Amount, item_work: Amount) -> Amount:
    """Into how many even tasks to cut a sequence of items."""
    work = items * item_work
    threads = useful_threads(threads, work)
    return least(items, select(threads > 1, threads * most(1, work // (TASK_WORK * threads)), 1))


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

    rows: Amount
    row_bytes: Amount
    panels: Amount
    panel_columns: int
    work: Amount
    """For one row and one panel."""
    copies: Amount = 1

    def threads(self, available: Amount) -> Amount:
        rows = most(self.rows, STREAMING_ROWS)
        return useful_threads(available, self.copies * rows * self.panels * self.work)

    def row_blocks(self, threads: Amount) -> Amount:
        limit = least(most(BLOCK_BYTES // most(self.row_bytes, 1), BLOCK_ROWS[0]), BLOCK_ROWS[-1])
        columns = self.panels * self.panel_columns
        blocks = ceil_div(self.rows, select(columns >= WEIGHT_BOUND * self.rows, 2 * limit, limit))
        # Threads share the smaller side and part the larger, unless the panels do not part evenly.
        is_tall = self.rows >= columns
        is_uneven = (self.panels % threads > 0) & (self.panels < 8 * threads) & (self.rows >= 8 * threads)
        leaves_idle = (self.copies * blocks % threads > 0) & (self.copies < 4 * threads)
        blocks = select(leaves_idle & ((blocks > 1) | is_tall | is_uneven), round_up(blocks, threads), blocks)
        return most(1, least(blocks, self.rows))

    def panel_groups(self, threads: Amount, blocks: Amount, staged: Amount) -> Amount:
        """How many tasks share a block. Each of them copies a `staged` block, so those are few."""
        blocks = most(blocks * self.copies, 1)
        fewest = select(equal(blocks % threads, 0) | (blocks >= 8 * threads), 1, threads)
        work = most(self.rows * self.copies // blocks, STREAMING_ROWS) * self.work
        merged = round_up(most(1, self.panels * work // TASK_WORK), fewest)
        many = select(work >= TASK_WORK // 2, self.panels, merged)
        return least(self.panels, select(staged | equal(threads, 1), fewest, many))
