"""Turns a Function into a `Program`, without regard to the target.

`prepare` optimizes a copy. The `driver` walks it, and gives each node to its rule, which works through the
`lowerer`. The other modules hold the rules, by subject, and importing one registers them.
"""

from irc.backends.cpu.lowering import (  # noqa: F401
    attention,
    convolution,
    elementwise,
    fourier,
    indexing,
    integer_products,
    movement,
    ordering,
    products,
    quantization,
    random,
    recurrent,
    reduction,
    resizing,
    sampling,
    scans,
    scattering,
    searching,
    suppression,
    windows,
)
from irc.backends.cpu.lowering.driver import lower
from irc.backends.cpu.lowering.prepare import prepared

__all__ = ["lower", "prepared"]
