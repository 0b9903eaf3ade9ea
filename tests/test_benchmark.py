"""The benchmarks run, and tell right results from wrong ones. Nothing here depends on a time."""

import re

import numpy as np
import onnxruntime  # noqa: F401  (The oracle. Without it, this file is skipped.)
import pytest

import irc
from irc import ops
from tests.tiny_decoder import decoder
from tools.benchmark import generation, latency
from tools.benchmark.judging import Judge, oracle

FEEDS = [{"x": np.random.default_rng(0).standard_normal((32, 64), np.float32)}]


@pytest.fixture
def models(tmp_path):
    """A model, and a quantized form that links to it."""
    step = np.float32(0.05)
    for name in ("plain", "quantized"):
        x = value = ops.Parameter(irc.f32, [32, 64], name="x")
        if name == "quantized":
            value = ops.DequantizeLinear(ops.QuantizeLinear(x, step, np.int8(0)), step)
        irc.save(irc.Function({"y": ops.Tanh(value)}, [x]), tmp_path / f"{name}.onnx")
        np.savez(tmp_path / f"{name}.0.npz", **FEEDS[0])
    (tmp_path / "quantized.source").symlink_to("plain.onnx")
    return tmp_path / "plain.onnx", tmp_path / "quantized.onnx"


def test_a_quantized_result_may_be_as_far_from_the_source_as_the_oracles(models):
    [[exact]], [[rounded]] = (oracle(model, FEEDS) for model in models)
    strict, lenient = (Judge(model, FEEDS) for model in models)
    assert strict([[exact]]).is_right and not strict([[rounded]]).is_right
    assert lenient([[rounded]]).is_right and lenient([[2 * exact - rounded]]).is_right
    for wrong in (3 * rounded - 2 * exact, rounded[1:], rounded * np.nan):
        assert not lenient([[wrong]]).is_right


def test_latency_reports_time_and_memory(models, capsys):
    latency.main([str(models[1]), "--engines", "irc", "onnxruntime", "--rounds=1", "--seconds=0"])
    printed = capsys.readouterr().out
    assert "WRONG" not in printed and re.search(r"memory, irc / onnxruntime: geometric mean \d", printed)


def test_generation_agrees_with_the_oracle(tmp_path, capsys):
    irc.save(decoder(), tmp_path / "model.onnx")
    sizes = ["--rounds=1", "--prompt=4", "--late=10", "--tokens=2", f"--text={tmp_path / 'none.npy'}"]
    generation.main([str(tmp_path), "--engines", "irc", "onnxruntime", *sizes])
    *rows, summary = capsys.readouterr().out.splitlines()[1:]
    assert [abs(float(row.split()[-1])) for row in rows] == [0, 0] and "irc / best peer" in summary


def test_divergence_is_that_of_the_softmaxes():
    expected = 0.5 * np.log(0.5 / 0.25) + 0.5 * np.log(0.5 / 0.75)
    assert generation.divergence(np.log([[1, 3]]), np.array([[7, 7]])) == pytest.approx(expected)
