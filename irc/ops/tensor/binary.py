"""Elementwise functions of two or three inputs, which broadcast."""

import math
from typing import Literal

import numpy as np

from irc.core import symint
from irc.core.element_type import ANY, BOOLEAN, INTEGER, INTEGRAL, Array, boolean
from irc.core.fields import Aux, In
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.spans import Span
from irc.core.spans.curves import APPROXIMATION, Curve
from irc.core.spans.relations import Norm, Shares, kept_by_maximum, normalized, power_of
from irc.core.spans.span import FORMATS
from irc.core.symint import SymInt
from irc.ops.tensor.elementwise import BinaryElementwise, Elementwise
from irc.reference import arithmetic


class Commutative(BinaryElementwise):
    is_commutative = True


class Comparison(BinaryElementwise):
    accepts, result_type = ANY, boolean


class Ordering(Comparison):
    def on_spans(self, a: Span, b: Span) -> Span:
        (least_a, greatest_a), (least_b, greatest_b) = a.ends, b.ends
        ends = self.compute(least_a, greatest_b), self.compute(greatest_a, least_b)
        is_always = np.minimum(*ends) & (not (a.may_be_nan or b.may_be_nan))
        return Span(is_always.astype(float), np.maximum(*ends).astype(float))


class Remainder(BinaryElementwise):
    may_fail_on_integers, hazard = True, "the divisor may be 0"

    def on_spans(self, a: Span, b: Span) -> Span:
        is_undefined = b.holds_zero.any() or not (a.is_finite and b.is_finite)
        return Span(-b.peaks, b.peaks, is_undefined or a.may_be_nan or b.may_be_nan)


def _unequal(a: SymInt, b: SymInt) -> SymInt:
    return 1 - symint.equal(a, b)


def _power(base: SymInt, exponent: SymInt) -> SymInt | None:
    if exponent.is_static and 0 <= exponent.min <= 8:
        result = symint.product([base] * int(exponent))
        return result if int(exponent) % 2 else result.within(0)
    if base.min >= 1 and exponent.min >= 0 and exponent.max <= 64 and base.max < 2**63:
        return SymInt(base.min**exponent.min, base.max**exponent.max)
    return None


@op("Add", version=1)
class Add(Commutative):
    """a + b."""

    kernel, symbolic = np.add, SymInt.__add__

    def on_spans(self, a: Span, b: Span) -> Span:
        return a + b


@op("Subtract", version=1)
class Subtract(BinaryElementwise):
    """a - b."""

    kernel, symbolic = np.subtract, SymInt.__sub__

    def on_spans(self, a: Span, b: Span) -> Span:
        peak = self.b.node
        is_own_peak = peak.type_info.name == "ReduceMax" and peak.inputs[0] is self.a
        return (a - b).clamped(-math.inf, 0) if is_own_peak and peak.attributes["keep_dims"] else a - b


@op("Multiply", version=1)
class Multiply(Commutative):
    """a * b."""

    kernel, symbolic = np.multiply, SymInt.__mul__

    def on_spans(self, a: Span, b: Span) -> Span:
        if self.a is self.b:
            return a.squared().knowing(Norm.of_squares(self.a))
        return normalized(normalized(a * b, self.a, b), self.b, a)


@op("Divide", version=1)
class Divide(BinaryElementwise):
    """a / b. Integers round down with `pythondiv`, else toward zero; dividing one by 0 is an error."""

    pythondiv: bool = True
    may_fail_on_integers, hazard = True, "the divisor may be 0, or close to it"

    def compute(self, a: Array, b: Array) -> Array:
        return arithmetic.divide(a, b, floors=self.pythondiv)

    def on_integers(self, a: SymInt, b: SymInt) -> SymInt:
        return a // b if self.pythondiv else symint.trunc_div(a, b)

    def on_spans(self, a: Span, b: Span) -> Span | None:
        """Runtimes may multiply by the reciprocal, which rounds once more."""
        if (stored := FORMATS.get(self.b.element_type)) is None:
            return None
        factor = b.reciprocal().knowing(power_of(b, -1))
        return normalized(a * factor, self.a, factor).loosened(stored.epsilon)


@op("Mod", version=1)
class Mod(Remainder):
    """The remainder with the sign of a, as in C."""

    kernel, symbolic = arithmetic.trunc_mod, symint.trunc_mod


@op("FloorMod", version=1)
class FloorMod(Remainder):
    """The remainder with the sign of b, as in Python."""

    kernel, symbolic = arithmetic.floor_mod, SymInt.__mod__


@op("Power", version=1)
class Power(BinaryElementwise):
    """a to the power b."""

    kernel, symbolic = arithmetic.power, _power
    hazard = "the base may be negative or 0, or the power too large"

    def on_spans(self, a: Span, b: Span) -> Span | None:
        exponent = b.number
        if exponent is None or not math.isfinite(exponent):
            if not a.least > 0:
                return None
            logarithm = Curve(error=0).span(np.log, a) * b.knowing(None)
            return Curve(error=0).span(np.exp, logarithm).hull(Span(1.0, 1.0)).loosened(APPROXIMATION)
        curve = Curve(domain=(0 if exponent % 1 else -math.inf, math.inf), turns=(0,), error=0)
        base = a.hull(Span(math.inf, math.inf)) if exponent % 1 and a.least == -math.inf else a
        found = curve.span(lambda x: np.power(x, abs(exponent)), base).loosened(APPROXIMATION)
        found = found.reciprocal() if exponent < 0 else found
        return found.knowing(Norm.of_squares(self.a) if exponent == 2 else power_of(a, exponent))


