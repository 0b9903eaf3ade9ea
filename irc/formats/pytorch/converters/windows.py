"""Convolutions, pools and resampling."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from irc import ops
from irc.core.element_type import f64, i64
from irc.core.errors import UnsupportedError
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.pytorch.converters.registry import (
    Size,
    converter,
    vector,
)
from irc.ops.idioms import (
    Made,
    cast,
    ints,
    length_of,
    rank_of,
    reshape,
    size,
    sizes,
)


def _for_each(values: Sequence[int] | int, count: int) -> tuple[int, ...]:
    """One number stands for all the axes."""
    listed = [values] if isinstance(values, int) else list(values)
    return tuple(listed * count if len(listed) == 1 else listed)


@converter("convolution")
def convolution(x: Output, filters: Output, bias: Output | None, *rest: Any) -> Made:
    strides, pads, dilations, is_transposed, extra, groups = rest
    count = rank_of(filters) - 2
    named: dict[str, Any] = {"strides": strides, "pads_begin": pads, "pads_end": pads, "dilations": dilations}
    named |= {"output_padding": extra} if is_transposed else {}
    kinds: Any = [
        (ops.Convolution, ops.GroupConvolution),
        (ops.ConvolutionBackpropData, ops.GroupConvolutionBackpropData),
    ]
    if groups != 1:
        filters = reshape(filters, [groups, length_of(filters) // groups], sizes(filters, 1))
    result: Made = kinds[is_transposed][groups != 1](
        x, filters, **{k: _for_each(v, count) for k, v in named.items()}
    )
    return result if bias is None else result + ops.Unsqueeze(bias, list(range(1, count + 1)))


def _in_batch(x: Output, count: int, pool: Callable[[Output], Node]) -> list[Made]:
    """The batch axis may be missing."""
    if x.rank == count + 2:
        return [*pool(x).outputs]
    return [ops.Squeeze(result, [0]) for result in pool(ops.Unsqueeze(x, [0]).output()).outputs]


def _sweep(count: int, kernel: Any, strides: Any, pads: Any, is_ceiled: bool) -> dict[str, Any]:
    listed = {"kernel": kernel, "strides": strides or kernel, "pads_begin": pads, "pads_end": pads}
    rounding = {"rounding_type": "ceil_torch" if is_ceiled else "floor"}
    return {name: _for_each(values, count) for name, values in listed.items()} | rounding


def _max_pool(count: int, /, x: Output, *rest: Any) -> list[Made]:
    kernel, strides, pads, dilations, is_ceiled = rest
    sweep = _sweep(count, kernel, strides, pads, is_ceiled)
    return _in_batch(x, count, partial(ops.MaxPool, **sweep, dilations=_for_each(dilations, count), axis=2))


def _average_pool(count: int, /, x: Output, *rest: Any) -> Made:
    kernel, strides, pads, is_ceiled, counts_pads, divisor = rest
    sweep = _sweep(count, kernel, strides, pads, is_ceiled)
    if divisor is not None and is_ceiled:
        raise UnsupportedError("divisor_override is not supported with ceil_mode")
    [means] = _in_batch(
        x, count, partial(ops.AvgPool, **sweep, exclude_pad=not counts_pads and divisor is None)
    )
    return means if divisor is None else means * (math.prod(sweep["kernel"]) / divisor)


def _adaptive(op: Any, count: int, /, x: Output, shape: Sequence[Size]) -> Any:
    results = _in_batch(x, count, lambda batch: op(batch, vector(shape)))
    return results if len(results) > 1 else results[0]


for _count in (2, 3):
    converter(f"max_pool{_count}d_with_indices")(partial(_max_pool, _count))
    converter(f"avg_pool{_count}d")(partial(_average_pool, _count))
    converter(f"_adaptive_avg_pool{_count}d")(partial(_adaptive, ops.AdaptiveAvgPool, _count))
    converter(f"adaptive_max_pool{_count}d")(partial(_adaptive, ops.AdaptiveMaxPool, _count))


def _resized(x: Output, shape: Sequence[Size] | None, scales: Sequence[Any] | None, **how: Any) -> Made:
    """Where scales are given beside a shape, they still place the samples."""
    axes = ints(range(2, rank_of(x)))
    if not x.element_type.is_float and how["mode"] != "nearest":
        raise UnsupportedError("blending integers is not supported")
    if not scales or all(scale is None for scale in scales):
        return ops.Interpolate(x, vector(shape or ()), axes, **how)
    if not all(isinstance(scale, int | float) for scale in scales):
        raise UnsupportedError("scales that are symbolic, or given for only some axes, are not supported")
    return ops.Interpolate(x, np.array(scales, np.float32), axes, shape_calculation_mode="scales", **how)


def _nearest(coordinates: str, /, x: Output, shape: Sequence[Size] | None, *scales: Any) -> Made:
    """One overload has a list of scales, and the other has one for each axis."""
    listed = scales[0] if isinstance(scales[0], list | tuple) else scales
    how = {"mode": "nearest", "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    return _resized(x, shape, listed, **how)


def _blended(mode: str, /, x: Output, shape: Sequence[Size] | None, aligns: bool, *scales: Any) -> Made:
    listed = scales[0] if isinstance(scales[0], list | tuple) else scales
    if aligns and shape is None:
        shape = [cast(cast(size(x, axis), f64) * scale, i64) for axis, scale in enumerate(listed, 2)]
    coordinates = "align_corners" if aligns else "half_pixel"
    return _resized(
        x, shape, None if aligns else listed, mode=mode, coordinate_transformation_mode=coordinates
    )


def _antialiased(mode: str, /, x: Output, shape: Sequence[Size], aligns: bool, *scales: Any) -> Made:
    if aligns or any(scales):
        raise UnsupportedError("antialias is supported only with a size, and without align_corners")
    return _resized(x, shape, None, mode=mode, cube_coeff=-0.5)


converter("_upsample_bilinear2d_aa.default")(partial(_antialiased, "bilinear_pillow"))
converter("_upsample_bicubic2d_aa.default")(partial(_antialiased, "bicubic_pillow"))
converter(*(f"upsample_nearest{n}d" for n in (1, 2, 3)))(partial(_nearest, "asymmetric"))
converter("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")(
    partial(_blended, "linear_onnx")
)
converter("upsample_bicubic2d")(partial(_blended, "cubic"))


@converter("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Output, grid: Output, mode: int, padding: int, aligns: bool) -> Made:
    modes: Any = ("bilinear", "nearest", "bicubic")
    paddings: Any = ("zeros", "border", "reflection")
    return ops.GridSample(x, grid, aligns, modes[mode], paddings[padding])


@converter("col2im")
def fold(x: Output, shape: Sequence[Size], kernel: Sequence[int], *rest: Sequence[int]) -> Made:
    dilations, pads, strides = (_for_each(values, 2) for values in rest)
    return ops.Col2Im(x, vector(shape), vector(kernel), strides, dilations, pads, pads)
