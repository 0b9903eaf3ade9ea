"""The geometry of kernels that slide over images held as [batch, height, width, channels]."""

from typing import NamedTuple

from irc.backends.cpu.native import Builder, Value

Pair = tuple[int, int]
"""A height and a width. One-dimensional data has the height 1."""


class Window(NamedTuple):
    kernel: Pair
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    def span(self, axis: int, outputs: int = 1) -> int:
        """How many inputs lie under that many consecutive outputs."""
        return (outputs - 1) * self.strides[axis] + (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def inside(self, axis: int, start: Value, size: Value) -> tuple[Value, Value]:
        """The range of taps that fall in 0..size when the first one is at `start`."""
        return steps_inside(start, self.dilations[axis], self.kernel[axis], size)


def steps_inside(start: Value, step: int, count: Value | int, size: Value) -> tuple[Value, Value]:
    """The range of i in 0..count for which 0 <= start + i * step < size."""
    first, end = (((edge - start).at_least(0) + (step - 1)) // step for edge in (0, size))
    return first.at_most(count), end.at_most(count)


class Geometry(NamedTuple):
    """The sizes that are known only at run time. Pads may be negative."""

    height: Value
    width: Value
    output_height: Value
    output_width: Value
    top: Value
    left: Value

    @classmethod
    def take(cls, b: Builder) -> "Geometry":
        return cls(*b.integers(6))
