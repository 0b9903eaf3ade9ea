"""Depthwise convolution: one filter for each channel, with the lanes along the channels."""

import numpy as np
from attrs import frozen

from irc.backends.cpu.codegen import Amount, Builder, Plan, Pointer, Target, Value, ceil_div, f32, u64
from irc.backends.cpu.kernels.arithmetic import Array
from irc.backends.cpu.kernels.epilogue import Destination, Epilogue, Strides, row_strides
from irc.backends.cpu.kernels.vectors import Piece, pieces
from irc.backends.cpu.kernels.window import Geometry, Plane, Stretch, plan_stretches, span, stretches
from irc.backends.cpu.program.operations import Window

PIXELS = 8
"""How many neighbouring outputs are summed together. They share their weights and most of their inputs."""
UNROLLED_TAPS = 7
"""The most taps of a row whose weights are held in registers."""


@frozen
class DepthwiseConvolution:
    """Its pointers are (x, packed, output, *operands)."""

    target: Target
    channels: int
    window: Window
    epilogue: Epilogue | None = None

    @property
    def _vectors(self) -> int:
        return ceil_div(self.channels, self.target.lanes)

    @property
    def packed_bytes(self) -> int:
        return 4 * self._vectors * (1 + self.window.taps) * self.target.lanes

    def pack(self, weights: Array, bias: Array | None, out: Array) -> None:
        """`weights` is [channels, 1, height, width]. Each vector of channels gets its bias, then its taps."""
        lanes, taps = self.target.lanes, self.window.taps
        rows = np.zeros((self._vectors * lanes, 1 + taps), np.float32)
        rows[: self.channels, 0] = 0 if bias is None else bias
        rows[: self.channels, 1:] = weights.reshape(self.channels, taps)
        out[: self.packed_bytes].view(np.float32)[:] = rows.reshape(-1, lanes, 1 + taps).mT.ravel()

    def plan(
        self, threads: Amount, batch: Amount, size: Plane, output: Plane, pads: Plane, strides: Strides = None
    ) -> Plan:
        plan = plan_stretches(threads, batch, size, output, pads, (self.window.taps + 12) * self._vectors)
        strides = row_strides(strides, self.epilogue, self.channels, self.channels)
        return plan._replace(integers=(*strides, *plan.integers))

    def emit(self, b: Builder) -> None:
        source, packed, output = b.pointer(f32), b.pointer(f32), b.pointer(f32)
        destination, geometry = Destination(output, self.epilogue), Geometry.take(b)
        lanes, stride = b.target.lanes, destination.input_stride
        sums, zeros = b.stack(f32, PIXELS * lanes), b.stack(f32, lanes)
        zeros.store(b.value(0, f32.vector(lanes)))
        for stretch in stretches(source, stride, self.window, geometry):
            for x in b.range(*stretch.columns, PIXELS):
                left = x * self.window.strides[1] - geometry.left
                inside = (left >= 0) & (left + span(self.window, 1, PIXELS) <= geometry.width)
                for piece in pieces(b, self.channels):
                    weights = packed + piece.offset * (1 + self.window.taps)
                    for interior in b.either(inside):
                        padding = None if interior else zeros
                        totals = self._sum(stretch, geometry.width, stride, left, piece, weights, padding)
                        for index, total in enumerate(totals):
                            (sums + index * lanes).store(total)
                    for pixel in b.few((stretch.columns[1] - x).at_most(PIXELS)):
                        result = (sums + pixel * lanes).load(piece.lanes)
                        destination.write(stretch.first_pixel + x + pixel, 0, piece, result)

    def _sum(
        self,
        stretch: Stretch,
        width: Value,
        stride: Value,
        left: Value,
        piece: Piece,
        weights: Pointer,
        padding: Pointer | None,
    ) -> list[Value]:
        """The sums of PIXELS outputs. `padding`, if given, is read for columns outside the image."""
        b, lanes, window = left.b, self.target.lanes, self.window
        wide, across, dilation = window.kernel[1], window.strides[1], window.dilations[1]
        held = max(count for count in range(1, UNROLLED_TAPS + 1) if wide % count == 0)
        users: dict[int, list[tuple[int, int]]] = {}
        for pixel, tap in np.ndindex(PIXELS, held):
            users.setdefault(pixel * across + tap * dilation, []).append((pixel, tap))

        bias = weights.load(piece.lanes)
        totals = [b.variable(bias) for _ in range(PIXELS)]
        for row in b.range(*stretch.taps):
            for first in b.range(0, wide, held) if held < wide else [b.value(0)]:
                factors = [
                    (weights + (1 + row * wide + first + tap) * lanes).load(piece.lanes)
                    for tap in range(held)
                ]
                start = left + first * dilation
                y = stretch.top + row * window.dilations[0]
                cursor, reached = stretch.source + (y * width + start) * stride + piece.offset, 0
                for column in sorted(users):
                    # One moving pointer: an offset for each column would outnumber the registers.
                    cursor, reached = b.opaque(cursor + (column - reached) * stride), column
                    place = cursor
                    if padding:
                        present = (start + column).cast(u64) < width.cast(u64)
                        place = present.select(cursor.as_integer(), padding.as_integer()).as_pointer(f32)
                    value = place.load(piece.lanes, piece.mask)
                    for pixel, tap in users[column]:
                        totals[pixel].value = value.fma(factors[tap], totals[pixel].value)
        return [total.value for total in totals]
