"""Products of bytes with constant weights: any convolution, of which a matrix product is the plainest.

A task copies the inputs under its block of outputs, padded with their zero point. The copy has a plane for
each phase of the vertical stride, so that the windows of a whole block lie evenly spaced if one counts a few
surplus windows at the end of each row. A table gives the output pixel of each window, or -1.
"""

from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from attrs import frozen

from irc.backends.cpu.codegen import (
    Amount,
    Builder,
    Plan,
    Pointer,
    Target,
    Value,
    ceil_div,
    i32,
    i64,
    least,
    most,
    select,
    u8,
)
from irc.backends.cpu.kernels.arithmetic import Array
from irc.backends.cpu.kernels.epilogue import Destination, Epilogue, Strides, row_strides
from irc.backends.cpu.kernels.integer.amx import best_engine
from irc.backends.cpu.kernels.integer.engines import Engine, Left, Right, RowSums
from irc.backends.cpu.kernels.microkernel import Runs
from irc.backends.cpu.kernels.panels import RESIDENT_BYTES
from irc.backends.cpu.kernels.staging import Patch, Staging
from irc.backends.cpu.kernels.tasks import CACHE_LINE, Product, aligned, round_up, share, unravel
from irc.backends.cpu.kernels.transposed import phase_grid, phase_taps, phase_window
from irc.backends.cpu.kernels.vectors import wide_pieces
from irc.backends.cpu.kernels.window import Geometry, Plane, span, steps_inside
from irc.backends.cpu.program.operations import Pair, Window

_HEADERS = 2
"""A panel starts with each column's sum, less its zero point for each weight, and with that zero point."""
_SLACK = 4 * CACHE_LINE
"""What vectors may touch beyond the end of a table or of the staged inputs."""
_WIDEST_STRIDE = 1 << 20
"""Of rows that are read in place. Their offsets must fit in 32 bits."""


class _Block(NamedTuple):
    """Either whole rows of the grid of windows, or a part of one row."""

    y: Value
    x: Value
    height: Value
    width: Value


