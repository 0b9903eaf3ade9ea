"""Choosing the algorithm for a convolution from its shape."""

from irc.backends.cpu.kernels.depthwise import DepthwiseConvolution
from irc.backends.cpu.kernels.direct import DirectConvolution
from irc.backends.cpu.kernels.epilogue import Epilogue
from irc.backends.cpu.kernels.window import Window
from irc.backends.cpu.kernels.winograd import WinogradConvolution
from irc.backends.cpu.native import Target

WINOGRAD_CHANNELS = 16
"""With fewer channels on either side, the transforms cost more than they save."""
WINOGRAD_PIXELS = {4: 400, 2: 36}
"""The least output pixels for each size of tile. Larger tiles have more weights, which need more use."""
WINOGRAD_SMALL_FILTERS = 128 * 128
"""Where the image's size is unknown, no more pairs of channels than this get the larger tile."""

Convolution = DirectConvolution | DepthwiseConvolution | WinogradConvolution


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
    """The quickest kernel. `pixels`, the size of one output image if it is known, is only a hint."""
    if 1 < groups == channels == outputs:
        return DepthwiseConvolution(target, channels, window, epilogue)
    if winograd and groups == 1 and window == Window((3, 3)) and min(channels, outputs) >= WINOGRAD_CHANNELS:
        size = _winograd_size(channels * outputs, pixels)
        # bf16 doubles the rate of a direct convolution, which only the larger tile beats.
        if size == 4 or (size and not (bf16 and target.has("avx512bf16"))):
            return WinogradConvolution(target, channels, outputs, size, epilogue)
    return DirectConvolution(target, channels, outputs, window, groups, epilogue, bf16)


def _winograd_size(filters: int, pixels: int | None) -> int | None:
    if pixels is None:
        return 4 if filters <= WINOGRAD_SMALL_FILTERS else 2
    return next((size for size, least in WINOGRAD_PIXELS.items() if pixels >= least), None)
