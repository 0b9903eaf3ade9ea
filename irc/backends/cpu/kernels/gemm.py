"""The product of a matrix with constant weights."""

from functools import cached_property

from attrs import frozen

from irc.backends.cpu.codegen import Amount, Builder, Plan, Target, Value, ceil_div, f32, least, u8
from irc.backends.cpu.kernels.arithmetic import Array, float_arithmetic
from irc.backends.cpu.kernels.epilogue import Destination, Epilogue, Strides, row_strides
from irc.backends.cpu.kernels.panels import Panels
from irc.backends.cpu.kernels.tasks import aligned, share, unravel
from irc.backends.cpu.kernels.vectors import Rows


@frozen
class Gemm:
    """epilogue(a @ weights + bias). Its pointers are (a, packed, output, *operands).

    A task is a block of rows and some panels.
    """

    target: Target
    depth: int
    columns: int
    epilogue: Epilogue | None = None
    bf16: bool = False

    @cached_property
    def panels(self) -> Panels:
        arithmetic = float_arithmetic(self.target, self.depth, self.columns, self.bf16)
        return Panels(arithmetic, self.columns, self.depth)

    @property
    def packed_bytes(self) -> int:
        return self.panels.size

    @property
    def _staged(self) -> bool:
        """Whether the input has to be converted or padded."""
        panels = self.panels
        return panels.arithmetic.element != f32 or panels.padded(self.depth) != self.depth

    def pack(self, weights: Array, bias: Array | None, out: Array) -> None:
        self.panels.pack(out, 0, weights, [bias])

    def plan(self, threads: Amount, rows: Amount, strides: Strides = None) -> Plan:
        panels = self.panels
        row_bytes = panels.padded(self.depth) * panels.arithmetic.element.bits // 8
        product = panels.product(rows, row_bytes)
        threads = product.threads(threads)
        blocks = product.row_blocks(threads)
        block = ceil_div(rows, blocks)
        groups = product.panel_groups(threads, blocks, self._staged)
        stage = panels.sums_bytes(block)
        strides = row_strides(strides, self.epilogue, self.depth, self.columns)
        scratch = stage + aligned(self._staged * block * row_bytes) + 64
        return Plan((*strides, rows, blocks, groups, stage), least(rows, blocks) * groups, scratch)

    def emit(self, b: Builder) -> None:
        source, packed, output = b.pointer(f32), b.pointer(u8), b.pointer(f32)
        destination, panels, width = Destination(output, self.epilogue), self.panels, self.panels.tile.columns
        rows, blocks, groups, stage = b.integers(4)
        index, group = unravel(b.task, groups)
        first, end = share(index, blocks, rows)
        left = inputs = Rows(source + first * destination.input_stride, destination.input_stride)
        if self._staged:
            depth, pitch = b.setting(self.depth), b.setting(panels.padded(self.depth))
            left = Rows((b.scratch + stage).cast(panels.arithmetic.element), pitch)
            for row in b.range(end - first):
                panels.arithmetic.stage(inputs(row), left(row), depth)

        def prefetch(row: Value) -> None:
            destination.prefetch(first + row, panel * width, width)

        for panel in b.range(*share(group, groups, b.setting(panels.per_set))):
            weights = panels.locate(packed, panel)
            for row, sums in panels.multiply(weights, end - first, left, b.scratch, prefetch=prefetch):
                panels.write(destination, first + row, panel * width, panel, sums)
