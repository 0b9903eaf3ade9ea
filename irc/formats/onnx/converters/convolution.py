"""Convolutions and pools."""

import math
import warnings
from typing import Any

import numpy as np

from irc import ops
from irc.core.element_type import i64
from irc.core.errors import UnsupportedError, ValidationError
from irc.core.output import Output
from irc.formats.onnx.converters.registry import Ints, Wanted, Whole, converter
from irc.ops.idioms import (
    Made,
    along,
    arange,
    axes_from,
    chosen,
    in_wide_floats,
    ints,
    joined,
    like,
    product,
    rank_of,
    reshape,
    sizes,
)

_AUTO_PADS = {
    "NOTSET": "explicit",
    "": "explicit",
    "VALID": "valid",
    "SAME_UPPER": "same_upper",
    "SAME_LOWER": "same_lower",
}


def window(
    count: int, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str = "NOTSET"
) -> dict[str, Any]:
    """The attributes of a window that slides over `count` axes."""
    mode = chosen("auto_pad", auto_pad, _AUTO_PADS)
    pads = pads if pads and mode == "explicit" else (0,) * 2 * count
    return {
        "strides": strides or (1,) * count,
        "dilations": dilations or (1,) * count,
        "pads_begin": pads[:count],
        "pads_end": pads[count:],
        "auto_pad": "explicit" if mode == "valid" else mode,
    }


def _spatial_rank(data: Output, filters: Output, kernel_shape: Ints) -> int:
    if kernel_shape and not filters.partial_shape.compatible([None, None, *kernel_shape]):
        raise ValidationError(
            f"kernel_shape {list(kernel_shape)} does not fit the filters {filters.partial_shape}"
        )
    return len(kernel_shape) or rank_of(data if filters.rank is None else filters) - 2


