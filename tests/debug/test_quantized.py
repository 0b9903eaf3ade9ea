"""Quantized models are allowed the noise of their own rounding, and no more."""

import numpy as np
import pytest

import irc
from irc import ops
from irc.cli import run
from irc.debug.verify import default_tolerance, first_fault, samples
from irc.debug.weights import with_decoded_weights

WIDTH = 256
STEP = np.float32(1 / 32)


def weights(seed):
    codes = np.random.default_rng(seed).integers(-127, 128, (WIDTH, WIDTH), np.int8)
    return ops.DequantizeLinear(codes, np.full(WIDTH, 1 / 1200, np.float32), axis=1)


def static(change=lambda x: x, last=lambda x: x):
    """Four layers with 8 bits between them. One large element would hide much from a share of the largest."""
    x = value = ops.Parameter(irc.f32, [64, WIDTH], name="x")
    for seed in range(4):
        value = ops.DequantizeLinear(ops.QuantizeLinear(change(value), STEP, np.int8(0)), STEP) @ weights(
            seed
        )
    return irc.Function({"y": last(value) + np.eye(64, WIDTH, dtype=np.float32) * 8}, [x])


def fault(original, result, tolerance=None):
    tolerance = default_tolerance(original, result) if tolerance is None else tolerance
    return first_fault(result, samples(original), tolerance)


def test_flipped_ties_raise_no_alarm():
    original, result = static(), static(lambda x: x * np.float32(0.3) / np.float32(0.3))
    assert fault(original, result, 0.0), "the two do differ"
    assert fault(original, result) is None


@pytest.mark.parametrize(
    "changes",
    [{"last": lambda y: y * 1.03}, {"last": lambda y: y + STEP}, {"change": lambda x: x - STEP / 2}],
    ids=["a scale", "a zero point", "rounding down"],
)
def test_a_fault_of_one_step_is_found(changes):
    assert fault(static(), static(**changes))


def halved(scale):
    x = ops.Parameter(irc.f32, [2, WIDTH], name="x")
    codes = np.random.default_rng(0).integers(0, 16, (WIDTH, WIDTH), np.uint8)
    table = ops.Convert(codes, irc.f16) * np.full((1, WIDTH), scale, np.float16)
    return irc.Function({"y": x @ ops.Convert(table, irc.f32)}, [x])


def test_scales_of_16_bits_loosen_the_tolerance_only_if_they_change():
    assert default_tolerance(halved(0.1), halved(0.1)) == 1e-3
    assert default_tolerance(halved(0.1), halved(0.1001)) == default_tolerance(halved(0.1)) == 0.02


def test_weights_are_decoded_once_to_the_same_values():
    original, feed = halved(0.1), [np.ones((2, WIDTH), np.float32)]
    first, second = with_decoded_weights(original), with_decoded_weights(halved(0.1))
    assert np.shares_memory(*(f.results[0].value.node.inputs[1].constant for f in (first, second)))
    np.testing.assert_array_equal(*(irc.compile(f, "interpreter")(feed)[0] for f in (first, original)))


@pytest.mark.parametrize(
    ("wrong_when", "factor", "last_words"),
    [
        ("never", 1, "with activations rounded, the backends agree"),
        (False, 1.004, "without rounding activations, the backends part"),
        (True, 1.03, "with activations rounded, the backends part"),
    ],
)
def test_compare_judges_rounded_activations_apart(
    wrong_when, factor, last_words, tmp_path, monkeypatch, capsys
):
    def compile(function, *arguments, **options):
        model = real(function, *arguments, **options)
        is_wrong = options["round_activations"] is wrong_when
        return (lambda feed: irc.Outputs([a * factor for a in model(feed)], ["y"])) if is_wrong else model

    real, x = irc.compile, ops.Parameter(irc.f32, [4, WIDTH], name="x")
    irc.save(irc.Function({"y": x @ weights(0)}, [x]), path := tmp_path / "m.irc")
    monkeypatch.setattr(irc, "compile", compile)
    assert run.main([str(path), "--compare", "--round-activations"]) == (wrong_when != "never")
    assert last_words in capsys.readouterr().out