@op("Maximum", version=1)
class Maximum(Commutative):
    """The greater of the two; NaN if either is."""

    kernel, symbolic = np.maximum, symint.maximum

    def on_spans(self, a: Span, b: Span) -> Span:
        low, high = np.maximum(a.low, b.low), np.maximum(a.high, b.high)
        return Span(low, high, a.may_be_nan or b.may_be_nan, kept_by_maximum(a) or kept_by_maximum(b))


@op("Minimum", version=1)
class Minimum(Commutative):
    """The lesser of the two; NaN if either is."""

    kernel, symbolic = np.minimum, symint.minimum

    def on_spans(self, a: Span, b: Span) -> Span:
        return Span(np.minimum(a.low, b.low), np.minimum(a.high, b.high), a.may_be_nan or b.may_be_nan)


@op("SquaredDifference", version=0)
class SquaredDifference(Commutative):
    """(a - b) squared."""

    def compute(self, a: Array, b: Array) -> Array:
        return np.square(a - b)

    def decompose(self) -> Output:
        difference = self.a - self.b
        return difference * difference


@op("Equal", version=1)
class Equal(Comparison):
    """a == b."""

    is_commutative, kernel, symbolic = True, np.equal, symint.equal


@op("NotEqual", version=1)
class NotEqual(Comparison):
    """a != b."""

    is_commutative, kernel, symbolic = True, np.not_equal, _unequal


@op("Less", version=1)
class Less(Ordering):
    """a < b."""

    kernel, symbolic = np.less, symint.less


@op("LessEqual", version=1)
class LessEqual(Ordering):
    """a <= b."""

    kernel, symbolic = np.less_equal, symint.less_equal


@op("Greater", version=1)
class Greater(Ordering):
    """a > b."""

    kernel, symbolic = np.greater, lambda a, b: symint.less(b, a)


@op("GreaterEqual", version=1)
class GreaterEqual(Ordering):
    """a >= b."""

    kernel, symbolic = np.greater_equal, lambda a, b: symint.less_equal(b, a)


@op("LogicalAnd", version=1)
class LogicalAnd(Commutative):
    """a and b."""

    accepts, kernel, symbolic = BOOLEAN, np.logical_and, symint.minimum


@op("LogicalOr", version=1)
class LogicalOr(Commutative):
    """a or b."""

    accepts, kernel, symbolic = BOOLEAN, np.logical_or, symint.maximum


@op("LogicalXor", version=1)
class LogicalXor(Commutative):
    """Exactly one of a and b."""

    accepts, kernel, symbolic = BOOLEAN, np.logical_xor, _unequal


@op("Xor", version=0)
class Xor(Commutative):
    """The first name of LogicalXor."""

    accepts, kernel, symbolic = BOOLEAN, np.logical_xor, _unequal

    def upgrade(self) -> Node:
        return LogicalXor(self.a, self.b, self.auto_broadcast)


@op("BitwiseAnd", version=13)
class BitwiseAnd(Commutative):
    """a & b."""

    accepts, kernel = INTEGRAL, np.bitwise_and


@op("BitwiseOr", version=13)
class BitwiseOr(Commutative):
    """a | b."""

    accepts, kernel = INTEGRAL, np.bitwise_or


@op("BitwiseXor", version=13)
class BitwiseXor(Commutative):
    """a ^ b."""

    accepts, kernel = INTEGRAL, np.bitwise_xor


@op("BitwiseLeftShift", version=15)
class BitwiseLeftShift(BinaryElementwise):
    """a << b."""

    accepts, kernel = INTEGER, np.left_shift
    ignores_integer_width = False


@op("BitwiseRightShift", version=15)
class BitwiseRightShift(BinaryElementwise):
    """a >> b, keeping the sign."""

    accepts, kernel = INTEGER, np.right_shift
    ignores_integer_width = False


@op("Select", version=1)
class Select(Elementwise):
    """a where `condition` holds, and b elsewhere."""

    condition: Aux
    a: In
    b: In
    auto_broadcast: Literal["numpy", "none"] = "numpy"
    kernel, symbolic, widens_floats = np.where, symint.select, False

    def validate_and_infer_types(self) -> None:
        self.common_type(self.condition, kinds=BOOLEAN)
        self.set_output_type(0, self.common_type(self.a, self.b), self.result_shape())

    def on_spans(self, condition: Span, a: Span, b: Span) -> Span:
        if condition.number is not None:
            return a if condition.number else b
        test = self.condition.node
        if test.type_info.name == "IsNaN" and test.inputs[0] is self.b:
            b = Span(b.low, b.high, False, b.relation)
        shares = (x.relation for x, other in ((a, b), (b, a)) if other.number == 0)
        return a.hull(b).knowing(next((r for r in shares if isinstance(r, Shares)), None))
