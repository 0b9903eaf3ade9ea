"""Elementwise ops."""

import math

import numpy as np

from irc import ops
from irc.core import element_type as et
from irc.core.errors import UnsupportedError
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.onnx import versions
from irc.formats.onnx.emitters.common import (
    absorbable,
    computed,
    is_f32,
    scalar,
    single_value,
    working_type,
)
from irc.formats.onnx.types import DATA_TYPES
from irc.formats.onnx.writer.builder import Builder, Emitted, Operand, emitter
from irc.formats.onnx.writer.draft import Slot

_SAME_NAME = (
    ops.Abs, ops.Sign, ops.Relu, ops.Floor, ops.Round, ops.Sqrt, ops.Exp, ops.Log, ops.Erf, ops.Sigmoid,
    ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan, ops.Sinh, ops.Cosh, ops.Tanh, ops.Asinh,
    ops.Acosh, ops.Atanh, ops.IsNaN, ops.Add, ops.Equal, ops.Less, ops.Greater, ops.BitwiseNot,
    ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor,
)  # fmt: skip
_OP_TYPES: dict[type[Node], str] = {kind: kind.type_info.name for kind in _SAME_NAME} | {
    ops.Negative: "Neg", ops.Ceiling: "Ceil", ops.Subtract: "Sub", ops.Multiply: "Mul", ops.Divide: "Div",
    ops.Power: "Pow", ops.LessEqual: "LessOrEqual",
    ops.GreaterEqual: "GreaterOrEqual", ops.LogicalAnd: "And", ops.LogicalOr: "Or", ops.LogicalXor: "Xor",
}  # fmt: skip
_LONGEST_VARIADIC = 64  # Each step copies the inputs so far.
_FLOAT8 = (et.f8e4m3, et.f8e4m3fnuz, et.f8e5m2, et.f8e5m2fnuz, et.f8e8m0)


@emitter(*_OP_TYPES)
def direct(g: Builder, node: Node) -> Emitted:
    return computed(g, _OP_TYPES[type(node)], node.inputs, node.output())


@emitter(ops.Identity)
def identity(g: Builder, node: ops.Identity) -> Emitted:
    return node.data


@emitter(ops.Convert)
def convert(g: Builder, node: ops.Convert) -> Emitted:
    kind = node.destination_type
    if kind is node.data.element_type:
        return node.data
    return g.op("Cast", node.data, to=DATA_TYPES[kind], saturate=0 if kind in _FLOAT8 else None)


@emitter(ops.BitCast)
def bit_cast(g: Builder, node: ops.BitCast) -> Emitted:
    return g.op("BitCast", node.data, to=DATA_TYPES[node.destination_type])


# Rounding and limits.


@emitter(ops.Round)
def round_away_from_zero(g: Builder, node: ops.Round) -> Emitted:
    if node.mode == "half_to_even":
        return None
    x, even = node.data, ops.Round(node.data)
    return ops.Select(ops.Equal(abs(x - even), 0.5), x + ops.Sign(x) * 0.5, even)


@emitter(ops.Floor, ops.Ceiling, ops.Round)
def already_whole(g: Builder, node: Node) -> Emitted:
    return node.inputs[0] if node.output().element_type.is_integer else None


@emitter(ops.Relu)
def integer_relu(g: Builder, node: ops.Relu) -> Emitted:
    kind = node.data.element_type
    if kind.kind == "unsigned":
        return node.data
    return ops.Maximum(node.data, 0) if kind.is_integer and (g.opset < 14 or kind is et.i64) else None


@emitter(ops.Clamp)
def clamp(g: Builder, node: ops.Clamp) -> Emitted:
    x, kind = node.data, node.data.element_type
    limits = node.integer_limits() if kind.is_integer else (node.min, node.max)
    low, high = (np.array(end, kind.dtype) if kind.is_integer else scalar(end, x) for end in limits)
    if g.opset >= (12 if kind.is_integer else 11):
        return computed(g, "Clip", [x, ops.Constant(low).output(), ops.Constant(high).output()], x)
    if kind.is_float and is_f32(float(low)) and is_f32(float(high)):
        return g.op("Clip", x, min=float(low), max=float(high))
    return ops.Minimum(ops.Maximum(x, low), high)


