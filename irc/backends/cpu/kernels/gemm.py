"""Products of a matrix with constant weights, in floats and in quantized integers."""

from functools import cached_property

import numpy as np
from attrs import define, frozen

from irc.backends.cpu.codegen import (
    Amount,
    Builder,
    Plan,
    Pointer,
    Target,
    Type,
    Value,
    ceil_div,
    f32,
    i32,
    least,
    u8,
)
from irc.backends.cpu.kernels.arithmetic import Array, float_arithmetic, integer_arithmetic
from irc.backends.cpu.kernels.epilogue import Destination, Epilogue, Strides, row_strides
from irc.backends.cpu.kernels.panels import Panels
from irc.backends.cpu.kernels.tasks import aligned, share, unravel
from irc.backends.cpu.kernels.vectors import Rows, pieces, unrolled_pieces


@frozen
class _Product:
    """[rows, depth] by [depth, columns]. A task is a block of rows and some panels."""

    target: Target
    depth: int
    columns: int
    epilogue: Epilogue | None = None

    @property
    def panels(self) -> Panels:
        raise NotImplementedError

    @property
    def packed_bytes(self) -> int:
        return self.panels.size

    @property
    def _input(self) -> Type:
        return f32

    @property
    def _staged(self) -> bool:
        """Whether the input has to be converted or padded."""
        panels = self.panels
        return panels.arithmetic.element != self._input or panels.padded(self.depth) != self.depth

    @property
    def _prepares_rows(self) -> bool:
        return self._staged

    def plan(self, threads: Amount, rows: Amount, strides: Strides = None) -> Plan:
        panels = self.panels
        row_bytes = panels.padded(self.depth) * panels.arithmetic.element.bits // 8
        product = panels.product(rows, row_bytes)
        threads = product.threads(threads)
        blocks = product.row_blocks(threads)
        block = ceil_div(rows, blocks)
        groups = product.panel_groups(threads, blocks, self._prepares_rows)
        sums = panels.sums_bytes(block)
        stage = sums + aligned(4 * block)
        strides = row_strides(strides, self.epilogue, self.depth, self.columns)
        scratch = stage + aligned(self._staged * block * row_bytes) + 64
        return Plan((*strides, rows, blocks, groups, sums, stage), least(rows, blocks) * groups, scratch)

    def _block(self, source: Pointer, destination: Destination) -> "_Block":
        b, panels = source.b, self.panels
        rows, blocks, groups, spare, stage = b.integers(5)
        index, group = unravel(b.task, groups)
        first, end = share(index, blocks, rows)
        count = end - first
        left = inputs = Rows(source + first * destination.input_stride, destination.input_stride)
        if self._staged:
            left = Rows((b.scratch + stage).cast(panels.arithmetic.element), panels.padded(self.depth))
            for row in b.range(count):
                panels.arithmetic.stage(inputs(row), left(row), self.depth)
        return _Block(first, count, left, share(group, groups, panels.per_set), (b.scratch + spare).cast(i32))


@define
class _Block:
    first: Value
    count: Value
    left: Rows
    panels: tuple[Value, Value]
    spare: Pointer
    """Scratch memory with a word for each row."""


@frozen
class Gemm(_Product):
    """epilogue(a @ weights + bias). Its pointers are (a, packed, output, *operands)."""

    bf16: bool = False

    @cached_property
    def panels(self) -> Panels:
        arithmetic = float_arithmetic(self.target, self.depth, self.columns, self.bf16)
        return Panels(arithmetic, self.columns, self.depth)

    def pack(self, weights: Array, bias: Array | None, out: Array) -> None:
        self.panels.pack(out, 0, weights, [bias])

    def emit(self, b: Builder) -> None:
        source, packed, output = b.pointer(f32), b.pointer(u8), b.pointer(f32)
        destination, panels, width = Destination(output, self.epilogue), self.panels, self.panels.tile.columns
        block = self._block(source, destination)

        def prefetch(row: Value) -> None:
            destination.prefetch(block.first + row, panel * width, width)

        for panel in b.range(*block.panels):
            weights = panels.locate(packed, panel)
            for row, sums in panels.multiply(weights, block.count, block.left, b.scratch, prefetch=prefetch):
                panels.write(destination, block.first + row, panel * width, panel, sums)


