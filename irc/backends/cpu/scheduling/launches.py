"""A step as one run of a kernel."""

from collections.abc import Callable, Sequence
from typing import Protocol

from attrs import define

from irc.backends.cpu.codegen import Emitter, Plan
from irc.backends.cpu.program.buffers import Address, Buffer
from irc.backends.cpu.program.sizes import Size
from irc.backends.cpu.program.steps import Arguments, Step


class Kernel(Emitter, Protocol):
    @property
    def plan(self) -> Callable[..., Plan]:
        """Takes the number of threads, and then a launch's arguments."""


@define(eq=False, repr=False)
class Launch(Step):
    kernel: Kernel
    addresses: Sequence[Address]
    arguments: Arguments
    outputs: Sequence[Buffer]
    elements: Size
    """How many it writes. Without any, it is skipped."""
    flops: Size = 0
    may_overwrite: Sequence[Buffer] = ()
    """Inputs that can share memory with the first output."""
    positions: Size = 0
    """For a nest of loops, how many times its body runs."""

    @property
    def reads(self) -> Sequence[Buffer]:
        return [address.buffer for address in self.addresses if address.buffer not in self.outputs]

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.outputs

    @property
    def kernel_name(self) -> str:
        return type(self.kernel).__name__.removesuffix("Kernel")
