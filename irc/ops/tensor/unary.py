"""Elementwise functions of one input."""

import math
from typing import Literal

import numpy as np

from irc.core import symint
from irc.core.composite import Composite
from irc.core.element_type import BOOLEAN, FLOAT, INTEGRAL, NUMBER, Array, ElementType, boolean, dynamic
from irc.core.fields import Aux, In
from irc.core.limits import MAX_TRACKED_ELEMENTS
from irc.core.node import Node
from irc.core.output import symbolic_array
from irc.core.registry import op
from irc.core.spans import Span
from irc.core.spans.curves import APPROXIMATION, EXACT, Curve
from irc.core.spans.relations import Norm, kept_by_maximum, power_of
from irc.core.spans.span import FORMATS
from irc.core.symint import SymInt
from irc.ops.tensor import through_floats
from irc.ops.tensor.elementwise import UnaryElementwise
from irc.reference import arithmetic


def _whole(value: SymInt) -> SymInt:
    return value


def _sign(value: SymInt) -> SymInt:
    return symint.maximum(symint.minimum(value, 1), -1)


@op("Abs", version=0)
class Abs(UnaryElementwise):
    """|x|."""

    kernel, symbolic = np.abs, SymInt.__abs__
    curve = Curve(turns=(0,), error=0)


@op("Negative", version=0)
class Negative(UnaryElementwise):
    """-x."""

    kernel, symbolic = np.negative, SymInt.__neg__
    curve = EXACT


@op("Sign", version=0)
class Sign(UnaryElementwise):
    """-1, 0 or 1; NaN stays NaN."""

    kernel, symbolic = np.sign, _sign
    curve = EXACT


@op("Relu", version=0)
class Relu(UnaryElementwise):
    """max(x, 0); NaN stays NaN."""

    kernel, symbolic = arithmetic.relu, lambda x: symint.maximum(x, 0)
    curve = EXACT


@op("Floor", version=0)
class Floor(UnaryElementwise):
    """The greatest integer that is not above x."""

    kernel, symbolic = np.floor, _whole
    curve = EXACT


@op("Ceiling", version=0)
class Ceiling(UnaryElementwise):
    """The least integer that is not below x."""

    kernel, symbolic = np.ceil, _whole
    curve = EXACT


@op("Sqrt", version=0)
class Sqrt(UnaryElementwise):
    """The square root."""

    accepts, kernel = FLOAT, np.sqrt
    hazard = "the argument may be negative"

    def on_spans(self, x: Span) -> Span:
        roots = Curve(domain=(0, math.inf), error=0).span(np.sqrt, x)
        return roots.loosened(APPROXIMATION).knowing(power_of(x, 0.5))


@op("Exp", version=0)
class Exp(UnaryElementwise):
    """e to the power x."""

    accepts, kernel = FLOAT, np.exp
    curve = Curve()


@op("Log", version=0)
class Log(UnaryElementwise):
    """The natural logarithm."""

    accepts, kernel = FLOAT, np.log
    curve, hazard = Curve(domain=(0, math.inf)), "the argument may be 0 or negative"


@op("Erf", version=0)
class Erf(UnaryElementwise):
    """The error function."""

    accepts, kernel = FLOAT, arithmetic.erf
    curve = Curve()


@op("Sigmoid", version=0)
class Sigmoid(UnaryElementwise):
    """1 / (1 + exp(-x)), without overflow for large |x|."""

    accepts, kernel = FLOAT, arithmetic.sigmoid
    curve = Curve()


class Wave(UnaryElementwise):
    def on_spans(self, x: Span) -> Span:
        return Span(-1.0, 1.0, x.may_be_nan or not x.is_finite).loosened(APPROXIMATION)


@op("Sin", version=0)
class Sin(Wave):
    """The sine."""

    accepts, kernel = FLOAT, np.sin


