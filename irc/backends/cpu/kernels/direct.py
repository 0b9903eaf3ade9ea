"""Direct convolution, for any window and any groups."""

from functools import cached_property

from attrs import frozen

from irc.backends.cpu.codegen import Amount, Plan, Pointer, Value
from irc.backends.cpu.kernels.arithmetic import Array, float_arithmetic
from irc.backends.cpu.kernels.epilogue import Destination, Strides
from irc.backends.cpu.kernels.panels import Panels
from irc.backends.cpu.kernels.sliding import Block, SlidingProduct, Writer
from irc.backends.cpu.kernels.window import Geometry, Plane


@frozen
class DirectConvolution(SlidingProduct):
    @cached_property
    def panels(self) -> Panels:
        channels, outputs = self.channels // self.groups, self.outputs // self.groups
        return self._panels(float_arithmetic(self.target, channels, outputs, self.bf16), outputs, self.groups)

    def pack(self, weights: Array, bias: Array | None, out: Array) -> None:
        """`weights` is [outputs, channels / groups, height, width]."""
        size = self.outputs // self.groups
        for group in range(self.groups):
            own = slice(group * size, (group + 1) * size)
            self.panels.pack(
                out, group, weights[own].transpose(2, 3, 1, 0), [None if bias is None else bias[own]]
            )

    def plan(
        self, threads: Amount, batch: Amount, size: Plane, output: Plane, pads: Plane, strides: Strides = None
    ) -> Plan:
        return self._plan(threads, batch, size, output, pads, strides)

    def _writer(self, destination: Destination, geometry: Geometry, block: Block) -> Writer:
        first = (block.image * geometry.output_height + block.y) * geometry.output_width + block.x
        column, width = block.group * first.b.setting(self.outputs // self.groups), self.panels.tile.columns

        def write(panel: Value, pixel: Value, sums: Pointer) -> None:
            self.panels.write(destination, first + pixel, column + panel * width, panel, sums)

        def prefetch(panel: Value, pixel: Value) -> None:
            destination.prefetch(first + pixel, column + panel * width, width)

        return Writer(write, prefetch)
