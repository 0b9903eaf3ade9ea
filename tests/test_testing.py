"""The harness passes right rules and catches each kind of wrong one."""

import pytest

import irc
from irc import ops
from irc.rewrite import const, match, rule
from irc.testing import check, read_cases


@rule(match(ops.Negative, match(ops.Negative, "x")))
def double_negation(x):
    return x


@rule(match(ops.Subtract, "x", "y"))
def forgets_infinity(x, y):
    return ops.Broadcast(ops.Constant(0.0), ops.ShapeOf(x))


@rule(match(ops.Divide, "x", const("c")))
def hides_rounding(x, c):
    return x * (1 / c)


@rule(match(ops.Divide, "x", const("c")), changes_rounding=True)
def declares_rounding(x, c):
    return x * (1 / c)


@rule(match(ops.ReduceSum, "x", "axes"))
def forgets_empty(x):
    return ops.Gather(x, 0, 0)


TWICE = "func(%x: f32[n, 3]) { %a = Negative(%x)  %b = Negative(%a)  %c = Abs(%b)  return %c }"
THIRD = "func(%x: f32[64]) { %y = Divide(%x, 3.0)  return %y }"


def test_a_right_rule_passes():
    result = check(
        f"// CHECK: Abs.v{{{{\\d}}}}(%x) : f32[n, 3]\n// CHECK-NOT: Negative\n{TWICE}", double_negation
    )
    assert len(result.ordered_ops()) == 3
    check(f"// CHECK: Multiply\n{THIRD}", declares_rounding)


@pytest.mark.parametrize(
    ("text", "wrong", "message"),
    [
        ("func(%x: f32[n]) { %y = Subtract(%x, %x)  return %y }", forgets_infinity, "nan"),
        (THIRD, hides_rounding, "tolerance of 0"),
        (
            "func(%x: f32[0..1]) { %y = ReduceSum(%x, 0)  return %y }",
            forgets_empty,
            r"x\[0\] only the result",
        ),
        (f"// CHECK: Negative\n{TWICE}", double_negation, "is not there"),
        (f"// CHECK: return\n// CHECK: Abs\n{TWICE}", double_negation, "after the CHECK before"),
        (f"// CHECK-NOT: Abs\n{TWICE}", double_negation, "is there"),
        (f"// UNCHANGED\n{TWICE}", double_negation, "double_negation"),
    ],
)
def test_a_fault_is_caught(text, wrong, message):
    with pytest.raises(AssertionError, match=message):
        check(text, wrong)


def test_a_misspelt_directive_is_not_ignored():
    with pytest.raises(irc.IrcError, match="CHECK-NOT"):
        check(f"// CHECK-NO: Abs\n{TWICE}", double_negation)


def test_cases_keep_their_line_numbers(tmp_path):
    (tmp_path / "cases.irc").write_text("func @a() { return }\n// -----\nfunc @b() { oops }\n")
    cases = read_cases(tmp_path / "cases.irc")
    assert list(cases) == ["a", "b"]
    with pytest.raises(irc.IrcError, match="line 3, column 13"):
        check(cases["b"], double_negation)
