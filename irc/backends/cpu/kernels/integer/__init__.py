"""Kernels that multiply bytes, and sum the products exactly in i32.

`sliding` holds every product with constant weights, and `batched` those of two activations. Both copy their
left side into scratch memory, and leave the inner loops to one of the `engines`.
"""

from irc.backends.cpu.kernels.integer.batched import IntegerMatMul
from irc.backends.cpu.kernels.integer.depthwise import IntegerDepthwiseConvolution
from irc.backends.cpu.kernels.integer.sliding import IntegerConvolution

__all__ = ["IntegerConvolution", "IntegerDepthwiseConvolution", "IntegerMatMul"]
