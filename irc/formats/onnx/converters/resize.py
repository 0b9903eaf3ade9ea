"""Resize and its forerunners."""

from typing import Any

import numpy as np

from irc import ops
from irc.core.element_type import f32
from irc.core.errors import UnsupportedError, ValidationError
from irc.core.output import Output
from irc.formats.onnx.converters.registry import Floats, Ints, Whole, converter
from irc.ops.idioms import Made, cast, chosen, ints

_MODES: dict[str, Any] = {"nearest": "nearest", "linear": "linear_onnx", "cubic": "cubic"}


@converter("Upsample", since=7)
def upsample_by_attribute(image: Output, *, scales: Floats, mode: str = "nearest") -> Whole:
    return upsample(image, ops.Constant(np.array(scales, np.float32)).output(), mode=mode)


@converter("Upsample", since=9)
@converter("Resize", since=10)
def upsample(image: Output, scales: Output, *, mode: str = "nearest") -> Whole:
    mode = "linear" if mode == "bilinear" else mode
    resized = resize(
        image, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="simple"
    )
    return resized if isinstance(resized, Whole) else Whole(resized)


@converter("Resize", since=11)
def resize(
    image: Output,
    roi: Output | None = None,
    scales: Output | None = None,
    sizes: Output | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Made | Whole:
    # An input that is not meant may be an empty tensor.
    scales, sizes = (None if v is None or v.partial_shape.size == 0 else v for v in (scales, sizes))
    amounts = scales if sizes is None else sizes
    if amounts is None:
        raise ValidationError("it needs scales or sizes")
    if (
        scales is not None
        and sizes is not None
        and not (sizes.partial_shape.size.min and scales.partial_shape.size.min == 0)
    ):
        raise UnsupportedError("it has both scales and sizes")
    named: dict[str, Any] = {
        "coordinate_transformation_mode": coordinate_transformation_mode,
        "keep_aspect_ratio_policy": "stretch" if sizes is None else keep_aspect_ratio_policy,
        "nearest_mode": nearest_mode,
    }
    # The specification does not say how a blend of integers is rounded, and onnxruntime truncates it.
    truncates = image.element_type.is_integer and mode == "linear" and not antialias
    resized = ops.Interpolate(
        cast(image, f32) if truncates else image,
        amounts,
        None if axes is None else ints(axes),
        roi if coordinate_transformation_mode == "tf_crop_and_resize" else None,
        mode=chosen("mode", mode, _MODES),
        shape_calculation_mode="scales" if sizes is None else "sizes",
        cube_coeff=cubic_coeff_a,
        onnx_antialias=bool(antialias),
        exclude_outside=bool(exclude_outside),
        extrapolation_value=extrapolation_value,
        **named,
    )
    return Whole(cast(resized, image.element_type)) if truncates else resized