@emitter(ops.Maximum, ops.Minimum)
def extremum(g: Builder, node: ops.Maximum | ops.Minimum) -> Emitted:
    op_type, kind = node.type_info.name[:3], node.output().element_type
    if g.opset < 8 and not node.a.partial_shape.same_as(node.b.partial_shape):
        raise UnsupportedError(f"{op_type} broadcasts only from opset 8")
    if not versions.takes(op_type, kind, g.opset) and g.opset >= 9:
        a_wins = node.a > node.b if isinstance(node, ops.Maximum) else node.a < node.b
        return ops.Select(a_wins, node.a, node.b)
    above = g.slot(node.a).producer
    is_open = above is not None and above.op_type == op_type and len(above.inputs) < _LONGEST_VARIADIC
    if above and is_open and absorbable(node.a, type(node)) is not None:
        return g.op(op_type, *above.inputs, node.b)
    return computed(g, op_type, node.inputs, node.output())


@emitter(ops.Minimum)
def clip(g: Builder, node: ops.Minimum) -> Emitted:
    """Clip does not pass on a limit that is NaN, so limits are constant or come from a Clip."""
    raised = absorbable(node.a, ops.Maximum)
    if raised is None or raised.b.rank != 0 or node.b.rank != 0:
        return None
    limits = raised.b.constant, node.b.constant
    is_safe = all(limit is not None and limit == limit for limit in limits) or _is_part(g, node.a)
    if not is_safe or g.opset < (12 if node.a.element_type.is_integer else 11):
        return None
    return computed(g, "Clip", [raised.a, raised.b, node.b], node.output())


def _is_part(g: Builder, value: Output) -> bool:
    """Is it a step within one of the source's ops? Those alone have no name."""
    return not g.target.is_foreign and value.node.function is not None and not value.names


# Arithmetic.


@emitter(ops.Add)
def variadic_sum(g: Builder, node: ops.Add) -> Emitted:
    """Only where the source had one, since runtimes' fusions look for Add."""
    first, above = absorbable(node.a, ops.Add), g.slot(node.a).producer
    if first is None or not (above and above.op_type in ("Add", "Sum") and _is_part(g, node.a)):
        return None
    fits = g.opset >= 8 or all(v.partial_shape.same_as(node.b.partial_shape) for v in first.inputs)
    if fits and node.a.element_type.is_float and len(above.inputs) < _LONGEST_VARIADIC:
        return g.op("Sum", *above.inputs, node.b)
    return None


@emitter(ops.Add)
def residual_sum(g: Builder, node: ops.Add) -> Emitted:
    """A residual before a normalization is a Sum, which also takes in a bias.

    Once dynamic shapes are proved equal, onnxruntime would fuse an Add there into a
    SkipLayerNormalization, which on CPUs takes four times as long as the ops that it replaces.
    """
    total = node.output()
    is_normalized = [type(user) for user in node.users] == [ops.LayerNormalization]
    if not is_normalized or total.rank != 3 or total.partial_shape.is_static or g.opset < 8:
        return None
    for inner, other in ((node.a, node.b), (node.b, node.a)):
        above = g.slot(inner).producer
        if above and above.op_type == "Add" and absorbable(inner, ops.Add) is not None:
            return g.op("Sum", *above.inputs, other)
    return g.op("Sum", *node.inputs) if node.a.partial_shape == node.b.partial_shape else None


@emitter(ops.Negative)
def unsigned_negative(g: Builder, node: ops.Negative) -> Emitted:
    return 0 - node.data if node.data.element_type.kind == "unsigned" else None


