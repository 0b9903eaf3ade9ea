"""--verify finds what is wrong only at special values, raises no false alarm, and ends."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import irc
from irc import ops
from irc.cli import opt
from irc.debug.reduce import reduce
from irc.debug.verify import blame, default_tolerance, first_fault, samples, special_samples
from irc.formats.text import parse
from irc.passes import Manager, pipeline
from irc.passes.base import PASSES
from irc.rewrite import Rewriter


def fault(inputs, before, after):
    """How the second body departs from the first. Each computes %y."""
    original, result = (parse(f"func({inputs}) {{ {body}  return %y }}") for body in (before, after))
    return fault_between(original, result)


def fault_between(original, result):
    ordinary = samples(original)
    known = [*ordinary, *special_samples(original, ordinary)]
    found = first_fault(result, known, default_tolerance(original, result))
    return found and found[1]


MASK = "%c = Greater(%x, 0.0)  %m = Convert(%c, f32)"
WRONG = {
    "a guard at 0": ("%a = Abs(%x)  %e = Add(%a, 1e-12)  %y = Log(%e)", "%a = Abs(%x)  %y = Log(%a)"),
    "a guard at saturation": (
        "%t = Multiply(%x, 0.5)  %p = Sigmoid(%t)  %q = Subtract(1.0, %p)  %e = Add(%q, 1e-8)  %y = Log(%e)",
        "%t = Multiply(%x, 0.5)  %p = Sigmoid(%t)  %e = Subtract(1.0, %p)  %y = Log(%e)",
    ),
    "a guard at a constant, after a scale": (
        "%s = Multiply(%x, 4.0)  %d = Subtract(%s, 37.0)  %a = Abs(%d)  %e = Add(%a, 1e-9)  %y = Log(%e)",
        "%s = Multiply(%x, 4.0)  %d = Subtract(%s, 37.0)  %a = Abs(%d)  %y = Log(%a)",
    ),
    "a threshold": ("%y = Greater(%x, 0.37)", "%y = GreaterEqual(%x, 0.37)"),
    "a far limit": ("%y = Clamp(%x, -500.0, 500.0)", "%y = Identity(%x)"),
    "a quotient at 0": ("%y = Divide(%x, %x)", "%y = Power(%x, 0.0)"),
    "a small element beside large ones": (
        "%y = Multiply(%x, f32{1e6, 1, 1})",
        "%y = Multiply(%x, f32{1e6, 1, 1.1})",
    ),
    "the tail of a sigmoid": ("%y = Sigmoid(%x)", "%s = Sigmoid(%x)  %y = Add(%s, 1e-6)"),
    "a feature that never varies": (
        "%d = Subtract(%x, f32{0, 0, 100})  %s = Multiply(%d, f32{1, 1, 1e6})  %y = Add(%s, 0.3)",
        "%s = Multiply(%x, f32{1, 1, 1e6})  %y = Add(%s, f32{0.3, 0.3, -1e8})",
    ),
    "a count that is no longer whole": (
        f"{MASK}  %s = ReduceSum(%m, [1])  %y = Equal(%s, 3.0)",
        f"{MASK}  %t = Multiply(%m, 1.0000001)  %s = ReduceSum(%t, [1])  %y = Equal(%s, 3.0)",
    ),
    "an index away from any tie": ('%v, %y = TopK(%x, 1, mode="max")', '%v, %y = TopK(%x, 1, mode="min")'),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_fault_is_found(name):
    assert fault("%x: f32[n, 3]", *WRONG[name])


def test_an_input_of_one_element_meets_each_constant():
    before = "%e = Exp(%x)  %c = Less(%x, -7.25)  %y = Select(%c, %e, %x)"
    assert fault("%x: f32[]", before, before.replace("Less", "LessEqual"))


def test_an_integer_input_meets_its_constant():
    assert fault("%x: i64[n]", "%y = Greater(%x, 50256)", "%y = GreaterEqual(%x, 50256)")


THIRDS = "%a = Multiply(%x, 0.1)  %t = Multiply(%a, 0.7)", "%t = Multiply(%x, 0.07)"
FLAT = (
    "%s = Multiply(%x, 3e-7)  %a = Add(%s, 0.3)  %t = Add(%a, 0.4)",
    "%s = Multiply(%x, 3e-7)  %t = Add(%s, 0.7)",
)
BOXES = "%r = Reshape(%x, [1, -1, 4])  %u = Reshape(%t, [1, 4, -1])"
TIES = {
    "TopK": (FLAT, "%v, %y = TopK(%t, 20)"),
    "ArgMax": (FLAT, "%v, %y = TopK(%t, 1)"),
    "a rare label": (FLAT, "%v, %i = TopK(%t, 8)  %y = Equal(%i, 5)"),
    "a comparison": (FLAT, "%y = Greater(%t, 0.7)"),
    "a count": (FLAT, "%c = Greater(%t, 0.7)  %y = NonZero(%c)"),
    "NMS": (FLAT, f"{BOXES}  %y, %s2, %n = NonMaxSuppression(%r, %u, 9, 0.5, 0.7)"),
    "rounding": (THIRDS, "%m = Multiply(%t, 1e7)  %f = Floor(%m)  %y = FloorMod(%f, 2.0)"),
    "cancellation": (THIRDS, "%m = Multiply(%x, 0.07)  %y = Subtract(%t, %m)"),
}


@pytest.mark.parametrize("name", TIES)
def test_a_near_tie_raises_no_alarm(name):
    heads, tail = TIES[name]
    original, result = (parse(f"func(%x: f32[8, 64]) {{ {head}  {tail}  return %y }}") for head in heads)
    assert first_fault(result, samples(original), 0.0), "the two do differ"
    assert fault_between(original, result) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("%d = Subtract(%x, 0.3)  %y = Multiply(%d, 1.7)", "%s = Multiply(%x, 1.7)  %y = Add(%s, -0.510001)"),
        ("%e = Exp(%x)  %s = ReduceSum(%e, [1], true)  %y = Divide(%e, %s)", "%y = Softmax(%x, 1)"),
        ("%s = Softmax(%x, 1)  %y = Log(%s)", "%y = LogSoftmax(%x, 1)"),
    ],
)
def test_cancellation_overflow_and_underflow_in_the_original_raise_no_alarm(before, after):
    assert fault("%x: f32[n, 3]", before, after) is None


def looping(step):
    """Adds `step` to x until it is 3."""
    index, proceeds, x = (
        ops.Parameter(irc.i64, []),
        ops.Parameter(irc.boolean, []),
        ops.Parameter(irc.f32, []),
    )
    body = irc.Function([(later := x + step) < 3.0, later], [index, proceeds, x])
    start = ops.Parameter(irc.f32, [], name="x")
    return irc.Function({"y": ops.Loop(-1, True, [start], body, 1).output(0)}, [start])


def test_a_loop_that_no_longer_ends_is_a_fault():
    assert "was stopped" in fault_between(looping(1.0), looping(-1.0))


def test_a_special_value_does_not_become_a_huge_size():
    body = "%e = Multiply(%x, %x)  %c = Convert(%e, i64)  %s = Concat([%c, %c], 0)  %y = Broadcast(1.0, %s)"
    assert fault("%x: f32[1]", body, body) is None


def test_blame_and_reduction_settle_when_time_is_up():
    body = "%a = Identity(%x)  %b = Add(%a, 0.0)  %c = Identity(%b)  %y = Exp(%c)"
    text = f"func(%x: f32[3]) {{ {body}  return %y }}"
    original, [other, *_] = parse(text), samples(parse(text.replace("Exp", "Sin")))

    def transform(function, limit, announce):
        Manager(pipeline(), rewriter=Rewriter(limit=limit, on_rewrite=announce)).run(function)

    assert "one of the rewrites 1 to 3" in str(blame(original, transform, other, 1e-3, seconds=0))
    assert len(reduce(original, other.feed, lambda *_: True, seconds=0).ordered_ops()) == 7


@pytest.fixture
def verified(tmp_path, monkeypatch, capsys):
    """Runs irc-opt --verify on ONNX text, with or without a rule that drops the op `dropped`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    known = dict(PASSES)

    def run(graph, dropped=None, *flags):
        header = '<ir_version: 10, opset_import: ["" : 17, "acme" : 1]>'
        onnx.save(onnx.parser.parse_model(header + graph), "in.onnx")
        rule = f"@rule(match(ops.{dropped}, 'x'))\ndef careless(x):\n    return x"
        Path("plug.py").write_text(f"from irc import ops\nfrom irc.rewrite import match, rule\n{rule}")
        plugin = ["--plugin", "plug.py"] if dropped else []
        return opt.main(["in.onnx", "-o", "out.onnx", "--verify", *plugin, *flags]), capsys.readouterr().err

    yield run
    PASSES.clear()
    PASSES.update(known)


