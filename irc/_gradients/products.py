"""Rules for matrix products, and for the ops that slide a window or resample."""

from typing import Any

import numpy as np

from irc import ops
from irc._gradients.movement import added_at
from irc._gradients.registry import Gradients, rule, spelling
from irc.core.element_type import i64
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.ops.idioms import (
    Made,
    arange,
    cast,
    ints,
    like,
    moved,
    product,
    rank_of,
    reshape,
    scalar,
    size,
    sizes,
    sliced,
)
from irc.ops.nn.convolution import BackwardConvolution, Filtering, ForwardConvolution
from irc.ops.nn.sliding import Sliding
from irc.ops.padding import after_pad, average_pool_after_pad


@spelling(ops.MatMul)
def as_matrices(node: ops.MatMul) -> Made | None:
    a, b = node.a, node.b
    if a.rank == 1:
        row = ops.MatMul(ops.Unsqueeze(a, [0]), b, transpose_b=node.transpose_b)
        return ops.Squeeze(row, [-1 if b.rank == 1 else -2])
    return ops.Squeeze(ops.MatMul(a, ops.Unsqueeze(b, [1]), node.transpose_a), [-1]) if b.rank == 1 else None


@rule(ops.MatMul)
def matmul(node: ops.MatMul, g: Output) -> Gradients:
    a, b, flips_a, flips_b = node.a, node.b, node.transpose_a, node.transpose_b

    def for_b() -> Made:
        left, right = a, g
        if b.rank == 2 and not flips_a:  # One long product, and not one for each item of the batch.
            left, right = (reshape(x, product(sizes(x, 0, -1)), sizes(x, -1)) for x in (a, g))
        return ops.MatMul(right, left, True, flips_a) if flips_b else ops.MatMul(left, right, not flips_a)

    return [
        lambda: ops.MatMul(b, g, flips_b, True) if flips_a else ops.MatMul(g, b, False, not flips_b),
        for_b,
    ]


@rule(ops.Inverse)
def inverse(node: ops.Inverse, g: Output) -> Gradients:
    if node.adjoint:
        raise UnsupportedError("an adjoint has no rule for its gradient")
    return [-ops.MatMul(ops.MatMul(node, g, transpose_a=True), node, transpose_b=True)]


def _geometry(node: Sliding) -> list[tuple[int, int, int, int]]:
    """For each spatial axis: the taps, the stride, the dilation and the pad in front."""
    sweeps = node.sweeps()
    if sweeps is None or not all(sweep.taps.is_static and sweep.before.is_static for sweep in sweeps):
        raise UnsupportedError("the size of its window, or its pads, are not known")
    return [(int(sweep.taps), sweep.stride, sweep.dilation, int(sweep.before)) for sweep in sweeps]


def _framed(node: Sliding, image: Made, counts: Output) -> Made:
    """`image` padded or cropped to just what `counts` windows cover."""
    taps, strides, dilations, before = map(np.array, zip(*_geometry(node), strict=True))
    after = (counts - 1) * strides + ((taps - 1) * dilations + 1 - before) - sizes(image, 2)
    return ops.Pad(image, ints([0, 0, *before.tolist()]), ops.Concat([ints([0, 0]), after], 0))


def _windows(node: Sliding, image: Made, counts: Output) -> Made:
    """[batch, channels, taps, windows, taps, windows, ...]."""
    patches = _framed(node, image, counts)
    for axis, (taps, stride, dilation, _) in enumerate(_geometry(node)):
        places = arange(counts[axis]) * stride + np.arange(taps)[:, None] * dilation
        patches = ops.Gather(patches, places, 2 + 2 * axis)
    return patches


def _for_filters(node: Filtering, wide: Output, narrow: Output) -> Made:
    """Each element of `narrow` times the window of `wide` that belongs to it, summed over all places."""
    filters, count = node.inputs[1], rank_of(wide) - 2
    groups = sizes(filters, 0, 1) if node.is_grouped else ints([1])
    places = sizes(narrow, 0, 1) * product(sizes(narrow, 2))
    order = [1, *range(2, 2 + 2 * count, 2), 0, *range(3, 3 + 2 * count, 2)]
    windows = ops.Transpose(_windows(node, wide, sizes(narrow, 2)), order)
    patches = reshape(windows, groups, product(sizes(filters, -count - 1)), places)
    rows = reshape(moved(narrow, 1, 0), groups, sizes(filters, -count - 2, -count - 1), places)
    return reshape(ops.MatMul(rows, patches, transpose_b=True), sizes(filters))


@spelling(ops.Convolution, ops.GroupConvolution)
def with_known_pads(node: ForwardConvolution) -> Made | None:
    pads = node.explicit_pads()
    return after_pad(node, node.data) if pads is None or np.min(pads) < 0 else None


