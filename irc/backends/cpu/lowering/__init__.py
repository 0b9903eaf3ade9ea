"""Turns a Function into steps. Importing a module of rules registers them."""

from irc.backends.cpu.lowering import (  # noqa: F401
    attention,
    convolution,
    elementwise,
    indexing,
    movement,
    products,
    quantization,
    recurrent,
    reduction,
    resizing,
)
from irc.backends.cpu.lowering.driver import lower

__all__ = ["lower"]
