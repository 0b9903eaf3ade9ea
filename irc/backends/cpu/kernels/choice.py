"""Choosing the algorithm for a convolution from its shape."""

from irc.backends.cpu.codegen import Target
from irc.backends.cpu.kernels.adaptive import LEAST_TILES, AdaptiveConvolution
from irc.backends.cpu.kernels.depthwise import DepthwiseConvolution
from irc.backends.cpu.kernels.direct import DirectConvolution
from irc.backends.cpu.kernels.epilogue import Epilogue
from irc.backends.cpu.kernels.winograd import WinogradConvolution
from irc.backends.cpu.program.operations import Pair, Window

SQUARE_CHANNELS, LINE_CHANNELS = 16, 32
"""The least channels on either side that pay for Winograd's transforms, for 3×3 and for 1-D filters."""
SQUARE_PIXELS = {4: 400, 2: 36}
"""The least output pixels for each side of a square tile. Larger tiles have more weights to pay for."""
SMALL_FILTERS = 128 * 128
"""Where the image's size is unknown, no more pairs of channels than this get the larger square tile."""
LINE_TILES = {3: 6, 4: 5, 5: 4, 6: 3, 7: 2}
"""The outputs of a tile for each length of a 1-D filter."""
ADAPTIVE_BYTES = 3 << 20
"""The most that a layer spends on a second form of its weights."""

Convolution = DirectConvolution | DepthwiseConvolution | WinogradConvolution | AdaptiveConvolution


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
    direct = DirectConvolution(target, channels, outputs, window, groups, epilogue, bf16)
    tile = _winograd_tile(channels, outputs, window, pixels) if winograd and groups == 1 else None
    # bf16 doubles the rate of a direct convolution, which only the largest tile beats.
    if tile is None or (bf16 and target.has("avx512bf16") and tile != (4, 4)):
        return direct
    fast = WinogradConvolution(target, channels, outputs, window, tile, epilogue)
    if window == Window((3, 3)):
        return fast
    # Lengths range from a few samples to millions, and a dilation may leave most of each tile empty.
    if fast.packed_bytes > ADAPTIVE_BYTES or (pixels is not None and pixels < LEAST_TILES * max(tile)):
        return direct
    return AdaptiveConvolution(direct, fast)


def _winograd_tile(channels: int, outputs: int, window: Window, pixels: int | None) -> Pair | None:
    (tall, wide), thinnest = window.kernel, min(channels, outputs)
    if window.strides != (1, 1):
        return None
    if (tall, wide) == (3, 3) and thinnest >= SQUARE_CHANNELS:
        if pixels is None:
            return (4, 4) if channels * outputs <= SMALL_FILTERS else (2, 2)
        return next(((side, side) for side, least in SQUARE_PIXELS.items() if pixels >= least), None)
    if min(tall, wide) == 1 and window.taps in LINE_TILES and thinnest >= LINE_CHANNELS:
        return LINE_TILES.get(tall, 1), LINE_TILES.get(wide, 1)
    return None
