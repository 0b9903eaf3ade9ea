"""A short run of the fuzzer, and proof that it notices faults."""

import sys
from pathlib import Path

import numpy as np
import pytest

import irc
from irc import ops
from irc.backends.interpreter import Interpreter
from irc.core import symint
from irc.formats.onnx import ports, reader
from irc.formats.text import to_text
from irc.passes.simplify import no_ops
from irc.reference import resampling
from irc.rewrite import Rewriter, const, match, rule
from tools.fuzzing.campaign import Tally, failures
from tools.fuzzing.checks import USUAL
from tools.fuzzing.generator import DELICATE_SEEDS, generate
from tools.fuzzing.trial import Fault


def test_random_graphs_pass_every_check():
    tally, periods = Tally(), dict.fromkeys(USUAL, 1) | {"cpu": 6}
    assert [str(failure) for failure in failures(range(100), periods, tally)] == []
    assert all(tally[check, "passed"] >= {"cpu": 12, "names": 30}.get(check, 85) for check in USUAL)


def test_a_seed_gives_one_graph():
    first, second = generate(5), generate(5)
    assert to_text(first.function, lossless=True) == to_text(second.function, lossless=True)
    np.testing.assert_equal(first.feeds, second.feeds)


@pytest.mark.parametrize("check", ["O1", "O2", "passes"])
def test_a_wrong_rule_is_found_and_reduced(monkeypatch, check):
    monkeypatch.setattr(no_ops, "_all_equal", lambda array, value: array.size > 0 and array.flat[0] >= value)
    small = next(failures(range(200), {check: 1}, Tally())).reduced()
    assert sum(irc.passes.manager.count_ops(small).values()) <= 3


def test_a_wrong_bound_is_found(monkeypatch):
    monkeypatch.setattr(ops.Minimum, "symbolic", symint.maximum)
    assert next(failures(range(500), {"inference": 1}, Tally())).check == "inference"


# Faults that irc once had, none of which shows on ordinary values in an ordinary graph.


def first_fault(check, seeds=DELICATE_SEEDS[:150]):
    failure = next(failures(seeds, {check: 1}, Tally()))
    assert isinstance(failure.error, Fault), failure
    return failure


@rule(match(ops.Add, match(ops.Subtract, const("one"), "x"), const("guard")))
def absorb_the_guard(x, one, guard):
    return ops.Subtract(one + guard, x)


@rule(match(ops.MatMul, match(ops.Divide, match(ops.Subtract, "x", const("mean")), const("by")), const("w")))
def standardize_in_the_weights(x, mean, by, w):
    scaled = w / by[:, None]
    return x @ scaled - mean @ scaled


@rule(match(ops.Convert, match(ops.Multiply, match(ops.MatMul, "a", "b", name="product"), const("alpha"))))
def scale_after_narrowing(a, b, product, alpha):
    return ops.Convert(product.clone_with_new_inputs([a, b]), irc.f16) * alpha.astype(np.float16)


@pytest.mark.parametrize("careless", [absorb_the_guard, standardize_in_the_weights, scale_after_narrowing])
def test_a_rule_that_does_more_than_round_is_found(monkeypatch, careless):
    monkeypatch.setattr(irc, "optimize", lambda function, level: Rewriter().apply(function, [careless]))
    assert sum(irc.passes.manager.count_ops(first_fault("O2").reduced()).values()) <= 6


def with_noise_of_neighbours(node, inputs):
    """As Winograd's algorithm has."""
    [result] = node.run(inputs)
    return [result + np.roll(result, 1) * np.float32(1e-7)]


def with_running_sum(node, inputs):
    data, axes = inputs
    return [np.cumsum(data, 0, data.dtype)[-1]] if len(data) > 1000 and axes == [0] else node.run(inputs)


@pytest.mark.parametrize(
    ("kind", "kernel"), [(ops.Convolution, with_noise_of_neighbours), (ops.ReduceSum, with_running_sum)]
)
def test_a_kernel_that_does_more_than_round_is_found(monkeypatch, kind, kernel):
    def runner(node, inputs):
        return kernel(node, inputs) if isinstance(node, kind) else node.run(inputs)

    def compiled(function, *_, **options):
        return lambda feed: Interpreter(function)(feed, runner)

    monkeypatch.setattr(irc, "compile", compiled)
    first_fault("cpu")


def test_ties_that_a_rounded_ratio_breaks_are_found(monkeypatch):
    def coordinates(stretch, mode):
        return (np.arange(stretch.count) + 0.5) / float(np.float32(float(stretch.scale))) - 0.5

    monkeypatch.setattr(resampling, "coordinates", coordinates)
    first_fault("onnxruntime")


def test_a_placeholder_taken_for_a_name_is_found(monkeypatch):
    monkeypatch.setattr(ports, "is_placeholder", lambda name: not name)
    assert next(failures(range(1, 100, 2), {"names": 1}, Tally())).check == "names"


def test_a_backend_that_insists_on_a_file_s_names_is_found(monkeypatch):
    monkeypatch.setattr(reader, "loosen", lambda *_: None)
    assert next(failures(range(0, 100, 2), {"names": 1}, Tally())).check == "names"


@pytest.mark.skipif(sys.platform != "linux", reason="the check limits its worker's memory")
def test_a_file_that_openvino_cannot_load_is_found(monkeypatch):
    pytest.importorskip("openvino")
    save = irc.save

    def save_too_new(function, path):
        save(function, path)
        Path(path).write_text(Path(path).read_text().replace('version="opset1"', 'version="opset99"'))

    assert not list(failures(range(3), {"openvino-runtime": 1}, Tally()))
    monkeypatch.setattr(irc, "save", save_too_new)
    assert "opset99" in str(first_fault("openvino-runtime", range(3)))
