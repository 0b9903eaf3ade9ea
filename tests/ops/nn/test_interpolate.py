"""Interpolate against OpenVINO and onnxruntime."""

import itertools

import numpy as np
import pytest

from irc import ops
from irc.core.composite import decomposed
from irc.core.evaluator import evaluate_outputs
from tests.oracles import (
    assert_same,
    build,
    cases,
    check,
    check_with_openvino,
    floats,
    fold_in_openvino,
    run_irc,
    run_onnxruntime,
)

X = floats(1, 2, 5, 8)
SCALES = {"shape_calculation_mode": "scales"}
COORDINATES = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@cases(
    *[
        (ops.Interpolate, [X, [9, 3], [2, 3]], {"mode": mode, "coordinate_transformation_mode": where})
        for mode in ("nearest", "linear", "linear_onnx", "cubic")
        for where in ("half_pixel", "tf_half_pixel_for_nn", "align_corners")
    ],
    *[(ops.Interpolate, [X, [1.7, 0.6], [2, 3]], {**SCALES, "nearest_mode": m}) for m in ("simple", "ceil")],
    (ops.Interpolate, [X, [2, 3], [2, 3]], {"mode": "linear_onnx", "antialias": True}),
    (ops.Interpolate, [X, [9, 3], [2, 3]], {"mode": "bilinear_pillow"}),
    (ops.Interpolate, [X, [9, 3], [2, 3]], {"mode": "bicubic_pillow", "cube_coeff": -0.5}),
    (
        ops.Interpolate,
        [X, [1.0, 1.0, 2.0, 1.5]],
        {**SCALES, "pads_begin": (0, 0, 1, 0), "pads_end": (0, 0, 0, 2)},
    ),
    (ops.v4.Interpolate, [X, [9, 3], [1.8, 0.375], [2, 3]], {"mode": "cubic"}),
    (ops.v4.Interpolate, [X, [8, 4], [1.7, 0.6], [2, 3]], {**SCALES, "mode": "linear_onnx"}),
    *[
        (ops.v0.Interpolate, [X, [9, 3]], {"axes": (2, 3), "mode": mode, "align_corners": aligns})
        for mode in ("nearest", "linear", "cubic")
        for aligns in (False, True)
    ],
)
def test_agrees_with_openvino(kind, inputs, attributes):
    check_with_openvino(kind, inputs, attributes)


@pytest.mark.parametrize("sizes", [[2, 3], [7, 3], [7, 9]])
def test_linear_antialias_agrees_with_openvino(sizes):
    case = ops.v4.Interpolate, [X, sizes, [1.0, 1.0], [2, 3]], {"mode": "linear", "antialias": True}
    check(*case, fold_in_openvino(*case))


def check_resize(x, target, roi=None, axes=None, **attributes):
    by_scale = isinstance(target[0], float)
    operands = [np.float32(target)] if by_scale else [None, np.int64(target)]
    region = roi and np.float32(roi)
    expected = run_onnxruntime("Resize", [x, region, *operands], {**attributes, "axes": axes})
    ours = {"onnx_antialias" if name == "antialias" else name: value for name, value in attributes.items()}
    if ours.get("mode") == "linear":
        ours["mode"] = "linear_onnx"
    check(ops.Interpolate, [x, target, axes, roi], ours | (SCALES if by_scale else {}), expected)


TARGETS = [[1, 2, 10, 4], [1, 2, 1, 13], [1.0, 1.0, 1.7, 0.6], [1.0, 1.0, 3.0, 1.1]]


@pytest.mark.parametrize(("where", "rounding"), list(itertools.product(COORDINATES, ROUNDINGS)))
def test_nearest_is_onnx_resize(where, rounding):
    for target in TARGETS:
        check_resize(X, target, coordinate_transformation_mode=where, nearest_mode=rounding)


@pytest.mark.parametrize("where", [*COORDINATES, "half_pixel_symmetric"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_filters_are_onnx_resize(mode, where):
    for target in TARGETS:
        check_resize(X, target, mode=mode, coordinate_transformation_mode=where)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_onnx_antialias(mode, exclude_outside):
    check_resize(X, [1, 2, 7, 3], mode=mode, antialias=1, exclude_outside=exclude_outside)


def test_other_onnx_options():
    check_resize(X, [1, 2, 7, 3], mode="cubic", exclude_outside=1)
    for policy in "not_larger", "not_smaller":
        check_resize(X, [7, 3], axes=[2, 3], mode="linear", keep_aspect_ratio_policy=policy)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    for mode in "nearest", "linear":
        check_resize(X, [1, 2, 4, 3], roi=[0, 0, 0.3, -0.2, 1, 1, 1.3, 0.8], mode=mode, **crop)
    check_resize(floats(10), [0.7])


def test_empty():
    check(ops.Interpolate, [floats(0, 3), [6], [1]], {"mode": "cubic"}, [floats(0, 6)])
    check(ops.Interpolate, [floats(2, 3), [0], [1]], {"mode": "linear"}, [floats(2, 0)])
    check(ops.Interpolate, [floats(2, 0), [1.0, 2.0]], SCALES, [floats(2, 0)])


def test_decomposes_with_a_dynamic_batch():
    attributes = {**SCALES, "mode": "cubic", "onnx_antialias": True}
    inputs = [X, [1.0, 1.0, 0.5, 2.0]]
    node, feed = build(ops.Interpolate, inputs, attributes, lambda _: "[n, 2, 5, 8]")
    assert_same(evaluate_outputs(decomposed(node), feed), run_irc(ops.Interpolate, inputs, attributes))
