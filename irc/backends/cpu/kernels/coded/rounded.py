"""Multiplies rounded rows by integer codes, in integers within each span and in f32 across them."""

from attrs import frozen

from irc.backends.cpu.codegen import Builder, Pointer, Value, f32, i32, u8
from irc.backends.cpu.kernels.coded.dots import Dots, dots_for
from irc.backends.cpu.kernels.coded.method import Method
from irc.backends.cpu.kernels.coded.rounding import Header
from irc.backends.cpu.kernels.coded.strips import Span
from irc.backends.cpu.kernels.microkernel import Fetch
from irc.backends.cpu.kernels.tasks import CACHE_LINE
from irc.backends.cpu.kernels.vectors import Rows
from irc.backends.cpu.program.coding import SPAN_HEADER_BYTES

_TALLEST_TILE = 6


@frozen
class Rounded(Method):
    """A span of a panel has a row of words for each four elements, then the scales, then any offsets."""

    input, few_rows = u8, 4

    @property
    def dots(self) -> Dots:
        return dots_for(self.target, self.coding.bits)

    @property
    def steps(self) -> int:
        return self.coding.span // 4

    @property
    def height(self) -> int:
        vectors, parts = self.width // self.target.lanes, self.dots.parts
        return min(_TALLEST_TILE, (self.target.registers - (vectors + 1) * parts - 1) // vectors)

    @property
    def panel_span_bytes(self) -> int:
        return 4 * self.width * (self.steps + 1 + (self.coding.zeros is not None))

    @property
    def input_span(self) -> int:
        return SPAN_HEADER_BYTES + self.coding.span

    def first(self, inputs: Pointer) -> Value:
        return inputs.cast(i32)[Header.FIRST].splat(self.target.lanes)

    def quad(self, inputs: Pointer, step: Value | int) -> list[Value]:
        return self.dots.inputs((inputs + SPAN_HEADER_BYTES).cast(i32)[step].splat(self.target.lanes))

    def scaled(self, dot: Value, inputs: Pointer, offsets: Value | None) -> Value:
        """A finished sum in the scale of the left side. `offsets` is the typical zero less the block's."""
        header, carried = inputs.cast(f32), self.dots.end(dot, self.first(inputs)).bitcast(f32)
        product = carried.fma(header[Header.SCALE], header[Header.UNCARRY])
        return product if offsets is None else offsets.fma(header[Header.TOTAL], product)

    def _offsets(self, span: Span, column: int) -> Value | None:
        return None if self.coding.zeros is None else self.coding.zero - span.zeros(column)

    def span_products(self, span: Span, inputs: Pointer, totals: list[Value]) -> list[Value]:
        added = []
        for column, total in zip(span.columns, totals, strict=True):
            dot = self.dots.begin(self.first(inputs))
            for step, codes in enumerate(span.quads(column)):
                dot = self.dots.add(dot, self.dots.codes(codes), self.quad(inputs, step))
            added.append(
                self.scaled(dot, inputs, self._offsets(span, column)).fma(span.scales(column), total)
            )
        return added

    def unpack(self, span: Span, target: Pointer) -> None:
        for column in span.columns:
            rows = [*span.quads(column), span.scales(column), self._offsets(span, column)]
            for index, row in enumerate(rows):
                if row is not None:
                    (target.cast(row.type.scalar) + (index * self.width + column)).store(row)

    def add_tile(
        self, sums: Rows, count: Value, left: Rows, depth: Value, panel: Pointer, fetch: Fetch
    ) -> None:
        spans = (depth + (self.coding.span - 1)) // self.coding.span
        count.b.run(
            _Tile(self),
            count,
            left.start,
            panel,
            sums.start,
            fetch.start,
            left.stride,
            spans,
            fetch.size // spans + 1,
        )


@frozen
class _Tile:
    """Its height is the task. The integer sums fill the registers, so the floats wait in memory."""

    method: Rounded

    def emit(self, b: Builder) -> None:
        method = self.method
        left, panel, sums, upcoming = b.pointer(u8), b.pointer(u8), b.pointer(f32), b.pointer(u8)
        stride, spans, pace = b.integers(3)
        for height in b.switch(b.task, range(1, method.height + 1)):
            rows = [b.opaque(left + row * stride) for row in range(height)]
            for number in b.range(spans):
                for offset in b.range(0, pace, CACHE_LINE):
                    (upcoming + (number * pace + offset)).prefetch(2)
                inputs = [row + number * method.input_span for row in rows]
                weights = Rows((panel + number * method.panel_span_bytes).cast(i32), method.width)
                self._add_span(b, inputs, weights, Rows(sums, method.width))

    def _add_span(self, b: Builder, inputs: list[Pointer], weights: Rows, sums: Rows) -> None:
        method, dots, lanes = self.method, self.method.dots, b.target.lanes
        columns = range(0, method.width, lanes)
        tile = [[b.variable(dots.begin(method.first(row))) for _ in columns] for row in inputs]
        for step in b.range(method.steps):
            right = [dots.codes((weights(step) + column).load(lanes)) for column in columns]
            for row, totals in zip(inputs, tile, strict=True):
                quad = method.quad(row, step)
                for codes, total in zip(right, totals, strict=True):
                    total.value = dots.add(total.value, codes, quad)
        scales, offsets = (weights(method.steps + index).cast(f32) for index in range(2))
        factors = [(scales + column).load(lanes) for column in columns]
        for index, (row, totals) in enumerate(zip(inputs, tile, strict=True)):
            places = [sums(index) + column for column in columns]
            shifts = [method.coding.zeros and (offsets + column).load(lanes) for column in columns]
            products = [method.scaled(t.value, row, shift) for t, shift in zip(totals, shifts, strict=True)]
            for place, product, factor in zip(places, products, factors, strict=True):
                place.store(product.fma(factor, place.load(lanes)))
