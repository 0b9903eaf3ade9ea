"""Interpolate, as Resize or Upsample."""

from typing import Any

import numpy as np

from irc import ops
from irc.core import element_type as et
from irc.core.errors import UnsupportedError
from irc.core.output import Output, Value
from irc.formats.onnx.emitters.common import rank_of
from irc.formats.onnx.writer.builder import Builder, Emitted, Operand, emitter

_DEFAULTS = {
    "mode": "nearest", "coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_floor",
    "cubic_coeff_a": -0.75, "exclude_outside": False, "extrapolation_value": 0.0, "antialias": False,
    "keep_aspect_ratio_policy": "stretch",
}  # fmt: skip


@emitter(ops.Interpolate)
def resize(g: Builder, node: ops.Interpolate) -> Emitted:
    image = node.image
    if any(node.pads_begin + node.pads_end):
        image = ops.Pad(image, [pair[0] for pair in node.pads()], [pair[1] for pair in node.pads()]).output()
    if node.mode.endswith("pillow") and node.shape_calculation_mode == "scales":
        return _by_sizes(node, image)
    if g.opset < 11:
        return _early_resize(g, node, image)
    attributes = {name: value for name, value in _sampling(g, node).items() if value != _DEFAULTS[name]}
    by_sizes, axes = node.shape_calculation_mode == "sizes", _some_axes(g, node)
    target: Operand = g.cast(node.scales_or_sizes, et.i64 if by_sizes else et.f32)
    roi = node.roi if node.coordinate_transformation_mode == "tf_crop_and_resize" else None
    if axes and (g.opset < 18 or not (by_sizes or roi is not None or node.scales_or_sizes.constant is None)):
        if roi is not None:
            raise UnsupportedError("a region along some axes needs opset 18")
        target, axes = _for_all_axes(node, image, axes), None
    nothing = np.zeros(0, np.float32) if g.opset < 13 else None
    targets = (nothing, target) if by_sizes else (target,)
    return g.op("Resize", image, nothing if roi is None else roi, *targets, axes=axes, **attributes)


def _by_sizes(node: ops.Interpolate, image: Output) -> ops.Interpolate:
    """In Pillow's modes a scale decides only the size, and in ONNX also where the samples lie."""
    axes, shape = node.resized_axes, node.output().partial_shape
    target: Value
    if axes is not None and all(shape[axis].is_static for axis in axes):
        target = ops.Constant([int(shape[axis]) for axis in axes])
    else:
        sizes = ops.ShapeOf(image) if node.axes is None else ops.Gather(ops.ShapeOf(image), node.axes, 0)
        target = ops.Convert(ops.Convert(sizes, et.f32) * ops.Convert(node.scales_or_sizes, et.f32), et.i64)
    changes = {"shape_calculation_mode": "sizes", "pads_begin": (), "pads_end": ()}
    return node.clone_with_new_inputs([image, target, *node.inputs[2:]], **changes)


def _some_axes(g: Builder, node: ops.Interpolate) -> list[int] | None:
    """None for all, in order."""
    axes = None if node.axes is None else g.fixed(node.axes, "the axes").ravel().tolist()
    return None if node.image.rank and node.resized_axes == list(range(node.image.rank)) else axes


def _for_all_axes(node: ops.Interpolate, image: Output, axes: list[int]) -> Output:
    rank, by_sizes = rank_of(image), node.shape_calculation_mode == "sizes"
    given = ops.Convert(node.scales_or_sizes, et.i64 if by_sizes else et.f32)
    kept: Value = ops.ShapeOf(image) if by_sizes else np.ones(rank, np.float32)
    places = {axis % rank: rank + index for index, axis in enumerate(axes)}
    return ops.Gather(ops.Concat([kept, given], 0), [places.get(a, a) for a in range(rank)], 0).output()


def _growth(node: ops.Interpolate) -> tuple[bool, bool]:
    """Whether it is known that no axis shrinks, and that none grows."""
    scales = node.scales_or_sizes.constant
    if node.shape_calculation_mode == "scales" and scales is not None:
        return bool((scales >= 1).all()), bool((scales <= 1).all())
    if node.shape_calculation_mode == "scales" or node.image.rank is None:
        return False, False
    pairs = list(zip(node.padded_sizes(), node.output().partial_shape, strict=True))
    return all(old.at_most(new) for old, new in pairs), all(new.at_most(old) for old, new in pairs)


def _sampling(g: Builder, node: ops.Interpolate) -> dict[str, Any]:
    (never_shrinks, never_grows), is_pillow = _growth(node), node.mode.endswith("pillow")
    mode = "cubic" if "cubic" in node.mode else "linear" if "linear" in node.mode else "nearest"
    coordinates = "half_pixel" if is_pillow else node.coordinate_transformation_mode
    rounding: str = node.nearest_mode if mode == "nearest" else "round_prefer_floor"
    if rounding == "simple":
        if not (never_shrinks or never_grows):
            raise UnsupportedError('the nearest_mode "simple" needs axes that all grow or all shrink')
        rounding = "floor" if never_shrinks else "ceil"
    smooths = node.mode == "linear" and node.antialias and not never_shrinks
    if smooths and not never_grows:
        raise UnsupportedError('antialias in the mode "linear" needs axes that all grow or all shrink')
    antialias = smooths or is_pillow or node.onnx_antialias
    if antialias or node.keep_aspect_ratio_policy != "stretch":
        g.require(18, "antialias and keep_aspect_ratio_policy")
    if coordinates == "half_pixel_symmetric":
        g.require(19, coordinates)
    if coordinates == "tf_half_pixel_for_nn" and g.opset >= 13:
        if (mode, rounding) != ("nearest", "floor"):
            raise UnsupportedError(f"ONNX has {coordinates} only in opsets 11 and 12")
        coordinates, rounding = "half_pixel", "round_prefer_ceil"  # The floor of half a pixel more.
    return {
        "mode": mode,
        "coordinate_transformation_mode": coordinates,
        "nearest_mode": rounding,
        "cubic_coeff_a": node.cube_coeff,
        "exclude_outside": node.exclude_outside or is_pillow or smooths,
        "extrapolation_value": node.extrapolation_value,
        "antialias": antialias,
        "keep_aspect_ratio_policy": node.keep_aspect_ratio_policy,
    }


def _early_resize(g: Builder, node: ops.Interpolate, image: Output) -> Emitted:
    """Before opset 11 there are only scales, and one way to place the samples."""
    never_shrinks, axes = _growth(node)[0], _some_axes(g, node)
    is_nearest = node.nearest_mode == "simple" or (node.nearest_mode == "floor" and never_shrinks)
    is_plain = node.coordinate_transformation_mode == "asymmetric" and node.shape_calculation_mode == "scales"
    is_linear = node.mode == "linear_onnx" and not node.onnx_antialias
    if not (is_plain and (is_linear or (node.mode == "nearest" and is_nearest))):
        g.require(11, "this kind of Resize")
    scales = _for_all_axes(node, image, axes) if axes else g.cast(node.scales_or_sizes, et.f32)
    mode = "linear" if is_linear else "nearest"
    if g.opset == 10 or (node.scales_or_sizes.constant is not None and not never_shrinks):
        return g.op("Resize", image, scales, mode=mode)
    if g.opset == 9:
        return g.op("Upsample", image, scales, mode=mode)
    return g.op("Upsample", image, scales=g.fixed(scales, "the scales before opset 9").tolist(), mode=mode)
