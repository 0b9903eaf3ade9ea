"""Ops on images, regions and boxes against OpenVINO and onnxruntime."""

import numpy as np
import pytest

import irc
from irc import ops
from tests.oracles import (
    build,
    cases,
    check,
    check_with_openvino,
    floats,
    openvino_model,
    run_irc,
    run_onnxruntime,
    run_openvino,
)

IMAGE, GRID = floats(2, 3, 7, 8), floats(2, 4, 5, 2, low=-2.5, high=2.5)
ROIS = np.float32([[0.4, 1.2, 9.1, 8.3], [3.1, 3.2, 3.6, 4.4], [-3.3, 6.1, 19.2, 17.3]])
BATCHES, BINS = np.array([1, 0, 1]), {"pooled_h": 2, "pooled_w": 3}
BOXES, SCORES = floats(2, 12, 4, low=0, high=1), floats(2, 3, 12, low=0, high=1)
MODES = ("blocks_first", "depth_first")


@cases(
    *[
        (ops.DepthToSpace, [x], {"mode": m, "block_size": 2})
        for m in MODES
        for x in (floats(2, 12, 2, 3), floats(1, 16, 2, 1, 3))
    ],
    *[
        (ops.SpaceToDepth, [x], {"mode": m, "block_size": 2})
        for m in MODES
        for x in (floats(2, 3, 4, 6), floats(1, 3, 4))
    ],
    (ops.ShuffleChannels, [floats(2, 6, 3)], {"axis": -2, "group": 3}),
    (ops.ReorgYolo, [floats(2, 8, 4, 6)], {"stride": (2,)}),
    (ops.SpaceToBatch, [IMAGE, [1, 1, 3, 2], [0, 0, 2, 1], [0, 0, 0, 1]], {}),
    (ops.BatchToSpace, [floats(12, 2, 3, 4), [1, 1, 3, 2], [0, 0, 2, 1], [0, 1, 0, 1]], {}),
    *[
        (
            ops.ExtractImagePatches,
            [IMAGE],
            {"sizes": (2, 3), "strides": (2, 3), "rates": (1, 2), "auto_pad": pad},
        )
        for pad in ("valid", "same_upper", "same_lower")
    ],
    (ops.Col2Im, [floats(8, 9), [4, 4], [2, 2]], {}),
    (
        ops.Col2Im,
        [floats(2, 12, 12), np.array([5, 6]), [2, 3]],
        {"strides": (2, 1), "dilations": (1, 2), "pads_begin": (1, 1), "pads_end": (0, 1)},
    ),
    *[
        (ops.GridSample, [IMAGE, GRID], {"mode": mode, "padding_mode": padding, "align_corners": align})
        for mode in ("bilinear", "bicubic", "nearest")
        for padding in ("zeros", "border", "reflection")
        for align in (True, False)
    ],
    (ops.v3.ROIAlign, [IMAGE, ROIS, BATCHES], BINS | {"spatial_scale": 0.5}),
    *[
        (
            ops.ROIAlign,
            [IMAGE, ROIS, BATCHES],
            BINS | {"spatial_scale": 0.5, "mode": mode, "aligned_mode": aligned, "sampling_ratio": ratio},
        )
        for mode, ratio in (("avg", 0), ("max", 2))
        for aligned in ("asymmetric", "half_pixel_for_nn", "half_pixel")
    ],
    (ops.ROIPooling, [IMAGE, np.float32(np.c_[BATCHES, ROIS])], BINS | {"spatial_scale": 0.5}),
    (ops.ROIPooling, [IMAGE, np.float32(np.c_[BATCHES, ROIS / 12])], BINS | {"method": "bilinear"}),
    *[
        (kind, [BOXES, SCORES, limit, 0.2, 0.3], {"box_encoding": encoding, "sort_result_descending": order})
        for kind in (
            ops.v5.NonMaxSuppression,
            ops.NonMaxSuppression,
        )
        for limit, encoding, order in ((3, "corner", True), (20, "center", False))
    ],
    *[
        (kind, [BOXES, SCORES, 8, 0.2, 0.3, 0.5], {})
        for kind in (ops.v5.NonMaxSuppression, ops.NonMaxSuppression)
    ],
)
def test_agrees_with_openvino(kind, inputs, attributes):
    check_with_openvino(kind, inputs, attributes)


