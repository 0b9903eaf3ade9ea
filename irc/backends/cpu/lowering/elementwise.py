"""Lowers elementwise ops to terms. Activations that are not named here come apart into these."""

import math
from collections.abc import Callable
from typing import Any

from irc import ops
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, working_type
from irc.backends.cpu.tensor import Tensor
from irc.backends.cpu.terms import Term, number
from irc.core.element_type import ElementType, bf16, boolean, f16, f32, f64, i32, i64, u64
from irc.core.node import Node

Formula = Callable[..., Term]
"""Takes the node and a term for each of its inputs."""

_NAMED: dict[type[Node], str] = {
    ops.Add: "add", ops.Subtract: "subtract", ops.Multiply: "multiply",
    ops.Mod: "mod", ops.FloorMod: "floor_mod",
    ops.Maximum: "maximum", ops.Minimum: "minimum", ops.Negative: "negative", ops.Abs: "abs",
    ops.Equal: "equal", ops.NotEqual: "not_equal", ops.Less: "less", ops.LessEqual: "less_equal",
    ops.Greater: "greater", ops.GreaterEqual: "greater_equal",
    ops.LogicalAnd: "and", ops.LogicalOr: "or", ops.LogicalXor: "xor", ops.LogicalNot: "not",
    ops.BitwiseAnd: "and", ops.BitwiseOr: "or", ops.BitwiseXor: "xor", ops.BitwiseNot: "not",
    ops.Sqrt: "sqrt", ops.Exp: "exp", ops.Log: "log", ops.Erf: "erf", ops.Tanh: "tanh",
    ops.Sin: "sin", ops.Cos: "cos", ops.Tan: "tan", ops.Asin: "asin", ops.Acos: "acos", ops.Atan: "atan",
    ops.Sinh: "sinh", ops.Cosh: "cosh", ops.Asinh: "asinh", ops.Acosh: "acosh", ops.Atanh: "atanh",
}  # fmt: skip


def _named(node: Node, first: Term, *rest: Term) -> Term:
    return first.apply(_NAMED[type(node)], *rest)


def _whole(x: Term, op: str) -> Term:
    return x.apply(op) if x.type.is_float else x


def _divide(node: ops.Divide, a: Term, b: Term) -> Term:
    return a.apply("floor_divide" if node.pythondiv and not a.type.is_float else "divide", b)


def _power(node: ops.Power, base: Term, exponent: Term) -> Term:
    known = float(exponent.detail) if exponent.op == "number" else math.nan
    if known in (1, 2, 3):
        return base if known == 1 else base * base if known == 2 else base * base * base
    if not base.type.is_float:
        raise Declined("an integer power")
    if known == 0.5:  # Unlike a square root, pow gives 0 for -0 and inf for -inf.
        return (base > -math.inf).where(base, -base).apply("sqrt").apply("abs")
    return number(1, base.type) / base if known == -1 else base.apply("pow", exponent)


def _sigmoid(node: Node, x: Term) -> Term:
    return x.apply("sigmoid") if x.type is f32 else number(1, x.type) / ((-x).apply("exp") + 1)


def _sign(node: Node, x: Term) -> Term:
    return (x > 0).where(number(1, x.type), (x < 0).where(number(-1, x.type), x))


def _clamp(node: ops.Clamp, x: Term) -> Term:
    low, high = (node.min, node.max) if x.type.is_float else node.integer_limits()
    return x.apply("at_least", low).apply("at_most", high)


def _is_infinite(node: ops.IsInf, x: Term) -> Term:
    ends = [
        end for end, wanted in ((-math.inf, node.detect_negative), (math.inf, node.detect_positive)) if wanted
    ]
    found = number(0, boolean)
    for end in ends:
        found = found.apply("or", x.apply("equal", end))
    return found


def converted(x: Term, type: ElementType) -> Term:
    """Convert, in the working type of the result."""
    if type is f16 or type is bf16:
        if x.type is f64:
            raise Declined("rounding f64 to 16 bits")
        return x.to(f32).to(type).to(f32)
    if x.type.is_float and type.is_integer and type is not u64:
        x = x.to(i32 if type.bitwidth < 32 else i64)  # So that what does not fit wraps around.
    return x.to(type)


def _gelu(node: ops.Gelu, x: Term) -> Term:
    if node.approximation_mode != "erf" or x.type is not f32:
        raise Declined("it comes apart")
    return x.apply("gelu")


def _hard_sigmoid(x: Term, slope: Term | float, offset: Term | float) -> Term:
    return x.apply("fma", slope, offset).apply("at_least", 0).apply("at_most", 1)


_FORMULAS: dict[type[Node], Formula] = dict.fromkeys(_NAMED, _named) | {
    ops.Divide: _divide,
    ops.Power: _power,
    ops.Sigmoid: _sigmoid,
    ops.Sign: _sign,
    ops.Clamp: _clamp,
    ops.IsInf: _is_infinite,
    ops.Gelu: _gelu,
    ops.Relu: lambda node, x: x.apply("at_least", 0),
    ops.Floor: lambda node, x: _whole(x, "floor"),
    ops.Ceiling: lambda node, x: _whole(x, "ceil"),
    ops.Round: lambda node, x: _whole(x, "roundeven" if node.mode == "half_to_even" else "round"),
    ops.IsNaN: lambda node, x: x.apply("not_equal", x),
    ops.IsFinite: lambda node, x: x.apply("abs") < math.inf,
    ops.Select: lambda node, condition, a, b: condition.where(a, b),
    ops.Convert: lambda node, x: converted(x, node.destination_type),
    ops.HardSigmoid: lambda node, x, slope, offset: _hard_sigmoid(x, slope, offset),
    ops.HSigmoid: lambda node, x: _hard_sigmoid(x, 1 / 6, 0.5),
    ops.HSwish: lambda node, x: x * _hard_sigmoid(x, 1 / 6, 0.5),
}


@lowers(*_FORMULAS, lazy=True)
def elementwise(lower: Lowerer, node: Any) -> Tensor:
    shape = lower.shape(node.output())
    term = _FORMULAS[type(node)](node, *(lower.operand(source, shape) for source in node.inputs))
    return Tensor(shape, term.to(working_type(node.output().element_type)))
