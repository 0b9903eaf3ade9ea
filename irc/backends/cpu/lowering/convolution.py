"""Lowers convolutions and pooling. Their kernels work with channels last, and take 1-D as one row."""

import math
from typing import Any, NamedTuple

from irc import ops
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed
from irc.backends.cpu.lowering.products import floats, matrix, take_bias
from irc.backends.cpu.program.buffers import Matrix
from irc.backends.cpu.program.operations import (
    Convolve,
    ConvolveTransposed,
    Multiply,
    Operation,
    Pool,
    PoolingMode,
    Window,
)
from irc.backends.cpu.program.sizes import Shape, Size, product
from irc.backends.cpu.program.steps import Arguments, Invoke, Producer
from irc.backends.cpu.program.tensor import Tensor, channels_last
from irc.core.element_type import f32
from irc.passes import rounding


class Sliding(NamedTuple):
    """An op's operands and sizes in the kernels' terms."""

    source: Matrix
    result: Tensor
    window: Window
    channels: int
    arguments: tuple[Size, Shape, Shape, Shape]
    """The batch, the input's and the output's height and width, and the pads before."""
    pads_end: Shape


def _sliding(lower: Lowerer, node: Any) -> Sliding:
    data, shape, sweeps = floats(lower, node.data), lower.shape(node.outputs[0]), node.sweeps()
    if len(sweeps) > 2:
        raise Declined("it has more than two spatial axes")
    if not isinstance(channels := data.shape[1], int) or not all(sweep.taps.is_static for sweep in sweeps):
        raise Declined("the channels or the window are not static")

    def plane(sizes: Any, height: int = 1) -> Any:
        return (height, *sizes)[-2:]

    lower.same(data.shape[0], shape[0], "batch sizes")
    columns = ([int(sweep.taps), sweep.stride, sweep.dilation] for sweep in sweeps)
    window = Window(*map(plane, zip(*columns, strict=True)))
    before, after = (plane([lower.size(sweep[end]) for sweep in sweeps], 0) for end in (3, 4))
    order = channels_last(data.rank)
    arguments = shape[0], plane(data.shape[2:]), plane(shape[2:]), before
    return Sliding(
        matrix(lower, data, order), lower.allocate(f32, shape, order), window, channels, arguments, after
    )


@lowers(ops.Convolution, ops.GroupConvolution, ops.ConvolutionBackpropData, ops.GroupConvolutionBackpropData)
def convolve(lower: Lowerer, node: Any) -> Tensor:
    filters = needed(lower.weights(node.filters), "the filters are")
    source, result, window, channels, arguments, pads_end = _sliding(lower, node)
    groups, *sizes = filters.shape if node.is_grouped else (1, *filters.shape)
    is_forward = isinstance(node, ops.Convolution | ops.GroupConvolution)
    inputs, outputs = (groups * size for size in (sizes[1::-1] if is_forward else sizes[:2]))
    lower.same(channels, inputs, "the channels of data and filters")
    batch, plane, swept, pads = arguments
    pixels = product(swept)
    operation: Operation = ConvolveTransposed(inputs, outputs, window, groups)
    if is_forward:
        if filters.size > outputs * rounding.LONGEST_NARROW_PRODUCT:
            raise Declined("its sums are too long for f32")
        tolerates_noise = window.taps > 1 and rounding.tolerates_noise(node, filters)
        static = pixels if isinstance(pixels, int) else None
        operation = Convolve(inputs, outputs, window, groups, static, tolerates_noise)
    weights = filters.reshape(groups * sizes[0], sizes[1], *window.kernel)
    flops = batch * (pixels if is_forward else product(plane)) * (2 * math.prod(filters.shape))
    bias, target = take_bias(lower, node, result, 1), Matrix(result.start, outputs)
    rows = batch * pixels
    planned: Arguments = arguments
    if is_forward and groups == 1 and window == Window((1, 1)) and pads == pads_end == (0, 0):
        operation, weights, planned = Multiply(inputs, outputs), weights[:, :, 0, 0].T, (rows,)
    lower.add(Producer(operation, source, target, rows, outputs, (weights, bias), planned, flops))
    return result


@lowers(ops.MaxPool, ops.AvgPool)
def pool(lower: Lowerer, node: Any) -> list[Tensor | None]:
    if any(output in lower.users or output in lower.wanted for output in node.outputs[1:]):
        raise Declined("its indices are used")
    if type(node) is ops.AvgPool and not node.exclude_pad and node.rounding_type == "ceil":
        raise Declined("it counts what lies beyond the pads")
    source, result, window, channels, arguments, pads_end = _sliding(lower, node)
    averaging: PoolingMode = "average" if node.attributes.get("exclude_pad") else "average_with_pads"
    operation = Pool(channels, window, "max" if type(node) is ops.MaxPool else averaging)
    sizes, addresses = (*arguments, (source.stride, channels), pads_end), [source.start, result.start]
    lower.add(Invoke(operation, addresses, sizes, [result.buffer], product(result.shape)))
    return [result, *[None] * (len(node.outputs) - 1)]
