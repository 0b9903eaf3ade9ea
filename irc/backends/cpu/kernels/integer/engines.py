"""Multiplies staged rows of bytes by a panel of weights, in vector registers.

A panel holds words, each with a column's weights for some adjacent elements of the inner axis. Those of one
vector's columns make a line. An engine says in which order the lines lie.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple

from attrs import frozen

from irc.backends.cpu.codegen import Builder, Index, Pointer, Value, i32, i64, stored_as
from irc.backends.cpu.kernels.arithmetic import Arithmetic, Array
from irc.backends.cpu.kernels.microkernel import Runs, Tile
from irc.backends.cpu.kernels.vectors import Rows


class Left(NamedTuple):
    """A left side, whose rows each lie at one of the `offsets` from `start`."""

    start: Pointer
    offsets: Callable[[Value], Value]
    rows: Value
    stride: Index
    """Between the rows, for an engine that `needs_even_rows`."""


class Right(NamedTuple):
    panels: tuple[Value, Value]
    prepare: Callable[[Value, Pointer], Pointer]
    """Gives a panel by its number, and writes the row from which its sums start."""
    stream: int = 0
    """The distance to the next panel, if that should be fetched meanwhile."""


@frozen
class Engine:
    """In vector registers."""

    arithmetic: Arithmetic
    vectors: int

    needs_even_rows: ClassVar[bool] = False
    """Whether the rows must be evenly spaced. If they are fewer than a tile's, it reads as many anyway."""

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

    @property
    def sums_bytes(self) -> int:
        """The scratch memory that `multiply` needs, with a row of slack."""
        return 4 * (self.rows + 1) * self.columns

    def multiply(
        self,
        left: Left,
        runs: Runs,
        right: Right,
        sums: Pointer,
        prefetch: Callable[[Value, Value], None] = lambda panel, row: None,
    ) -> Iterator[tuple[Value, Value, Pointer]]:
        """Yield each panel and row with its sums. `prefetch(panel, row)` comes a tile earlier."""
        b, tile, initial = sums.b, Rows(sums, self.columns), sums.b.stack(i32, self.columns)

        def before(first: Value, end: Value) -> None:
            for row in b.range(first, end):
                prefetch(panel, row)

        for panel in b.range(*right.panels):
            for first, end in Tile(self.arithmetic, self.vectors).multiply(
                left.rows,
                lambda row: left.start + left.offsets(row),
                runs,
                right.prepare(panel, initial),
                initial=Rows(initial, 0),
                sums=lambda first: tile,
                stream=right.stream,
                before=before,
            ):
                for row in b.range(first, end):
                    yield panel, row, tile(row - first)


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
