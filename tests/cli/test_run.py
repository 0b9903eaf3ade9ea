"""irc-run, as its users call it."""

from pathlib import Path

import numpy as np
import pytest

import irc
from irc import ops
from irc.passes.manager import count_ops

# The rule reaches only the CPU backend, since the interpreter runs exactly the graph it is given.
WRONG_RULE = """
from irc import ops
from irc.rewrite import match, rule

@rule(match(ops.Erf, "x"))
def erf_is_tanh(x):
    return ops.Tanh(x * 3)
"""


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_outputs_are_saved_by_name(irc_run, model, backend):
    tokens = np.random.default_rng(0).standard_normal((2, 5, 256), np.float32)
    np.savez("feed.npz", tokens=tokens)
    printed = irc_run(model, "--input", "feed.npz", "--output", "out.npz", "--backend", backend, "--profile")
    assert "encoded : f32[2, 5, 256]" in printed.out and "MatMul" in printed.out
    expected = irc.compile(irc.load(model), "interpreter")([tokens])[0]
    np.testing.assert_allclose(np.load("out.npz")["encoded"], expected, atol=1e-4)


def test_inputs_are_generated_and_calls_are_timed(irc_run, model, monkeypatch):
    monkeypatch.setattr("irc.cli.run._BENCH_SECONDS", 0)
    printed = irc_run(model, "--bench", "--compare")
    assert "generated inputs: tokens[" in printed.err
    assert "of 5 calls" in printed.out and "the backends agree" in printed.out


def test_a_saved_program_runs_as_its_model_does(irc_run, model, monkeypatch):
    monkeypatch.setattr("irc.cli.run._BENCH_SECONDS", 0)
    irc.compile(irc.load(model)).save("block.ircx")
    np.savez("feed.npz", tokens=(tokens := np.random.default_rng(0).standard_normal((2, 5, 256), np.float32)))
    printed = irc_run("block.ircx", "--input", "feed.npz", "--output", "out.npz", "--bench", "--profile")
    assert "of 5 calls" in printed.out and "Gemm" in printed.out
    expected = irc.compile(irc.load(model), "interpreter")([tokens])[0]
    np.testing.assert_allclose(np.load("out.npz")["encoded"], expected, atol=1e-4)
    assert "generated inputs: tokens[" in irc_run("block.ircx").err
    assert "f32[1, 9, 256]" in irc_run("block.ircx", "--shape", "tokens[1,9,256]").out
    assert "a saved program has no graph" in irc_run("block.ircx", "--compare", status=2).err


def test_compare_says_what_rounding_decides(irc_run):
    """The sum is 0 in exact arithmetic, so its sign is that of a rounding error."""
    x = ops.Parameter(irc.f32, [64, 100], name="x")
    irc.save(irc.Function({"sign": ops.Sign(ops.ReduceSum(x, [1]))}, [x]), "sign.irc")
    half = np.random.default_rng(0).standard_normal((64, 50), np.float32)
    np.savez("feed.npz", x=np.hstack([half, -half]))
    assert (
        "except where rounding decides output sign"
        in irc_run("sign.irc", "--input", "feed.npz", "--compare").out
    )


def test_compare_finds_where_the_backends_part(irc_run, model):
    Path("wrong.py").write_text(WRONG_RULE)
    printed = irc_run(model, "--plugin", "wrong.py", "--compare", "--reduce", "small.irc", status=1)
    assert "(Erf)" in printed.out and count_ops(irc.load("small.irc")) == {"Erf": 1}


@pytest.mark.parametrize(
    ("feed", "words"),
    [
        ({"tokens": np.zeros((1, 2, 256))}, "must be f32"),
        ({"tokens": np.zeros((3, 2, 256), np.float32)}, "1..2"),
        ({"token": np.zeros((1, 2, 256), np.float32)}, "did you mean tokens"),
        ({}, "was not fed"),
    ],
)
def test_a_wrong_feed_is_named(irc_run, model, feed, words):
    np.savez("feed.npz", **feed)
    message = irc_run(model, "--input", "feed.npz", status=2).err
    assert words in message and model in message


def growing_cache():
    """Its mask must be as long as the cache, so a feed fits only one state."""
    x, mask = ops.Parameter(irc.f32, [1], name="x"), ops.Parameter(irc.f32, [None], name="mask")
    past = ops.ReadValue(np.zeros(0, np.float32), variable_id="kv", variable_shape=irc.PartialShape([None]))
    both = ops.Concat([past, x], axis=0)
    return irc.Function({"y": both @ mask}, [x, mask], sinks=[ops.Assign(both, variable_id="kv")])


@pytest.mark.parametrize(("backend", "flags"), [("cpu", []), ("interpreter", ["--profile"])])
def test_each_timed_call_starts_from_the_same_state(irc_run, monkeypatch, backend, flags):
    monkeypatch.setattr("irc.cli.run._BENCH_SECONDS", 0)
    irc.save(growing_cache(), "state.irc")
    np.savez("feed.npz", x=np.float32([2]), mask=np.float32([3]))
    printed = irc_run("state.irc", "--input", "feed.npz", "--backend", backend, "--bench", *flags).out
    assert "y : f32[] = 6" in printed and "of 5 calls" in printed


def test_an_output_is_carried_by_a_pattern(irc_run):
    x, past = ops.Parameter(irc.f32, [1], name="x"), ops.Parameter(irc.f32, "[n]", name="past.0")
    both = ops.Concat([past, x], axis=0)
    irc.save(irc.Function({"y": both * 2.0, "present.0": both}, [x, past]), "model.onnx")
    np.savez("feed.npz", x=np.float32([2]))
    assert (
        irc_run("model.onnx", "--input", "feed.npz", "--carry", "present.*=past.*").out == "y : f32[1] = 4\n"
    )
    assert "OUTPUT=INPUT" in irc_run("model.onnx", "--carry", "present.0", status=2).err


def test_a_profile_leaves_the_state_as_it_was():
    run = irc.compile(growing_cache(), "interpreter")
    run({"x": [2], "mask": [1]})
    run.profile({"x": [100], "mask": [1, 1]})
    assert run({"x": [5], "mask": [1, 10]})["y"] == 52
