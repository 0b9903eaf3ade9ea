"""Normalizations against OpenVINO and onnxruntime."""

import numpy as np
import pytest

from irc import ops
from tests.oracles import cases, check, check_with_openvino, floats, run_onnxruntime

X = floats(2, 6, 3, 4)
GAMMA, BETA, MEAN, VARIANCE = floats(6), floats(6, seed=1), floats(6, seed=2), floats(6, low=0.1)
LRN = {"alpha": 0.5, "beta": 0.75, "bias": 2.0}  # OpenVINO's CPU plugin truncates the bias to an integer.


@cases(
    (ops.v1.Softmax, [X], {"axis": 1}),
    (ops.Softmax, [X * 60], {"axis": -1}),
    (ops.LogSoftmax, [X * 60], {"axis": -2}),
    (ops.v0.BatchNormInference, [GAMMA, BETA, X, MEAN, VARIANCE], {"epsilon": 0.1}),
    (ops.BatchNormInference, [X, GAMMA, BETA, MEAN, VARIANCE], {"epsilon": 0.1}),
    (ops.BatchNormInference, [floats(3, 6), GAMMA, BETA, MEAN, VARIANCE], {}),
    (ops.v0.MVN, [X], {"across_channels": True, "eps": 0.1}),
    (ops.v0.MVN, [X], {"across_channels": False, "eps": 0.1}),
    (ops.v0.MVN, [X], {"across_channels": False, "normalize_variance": False}),
    (ops.MVN, [X, [-1]], {"eps": 0.1, "eps_mode": "inside_sqrt"}),
    (ops.MVN, [X, [0, 2]], {"eps": 0.1, "eps_mode": "outside_sqrt"}),
    (ops.MVN, [X, [2, 3]], {"normalize_variance": False}),
    (ops.GroupNormalization, [X, GAMMA, BETA], {"num_groups": 2, "epsilon": 0.1}),
    (ops.GroupNormalization, [X, GAMMA, BETA], {"num_groups": 6}),
    (ops.LRN, [X, [1]], {**LRN, "size": 3}),
    (ops.LRN, [X, [2, 3]], {**LRN, "size": 3}),
    (ops.GRN, [X], {"bias": 0.5}),
    (ops.NormalizeL2, [X, [1]], {"eps": 0.5, "eps_mode": "add"}),
    (ops.NormalizeL2, [X, [-1, 2]], {"eps": 15.0, "eps_mode": "max"}),
)
def test_agrees_with_openvino(kind, inputs, attributes):
    check_with_openvino(kind, inputs, attributes)


@cases(
    (ops.LayerNormalization, [X, floats(4), floats(4, seed=1)], {"epsilon": 0.1}),
    (ops.LayerNormalization, [X + 100, floats(3, 4)], {"axis": 2}),
    (ops.RMSNormalization, [X, floats(4)], {"epsilon": 0.1}),
    (ops.RMSNormalization, [X, floats(6, 3, 4)], {"axis": 1}),
)
def test_agrees_with_onnx(kind, inputs, attributes):
    expected = run_onnxruntime(kind.type_info.name, inputs, attributes, opset=23)
    check(kind, inputs, attributes, expected, atol=1e-4)


def test_half_precision_squares_do_not_overflow():
    x, scale = np.float16([[-1000, 1000]]), np.float16([1, 2])
    for kind in ops.LayerNormalization, ops.RMSNormalization:
        check(kind, [x, scale], {}, [np.float16([[-1, 2]])])


@pytest.mark.parametrize("size", [2, 4, 9])
def test_lrn_box_is_the_one_in_onnx(size):
    x = floats(1, 4, 1)
    boxes = [x[0, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(4)]
    sums = np.float32([(box**2).sum() for box in boxes]).reshape(x.shape)
    check(ops.LRN, [x, [1]], {**LRN, "size": size}, [x / (2 + 0.5 / size * sums) ** 0.75])


@cases(
    (ops.Softmax, [floats(2, 0)], {}),
    (ops.LogSoftmax, [floats(0, 3)], {}),
    (ops.LayerNormalization, [floats(0, 3), floats(3)], {}),
    (ops.GroupNormalization, [floats(0, 6, 2), GAMMA, BETA], {"num_groups": 2}),
    (ops.GroupNormalization, [floats(2, 6, 0), GAMMA, BETA], {"num_groups": 2}),
)
def test_empty(kind, inputs, attributes):
    check(kind, inputs, attributes, inputs[:1])
