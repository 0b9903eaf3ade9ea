"""Winograd's 3×3 convolution: a tile of m×m outputs takes (m + 2)² products for each pair of channels.

With the input tile d and the filter g, the output is Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A. Summed over channels, each
of the (m + 2)² positions is a matrix product. A task takes a block of tiles through all three stages, so
the transformed values never leave its cache.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from irc.backends.cpu.kernels.arithmetic import Arithmetic, Array
from irc.backends.cpu.kernels.epilogue import LINE, Destination, Epilogue, Strides, row_strides
from irc.backends.cpu.kernels.panels import Panels
from irc.backends.cpu.kernels.tasks import ceil_div, round_up, share, unravel, useful_threads
from irc.backends.cpu.kernels.vectors import Piece, Rows, clear, pieces
from irc.backends.cpu.kernels.window import Geometry, Pair
from irc.backends.cpu.native import Builder, Plan, Pointer, Target, Value, f32, i64, u8

POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}
"""Where the polynomials are evaluated, besides infinity."""
BLOCK_BYTES = 512 << 10
"""The transformed inputs and sums of a block, unless that would be too few tiles to pay for the weights."""
WEIGHT_BOUND = 4
"""With this many times more output channels than tiles, threads part the weights and not the tiles."""


class Transforms(NamedTuple):
    input: Array
    filter: Array
    output: Array


@cache
def transforms(size: int) -> Transforms:
    """Bᵀ, G and Aᵀ, by Toom and Cook's construction."""
    points = np.array(POINTS[size], float)
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    scales = np.array([np.prod(point - roots) for point, roots in zip(points, others, strict=True)])
    filters = np.vstack([np.vander(points, 3, increasing=True) / scales[:, None], [0, 0, 1]])
    outputs = np.vstack([np.vander(points, size, increasing=True), np.eye(size)[-1]])
    return Transforms(np.array(inputs), filters, outputs.T)


def _combine(coefficients: Sequence[float], values: Sequence[Value]) -> Value:
    terms = [(float(factor), value) for factor, value in zip(coefficients, values, strict=True) if factor]
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in rest:
        total = total + value if factor == 1 else total - value if factor == -1 else value.fma(factor, total)
    return total


def _transform(matrix: Array, sources: Sequence[Callable[[], Value]]) -> Iterator[Value]:
    """matrix · square · matrixᵀ in row-major order. Values are loaded late and given out early."""
    side = matrix.shape[1]
    columns = []
    for column in range(side):
        values = [load() for load in sources[column::side]]
        columns.append([_combine(row, values) for row in matrix])
    for values in map(list, zip(*columns, strict=True)):
        for row in matrix:
            yield _combine(row, values)


