"""irc-opt, as its users call it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import irc
from irc.passes.manager import count_ops

ROOT = Path(__file__).parents[2]

WRONG_RULE = """
from irc import ops
from irc.rewrite import match, rule

@rule(match(ops.Softmax, "x"))
def softmax_on_the_wrong_axis(x, node):
    return ops.Softmax(x, axis=1) if node.axis != 1 else None
"""

CACHE = """func(%past: f32[past, 4], %new: f32[seq, 4]) where past in 0..1024, seq in 1..512 {
  %both = Concat([%past, %new], axis=0)
  %half = Slice(%both, [0], [9999], [2])
  %w = f32[4, 2]{1, 2, 3, 4, 5, 6, 7, 8}
  %y = MatMul(%half, %w)
  %z = Add(%y, f32[1, 1, 1]{0})
  return %z
}"""


@pytest.fixture
def cache():
    Path("cache.irc").write_text(CACHE)
    return "cache.irc"


@pytest.mark.parametrize("output", ["small.onnx", "with space.ONNX", "small.xml", "small.irc", "block.onnx"])
def test_optimize_verify_and_write(irc_opt, model, output):
    before = count_ops(irc.load(model))
    printed = irc_opt(model, "-o", output, "--verify")
    after = count_ops(irc.load(output))
    assert "verified on" in printed.err and "all nodes" in printed.err and not printed.out
    assert before["ShapeOf"] and not after["ShapeOf"]


def test_text_goes_to_stdout_and_levels_differ(irc_opt, model):
    assert "ShapeOf" in irc_opt(model, "-O0").out
    assert "ShapeOf" not in (exact := irc_opt(model, "-O1").out) and "Erf" in exact
    assert "Erf" not in irc_opt(model).out


def test_passes_and_rules_by_name(irc_opt, model):
    assert irc_opt(model, "-p", "cse,constant-folding:budget=0").out.count("= Reshape") == 4
    assert "ShapeOf" in irc_opt(model, "--disable", "constant_reshape_target,merge_reshapes").out
    listed = irc_opt("--list-passes").out
    assert "constant-folding:budget=2048" in listed and "slice_of_concat" in listed
    printed = irc_opt(
        model, "-p", "shape-targets", "--print-after", "shape-targets", "--time-passes", "--validate"
    )
    assert "// after shape-targets" in printed.err and "4 x   constant_reshape_target" in printed.err


def test_shapes_and_cuts(irc_opt, cache):
    assert "f32[1, 4, 2]" in irc_opt(cache, "--shape", "past[5,4]", "--shape", " new [ 3, 4 ]").out
    text = irc_opt(cache, "--from", "both", "--to", "y").out
    assert "%both: f32[1..1536, 4]" in text and "Concat" not in text and "Add" not in text


def test_frozen_initializers_are_suggested_and_fold(irc_opt):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[2] x, float[2] k = {1,2}) => (float[2] y)'
    onnx.save(onnx.parser.parse_model(text + "{ e = Exp(k) y = Mul(x, e) }"), "k.onnx")
    assert "--freeze-initializers" in (printed := irc_opt("k.onnx")).err and "Exp" in printed.out
    assert "Exp" not in irc_opt("k.onnx", "--freeze-initializers").out


def test_a_wrong_rule_is_blamed_and_reduced(irc_opt, model):
    Path("wrong.py").write_text(WRONG_RULE)
    Path("out.onnx").write_bytes(b"precious")
    printed = irc_opt(model, "--plugin", "wrong.py", "-o", "out.onnx", "--reduce", "small.irc", status=1)
    assert "the rule softmax_on_the_wrong_axis at node" in printed.err and "(Softmax)" in printed.err
    assert Path("out.onnx").read_bytes() == b"precious"
    assert count_ops(irc.load("small.irc")) == {"Softmax": 1}
    assert (
        "softmax_on_the_wrong_axis" in irc_opt("small.irc", "--plugin", "wrong.py", "--verify", status=1).err
    )


def test_verify_on_the_users_inputs(irc_opt, model):
    np.savez("feed.npz", tokens=np.ones((1, 3, 256), np.float32))
    assert "verified on 1 input" in irc_opt(model, "--verify", "--input", "feed.npz").err


def test_a_terminal_shows_progress(irc_opt, model, monkeypatch):
    assert "optimizing" not in irc_opt(model, "--verify").err
    monkeypatch.setattr("irc._system.terminal._PROGRESS_DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = irc_opt(model, "--verify").err
    assert "optimizing" in shown and "verifying" in shown


def test_random_ops_verify(irc_opt):
    Path("r.irc").write_text("func(%x: f32[3]) { %r = RandomNormal([3], f32)  %y = Add(%x, %r)  return %y }")
    assert "verified" in irc_opt("r.irc", "--verify").err


def test_explain_a_value(irc_opt, cache):
    text = irc_opt(cache, "--explain", "y").out
    assert "axis 0 is floordiv(past + seq + 1, 2), in 1..768" in text
    steps = [
        text.index(step) for step in ("of the input past", "(Concat), from past and seq", "(Slice), from")
    ]
    assert steps == sorted(steps)


def test_explain_a_rule(irc_opt, cache):
    assert "(Add): the shape may change" in irc_opt(cache, "--explain-rule", "drop_plus_float_zero").out


def test_summary_gives_formulas(irc_opt):
    Path("m.irc").write_text("func(%x: f32[n, 3], %w: f32[3, m]) { %y = MatMul(%x, %w)  return %y }")
    text = irc_opt("m.irc", "--summary").out
    assert "FLOPs        6*m*n" in text and "12*m + 4*m*n + 12*n bytes" in text


def test_a_plugins_op_goes_everywhere(irc_opt, irc_run):
    Path("m.irc").write_text(
        "func(%a: f32[n], %b: f32[n]) { %s = Add(%a, %b)  %y = Divide(%s, 2.0)  return %y }"
    )
    plugin = "--plugin", ROOT / "examples/plugin.py"
    irc_opt("m.irc", *plugin, "-o", "own.irc", "--verify")
    assert "Midpoint" in Path("own.irc").read_text()
    for output in ("own.onnx", "own.xml"):
        irc_opt("own.irc", *plugin, "-o", output, "--verify")
    np.savez("feed.npz", a=np.float32([1, 4]), b=np.float32([2, 6]))
    for backend in ("cpu", "interpreter"):
        assert "1.5, 5" in irc_run("own.irc", *plugin, "--input", "feed.npz", "--backend", backend).out


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["-p", "constant-foldng"], "constant-folding"),
        (["-p", "constant-folding:budget=much"], "much"),
        (["--disable", "drop_pads"], "drop_pad"),
        (["--print-after", "nothing"], "nothing"),
        (["--shape", "z[1,3]"], "past"),
        (["--shape", "past[8..1,4]"], "8..1"),
        (["--shape", "past"], "brackets"),
        (["--shape", "past[2,5]"], "Concat"),
        (["--to", "nowhere"], "nowhere"),
        (["--explain", "nowhere"], "nowhere"),
        (["--plugin", "gone.py"], "gone.py"),
        (["--input", "gone.npz"], "gone.npz"),
        (["--input", "cache.irc"], "not a .npz"),
        (["--around", "y"], "around"),
        (["-o", "no/folder.onnx"], "folder"),
        (["-o", "out.docx"], ".onnx"),
    ],
)
def test_mistakes_are_named_and_nothing_is_lost(irc_opt, cache, flags, word):
    Path("out.onnx").write_bytes(b"precious")
    assert word in irc_opt(cache, "-o", "out.onnx", *flags, status=2).err
    assert Path("out.onnx").read_bytes() == b"precious"


def in_a_process(*arguments, prelude="", **environment):
    code = f"import sys; {prelude}\nfrom irc.cli.opt import main; sys.exit(main())"
    environment = os.environ | environment
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], env=environment, capture_output=True, text=True
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on the size of files to set")
@pytest.mark.parametrize("suffix", ["onnx", "xml", "irc"])
def test_a_full_disk_leaves_the_old_files(irc_opt, model, suffix):
    irc_opt(model, "-O0", "-o", f"out.{suffix}")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))"
    done = in_a_process(model, "-o", f"out.{suffix}", prelude=limit)
    assert done.returncode == 2 and "cannot write" in done.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_output_is_deterministic_and_final(irc_opt, model):
    for seed in "12":
        assert not in_a_process(model, "-o", f"{seed}.onnx", PYTHONHASHSEED=seed).returncode
    shutil.copy("1.onnx", "again.onnx")
    irc_opt("again.onnx", "-o", "again.onnx")
    assert Path("1.onnx").read_bytes() == Path("2.onnx").read_bytes() == Path("again.onnx").read_bytes()


@pytest.mark.parametrize("level", ["-O1", "-O2"])
def test_the_standard_pipeline_is_a_step(irc_opt, model, level):
    assert (
        irc_opt(model, level, "-p", "standard", "--fold-budget", 0).out
        == irc_opt(model, level, "--fold-budget", 0).out
    )
    irc_opt(model, level, "-o", "first.irc")
    in_turn = irc_opt("first.irc", level, "-p", "compress-weights").out
    assert "f16" in in_turn
    assert irc_opt(model, level, "-p", "standard,compress-weights").out == in_turn
    assert "standard" in irc_opt(model, "-p", "standart", status=2).err
