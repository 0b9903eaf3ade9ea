"""Elementary functions on f32 scalars and vectors, nine times quicker than calls to the C library.

The coefficients are weighted minimax fits (Lawson's iteration) on the stated intervals, lowest power first.
NaN gives NaN, and an infinity gives the function's limit.
"""

import math
from collections.abc import Sequence

from irc.backends.cpu.codegen.types import f32, f64, i16, i32, i64
from irc.backends.cpu.codegen.values import Value, joined

# e^r for |r| <= ln(2) / 2
_EXP = (1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.008368735, 0.0013814559)
# (log(1 + r) - r) / r^2 for sqrt(1/2) <= 1 + r <= sqrt(2)
_LOG = (
    -0.49999988, 0.33333325, -0.25001585, 0.20001972, -0.16609041, 0.14181882, -0.1324342, 0.12904136,
    -0.076202005,
)  # fmt: skip
# (tanh(x) / x - 1) / x^2 in x^2, for |x| <= 0.624
_TANH = (-0.33333284, 0.13331501, -0.05374443, 0.020653807, -0.00572082)
# erf(x) / x - 1 in x^2, for |x| <= 0.927
_ERF = (0.12837915, -0.37612498, 0.11281844, -0.026767101, 0.0049932753, -0.00059887546)
# log(1 - erf(x)) for 0.92 <= x <= 4
_LOG_ERFC = (-0.00020701642, -1.1276274, -0.6372658, -0.10385632, 0.022189748, -0.0030336846, 0.0001949459)
# log2 of the normal distribution's tail beyond x, for 0 <= x <= 6. It keeps falling after that.
_LOG2_TAIL = (
    -0.9999998, -1.1511137, -0.4591332, -0.052735865, 0.007422011, -0.00041565727, -7.0966176e-05,
    1.550994e-05, -8.982871e-07,
)  # fmt: skip
# (sin(r) / r - 1) / r^2 in r^2, for |r| <= pi / 2: Taylor's series, whose next term is below 1e-9
_SIN = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(1, 7))

_PI_HIGH = round(math.pi * 2**26) / 2**26  # So few bits that its product with a number of turns is exact.
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)  # The sine is what f64's own pi lacks.
_LARGEST_ANGLE = 2.0**24
_WIDE_ROUNDER = 1.5 * 2**52
_LN2 = math.log(2)
_LN2_HIGH = 355 / 512  # So few bits that its product with an exponent is exact.
_ROUNDER = 1.5 * 2**23  # Adding this rounds to an integer, which the low bits of the sum then hold.


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.b.value(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def exp(x: Value) -> Value:
    x = x.at_least(-104.0).at_most(89.0)
    rounded = x.fma(1 / _LN2, _ROUNDER)
    n = rounded - _ROUNDER
    r = n.fma(_LN2_HIGH - _LN2, n.fma(-_LN2_HIGH, x))
    return _scaled(polynomial(r, _EXP), n, rounded)


def exp_flushed(x: Value) -> Value:
    """e^x for x <= 0, or 0 below e^-64. Products with it stay clear of subnormals, which are slow."""
    return (x < -64.0).select(0.0, _exp2(x.at_least(-64.0) * (1 / _LN2)))


def log(x: Value) -> Value:
    subnormal = x < 2.0**-126
    bits = subnormal.select(x * 2.0**23, x).bitcast(i32)
    exponent = (bits - 0x3F3504F3) >> 23  # Counted from sqrt(1/2).
    r = (bits - (exponent << 23)).bitcast(f32) - 1.0
    n = exponent.cast(f32) - subnormal.select(x.b.value(23.0, f32), 0.0)
    result = n.fma(_LN2_HIGH, n.fma(_LN2 - _LN2_HIGH, (r * r * polynomial(r, _LOG))) + r)
    special = x.eq(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, special)


def tanh(x: Value) -> Value:
    size, square = abs(x), x * x
    near = (size * square).fma(polynomial(square, _TANH), size)
    far = 1.0 - 2.0 / (_exp2(size.at_most(10.0) * (2 / _LN2)) + 1.0)
    return x.b.intrinsic("copysign", (size < 0.624).select(near, far), x)


def erf(x: Value) -> Value:
    size = abs(x).at_most(4.0)
    near = size.fma(polynomial(size * size, _ERF), size)
    far = 1.0 - _exp2(polynomial(size, [coefficient / _LN2 for coefficient in _LOG_ERFC]))
    return x.b.intrinsic("copysign", (size < 0.925).select(near, far), x)


def sigmoid(x: Value) -> Value:
    small = exp(-abs(x))
    return (x < 0.0).select(small, 1.0) / (small + 1.0)


def sin(x: Value) -> Value:
    return x.eq(0.0).select(x, _wave(x, 0.0, "sinf"))


def cos(x: Value) -> Value:
    return _wave(x, 0.5, "cosf")


def _wave(x: Value, phase: float, exact: str) -> Value:
    """sin(x + phase pi). In f64, taking off multiples of pi loses nothing until x is very large."""
    b, wide = x.b, x.cast(f64)
    rounded = wide.fma(1 / math.pi, phase) + _WIDE_ROUNDER
    turns = rounded - _WIDE_ROUNDER - phase
    r = turns.fma(-_PI_LOW, turns.fma(-_PI_HIGH, wide)).cast(f32)
    near = (r * r * r).fma(polynomial(r * r, _SIN), r)
    result = b.variable((near.bitcast(i32) ^ (rounded.bitcast(i64).cast(i32) << 31)).bitcast(f32))
    with b.when((abs(x) > _LARGEST_ANGLE).any()):
        for lane in b.range(x.lanes):
            result.value = result.value.with_lane(lane, b.call(exact, f32, x.lane(lane)))
    return result.value


def gelu(x: Value) -> Value:
    """x (1 + erf(x / sqrt(2))) / 2, in half the instructions of that formula and without its cancellation."""
    size = abs(x).at_most(9.0)
    tail = (size < 9.0).select(_exp2(polynomial(size, _LOG2_TAIL)), 0.0)
    return (-size).fma(tail, x.at_least(0.0))


def _exp2(x: Value) -> Value:
    """2^x, where that is a normal number."""
    rounded = x + _ROUNDER
    n = rounded - _ROUNDER
    fraction = polynomial(x - n, [coefficient * _LN2**power for power, coefficient in enumerate(_EXP)])
    if _has_scalef(x):
        return _scaled(fraction, n, rounded)
    return fraction * _power_of_two(rounded.bitcast(i32))


def _scaled(x: Value, n: Value, rounded: Value) -> Value:
    """x 2^n, which may overflow or be subnormal. `rounded` is n + _ROUNDER."""
    b = x.b
    if _has_scalef(x):
        every_lane, current_rounding = b.value(-1, i16), b.value(4, i32)
        name, pairs = "llvm.x86.avx512.mask.scalef.ps.512", zip(x.split(16), n.split(16), strict=True)
        return joined([b.call(name, y.type, y, m, y, every_lane, current_rounding) for y, m in pairs])
    whole = rounded.bitcast(i32) - b.value(_ROUNDER, f32).bitcast(i32)
    return x * _power_of_two(whole >> 1) * _power_of_two(whole - (whole >> 1))


def _power_of_two(n: Value) -> Value:
    """Only the low nine bits of `n` count."""
    return ((n + 127) << 23).bitcast(f32)


def _has_scalef(x: Value) -> bool:
    return x.lanes >= 16 and x.b.target.lanes == 16