@rule(ops.Convolution, ops.GroupConvolution)
def convolution(node: ForwardConvolution, g: Output) -> Gradients:
    """The transposed convolution is made long enough for any size that gives as many windows."""

    def for_data() -> Made:
        kind = ops.GroupConvolutionBackpropData if node.is_grouped else ops.ConvolutionBackpropData
        (before, after), count = node.explicit_pads() or ((), ()), len(node.strides)
        extra = tuple(stride - 1 for stride in node.strides)
        named: dict[str, Any] = {"pads_begin": before, "pads_end": after, "output_padding": extra}
        spread = kind(g, node.filters, strides=node.strides, dilations=node.dilations, **named)
        return ops.Slice(spread, [0] * count, sizes(node.data, 2), [1] * count, list(range(2, 2 + count)))

    return [for_data, lambda: _for_filters(node, node.data, g)]


@rule(ops.ConvolutionBackpropData, ops.GroupConvolutionBackpropData)
def transposed_convolution(node: BackwardConvolution, g: Output) -> Gradients:
    kind = ops.GroupConvolution if node.is_grouped else ops.Convolution
    framed = _framed(node, g, sizes(node.data, 2))
    for_data = kind(framed, node.filters, strides=node.strides, dilations=node.dilations)
    return [for_data, lambda: _for_filters(node, g, node.data)]


@rule(ops.MaxPool, ops.AdaptiveMaxPool)
def max_pool(node: ops.MaxPool | ops.AdaptiveMaxPool, g: Output, _: None) -> Gradients:
    if isinstance(node, ops.MaxPool):
        places: Made = node.clone_with_new_inputs(node.inputs, axis=0, index_element_type=i64).outputs[1]
    else:
        planes = reshape(arange(scalar(product(sizes(g, 0, 2)))), sizes(g, 0, 2), [1] * (rank_of(g) - 2))
        places = planes * product(sizes(node.data, 2)) + cast(node.outputs[1], i64)
    return [reshape(added_at(places, g, product(sizes(node.data))), sizes(node.data))]


@spelling(ops.AvgPool)
def as_sums(node: ops.AvgPool) -> Made:
    """The pool of a plane of ones tells what each window's sum is divided by."""
    if node.explicit_pads() is None:
        return average_pool_after_pad(node)
    ones = ops.Broadcast(like(node, 1), ops.Concat([ints([1, 1]), sizes(node.data, 2)], 0))
    means, taps = node.clone_with_new_inputs([ones]), list(range(2, 2 + 2 * len(node.kernel), 2))
    sums, counts = (
        ops.ReduceSum(_windows(node, image, sizes(means, 2)), taps) for image in (node.data, ones)
    )
    return sums * (means / ops.Maximum(counts, 1))


def _by_matrices(image: Output, matrices: dict[int, Made]) -> Made:
    """Each matrix has a row for each element along its axis, and a column for each result."""
    for axis, matrix in matrices.items():
        image = moved(moved(image, axis, -1) @ matrix, -1, axis)
    return image


def _identity(image: Output, axis: int) -> Output:
    places = arange(size(image, axis))
    return cast(ops.Equal(ops.Unsqueeze(places, [1]), places), image.element_type)


@spelling(ops.Interpolate)
def resized_by_matrices(node: ops.Interpolate) -> Made | None:
    """Resizing is linear along each axis, so a resized identity matrix says what it does at any size."""
    axes, shape = node.resized_axes, node.image.partial_shape
    is_coupled = node.antialias or node.keep_aspect_ratio_policy != "stretch" or node.roi is not None
    if axes is None or is_coupled or any(node.pads_begin + node.pads_end) or node.decompose() is not None:
        return None
    targets, scales = node.scales_or_sizes, node.scales_or_sizes.constant
    return _by_matrices(
        node.image,
        {
            axis: ops.Interpolate(
                _identity(node.image, axis), sliced(targets, at, at + 1), [1], **node.attributes
            )
            for at, axis in enumerate(axes)
            if not shape[axis].same_as(node.output().partial_shape[axis])
            or (node.shape_calculation_mode == "scales" and (scales is None or scales.flat[at] != 1))
        },
    )


@spelling(ops.AdaptiveAvgPool)
def bins_by_matrices(node: ops.AdaptiveAvgPool) -> Made | None:
    if node.decompose() is not None:
        return None

    def matrix(axis: int) -> Made:
        length, count = size(node.data, axis), cast(node.output_shape[axis - 2], i64)
        places, bins = ops.Unsqueeze(arange(length), [1]), arange(count)
        is_inside = cast(
            (places >= bins * length // count) & (places * count < (bins + 1) * length),
            node.data.element_type,
        )
        return is_inside / ops.ReduceSum(is_inside, [0])

    return _by_matrices(node.data, {axis: matrix(axis) for axis in range(2, rank_of(node.data))})
