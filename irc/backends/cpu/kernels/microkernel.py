"""The one inner loop of every matrix product: a tile of sums that stays in registers.

The right side is a panel: for each step along the inner axis, one row of vectors. The left side is read in
place through a pointer for each row. Sums go to a small buffer, from which the caller finishes them, so the
code for an epilogue is emitted once however many tile heights there are.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from irc.backends.cpu.kernels.arithmetic import Arithmetic
from irc.backends.cpu.kernels.tasks import ceil_div
from irc.backends.cpu.native import Builder, Index, Pointer, Value, Variable, u8

MAX_TILE_ROWS = 8
"""Each row takes a general register for its pointer."""
MAX_TILE_VECTORS = 4
NEAR_PREFETCH = 4096
"""How many bytes ahead weights are fetched when a single tile uses them."""


class Rows(NamedTuple):
    start: Pointer
    stride: Index

    def __call__(self, row: Index) -> Pointer:
        return self.start + row * self.stride


Runs = Callable[[], Iterable[tuple[Index, Index]]]
"""Emits a loop over the stretches of a left row that a product covers, as (offset, steps)."""


@dataclass(frozen=True)
class Tile:
    arithmetic: Arithmetic
    vectors: int

    @property
    def rows(self) -> int:
        free = self.arithmetic.target.registers - self.vectors - self.arithmetic.temporaries
        return min(MAX_TILE_ROWS, free // self.vectors)

    @property
    def heights(self) -> list[int]:
        """The tiles that are emitted, tallest first. The shorter ones serve the last rows."""
        return [self.rows, *[height for height in (4, 2) if height < self.rows]]

    @property
    def columns(self) -> int:
        return self.vectors * self.arithmetic.columns

    @property
    def width(self) -> int:
        """The number of 32-bit words in a row of the panel or of the sums."""
        return self.vectors * self.arithmetic.target.lanes

    def multiply(
        self,
        count: Value,
        left: Callable[[Value], Pointer],
        runs: Runs,
        panel: Pointer,
        *,
        initial: Rows | None,
        sums: Callable[[Value], Rows],
        left_step: Index | None = None,
        stream: Index | None = None,
        before: Callable[[Value, Value], None] | None = None,
    ) -> Iterator[tuple[Value, Value]]:
        """Multiply `count` rows by a panel, and yield the range of rows of each tile once it is stored.

        `sums(first)` is where the tile that starts at that row goes. It and `initial` must have room for
        a whole tile. `stream` is the panel's size in bytes: as many bytes after it are fetched meanwhile.
        """
        b, lanes, accumulator = count.b, self.arithmetic.target.lanes, self.arithmetic.accumulator
        step = self.arithmetic.depth if left_step is None else left_step
        panel = panel.cast(accumulator)
        if stream is not None:
            tiles = ((count + (self.rows - 1)) // self.rows).at_least(1)
            pace = (4 * self.width + tiles - 1) // tiles
            ahead = b.variable(panel.cast(u8) + tiles.eq(1).select(NEAR_PREFETCH, stream))
        for first in b.range(0, count, self.rows):
            end = (first + self.rows).at_most(count)
            if before:
                before(first, end)
            fitting = b.value(self.rows)
            for height in self.heights[1:]:
                fitting = (end - first <= height).select(height, fitting)
            for height in b.switch(fitting, self.heights[::-1]):
                # Rows past the end repeat the last one, and their sums are never read.
                rows = [left((first + row).at_most(end - 1) if row else first) for row in range(height)]
                totals = [self._start(b, initial(first + row) if initial else None) for row in range(height)]
                weights = b.variable(panel)
                for offset, steps in runs():
                    sources = [b.opaque(row + offset) for row in rows]
                    for k in b.range(steps):
                        self._step([source + k * step for source in sources], weights.value, totals)
                        weights.value += self.width
                        if stream is not None:
                            for line in range(self._prefetches(height)):
                                (ahead.value + 64 * line).prefetch(2)
                            ahead.value += pace
                target = sums(first)
                for row, vectors in enumerate(totals):
                    for index, total in enumerate(vectors):
                        (target(row) + index * lanes).store(total.value)
            yield first, end

    def multiply_into(
        self,
        sums: Rows,
        count: Index,
        left: Rows,
        depth: Index,
        panel: Pointer,
        *,
        add: bool = False,
        left_step: Index | None = None,
        stream: Index | None = None,
    ) -> None:
        """Put a whole product in `sums`, or add it to them. They need MAX_TILE_ROWS rows of slack."""
        for _ in self.multiply(
            panel.b.value(count),
            left,
            lambda: [(0, depth)],
            panel,
            initial=sums if add else None,
            sums=lambda first: Rows(sums(first), sums.stride),
            left_step=left_step,
            stream=stream,
        ):
            pass

    def _start(self, b: Builder, initial: Pointer | None) -> list[Variable[Value]]:
        zero = b.value(0, self.arithmetic.accumulator.vector(b.target.lanes))
        return [b.variable(vector) for vector in (self._load(initial) if initial else [zero] * self.vectors)]

    def _step(self, sources: list[Pointer], weights: Pointer, totals: list[list[Variable[Value]]]) -> None:
        right = self._load(weights)
        for source, row in zip(sources, totals, strict=True):
            left = self.arithmetic.left(source)
            for vector, total in zip(right, row, strict=True):
                total.value = self.arithmetic.multiply_add(left, vector, total.value)

    def _load(self, row: Pointer) -> list[Value]:
        lanes = self.arithmetic.target.lanes
        return [(row + offset).load(lanes) for offset in range(0, self.width, lanes)]

    def _prefetches(self, height: int) -> int:
        """Tall tiles usually come several to a panel, and each then fetches only a part of the next."""
        return ceil_div(4 * self.width, 128 if height == self.rows else 64)


@cache
def best_tile(arithmetic: Arithmetic, columns: int) -> Tile:
    """The tile that covers `columns` in the least time, with padding counted."""

    def cost(tile: Tile) -> float:
        panels = ceil_div(max(columns, 1), tile.columns)
        products, loads = tile.rows * tile.vectors, tile.rows + tile.vectors
        odd = 1.03 if panels > 1 and panels % 2 else 1.0  # Those do not part evenly between threads.
        return odd * panels * (max(products, loads, 10) + loads / 4) / tile.rows

    return min((Tile(arithmetic, vectors) for vectors in range(MAX_TILE_VECTORS, 0, -1)), key=cost)


def widest_tile(arithmetic: Arithmetic) -> Tile:
    """The best tile for a number of columns that is large or unknown, with a power of two of them."""
    return Tile(arithmetic, 4 if arithmetic.target.registers == 32 else 2)