@op("Cos", version=0)
class Cos(Wave):
    """The cosine."""

    accepts, kernel = FLOAT, np.cos


@op("Tan", version=0)
class Tan(UnaryElementwise):
    """The tangent."""

    accepts, kernel = FLOAT, np.tan


@op("Asin", version=0)
class Asin(UnaryElementwise):
    """The inverse sine."""

    accepts, kernel = FLOAT, np.arcsin
    curve, hazard = Curve(domain=(-1, 1)), "the argument may lie outside -1..1"


@op("Acos", version=0)
class Acos(UnaryElementwise):
    """The inverse cosine."""

    accepts, kernel = FLOAT, np.arccos
    curve, hazard = Curve(domain=(-1, 1)), "the argument may lie outside -1..1"


@op("Atan", version=0)
class Atan(UnaryElementwise):
    """The inverse tangent."""

    accepts, kernel = FLOAT, np.arctan
    curve = Curve()


@op("Sinh", version=0)
class Sinh(UnaryElementwise):
    """The hyperbolic sine."""

    accepts, kernel = FLOAT, np.sinh
    curve = Curve()


@op("Cosh", version=0)
class Cosh(UnaryElementwise):
    """The hyperbolic cosine."""

    accepts, kernel = FLOAT, np.cosh
    curve = Curve(turns=(0,))


@op("Tanh", version=0)
class Tanh(UnaryElementwise):
    """The hyperbolic tangent."""

    accepts, kernel = FLOAT, np.tanh
    curve = Curve()


@op("Asinh", version=3)
class Asinh(UnaryElementwise):
    """The inverse hyperbolic sine."""

    accepts, kernel = FLOAT, np.arcsinh
    curve = Curve()


@op("Acosh", version=3)
class Acosh(UnaryElementwise):
    """The inverse hyperbolic cosine."""

    accepts, kernel = FLOAT, np.arccosh
    curve, hazard = Curve(domain=(1, math.inf)), "the argument may be below 1"


@op("Atanh", version=3)
class Atanh(UnaryElementwise):
    """The inverse hyperbolic tangent."""

    accepts, kernel = FLOAT, np.arctanh
    curve, hazard = Curve(domain=(-1, 1)), "the argument may reach -1 or 1"


@op("LogicalNot", version=1)
class LogicalNot(UnaryElementwise):
    """not x."""

    accepts, kernel, symbolic = BOOLEAN, np.logical_not, lambda x: 1 - x


@op("BitwiseNot", version=13)
class BitwiseNot(UnaryElementwise):
    """Every bit flipped; for booleans, not x."""

    accepts, kernel, symbolic = INTEGRAL, np.invert, lambda x: -1 - x


@op("IsNaN", version=10)
class IsNaN(UnaryElementwise):
    """Whether x is NaN."""

    accepts, result_type, kernel = FLOAT, boolean, np.isnan

    def on_spans(self, x: Span) -> Span:
        return Span(0, int(x.may_be_nan))


@op("IsFinite", version=10)
class IsFinite(UnaryElementwise):
    """Whether x is neither infinite nor NaN."""

    accepts, result_type, kernel = FLOAT, boolean, np.isfinite

    def on_spans(self, x: Span) -> Span:
        return Span(int(x.is_finite and not x.may_be_nan), 1)


@op("IsInf", version=10)
class IsInf(UnaryElementwise):
    """Whether x is an infinity of a sign that is asked for."""

    detect_negative: bool = True
    detect_positive: bool = True
    accepts, result_type = FLOAT, boolean

    def compute(self, x: Array) -> Array:
        return (np.isneginf(x) & self.detect_negative) | (np.isposinf(x) & self.detect_positive)

    def on_spans(self, x: Span) -> Span:
        return Span(0, int(self.compute(np.array([x.least, x.greatest])).any()))


