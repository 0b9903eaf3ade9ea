"""Maximum and average pooling."""

import math

from attrs import frozen

from irc.backends.cpu.codegen import Amount, Builder, Index, Plan, Target, Value, ceil_div, f32, f64, i32, u8
from irc.backends.cpu.kernels.epilogue import Destination, Strides, row_strides
from irc.backends.cpu.kernels.vectors import unrolled_pieces, wide_pieces
from irc.backends.cpu.kernels.window import Geometry, Plane, plan_stretches, stretches, taps_inside
from irc.backends.cpu.program.operations import PoolingMode, Window
from irc.passes.rounding import LONGEST_NARROW_SUM

VECTORS = 4
"""How many vectors of channels go through a window together."""


@frozen
class Pooling:
    """Its pointers are (x, output). A maximum keeps NaN. An empty window gives -inf, or NaN on average.

    One that `takes_bytes` gives u8 maxima. Its averages are f32, less the zero point at a third pointer.
    """

    target: Target
    channels: int
    window: Window
    mode: PoolingMode
    takes_bytes: bool = False

    @property
    def _gives_bytes(self) -> bool:
        return self.takes_bytes and self.mode == "max"

    @property
    def _lanes(self) -> int:
        return self.target.lanes * (4 if self._gives_bytes else 1)

    def plan(
        self,
        threads: Amount,
        batch: Amount,
        size: Plane,
        output: Plane,
        pads: Plane,
        strides: Strides = None,
        pads_end: Plane = (0, 0),
    ) -> Plan:
        """An average with pads counts the taps inside the input and its pads, and none beyond `pads_end`."""
        work = 3 * self.window.taps * ceil_div(self.channels, self._lanes)
        plan = plan_stretches(threads, batch, size, output, pads, work)
        strides = row_strides(strides, None, self.channels, self.channels)
        return plan._replace(integers=(*strides, *pads_end, *plan.integers))

    def emit(self, b: Builder) -> None:
        source, output = (
            b.pointer(u8 if self.takes_bytes else f32),
            b.pointer(u8 if self._gives_bytes else f32),
        )
        zero_point = b.pointer(u8)[0].cast(i32) if self.takes_bytes and not self._gives_bytes else None
        destination = Destination(output, None)
        (bottom, right), geometry = b.integers(2), Geometry.take(b)
        window, stride, chunk = self.window, destination.input_stride, VECTORS * self._lanes
        summed = f64 if self.mode != "max" and window.taps > LONGEST_NARROW_SUM else output.element

        def counted(axis: int, start: Value, size: Value, before: Value, after: Value) -> Value:
            if self.mode == "average_with_pads":
                start, size = start + before, before + size + after
            first, end = taps_inside(window, axis, start, size)
            return end - first

        def pool(channel: Index, count: int) -> None:
            parts = list((wide_pieces if self._gives_bytes else unrolled_pieces)(b, count))
            neutral = -math.inf if self.mode == "max" and not self.takes_bytes else 0
            totals = [b.variable(b.value(neutral, summed.vector(part.lanes))) for part in parts]
            for row in b.range(*stretch.taps):
                start = (stretch.top + row * window.dilations[0]) * geometry.width + left
                for column in b.range(*columns):
                    pixel = stretch.source + (start + column * window.dilations[1]) * stride + channel
                    for part, total in zip(parts, totals, strict=True):
                        value = part.load(pixel)
                        value = (value if zero_point is None else value.cast(i32) - zero_point).cast(summed)
                        total.value = (
                            total.value.maximum(value) if self.mode == "max" else total.value + value
                        )
            for part, total in zip(parts, totals, strict=True):
                result = total.value if self.mode == "max" else total.value / taps.cast(summed)
                destination.write(stretch.first_pixel + x, channel, part, result.cast(output.element))

        for stretch in stretches(source, stride, window, geometry):
            rows = counted(0, stretch.top, geometry.height, geometry.top, bottom)
            for x in b.range(*stretch.columns):
                left = x * window.strides[1] - geometry.left
                columns = taps_inside(window, 1, left, geometry.width)
                taps = rows * counted(1, left, geometry.width, geometry.left, right)
                whole = self.channels - self.channels % chunk
                for channel in b.range(0, whole, chunk) if whole else ():
                    pool(channel, chunk)
                if whole < self.channels:
                    pool(whole, self.channels - whole)
