"""What the two ways to multiply by coded weights have in common."""

from typing import ClassVar

from attrs import frozen

from irc.backends.cpu.codegen import Builder, Pointer, Target, Type, Value, f32, u8
from irc.backends.cpu.kernels.coded.strips import STRIP, Span
from irc.backends.cpu.kernels.microkernel import Fetch
from irc.backends.cpu.kernels.vectors import Rows
from irc.backends.cpu.program.coding import Coding


@frozen
class Method:
    """A few rows each pass over a strip as it is. For more, some strips are first unpacked into a panel."""

    target: Target
    coding: Coding

    input: ClassVar[Type]
    few_rows: ClassVar[int]

    @property
    def width(self) -> int:
        """The columns of a panel."""
        return STRIP * (4 if self.target.lanes == 16 else 1)

    @property
    def height(self) -> int:
        """The most rows of a tile."""
        raise NotImplementedError

    @property
    def panel_span_bytes(self) -> int:
        raise NotImplementedError

    @property
    def input_span(self) -> int:
        """The length of a span of the left side."""
        raise NotImplementedError

    def span_products(self, span: Span, inputs: Pointer, totals: list[Value]) -> list[Value]:
        """Add a span of one row times a span of a strip to the totals of the strip's columns."""
        raise NotImplementedError

    def unpack(self, span: Span, target: Pointer) -> None:
        """`target` is the strip's first column in a span of a panel."""
        raise NotImplementedError

    def add_tile(
        self, sums: Rows, count: Value, left: Rows, depth: Value, panel: Pointer, fetch: Fetch
    ) -> None:
        raise NotImplementedError


@frozen
class RowByStrip:
    """Its arguments are (row, strip, sums, spans)."""

    method: Method

    def emit(self, b: Builder) -> None:
        method, lanes = self.method, b.target.lanes
        row, strip, sums, spans = b.pointer(method.input), b.pointer(u8), b.pointer(f32), b.integer()
        totals = [b.variable(b.value(0, f32.vector(lanes))) for _ in range(STRIP // lanes)]
        for number in b.range(spans):
            span = Span(method.coding, strip, number)
            span.fetch_ahead()
            inputs = row + number * method.input_span
            added = method.span_products(span, inputs, [total.value for total in totals])
            for total, value in zip(totals, added, strict=True):
                total.value = value
        for index, total in enumerate(totals):
            (sums + index * lanes).store(total.value)


@frozen
class Unpacking:
    """Its arguments are (strip, its first column in the panel, first span, end)."""

    method: Method

    def emit(self, b: Builder) -> None:
        strip, target, (first, end) = b.pointer(u8), b.pointer(u8), b.integers(2)
        for number in b.range(first, end):
            span = Span(self.method.coding, strip, number)
            self.method.unpack(span, target + (number - first) * self.method.panel_span_bytes)
