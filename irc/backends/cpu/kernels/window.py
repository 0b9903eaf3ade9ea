"""The geometry of kernels that slide over images held as [batch, height, width, channels]."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from irc.backends.cpu.codegen import (
    Amount,
    Builder,
    Index,
    Plan,
    Pointer,
    Value,
    ceil_div,
    least,
)
from irc.backends.cpu.kernels.tasks import share, task_count, unravel
from irc.backends.cpu.program.operations import Window

STRETCH = 128
"""The most pixels of a row that make one item of work."""

Plane = tuple[Amount, Amount]
"""A height and a width."""


def span(window: Window, axis: int, outputs: Amount | Value) -> Any:
    """How many inputs lie under that many consecutive outputs."""
    return (outputs - 1) * window.strides[axis] + window.extent(axis)


def dilation_of(b: Builder, window: Window, axis: int) -> Index:
    """As a setting. A 1 stays in the code, where it spares divisions."""
    return 1 if window.dilations[axis] == 1 else b.setting(window.dilations[axis])


def taps_inside(window: Window, axis: int, start: Value, size: Value) -> tuple[Value, Value]:
    """The range of taps that fall in 0..size when the first one is at `start`."""
    return steps_inside(start, dilation_of(start.b, window, axis), start.b.setting(window.kernel[axis]), size)


def steps_inside(start: Value, step: Index, count: Index, size: Value) -> tuple[Value, Value]:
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


class Stretch(NamedTuple):
    """A part of a row of outputs, and the rows of taps that fall inside the input."""

    source: Pointer
    """The image."""
    first_pixel: Value
    """The index among all output pixels of the first one in the row."""
    top: Value
    """The input row of the window's first row."""
    taps: tuple[Value, Value]
    columns: tuple[Value, Value]


def plan_stretches(
    threads: Amount, batch: Amount, size: Plane, output: Plane, pads: Plane, work: int
) -> Plan:
    """Share an image's rows among tasks, for a kernel that does `work` for each pixel on its own."""
    per_row = ceil_div(output[1], STRETCH)
    items = batch * output[0] * per_row
    tasks = task_count(threads, items, least(output[1], STRETCH) * work)
    return Plan((*size, *output, *pads, tasks, items, per_row), tasks)


def stretches(source: Pointer, stride: Value, window: Window, geometry: Geometry) -> Iterator[Stretch]:
    """Loop over a task of `plan_stretches`, whose geometry has been taken."""
    b = source.b
    tasks, items, per_row = b.integers(3)
    for item in b.range(*share(b.task, tasks, items)):
        image, y, part = unravel(item, geometry.output_height, per_row)
        top = y * window.strides[0] - geometry.top
        yield Stretch(
            source + image * geometry.height * geometry.width * stride,
            (image * geometry.output_height + y) * geometry.output_width,
            top,
            taps_inside(window, 0, top, geometry.height),
            (part * STRETCH, ((part + 1) * STRETCH).at_most(geometry.output_width)),
        )
