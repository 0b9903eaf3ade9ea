"""A convolution that holds its weights in two forms, and picks the algorithm once the sizes are known."""

from dataclasses import dataclass

from irc.backends.cpu.kernels.arithmetic import Array
from irc.backends.cpu.kernels.direct import DirectConvolution
from irc.backends.cpu.kernels.epilogue import Strides
from irc.backends.cpu.kernels.window import Pair
from irc.backends.cpu.kernels.winograd import WinogradConvolution
from irc.backends.cpu.native import Builder, Plan, Target, aligned

LEAST_TILES = 16
"""Fewer tiles do not pay for streaming Winograd's larger weights."""
MOST_PRODUCTS = 0.75
"""Winograd, with its partial tiles, must take no more than this share of the direct products."""

_OWN_INTEGERS = 16  # Room for either plan, the strides of operands aside.


@dataclass(frozen=True)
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
        self, threads: int, batch: int, size: Pair, output: Pair, pads: Pair, strides: Strides = None
    ) -> Plan:
        tiles, products = (
            self.winograd.tiles(batch, output),
            batch * output[0] * output[1] * self.direct.window.taps,
        )
        pays = tiles >= LEAST_TILES and tiles * self.winograd.positions <= MOST_PRODUCTS * products
        plan = (self.winograd if pays else self.direct).plan(threads, batch, size, output, pads, strides)
        padding = [0] * (_OWN_INTEGERS + self._operands - len(plan.integers))
        return plan._replace(integers=(*plan.integers, *padding, pays))

    def emit(self, b: Builder) -> None:
        source, packed, *others = b.integers(3 + self._operands + _OWN_INTEGERS + self._operands)
        for pays in b.either(b.integer().ne(0)):
            if pays:
                b.run(self.winograd, b.task, source, packed + aligned(self.direct.packed_bytes), *others)
            else:
                b.run(self.direct, b.task, source, packed, *others)
