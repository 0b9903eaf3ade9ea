"""The product of an image's windows with packed weights, which both kinds of convolution are.

A task first copies the inputs under its block of output pixels, with their padding, into scratch memory.
Each input is copied about once, not once for each tap, and the product then has no edges to mind.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

from attrs import define, frozen

from irc.backends.cpu.codegen import (
    Amount,
    Builder,
    Index,
    Plan,
    Pointer,
    Target,
    Value,
    ceil_div,
    f32,
    i64,
    least,
    most,
    select,
    u8,
)
from irc.backends.cpu.kernels.arithmetic import Arithmetic
from irc.backends.cpu.kernels.epilogue import Destination, Epilogue, Strides, row_strides
from irc.backends.cpu.kernels.panels import Panels
from irc.backends.cpu.kernels.staging import Patch, Staging
from irc.backends.cpu.kernels.tasks import aligned, round_up, share, unravel
from irc.backends.cpu.kernels.window import Geometry, Plane, span, steps_inside, taps_inside
from irc.backends.cpu.program.operations import Window


@define
class Block:
    """The output pixels of a task: either whole rows, or a part of one row."""

    image: Value
    group: Value
    y: Value
    x: Value
    height: Value
    width: Value


class Writer(NamedTuple):
    """What becomes of the sums for a panel of a group and a pixel of a block."""

    write: Callable[[Value, Value, Pointer], None]
    prefetch: Callable[[Value, Value], None] = lambda panel, pixel: None


@frozen
class SlidingProduct:
    """Its pointers are (x, packed, output, *operands)."""

    target: Target
    channels: int
    outputs: int
    window: Window
    groups: int = 1
    epilogue: Epilogue | None = None
    bf16: bool = False

    @property
    def panels(self) -> Panels:
        raise NotImplementedError

    @property
    def sliding(self) -> Window:
        """The window that moves over the input."""
        return self.window

    @property
    def packed_bytes(self) -> int:
        return self.panels.size

    def _panels(self, arithmetic: Arithmetic, columns: int, sets: int) -> Panels:
        """Without dilation, the taps of a row of the window make one run."""
        adjacent = self.sliding.kernel[1] if self.sliding.dilations[1] == 1 else 1
        pixel = round_up(self.channels // self.groups, arithmetic.depth)
        return Panels(arithmetic, columns, adjacent * pixel, self.sliding.taps // adjacent, sets)

    @cached_property
    def _pixel(self) -> int:
        """The elements of a staged pixel."""
        return self.panels.padded(self.channels // self.groups)

    @cached_property
    def _column_step(self) -> int:
        """A window one pixel wide skips the columns between its strides, and so does the copy."""
        return self.sliding.strides[1] if self.sliding.kernel[1] == 1 else 1

    def _plan(
        self,
        threads: Amount,
        batch: Amount,
        size: Plane,
        grid: Plane,
        pads: Plane,
        strides: Strides,
    ) -> Plan:
        panels, window, (height, width) = self.panels, self.sliding, grid
        pixel_bytes = self._pixel * panels.arithmetic.element.bits // 8
        row_bytes = pixel_bytes * min(window.taps, window.strides[0] * window.strides[1])
        copies = batch * self.groups
        product = panels.product(height * width, row_bytes, copies, panels.sets // self.groups)
        threads = product.threads(threads)
        blocks = product.row_blocks(threads)
        bands, segments = least(blocks, height), ceil_div(blocks, most(height, 1))
        block = ceil_div(height, bands), ceil_div(width, segments)
        blocks = select(least(copies, height, width), bands * segments, 0)
        groups = product.panel_groups(threads, blocks, staged=True)
        staged_rows = least(span(window, 0, block[0]), window.kernel[0] * block[0])
        staged_columns = ceil_div(span(window, 1, block[1]), self._column_step)
        offsets = panels.sums_bytes(block[0] * block[1])
        stage = offsets + aligned(8 * block[0] * block[1])
        scratch = stage + 64 + aligned(most(0, staged_rows * staged_columns * pixel_bytes))
        strides = row_strides(strides, self.epilogue, self.channels, self.outputs)
        integers = (*strides, *size, *grid, *pads, bands, segments, groups, offsets, stage)
        return Plan(integers, copies * blocks * groups, scratch)

    def emit(self, b: Builder) -> None:
        source, packed, output = b.pointer(f32), b.pointer(u8), b.pointer(f32)
        destination, geometry = Destination(output, self.epilogue), Geometry.take(b)
        bands, segments, panel_groups, offsets_at, stage_at = b.integers(5)
        panels, window, stride = self.panels, self.sliding, destination.input_stride
        per_group = b.setting(panels.sets // self.groups * panels.per_set)
        channels = b.setting(self.channels // self.groups)

        image, group, band, segment, part = unravel(b.task, self.groups, bands, segments, panel_groups)
        y, bottom = share(band, bands, geometry.output_height)
        x, right = share(segment, segments, geometry.output_width)
        block = Block(image, group, y, x, bottom - y, right - x)
        source += image * geometry.height * geometry.width * stride + group * channels

        stage = (b.scratch + stage_at).cast(panels.arithmetic.element)
        offsets = (b.scratch + offsets_at).cast(i64)
        row_pitch, tap_pitch = self._stage(source, stride, stage, geometry, block)
        column_pitch = b.setting(window.strides[1] // self._column_step * self._pixel)
        for row in b.range(block.height):
            for column in b.range(block.width):
                offsets[row * block.width + column] = row * row_pitch + column * column_pitch

        def left(pixel: Value) -> Pointer:
            return stage + offsets[pixel]

        def run_offset(run: Value) -> Index:
            row, column = unravel(run, b.setting(panels.runs // window.kernel[0]))
            return row * tap_pitch + column * b.setting(window.dilations[1] * self._pixel)

        writer, pixels = self._writer(destination, geometry, block), block.height * block.width
        live = None if window.dilations == (1, 1) else self._live_runs(geometry, block)
        for panel in b.range(*share(part, panel_groups, per_group)):
            weights = panels.locate(packed, group * per_group + panel)
            prefetch = partial(writer.prefetch, panel)
            for pixel, sums in panels.multiply(
                weights, pixels, left, b.scratch, run_offset=run_offset, live_runs=live, prefetch=prefetch
            ):
                writer.write(panel, pixel, sums)

    def _live_runs(self, geometry: Geometry, block: Block) -> tuple[Value, Value]:
        """The runs before and after these lie in the padding for the whole block, as dilated ones may."""
        window, per_row = self.sliding, self.panels.runs // self.sliding.kernel[0]

        def live_taps(axis: int, first: Value, count: Value, pad: Value, size: Value) -> tuple[Value, Value]:
            nearest, farthest = (output * window.strides[axis] - pad for output in (first, first + count - 1))
            return taps_inside(window, axis, farthest, size)[0], taps_inside(window, axis, nearest, size)[1]

        top, bottom = live_taps(0, block.y, block.height, geometry.top, geometry.height)
        left, right = (
            live_taps(1, block.x, block.width, geometry.left, geometry.width) if per_row > 1 else (0, 1)
        )
        pitch, runs = top.b.setting(per_row), top.b.setting(self.panels.runs)
        start = (top * pitch + left).at_most(runs - 1)
        return start, ((bottom - 1) * pitch + right).at_least(start + 1)

    def _stage(
        self, source: Pointer, stride: Value, stage: Pointer, geometry: Geometry, block: Block
    ) -> tuple[Value, Value]:
        """Copy a block's inputs. Returns the distances between rows of outputs and between rows of taps."""
        b, window, step = source.b, self.sliding, self._column_step
        pixel, dilation = b.setting(self._pixel), b.setting(window.dilations[0])
        down, across = map(b.setting, window.strides)
        tall, wide = b.setting(window.extent(0)), b.setting(window.extent(1))
        columns = ((block.width - 1) * across + wide + (step - 1)) // step
        x = block.x * across - geometry.left
        first, end = steps_inside(x, step, columns, geometry.width)
        # Where the windows leave rows out, each row of taps gets its own copy of the rows under it.
        together, apart = (block.height - 1) * down + tall, block.height * b.setting(window.kernel[0])
        sparse = apart < together
        patch = Patch(
            rows=together.at_most(apart),
            band=sparse.select(block.height, together),
            top=block.y * down - geometry.top,
            inner_step=sparse.select(down, 1),
            outer_step=dilation,
            height=geometry.height,
            row_stride=geometry.width * stride,
            columns=columns,
            first=first,
            end=end,
            column_stride=stride * step,
            channels=b.setting(self.channels // self.groups),
            pixel=pixel,
        )
        Staging(self.panels.arithmetic, source.element)(source + x * stride, stage, patch)
        pitch = columns * pixel
        return sparse.select(1, down) * pitch, sparse.select(block.height, dilation) * pitch

    def _writer(self, destination: Destination, geometry: Geometry, block: Block) -> Writer:
        raise NotImplementedError