@op("Round", version=5)
class Round(UnaryElementwise):
    """The nearest integer; `mode` decides a tie."""

    mode: Literal["half_to_even", "half_away_from_zero"] = "half_to_even"
    symbolic = _whole

    def compute(self, x: Array) -> Array:
        if x.dtype.kind != "f":
            return x
        return np.rint(x) if self.mode == "half_to_even" else arithmetic.round_half_away(x)

    curve = EXACT


@op("Clamp", version=0)
class Clamp(UnaryElementwise):
    """x limited to `min..max`, which for integers are rounded inward. NaN stays NaN."""

    min: float
    max: float

    def validate_and_infer_types(self) -> None:
        self.check(self.min <= self.max, f"min {self.min} is above max {self.max}")
        super().validate_and_infer_types()

    def integer_limits(self) -> tuple[int, int]:
        low, high = self.data.element_type.range
        return math.ceil(min(max(self.min, low), high)), math.floor(max(min(self.max, high), low))

    def compute(self, x: Array) -> Array:
        low, high = (self.min, self.max) if x.dtype.kind == "f" else self.integer_limits()
        return np.minimum(np.maximum(x, low), high)

    def on_integers(self, x: SymInt) -> SymInt:
        low, high = self.integer_limits()
        return symint.minimum(symint.maximum(x, low), high)

    def on_spans(self, x: Span) -> Span:
        return x.clamped(self.min, self.max).knowing(kept_by_maximum(x) if self.max == math.inf else None)


@op("Convert", version=0)
class Convert(UnaryElementwise):
    """x in another element type. Floats become integers by truncation, and integers wrap around."""

    destination_type: ElementType
    accepts = (*BOOLEAN, *NUMBER)
    keeps_types, ignores_integer_width = True, False

    def validate_and_infer_types(self) -> None:
        self.common_type(self.data, kinds=self.accepts)
        self.check(self.destination_type.kind in self.accepts, "destination_type must be numeric")
        self.set_output_type(0, self.destination_type, self.data.partial_shape)

    def compute(self, x: Array) -> Array:
        return arithmetic.convert(x, self.destination_type.dtype)

    @property
    def decompresses(self) -> bool:
        stored, used = self.data.element_type, self.destination_type
        widens = used.is_float and stored.kind != "boolean" and stored.bitwidth < min(used.bitwidth, 32)
        return widens and self.data.partial_shape.size.max > MAX_TRACKED_ELEMENTS

    def on_integers(self, x: SymInt) -> SymInt:
        return 1 - symint.equal(x, 0) if self.destination_type is boolean else x

    def infer_elements(self) -> Array | None:
        if not (self.data.element_type.is_float and self.destination_type.is_integer):
            return super().infer_elements()
        found, (low, high) = through_floats.truncated(self.data), self.destination_type.range
        if found is None or not all(low <= n.min and n.max <= high for n in found):
            return None  # Past the type's range the result is not defined.
        return symbolic_array(found, self.data.shape)

    def on_spans(self, x: Span) -> Span:
        if self.destination_type is boolean:
            return Span(int(not x.holds_zero.any()), 1)
        narrows = self.destination_type.bitwidth < 32 or self.destination_type not in FORMATS
        return x.knowing(None if narrows and isinstance(x.relation, Norm) else x.relation)


@op("ConvertLike", version=1)
class ConvertLike(Composite):
    """`data` in the element type of `like`."""

    data: In
    like: Aux

    def validate_and_infer_types(self) -> None:
        self.set_output_type(0, self.like.element_type, self.data.partial_shape)

    def decompose(self) -> Node | None:
        wanted = self.like.element_type
        return None if wanted is dynamic else Convert(self.data, wanted)


@op("Identity", version=16)
class Identity(Node):
    """Its input, of any type."""

    data: In
    moves = ("data",)

    def validate_and_infer_types(self) -> None:
        self.set_output_type(0, self.data.element_type, self.data.partial_shape)

    def compute(self, data: Array) -> Array:
        return data
