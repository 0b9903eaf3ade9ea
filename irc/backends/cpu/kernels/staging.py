"""Copies the inputs under a block of a convolution's outputs into scratch memory, with their padding."""

from typing import NamedTuple

from attrs import frozen

from irc.backends.cpu.codegen import Builder, Index, Pointer, Type
from irc.backends.cpu.kernels.arithmetic import Arithmetic
from irc.backends.cpu.kernels.vectors import clear


class Patch(NamedTuple):
    """What to copy. Distances count elements."""

    rows: Index
    band: Index
    """Row r is the image's row `top + r % band * inner_step + r // band * outer_step`."""
    top: Index
    inner_step: Index
    outer_step: Index
    height: Index
    row_stride: Index
    columns: Index
    first: Index
    end: Index
    """The columns from `first` to `end` lie inside the image."""
    column_stride: Index
    channels: Index
    pixel: Index
    """The length of a copied pixel."""
    fill: Index = 0
    """What lies outside an image of bytes."""


@frozen
class Staging:
    """One function serves all convolutions, which saves most of the time of compiling each."""

    arithmetic: Arithmetic
    input: Type

    def __call__(self, source: Pointer, stage: Pointer, patch: Patch) -> None:
        """`source` is the patch's first column in the image's first row."""
        source.b.run(self, 0, source, stage, *patch)

    def emit(self, b: Builder) -> None:
        source, stage = b.pointer(self.input), b.pointer(self.arithmetic.element)
        rows, band, top, inner_step, outer_step, height, row_stride = b.integers(7)
        columns, first, end, column_stride, channels, pixel, fill = b.integers(7)
        padding = None if self.input.is_float else self.arithmetic.convert(fill.cast(self.input))
        run = (column_stride.eq(pixel) & pixel.eq(channels)).select(columns, 1)
        for row in b.range(rows):
            y = top + row % band * inner_step + row // band * outer_step
            line, target = source + y * row_stride, stage + row * columns * pixel
            stop = ((y >= 0) & (y < height)).select(end, first)
            clear(target, first * pixel, padding)
            for column in b.range(first, stop, run):
                count = (stop - column).at_most(run) * channels
                self.arithmetic.stage(line + column * column_stride, target + column * pixel, count)
            clear(target + stop * pixel, (columns - stop) * pixel, padding)
