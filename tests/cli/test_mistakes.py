"""Mistakes get a message and status 2, and no flag is ignored in silence."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import irc

MODEL = "func(%x: f32[n, 4]) { %e = Exp(%x)  %f = Exp(%e)  return %f }"
RULE = """from irc import ops
from irc.rewrite import Decline, match, rule
@rule(match(ops.{op}, "x"))
def mine({parameters}):
    return {result}
"""


def rule_text(result, parameters="x", op="Exp"):
    return RULE.format(result=result, parameters=parameters, op=op)


@pytest.fixture(autouse=True)
def files(in_a_folder_of_its_own, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("m.irc").write_text(MODEL)
    Path("folder.onnx").mkdir()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1\ndef f(:", "plug.py, line 2: invalid syntax"),
        ("import absent_module", "No module named 'absent_module'\n  at plug.py, line 1"),
        ("open('absent')", "at plug.py, line 1"),
        ("raise SystemExit(0)", "SystemExit: 0"),
        (rule_text("1 / 0"), "ZeroDivisionError: division by zero\n  at plug.py, line 5: return 1 / 0"),
        (rule_text("y", "y"), "the rule mine takes y, but its pattern binds only node, x"),
        (rule_text("'a'"), "the result of the rule mine: 'a' is neither"),
    ],
)
def test_a_faulty_plugin_is_named(irc_opt, irc_run, code, message):
    Path("plug.py").write_text(code)
    for command in (irc_opt, irc_run):
        assert message in command("m.irc", "--plugin", "plug.py", status=2).err


def test_a_plugin_imports_the_files_beside_it(irc_opt):
    Path("mine").mkdir()
    Path("mine/beside_the_plugin.py").write_text("REASON = 'not today'")
    Path("mine/plug.py").write_text("from beside_the_plugin import *\n" + rule_text("Decline(REASON)"))
    printed = irc_opt("m.irc", "--plugin", "mine/plug.py", "--explain-rule", "mine").out
    assert "node %e (Exp): not today" in printed and "node %f (Exp): not today" in printed


def test_a_plugin_does_not_displace_a_pass(irc_opt):
    Path("algebra.py").write_text(rule_text("None"))
    assert "rename the file" in irc_opt("m.irc", "--plugin", "algebra.py", status=2).err


@pytest.mark.filterwarnings("default")
def test_what_has_no_effect_is_warned_of(irc_opt):
    Path("empty.py").write_text("")
    printed = irc_opt("m.irc", "-O0", "--plugin", "empty.py", "--print-after", "cse").err
    assert "empty.py defines no op" in printed and "the pass cse did not run" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o folder.onnx", "it is a folder"),
        ("--output=", "irc can write"),
        ("--opset 13", "name it with -o"),
        ("--shape x[1,4] --shape x[2,4]", "both [1,4] and [2,4]"),
        ("--shape x[1,4],y[2]", "once for each input"),
        ("-p cse --fold-budget 0", "constant-folding:budget=0"),
        ("--explain-rule cse", "no rule with a pattern"),
        ("--reduce m.irc", "also reads or writes"),
        ("--reduce absent/r.irc", "does not exist"),
        ("--input m.irc", "numpy.savez"),
    ],
)
def test_flags_of_irc_opt(irc_opt, flags, message):
    assert message in irc_opt("m.irc", *flags.split(), status=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--output m.irc", "must end in .npz"),
        ("--input a.npz --output a.npz", "also reads or writes"),
        ("--input a.npz --input b.npz", "give --input once"),
        ("--backend interpreter --compare", "need --backend cpu"),
        ("--backend interpreter --threads 0", "need --backend cpu"),
    ],
)
def test_flags_of_irc_run(irc_run, flags, message):
    assert message in irc_run("m.irc", *flags.split(), status=2).err


@pytest.mark.parametrize("flag", ["--tolerance=-1", "--tolerance=nan", "--fold-budget=-1"])
def test_amounts_are_not_negative(irc_opt, flag):
    with pytest.raises(SystemExit, match="2"):
        irc_opt("m.irc", flag)


def test_a_tolerance_asks_for_the_check(irc_opt, irc_run):
    assert "within 0.5" in irc_opt("m.irc", "--tolerance", 0.5).err
    assert "within 0.5" in irc_run("m.irc", "--tolerance", 0.5).out


def test_a_wrong_update_of_state_is_found_and_reduced(irc_opt):
    x = irc.ops.Parameter(irc.f32, [2], name="x")
    held = irc.ops.ReadValue([0.0, 0.0], variable_id="v")
    store = irc.ops.Assign(irc.ops.Exp(held + x), variable_id="v")
    irc.save(irc.Function([held * x], [x], sinks=[store]), "state.irc")
    Path("plug.py").write_text(rule_text("x"))
    printed = irc_opt("state.irc", "--plugin", "plug.py", "--reduce", "r.irc", status=1).err
    assert "on the second call" in printed and "the rule mine" in printed
    irc_opt("r.irc", "--plugin", "plug.py", "--verify", status=1)


def launched(*arguments, **streams):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    return subprocess.run([sys.executable, "-m", "irc.cli.opt", *arguments], env=environment, **streams)


def test_redirected_text_reads_back_in_any_locale():
    Path("m.irc").write_text(MODEL.replace("%x", '%"名é"'), encoding="utf-8")
    Path("back.irc").write_bytes(launched("m.irc", capture_output=True, check=True).stdout)
    assert irc.load("back.irc").parameters[0].name == "名é"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_that_powershell_redirected_reads_back(encoding):
    Path("m.irc").write_text(MODEL.replace("%x", '%"名é"') + "\n", encoding=encoding, newline="\r\n")
    assert irc.load("m.irc").parameters[0].name == "名é"


@pytest.mark.parametrize("suffix", [".onnx", ".xml", ".irc"])
def test_a_mapped_model_replaces_itself(irc_opt, suffix):
    x, path = irc.ops.Parameter(irc.f32, [1]), f"名 é{suffix}"
    irc.save(irc.Function([x + np.arange(1 << 22, dtype=np.float32)], [x]), path)
    irc_opt(path, "-o", path)
    assert irc.compile(irc.load(path), "interpreter")([np.ones(1, np.float32)])[0][-1] == 1 << 22
    assert len(list(Path().glob("名*"))) == (1 if suffix == ".onnx" else 2)


def test_a_closed_pipe_does_not_cost_the_file():
    reader, writer = os.pipe()
    os.close(reader)
    done = launched("m.irc", "--print-after", "all", "--summary", "-o", "o.irc", stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == 0 and Path("o.irc").exists()
