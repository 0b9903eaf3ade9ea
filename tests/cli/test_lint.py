"""--range, --lint, --explain and --find-nan."""

from pathlib import Path

import numpy as np
import pytest

import irc


def written(ports, body):
    Path("m.irc").write_text(f"func({ports}) {{ {body}  return %y }}")
    return "m.irc"


@pytest.mark.parametrize(
    ("body", "said", "safe"),
    [
        ("%y = Log(%x)", "may be 0 or negative", "1..9"),
        ("%y = Sqrt(%x)", "may be negative", "0.."),
        ("%y = Divide(1.0, %x)", "the divisor may be 0", "-9..-0.5"),
        ("%y = Exp(%x)", "may overflow", "..80"),
        ("%c = Less(%x, 0.5)  %m = Select(%c, -inf, 0.0)  %y = Softmax(%m, axis=1)", "fully masked", "1..2"),
    ],
)
def test_a_hazard_is_shown_with_inputs_and_goes_with_a_range(irc_opt, body, said, safe):
    model = written("%x: f32[n, 3]", body)
    printed = irc_opt(model, "--witness", "bad.npz").out
    assert said in printed and "it does for" in printed and printed.endswith(": 1\n")
    assert not np.isfinite(irc.compile(irc.load(model))(dict(np.load("bad.npz")))[0]).all()
    assert irc_opt(model, "--lint", "--range", f"x={safe}").out.endswith(": 0\n")


def test_each_first_place_is_listed_and_not_what_follows(irc_opt):
    body = '%a = Log(%x) <name="first">  %b = Tanh(%a)  %y = Sqrt(%b) <name="second">'
    printed = irc_opt(written("%x: f32[n]", body), "--lint").out
    assert '"first"' in printed and '"second"' in printed and printed.endswith(": 2\n")


def test_a_hazard_in_a_branch_is_found(irc_opt):
    bodies = (
        "then_body=func(%v: f32[n]) { %r = Log(%v)  return %r }, else_body=func(%v: f32[n]) { return %v }"
    )
    assert (
        "(Log)" in irc_opt(written("%x: f32[n], %c: boolean[]", f"%y = If(%c, [%x], {bodies})"), "--lint").out
    )


def test_a_transformer_block_has_none(irc_opt, model):
    assert irc_opt(model, "--lint").out.endswith(": 0\n")


def test_a_declared_range_drops_a_guard_verifies_and_is_explained(irc_opt):
    model = written("%x: f32[n, 2]", "%a = MatMul(%x, f32[2, 1]{1, 2})  %y = Clamp(%a, min=0.0, max=6.0)")
    assert "Clamp" in irc_opt(model).out
    assert "Clamp" not in irc_opt(model, "--range", "x=0..1", "--verify").out
    explained = irc_opt(model, "--range", " x = 0..1", "--explain", "y").out
    assert "proven to be in 0..3" in explained and "0..1: declared for the input x" in explained
    irc_opt(model, "--range", "x=0..", "-O0", "-o", "kept.irc")
    assert irc.ranges(irc.load("kept.irc"))["x"] == (0, np.inf)


@pytest.mark.parametrize("text", ["x", "x=1", "x=0...1", "=0..1", "x=a..b", "x=2..1", "z=0..1"])
def test_a_bad_range_is_refused(irc_opt, text):
    assert irc_opt(written("%x: f32[n]", "%y = Abs(%x)"), "--range", text, status=2).err


def test_the_first_nan_is_named(irc_run):
    model = written(
        "%x: f32[n]", '%e = Exp(%x) <name="big">  %d = Divide(%e, %e) <name="ratio">  %y = Abs(%d)'
    )
    np.savez("in.npz", x=np.float32([1, 100]))
    assert "--find-nan" in irc_run(model, "--input", "in.npz").err
    printed = irc_run(model, "--input", "in.npz", "--find-nan").out
    assert 'first NaN comes from node "ratio"' in printed and 'infinity comes from node "big"' in printed
