"""Compiling warns once of numpy kernels that matter, with the true reason, and of no others."""

import warnings

import numpy as np
import pytest

import irc
from irc import ops
from irc.backends.cpu.compiler import Compiler
from irc.cli import compile
from tests.backends.cpu.checking import graph, weights


def warnings_of(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return caught


def complaint(build):
    return "\n".join(str(warning.message) for warning in warnings_of(lambda: irc.compile(graph(build))))


@irc.op("test.Best", version=1)
class Best(irc.Node):
    data: irc.In

    def validate_and_infer_types(self):
        self.set_output_type(0, self.data.element_type, self.data.partial_shape.replaced(-1, 2))

    def compute(self, data):
        return np.sort(data)[..., -2:]


def best(x):
    return Best(x, name="best").output()


def slow_power(x="f64[n, 256]"):
    return ops.Power(ops.Convert(x, irc.i64), np.int64(7), name="dense")


class Ranked(irc.Composite):
    data: irc.In

    def decompose(self):
        return best(ops.Relu(self.data))


irc.op("test.Ranked", version=1)(Ranked)


def in_a_loop(x="f32[4]"):
    types = ((irc.i64, []), (irc.boolean, []), (irc.f32, [4]))
    counter, proceeds, state = (ops.Parameter(*type) for type in types)
    body = irc.Function(
        [proceeds, state.output() + ops.ReduceSum(best(state), [0])], [counter, proceeds, state]
    )
    return ops.Loop(np.int64(1000), np.array(True), [x], body=body, carried=1).output(0)


@pytest.mark.parametrize(
    ("build", "row"),
    [
        (slow_power, 'Power "dense": an integer power'),
        (lambda x="f32[n, m]": best(x), 'test.Best "best": it has no native kernel'),
        (lambda x="f32[n]": best(x), 'test.Best "best": it has no native kernel'),
        (lambda x="f32[n, m]": [best(x), best(-x), best(x * x)], 'test.Best "best" and 2 more: '),
        (in_a_loop, 'test.Best "best": it has no native kernel'),
        (lambda x="f32[n, 500]": Ranked(x), "in its part test.Best, it has no native kernel"),
        (lambda x="f8e4m3[n, m]": ops.Transpose(x, [1, 0]), "its input 0 has the type f8e4m3"),
    ],
)
def test_the_warning_names_the_op_and_the_reason(build, row):
    assert row in complaint(build)


def test_a_part_is_blamed_on_what_its_whole_was_declined_for():
    def attention(q="f8e4m3[1, 4, n, 64]"):
        return ops.ScaledDotProductAttention(q, q, q)

    [_, *rows] = complaint(attention).splitlines()
    assert rows and all("ScaledDotProductAttention" in row for row in rows)
    assert all("its input 0 has the type f8e4m3, which leaves its part" in row for row in rows)
    assert any("which leaves its part MatMul to numpy" in row for row in rows)


@irc.op("test.Spectrum", version=1)
class Spectrum(irc.Composite):
    data: irc.In
    axes: irc.In

    def decompose(self):
        return ops.DFT(ops.Relu(self.data), self.axes)


def test_a_part_is_named_with_its_own_reason():
    def fourier(x="f32[n, 64, 2]", axes="i64[1]"):
        return Spectrum(x, axes)

    [_, row] = complaint(fourier).splitlines()
    assert "test.Spectrum" in row and "in its part DFT, a size depends on data" in row


@pytest.mark.parametrize(
    "build",
    [
        lambda x="f32[n, 64]": x @ weights(64, 64),
        lambda x="f32[10]": best(x),
        lambda x="f32[n:1..4, 10]": best(x),
        lambda x="f32[n, 1024]": best(ops.Relu(x @ weights(1024, 1024)) @ weights(1024, 10)),
    ],
    ids=["native", "a few numbers", "bounded", "after real work"],
)
def test_what_does_not_matter_is_not_mentioned(build):
    assert complaint(build) == ""


def test_a_trivial_fallback_is_left_out_beside_a_slow_one():
    assert "test.Best" not in complaint(lambda x="f64[n, 256]", y="f32[3]": [slow_power(x), best(y)])


def test_a_program_from_the_cache_warns_too(tmp_path, monkeypatch):
    monkeypatch.setenv("IRC_CACHE", str(tmp_path))
    first = complaint(slow_power)
    monkeypatch.delattr(Compiler, "image")
    assert complaint(slow_power) == first != ""


def test_it_warns_once_and_at_the_caller(tmp_path):
    x, w = (
        ops.Parameter(irc.f64, "[n, 256]", name="x"),
        ops.Parameter(irc.f64, [256, 256], np.eye(256), name="w"),
    )

    def use():
        run = irc.compile(irc.Function([slow_power(x @ w)], [x, w]))
        run({"x": np.ones((1, 256)), "w": np.ones((256, 256))})  # This compiles a further variant.
        run.save(tmp_path / "m.ircx")
        irc.load_compiled(tmp_path / "m.ircx")

    assert [(warning.category, warning.filename) for warning in warnings_of(use)] == [
        (RuntimeWarning, __file__)
    ]


@pytest.mark.filterwarnings("default")
def test_the_command_warns(tmp_path, capsys):
    irc.save(graph(slow_power), tmp_path / "m.onnx")
    assert compile.main([str(tmp_path / "m.onnx"), "-o", str(tmp_path / "m.ircx")]) == 0
    assert capsys.readouterr().err.count("irc-compile: warning: slow numpy kernels") == 1
