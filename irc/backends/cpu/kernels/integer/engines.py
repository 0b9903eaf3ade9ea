"""Multiplies staged rows of bytes by a panel of weights, in vector registers or on a matrix unit.

A panel holds words, each with a column's weights for some adjacent elements of the inner axis. Those of one
vector's columns make a line. An engine says in which order the lines lie.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple

from attrs import frozen

from irc.backends.cpu.codegen import Builder, Index, Pointer, Target, Value, ceil_div, i32, i64, stored_as, u8
from irc.backends.cpu.kernels.arithmetic import Arithmetic, Array, integer_arithmetic
from irc.backends.cpu.kernels.integer import amx
from irc.backends.cpu.kernels.microkernel import MAX_TILE_VECTORS, Runs, Tile, best_tile
from irc.backends.cpu.kernels.vectors import Rows

_MATRIX_SPEEDUP = 4
"""Over vectors, in practice."""


class Left(NamedTuple):
    """A left side, whose rows each lie at one of the `offsets` from `start`."""

    start: Pointer
    offsets: Callable[[Value], Value]
    rows: Value
    stride: Index
    """Between the rows, for an engine that `needs_even_rows`."""


@frozen
class Engine:
    """In vector registers."""

    arithmetic: Arithmetic
    vectors: int

    needs_even_rows: ClassVar[bool] = False
    """Whether the rows must be evenly spaced, and readable up to a whole number of tiles."""

    @property
    def rows(self) -> int:
        """The most in a tile."""
        return Tile(self.arithmetic, self.vectors).rows

    @property
    def columns(self) -> int:
        return self.vectors * self.arithmetic.columns

    @property
    def step(self) -> int:
        """A run of the inner axis is padded to a multiple of this. Where it is, the weights are 0."""
        return self.arithmetic.depth

    @property
    def element_bytes(self) -> int:
        return self.arithmetic.element.bits // 8

    def work(self, depth: Any) -> Any:
        """For one row, in the unit of `tasks`."""
        return (depth // self.arithmetic.depth + 6) * self.vectors

    def line(self, word: Index, vector: Index, words: Index) -> Index:
        """Where a line lies in a panel that has that many `words` for each column."""
        return word * self.vectors + vector

    def arranged(self, words: Array) -> Array:
        """Words as [vectors, lanes, words], in the order of a panel."""
        return words.transpose(2, 0, 1)

    def started(self, b: Builder) -> AbstractContextManager[None]:
        """For around a task's products."""
        return nullcontext()

    def multiply(
        self,
        left: Left,
        runs: Runs,
        panel: Pointer,
        initial: Pointer,
        sums: Pointer,
        stream: int = 0,
        before: Callable[[Value, Value], None] | None = None,
    ) -> Iterator[tuple[Value, Pointer]]:
        """Yield each row with its sums, which start from `initial`. `sums` has room for a tile.

        `stream` and `before` are as for `Tile.multiply`.
        """
        tile = Rows(sums, self.columns)
        for first, end in self._tiles(left, runs, panel, initial, tile, stream, before):
            for row in panel.b.range(first, end):
                yield row, tile(row - first)

    def _tiles(
        self,
        left: Left,
        runs: Runs,
        panel: Pointer,
        initial: Pointer,
        sums: Rows,
        stream: int,
        before: Callable[[Value, Value], None] | None,
    ) -> Iterator[tuple[Value, Value]]:
        return Tile(self.arithmetic, self.vectors).multiply(
            left.rows,
            lambda row: left.start + left.offsets(row),
            runs,
            panel,
            initial=Rows(initial, 0),
            sums=lambda first: sums,
            stream=stream,
            before=before,
        )


@frozen
class MatrixEngine(Engine):
    needs_even_rows = True

    @property
    def rows(self) -> int:
        return 2 * amx.ROWS

    @property
    def step(self) -> int:
        return amx.ROW_BYTES

    def work(self, depth: Any) -> Any:
        return super().work(depth // _MATRIX_SPEEDUP)

    def line(self, word: Index, vector: Index, words: Index) -> Index:
        return vector * words + word

    def arranged(self, words: Array) -> Array:
        return words.transpose(0, 2, 1)

    def started(self, b: Builder) -> AbstractContextManager[None]:
        return amx.matrix_unit(b)

    def _tiles(
        self,
        left: Left,
        runs: Runs,
        panel: Pointer,
        initial: Pointer,
        sums: Rows,
        stream: int,
        before: Callable[[Value, Value], None] | None,
    ) -> Iterator[tuple[Value, Value]]:
        b, kernel = panel.b, amx.MatrixMicrokernel(self.vectors)
        tiles = ((left.rows + (self.rows - 1)) // self.rows).at_least(1)
        passes = ceil_div(self.vectors, 2)
        pace = (amx.ROWS * self.vectors // passes + tiles - 1) // tiles if stream else b.value(0)
        fetched = pace * runs.number * runs.steps * (passes * amx.ROW_BYTES)
        for index in b.range(tiles.at_most(left.rows)):
            first = index * self.rows
            end = (first + self.rows).at_most(left.rows)
            if before:
                before(first, end)
            halves, upcoming = (
                (end - first > amx.ROWS).select(2, 1),
                panel.cast(u8) + stream + index * fetched,
            )
            pointers = left.start + first * left.stride, runs.offsets, panel, initial, sums.start, upcoming
            b.run(kernel, halves, *pointers, left.stride, runs.number, runs.steps, pace)
            yield first, end


def best_engine(target: Target, columns: int) -> Engine:
    arithmetic = integer_arithmetic(target)
    if not target.has("amx-int8"):
        return Engine(arithmetic, best_tile(arithmetic, columns).vectors)
    vectors = ceil_div(columns, target.lanes)
    return MatrixEngine(arithmetic, ceil_div(vectors, ceil_div(vectors, MAX_TILE_VECTORS)))


@frozen
class RowSums:
    """The sum of each staged row's elements, by which a zero point of the weights is taken out."""

    arithmetic: Arithmetic

    def __call__(self, left: Left, runs: Runs, length: Index, sums: Pointer) -> None:
        """`length` is that of a run, before it is padded."""
        b = sums.b
        for row in b.range(left.rows):
            sums[row] = left.offsets(row).cast(i32)
        b.run(self, left.rows, left.start, runs.offsets, sums, runs.number, length)

    def emit(self, b: Builder) -> None:
        arithmetic, weight = self.arithmetic, stored_as(self.arithmetic.weight)
        start, offsets, sums = b.pointer(arithmetic.element), b.pointer(i64), b.pointer(i32)
        (runs, length), lanes = b.integers(2), b.target.lanes * arithmetic.depth
        whole = (length - 1).at_least(0) & -lanes
        ones, last = (
            b.first_lanes(count, lanes).cast(weight).bitcast(i32) for count in (lanes, length - whole)
        )
        for row in b.range(b.task):
            total = b.variable(b.value(0, ones.type))
            for run in b.range(runs):
                source = start + sums[row].cast(i64) + offsets[run]
                for at in b.range(0, whole, lanes):
                    total.value = arithmetic.multiply_add(
                        (source + at).load(lanes).bitcast(i32), ones, total.value
                    )
                total.value = arithmetic.multiply_add(
                    (source + whole).load(lanes).bitcast(i32), last, total.value
                )
            sums[row] = total.value.sum()
