"""A convolution that holds its weights in two forms, and picks the algorithm once the sizes are known."""

from itertools import zip_longest

from attrs import frozen

from irc.backends.cpu.codegen import Amount, Builder, Plan, Target, select
from irc.backends.cpu.kernels.arithmetic import Array
from irc.backends.cpu.kernels.direct import DirectConvolution
from irc.backends.cpu.kernels.epilogue import Strides
from irc.backends.cpu.kernels.tasks import aligned
from irc.backends.cpu.kernels.window import Plane
from irc.backends.cpu.kernels.winograd import WinogradConvolution

LEAST_TILES = 16
"""Fewer tiles do not pay for streaming Winograd's larger weights."""
MOST_PERCENT = 75
"""Winograd, with its partial tiles, must take no more than this percentage of the direct products."""

_OWN_INTEGERS = 16  # Room for either plan, the strides of operands aside.


@frozen
class AdaptiveConvolution:
    """Its pointers are (x, packed, output, *operands)."""

    direct: DirectConvolution
    winograd: WinogradConvolution

    @property
    def target(self) -> Target:
        return self.direct.target

    @property
    def packed_bytes(self) -> int:
        return aligned(self.direct.packed_bytes) + self.winograd.packed_bytes

    @property
    def _operands(self) -> int:
        return len(self.direct.epilogue.operands) if self.direct.epilogue else 0

    def pack(self, weights: Array, bias: Array | None, out: Array) -> None:
        self.direct.pack(weights, bias, out)
        self.winograd.pack(weights, bias, out[aligned(self.direct.packed_bytes) :])

    def plan(
        self, threads: Amount, batch: Amount, size: Plane, output: Plane, pads: Plane, strides: Strides = None
    ) -> Plan:
        tiles, pixels = self.winograd.tiles(batch, output), batch * output[0] * output[1]
        direct_products = pixels * self.direct.window.taps
        pays = (tiles >= LEAST_TILES) & (
            100 * self.winograd.positions * tiles <= MOST_PERCENT * direct_products
        )
        fast, plain = (
            k.plan(threads, batch, size, output, pads, strides) for k in (self.winograd, self.direct)
        )
        integers = [select(pays, *pair) for pair in zip_longest(fast.integers, plain.integers, fillvalue=0)]
        padding = [0] * (_OWN_INTEGERS + self._operands - len(integers))
        tasks, scratch = select(pays, fast.tasks, plain.tasks), select(pays, fast.scratch, plain.scratch)
        return Plan((*integers, *padding, pays), tasks, scratch)

    def emit(self, b: Builder) -> None:
        source, packed, *others = b.integers(3 + self._operands + _OWN_INTEGERS + self._operands)
        for pays in b.either(b.integer().ne(0)):
            if pays:
                second_form = packed + b.setting(aligned(self.direct.packed_bytes))
                b.run(self.winograd, b.task, source, second_form, *others)
            else:
                b.run(self.direct, b.task, source, packed, *others)
