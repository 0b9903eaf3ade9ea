"""Lowers elementwise ops to terms. Activations that are not named here come apart into these."""

import math
from collections.abc import Callable
from typing import Any

from irc import ops
from irc.backends.cpu.lowering import extents
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, working_type
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import (
    Number,
    Op,
    Term,
)
from irc.core.element_type import ElementType, bf16, boolean, f16, f32, f64, i32, i64, u64
from irc.core.node import Node

Spelling = Callable[..., Term]
"""Takes the node and a term for each of its inputs."""

_NAMED: dict[type[Node], Op] = {
    ops.Add: Op.ADD, ops.Subtract: Op.SUBTRACT, ops.Multiply: Op.MULTIPLY,
    ops.Mod: Op.MOD, ops.FloorMod: Op.FLOOR_MOD,
    ops.Maximum: Op.MAXIMUM, ops.Minimum: Op.MINIMUM, ops.Negative: Op.NEGATIVE, ops.Abs: Op.ABS,
    ops.Equal: Op.EQUAL, ops.NotEqual: Op.NOT_EQUAL, ops.Less: Op.LESS, ops.LessEqual: Op.LESS_EQUAL,
    ops.Greater: Op.GREATER, ops.GreaterEqual: Op.GREATER_EQUAL,
    ops.LogicalAnd: Op.AND, ops.LogicalOr: Op.OR, ops.LogicalXor: Op.XOR, ops.LogicalNot: Op.NOT,
    ops.BitwiseAnd: Op.AND, ops.BitwiseOr: Op.OR, ops.BitwiseXor: Op.XOR, ops.BitwiseNot: Op.NOT,
    ops.Sqrt: Op.SQRT, ops.Exp: Op.EXP, ops.Log: Op.LOG, ops.Erf: Op.ERF, ops.Tanh: Op.TANH,
    ops.Sin: Op.SIN, ops.Cos: Op.COS, ops.Tan: Op.TAN,
    ops.Asin: Op.ASIN, ops.Acos: Op.ACOS, ops.Atan: Op.ATAN, ops.Sinh: Op.SINH, ops.Cosh: Op.COSH,
    ops.Asinh: Op.ASINH, ops.Acosh: Op.ACOSH, ops.Atanh: Op.ATANH,
}  # fmt: skip


def _named(node: Node, first: Term, *rest: Term) -> Term:
    return first.apply(_NAMED[type(node)], *rest)


def _whole(x: Term, op: Op) -> Term:
    return x.apply(op) if x.type.is_float else x


def _divide(node: ops.Divide, a: Term, b: Term) -> Term:
    return a.apply(Op.FLOOR_DIVIDE if node.pythondiv and not a.type.is_float else Op.DIVIDE, b)


def _power(node: ops.Power, base: Term, exponent: Term) -> Term:
    known = exponent.value if isinstance(exponent, Number) else math.nan
    if known in (1, 2, 3):
        return base if known == 1 else base * base if known == 2 else base * base * base
    if not base.type.is_float:
        raise Declined("an integer power")
    if known == 0.5:  # Unlike a square root, pow gives 0 for -0 and inf for -inf.
        return (base > -math.inf).where(base, -base).apply(Op.SQRT).apply(Op.ABS)
    return Number(1, base.type) / base if known == -1 else base.apply(Op.POW, exponent)


def _shift(node: Node, x: Term, count: Term) -> Term:
    """A count that is negative or past the width shifts everything out."""
    last = x.type.bitwidth - 1
    is_within = (count >= 0) & ~(count > last)
    shifted = x.apply(
        Op.SHIFT_LEFT if type(node) is ops.BitwiseLeftShift else Op.SHIFT_RIGHT, is_within.where(count, last)
    )
    keeps_sign = type(node) is ops.BitwiseRightShift and x.type.kind == "signed"
    return shifted if keeps_sign else is_within.where(shifted, 0)


def _reinterpret(node: ops.BitCast, x: Term) -> Term:
    old, new = node.data.element_type, node.destination_type
    if working_type(old) is not old or working_type(new) is not new:
        raise Declined("16-bit floats are held as f32")
    return x.to(new) if boolean in (old, new) else x.viewed_as(new)


def _sigmoid(node: Node, x: Term) -> Term:
    return x.apply(Op.SIGMOID) if x.type is f32 else Number(1, x.type) / ((-x).apply(Op.EXP) + 1)


def _sign(node: Node, x: Term) -> Term:
    return (x > 0).where(Number(1, x.type), (x < 0).where(Number(-1, x.type), x))


def _clamp(node: ops.Clamp, x: Term) -> Term:
    low, high = (node.min, node.max) if x.type.is_float else node.integer_limits()
    return x.clamped(low, high)


def _is_infinite(node: ops.IsInf, x: Term) -> Term:
    ends = [
        end for end, wanted in ((-math.inf, node.detect_negative), (math.inf, node.detect_positive)) if wanted
    ]
    found: Term = Number(0, boolean)
    for end in ends:
        found = found.apply(Op.OR, x.equals(end))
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
    return x.apply(Op.GELU)


def _hard_sigmoid(x: Term, slope: Term | float, offset: Term | float) -> Term:
    return x.apply(Op.FMA, slope, offset).clamped(0, 1)


_SPELLINGS: dict[type[Node], Spelling] = dict.fromkeys(_NAMED, _named) | {
    ops.Divide: _divide,
    ops.Power: _power,
    ops.BitwiseLeftShift: _shift,
    ops.BitwiseRightShift: _shift,
    ops.BitCast: _reinterpret,
    ops.Sigmoid: _sigmoid,
    ops.Sign: _sign,
    ops.Clamp: _clamp,
    ops.IsInf: _is_infinite,
    ops.Gelu: _gelu,
    ops.Relu: lambda node, x: x.apply(Op.AT_LEAST, 0),
    ops.Floor: lambda node, x: _whole(x, Op.FLOOR),
    ops.Ceiling: lambda node, x: _whole(x, Op.CEIL),
    ops.Round: lambda node, x: _whole(x, Op.ROUNDEVEN if node.mode == "half_to_even" else Op.ROUND),
    ops.IsNaN: lambda node, x: x.apply(Op.NOT_EQUAL, x),
    ops.IsFinite: lambda node, x: x.apply(Op.ABS) < math.inf,
    ops.Select: lambda node, condition, a, b: condition.where(a, b),
    ops.Convert: lambda node, x: converted(x, node.destination_type),
    ops.HardSigmoid: lambda node, x, slope, offset: _hard_sigmoid(x, slope, offset),
    ops.HSigmoid: lambda node, x: _hard_sigmoid(x, 1 / 6, 0.5),
    ops.HSwish: lambda node, x: x * _hard_sigmoid(x, 1 / 6, 0.5),
}


@lowers(*_SPELLINGS, lazy=True, derives_sizes=True)
def elementwise(lower: Lowerer, node: Any) -> Tensor:
    shape = lower.settled(
        node.output(), lambda: extents.broadcast([lower.tensor(v).shape for v in node.inputs])
    )
    term = _SPELLINGS[type(node)](node, *(lower.operand(source, shape) for source in node.inputs))
    return Tensor(shape, term.to(working_type(node.output().element_type)))
