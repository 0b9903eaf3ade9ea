"""Interpolate, which resizes some axes of a tensor."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, cast

import numpy as np

from irc.core.composite import Composite
from irc.core.element_type import FLOAT, NUMBER, Array
from irc.core.fields import Aux, In, OptionalAux, internal, optional
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import ZERO, Span, sums
from irc.core.symint import UNKNOWN_SIZE, Dimension, sym
from irc.core.terminals import Constant
from irc.ops.nn.layer import along, converted, resampled, revalidated, widened
from irc.ops.tensor import Pad, Select
from irc.reference import resampling, windows
from irc.reference.resampling import Stretch, Taps

MAX_EXACT_DENOMINATOR = 1024

Coordinates = Literal[
    "half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn", "align_corners",
    "half_pixel_symmetric", "tf_crop_and_resize",
]  # fmt: skip


def scaled_size(size: Dimension, scale: float) -> Dimension:
    """floor(size * scale): exact for a multiple of 1/1024, else in f32, so that 10 * 0.7 is 7."""
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= MAX_EXACT_DENOMINATOR:
        return size * numerator // denominator
    low, high = (n if n == math.inf else int(np.float32(n) * np.float32(scale)) for n in (size.min, size.max))
    return Dimension(low, high)


class OnImage(Node):
    image: In


class Resizing(OnImage, kw_only=True):
    """The image is first padded with zeros. Pads that are left out are 0."""

    mode: Literal["nearest", "linear", "linear_onnx", "cubic", "bilinear_pillow", "bicubic_pillow"] = (
        "nearest"
    )
    shape_calculation_mode: Literal["sizes", "scales"] = "sizes"
    coordinate_transformation_mode: Coordinates = "half_pixel"
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"] = (
        "round_prefer_floor"
    )
    antialias: bool = False
    pads_begin: tuple[int, ...] = ()
    pads_end: tuple[int, ...] = ()
    cube_coeff: float = -0.75


class OldInterpolate(Composite, OnImage):
    """An old version, which means what its upgrade means."""

    def decompose(self) -> Any:
        return self.upgrade()


@op("Interpolate", version=0)
class InterpolateV0(OldInterpolate):
    """Version 11 by sizes, with `axes` as an attribute. It has no mode "area"."""

    output_shape: Aux
    axes: tuple[int, ...]
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    align_corners: bool = True
    antialias: bool = False
    pads_begin: tuple[int, ...] = ()
    pads_end: tuple[int, ...] = ()

    def upgrade(self) -> Node:
        is_spatial = self.image.rank in (2, 4) and list(self.axes) == list(range(self.image.rank or 0))[-2:]
        is_onnx = self.mode == "linear" and (is_spatial or (self.image.rank, self.axes) == (5, (2, 3, 4)))
        return Interpolate(
            self.image,
            self.output_shape,
            list(self.axes),
            mode="linear_onnx" if is_onnx else self.mode,
            coordinate_transformation_mode="align_corners" if self.align_corners else "asymmetric",
            nearest_mode="simple",
            antialias=self.antialias,
            pads_begin=self.pads_begin,
            pads_end=self.pads_end,
        )


@op("Interpolate", version=4)
class InterpolateV4(Resizing, OldInterpolate):
    """Version 11 with both `sizes` and `scales`, of which `shape_calculation_mode` picks one."""

    sizes: Aux
    scales: Aux
    axes: OptionalAux = optional()

    def upgrade(self) -> Node:
        target = self.sizes if self.shape_calculation_mode == "sizes" else self.scales
        return Interpolate(self.image, target, self.axes, **self.attributes)


@op("Interpolate", version=11)
class Interpolate(Resizing):
    """`image` resized along `axes`, by default all, to the given sizes or by the given scales.

    `antialias` acts in the mode "linear" alone. The rest is ONNX's, and unknown to OpenVINO: the
    internal attributes, "half_pixel_symmetric", and "tf_crop_and_resize" with its `roi`, which holds
    a start for each of `axes` and then an end.
    """

    scales_or_sizes: Aux
    axes: OptionalAux = optional()
    roi: OptionalAux = optional()
    onnx_antialias: bool = internal(False)
    exclude_outside: bool = internal(False)
    extrapolation_value: float = internal(0.0)
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = internal("stretch")

    @property
    def resized_axes(self) -> list[int] | None:
        """The axes counted from the front, in the order of `scales_or_sizes`, where they are known."""
        rank = self.image.rank
        axes = list(range(rank or 0)) if self.axes is None else self.known_ints(self.axes)
        return None if rank is None or axes is None else self.normal_axes(axes, rank)

    def pads(self) -> list[tuple[int, int]]:
        """The pads before and after each axis."""
        rank = len(self.image.partial_shape)
        self.check(not any(self.pads_begin[rank:] + self.pads_end[rank:]), "there are more pads than axes")
        before, after = ((pads + (0,) * rank)[:rank] for pads in (self.pads_begin, self.pads_end))
        return list(zip(before, after, strict=True))

    def padded_sizes(self) -> list[Dimension]:
        return [size + sum(pads) for size, pads in zip(self.image.partial_shape, self.pads(), strict=True)]

    def validate_and_infer_types(self) -> None:
        kind = self.common_type(self.image, kinds=NUMBER)
        self.check(self.image.rank != 0, "a scalar cannot be resized")
        self.check(min(self.pads_begin + self.pads_end, default=0) >= 0, "a pad is negative")
        crops = self.coordinate_transformation_mode == "tf_crop_and_resize"
        self.check(self.roi is not None or not crops, "tf_crop_and_resize needs the input roi")
        axes, shape = self.resized_axes, PartialShape.of_rank(self.image.rank)
        if axes is not None:
            self.equal_size(
                self.scales_or_sizes.partial_shape.size, len(axes), "the numbers of targets and axes"
            )
            if crops and self.roi is not None:
                self.equal_size(
                    self.roi.partial_shape.size, 2 * len(axes), "the length of roi and twice the axes"
                )
            sizes = self.padded_sizes()
            for axis, count in zip(axes, self._counts([sizes[axis] for axis in axes]), strict=True):
                self.check(count.min <= 0 or sizes[axis].max > 0, f"axis {axis} is empty and cannot grow")
                sizes[axis] = count
            shape = PartialShape(sizes)
        self.set_output_type(0, kind, shape)

    def infer_spans(self, image: Span, *_: Span | None) -> Span | None:
        axes, before, after = self.resized_axes, self.image.partial_shape, self.output().partial_shape
        if axes is None or "cubic" in self.mode:
            return None
        is_cropped = self.coordinate_transformation_mode == "tf_crop_and_resize"
        scales = self.scales_or_sizes.constant if self.shape_calculation_mode == "scales" else None
        stretched = set() if scales is None else {a for a, s in zip(axes, scales.flat, strict=True) if s != 1}
        changed = [a for a in range(len(before)) if is_cropped or a in stretched or before[a] != after[a]]
        found = image.over(changed, before.rank)
        if self.mode not in ("nearest", "linear_onnx") or any(self.pads_begin + self.pads_end):
            found = found.whole().hull(ZERO)
        if is_cropped:
            found = found.hull(Span.exactly(np.array(self.extrapolation_value)))
        takes_many = self.antialias or self.onnx_antialias or self.mode != "linear_onnx"
        count = before.size if takes_many else sym(2 ** len(changed))
        return found if self.mode == "nearest" else sums.blend(found, count, self.image.element_type)

    def _counts(self, sizes: Sequence[Dimension]) -> list[Dimension]:
        unknown = [UNKNOWN_SIZE] * len(sizes)
        if self.shape_calculation_mode == "sizes":
            wanted = self.integers(self.scales_or_sizes) or unknown
            if self.keep_aspect_ratio_policy == "stretch":
                return wanted
            if not all(size.is_static for size in (*sizes, *wanted)):
                return unknown
            scale = self._scales(list(map(int, sizes)))[0]
            return [sym(math.floor(scale * int(size) + Fraction(1, 2))) for size in sizes]
        self.common_type(self.scales_or_sizes, kinds=FLOAT)
        if self.scales_or_sizes.constant is None:
            return unknown
        scales = self.scales_or_sizes.constant.astype(np.float32).ravel().tolist()
        self.check(all(0 < scale < 2**32 for scale in scales), "a scale is not in 0..2**32, ends excluded")
        return list(map(scaled_size, sizes, scales))

    def _scales(self, sizes: Sequence[int]) -> list[Fraction]:
        targets = cast(Array, self.scales_or_sizes.constant).ravel()
        if self.shape_calculation_mode == "scales":
            return list(map(resampling.as_fraction, targets.astype(np.float32).tolist()))
        ratios = [Fraction(int(count), max(size, 1)) for count, size in zip(targets, sizes, strict=True)]
        if self.keep_aspect_ratio_policy == "stretch":
            return ratios
        return [(min if self.keep_aspect_ratio_policy == "not_larger" else max)(ratios)] * len(ratios)

    def taps_for(self, shape: Sequence[int], *arrays: Array | None) -> dict[int, Taps]:
        """By axis that changes, what each output reads of the padded image.

        `shape` is the image's, and `arrays` holds the other inputs in order.
        """
        image = np.broadcast_to(np.zeros((), self.image.element_type.dtype), shape)
        return revalidated(self, [image, *arrays])._taps()

    def _taps(self) -> dict[int, Taps]:
        axes, counts, padded = self.resized_axes or [], self.output().shape, self.padded_sizes()
        sizes = [int(padded[axis]) for axis in axes]
        regions: Any = [()] * len(axes)
        if self.coordinate_transformation_mode == "tf_crop_and_resize" and self.roi is not None:
            regions = cast(Array, self.roi.constant).reshape(2, -1).T.tolist()
        scales = self._scales(sizes)
        if self.mode.endswith("pillow"):  # There a given scale decides only the size.
            scales = [Fraction(counts[axis], max(size, 1)) for axis, size in zip(axes, sizes, strict=True)]
        rows = zip(axes, sizes, scales, regions, strict=True)
        stretches = {axis: Stretch(size, counts[axis], scale, *region) for axis, size, scale, region in rows}
        shrinks = any(stretch.scale < 1 for stretch in stretches.values())
        return {
            axis: self._axis_taps(stretch, shrinks) if stretch.count else Taps(np.zeros((0, 1), np.intp))
            for axis, stretch in stretches.items()
            if stretch != Stretch(stretch.size, stretch.size, Fraction(1))
        }

    def _axis_taps(self, stretch: Stretch, any_shrinks: bool) -> Taps:
        is_pillow = self.mode.endswith("pillow")
        at = resampling.coordinates(
            stretch, "half_pixel" if is_pillow else self.coordinate_transformation_mode
        )
        if self.mode == "nearest":
            taps = resampling.nearest(at, stretch, self.nearest_mode)
        else:
            smooths = (is_pillow or self.onnx_antialias) and stretch.scale < 1
            smooths |= self.mode == "linear" and self.antialias and any_shrinks
            taps = resampling.filtered(
                at,
                stretch.size,
                resampling.cubic(self.cube_coeff) if "cubic" in self.mode else resampling.TRIANGLE,
                width=float(1 / stretch.scale) if smooths else 1,
                exclude_outside=self.exclude_outside or is_pillow or self.mode == "linear",
            )
        crops = self.coordinate_transformation_mode == "tf_crop_and_resize"
        return taps._replace(outside=(at < 0) | (at > stretch.size - 1)) if crops else taps

    def compute(self, image: Array, *arrays: Array | None) -> Array:
        twin = revalidated(self, [image, *arrays])
        starts, sizes = [-before for before, _ in twin.pads()], list(map(int, twin.padded_sizes()))
        return resampling.resample(
            windows.framed(image, starts, sizes), twin._taps(), self.extrapolation_value
        )

    def decompose(self) -> Output | None:
        """Gathers and weighted sums, where the sizes along `axes` and the other inputs are known."""
        axes, arrays = self.resized_axes, [source.constant for source in self.inputs[1:]]
        shape, kind = self.image.partial_shape, self.image.element_type
        if (
            axes is None
            or any(array is None for array in arrays)
            or not (kind.is_float or self.mode == "nearest")
        ):
            return None
        # Axes that are listed but have a scale of 1 may stay dynamic.
        is_kept = (cast(Array, arrays[0]).ravel() == 1) & (self.shape_calculation_mode == "scales")
        is_kept &= self.roi is None
        if not all(shape[axis].is_static or kept for axis, kept in zip(axes, is_kept, strict=True)):
            return None
        result = self.image if self.mode == "nearest" else widened(self.image)
        if any(self.pads_begin + self.pads_end):
            before, after = zip(*self.pads(), strict=True)
            result = Pad(result, list(before), list(after)).output()
        by_axis = self.taps_for([int(size) if size.is_static else 1 for size in shape], *arrays)
        for axis, taps in by_axis.items():
            result = resampled(result, axis, taps)
        for axis, taps in by_axis.items():
            if taps.outside is not None and taps.outside.any():
                outside = along(Constant(taps.outside).output(), axis, result)
                result = Select(outside, self.extrapolation_value, result).output()
        return converted(result, kind)
