"""irc.quantize and --quantize. onnxruntime and OpenVINO run what they write."""

from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import openvino
import pytest

import irc
from irc import ops
from irc._quantize import rounding
from irc._quantize.products import as_product
from irc._quantize.statistics import Gram
from irc.cli import opt
from irc.passes.manager import count_ops


def normal(rng, *shape, scale=1.0):
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def network():
    """Convolutions of several kinds, whose channels differ a hundredfold in size."""
    rng, x = np.random.default_rng(0), ops.Parameter(irc.f32, "[n, 3, 12, 12]", name="x")
    gains, same = np.float32(np.geomspace(0.1, 10, 16)), {"auto_pad": "same_upper"}
    first = ops.Convolution(
        x, normal(rng, 16, 3, 3, 3, scale=0.2) * gains[:, None, None, None], **same, name="first"
    )
    y = ops.MaxPool(
        ops.Relu(first + normal(rng, 16, 1, 1, scale=0.01)), kernel=(2, 2), strides=(2, 2)
    ).output(0)
    y = ops.Relu(y + ops.GroupConvolution(y, normal(rng, 16, 1, 1, 3, 3, scale=0.2), **same))
    y = ops.Relu(ops.Convolution(y, normal(rng, 32, 16, 3, 3, scale=0.1) / gains[:, None, None], **same))
    y = ops.GroupConvolutionBackpropData(y, normal(rng, 2, 16, 16, 2, 2, scale=0.2), strides=(2, 2))
    y = ops.ReduceMean(ops.Relu(y), [2, 3]) @ normal(rng, 32, 40) + normal(rng, 40)
    return irc.Function({"y": y}, [x]), [{"x": normal(rng, 2, 3, 12, 12)} for _ in range(12)]


def encoder():
    """An embedding, masked attention and a feed-forward layer with an outlying channel."""
    rng = np.random.default_rng(1)
    ids, mask = (ops.Parameter(irc.i64, "[n, seq]", name=name) for name in ("ids", "mask"))
    gains = np.where(np.arange(64) == 5, 60, 1).astype(np.float32)
    x = ops.LayerNormalization(ops.Gather(normal(rng, 300, 64), ids, 0), np.ones(64, np.float32))
    hidden = (1 - ops.Convert(ops.Unsqueeze(mask, [1]), irc.f32)) * np.finfo(np.float32).min
    query = ops.MatMul(x, normal(rng, 64, 64, scale=0.1), name="query")
    x = ops.LayerNormalization(x + ops.ScaledDotProductAttention(query, x, x, hidden), gains)
    x = ops.Gelu(
        ops.MatMul(x, normal(rng, 64, 96, scale=0.1) / gains[:, None], name="up <&>") + normal(rng, 96)
    )
    y = ops.MatMul(x, normal(rng, 64, 96, scale=0.1), transpose_b=True, name="down")
    seen = np.tril(np.ones((2, 24), np.int64), 20)
    return irc.Function({"y": y}, [ids, mask]), [
        {"ids": rng.integers(0, 300, (2, 24)), "mask": seen} for _ in range(12)
    ]


def in_onnxruntime(function, feeds, path, **options):
    irc.save(function, path, **options)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.x64quantprecision", "1")  # Without VNNI, sums would saturate.
    session = onnxruntime.InferenceSession(path, settings)
    return np.array([session.run(None, feed)[0] for feed in feeds])


def error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("model", "to", "allowed", "share"),
    [
        (network, "f16", 0.003, 0.52),
        (network, "int8", 0.02, 0.35),
        (network, "int4", 0.1, 0.3),
        (encoder, "f16", 0.003, 0.52),
        (encoder, "int8", 0.03, 0.3),
        (encoder, "int4", 0.2, 0.2),
    ],
)
def test_onnxruntime_runs_it_with_about_the_error_reported(tmp_path, model, to, allowed, share):
    (function, feeds), path = model(), tmp_path / "m.onnx"
    before, expected = str(function), in_onnxruntime(function, feeds[8:], path)
    result = irc.quantize(function, to, calibration=feeds[:8])
    found = error(in_onnxruntime(result.function, feeds[8:], path), expected)
    assert found < allowed and result.error < allowed and found < 2 * result.error
    assert result.sizes[1] < share * result.sizes[0] and str(function) == before


