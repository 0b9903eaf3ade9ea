"""Quantization against onnxruntime, ONNX's evaluator and OpenVINO."""

import ml_dtypes
import numpy as np
import pytest

from irc import ops
from tests.oracles import (
    cases,
    check,
    check_with_openvino,
    floats,
    integers,
    run_onnx_reference,
    run_onnxruntime,
)  # fmt: skip

X = np.rint(floats(2, 5, 3) * 200) / 2
ONE = np.array(1, np.float32)


def scales(*shape):
    return floats(*shape, low=0.5, high=2)


def levels(*shape, dtype=np.uint8):
    return np.asarray(integers(*shape, low=0, high=120, dtype=dtype))


@cases(
    (ops.QuantizeLinear, [X, ONE], {}),
    (ops.QuantizeLinear, [X, ONE, np.array(3, np.int8)], {}),
    (ops.QuantizeLinear, [X * 300, ONE, np.array(3, np.int16)], {}),
    (ops.QuantizeLinear, [X, scales(5), levels(5)], {}),
    (ops.QuantizeLinear, [X, scales(2), levels(2)], {"axis": -3}),
    (ops.QuantizeLinear, [X, scales(2, 3, 3), levels(2, 3, 3)], {"block_size": 2}),
    (ops.DequantizeLinear, [levels(2, 5, 3), ONE / np.array([3], np.float32), levels(1)], {}),
    (ops.DequantizeLinear, [levels(2, 5, 3, dtype=np.int32), scales(2)], {"axis": 0}),
    (ops.DequantizeLinear, [levels(2, 5, 3), scales(5).astype(np.float16), levels(5)], {}),
    (ops.DequantizeLinear, [levels(2, 5, 3), scales(2, 2, 3), levels(2, 2, 3)], {"block_size": 4}),
    (ops.MatMulInteger, [levels(2, 3, 400), levels(400, 5, dtype=np.int8)], {}),
    (ops.MatMulInteger, [levels(3, 4), levels(4, 5), levels(), levels(5)], {}),
)
def test_agrees_with_onnxruntime(kind, inputs, attributes):
    check(kind, inputs, attributes, run_onnxruntime(kind.type_info.name, inputs, attributes))


@pytest.mark.parametrize("x", [X, X + 500, X - 500, X * 0, floats(100), floats(0, 2)])
def test_dynamic_quantization_is_exact(x):
    expected = run_onnxruntime("DynamicQuantizeLinear", [x], {}, outputs=3)
    check(ops.DynamicQuantizeLinear, [x], {}, expected, rtol=0, atol=0)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", ["int4", "uint4", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"])
def test_narrow_types(name, saturate):
    inputs = [np.float32([0, 1.5, 2.5, -3.3, 17, -1e6, 1e6]), ONE, np.array(0, getattr(ml_dtypes, name))]
    attributes = {"saturate": saturate, "axis": 0}
    [quantized] = run_onnx_reference("QuantizeLinear", inputs, attributes)
    check(ops.QuantizeLinear, inputs, attributes, [quantized])
    check(ops.DequantizeLinear, [quantized, *inputs[1:]], {"axis": 0}, [quantized.astype(np.float32)])


def test_zero_point_for_each_row():
    a, b, zero = levels(3, 3), levels(3, 2), levels(3)
    expected = (a.astype(np.int32) - zero[:, None]) @ b
    check(ops.MatMulInteger, [a, b, zero.tolist()], {}, [expected])


def test_fake_quantize_with_one_threshold():
    inputs = [np.float32([0, 0.5, 1]), 0.5, 0.5, -1.0, 1.0]
    check(ops.FakeQuantize, inputs, {"levels": 2}, [np.float32([-1, -1, 1])])


def test_quantized_weights_stay_quantized():
    assert ops.DequantizeLinear(levels(2, 2), ONE).constant_fold() is None


@cases(
    (ops.FakeQuantize, [floats(2, 3, 4), -1.0, 1.5, 0.0, 8.0], {"levels": 5}),
    (ops.FakeQuantize, [floats(2, 3, 4), -scales(3, 1), scales(3, 1), -1.0, scales(3, 1)], {"levels": 256}),
    (ops.FakeConvert, [X, 4.0], {"destination_type": "f8e4m3"}),
    (ops.FakeConvert, [X, scales(5, 1), floats(5, 1)], {"destination_type": "f8e5m2"}),
)
def test_agrees_with_openvino(kind, inputs, attributes):
    check_with_openvino(kind, inputs, attributes)
