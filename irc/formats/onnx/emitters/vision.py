"""Sampling, regions, boxes and patches."""

import itertools

import numpy as np

from irc import ops
from irc.core import element_type as et
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.core.symint import INT64_MAX
from irc.formats.onnx.emitters.common import as_index_type, rank_of, reshaped
from irc.formats.onnx.writer.builder import Builder, Emitted, emitter


@emitter(ops.GridSample)
def grid_sample(g: Builder, node: ops.GridSample) -> Emitted:
    if node.data.rank not in (4, None):
        g.require(20, "GridSample beyond images")
    mode = node.mode.removeprefix("bi") if g.opset >= 20 else node.mode
    return g.op(
        "GridSample",
        *node.inputs,
        mode=mode,
        padding_mode=node.padding_mode,
        align_corners=node.align_corners,
    )


@emitter(ops.ROIAlign)
def roi_align(g: Builder, node: ops.ROIAlign) -> Emitted:
    if node.mode == "max":
        raise UnsupportedError('ONNX\'s mode "max" is irc\'s "corner_max"')
    if node.aligned_mode != "asymmetric":
        g.require(16, "RoiAlign by half pixels")
    coordinates = "output_half_pixel" if node.aligned_mode == "asymmetric" else "half_pixel"
    return g.op(
        "RoiAlign",
        node.data,
        node.rois + 0.5 if node.aligned_mode == "half_pixel" else node.rois,
        g.cast(node.batch_indices, et.i64),
        coordinate_transformation_mode=coordinates if g.opset >= 16 else None,
        mode=node.mode.removeprefix("corner_"),
        output_height=node.pooled_h,
        output_width=node.pooled_w,
        sampling_ratio=node.sampling_ratio,
        spatial_scale=node.spatial_scale,
    )


@emitter(ops.ROIPooling)
def roi_pooling(g: Builder, node: ops.ROIPooling) -> Emitted:
    if node.method != "max":
        raise UnsupportedError(f'MaxRoiPool has no method "{node.method}"')
    bins = [node.pooled_h, node.pooled_w]
    return g.op("MaxRoiPool", *node.inputs, pooled_shape=bins, spatial_scale=node.spatial_scale)


@emitter(ops.NonMaxSuppression)
def non_max_suppression(g: Builder, node: ops.NonMaxSuppression) -> Emitted:
    """ONNX gives the indices alone, class by class."""
    if node.soft_nms_sigma is not None and g.fixed(node.soft_nms_sigma, "soft_nms_sigma").any():
        raise UnsupportedError("NonMaxSuppression has no soft_nms_sigma")
    given = node.max_output_boxes_per_class, node.iou_threshold, node.score_threshold
    settings = [
        g.cast(np.zeros(1) if value is None else reshaped(value, [1]), kind)
        for value, kind in zip(given, (et.i64, et.f32, et.f32), strict=True)
    ]
    boxes, scores = g.cast(node.boxes, et.f32), g.cast(node.scores, et.f32)
    centred = node.box_encoding == "center" or None
    rows = g.op("NonMaxSuppression", boxes, scores, *settings, center_point_box=centred)
    if g.opset < 11 and not node.sort_result_descending:
        return as_index_type(g, rows, node.output_type), *g.refusal("scores need GatherND, from opset 11", 2)
    chosen, count = g.op("GatherND", scores, rows), g.op("Gather", g.op("Shape", rows), [0])
    if node.sort_result_descending:
        chosen, order = g.multiple("TopK", 2, chosen, k=count)
        rows = g.op("Gather", rows, order)
    columns = g.cast(g.op("Gather", rows, [0, 1], axis=1), et.f32), g.op("Unsqueeze", chosen, axes=[1])
    kind = node.output_type
    return as_index_type(g, rows, kind), g.op("Concat", *columns, axis=1), as_index_type(g, count, kind)


@emitter(ops.Col2Im)
def columns_to_image(g: Builder, node: ops.Col2Im) -> Emitted:
    is_single = rank_of(node.data) == 2
    made = g.op(
        "Col2Im",
        ops.Unsqueeze(node.data, [0]) if is_single else node.data,
        g.int_list(node.output_size),
        g.int_list(node.kernel_size),
        strides=node.strides,
        dilations=node.dilations,
        pads=node.pads_begin + node.pads_end,
    )
    return g.op("Squeeze", made, axes=[0]) if is_single else made


@emitter(ops.ExtractImagePatches)
def image_patches(g: Builder, node: ops.ExtractImagePatches) -> Emitted:
    """One Slice for each place in the window."""
    image: Output = node.data
    extents, strides = (np.array(node.sizes) - 1) * node.rates + 1, np.array(node.strides)
    if node.auto_pad != "valid":
        sizes = ops.Slice(ops.ShapeOf(image), [2], [4], [1])
        spare = ops.Maximum(extents - 1 - (sizes + (strides - 1)) % strides, 0)
        before = (spare + int(node.auto_pad == "same_lower")) // 2
        image = ops.Pad(
            image, ops.Concat([[0, 0], before], 0), ops.Concat([[0, 0], spare - before], 0)
        ).output()
    starts = [np.multiply(place, node.rates) for place in itertools.product(*map(range, node.sizes))]
    stops = [np.where(start + 1 == extents, INT64_MAX, start + 1 - extents) for start in starts]
    return ops.Concat(
        [ops.Slice(image, a, b, strides, [2, 3]) for a, b in zip(starts, stops, strict=True)], 1
    )
