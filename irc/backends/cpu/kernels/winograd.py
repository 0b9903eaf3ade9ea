"""Winograd's convolution, in which each position of a transformed tile is a matrix product over channels.

A task takes a block of tiles through the input transform, the products and the output transform, so the
transformed values never leave its cache. Under a dilation, a tile's pixels are that far apart, and the tiles
of each phase interleave.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from attrs import frozen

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
    select,
    u8,
    u64,
)
from irc.backends.cpu.kernels.arithmetic import Arithmetic, Array
from irc.backends.cpu.kernels.epilogue import LINE, Destination, Epilogue, Strides, row_strides
from irc.backends.cpu.kernels.panels import Panels
from irc.backends.cpu.kernels.tasks import (
    WEIGHT_BOUND,
    coordinates,
    round_up,
    share,
    unravel,
    useful_threads,
)
from irc.backends.cpu.kernels.toom_cook import InputTransform, OutputTransform, Tiling
from irc.backends.cpu.kernels.vectors import Rows, clear
from irc.backends.cpu.kernels.window import Geometry, Plane, dilation_of, steps_inside
from irc.backends.cpu.program.operations import Pair, Window

BLOCK_BYTES = 512 << 10
"""The transformed inputs and sums of a block, unless that would be too few tiles to pay for the weights."""
BLOCK_TILES = 64
"""More tiles than this in a block save nothing more."""
_SHARED_ROOM = 16
"""Tiles of up to this many outputs take the same room on the stack, and so can share their code."""


class _Corner(NamedTuple):
    """A tile's first output."""

    image: Value
    y: Value
    x: Value


