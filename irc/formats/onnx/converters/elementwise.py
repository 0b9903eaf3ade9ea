"""Arithmetic, logic, activations and casts."""

import functools
import math
from collections.abc import Callable

import numpy as np

from irc import ops
from irc.core import element_type as et
from irc.core.errors import UnsupportedError, ValidationError
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.onnx.converters.generators import uniform
from irc.formats.onnx.converters.registry import Wanted, Whole, converter
from irc.formats.onnx.types import element_type
from irc.ops.idioms import (
    Made,
    cast,
    chosen,
    fixed,
    in_wide_floats,
    like,
    scalar,
    type_of,
    wide,
)

_UNARY: dict[str, Callable[[Output], Node]] = {
    "Abs": ops.Abs, "Acos": ops.Acos, "Acosh": ops.Acosh, "Asin": ops.Asin, "Asinh": ops.Asinh,
    "Atan": ops.Atan, "Atanh": ops.Atanh, "BitwiseNot": ops.BitwiseNot, "Ceil": ops.Ceiling,
    "Cos": ops.Cos, "Cosh": ops.Cosh, "Exp": ops.Exp, "Floor": ops.Floor, "HardSwish": ops.HSwish,
    "Identity": ops.Identity, "IsNaN": ops.IsNaN, "Log": ops.Log, "Mish": ops.Mish, "Neg": ops.Negative,
    "Not": ops.LogicalNot, "Relu": ops.Relu, "Round": ops.Round, "Sigmoid": ops.Sigmoid, "Sign": ops.Sign,
    "Sin": ops.Sin, "Sinh": ops.Sinh, "Softplus": ops.SoftPlus, "Softsign": ops.SoftSign, "Sqrt": ops.Sqrt,
    "Tan": ops.Tan, "Tanh": ops.Tanh,
}  # fmt: skip
_BINARY: dict[str, Callable[[Output, Output], Node]] = {
    "Add": ops.Add, "And": ops.LogicalAnd, "BitwiseAnd": ops.BitwiseAnd, "BitwiseOr": ops.BitwiseOr,
    "BitwiseXor": ops.BitwiseXor, "Div": functools.partial(ops.Divide, pythondiv=False), "Equal": ops.Equal,
    "Greater": ops.Greater, "GreaterOrEqual": ops.GreaterEqual, "Less": ops.Less,
    "LessOrEqual": ops.LessEqual, "MatMul": ops.MatMul, "Mul": ops.Multiply, "Or": ops.LogicalOr,
    "Sub": ops.Subtract, "Xor": ops.LogicalXor,
}  # fmt: skip
_VARIADIC: dict[str, Callable[[Made, Made], Made]] = {"Max": ops.Maximum, "Min": ops.Minimum, "Sum": ops.Add}
_SATURATING = (et.f8e4m3, et.f8e4m3fnuz, et.f8e5m2, et.f8e5m2fnuz)


def _unary(op: Callable[[Output], Node]) -> Callable[..., Node]:
    return lambda x: op(x)


def _binary(op: Callable[[Output, Output], Node]) -> Callable[..., Node]:
    return lambda a, b: op(a, b)


def _variadic(op: Callable[[Made, Made], Made]) -> Callable[..., Made]:
    return lambda first, *rest: functools.reduce(op, rest, first)


for _name, _one in _UNARY.items():
    converter(_name)(_unary(_one))
for _name, _two in _BINARY.items():
    converter(_name)(_binary(_two))
for _name, _many in _VARIADIC.items():
    converter(_name, in_parts=True)(_variadic(_many))


@converter("Mean")
@in_wide_floats
def mean(first: Output, *rest: Output) -> Made:
    return sum(rest, first) / (1 + len(rest))


@converter("Mod")
def mod(a: Output, b: Output, *, fmod: int = 0) -> Made:
    return ops.Mod(a, b) if fmod else ops.FloorMod(a, b)


@converter("BitShift")
def bit_shift(x: Output, amount: Output, *, direction: str) -> Made:
    shifts = {"LEFT": ops.BitwiseLeftShift, "RIGHT": ops.BitwiseRightShift}
    return chosen("direction", direction, shifts)(x, amount)


@converter("Pow")
def power(base: Output, exponent: Output) -> Made:
    kind, known = base.element_type, fixed(exponent)
    if kind.merge(exponent.element_type):
        return ops.Power(base, exponent)
    if known is not None and np.array_equal(known.astype(kind.dtype).astype(known.dtype), known):
        return ops.Power(base, like(base, known))
    if kind.is_integer and exponent.element_type.is_integer:
        return ops.Power(base, cast(exponent, kind))
    # Past 2 ** 24, f32 makes every integer even, which would lose the sign of the power.
    widest_exponent = 32 if exponent.element_type.is_float else 16
    is_narrow = kind.is_float and kind.bitwidth <= 32 and exponent.element_type.bitwidth <= widest_exponent
    common = et.f32 if is_narrow else et.f64
    return cast(ops.Power(cast(base, common), cast(exponent, common)), kind)


