"""The product of a matrix with coded weights, from one row to many."""

from collections.abc import Iterator
from functools import cached_property

from attrs import frozen

from irc.backends.cpu.codegen import (
    Amount,
    Builder,
    Plan,
    Target,
    Value,
    ceil_div,
    f32,
    least,
    select,
    u8,
)
from irc.backends.cpu.kernels.arithmetic import Arithmetic
from irc.backends.cpu.kernels.coded.exact import Exact
from irc.backends.cpu.kernels.coded.method import Method, RowByStrip, Unpacking
from irc.backends.cpu.kernels.coded.rounded import Rounded
from irc.backends.cpu.kernels.coded.strips import STRIP, Strips
from irc.backends.cpu.kernels.epilogue import Destination, Epilogue
from irc.backends.cpu.kernels.microkernel import Fetch
from irc.backends.cpu.kernels.tasks import Product, aligned, share, unravel, useful_threads
from irc.backends.cpu.kernels.vectors import Piece, Rows, clear, pieces
from irc.backends.cpu.program.coding import CodedMatrix

_CHUNK_DEPTH = 640
"""The most of a panel that is unpacked at a time."""
_STREAMED_BYTES = 64 << 10
"""About how much of the weights a task takes where there are few rows."""


@frozen
class CodedGemm:
    """epilogue(a @ weights). Its pointers are (a, strips, output, *operands).

    A task is a block of rows and some groups of strips. With few rows a group is one strip, and else a panel.
    """

    target: Target
    matrix: CodedMatrix
    is_rounded: bool
    epilogue: Epilogue | None = None

    @cached_property
    def packer(self) -> Strips:
        return Strips(self.matrix)

    @cached_property
    def _method(self) -> Method:
        return (Rounded if self.is_rounded else Exact)(self.target, self.matrix.coding)

    @property
    def _chunk_spans(self) -> int:
        return ceil_div(self.matrix.spans, ceil_div(self.matrix.depth, _CHUNK_DEPTH))

    @property
    def _panel_bytes(self) -> int:
        """Or the room for a few padded rows, which use no panel."""
        method = self._method
        padded = 4 * method.few_rows * (self.matrix.spans * method.input_span + STRIP) * self._pads_rows
        return aligned(max(self._chunk_spans * method.panel_span_bytes, padded))

    @property
    def _pads_rows(self) -> bool:
        return not self.is_rounded and self.matrix.depth % self.matrix.coding.span > 0

    def plan(self, threads: Amount, rows: Amount, strides: tuple[Amount, ...]) -> Plan:
        method, strips, is_few = self._method, self.packer, rows <= self._method.few_rows
        row_bytes = self.matrix.spans * method.input_span * method.input.bits // 8
        work = self._method.width // self.target.lanes * row_bytes // 4
        product = Product(rows, row_bytes, ceil_div(self.matrix.columns, method.width), method.width, work)
        many_threads = product.threads(threads)
        blocks = select(is_few, 1, product.row_blocks(many_threads))
        few_threads = useful_threads(threads, strips.packed_bytes // 2)
        streams = few_threads * ceil_div(strips.packed_bytes, few_threads * _STREAMED_BYTES)
        groups = select(is_few, least(streams, strips.count), product.panel_groups(many_threads, blocks, 0))
        scratch = self._panel_bytes + 4 * method.width * ceil_div(rows, blocks)
        return Plan((*strides, rows, blocks, groups), least(rows, blocks) * groups, scratch)

    def emit(self, b: Builder) -> None:
        method, strips, columns = self._method, self.packer, self.matrix.columns
        source, packed, output = b.pointer(method.input), b.pointer(u8), b.pointer(f32)
        destination, (rows, blocks, groups) = Destination(output, self.epilogue), b.integers(3)
        block, group = unravel(b.task, groups)
        (first, end), is_few = share(block, blocks, rows), rows <= method.few_rows
        left = Rows(source + first * destination.input_stride, destination.input_stride)
        if self._pads_rows:
            left = self._padded(left, rows, is_few)
        sums = Rows((b.scratch + self._panel_bytes).cast(f32), method.width)
        per_panel = method.width // STRIP
        unit = is_few.select(1, per_panel)
        begin, stop = (edge * unit for edge in share(group, groups, (unit + (strips.count - 1)) // unit))
        stop = stop.at_most(strips.count)
        for strip in b.range(begin, stop, per_panel):
            column, count = strip * STRIP, (stop - strip).at_most(per_panel)
            weights = Rows(packed + strip * strips.strip_bytes, strips.strip_bytes)
            for tile_first, tile_end, is_last in self._tiles(weights, count, left, end - first, sums, is_few):
                with b.when(is_last):
                    for row in b.range(tile_first, tile_end):
                        for piece in self._pieces(b, (count * STRIP).at_most(columns - column)):
                            destination.write(first + row, column, piece, piece.load(sums(row)))
                    for row in b.range(tile_end, (2 * tile_end - tile_first).at_most(end - first)):
                        destination.prefetch(first + row, column, method.width)

    def _pieces(self, b: Builder, count: Value) -> Iterator[Piece]:
        lanes = self.target.lanes
        if self.matrix.columns % lanes:
            return pieces(b, count)
        return (Piece(offset, lanes) for offset in b.range(0, count, lanes))

    def _padded(self, left: Rows, rows: Value, is_few: Value) -> Rows:
        """A few rows are read in whole spans, so they are copied and get zeros after them."""
        b, length = rows.b, self.matrix.spans * self._method.input_span + STRIP
        copy, start = Rows(b.scratch.cast(f32), length), b.variable(left.start)
        with b.when(is_few):
            clear(copy.start, rows * length)
            for row in b.range(rows):
                Arithmetic(self.target).stage(left(row), copy(row), self.matrix.depth)
            start.value = copy.start
        return Rows(start.value, is_few.select(length, left.stride))

    def _tiles(
        self, weights: Rows, strips: Value, left: Rows, rows: Value, sums: Rows, is_few: Value
    ) -> Iterator[tuple[Value, Value, Value]]:
        """Multiply by up to a panel. Yield each tile's rows, and whether their sums are complete."""
        b, method, spans = rows.b, self._method, self.matrix.spans
        chunk = is_few.select(spans, self._chunk_spans)
        tiles = is_few.select(1, (rows + (method.height - 1)) // method.height)
        # Each tile fetches its share of the next panel.
        turns, upcoming = tiles * ceil_div(spans, self._chunk_spans), b.variable(weights(strips))
        pace = (turns + (method.width // STRIP * weights.stride - 1)) // turns
        for start in b.range(0, spans, chunk):
            stop = (start + chunk).at_most(spans)
            with b.when(~is_few):
                self._unpack(weights, strips, start, stop)
            for tile in b.range(tiles):
                first, end = share(tile, tiles, rows)
                for few in b.either(is_few):
                    if few:
                        self._stream(weights, strips, left, rows, sums)
                    else:
                        fetch = Fetch(upcoming.value, pace)
                        self._add_tile(sums.part(first), end - first, left.part(first), start, stop, fetch)
                        upcoming.value += pace
                yield first, end, stop.eq(spans)

    def _stream(self, weights: Rows, strips: Value, left: Rows, rows: Value, sums: Rows) -> None:
        b, kernel = rows.b, RowByStrip(self._method)
        for strip in b.range(strips):
            for row in b.range(rows):
                b.run(kernel, 0, left(row), weights(strip), sums(row) + strip * STRIP, self.matrix.spans)

    def _add_tile(self, sums: Rows, rows: Value, left: Rows, start: Value, stop: Value, fetch: Fetch) -> None:
        """For the spans from `start` to `stop`, which the panel holds."""
        b, method, span = rows.b, self._method, self.matrix.coding.span
        with b.when(start.eq(0)):
            clear(sums.start, rows * method.width)
        depth = (stop * span).at_most(self.matrix.depth) - start * span
        method.add_tile(sums, rows, left.part(0, start * method.input_span), depth, b.scratch, fetch)

    def _unpack(self, weights: Rows, strips: Value, start: Value, stop: Value) -> None:
        """A narrow panel repeats its last strip, since stale numbers could be subnormal and slow."""
        b, method = strips.b, self._method
        for strip in b.range(method.width // STRIP):
            source = weights(strip.at_most(strips - 1))
            b.run(Unpacking(method), 0, source, b.scratch + strip * (4 * STRIP), start, stop)
