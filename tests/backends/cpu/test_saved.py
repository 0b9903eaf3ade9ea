"""Saved programs: writing, loading, choosing a target, and refusing what cannot be trusted."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import irc
from irc import ops
from irc.backends.cpu.target import PROCESSORS, Target, host
from irc.cli import compile as command
from tests.backends.cpu.checking import graph, weights

FOREIGN = "aarch64" if host().is_x86 else "avx2"


def layer(x="f32[n:1..50, 16]"):
    return ops.Softmax(x @ weights(16, 24), axis=1)


def expected(x):
    powers = np.exp(x @ weights(16, 24))
    return powers / powers.sum(1, keepdims=True)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "layer.ircx"
    irc.compile(graph(layer)).save(path)
    return path


def test_a_saved_program_runs_at_any_size_and_checks_its_feed(saved):
    run = irc.load_compiled(saved, threads=np.int64(2))
    for rows in (1, 50):
        np.testing.assert_allclose(run({"x": weights(rows, 16)})[0], expected(weights(rows, 16)), atol=1e-6)
    assert [tuple(port) for port in run.inputs] == [("x", irc.f32, ("n", 16))]
    assert run.outputs[0].shape == ("n", 24)
    assert next(row.kernel for row in run.profile([weights(2, 16)]).rows) == "Gemm"
    with pytest.raises(irc.IrcError, match=r"input x has the shape \[51, 16\], which does not fit"):
        run([weights(51, 16)])


def test_variants_that_share_only_some_kernels_are_each_whole(tmp_path):
    x, first, second = weights(3, 16), weights(16, 24), weights(24, 100)
    rows = ops.Parameter(irc.f32, "[n, 16]", name="x")
    matrix = ops.Parameter(irc.f32, second.shape, name="w", default=second)
    function = irc.Function({"y": ops.Relu(rows @ first) @ matrix}, [rows, matrix])
    irc.compile(function).save(tmp_path / "two.ircx")
    run, expected = irc.load_compiled(tmp_path / "two.ircx"), np.maximum(x @ first, 0) @ second
    np.testing.assert_allclose(run({"x": x})[0], expected, atol=1e-4)
    np.testing.assert_allclose(run({"x": x, "w": -second})[0], -expected, atol=1e-4)


def test_loading_imports_neither_the_graph_nor_the_compiler(saved):
    script = f"""import sys, numpy, irc
irc.load_compiled({str(saved)!r})([numpy.ones((2, 16), "f")])
print(*sys.modules)"""
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    heavy = {"irc.core.node", "irc.ops", "irc.passes", "irc.formats", "onnx", "llvmlite", "attr"}
    assert "irc.backends" in modules.split() and not heavy & set(modules.split())


def test_any_damage_is_refused(saved, tmp_path):
    content, rng = saved.read_bytes(), np.random.default_rng(0)
    places = [*range(56), *rng.integers(0, len(content), 40), len(content) - 1]
    flipped = [content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :] for at in places]
    for number, damaged in enumerate([b"", content[:20], content[:-1], content + b"\0", *flipped]):
        (path := tmp_path / f"{number}.ircx").write_bytes(damaged)
        with pytest.raises(irc.IrcError, match=rf"{number}\.ircx: it (is damaged|is not a|has the format)"):
            irc.load_compiled(path)
    with pytest.raises(irc.IrcError, match="cannot read"):
        irc.load_compiled(tmp_path / "missing.ircx")


def test_a_model_outlasts_a_new_save_over_its_file(saved, tmp_path):
    irc.load_compiled(saved).save(path := tmp_path / "copy.ircx")
    run, x = irc.load_compiled(path), weights(2, 16)
    irc.compile(graph(lambda x="f32[n]": -x)).save(path)
    np.testing.assert_allclose(run([x])[0], expected(x), atol=1e-6)


def test_the_best_target_that_fits_is_used(tmp_path, monkeypatch):
    irc.save(graph(layer), model := tmp_path / "layer.irc")
    names = [host().baseline.processor, host().processor, FOREIGN]
    path = tmp_path / "a.ircx"
    assert command.main([str(model), "-o", str(path), *(f"--target={n}" for n in names)]) == 0
    for name in reversed(names[:2]):
        monkeypatch.setenv("IRC_TARGET", name)
        run = irc.load_compiled(path)
        assert {entry.entry.target for entry in run._entries} == {Target(name)}
        np.testing.assert_allclose(run([weights(3, 16)])[0], expected(weights(3, 16)), atol=1e-6)


@pytest.mark.parametrize(
    "target", [FOREIGN, f"{host().processor}-{'linux' if sys.platform == 'win32' else 'windows'}"]
)
def test_code_for_another_machine_is_refused(target, tmp_path):
    irc.compile(graph(layer)).save(tmp_path / "a.ircx", target)
    with pytest.raises(irc.UnsupportedError, match=f"its code is for {target}"):
        irc.load_compiled(tmp_path / "a.ircx")


def test_halves_convert_exactly_on_the_plainest_processor(monkeypatch):
    monkeypatch.setenv("IRC_TARGET", next(name for name in PROCESSORS if Target(name).runs_here))
    run = irc.compile(
        graph(lambda a="f16[n]", b="f32[m]": [ops.Convert(a, irc.f32), ops.Convert(b, irc.f16)])
    )
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = (halves[:-1].astype(np.float32) + halves[1:]) / 2
        floats = np.concatenate(
            [ties, np.nextafter(ties, 0), np.nextafter(ties, 9e9), np.float32([65520, 3e38])]
        )
        wide, narrow = run([halves, floats])
        np.testing.assert_array_equal(wide, halves.astype(np.float32))
        np.testing.assert_array_equal(narrow, floats.astype(np.float16))


def test_defaults_callbacks_strings_and_state_are_saved(tmp_path):
    x, w = ops.Parameter(irc.f32, "[2, 2]", name="x"), ops.Parameter(irc.f32, [2], weights(2), name="w")
    total = ops.ReadValue(np.zeros((2, 2), np.float32), variable_id="total") + ops.Inverse(x) * w
    words = ops.Gather(np.array(["no", "yes"]), ops.Convert(x > 0, irc.i64), 0)
    function = irc.Function([total, words], [x, w], sinks=[ops.Assign(total, "total")])
    irc.compile(function).save(tmp_path / "a.ircx")
    run, reference = irc.load_compiled(tmp_path / "a.ircx"), irc.compile(function, "interpreter")
    for feed in ([weights(2, 2)], [-weights(2, 2), weights(2, seed=1)], [np.eye(2, dtype=np.float32)]):
        run = pickle.loads(pickle.dumps(run))
        (numbers, texts), wanted = run(feed), reference(feed)
        np.testing.assert_allclose(numbers, wanted[0], rtol=1e-5)
        assert texts.tolist() == wanted[1].tolist()


def test_a_name_that_is_not_a_compiled_models_is_refused(tmp_path, capsys):
    irc.save(graph(layer), model := tmp_path / "layer.irc")
    assert command.main([str(model), "-o", str(model)]) == 2
    assert command.main([str(model), "-o", str(tmp_path / "a.ircx"), "--target", "avx3"]) == 2
    assert "did you mean avx2" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["layer.irc", "layer.irc.bin"]