@frozen
class IntegerGemm(_Product):
    """(a - a_zero_point) @ (weights - zero_points) for u8 `a`, exactly, in i32.

    With `dequantize` the output is epilogue(that * a_scale * scales + bias) in f32. Its pointers are
    (a, packed, output, a_zero_point, a_scale, *operands).
    """

    dequantize: bool = True
    weight_zero_points: bool = False
    """What `needs_zero_points` says of the weights. They cost a sum over each row of `a`."""

    @staticmethod
    def needs_zero_points(weights: Array, zero_points: Array | None) -> bool:
        return bool(np.any((0 if zero_points is None else zero_points) != _middle(weights)))

    @cached_property
    def panels(self) -> Panels:
        return Panels(integer_arithmetic(self.target), self.columns, self.depth, headers=4)

    @property
    def _input(self) -> Type:
        return u8

    @property
    def _prepares_rows(self) -> bool:
        return self._staged or self.weight_zero_points

    def pack(
        self,
        weights: Array,
        bias: Array | None,
        zero_points: Array | None,
        scales: Array | None,
        out: Array,
    ) -> None:
        """`weights` are i8 or u8. Zero points and scales are scalars, or have one entry for each column."""
        if self.needs_zero_points(weights, zero_points) and not self.weight_zero_points:
            raise ValueError("these weights need a kernel with weight_zero_points")
        each = np.zeros(self.columns, np.int32)
        offsets = each + np.ravel(0 if zero_points is None else zero_points).astype(np.int32)
        totals = weights.sum(axis=0, dtype=np.int32) - self.depth * offsets
        factors = each + np.ravel(1.0 if scales is None else scales).astype(np.float64)
        signed = (weights ^ np.uint8(0x80)).view(np.int8) if _middle(weights) else weights
        shifts = None if bias is None else bias.astype(np.float32)
        self.panels.pack(out, 0, signed, [totals, offsets - _middle(weights), factors, shifts])

    def emit(self, b: Builder) -> None:
        source, packed, output = b.pointer(u8), b.pointer(u8), b.pointer(f32 if self.dequantize else i32)
        zero_point, scale = b.pointer(u8), b.pointer(f32)
        destination, panels, width = Destination(output, self.epilogue), self.panels, self.panels.tile.columns
        block = self._block(source, destination)
        if self.weight_zero_points:
            for row in b.range(block.count):
                total = b.variable(b.value(0, i32.vector(b.target.lanes)))
                for piece in pieces(b, b.value(self.depth)):
                    total.value += piece.load(block.left(row)).cast(i32)
                block.spare[row] = total.value.sum()

        def prefetch(row: Value) -> None:
            destination.prefetch(block.first + row, panel * width, width)

        initial, factors = b.stack(i32, width), b.stack(f32, width)
        for panel in b.range(*block.panels):
            weights = panels.locate(packed, panel)
            totals, offsets, scales, bias = (weights + header * width for header in range(4))
            for piece in unrolled_pieces(b, width):
                piece.store(
                    initial,
                    piece.load(totals.cast(i32)) * (panels.arithmetic.shift - zero_point[0].cast(i32)),
                )
                if self.dequantize:
                    piece.store(factors, piece.load(scales) * scale[0])
            for row, sums in panels.multiply(
                weights, block.count, block.left, b.scratch, initial=initial, prefetch=prefetch
            ):
                for piece in panels.pieces(panel):
                    result = piece.load(sums)
                    if self.weight_zero_points:
                        result -= piece.load(offsets.cast(i32)) * block.spare[row]
                    if self.dequantize:
                        result = result.cast(f32).fma(piece.load(factors), piece.load(bias))
                    destination.write(block.first + row, panel * width, piece, result)


def _middle(weights: Array) -> int:
    """What is taken from the weights to make them i8."""
    return 128 if weights.dtype == np.uint8 else 0