@converter("Reciprocal")
def reciprocal(x: Output) -> Made:
    return ops.Divide(like(x, 1), x)


@converter("Erf")
def erf(x: Output) -> Made:
    return cast(ops.Erf(cast(x, et.f32)), x.element_type) if x.element_type.is_integer else ops.Erf(x)


@converter("Log1p")
@in_wide_floats
def log1p(x: Output) -> Made:
    """Kahan's form: the second factor makes up for the rounding of the sum."""
    total = x + 1
    corrected = ops.Select(ops.Equal(total, 1), x, ops.Log(total) * (x / (total - 1)))
    return ops.Select(x < 1, corrected, ops.Log(total))


@converter("Expm1")
@in_wide_floats
def expm1(x: Output) -> Made:
    """Near 0, `tanh(x / 2) * (exp(x) + 1)` has none of the difference's cancellation."""
    grown = ops.Exp(x)
    return ops.Select(abs(x) < 1, ops.Tanh(x * 0.5) * (grown + 1), grown - 1)


@converter("IsInf")
def is_inf(x: Output, *, detect_negative: int = 1, detect_positive: int = 1) -> Made:
    return ops.IsInf(x, detect_negative=bool(detect_negative), detect_positive=bool(detect_positive))


@converter("Where")
def where(condition: Output, a: Output, b: Output) -> Made:
    return ops.Select(condition, a, b)


@converter("Clip", in_parts=True)
def clip_by_attributes(
    x: Output, *, min: float = -3.4028234663852886e38, max: float = 3.4028234663852886e38
) -> Made:
    return ops.Clamp(x, min, max) if min <= max else clip(x, like(x, min), like(x, max))


@converter("Clip", since=11, in_parts=True)
def clip(x: Output, low: Output | None = None, high: Output | None = None) -> Made:
    widest = _largest(x.element_type)
    start, stop = _limit(low, -widest), _limit(high, widest)
    if start <= stop:
        return ops.Clamp(x, start, stop)
    if x.element_type.is_float:
        low, high = like(x, -widest) if low is None else low, like(x, widest) if high is None else high
    raised = x if low is None else ops.Maximum(x, _within_rank(low, x))
    return raised if high is None else ops.Minimum(raised, _within_rank(high, x))


def _within_rank(limit: Output, x: Output) -> Output:
    """A limit that is a list of one must not give `x` an axis."""
    return limit if limit.rank is not None and limit.rank <= (x.rank or 0) else scalar(limit)


def _largest(kind: et.ElementType) -> float:
    """The greatest finite value of a float type."""
    if kind in (et.f16, et.f32, et.f64):
        return float(np.finfo(kind.dtype).max)
    if not kind.is_float:
        return math.inf
    import ml_dtypes

    return float(ml_dtypes.finfo(kind.dtype).max)  # type: ignore[no-untyped-call, unused-ignore]


def _limit(value: Output | None, default: float) -> float:
    """The limit as Clamp's attribute; NaN where a float cannot hold it."""
    if value is None:
        return default
    known = fixed(value)
    return float(known.item()) if known is not None and float(known.item()) == known.item() else math.nan


@converter("Dropout", since=7)
def dropout_by_attribute(x: Output, *, ratio: float = 0.5, outputs: Wanted) -> list[Made]:
    """Before opset 10 the mask has the type of the data."""
    return [ops.Identity(x), *[ops.Broadcast(like(x, 1), ops.ShapeOf(x)) for _ in outputs[1:]]]


@converter("Dropout", since=10)
def dropout(
    x: Output,
    share: Output | None = None,
    training_mode: Output | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
    outputs: Wanted,
) -> list[Made]:
    is_training = np.False_ if training_mode is None else fixed(training_mode)
    if training_mode is None or (is_training is not None and not is_training):
        return [ops.Identity(x), *[ops.Broadcast(True, ops.ShapeOf(x)) for _ in outputs[1:]]]
    dropped = ops.Select(training_mode, ratio if share is None else cast(share, et.f32), np.float32(0))
    mask = uniform(ops.ShapeOf(x), et.f32, 0.0, 1.0, seed) >= dropped
    return [x * cast(cast(mask, et.f32) / (1 - dropped), type_of(x)), mask]


@converter("LeakyRelu")
def leaky_relu(x: Output, *, alpha: float = 0.009999999776482582) -> Made:
    return ops.PRelu(x, like(x, alpha))


