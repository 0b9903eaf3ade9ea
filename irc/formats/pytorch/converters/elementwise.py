"""Ops on each element by itself. Operands take the type that torch has promoted them to."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from irc import ops
from irc.core.element_type import ElementType, boolean, f32
from irc.core.output import Output
from irc.formats.pytorch.converters.registry import (
    Operand,
    Traced,
    computing_type,
    converter,
    number,
)
from irc.formats.pytorch.tensors import element_type
from irc.ops.idioms import (
    Made,
    cast,
    chosen,
    like,
    scalar,
    sizes,
)

_Step = Callable[..., Made]


def _log1p(x: Output) -> Made:
    """The quotient makes up for the rounding of 1 + x."""
    near = x + 1
    is_plain = ops.Equal(near, 1) | (x > 1)
    return ops.Select(ops.Equal(near, 1), x, ops.Log(near) * ops.Select(is_plain, 1, x / (near - 1)))


def _expm1(x: Output) -> Made:
    half = ops.Tanh(x / 2)
    return ops.Select(abs(x) < 0.5, half * 2 / (1 - half), ops.Exp(x) - 1)


def _truncated(x: Output) -> Made:
    return ops.Select(x < 0, ops.Ceiling(x), ops.Floor(x))


def _atan2(y: Output, x: Output) -> Made:
    """The angle in the first quadrant, mirrored by the signs. 1 / x tells the sign of a zero."""
    rise, run = abs(y), abs(x)
    slope = ops.Select(ops.Equal(rise, run), ops.Select(ops.Equal(run, 0), like(x, 0), 1), rise / run)
    angle = ops.Select((x < 0) | (1 / x < 0), math.pi - ops.Atan(slope), ops.Atan(slope))
    return ops.Select((y < 0) | (1 / y < 0), -angle, angle)


def _unless_nan(choose: _Step, /, a: Output, b: Output) -> Made:
    return ops.Select(ops.NotEqual(a, a), b, ops.Select(ops.NotEqual(b, b), a, choose(a, b)))


_PROMOTING: dict[str, _Step] = {
    "fmax": partial(_unless_nan, ops.Maximum), "fmin": partial(_unless_nan, ops.Minimum),
    "abs": ops.Abs, "acos": ops.Acos, "acosh": ops.Acosh, "asin": ops.Asin, "asinh": ops.Asinh,
    "atan": ops.Atan, "atan2": _atan2, "atanh": ops.Atanh, "ceil": ops.Ceiling, "cos": ops.Cos,
    "cosh": ops.Cosh, "erf": ops.Erf, "exp": ops.Exp, "exp2": lambda x: 2**x, "expm1": _expm1,
    "floor": ops.Floor, "fmod": ops.Mod, "hardsigmoid": ops.HSigmoid, "hardswish": ops.HSwish, "log": ops.Log,
    "log1p": _log1p, "log10": lambda x: ops.Log(x) / math.log(10), "log2": lambda x: ops.Log(x) / math.log(2),
    "maximum": ops.Maximum, "minimum": ops.Minimum, "mish": ops.Mish, "mul": ops.Multiply,
    "neg": ops.Negative, "pow": ops.Power, "reciprocal": lambda x: 1 / x, "relu": ops.Relu,
    "remainder": ops.FloorMod, "round.default": ops.Round, "rsqrt": lambda x: 1 / ops.Sqrt(x),
    "sigmoid": ops.Sigmoid, "sign": lambda x: ops.Select(ops.Equal(x, x), ops.Sign(x), 0), "silu": ops.Swish,
    "sin": ops.Sin, "sinh": ops.Sinh, "sqrt": ops.Sqrt, "tan": ops.Tan, "tanh": ops.Tanh, "trunc": _truncated,
}  # fmt: skip
_COMPARING: dict[str, _Step] = {
    "eq": ops.Equal, "ne": ops.NotEqual, "lt": ops.Less, "le": ops.LessEqual, "gt": ops.Greater,
    "ge": ops.GreaterEqual,
}  # fmt: skip
_BITWISE: dict[str, _Step] = {
    "and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert,
}  # fmt: skip


def _promoting(step: _Step, /, *operands: Operand, kind: ElementType) -> Made:
    return step(*(number(operand, kind) for operand in operands))


def _comparing(step: _Step, /, a: Operand, b: Operand, *, traced: Traced) -> Made:
    kind = element_type(torch.result_type(*traced.arguments))
    return step(*(cast(number(operand, kind), computing_type(kind)) for operand in (a, b)))


def _bitwise(step: _Step, /, *operands: Operand, traced: Traced) -> Made:
    return step(*(number(operand, traced.kind) for operand in operands))


for _name, _step in _PROMOTING.items():
    converter(_name)(partial(_promoting, _step))
for _name, _step in _COMPARING.items():
    converter(_name)(partial(_comparing, _step))
for _name, _step in _BITWISE.items():
    converter(f"bitwise_{_name}", f"logical_{_name}")(partial(_bitwise, _step))


def scaled(value: Operand, factor: Operand, kind: ElementType) -> Output:
    return number(value, kind) if factor == 1 else number(value, kind) * number(factor, kind)


@converter("add")
def add(a: Operand, b: Operand, factor: Operand = 1, *, alpha: Operand = 1, kind: ElementType) -> Made:
    """The overload for numbers has `alpha` by position."""
    return number(a, kind) + scaled(b, alpha if factor == 1 else factor, kind)


@converter("sub")
def subtract(a: Operand, b: Operand, factor: Operand = 1, *, alpha: Operand = 1, kind: ElementType) -> Made:
    return number(a, kind) - scaled(b, alpha if factor == 1 else factor, kind)


@converter("div", "true_divide")
def divide(a: Operand, b: Operand, *, rounding_mode: str | None = None, kind: ElementType) -> Made:
    a, b = number(a, kind), number(b, kind)
    if not kind.is_float:
        return ops.Divide(a, b, pythondiv=rounding_mode == "floor")
    if rounding_mode == "floor":  # Floor(a / b) is too large where the division rounds up to an integer.
        return ops.Select(ops.Equal(b, 0), a / b, ops.Round((a - a % b) / b))
    return a / b if rounding_mode is None else _truncated(a / b)


@converter("round.decimals")
def round_to(x: Output, *, decimals: int, kind: ElementType) -> Made:
    x, unit = number(x, kind), 10.0 ** abs(decimals)
    return ops.Round(x / unit) * unit if decimals < 0 else ops.Round(x * unit) / unit


@converter("isnan")
def is_nan(x: Output) -> Made:
    return ops.IsNaN(x) if x.element_type.is_float else ops.NotEqual(x, x)


@converter("isinf")
def is_infinite(x: Output) -> Made:
    return ops.IsInf(x) if x.element_type.is_float else ops.NotEqual(x, x)


@converter("where.self")
def where(condition: Output, a: Operand, b: Operand, *, traced: Traced) -> Made:
    return ops.Select(cast(condition, boolean), number(a, traced.kind), number(b, traced.kind))


@converter("clamp", "hardtanh")
def clamp(x: Output, low: Operand | None, high: Operand | None, *, kind: ElementType) -> Made:
    result: Made = number(x, kind)
    if isinstance(low, int | float) and isinstance(high, int | float) and low <= high and kind.is_float:
        return ops.Clamp(result, low, high)
    result = result if low is None else ops.Maximum(result, number(low, kind))
    return result if high is None else ops.Minimum(result, number(high, kind))


@converter("leaky_relu")
def leaky_relu(x: Output, slope: Operand, *, kind: ElementType) -> Made:
    return ops.PRelu(number(x, kind), number(slope, kind))


@converter("gelu")
def gelu(x: Output, *, approximate: str = "none") -> Made:
    return ops.Gelu(x, chosen("approximate", approximate, {"none": "erf", "tanh": "tanh"}))


@converter("elu")
def elu(x: Output, alpha: float, scale: float, input_scale: float, *, kind: ElementType) -> Made:
    if input_scale == 1:
        return scaled(ops.Elu(x, alpha).output(), scale, kind)
    return ops.Select(x > 0, number(x, kind), _expm1(scaled(x, input_scale, kind)) * alpha) * scale


@converter("softplus")
def softplus(x: Output, beta: float, threshold: float, *, kind: ElementType) -> Made:
    """From 20 on, the function itself rounds to its argument in f32."""
    steep = scaled(x, beta, kind)
    smooth = scaled(ops.SoftPlus(steep).output(), 1 / beta, kind)
    return (
        smooth if threshold >= 20 and kind is f32 else ops.Select(steep > threshold, number(x, kind), smooth)
    )


@converter("_to_copy", "alias", "clone", "detach", "lift_fresh_copy", "_local_scalar_dense")
@converter("prims::convert_element_type")
def same_elements(x: Output, *_dtype: Any, traced: Traced) -> Made:
    return x if isinstance(traced.result, torch.Tensor) else scalar(x)


@converter("copy")
def copy(target: Output, source: Output, _non_blocking: bool) -> Made:
    return (
        source if source.partial_shape.same_as(target.partial_shape) else ops.Broadcast(source, sizes(target))
    )
