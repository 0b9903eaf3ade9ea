"""Choosing the algorithm for a convolution from its shape."""

from irc.backends.cpu.kernels.direct import DirectConvolution
from irc.backends.cpu.kernels.epilogue import Epilogue
from irc.backends.cpu.kernels.window import Window
from irc.backends.cpu.native import Target

Convolution = DirectConvolution


def convolution(
    target: Target,
    channels: int,
    outputs: int,
    window: Window,
    groups: int = 1,
    epilogue: Epilogue | None = None,
    bf16: bool = False,
    winograd: bool = True,
    pixels: int | None = None,
) -> Convolution:
    return DirectConvolution(target, channels, outputs, window, groups, epilogue, bf16)
