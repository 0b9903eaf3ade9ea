"""Elementwise functions of two or three inputs, which broadcast."""

from typing import Literal

import numpy as np

from irc.core import symint
from irc.core.element_type import ANY, BOOLEAN, INTEGER, INTEGRAL, Array, boolean
from irc.core.fields import Aux, In
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.symint import SymInt
from irc.ops.tensor.elementwise import BinaryElementwise, Elementwise
from irc.reference import arithmetic


class Commutative(BinaryElementwise):
    is_commutative = True


class Comparison(BinaryElementwise):
    accepts, result_type = ANY, boolean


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


@op("Subtract", version=1)
class Subtract(BinaryElementwise):
    """a - b."""

    kernel, symbolic = np.subtract, SymInt.__sub__


@op("Multiply", version=1)
class Multiply(Commutative):
    """a * b."""

    kernel, symbolic = np.multiply, SymInt.__mul__


@op("Divide", version=1)
class Divide(BinaryElementwise):
    """a / b. Integers round down with `pythondiv`, else toward zero; dividing one by 0 is an error."""

    pythondiv: bool = True
    may_fail_on_integers = True

    def compute(self, a: Array, b: Array) -> Array:
        return arithmetic.divide(a, b, floors=self.pythondiv)

    def on_integers(self, a: SymInt, b: SymInt) -> SymInt:
        return a // b if self.pythondiv else symint.trunc_div(a, b)


@op("Mod", version=1)
class Mod(BinaryElementwise):
    """The remainder with the sign of a, as in C."""

    kernel, symbolic = arithmetic.trunc_mod, symint.trunc_mod
    may_fail_on_integers = True


@op("FloorMod", version=1)
class FloorMod(BinaryElementwise):
    """The remainder with the sign of b, as in Python."""

    kernel, symbolic = arithmetic.floor_mod, SymInt.__mod__
    may_fail_on_integers = True


@op("Power", version=1)
class Power(BinaryElementwise):
    """a to the power b."""

    kernel, symbolic = arithmetic.power, _power


@op("Maximum", version=1)
class Maximum(Commutative):
    """The greater of the two; NaN if either is."""

    kernel, symbolic = np.maximum, symint.maximum


@op("Minimum", version=1)
class Minimum(Commutative):
    """The lesser of the two; NaN if either is."""

    kernel, symbolic = np.minimum, symint.minimum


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
class Less(Comparison):
    """a < b."""

    kernel, symbolic = np.less, symint.less


@op("LessEqual", version=1)
class LessEqual(Comparison):
    """a <= b."""

    kernel, symbolic = np.less_equal, symint.less_equal


@op("Greater", version=1)
class Greater(Comparison):
    """a > b."""

    kernel, symbolic = np.greater, lambda a, b: symint.less(b, a)


@op("GreaterEqual", version=1)
class GreaterEqual(Comparison):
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
