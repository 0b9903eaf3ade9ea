"""Tuned kernels on plain arrays. Nothing here knows of nodes.

A kernel is a frozen dataclass of the sizes that its weights fix, and runs as one step. `plan` takes the
other sizes and strides, counted in elements. `pack` writes weights into `packed_bytes` of zeroed memory.
"""

from irc.backends.cpu.kernels.attention import Attention
from irc.backends.cpu.kernels.choice import Convolution, convolution
from irc.backends.cpu.kernels.epilogue import Epilogue
from irc.backends.cpu.kernels.gemm import Gemm, IntegerGemm
from irc.backends.cpu.kernels.matmul import MatMul
from irc.backends.cpu.kernels.pooling import Pooling
from irc.backends.cpu.kernels.recurrence import Recurrence
from irc.backends.cpu.kernels.transposed import TransposedConvolution
from irc.backends.cpu.kernels.window import Window

__all__ = [
    "Attention",
    "Convolution",
    "Epilogue",
    "Gemm",
    "IntegerGemm",
    "MatMul",
    "Pooling",
    "Recurrence",
    "TransposedConvolution",
    "Window",
    "convolution",
]