@frozen
class IntegerConvolution:
    """epilogue(the convolution of x - zero_point with weights - their zero points), for u8 `x`.

    Its pointers are (x, packed, output, zero_point, *operands).
    """

    target: Target
    channels: int
    outputs: int
    window: Window
    groups: int = 1
    is_transposed: bool = False
    has_weight_offsets: bool = False
    """Whether any zero point of the weights is other than 0 for i8, or 128 for u8."""
    epilogue: Epilogue | None = None

    @cached_property
    def _sliding(self) -> Window:
        return phase_window(self.window) if self.is_transposed else self.window

    @property
    def _phases(self) -> Pair:
        return self.window.strides if self.is_transposed else (1, 1)

    @cached_property
    def _bundles(self) -> int:
        """Groups that would each leave most of a vector idle are multiplied together, with zeros between."""
        divisors = (count for count in range(1, self.groups + 1) if self.groups % count == 0)
        return min(
            (count for count in divisors if self.outputs <= count * self.target.lanes), default=self.groups
        )

    @property
    def _pixel(self) -> int:
        return self.channels // self._bundles

    @property
    def _columns(self) -> int:
        return self.outputs // self._bundles

    @cached_property
    def _engine(self) -> Engine:
        return best_engine(self.target, self._columns)

    @property
    def _sets(self) -> int:
        return self._bundles * self._phases[0] * self._phases[1]

    @property
    def _panels(self) -> int:
        """In a set."""
        return ceil_div(self._columns, self._engine.columns)

    @property
    def _run_taps(self) -> int:
        """Without dilation, the taps of a row of the window make one run."""
        return self._sliding.kernel[1] if self._sliding.dilations[1] == 1 else 1

    @property
    def _runs(self) -> int:
        return self._sliding.taps // self._run_taps

    @property
    def _padded_run(self) -> int:
        return round_up(self._run_taps * self._pixel, self._engine.step)

    @property
    def _skip(self) -> int:
        """A window one pixel wide skips the columns between its strides, and so does the copy."""
        return self._sliding.strides[1] if self._sliding.kernel[1] == 1 else 1

    @property
    def _may_read_in_place(self) -> bool:
        is_whole = self._sliding == Window((1, 1)) and self._padded_run == self._pixel
        return is_whole and self._engine.arithmetic.element == u8 and not self.has_weight_offsets

    @property
    def _panel_bytes(self) -> int:
        engine = self._engine
        return engine.columns * (4 * _HEADERS + self._runs * self._padded_run * engine.element_bytes)

    @property
    def packed_bytes(self) -> int:
        return self._sets * self._panels * self._panel_bytes

    def pack(self, weights: Array, zero_points: Array, out: Array) -> None:
        """`weights` is [outputs, channels / groups, height, width] in i8 or u8, transposed or not."""
        panels = (
            out[: self.packed_bytes]
            .view(np.int32)
            .reshape(self._bundles, -1, self._panels, self._panel_bytes // 4)
        )
        width, middle = self._engine.columns, 128 if weights.dtype == np.uint8 else 0
        for bundle, panel in product(range(self._bundles), range(self._panels)):
            first = bundle * self._columns + panel * width
            own = slice(first, min(first + width, (bundle + 1) * self._columns))
            signed = (weights[own] ^ np.uint8(middle)).view(np.int8) if middle else weights[own]
            offsets = (zero_points[own].astype(np.int32) - middle).astype(np.int8)
            for phase, filters in enumerate(self._filters(signed.transpose(0, 2, 3, 1), offsets)):
                self._pack_panel(filters, offsets, panels[bundle, phase, panel])

    def _filters(self, weights: Array, offsets: Array) -> Array:
        """Some outputs' weights as [phases, outputs, height, width, the channels of their bundle]."""
        if self._bundles == self.groups and not self.is_transposed:
            return weights[None]
        count, channels = len(weights), weights.shape[-1]
        spread = np.empty((self._sets // self._bundles, count, *self._sliding.kernel, self._pixel), np.int8)
        spread[...] = offsets[:, None, None, None]
        size = min(self.outputs // self.groups, count)
        for group in range(self.groups // self._bundles):
            own, inputs = (
                slice(group * size, (group + 1) * size),
                slice(group * channels, (group + 1) * channels),
            )
            if not self.is_transposed:
                spread[0, own, :, :, inputs] = weights[own]
                continue
            for (y, x), phase, (row, column) in phase_taps(self.window):
                spread[phase, own, row, column, inputs] = weights[own, y, x]
        return spread

    def _pack_panel(self, filters: Array, offsets: Array, out: Array) -> None:
        engine, count = self._engine, len(filters)
        padded = np.zeros((engine.columns, self._runs, self._padded_run), engine.arithmetic.weight)
        padded[:count, :, : self._run_taps * self._pixel] = filters.reshape(count, self._runs, -1)
        totals, zero_points = out[: _HEADERS * engine.columns].reshape(_HEADERS, -1)[:, :count]
        zero_points[:] = offsets
        totals[:] = padded[:count].sum(axis=(1, 2), dtype=np.int32) - filters[0].size * zero_points
        words = engine.arranged(padded.reshape(engine.vectors, self.target.lanes, -1).view(np.int32))
        out[_HEADERS * engine.columns :].reshape(words.shape)[...] = words

    def plan(
        self, threads: Amount, batch: Amount, size: Plane, output: Plane, pads: Plane, strides: Strides = None
    ) -> Plan:
        engine, window, copies = self._engine, self._sliding, batch * self._sets
        grid, pads, cropped = (
            phase_grid(self.window, output, pads) if self.is_transposed else (output, pads, (0, 0))
        )
        pixel_bytes, (height, width) = self._pixel * engine.element_bytes, grid
        row_bytes = pixel_bytes * min(window.taps, window.strides[0] * window.strides[1])
        work = engine.work(self._runs * self._padded_run)
        whole = Product(height * width, row_bytes, self._panels, engine.columns, work, copies)
        threads = whole.threads(threads)
        blocks = whole.row_blocks(threads)
        bands, segments = least(blocks, height), ceil_div(blocks, most(height, 1))
        tallest, widest = ceil_div(height, bands), ceil_div(width, segments)
        blocks = select(least(copies, height, width), bands * segments, 0)
        parts = whole.panel_groups(threads, blocks, staged=True)

        windows = ceil_div(span(window, 1, most(widest, 1)), window.strides[1])
        table = aligned(4 * tallest * windows) + _SLACK
        planes = min(window.strides[0], window.extent(0))
        rows = least(
            planes * (tallest + (window.extent(0) - 1) // window.strides[0]), window.kernel[0] * tallest
        )
        staged = (rows * windows + engine.rows) * (window.strides[1] // self._skip * pixel_bytes)
        scratch = engine.sums_bytes + 3 * table + aligned(staged) + _SLACK
        strides = row_strides(strides, self.epilogue, self.channels, self.outputs)
        integers = (*strides, *size, *grid, *pads, *output, *cropped, bands, segments, parts, table)
        return Plan(integers, copies * blocks * parts, scratch)

    def emit(self, b: Builder) -> None:
        source, packed, output, zero_point = b.pointer(u8), b.pointer(u8), b.pointer(i32), b.pointer(u8)[0]
        destination, geometry = Destination(output, self.epilogue), Geometry.take(b)
        height, width, above, before, bands, segments, parts, table = b.integers(8)
        engine, (down, across), stride = self._engine, self._phases, destination.input_stride
        sums, tables = b.scratch.cast(i32), b.scratch + engine.sums_bytes
        offsets, pixels, row_sums = ((tables + table * index).cast(i32) for index in range(3))

        image, band, segment, own_set, part = unravel(b.task, bands, segments, self._sets, parts)
        bundle, phase_y, phase_x = unravel(own_set, down, across)
        (y, bottom), (x, right) = (
            share(band, bands, geometry.output_height),
            share(segment, segments, geometry.output_width),
        )
        block = _Block(y, x, bottom - y, right - x)
        source += image * geometry.height * geometry.width * stride + bundle * self._pixel
        stage = (tables + 3 * table).cast(engine.arithmetic.element)
        step = self._sliding.strides[1] // self._skip * self._pixel
        start, spacing, windows = b.variable(stage), b.variable(b.value(step)), b.variable(block.width)
        runs = Runs(b.stack(i64, self._runs), self._runs, self._padded_run // engine.step)
        is_plain = (
            geometry.height.eq(1)
            & height.eq(1)
            & geometry.width.eq(width)
            & (geometry.top | geometry.left).eq(0)
        )
        is_plain &= (block.width >= engine.rows) & (stride <= _WIDEST_STRIDE)
        for is_in_place in b.either(is_plain) if self._may_read_in_place else [False]:
            if is_in_place:
                start.value, spacing.value, runs.offsets[0] = source + block.x * stride, stride, 0
            else:
                windows.value = self._stage(source, stride, zero_point, stage, geometry, block, runs.offsets)

        # The tables are filled a vector at a time. Each row overwrites the excess of the one before.
        listed, lanes = windows.value if engine.needs_even_rows else block.width, b.target.lanes
        for row in b.range(block.height):
            output_y = (block.y + row) * down + phase_y - above
            is_inside = (output_y >= 0) & (output_y < height)
            for first in b.range(0, listed, lanes):
                column = b.iota(i32, lanes) + first.cast(i32)
                output_x = column * across + (block.x * across + phase_x - before).cast(i32)
                is_wanted = (column < block.width.cast(i32)) & (output_x >= 0) & (output_x < width.cast(i32))
                pixel = (is_wanted & is_inside).select(output_x + (output_y * width).cast(i32), -1)
                (pixels + row * listed + first).store(pixel)
                (offsets + row * listed + first).store(
                    (column + (row * windows.value).cast(i32)) * spacing.value.cast(i32)
                )
        left = Left(
            start.value,
            lambda at: offsets[at].cast(i64),
            (block.height - 1) * listed + block.width,
            spacing.value,
        )
        if self.has_weight_offsets:
            RowSums(engine.arithmetic)(left, runs, self._run_taps * self._pixel, row_sums)
        destination.advance(image * height * width, bundle * self._columns)

        def headers(panel: Value) -> Pointer:
            return (packed + (own_set * self._panels + panel) * self._panel_bytes).cast(i32)

        def prepare(panel: Value, initial: Pointer) -> Pointer:
            for piece in wide_pieces(b, engine.columns):
                piece.store(
                    initial, piece.load(headers(panel)) * (engine.arithmetic.shift - zero_point.cast(i32))
                )
            return headers(panel) + _HEADERS * engine.columns

        def prefetch(panel: Value, at: Value) -> None:
            destination.prefetch(pixels[at].cast(i64), panel * engine.columns, engine.columns)

        stream = self._panel_bytes * (self.packed_bytes > RESIDENT_BYTES)
        panels = Right(share(part, parts, self._panels), prepare, stream)
        with engine.started(b):
            for panel, at, own_sums in engine.multiply(left, runs, panels, sums, prefetch):
                row_sum = row_sums[at] if self.has_weight_offsets else None
                self._finish(
                    destination,
                    pixels[at].cast(i64),
                    panel,
                    own_sums,
                    row_sum,
                    headers(panel) + engine.columns,
                )

    def _finish(
        self,
        destination: Destination,
        pixel: Value,
        panel: Value,
        sums: Pointer,
        row_sum: Value | None,
        offsets: Pointer,
    ) -> None:
        b, full = pixel.b, self._engine.columns
        rest = self._columns - (self._panels - 1) * full
        with b.when(pixel >= 0):
            for is_last in (
                [True] if self._panels == 1 or rest == full else b.either(panel.eq(self._panels - 1))
            ):
                for piece in wide_pieces(b, rest if is_last else full):
                    result = (sums + piece.offset).load(piece.lanes)
                    if row_sum is not None:
                        result -= (offsets + piece.offset).load(piece.lanes) * row_sum
                    destination.write(pixel, panel * full, piece, result)

    def _stage(
        self,
        source: Pointer,
        stride: Value,
        fill: Value,
        stage: Pointer,
        geometry: Geometry,
        block: _Block,
        starts: Pointer,
    ) -> Value:
        """Copy a block's inputs, and note where a window's runs start. Returns a staged row's windows."""
        b, window, pixel, skip = source.b, self._sliding, self._pixel, self._skip
        (down, across), dilation = window.strides, window.dilations[0]
        windows = block.width + (window.extent(1) - 1) // across
        columns, x = windows * (across // skip), block.x * across - geometry.left
        first, end = steps_inside(x, skip, columns, geometry.width)
        # Where the windows leave rows out, each row of taps gets a plane of its own.
        shared = block.height + (window.extent(0) - 1) // down
        together, apart = shared * min(down, window.extent(0)), block.height * window.kernel[0]
        is_sparse = apart < together
        patch = Patch(
            rows=together.at_most(apart),
            band=is_sparse.select(block.height, shared),
            top=block.y * down - geometry.top,
            inner_step=down,
            outer_step=is_sparse.select(dilation, 1),
            height=geometry.height,
            row_stride=geometry.width * stride,
            columns=columns,
            first=first,
            end=end,
            column_stride=stride * skip,
            channels=pixel,
            pixel=pixel,
            fill=fill.cast(i64),
        )
        Staging(self._engine.arithmetic, u8)(source + x * stride, stage, patch)
        for run in b.range(self._runs):
            tap, column = unravel(run, self._runs // window.kernel[0])
            row = is_sparse.select(
                tap * block.height, tap * dilation % down * shared + tap * dilation // down
            )
            starts[run] = (row * columns + column * window.dilations[1]) * pixel
        return windows