@pytest.mark.parametrize("version", [ops.v1, ops.v3, ops.v4])
@pytest.mark.parametrize(("limit", "least_score"), [(3, 0.3), (20, 0.3), (5, 0.95)])
def test_old_suppressions_fill_the_shape_that_openvino_declares(version, limit, least_score):
    kind, inputs = version.NonMaxSuppression, [BOXES, SCORES, limit, 0.2, least_score]
    [chosen] = run_openvino(kind, inputs, {})  # Its CPU plugin gives all the chosen rows, and no padding.
    rows, _ = openvino_model(*build(kind, inputs, {})).output(0).shape
    check(kind, inputs, {}, [np.concatenate([chosen, np.full((rows, 3), -1)])[:rows]])


def test_what_only_onnx_has_agrees_with_onnxruntime():
    inputs = [floats(2, 2, 3, 4, 5), floats(2, 2, 3, 2, 3)]
    expected = run_onnxruntime("GridSample", inputs, {"padding_mode": "reflection"})
    check(ops.GridSample, inputs, {"padding_mode": "reflection"}, expected)

    inputs, flat = [floats(1, 8, 12), [3, 3, 4], [2, 2, 2]], {"strides": (1,) * 3, "dilations": (1,) * 3}
    expected = run_onnxruntime("Col2Im", inputs, {})
    check(ops.Col2Im, inputs, flat | {"pads_begin": (0,) * 3, "pads_end": (0,) * 3}, expected)

    inputs = [IMAGE, ROIS, BATCHES]
    expected = run_onnxruntime("RoiAlign", inputs, {"output_height": 2, "output_width": 3, "mode": "max"})
    check(ops.ROIAlign, inputs, BINS | {"mode": "corner_max", "aligned_mode": "half_pixel_for_nn"}, expected)


def test_an_overlap_at_the_threshold_is_kept_as_in_onnxruntime():
    inputs = [
        np.float32([[[0, 0, 1, 2], [0, 0, 1, 1], [5, 5, 5, 5]]]),
        np.float32([[[3, 2, 1]]]),
        9,
        np.float32(0.5),
    ]
    [expected] = run_onnxruntime("NonMaxSuppression", inputs, {})
    np.testing.assert_array_equal(run_irc(ops.NonMaxSuppression, inputs, {})[0], expected)


def test_blocks_keep_sizes_symbolic():
    x = ops.Parameter(irc.f32, "[n, 8, h, w]").output()
    n, _, h, w = x.partial_shape
    spread = ops.DepthToSpace(x, "blocks_first", 2).output()
    assert spread.partial_shape == [n, 2, 2 * h, 2 * w]
    assert ops.SpaceToDepth(spread, "depth_first", 2).output().partial_shape == x.partial_shape


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "message"),
    [
        (ops.DepthToSpace, [IMAGE], {"mode": "depth_first", "block_size": 2}, "3 does not divide by 4"),
        (ops.ShuffleChannels, [IMAGE], {"group": 0}, "group must be positive"),
        (ops.SpaceToBatch, [IMAGE, [2, 1, 1, 1], [0] * 4, [0] * 4], {}, "batch axis"),
        (ops.Col2Im, [floats(8, 8), [4, 4], [2, 2]], {}, "the kernel has 9 positions"),
        (ops.GridSample, [IMAGE, floats(2, 4, 5, 3)], {}, "2 coordinates"),
        (ops.NonMaxSuppression, [BOXES, floats(2, 3, 11)], {}, "boxes and scores differ"),
    ],
)
def test_invalid_nodes_are_refused(kind, inputs, attributes, message):
    with pytest.raises(irc.ValidationError, match=message):
        build(kind, inputs, attributes)