AROUND_OPAQUE = """g (float[n, 4] x, bool c) => (float[n, 4] y) {
  i = Identity(x)
  a = Abs(i)
  p = acme.Mystery(a)
  q = acme.Mystery(x)
  r = If(c) <then_branch = t () => (float[n, 4] u) { u = acme.Other(q) },
             else_branch = e () => (float[n, 4] v) { v = Neg(q) }>
  s = Sub(p, r)
  y = Sin(s)
}"""


def test_all_around_an_opaque_node_is_verified(verified):
    status, printed = verified(AROUND_OPAQUE)
    assert status == 0 and "verified on" in printed and "cannot run acme.Mystery, acme.Other" in printed


@pytest.mark.parametrize(("dropped", "where"), [("Abs", "input 0 of node"), ("Sin", "output y")])
def test_a_fault_before_or_after_an_opaque_node_is_blamed(verified, dropped, where):
    status, printed = verified(AROUND_OPAQUE, dropped, "--reduce", "small.irc")
    assert status == 1 and where in printed and "the rule careless" in printed
    assert irc.passes.manager.count_ops(irc.load("small.irc"))[dropped] == 1


def test_shapes_that_the_file_leaves_open_are_found(verified):
    graph = """g (int64[n, m] ids) => (float[n, m, 2] y)
    <float[5, 3] table = {1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 7, 6, 5, 4, 3}, float[3] shift = {1, -2, 3},
     uint8[7, 1] packed = {1, 2, 3, 4, 5, 6, 7}, float[7, 2] w = {1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 7, 6, 5, 4}> {
      e = acme.Embed(ids, table)  s = Add(e, shift)  a = Abs(s)
      p = acme.PackedProduct(a, packed)  y = MatMul(p, w)
    }"""
    assert verified(graph)[0] == 0
    status, printed = verified(graph, "Abs")
    assert status == 1 and "the rule careless" in printed


