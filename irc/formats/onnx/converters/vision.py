"""Sampling, regions and boxes."""

from typing import Any

from irc import ops
from irc.core.element_type import ElementType
from irc.core.errors import ValidationError
from irc.core.output import Output
from irc.formats.onnx.converters.convolution import window
from irc.formats.onnx.converters.registry import Ints, Whole, converter
from irc.ops.idioms import arange, cast, chosen, length_of, reshape, sizes, type_of, wide

_SAMPLING: dict[str, Any] = {
    "linear": "bilinear", "bilinear": "bilinear", "cubic": "bicubic", "bicubic": "bicubic",
    "nearest": "nearest",
}  # fmt: skip
_BORDERS: dict[str, Any] = {name: name for name in ("zeros", "border", "reflection")}
_POOLINGS: dict[str, Any] = {"avg": "avg", "max": "corner_max"}
_ALIGNMENTS: dict[str, Any] = {"half_pixel": "half_pixel_for_nn", "output_half_pixel": "asymmetric"}


@converter("GridSample")
def grid_sample(
    data: Output, grid: Output, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Whole:
    modes = chosen("mode", mode, _SAMPLING), chosen("padding_mode", padding_mode, _BORDERS)
    return Whole(ops.GridSample(data, grid, bool(align_corners), *modes))


@converter("AffineGrid", since=20)
def affine_grid(theta: Output, image_shape: Output, *, align_corners: int = 0) -> Whole:
    """Each point is theta @ (x, y, 1) or theta @ (x, y, z, 1), where x runs along the last axis."""
    if image_shape.partial_shape.is_static:
        rank = length_of(image_shape) - 2
    elif theta.partial_shape[2].is_static:
        rank = length_of(theta, 2) - 1
    else:
        rank = length_of(theta, 1)
    if rank not in (2, 3):
        raise ValidationError("the grid must have two or three spatial axes")
    matrices = reshape(wide(theta), sizes(theta, 0, 1), [1] * rank + [rank, rank + 1])
    grid = ops.Gather(matrices, rank, -1).output()
    for column in range(rank):
        count = ops.Gather(image_shape, -1 - column, 0).output()
        places = _grid_line(count, type_of(matrices), bool(align_corners))
        grid = grid + ops.Gather(matrices, column, -1) * ops.Unsqueeze(places, list(range(1, column + 2)))
    return Whole(cast(grid, type_of(theta)))


def _grid_line(count: Output, kind: ElementType, align_corners: bool) -> Output:
    """The centres of `count` pixels, between -1 and 1. With `align_corners`, a single one is at -1."""
    span = ops.Maximum(count - 1, 1).output() if align_corners else count
    return cast(2 * arange(count) + int(not align_corners) - span, kind) / cast(span, kind)


def _roi_align(default_alignment: str) -> Any:
    def convert(
        data: Output,
        rois: Output,
        batch_indices: Output,
        *,
        coordinate_transformation_mode: str = default_alignment,
        mode: str = "avg",
        output_height: int = 1,
        output_width: int = 1,
        sampling_ratio: int = 0,
        spatial_scale: float = 1.0,
    ) -> Whole:
        alignment = chosen("coordinate_transformation_mode", coordinate_transformation_mode, _ALIGNMENTS)
        pooled = ops.ROIAlign(
            data,
            rois,
            batch_indices=batch_indices,
            pooled_h=output_height,
            pooled_w=output_width,
            sampling_ratio=sampling_ratio,
            spatial_scale=spatial_scale,
            mode=chosen("mode", mode, _POOLINGS),
            aligned_mode=alignment,
        )
        return Whole(pooled)

    return convert


converter("RoiAlign")(_roi_align("output_half_pixel"))
converter("RoiAlign", since=16)(_roi_align("half_pixel"))


@converter("MaxRoiPool")
def max_roi_pool(data: Output, rois: Output, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Whole:
    height, width = pooled_shape
    return Whole(ops.ROIPooling(data, rois, height, width, spatial_scale))


@converter("NonMaxSuppression")
def non_max_suppression(
    boxes: Output,
    scores: Output,
    most: Output | None = None,
    iou_threshold: Output | None = None,
    score_threshold: Output | None = None,
    *,
    center_point_box: int = 0,
) -> Whole:
    """Without a threshold every score counts, and not only those above 0."""
    lowest = ops.Constant(float("-inf")) if score_threshold is None else score_threshold
    limits = (0 if most is None else most), (0.0 if iou_threshold is None else iou_threshold), lowest
    encoding: Any = "center" if center_point_box else "corner"
    return Whole(
        ops.NonMaxSuppression(boxes, scores, *limits, box_encoding=encoding, sort_result_descending=False)
    )


@converter("Col2Im")
def columns_to_image(
    data: Output,
    image_shape: Output,
    block_shape: Output,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Whole:
    attributes = window(length_of(image_shape), strides, dilations, pads)
    del attributes["auto_pad"]
    return Whole(ops.Col2Im(data, image_shape, block_shape, **attributes))


@converter("ImageDecoder", since=20)
def image_decoder(data: Output, *, pixel_format: str = "RGB") -> Whole:
    known: dict[str, Any] = {name: name for name in ("RGB", "BGR", "Grayscale")}
    return Whole(ops.ImageDecoder(data, chosen("pixel_format", pixel_format, known)))
