"""Lowers convolutions and pooling to tuned kernels, and leaves what they cannot take to `unfolding`.

The kernels work on images with channels last. 1-D data is one row, and a volume is a batch of images.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from irc import ops
from irc.backends.cpu.lowering import unfolding
from irc.backends.cpu.lowering.byte_weights import byte_weights
from irc.backends.cpu.lowering.integer_products import as_one_row, require_countable, scaled
from irc.backends.cpu.lowering.levels import Levels, levels_of, signed, unsigned
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers
from irc.backends.cpu.lowering.products import matrix, take_bias
from irc.backends.cpu.lowering.windows import Slide, spatial_slides, unfolded
from irc.backends.cpu.program.buffers import Address, Matrix
from irc.backends.cpu.program.levels import known_scalar
from irc.backends.cpu.program.operations import (
    Convolve,
    ConvolveBytesDepthwise,
    ConvolveIntegers,
    ConvolveTransposed,
    Multiply,
    Operation,
    Pool,
    PoolingMode,
    Window,
)
from irc.backends.cpu.program.sizes import Shape, Size, limits, product
from irc.backends.cpu.program.steps import Arguments, Invoke, Producer
from irc.backends.cpu.program.tensor import Tensor, channels_last
from irc.backends.cpu.program.terms import is_uniform
from irc.core.element_type import ElementType, f32, i8, i32, u8
from irc.passes import rounding
from irc.reference.windows import Sweep


class Sliding(NamedTuple):
    """An op's operands and sizes in the kernels' terms."""

    source: Matrix
    result: Tensor
    window: Window
    channels: int
    arguments: tuple[Size, Shape, Shape, Shape]
    """The batch, the input's and the output's height and width, and the pads before."""
    pads_end: Shape


def _is_static(node: Any, data: Tensor) -> bool:
    return isinstance(data.shape[1], int) and all(sweep.taps.is_static for sweep in node.sweeps())


def _sliding(lower: Lowerer, node: Any, data: Tensor, type: ElementType, groups: int = 1) -> Sliding:
    """Of a volume's window, the taps along the first axis may become further channels of each group."""
    shape, sweeps, order = lower.shape(node.outputs[0]), node.sweeps(), channels_last(data.rank)
    lower.same(data.shape[0], shape[0], "batch sizes")
    batch, channels, sizes = shape[0], cast(int, data.shape[1]), list(data.shape[2:])
    slides = list(spatial_slides(lower, sweeps, shape[2:]).values())
    ends, rows = [lower.size(sweep.after) for sweep in sweeps], data.transposed(order)
    is_idle = [slide == Slide(1, 1, 1, 0, size) for slide, size in zip(slides, sizes, strict=True)]
    if len(slides) == 3 and is_idle[1] and is_idle[2]:
        sizes, ends = [sizes[0], sizes[1] * sizes[2]], [ends[0], 0]
        slides[1:] = [Slide(1, 1, 1, 0, sizes[1])]
    elif len(slides) == 3:
        if not is_idle[0]:
            rows, channels = _stacked(lower, data, slides[0], groups), channels * cast(int, slides[0].taps)
        batch, sizes, slides, ends = batch * shape[2], sizes[1:], slides[1:], ends[1:]
    elif len(slides) == 1:
        sizes, slides, ends = [1, *sizes], [Slide(1, 1, 1, 0, 1), *slides], [0, *ends]
    taps, strides, dilations, before, lengths = zip(*slides, strict=True)
    window, arguments = Window(taps, strides, dilations), (batch, tuple(sizes), lengths, before)
    return Sliding(
        matrix(lower, rows), lower.allocate(type, shape, order), window, channels, arguments, tuple(ends)
    )