def test_strings_and_sequences_pass_by_opaque_nodes(verified):
    graph = "g (string[n] w, seq(float[2]) s) => (float[n] y) { e = acme.Embed(w, s)  y = Abs(e) }"
    assert verified(graph)[0] == 0
    assert verified(graph, "Abs")[0] == 1


def test_axes_with_one_name_are_also_tried_unequal(verified):
    graph = """g (float[side, side] x) => (int64[1] y) {
      h = Shape<end=1>(x)  w = Shape<start=1>(x)  y = Sub(h, w)
    }"""
    status, printed = verified(graph)
    assert status == 0 and "right only where they are equal" in printed
    assert "warning" not in verified(graph, None, "--independent-dims")[1]
    assert "warning" not in verified("g (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }")[1]


def test_a_given_tolerance_is_a_share_of_the_largest_magnitude():
    original, result = (
        parse(f"func(%x: f32[2]) {{ %y = Multiply(%x, f32{{1e6, {factor}}})  return %y }}")
        for factor in (1, 2)
    )
    feeds = [{"x": np.ones(2, np.float32)}]
    assert first_fault(result, samples(original, feeds), 1e-3)
    assert not first_fault(result, samples(original, feeds, by_element=False), 1e-3)


def test_sequences_are_fed_and_compared(verified):
    graph = """g (seq(float[2]) s, float[2] x) => (seq(float[2]) t) <int64 last = {-1}> {
        item = SequenceAt(s, last)  y = Sub(item, x)  z = Abs(y)  t = SequenceInsert(s, z) }"""
    assert verified(graph)[0] == 0
    assert verified(graph, "Abs")[0] == 1
