"""Transposed convolution, as a convolution of stride 1 with a set of columns for each phase of the stride.

Counted before the pads are cropped, output j * stride + phase takes input j - t through the weight at
(phase + t * stride) / dilation. So each output is written once, and the epilogue applies as anywhere else.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np
from attrs import frozen

from irc.backends.cpu.codegen import Amount, Plan, Pointer, Value, ceil_div, i64, u32
from irc.backends.cpu.kernels.arithmetic import Arithmetic, Array
from irc.backends.cpu.kernels.epilogue import Destination, Strides
from irc.backends.cpu.kernels.microkernel import best_tile
from irc.backends.cpu.kernels.panels import Panels
from irc.backends.cpu.kernels.sliding import Block, SlidingProduct, Writer
from irc.backends.cpu.kernels.tasks import unravel
from irc.backends.cpu.kernels.vectors import unrolled_pieces
from irc.backends.cpu.kernels.window import Geometry, Plane
from irc.backends.cpu.program.operations import Pair, Window


def phase_window(window: Window) -> Window:
    """The window that moves over the input."""
    height, width = (ceil_div(window.extent(axis), window.strides[axis]) for axis in (0, 1))
    return Window((height, width))


def phase_taps(window: Window) -> Iterator[tuple[Pair, int, Pair]]:
    """Each tap of the filter, its phase, and its place in the `phase_window`, counted from the end."""
    for y, x in np.ndindex(*window.kernel):
        above, phase_y = divmod(y * window.dilations[0], window.strides[0])
        before, phase_x = divmod(x * window.dilations[1], window.strides[1])
        yield (y, x), phase_y * window.strides[1] + phase_x, (-1 - above, -1 - before)


def phase_grid(window: Window, output: Plane, pads: Plane) -> tuple[Plane, Plane, Plane]:
    """The positions of the `phase_window`, its pads, and how many of its first outputs are cropped."""
    (down, across), (tall, wide) = window.strides, phase_window(window).kernel
    y, above, x, before = pads[0] // down, pads[0] % down, pads[1] // across, pads[1] % across
    grid = ceil_div(output[0] + above, down), ceil_div(output[1] + before, across)
    return grid, (tall - 1 - y, wide - 1 - x), (above, before)


@frozen
class TransposedConvolution(SlidingProduct):
    """Always in f32."""

    @cached_property
    def sliding(self) -> Window:
        return phase_window(self.window)

    @property
    def _phases(self) -> int:
        return self.window.strides[0] * self.window.strides[1]

    @cached_property
    def _together(self) -> int:
        """How many phases share a panel, which few outputs would not fill."""
        outputs, arithmetic = self.outputs // self.groups, Arithmetic(self.target)
        counts = [count for count in range(2, self._phases + 1) if self._phases % count == 0]
        fitting = [
            count for count in counts if count * outputs <= best_tile(arithmetic, count * outputs).columns
        ]
        return max(fitting, default=1)

    @cached_property
    def panels(self) -> Panels:
        columns = self._together * (self.outputs // self.groups)
        return self._panels(Arithmetic(self.target), columns, self.groups * self._phases // self._together)

    def pack(self, weights: Array, bias: Array | None, out: Array) -> None:
        """`weights` is [channels, outputs / groups, height, width]."""
        channels, outputs, window = self.channels // self.groups, self.outputs // self.groups, self.window
        sets = self._phases // self._together
        for group, index in product(range(self.groups), range(sets)):
            matrix = np.zeros((*self.sliding.kernel, channels, self._together, outputs), np.float32)
            for (y, x), phase, (tap_y, tap_x) in phase_taps(window):
                owner, place = divmod(phase, self._together)
                if owner == index:
                    own = weights[group * channels : (group + 1) * channels, :, y, x]
                    matrix[tap_y, tap_x, :, place] = own
            shift = None if bias is None else np.tile(bias[group * outputs :][:outputs], self._together)
            flat = matrix.reshape(*matrix.shape[:3], self.panels.columns)
            self.panels.pack(out, group * sets + index, flat, [shift])

    def plan(
        self, threads: Amount, batch: Amount, size: Plane, output: Plane, pads: Plane, strides: Strides = None
    ) -> Plan:
        grid, own_pads, cropped = phase_grid(self.window, output, pads)
        plan = self._plan(threads, batch, size, grid, own_pads, strides)
        return plan._replace(integers=(*plan.integers, *output, *cropped))

    def _writer(self, destination: Destination, geometry: Geometry, block: Block) -> Writer:
        b, panels, outputs = block.x.b, self.panels, self.outputs // self.groups
        height, width, above, before = b.integers(4)
        down, across = self.window.strides

        def write(panel: Value, pixel: Value, sums: Pointer) -> None:
            index, part = unravel(panel, max(panels.per_set, 1))
            row, column = (at.cast(i64) for at in unravel(pixel.cast(u32), block.width.cast(u32)))
            for place in b.range(self._together):
                phase_y, phase_x = unravel(index * self._together + place, across)
                y = (block.y + row) * down + phase_y - above
                x = (block.x + column) * across + phase_x - before
                with b.when((y >= 0) & (y < height) & (x >= 0) & (x < width)):
                    at = (block.image * height + y) * width + x
                    first = block.group * outputs + part * panels.tile.columns
                    for piece in unrolled_pieces(b, outputs) if self._together > 1 else panels.pieces(part):
                        destination.write(at, first, piece, piece.load(sums + place * outputs))

        return Writer(write)
