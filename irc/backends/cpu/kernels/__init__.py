"""Tuned kernels on plain arrays. Nothing here knows of nodes.

A kernel is a frozen record of the target and the sizes that its weights fix, and runs as one step. `emit`
writes its code. `plan` takes the other sizes and strides, counted in elements, which may be known only during
a call. `pack` writes weights into `packed_bytes` of zeroed memory. The kernels for quantized models are in
the packages `integer` and `coded`.
"""

from irc.backends.cpu.kernels.attention import Attention, AttentionMerge
from irc.backends.cpu.kernels.choice import Convolution, convolution
from irc.backends.cpu.kernels.epilogue import Epilogue
from irc.backends.cpu.kernels.forest import Forest
from irc.backends.cpu.kernels.gemm import Gemm
from irc.backends.cpu.kernels.matmul import MatMul
from irc.backends.cpu.kernels.pooling import Pooling
from irc.backends.cpu.kernels.ranking import Ranking
from irc.backends.cpu.kernels.recurrence import Recurrence
from irc.backends.cpu.kernels.suppression import Suppression
from irc.backends.cpu.kernels.transposed import TransposedConvolution
from irc.backends.cpu.kernels.transposition import Transposition

__all__ = [
    "Attention",
    "AttentionMerge",
    "Convolution",
    "Epilogue",
    "Forest",
    "Gemm",
    "MatMul",
    "Pooling",
    "Ranking",
    "Recurrence",
    "Suppression",
    "TransposedConvolution",
    "Transposition",
    "convolution",
]