@frozen
class WinogradConvolution:
    """For stride 1 and one group. Its pointers are (x, packed, output, *operands).

    The error is about 3e-6 of the largest output, and an infinity or a NaN spoils every tile that reads it.
    """

    target: Target
    channels: int
    outputs: int
    window: Window
    tile: Pair
    """The outputs that are computed together."""
    epilogue: Epilogue | None = None

    @property
    def _tiling(self) -> Tiling:
        return Tiling(self.tile, self.window.kernel)

    @property
    def positions(self) -> int:
        return self._tiling.positions

    @cached_property
    def _panels(self) -> Panels:
        return Panels(Arithmetic(self.target), self.outputs, self.channels, self.positions)

    @cached_property
    def _pitches(self) -> tuple[int, int, int]:
        """The words of a position's inputs, of a tile's inputs and of its sums.

        The extra line keeps neighbouring tiles out of one another's cache sets.
        """
        depth = round_up(self.channels, LINE)
        return depth, self.positions * depth + LINE, self.positions * self._panels.tile.width + LINE

    @property
    def packed_bytes(self) -> int:
        return self._panels.size

    def pack(self, weights: Array, bias: Array | None, out: Array) -> None:
        """`weights` is [outputs, channels, height, width]."""
        both_axes = np.kron(*[axis.filter for axis in self._tiling.axes])

        def transformed(columns: slice) -> Array:
            """A small product for each channel. A large one wakes BLAS's threads, which slow LLVM's."""
            filters = np.ascontiguousarray(weights[columns].transpose(1, 2, 3, 0), np.float64)
            return (both_axes @ filters.reshape(self.channels, self.window.taps, -1)).transpose(1, 0, 2)

        self._panels.pack_lazily(out, 0, transformed, [bias])

    def tiles(self, batch: Amount, output: Plane) -> Amount:
        down, across = self._grid(output)
        return batch * down * across * self.window.dilations[0] * self.window.dilations[1]

    def _grid(self, output: Plane) -> list[Amount]:
        return [ceil_div(output[axis], self.tile[axis] * self.window.dilations[axis]) for axis in (0, 1)]

    def plan(
        self, threads: Amount, batch: Amount, size: Plane, output: Plane, pads: Plane, strides: Strides = None
    ) -> Plan:
        panels, (depth, input_pitch, sum_pitch) = self._panels, self._pitches
        tiles = self.tiles(batch, output)
        threads = useful_threads(threads, tiles * panels.size // (4 * self.target.lanes))
        parts_weights = (self.outputs >= WEIGHT_BOUND * tiles) & (panels.per_set >= threads)
        fitting = BLOCK_BYTES // (4 * (input_pitch + sum_pitch))
        limit = min(max(fitting, 2 * panels.tile.rows, self.outputs // 8), BLOCK_TILES)
        blocks = least(select(parts_weights, 1, round_up(ceil_div(tiles, limit), threads)), tiles)
        groups = select(parts_weights, threads, 1)
        scratch = 4 * (depth + ceil_div(tiles, blocks) * (input_pitch + sum_pitch))
        strides = row_strides(strides, self.epilogue, self.channels, self.outputs)
        integers = (*strides, *size, *output, *pads, *self._grid(output), tiles, blocks, groups)
        return Plan(integers, blocks * groups, scratch)

    def emit(self, b: Builder) -> None:
        source, packed, output = b.pointer(f32), b.pointer(u8), b.pointer(f32)
        destination, geometry = Destination(output, self.epilogue), Geometry.take(b)
        down, across, tiles, blocks, groups = b.integers(5)
        panels, width = self._panels, self._panels.tile.width
        depth, input_pitch, sum_pitch = map(b.setting, self._pitches)

        block, group = unravel(b.task, groups)
        first, end = share(block, blocks, tiles)
        zeros = b.scratch.cast(f32)
        inputs = Rows(zeros + depth, input_pitch)
        sums = Rows(inputs(end - first), sum_pitch)
        clear(zeros, depth)

        def corners() -> Iterator[tuple[Value, _Corner]]:
            below, apart = self._dilations(b)
            tall, wide = (b.setting(self.tile[axis] * self.window.dilations[axis]) for axis in (0, 1))
            for index, (image, row, dy, column, dx) in coordinates(first, end, down, below, across, apart):
                yield index - first, _Corner(image, row * tall + dy, column * wide + dx)

        for tile, corner in corners():
            pixels = self._pixels(Rows(source, destination.input_stride), zeros, geometry, corner)
            whole, rest = self.channels & -b.target.lanes, self.channels % b.target.lanes
            b.run(InputTransform(self._tiling, rest), 0, pixels, inputs(tile), b.setting(whole), depth)

        for panel in b.range(*share(group, groups, b.setting(panels.per_set))):
            bias, channels = panels.locate(packed, panel), b.setting(self.channels)
            for position in b.range(b.setting(self.positions)):
                panels.tile.multiply_into(
                    sums.part(0, position * width),
                    end - first,
                    inputs.part(0, position * depth),
                    channels,
                    bias + (1 + position * channels) * width,
                    stream=4 * self.channels * width * panels.streams,
                )
            for tile, corner in corners():
                self._finish(destination, geometry, panel, bias, sums(tile), corner)

    def _dilations(self, b: Builder) -> list[Index]:
        return [dilation_of(b, self.window, axis) for axis in (0, 1)]

    def _pixels(self, source: Rows, zeros: Pointer, geometry: Geometry, corner: _Corner) -> Pointer:
        """The addresses of the input pixels under a tile, with `zeros` for those outside the image."""
        b, (tall, wide) = zeros.b, (len(axis.input) for axis in self._tiling.axes)
        addresses, left = b.stack(i64, self.positions), corner.x - geometry.left
        below, apart = self._dilations(b)
        for row in b.few(tall):
            y = corner.y + row * below - geometry.top
            width = (y.cast(u64) < geometry.height.cast(u64)).select(geometry.width, 0).cast(u64)
            pixel = source((corner.image * geometry.height + y) * geometry.width + left)
            for column in range(wide):
                inside = (left + column * apart).cast(u64) < width
                addresses[row * wide + column] = inside.select(pixel.as_integer(), zeros.as_integer())
                pixel += apart * source.stride
        return addresses

    def _finish(
        self,
        destination: Destination,
        geometry: Geometry,
        panel: Value,
        bias: Pointer,
        sums: Pointer,
        corner: _Corner,
    ) -> None:
        b, width = panel.b, self._panels.tile.width
        results = Rows(b.stack(f32, round_up(math.prod(self.tile), _SHARED_ROOM) * width), width)
        below, apart = self._dilations(b)
        tall, wide = map(b.setting, self.tile)
        _, rows = steps_inside(corner.y, below, tall, geometry.output_height)
        _, columns = steps_inside(corner.x, apart, wide, geometry.output_width)

        def pixels() -> Iterator[tuple[Value, Value]]:
            for row in b.few(rows):
                y = corner.image * geometry.output_height + corner.y + row * below
                for column in b.few(columns):
                    x = corner.x + column * apart
                    yield row * wide + column, y * geometry.output_width + x

        for _, pixel in pixels():
            destination.prefetch(pixel, panel * width, width)
        b.run(OutputTransform(self._tiling, width), 0, sums, bias, results.start)
        for index, pixel in pixels():
            self._panels.write(destination, pixel, panel * width, panel, results(index))