@dataclass(frozen=True)
class WinogradConvolution:
    """For stride 1, no dilation and one group. Its pointers are (x, packed, output, *operands)."""

    target: Target
    channels: int
    outputs: int
    size: int
    """The side of a tile of outputs: 2 or 4."""
    epilogue: Epilogue | None = None

    @property
    def _positions(self) -> int:
        return (self.size + 2) ** 2

    @cached_property
    def _panels(self) -> Panels:
        return Panels(Arithmetic(self.target), self.outputs, self.channels, self._positions)

    @cached_property
    def _pitches(self) -> tuple[int, int, int]:
        """The words of a position's inputs, of a tile's inputs and of its sums.

        The extra line keeps neighbouring tiles out of one another's cache sets.
        """
        depth = round_up(self.channels, LINE)
        return depth, self._positions * depth + LINE, self._positions * self._panels.tile.width + LINE

    @property
    def packed_bytes(self) -> int:
        return self._panels.size

    def pack(self, weights: Array, bias: Array | None, out: Array) -> None:
        """`weights` is [outputs, channels, 3, 3]."""
        both_axes = np.kron(transforms(self.size).filter, transforms(self.size).filter)

        def transformed(columns: slice) -> Array:
            filters = np.ascontiguousarray(weights[columns].transpose(2, 3, 1, 0), np.float64)
            return (both_axes @ filters.reshape(9, -1)).reshape(self._positions, *filters.shape[2:])

        self._panels.pack_lazily(out, 0, transformed, [bias])

    def plan(
        self, threads: int, batch: int, size: Pair, output: Pair, pads: Pair, strides: Strides = None
    ) -> Plan:
        panels, (depth, input_pitch, sum_pitch) = self._panels, self._pitches
        down, across = ceil_div(output[0], self.size), ceil_div(output[1], self.size)
        tiles = batch * down * across
        threads = useful_threads(threads, tiles * panels.size // (4 * self.target.lanes))
        if self.outputs >= WEIGHT_BOUND * tiles:
            blocks, groups = min(tiles, 1), min(threads, panels.per_set)
        else:
            fitting = BLOCK_BYTES // (4 * (input_pitch + sum_pitch))
            limit = max(fitting, 2 * panels.tile.rows, min(self.outputs // 8, 64))
            blocks, groups = min(round_up(ceil_div(tiles, limit), threads), tiles), 1
        block = ceil_div(tiles, max(blocks, 1))
        scratch = 4 * (depth + block * (input_pitch + sum_pitch))
        strides = row_strides(strides, self.epilogue, self.channels, self.outputs)
        return Plan(
            (*strides, *size, *output, *pads, down, across, tiles, blocks, groups), blocks * groups, scratch
        )

    def emit(self, b: Builder) -> None:
        source, packed, output = b.pointer(f32), b.pointer(u8), b.pointer(f32)
        destination, geometry = Destination(output, self.epilogue), Geometry.take(b)
        down, across, tiles, blocks, groups = b.integers(5)
        panels, width, (depth, input_pitch, sum_pitch) = self._panels, self._panels.tile.width, self._pitches

        block, group = unravel(b.task, groups)
        first, end = share(block, blocks, tiles)
        count = end - first
        zeros = b.scratch.cast(f32)
        inputs = Rows(zeros + depth, input_pitch)
        sums = Rows(inputs(count), sum_pitch)
        clear(zeros, depth)

        def corner(tile: Value) -> tuple[Value, Value, Value]:
            image, row, column = unravel(first + tile, down, across)
            return image, row * self.size, column * self.size

        for tile in b.range(count):
            pixels = self._pixels(Rows(source, destination.input_stride), zeros, geometry, *corner(tile))
            for piece in pieces(b, self.channels):
                loads = [partial(_load_through, pixels + at, piece) for at in range(self._positions)]
                for at, value in enumerate(_transform(transforms(self.size).input, loads)):
                    (inputs(tile) + piece.offset + at * depth).store(value)

        for panel in b.range(*share(group, groups, panels.per_set)):
            bias = panels.locate(packed, panel)
            for position in b.range(self._positions):
                panels.tile.multiply_into(
                    sums.part(0, position * width),
                    count,
                    inputs.part(0, position * depth),
                    self.channels,
                    bias + (1 + position * self.channels) * width,
                    stream=4 * self.channels * width,
                )
            for tile in b.range(count):
                self._finish(destination, geometry, panel, bias, sums(tile), *corner(tile))

    def _pixels(
        self, source: Rows, zeros: Pointer, geometry: Geometry, image: Value, top: Value, left: Value
    ) -> Pointer:
        """The addresses of the input pixels under a tile, with `zeros` for those outside the image."""
        b, side = image.b, self.size + 2
        addresses = b.stack(i64, self._positions)
        for row in b.range(side):
            y = top + row - geometry.top
            for column in range(side):
                x = left + column - geometry.left
                inside = (y >= 0) & (y < geometry.height) & (x >= 0) & (x < geometry.width)
                pixel = source((image * geometry.height + y) * geometry.width + x)
                addresses[row * side + column] = inside.select(pixel.as_integer(), zeros.as_integer())
        return addresses

    def _finish(
        self,
        destination: Destination,
        geometry: Geometry,
        panel: Value,
        bias: Pointer,
        sums: Pointer,
        image: Value,
        top: Value,
        left: Value,
    ) -> None:
        b, lanes, width = panel.b, self.target.lanes, self._panels.tile.width
        results = Rows(b.stack(f32, self.size**2 * width), width)

        def pixels() -> Iterator[tuple[Value, Value]]:
            for y in b.range((geometry.output_height - top).at_most(self.size)):
                start = (image * geometry.output_height + top + y) * geometry.output_width + left
                for x in b.range((geometry.output_width - left).at_most(self.size)):
                    yield y * self.size + x, start + x

        for _, pixel in pixels():
            destination.prefetch(pixel, panel * width, width)
        for offset in b.range(0, width, lanes):
            loads = [partial((sums + offset + at * width).load, lanes) for at in range(self._positions)]
            for place, value in enumerate(_transform(transforms(self.size).output, loads)):
                (results(place) + offset).store(value + (bias + offset).load(lanes))
        for index, pixel in pixels():
            self._panels.write(destination, pixel, panel * width, panel, results(index))


def _load_through(address: Pointer, piece: Piece) -> Value:
    return piece.load(address.load().as_pointer(f32))