@emitter(ops.Divide)
def divide(g: Builder, node: ops.Divide) -> Emitted:
    """ONNX divides integers toward zero."""
    a, b, kind = node.a, node.b, node.output().element_type
    if not kind.is_integer:
        return g.op("Reciprocal", b) if single_value(a, b) == 1 else None
    dividend, divisor = a.bounds(), b.bounds()
    if not node.pythondiv or (dividend.min >= 0 and divisor.min >= 0):
        return None
    ends = (dividend.min, dividend.max, divisor.min, divisor.max)
    if all(abs(end) == math.inf or abs(end) <= kind.range[1] // 2 for end in ends):
        return ops.Divide(a - a % b, b, pythondiv=False)
    quotient = ops.Divide(a, b, pythondiv=False)
    return ops.Select(ops.Equal(a - quotient * b, a % b), quotient, quotient - 1)


@emitter(ops.Mod)
def truncating_mod(g: Builder, node: ops.Mod) -> Emitted:
    if g.opset < 10 and node.output().element_type.is_integer:
        return node.a - ops.Divide(node.a, node.b, pythondiv=False) * node.b
    return g.op("Mod", node.a, node.b, fmod=1)


@emitter(ops.FloorMod)
def flooring_mod(g: Builder, node: ops.FloorMod) -> Emitted:
    if g.opset >= (28 if node.output().element_type.is_float else 10):
        return g.op("Mod", node.a, node.b)
    rest = ops.Mod(node.a, node.b)
    return ops.Select(rest * ops.Sign(node.b) < 0, rest + node.b, rest)


@emitter(ops.BitwiseLeftShift, ops.BitwiseRightShift)
def shift(g: Builder, node: ops.BitwiseLeftShift | ops.BitwiseRightShift) -> Emitted:
    is_left, kind = isinstance(node, ops.BitwiseLeftShift), node.output().element_type
    if kind.kind == "unsigned" or g.opset >= 28:
        return g.op("BitShift", node.a, node.b, direction="LEFT" if is_left else "RIGHT")
    if is_left:
        bits = g.op("BitShift", g.cast(node.a, et.u64), g.cast(node.b, et.u64), direction="LEFT")
        return g.cast(bits, kind)
    # The complement of a negative number is not negative, and shifts to the complement of the result.
    is_negative = node.a < 0
    magnitude = ops.Convert(ops.Select(is_negative, -1 - node.a, node.a), et.u64)
    shifted = ops.Convert(ops.BitwiseRightShift(magnitude, ops.Convert(node.b, et.u64)), kind)
    return ops.Select(is_negative, -1 - shifted, shifted)


# Comparisons and logic.


def _negated(g: Builder, value: Operand) -> Slot:
    above = g.slot(value).producer
    return (above and above.op_type == "Not" and above.inputs[0]) or g.op("Not", value)


@emitter(ops.LogicalNot)
def logical_not(g: Builder, node: ops.LogicalNot) -> Emitted:
    return _negated(g, node.data)


@emitter(ops.BitwiseNot, ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor)
def on_booleans(g: Builder, node: Node) -> Emitted:
    is_boolean = node.output().element_type is et.boolean
    return g.op(node.type_info.name.removeprefix("Bitwise"), *node.inputs) if is_boolean else None


@emitter(ops.NotEqual)
def not_equal(g: Builder, node: ops.NotEqual) -> Emitted:
    is_boolean = node.a.element_type is et.boolean
    return g.op("Xor", node.a, node.b) if is_boolean else _negated(g, ops.Equal(node.a, node.b))


@emitter(ops.Equal)
def early_float_equal(g: Builder, node: ops.Equal) -> Emitted:
    if g.opset >= 11 or not node.a.element_type.is_float:
        return None
    return ~((node.a < node.b) | (node.a > node.b) | ops.IsNaN(node.a) | ops.IsNaN(node.b))


@emitter(ops.LessEqual, ops.GreaterEqual)
def early_or_equal(g: Builder, node: ops.LessEqual | ops.GreaterEqual) -> Emitted:
    if g.opset >= 12:
        return None
    low, high = (node.a, node.b) if isinstance(node, ops.LessEqual) else (node.b, node.a)
    return (low < high) | ops.Equal(low, high) if low.element_type.is_float else ~(low > high)


@emitter(ops.IsInf)
def is_inf(g: Builder, node: ops.IsInf) -> Emitted:
    is_taken = g.opset >= 20 or node.data.element_type.bitwidth >= 32
    signs = {name: 0 for name in ("detect_negative", "detect_positive") if not getattr(node, name)}
    return g.op("IsInf", node.data if is_taken else g.cast(node.data, et.f32), **signs)


@emitter(ops.IsFinite)
def is_finite(g: Builder, node: ops.IsFinite) -> Emitted:
    return abs(node.data) < math.inf


@emitter(ops.Select)
def select(g: Builder, node: ops.Select) -> Emitted:
    kind = working_type(g, "Where", node.a, node.b)
    if kind is node.a.element_type:
        return g.op("Where", *node.inputs)
    wide = g.op("Where", node.condition, g.cast(node.a, kind), g.cast(node.b, kind))
    return g.cast(wide, node.a.element_type)