def _stacked(lower: Lowerer, volume: Tensor, slide: Slide, groups: int) -> Tensor:
    """[batch, depth, height, width, channels], where the channels run over groups, taps and their own."""
    batch, channels, *sizes = volume.shape
    volume = lower.view(volume, lambda view: view.is_contiguous_along(1), channels_last(volume.rank))
    windows, _ = unfolded(lower.reshape(volume, (batch, groups, channels // groups, *sizes)), {3: slide})
    rows = lower.dense(windows.transposed([0, 3, 4, 5, 1, 6, 2]))
    return lower.reshape(rows, (*rows.shape[:4], channels * slide.taps))


@lowers(ops.Convolution, ops.GroupConvolution, ops.ConvolutionBackpropData, ops.GroupConvolutionBackpropData)
def convolve(lower: Lowerer, node: Any) -> Tensor:
    data, is_forward = lower.tensor(node.data), isinstance(node, ops.Convolution | ops.GroupConvolution)
    is_static = _is_static(node, data)
    if is_static and data.rank <= 4 and (exact := _convolve_bytes(lower, node)) is not None:
        return exact
    is_tuned = is_static and data.type is f32 and data.rank <= (5 if is_forward else 4)
    if not is_tuned or (filters := lower.weights(node.filters)) is None:
        return (unfolding.convolved if is_forward else unfolding.convolved_backward)(lower, node)
    groups, *sizes = filters.shape if node.is_grouped else (1, *filters.shape)
    source, result, window, channels, arguments, pads_end = _sliding(lower, node, data, f32, groups)
    weights = filters.reshape(groups * sizes[0], sizes[1], -1, window.taps).swapaxes(1, 2)
    weights = weights.reshape(len(weights), -1, *window.kernel)
    inputs, outputs = (groups * weights.shape[1], len(weights))[:: 1 if is_forward else -1]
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
    flops = batch * (pixels if is_forward else product(plane)) * (2 * filters.size)
    bias, target = take_bias(lower, node, result, 1), Matrix(result.start, outputs)
    rows = batch * pixels
    planned: Arguments = arguments
    if is_forward and groups == 1 and window == Window((1, 1)) and pads == pads_end == (0, 0):
        operation, weights, planned = Multiply(inputs, outputs), weights[:, :, 0, 0].T, (rows,)
    lower.add(Producer(operation, source, target, rows, outputs, (weights, bias), planned, flops))
    return result


def _convolve_bytes(lower: Lowerer, node: Any) -> Tensor | None:
    """The result, if data and filters are made of bytes whose scales can be taken out of the sums."""
    data, is_forward = (
        levels_of(lower, lower.tensor(node.data)),
        isinstance(node, ops.Convolution | ops.GroupConvolution),
    )
    own_axis = node.is_grouped + (not is_forward)
    weights = data and byte_weights(lower, node.filters, [0, own_axis] if node.is_grouped else [own_axis])
    if not (data and weights):
        return None
    groups, rank = node.filters.shape[0] if node.is_grouped else 1, data.codes.rank
    outputs, inputs = len(weights.codes), groups * weights.codes.shape[1]
    is_depthwise = is_forward and 1 < groups == inputs == outputs
    mixed_axes = [axis for axis in range(rank) if not (is_depthwise and axis == 1)]
    if not (is_uniform(data.zero, mixed_axes) and is_uniform(data.scale, mixed_axes)):
        return None
    source, result, window, channels, arguments, pads_end = _sliding(
        lower, node, _stored(lower, data.codes), i32
    )
    lower.same(channels, inputs, "the channels of data and filters")
    batch, plane, swept, pads = arguments
    rows, planned = batch * product(swept), cast(Arguments, arguments)
    operation: Operation = ConvolveIntegers(
        inputs, outputs, window, groups, not is_forward, weights.has_offsets
    )
    if is_depthwise:
        operation = ConvolveBytesDepthwise(inputs, window, weights.has_offsets)
    elif is_forward and window == Window((1, 1)) and pads == pads_end == (0, 0):
        planned = as_one_row(lower, rows)
    require_countable(lower, product(swept))
    sources = weights.codes.reshape(outputs, -1, *window.kernel), weights.zero_points
    flops = batch * product(swept if is_forward else plane) * (2 * weights.codes.size)
    target, zero = Matrix(result.start, outputs), data.zero_points(lower, 1 if is_depthwise else None)
    lower.add(Producer(operation, source, target, rows, outputs, sources, planned, flops, [zero]))
    if node.data.element_type is i32:
        return result
    scale = data.codes.holding(data.scale).arranged(result.shape, [None, 1, *[None] * (rank - 2)])
    return scaled(lower, result, scale.term, weights.scales.reshape(-1, *[1] * (rank - 2)))


def _stored(lower: Lowerer, codes: Tensor) -> Tensor:
    """An image with its channels first is rounded as it lies, in vectors, and then transposed as bytes."""
    return codes if codes.natural_order()[-1] == 1 else lower.view(codes)


@lowers(ops.MaxPool, ops.AvgPool)
def pool(lower: Lowerer, node: Any) -> list[Tensor | None]:
    data, unused = lower.tensor(node.data), [None] * (len(node.outputs) - 1)
    with_indices = any(output in lower.users or output in lower.wanted for output in node.outputs[1:])
    counts_beyond_pads = type(node) is ops.AvgPool and not node.exclude_pad and node.rounding_type == "ceil"
    has_kernel = data.type is f32 or (type(node) is ops.MaxPool and data.type in (u8, i8))
    if with_indices or counts_beyond_pads or not (has_kernel and data.rank <= 4 and _is_static(node, data)):
        return [*unfolding.pooled(lower, node, with_indices=with_indices), *unused][: len(node.outputs)]
    return [_pooled(lower, node, data), *unused]


def _pooled(lower: Lowerer, node: Any, data: Tensor) -> Tensor:
    is_max = type(node) is ops.MaxPool
    if is_max and data.type in (u8, i8):
        maxima = _pool(lower, node, data.holding(unsigned(data.term)), u8)
        return maxima if data.type is u8 else maxima.holding(signed(maxima.term))
    levels = levels_of(lower, data)
    if levels is None or not (is_uniform(levels.zero) and (known_scalar(levels.scale) or 0) > 0):
        return _pool(lower, node, data, f32)
    if is_max and any(
        _may_be_empty(lower, node, *axis) for axis in zip(data.shape[2:], node.sweeps(), strict=True)
    ):
        return _pool(lower, node, data, f32)
    if is_max:
        return Levels(_pool(lower, node, levels.codes, u8), levels.zero, levels.scale).tensor
    averages = _pool(lower, node, levels.codes, f32, [levels.zero_points(lower)])
    return averages.holding(averages.term * levels.scale)


def _may_be_empty(lower: Lowerer, node: Any, size: Size, sweep: Sweep) -> bool:
    """Can a window lie wholly outside the data? Its maximum is then -inf, which no level is."""
    before, after = (limits(lower.size(pad))[1] for pad in (sweep.before, sweep.after))
    after += (sweep.stride - 1) * (node.rounding_type != "floor")
    reach = max(before, after) if limits(size)[0] > 0 else before + after
    return bool(reach >= sweep.taps.min or (sweep.dilation > 1 and reach > 0))


def _pool(
    lower: Lowerer, node: Any, data: Tensor, type: ElementType, extras: Sequence[Address] = ()
) -> Tensor:
    source, result, window, channels, arguments, pads_end = _sliding(lower, node, data, type)
    averaging: PoolingMode = "average" if node.attributes.get("exclude_pad") else "average_with_pads"
    operation = Pool(channels, window, "max" if isinstance(node, ops.MaxPool) else averaging, data.type is u8)
    sizes, addresses = (
        (*arguments, (source.stride, channels), pads_end),
        [source.start, result.start, *extras],
    )
    lower.add(Invoke(operation, addresses, sizes, [result.buffer], product(result.shape)))
    return result
