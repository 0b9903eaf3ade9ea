"""Depthwise convolution of bytes, with the lanes along the channels.

For a row of outputs, the inputs that lie above one another are first joined into words. One instruction then
takes as many taps as a word holds.
"""

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import or_

import numpy as np
from attrs import frozen

from irc.backends.cpu.codegen import (
    Amount,
    Builder,
    Plan,
    Pointer,
    Target,
    Type,
    Value,
    ceil_div,
    i32,
    joined,
    u8,
)
from irc.backends.cpu.kernels.arithmetic import Arithmetic, Array, Int16, integer_arithmetic
from irc.backends.cpu.kernels.epilogue import Destination, Epilogue, Strides, row_strides
from irc.backends.cpu.kernels.tasks import round_up
from irc.backends.cpu.kernels.vectors import Piece, Rows
from irc.backends.cpu.kernels.window import (
    STRETCH,
    Geometry,
    Plane,
    Stretch,
    plan_stretches,
    span,
    steps_inside,
    stretches,
)
from irc.backends.cpu.program.operations import Window

_HELD_WORDS = 16
"""The most words of a filter that are kept in registers, as far as there are any."""
_LEAST_LANES = 4


@frozen
class IntegerDepthwiseConvolution:
    """As `IntegerConvolution`, but with a zero point for each channel."""

    target: Target
    channels: int
    window: Window
    has_weight_offsets: bool = False
    epilogue: Epilogue | None = None

    @cached_property
    def _arithmetic(self) -> Arithmetic:
        """Weights less their zero point need more than a byte."""
        return Int16(self.target) if self.has_weight_offsets else integer_arithmetic(self.target)

    @property
    def _planes(self) -> int:
        """The words for a column of the window."""
        return ceil_div(self.window.kernel[0], self._arithmetic.depth)

    @property
    def _words(self) -> int:
        return self._planes * self.window.kernel[1]

    @property
    def _padded_channels(self) -> int:
        return round_up(self.channels, self.target.lanes)

    @property
    def _widest(self) -> int:
        """How many channels go through a row together."""
        fitting = (vectors for vectors in (4, 2) if vectors * (self._words + 2) <= self.target.registers)
        return next(fitting, 1) * self.target.lanes

    @property
    def packed_bytes(self) -> int:
        return 4 * (1 + self._words) * self._padded_channels

    def pack(self, weights: Array, zero_points: Array, out: Array) -> None:
        """A row of each filter's sum, and then a row for each of their words."""
        (tall, wide), depth = self.window.kernel, self._arithmetic.depth
        centred = np.zeros((self._padded_channels, self._planes * depth, wide), np.int32)
        centred[: self.channels, :tall] = weights[:, 0].astype(np.int32) - zero_points[:, None, None]
        rows = out[: self.packed_bytes].view(np.int32).reshape(-1, self._padded_channels)
        rows[0] = centred.sum(axis=(1, 2))
        words = rows[1:].view(self._arithmetic.weight).reshape(self._planes, wide, -1, depth)
        words[...] = centred.reshape(-1, self._planes, depth, wide).transpose(1, 3, 0, 2)

    def plan(
        self, threads: Amount, batch: Amount, size: Plane, output: Plane, pads: Plane, strides: Strides = None
    ) -> Plan:
        work = (self._words + 16) * ceil_div(self.channels, self.target.lanes)
        integers, tasks, _ = plan_stretches(threads, batch, size, output, pads, work)
        strides = row_strides(strides, self.epilogue, self.channels, self.channels)
        return Plan(
            (*strides, *integers), tasks, 4 * self._planes * span(self.window, 1, STRETCH) * self._widest
        )

    def emit(self, b: Builder) -> None:
        source, packed, output, zero_points = b.pointer(u8), b.pointer(i32), b.pointer(i32), b.pointer(u8)
        destination, geometry = Destination(output, self.epilogue), Geometry.take(b)
        window, stride, stage = self.window, destination.input_stride, b.scratch.cast(i32)
        for stretch in stretches(source, stride, window, geometry):
            first, end = stretch.columns
            left, count = first * window.strides[1] - geometry.left, span(window, 1, end - first)
            inside, lines = steps_inside(left, 1, count, geometry.width), []
            for tap in range(window.kernel[0]):
                is_real = (stretch.taps[0] <= tap) & (stretch.taps[1] > tap)
                start = (
                    stretch.source
                    + ((stretch.top + tap * window.dilations[0]) * geometry.width + left) * stride
                )
                address = is_real.select(start.as_integer(), zero_points.as_integer())
                lines.append(Rows(address.as_pointer(u8), is_real.select(stride, 0)))
            for piece in self._pieces(b):
                zero, columns = piece.load(zero_points), Rows(stage, self._planes * piece.lanes)
                for edge in ((0, inside[0]), (inside[1], count)):
                    for column in b.range(*edge):
                        self._join([zero] * len(lines), columns(column))
                for column in b.range(*inside):
                    self._join([piece.load(line(column)) for line in lines], columns(column))
                filters = Rows(packed + piece.offset, self._padded_channels)
                initial = filters(0).load(piece.lanes) * (self._arithmetic.shift - zero.cast(i32))
                for x, total in self._sums(stretch, columns, filters.part(1), initial):
                    destination.write(stretch.first_pixel + x, 0, piece, total)

    def _pieces(self, b: Builder) -> Iterator[Piece]:
        lanes, done = self._widest, self.channels - self.channels % self._widest
        for offset in b.range(0, done, lanes) if done else ():
            yield Piece(offset, lanes)
        while (rest := self.channels - done) > 0:
            lanes = 1 << (rest.bit_length() - 1 if rest > self.target.lanes else (rest - 1).bit_length())
            lanes = max(lanes, _LEAST_LANES)
            yield Piece(done, lanes, None if rest >= lanes else b.iota(i32, lanes) < rest)
            done += lanes

    def _join(self, taps: list[Value], column: Pointer) -> None:
        arithmetic, bits = self._arithmetic, self._arithmetic.element.bits
        fields = [arithmetic.convert(tap).cast(Type("u", bits)).cast(i32) for tap in taps]
        for plane in range(self._planes):
            own = fields[plane * arithmetic.depth :][: arithmetic.depth]
            word = reduce(or_, (field << bits * at for at, field in enumerate(own)))
            (column + plane * word.lanes).store(word)

    def _sums(
        self, stretch: Stretch, columns: Rows, filters: Rows, initial: Value
    ) -> Iterator[tuple[Value, Value]]:
        b, window, lanes = initial.b, self.window, initial.lanes
        native, wide = min(lanes, self.target.lanes), window.kernel[1]
        held = (
            [filters(word).load(lanes) for word in range(self._words)] if self._words <= _HELD_WORDS else []
        )
        for x in b.range(*stretch.columns):
            under = columns.part((x - stretch.columns[0]) * window.strides[1])
            totals = [b.variable(part) for part in initial.split(native)]
            for tap in range(wide) if held else b.range(wide):
                for plane in range(self._planes):
                    inputs, word = (
                        (under(tap * window.dilations[1]) + plane * lanes).load(lanes),
                        tap + plane * wide,
                    )
                    weights = held[word] if isinstance(word, int) else filters(word).load(lanes)
                    for total, *operands in zip(
                        totals, inputs.split(native), weights.split(native), strict=True
                    ):
                        total.value = self._arithmetic.multiply_add(operands[0], operands[1], total.value)
            yield x, joined([total.value for total in totals])