@pytest.mark.parametrize(
    ("model", "to", "allowed"), [(network, "int8", 0.2), (encoder, "int4", 0.2), (encoder, "f16", 0.01)]
)
def test_openvino_runs_it(tmp_path, model, to, allowed):
    function, feeds = model()
    irc.save(irc.quantize(function, to, calibration=feeds[1:]).function, tmp_path / "m.xml")
    run = openvino.Core().compile_model(tmp_path / "m.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert error(run(feeds[0])[0], irc.compile(function)(feeds[0])[0]) < allowed


def test_calibration_beats_plain_rounding_and_onnxruntime_fuses_the_convolutions(tmp_path):
    function, feeds = encoder()
    expected = in_onnxruntime(function, feeds[8:], tmp_path / "m.onnx")
    plain, tuned = (irc.quantize(function, "int8", calibration=given).function for given in ([], feeds[:8]))
    errors = [error(in_onnxruntime(f, feeds[8:], tmp_path / "m.onnx"), expected) for f in (plain, tuned)]
    assert errors[1] < errors[0] / 4

    function, feeds = network()
    irc.save(irc.quantize(function, "int8", calibration=feeds).function, tmp_path / "m.onnx")
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath = str(tmp_path / "fused.onnx")
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(tmp_path / "m.onnx", settings)
    kinds = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert kinds.count("QLinearConv") >= 2 and "QLinearAdd" in kinds


def test_rounding_makes_up_for_errors_where_inputs_are_correlated():
    rng = np.random.default_rng(2)
    rows, weights = (
        normal(rng, 1000, 8) @ normal(rng, 8, 64) + normal(rng, 1000, 64, scale=0.2),
        normal(rng, 64, 32),
    )
    product = as_product(ops.MatMul(ops.Parameter(irc.f32, [-1, 64]), weights))
    (gram := Gram(product))(rows)
    grid = rounding.block_grid(product.matrices[0], 32, None)
    codes = [rounding.rounded(product.matrices, grid, g, divisors=None, centred=False) for g in (None, gram)]
    nearest, compensated = (error(rows @ grid.values(found)[0].T, rows @ weights) for found in codes)
    assert compensated < nearest / 2


def test_matmul_nbits_gives_what_the_standard_form_does(tmp_path):
    function, feeds = encoder()
    small, path = irc.quantize(function, "int4").function, tmp_path / "m.onnx"
    standard = in_onnxruntime(small, feeds, path)
    assert error(in_onnxruntime(small, feeds, path, matmul_nbits=True), standard) < 1e-5
    assert [node.op_type for node in onnx.load(path).graph.node].count("MatMulNBits") == 3


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_layers_stay_wide_until_the_error_is_met(tmp_path, to):
    function, feeds = encoder()
    limit = 0.75 * irc.quantize(function, to, calibration=feeds).error
    result = irc.quantize(function, to, calibration=feeds, max_error=limit)
    choices = [layer.choice for layer in result.layers]
    assert 0 < choices.count("kept wide") < len(choices) and "3 feeds that calibration did not use" in str(
        result
    )
    got, expected = (in_onnxruntime(f, feeds[3::4], tmp_path / "m.onnx") for f in (result.function, function))
    assert result.error <= limit and error(got, expected) < 1.2 * limit


def test_layers_are_kept_by_name_or_op():
    function, _ = encoder()
    assert [layer.name for layer in irc.quantize(function, "int8", keep=["Gather", "*o*"]).layers] == [
        "query",
        "up <&>",
    ]
    with pytest.raises(irc.IrcError, match="query"):
        irc.quantize(function, "int8", keep=["qeury"])


def test_only_what_is_proven_or_seen_to_fit_is_narrowed():
    x, rng = ops.Parameter(irc.f32, [2, 32], name="x"), np.random.default_rng(3)
    function = irc.Function({"y": ops.MatMul(x, normal(rng, 32, 32))}, [x])

    def choice(**options):
        [layer] = irc.quantize(function, "f16", **options).layers
        return layer.choice, layer.range[2]

    assert choice(ranges={"x": (-1, 1)}) == ("f16", True)
    assert choice(calibration=[[normal(rng, 2, 32)]]) == ("f16", False)
    assert choice()[0] == choice(calibration=[[normal(rng, 2, 32, scale=1e4)]])[0] == "f16 weights"


def test_class_offsets_before_suppression_stay_wide_whichever_classes_were_seen(tmp_path):
    rng, x = np.random.default_rng(4), ops.Parameter(irc.f32, [1, 30, 84], name="x")
    head = x @ (np.eye(84, dtype=np.float32) + normal(rng, 84, 84, scale=1e-3))
    corners = ops.Sigmoid(head[..., :2]) * 600
    boxes, best = ops.Concat([corners, corners + 40], 2), ops.TopK(head[..., 4:], 1)
    apart = boxes + ops.Convert(best.output(1), irc.f32) * 7680
    chosen = ops.NonMaxSuppression(apart, ops.Transpose(best.output(0), [0, 2, 1]), 30, 0.5, 0.0).output(0)
    function = irc.Function({"y": ops.ReduceSum(ops.Gather(boxes, chosen[:, 2], 1), [1])}, [x])
    feeds = [{"x": normal(rng, 1, 30, 84) + np.float32(np.arange(84) == 4 + label) * 9} for label in (0, 79)]
    small = irc.quantize(function, "f16", calibration=feeds[:1]).function
    assert error(*(in_onnxruntime(f, feeds[1:], tmp_path / "m.onnx") for f in (small, function))) < 0.01


@pytest.mark.parametrize("to", ["f16", "bf16"])
def test_inputs_and_outputs_are_narrowed_on_request(tmp_path, to):
    function, feeds = network()
    result = irc.quantize(function, to, calibration=feeds, narrow_ports=True)
    irc.save(result.function, tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    small = irc.load(tmp_path / "m.onnx")
    assert small.parameter("x").element_type.name == small.value("y").element_type.name == to
    assert not count_ops(small)["Convert"] and result.error < 0.02


@pytest.mark.parametrize("to", ["f16", "int8"])
def test_a_loop_body_is_calibrated(to):
    rng, x = np.random.default_rng(5), ops.Parameter(irc.f32, [8, 64], name="x")
    ports = [ops.Parameter(irc.i64, []), ops.Parameter(irc.boolean, []), ops.Parameter(irc.f32, [8, 64])]
    body = irc.Function([ports[1], ops.Relu(ports[2] @ normal(rng, 64, 64, scale=0.2))], ports)
    function = irc.Function({"y": ops.Loop(5, True, [x], body, 1)}, [x])
    result = irc.quantize(function, to, calibration=[[normal(rng, 8, 64)] for _ in range(4)])
    assert result.sizes[1] < 0.55 * result.sizes[0] and result.error < 0.05 and not result.layers[0].range[2]


def test_the_command_writes_a_model_a_report_and_a_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    function, feeds = encoder()
    irc.save(function, "m.onnx", opset=14)
    for index, feed in enumerate(feeds):
        np.savez(f"{index}.npz", **feed)
    command = ["m.onnx", "-o", "small.onnx", "--quantize", "int4", "--calibrate", "."]
    assert opt.main([*command, "--max-error", "0.0001%", "--plot", "p.svg"]) == 2
    assert "cannot be met" in capsys.readouterr().err and not list(tmp_path.glob("[sp]*"))
    assert opt.main([*command, "--plot", "p.svg"]) == 0
    assert "observed" in capsys.readouterr().err and onnx.load("small.onnx").opset_import[0].version == 21
    assert "up <&>" in "".join(ElementTree.parse("p.svg").getroot().itertext())

    np.savez("5.npz", wrong=feeds[0]["ids"])
    for flags, said in [
        (command, "calibration feed 8"),
        (["m.onnx", "--calibrate", "."], "needs --quantize"),
        (["m.onnx", "--quantize", "int8", "--calibrate", "none"], "no such folder"),
        (["m.onnx", "--quantize", "int8", "--max-error", "0.1"], "--calibrate"),
        (["m.onnx", "--quantize", "int8", "--keep", "MatMul,Gather"], "nothing to quantize"),
    ]:
        assert opt.main(flags) == 2 and said in capsys.readouterr().err