def _grouped(filters: Output, group: int) -> Output:
    """The filters with their first axis parted into `group` groups."""
    if filters.partial_shape.is_static:
        return reshape(filters, [group, filters.shape[0] // group, *filters.shape[1:]])
    return reshape(filters, [group, -1], sizes(filters, 1))


def _biased(result: Made, bias: Output | None, count: int) -> Made:
    return result if bias is None else result + along(bias, 1, count + 2)


@converter("Conv", in_parts=True)
def conv(
    data: Output,
    filters: Output,
    bias: Output | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Made:
    count = _spatial_rank(data, filters, kernel_shape)
    attributes = window(count, strides, dilations, pads, auto_pad)
    if group == 1:
        return _biased(ops.Convolution(data, filters, **attributes), bias, count)
    return _biased(ops.GroupConvolution(data, _grouped(filters, group), **attributes), bias, count)


@converter("ConvTranspose", in_parts=True)
def conv_transpose(
    data: Output,
    filters: Output,
    bias: Output | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Made | Whole:
    count = _spatial_rank(data, filters, kernel_shape)
    attributes = window(count, strides, dilations, () if output_shape else pads, auto_pad)
    mode, attributes["output_padding"] = attributes.pop("auto_pad"), output_padding or (0,) * count
    if group == 1:
        result: Made = ops.ConvolutionBackpropData(data, filters, **attributes)
    else:
        result = ops.GroupConvolutionBackpropData(data, _grouped(filters, group), **attributes)
    if not output_shape and mode == "explicit":
        return _biased(result, bias, count)
    wanted = ints(output_shape[-count:]) if output_shape else sizes(data, 2) * ints(attributes["strides"])
    excess = sizes(result, 2) - wanted
    before = (ops.Maximum(excess, 0) + int(mode != "same_upper")) // 2
    after = excess - before if output_shape else ops.Maximum(excess, 0) - before
    return Whole(_biased(ops.Pad(result, joined([0, 0], -before), joined([0, 0], -after)), bias, count))


@converter("DeformConv")
def deformable_conv(
    data: Output,
    filters: Output,
    offsets: Output,
    bias: Output | None = None,
    mask: Output | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Whole:
    if _spatial_rank(data, filters, kernel_shape) != 2:
        raise UnsupportedError("only two spatial axes are supported")
    attributes: dict[str, Any] = window(2, strides, dilations, pads) | {
        "group": group,
        "deformable_group": offset_group,
    }
    result = ops.DeformableConvolution(
        data, offsets, filters, mask=mask, **attributes, bilinear_interpolation_pad=True
    )
    return Whole(_biased(result, bias, 2))


def pool_window(
    kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str, ceil_mode: int
) -> dict[str, Any]:
    """With `ceil_mode`, ONNX drops a last window that would start in the padding."""
    rounding = "ceil_torch" if ceil_mode and not auto_pad.startswith("SAME") else "floor"
    return window(len(kernel), strides, dilations, pads, auto_pad) | {
        "kernel": kernel,
        "rounding_type": rounding,
    }


def _as_written(pooled: Made, auto_pad: str, dilations: Ints) -> Made | Whole:
    """onnxruntime pads SAME without regard to dilations, so explicit pads would change its result."""
    return Whole(pooled) if auto_pad.startswith("SAME") and max(dilations, default=1) > 1 else pooled


def _means_of_whole_windows(data: Output, attributes: dict[str, Any]) -> Output:
    """Each sum over the number of taps, though a last window may reach past the padding."""
    means = ops.AvgPool(data, **attributes, exclude_pad=False)
    if attributes["rounding_type"] == "floor":
        return means.output()
    ends = zip(attributes["pads_end"], attributes["strides"], strict=True)
    padded: dict[str, Any] = attributes | {
        "pads_end": [end + stride - 1 for end, stride in ends],
        "rounding_type": "floor",
    }
    full, rank = ops.AvgPool(data, **padded, exclude_pad=False), len(attributes["kernel"]) + 2
    return ops.Slice(full, [0] * rank, sizes(means), [1] * rank).output()


@converter("MaxPool")
def max_pool(
    data: Output,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    outputs: Wanted,
) -> Made | list[Made] | Whole:
    attributes = pool_window(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    pooled = ops.MaxPool(data, **attributes, index_element_type=i64, axis=0)
    if not storage_order or len(outputs) < 2:
        return _as_written(pooled, auto_pad, dilations)
    backwards = [0, 1, *range(len(kernel_shape) + 1, 1, -1)]
    numbered = ops.Reshape(arange(product(sizes(data))), ops.Gather(sizes(data), backwards, 0))
    return [
        pooled.output(0),
        ops.Gather(reshape(ops.Transpose(numbered, backwards), [-1]), pooled.output(1), 0),
    ]


@converter("AveragePool")
def average_pool(
    data: Output,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Made | Whole:
    attributes = pool_window(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if attributes["rounding_type"] != "floor" and count_include_pad and max(dilations, default=1) > 1:
        # PyTorch, which the specification points to, has no dilations. That leaves ONNX's own test.
        warnings.warn(
            "an AveragePool with ceil_mode, count_include_pad and dilations counts what its last window "
            "overhangs, as ONNX's tests do; onnxruntime does not",
            stacklevel=1,
        )
        return Whole(_means_of_whole_windows(data, attributes))
    pooled = ops.AvgPool(data, **attributes, exclude_pad=not count_include_pad)
    return _as_written(pooled, auto_pad, dilations)


@converter("LpPool", since=2)
@in_wide_floats
def lp_pool(
    data: Output,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Made:
    attributes = pool_window(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return (_means_of_whole_windows(abs(data) ** p, attributes) * math.prod(kernel_shape)) ** (1 / p)


@converter("GlobalAveragePool")
def global_average_pool(data: Output) -> Made:
    return ops.ReduceMean(data, axes_from(data, 2), keep_dims=True)


@converter("GlobalMaxPool")
def global_max_pool(data: Output) -> Made:
    return ops.ReduceMax(data, axes_from(data, 2), keep_dims=True)


@converter("GlobalLpPool", since=2)
@in_wide_floats
def global_lp_pool(data: Output, *, p: int = 2) -> Made:
    return ops.ReduceSum(abs(data) ** p, axes_from(data, 2), keep_dims=True) ** (1 / p)


@converter("MaxUnpool")
def max_unpool(
    data: Output,
    indices: Output,
    shape: Output | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Made:
    if shape is None:
        geometry = window(len(kernel_shape), strides, (), pads)
        margin = np.array(kernel_shape) - geometry["pads_begin"] - geometry["pads_end"]
        spatial = (sizes(data, 2) - 1) * ints(geometry["strides"]) + margin
        shape = ops.Concat([sizes(data, 0, 2), spatial], 0).output()
    zeros = ops.Broadcast(like(data, 0), product(shape))
    return reshape(ops.ScatterElementsUpdate(zeros, reshape(indices, [-1]), reshape(data, [-1]), 0), shape)
