"""Multiplies rows of f32 by coded weights, which become f32 on the way."""

from attrs import frozen

from irc.backends.cpu.codegen import Pointer, Value, f32
from irc.backends.cpu.kernels.arithmetic import Arithmetic
from irc.backends.cpu.kernels.coded.method import Method
from irc.backends.cpu.kernels.coded.strips import Span
from irc.backends.cpu.kernels.microkernel import Fetch, Tile
from irc.backends.cpu.kernels.vectors import Rows

_CHAINS = 2
"""How many sums take turns for each gain, so that none waits for the last multiply-add."""


@frozen
class Exact(Method):
    input, few_rows = f32, 2

    @property
    def _tile(self) -> Tile:
        return Tile(Arithmetic(self.target), self.width // self.target.lanes)

    @property
    def height(self) -> int:
        return self._tile.rows

    @property
    def panel_span_bytes(self) -> int:
        return 4 * self.width * self.coding.span

    @property
    def input_span(self) -> int:
        return self.coding.span

    def span_products(self, span: Span, inputs: Pointer, totals: list[Value]) -> list[Value]:
        return [
            self._dot(span, column, inputs).fma(span.scales(column), total)
            for column, total in zip(span.columns, totals, strict=True)
        ]

    def _dot(self, span: Span, column: int, inputs: Pointer) -> Value:
        sums: dict[tuple[int, int], Value] = {}
        for position, level, gain in span.levels(column):
            key, factor = (gain, position % _CHAINS), inputs[position]
            sums[key] = level.fma(factor, sums[key]) if key in sums else level * factor
        total = sums.pop((1, 0))
        for (gain, _), part in sums.items():
            total = part.fma(1 / gain, total)
        return total

    def unpack(self, span: Span, target: Pointer) -> None:
        for column in span.columns:
            scales = span.scales(column)
            for position, level, gain in span.levels(column):
                (target.cast(f32) + (position * self.width + column)).store(level * (scales * (1 / gain)))

    def add_tile(
        self, sums: Rows, count: Value, left: Rows, depth: Value, panel: Pointer, fetch: Fetch
    ) -> None:
        self._tile.multiply_into(sums, count, left, depth, panel.cast(f32), add=True, fetch=fetch)