@converter("PRelu", since=7)
def prelu(x: Output, slope: Output) -> Made:
    """irc's PRelu lays a 1-D slope along the channels, and ONNX along the last axis."""
    if slope.rank == 0 or (slope.rank or 0) > 1 or slope.partial_shape.size == 1 or x.rank in (1, 2):
        return ops.PRelu(x, slope)
    if isinstance(slope.node, ops.Constant) and x.rank is not None:
        return ops.PRelu(x, ops.Unsqueeze(slope, [0]))
    return ops.Select(x < 0, x * slope, x)


@converter("Elu")
def elu(x: Output, *, alpha: float = 1.0) -> Made:
    return ops.Elu(x, alpha)


@converter("Celu")
@in_wide_floats
def celu(x: Output, *, alpha: float = 1.0) -> Made:
    return ops.Select(x > 0, x, expm1(x / alpha) * alpha)


@converter("Selu")
def selu(x: Output, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Made:
    return ops.Selu(x, like(x, alpha), like(x, gamma))


@converter("HardSigmoid")
def hard_sigmoid(x: Output, *, alpha: float = 0.20000000298023224, beta: float = 0.5) -> Made:
    return ops.HardSigmoid(x, like(x, alpha), like(x, beta))


@converter("Gelu")
def gelu(x: Output, *, approximate: str = "none") -> Made:
    return ops.Gelu(
        x, approximation_mode="tanh" if chosen("approximate", approximate, {"none": 0, "tanh": 1}) else "erf"
    )


@converter("Swish")
def swish(x: Output, *, alpha: float = 1.0) -> Made:
    return ops.Swish(x, None if alpha == 1 else like(x, alpha))


@converter("SwiGLU", since=28)
@in_wide_floats
def swiglu(gate: Output, value: Output, *, alpha: float = 1.0) -> Made:
    return swish(gate, alpha=alpha) * value


@converter("GeGLU", since=29)
@in_wide_floats
def geglu(gate: Output, value: Output, *, approximate: str = "none") -> Made:
    return gelu(gate, approximate=approximate) * value


@converter("ThresholdedRelu")
def thresholded_relu(x: Output, *, alpha: float = 1.0) -> Made:
    return ops.Select(x > like(x, alpha), x, like(x, 0))


@converter("Shrink")
def shrink(x: Output, *, bias: float = 0.0, lambd: float = 0.5) -> Made:
    """In floats, because the standard's function body negates `lambd` in the type of x."""
    real = wide(x) if type_of(x).is_float else cast(x, et.f64)
    return cast(
        ops.Select(real < -lambd, real + bias, ops.Select(real > lambd, real - bias, 0)), x.element_type
    )


@converter("Cast", since=6)
def cast_to(x: Output, *, to: int, saturate: int = 1, round_mode: str = "up") -> Made | Whole:
    return _converted(x, element_type(to), saturate, round_mode)


@converter("CastLike")
def cast_like(x: Output, target: Output, *, saturate: int = 1, round_mode: str = "up") -> Made | Whole:
    return _converted(x, type_of(target), saturate, round_mode)


@converter("BitCast")
def bit_cast(x: Output, *, to: int) -> Whole:
    return Whole(ops.BitCast(x, element_type(to)))


def _converted(x: Output, kind: et.ElementType, saturate: int, round_mode: str) -> Made | Whole:
    if kind is et.dynamic:
        raise ValidationError("the target type is undefined")
    if et.string in (kind, x.element_type) or "opaque" in (kind.kind, x.element_type.kind):
        raise UnsupportedError(f"irc cannot convert {x.element_type} to {kind}")
    if kind is et.f8e8m0:
        return _to_power_of_two(cast(x, et.f64), saturate, round_mode)
    if kind in _SATURATING and saturate:
        real = wide(x) if type_of(x).is_float else cast(x, et.f32)
        return ops.Convert(ops.Clamp(real, -_largest(kind), _largest(kind)), kind)
    return Whole(ops.Convert(x, kind)) if kind in _SATURATING else ops.Convert(x, kind)


def _to_power_of_two(x: Output, saturate: int, round_mode: str) -> Made:
    size = ops.Clamp(abs(x), 2.0**-127, 2.0**127) if saturate else abs(x)
    nearest = ops.Power(2.0, ops.Round(ops.Log(size) / math.log(2)))
    below = ops.Select(nearest > size, nearest / 2, nearest)
    goes_up = {"up": size > below, "down": size < below, "nearest": size >= below * 1.5}
    return ops.Convert(ops.Select(chosen("round_mode", round_mode, goes_up), below * 2, below), et.f8e8m0)
