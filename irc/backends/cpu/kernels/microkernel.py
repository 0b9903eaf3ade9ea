"""The one inner loop of every matrix product: a tile of sums that stays in registers.

The right side is a panel: for each step along the inner axis, one row of vectors. The left side is read in
place through a pointer for each row. Sums go to a small buffer, from which the caller finishes them.

The loop is a function of its own. All kernels share one compilation of it, so every height of tile is
affordable, and what surrounds a call cannot take its registers.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from attrs import frozen

from irc.backends.cpu.codegen import Builder, Index, Pointer, Value, Variable, ceil_div, i64, u8
from irc.backends.cpu.kernels.arithmetic import Arithmetic
from irc.backends.cpu.kernels.vectors import Rows, clear

MAX_TILE_ROWS = 8
"""Each row takes a general register for its pointer."""
MAX_TILE_VECTORS = 4
NEAR_PREFETCH = 4096
"""How many bytes ahead weights are fetched when a single tile uses them."""


class Runs(NamedTuple):
    """The stretches of a left row that a product covers: `number` of them, at the `offsets`."""

    offsets: Pointer
    number: Index
    steps: Index


class Fetch(NamedTuple):
    """Bytes to bring into the cache in the course of a product."""

    start: Pointer
    size: Value


@frozen
class Tile:
    arithmetic: Arithmetic
    vectors: int

    @property
    def rows(self) -> int:
        free = self.arithmetic.target.registers - self.vectors - self.arithmetic.temporaries
        return min(MAX_TILE_ROWS, free // self.vectors)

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
        initial: Rows,
        sums: Callable[[Value], Rows],
        left_step: Index | None = None,
        stream: int = 0,
        fetch: Fetch | None = None,
        before: Callable[[Value, Value], None] | None = None,
    ) -> Iterator[tuple[Value, Value]]:
        """Multiply `count` rows by a panel, and yield the range of rows of each tile once it is stored.

        `sums(first)` is where the tile that starts at that row goes. `left_step` is the distance along the
        inner axis if that is not contiguous. `stream` is the panel's size in bytes, if as many bytes after it
        should be fetched meanwhile. `fetch` names other memory to be fetched.
        """
        b = count.b
        # The tiles are of nearly equal height, since a short one would wait on its own sums.
        tiles = ((count + (self.rows - 1)) // self.rows).at_least(1)
        short, taller = count // tiles, count % tiles
        pace = (4 * self.width + tiles - 1) // tiles
        ahead = panel.cast(u8) + tiles.eq(1).select(NEAR_PREFETCH, b.setting(stream))
        if fetch:
            ahead, pace = fetch.start, fetch.size // (tiles * runs.number * runs.steps) + 1
        callee = Microkernel(self, strided=left_step is not None, streams=bool(stream or fetch))
        rows, first = b.stack(i64, self.rows), b.variable(b.value(0))
        for index in b.range(tiles.at_most(count)):
            height = short + (index < taller).cast(i64)
            end, target = first.value + height, sums(first.value)
            if before:
                before(first.value, end)
            for row in b.few(height):
                rows[row] = left(first.value + row).as_integer()
            pointers = rows, runs.offsets, panel, initial(first.value), target.start
            upcoming = ahead + index * pace * runs.number * runs.steps
            sizes = (
                runs.number,
                runs.steps,
                0 if left_step is None else left_step,
                initial.stride,
                target.stride,
            )
            b.run(callee, height, *pointers, upcoming, *sizes, pace)
            yield first.value, end
            first.value = end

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
        stream: int = 0,
        fetch: Fetch | None = None,
    ) -> None:
        """Put a whole product in `sums`, or add it to them."""
        b = panel.b
        zeros = b.stack(self.arithmetic.accumulator, self.width)
        clear(zeros, self.width)
        for _ in self.multiply(
            b.value(count),
            left,
            Runs(zeros.cast(i64), 1, b.setting(depth)),
            panel,
            initial=sums if add else Rows(zeros, 0),
            sums=sums.part,
            left_step=left_step,
            stream=stream,
            fetch=fetch,
        ):
            pass


@frozen
class Microkernel:
    """One tile, whose height is the task. `Tile.multiply` gives the arguments."""

    tile: Tile
    strided: bool
    streams: bool

    def emit(self, b: Builder) -> None:
        tile, arithmetic = self.tile, self.tile.arithmetic
        rows, offsets = b.pointer(i64), b.pointer(i64)
        panel, initial, sums = (b.pointer(arithmetic.accumulator) for _ in range(3))
        upcoming, (runs, steps, left_step, initial_stride, sums_stride, pace) = b.pointer(u8), b.integers(6)
        for height in b.switch(b.task, range(1, tile.rows + 1)):
            starts = [self._load(initial + row * initial_stride) for row in range(height)]
            totals = [[b.variable(vector) for vector in vectors] for vectors in starts]
            weights, ahead = b.variable(panel), b.variable(upcoming)
            for run in b.range(runs):
                sources = [rows[row].as_pointer(arithmetic.element) + offsets[run] for row in range(height)]
                sources = [b.opaque(source) for source in sources]
                for k in b.range(steps):
                    along = k * (left_step if self.strided else arithmetic.depth)
                    self._step([source + along for source in sources], weights.value, totals)
                    weights.value += tile.width
                    for line in range(self._prefetches(height)):
                        (ahead.value + 64 * line).prefetch(2)
                    ahead.value += pace
            for row, vectors in enumerate(totals):
                for index, total in enumerate(vectors):
                    (sums + row * sums_stride + index * total.value.lanes).store(total.value)

    def _step(self, sources: list[Pointer], weights: Pointer, totals: list[list[Variable[Value]]]) -> None:
        arithmetic, right = self.tile.arithmetic, self._load(weights)
        for source, row in zip(sources, totals, strict=True):
            left = arithmetic.left(source)
            for vector, total in zip(right, row, strict=True):
                total.value = arithmetic.multiply_add(left, vector, total.value)

    def _load(self, row: Pointer) -> list[Value]:
        lanes = row.b.target.lanes
        return [(row + offset).load(lanes) for offset in range(0, self.tile.width, lanes)]

    def _prefetches(self, height: int) -> int:
        """Tall tiles usually come several to a panel, and each then fetches only a part of the next."""
        return self.streams * ceil_div(4 * self.tile.width, 128 if height >= self.tile.rows - 1 else 64)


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
