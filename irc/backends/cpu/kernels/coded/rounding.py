"""Rounds the left side of a product to bytes, once for all the products that read it.

Each span of a row becomes a `Header` and its bytes. The header lets a sum of integers become a float in a
single multiply-add: the sum starts at the bits of `_CARRIER`, in whose last place it then counts.
"""

from enum import IntEnum

import numpy as np
from attrs import frozen

from irc.backends.cpu.codegen import Amount, Builder, Plan, Pointer, Target, Value, f32, i8, i32, u8
from irc.backends.cpu.kernels.coded.dots import dots_for
from irc.backends.cpu.kernels.tasks import share, task_count
from irc.backends.cpu.program.coding import SPAN_HEADER_BYTES, RoundRows

_CARRIER = 1.5 * 2**23
_CARRIER_BITS = int(np.float32(_CARRIER).view(np.int32))
_LARGEST = 127
_LEAST_SCALE = 2.0**-126


class Header(IntEnum):
    """The words before the bytes of a span."""

    FIRST = 0
    """What a sum starts at, which takes off the weights' typical zero point."""
    SCALE = 1
    UNCARRY = 2
    """Added to the scaled sum, it takes the carrier off."""
    TOTAL = 3
    """The sum of the rounded elements."""


@frozen
class RowRounding:
    """Its pointers are (rows, output). A NaN or an infinity makes all the products with its row NaN."""

    target: Target
    operation: RoundRows

    def plan(self, threads: Amount, rows: Amount, stride: Amount) -> Plan:
        tasks = task_count(threads, rows, self.operation.depth)
        return Plan((tasks, rows, stride), tasks)

    def emit(self, b: Builder) -> None:
        source, output, (tasks, rows, stride) = b.pointer(f32), b.pointer(u8), b.integers(3)
        span, step = self.operation.span, SPAN_HEADER_BYTES + self.operation.span
        whole, rest = divmod(self.operation.depth, span)
        for row in b.range(*share(b.task, tasks, rows)):
            inputs, target = source + row * stride, output + row * self.operation.row_bytes
            for number in b.range(whole):
                self._round((inputs + number * span).load(span), target + number * step)
            if rest:
                self._round(
                    (inputs + whole * span).load(span, b.iota(i32, span) < rest), target + whole * step
                )

    def _round(self, elements: Value, target: Pointer) -> None:
        peak = abs(elements).bitcast(i32).reduce(Value.at_least).bitcast(f32)  # As bits, a NaN is largest.
        # Without its last two bits, the scale's product with the carrier is exact.
        scale = ((peak * (1 / _LARGEST)).at_least(_LEAST_SCALE).bitcast(i32) & ~3).bitcast(f32)
        rounded = elements.fma(1.0 / scale, _CARRIER).bitcast(i32) - _CARRIER_BITS
        total, zero = rounded.sum(), self.operation.zero - dots_for(self.target, self.operation.bits).shift
        header = target.cast(f32)
        target.cast(i32)[Header.FIRST] = _CARRIER_BITS - total * zero
        header[Header.SCALE], header[Header.UNCARRY] = scale, scale * -_CARRIER
        header[Header.TOTAL] = total.cast(f32) * scale
        (target.cast(i8) + SPAN_HEADER_BYTES).store(rounded.cast(i8))
