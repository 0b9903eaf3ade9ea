"""Quantized models keep the forms in which onnxruntime and OpenVINO compute with integers."""

import numpy as np
import onnx
import onnxruntime
import openvino
import pytest

import irc
from irc import ops
from irc.formats.onnx.writer import to_model
from tests.formats.onnx import written
from tests.oracles import floats

IMAGE = floats(2, 8, 6, 6)


def pair(x, scale, zero=128):
    grid = np.float32(scale), np.uint8(zero)
    return ops.DequantizeLinear(ops.QuantizeLinear(x, *grid), *grid).output()


def fake(x, scale, zero=128):
    ends = [np.asarray(scale * np.float32(end - zero)) for end in (0, 255)]
    return ops.FakeQuantize(x, *ends, *ends, levels=256).output()


def weights(*shape, axis=0):
    """Of 7 bits, since without VNNI OpenVINO saturates the sum of two products at 16 bits."""
    codes = np.rint(floats(*shape) * 30).astype(np.int8)
    scales = floats(shape[axis], low=0.006, high=0.008)
    return ops.DequantizeLinear(codes, scales, np.zeros(shape[axis], np.int8), axis)


def convolved(x, taps):
    pads = [taps // 2] * 2
    return ops.Convolution(x, weights(8, 8, taps, taps), pads_begin=pads, pads_end=pads)


def network(rounded, rounds_branch=True):
    """A residual block and a head, whose Reshape asks for a shape that a convolution's result also has."""
    port = ops.Parameter(irc.f32, ["n", 8, "h", 6], name="x")
    x = rounded(port, 0.01)
    branch = convolved(rounded(ops.Relu(convolved(x, 3)), 0.02, 0), 1).output()
    y = rounded(branch, 0.02) if rounds_branch else ops.Clamp(branch, -128 * 0.02, 127 * 0.02).output()
    total = rounded(x + y, 0.03)
    rows = ops.Reshape(total, ops.Concat([ops.ShapeOf(y).output()[:3], [2, 3]], 0))
    return irc.Function([rounded(rounded(rows, 0.03) @ weights(3, 32, axis=1), 0.02)], [port])


def assert_within_a_step(got, function):
    [expected] = irc.compile(function, backend="interpreter")([IMAGE])
    steps = np.abs(got - expected) / 0.02
    assert steps.max() < 1.01 and steps.mean() < 0.05


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("rounded", [pair, fake])
def test_onnxruntime_fuses_every_unit(rounded, level, tmp_path):
    irc.optimize(function := network(rounded), level)
    model = to_model(function)
    fused = sorted(name for name in written.fused_types(model, tmp_path) if name.startswith("QLinear"))
    assert fused == ["QLinearAdd", "QLinearConv", "QLinearConv", "QLinearMatMul"]
    assert_within_a_step(written.run(model, {"x": IMAGE})[0], network(rounded))


@pytest.mark.parametrize("rounded", [pair, fake])
def test_openvino_convolves_integers(rounded, tmp_path):
    irc.optimize(function := network(rounded))
    irc.save(function, path := tmp_path / "model.xml")
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    layers = [node.get_rt_info() for node in compiled.get_runtime_model().get_ops()]
    types = [info["runtimePrecision"].astype(str) for info in layers if info["layerType"] == "Convolution"]
    assert len(types) == 2 and set(types) <= {"u8", "i8"}
    assert_within_a_step(irc.compile(irc.load(path), backend="interpreter")([IMAGE])[0], network(rounded))
    # OpenVINO adds the residual inside the convolution, to a sum that it limits but does not round.
    assert_within_a_step(compiled([IMAGE])[0], network(rounded, rounds_branch=False))


def test_an_activation_with_a_range_for_each_channel_runs_in_onnxruntime():
    port = ops.Parameter(irc.f32, IMAGE.shape, name="x")
    scales = floats(1, 8, 1, 1, low=0.01, high=0.02)
    function = irc.Function([fake(convolved(fake(port, 0.01), 3), scales)], [port])
    session = onnxruntime.InferenceSession(to_model(function).SerializeToString())
    assert_within_a_step(session.run(None, {"x": IMAGE})[0], function)


def test_a_quantized_mask_is_no_fake_quantize(tmp_path):
    lowest, port = np.finfo(np.float32).min, ops.Parameter(irc.f32, [4])
    irc.save(irc.Function([pair(port, -lowest / 255, 255) + port], [port]), path := tmp_path / "model.xml")
    assert "FakeQuantize" not in path.read_text()


def test_the_opset_has_the_types_of_a_model_from_another_format():
    codes = np.float32([[0.5, 4]] * 40).astype(irc.ElementType.of("f8e8m0").dtype)
    port = ops.Parameter(irc.f32, [40, 2])
    model = to_model(irc.Function([port * ops.Convert(codes, irc.f32)], [port]))
    assert model.opset_import[0].version == 24
    onnx.checker.check_model(model, full_check=True)
