"""Constant weights, packed into the panels that the microkernel streams through."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from attrs import frozen

from irc.backends.cpu.codegen import (
    Amount,
    Index,
    Pointer,
    Value,
    ceil_div,
    f32,
    i64,
)
from irc.backends.cpu.kernels.arithmetic import Arithmetic, Array
from irc.backends.cpu.kernels.epilogue import Destination
from irc.backends.cpu.kernels.microkernel import MAX_TILE_ROWS, Runs, Tile, best_tile
from irc.backends.cpu.kernels.tasks import Product, aligned, round_up
from irc.backends.cpu.kernels.vectors import Piece, Rows, unrolled_pieces

CHUNK_STEPS = 1024
"""A longer panel is used a chunk at a time, so that this chunk and the next fit in the L2 cache."""
RESIDENT_BYTES = 128 << 10
"""Weights no larger than this are not worth prefetching."""
_OFFSETS = 16
"""The stack's room for the offsets of runs grows by this many, so that most windows share their code."""


@frozen
class Panels:
    """`sets` matrices of `columns` each. A panel is `headers` rows such as the bias, and then its weights.

    The inner axis is `runs` stretches of `run` elements, each contiguous in a row of the left side.
    """

    arithmetic: Arithmetic
    columns: int
    run: int
    runs: int = 1
    sets: int = 1
    headers: int = 1

    @cached_property
    def tile(self) -> Tile:
        return best_tile(self.arithmetic, self.columns)

    @cached_property
    def per_set(self) -> int:
        return ceil_div(self.columns, self.tile.columns)

    @cached_property
    def run_steps(self) -> int:
        return ceil_div(self.run, self.arithmetic.depth)

    @cached_property
    def panel_words(self) -> int:
        return (self.headers + self.runs * self.run_steps) * self.tile.width

    @property
    def size(self) -> int:
        """In bytes."""
        return 4 * self.sets * self.per_set * self.panel_words

    @property
    def streams(self) -> bool:
        return self.size > RESIDENT_BYTES

    def product(self, rows: Amount, row_bytes: Amount, copies: Amount = 1, sets: int = 1) -> Product:
        work = self.panel_words // self.arithmetic.target.lanes + 4 * self.tile.vectors
        return Product(rows, row_bytes, sets * self.per_set, self.tile.columns, work, copies)

    def sums_bytes(self, rows: Amount) -> Any:
        """The scratch memory that `multiply` needs. It leaves a row of slack for masked reads."""
        chunked = self.runs * self.run_steps > CHUNK_STEPS
        return aligned(4 * self.tile.width * ((rows if chunked else MAX_TILE_ROWS) + 1))

    def pack(self, out: Array, index: int, weights: Array, headers: Sequence[Array | None]) -> None:
        self.pack_lazily(out, index, lambda columns: weights[..., columns], headers)

    def pack_lazily(
        self, out: Array, index: int, weights: Callable[[slice], Array], headers: Sequence[Array | None]
    ) -> None:
        """Write one set into zeroed bytes. `weights` gives some columns as [..., elements, columns].

        Each stretch of `elements` is padded to whole steps, as `stage` pads the left side.
        """
        arithmetic, tile = self.arithmetic, self.tile
        depth, header_words = arithmetic.depth, self.headers * tile.width
        panels = out[: self.size].view(np.float32).reshape(self.sets, self.per_set, self.panel_words)[index]
        for panel, first in zip(panels, range(0, self.columns, tile.columns), strict=True):
            columns = slice(first, first + tile.columns)
            used = min(tile.columns, self.columns - first)
            for row, header in zip(
                panel[:header_words].reshape(self.headers, tile.width), headers, strict=True
            ):
                if header is not None:
                    words = row.view(np.int32) if header.dtype == np.int32 else row
                    words[:: tile.width // tile.columns][:used] = header[columns]
            block = weights(columns)
            shape = (*block.shape[:-2], ceil_div(block.shape[-2], depth), tile.columns, depth)
            body = panel[header_words:].view(arithmetic.weight).reshape(shape)
            for phase in range(depth):
                part = block[..., phase::depth, :]
                body[..., : part.shape[-2], :used, phase] = arithmetic.encode(part)

    def locate(self, packed: Pointer, panel: Value) -> Pointer:
        return packed.cast(f32) + panel * panel.b.setting(self.panel_words)

    def multiply(
        self,
        panel: Pointer,
        count: Value,
        left: Callable[[Value], Pointer],
        sums: Pointer,
        *,
        run_offset: Callable[[Value], Index] = lambda run: 0,
        live_runs: tuple[Value, Value] | None = None,
        initial: Pointer | None = None,
        prefetch: Callable[[Value], None] | None = None,
    ) -> Iterator[tuple[Value, Pointer]]:
        """Multiply `count` rows by a panel, and yield each row with its sums.

        Sums start from the row `initial`, or else the first header. `prefetch(row)` comes a tile early.
        Outside the range `live_runs`, which is not empty, the left side is all zeros.
        """
        b, width, accumulator = count.b, self.tile.width, self.arithmetic.accumulator
        sums, initial = sums.cast(accumulator), (initial or panel).cast(accumulator)
        # A long run is cut into parts, and a chunk is either some runs or one part.
        parts = max(1, ceil_div(self.run_steps, CHUNK_STEPS))
        part_steps = ceil_div(self.run_steps, parts)
        chunks = ceil_div(self.runs * parts, CHUNK_STEPS // max(part_steps, 1))
        per_chunk = ceil_div(self.runs * parts, chunks)
        start, offsets = b.variable(initial), b.stack(i64, round_up(per_chunk, _OFFSETS))

        def tile_sums(first: Value) -> Rows:
            return Rows(sums + first * width if chunks > 1 else sums, width)

        def before(first: Value, end: Value) -> None:
            if prefetch:
                for row in b.few(first, last.select(end, first)):
                    prefetch(row)

        lowest, highest = (b.setting(run * parts) for run in live_runs or (0, self.runs))
        for first_part in b.range(lowest, highest, b.setting(per_chunk)) if chunks > 1 else [lowest]:
            end_part = (first_part + b.setting(per_chunk)).at_most(highest)
            last = end_part.eq(highest)
            run_steps, steps = b.setting(self.run_steps), b.setting(part_steps)
            skipped = first_part % parts * steps
            if parts > 1:
                steps = (run_steps - skipped).at_most(steps)
            for part in b.few(first_part, end_part):
                offsets[part - first_part] = run_offset(part // parts) + skipped * self.arithmetic.depth
            for first, end in self.tile.multiply(
                count,
                left,
                Runs(offsets, end_part - first_part, steps),
                panel + (self.headers + first_part // parts * run_steps + skipped) * width,
                initial=Rows(start.value, (first_part > lowest).select(width, 0) if chunks > 1 else 0),
                sums=tile_sums,
                stream=4 * width * per_chunk * part_steps * self.streams,
                before=before,
            ):
                for row in b.few(first, last.select(end, first)):
                    yield row, tile_sums(first)(row - first)
            start.value = sums

    def pieces(self, panel: Value) -> Iterator[Piece]:
        """Cover the columns of a set's panel, of which the last may be narrower."""
        b, full = panel.b, self.tile.columns
        rest = self.columns - (self.per_set - 1) * full
        if self.per_set == 1 or rest == full:
            yield from unrolled_pieces(b, rest)
        else:
            for last in b.either((panel + 1).eq(b.setting(self.per_set))):
                yield from unrolled_pieces(b, rest if last else full)

    def write(self, destination: Destination, row: Value, column: Value, panel: Value, sums: Pointer) -> None:
        """Finish a row of a set's panel, whose first column is `column` of the destination."""
        for piece in self.pieces(panel):
            if self.arithmetic.columns > 1:
                result = (sums + piece.offset).load(piece.lanes)
            else:
                lanes, result = row.b.target.lanes, row.b.value(0, f32.vector(piece.lanes))
                for lane in range(piece.lanes):
                    result = result.with_lane(lane, (sums + lane * lanes).load(lanes).sum())
            destination.write(row, column, piece, result)

    def padded(self, elements: int) -> int:
        return round_up(elements, self.arithmetic.depth)
