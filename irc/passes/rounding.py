"""What the optimizer at level 2 and the backends may change about a float result.

A rewrite is an identity of real numbers. In floats it may add two kinds of error:

- Relative: a few roundings of the terms that the original adds up, as another order of a sum does.
- Absolute: the rounding of a constant that one form cancels and the other does not. That constant, times
  the scales that follow, is at most `slack`, so numbers near 1 keep three quarters of their digits.

Neither is allowed where a user would amplify it: a step, such as Floor or a comparison, amplifies both,
and a pole, such as Log or a divisor, an absolute one. A value that `is_noisy` has no exact result to
lose, so its slack is larger, and only users close by count. A scale moves only if it `has_headroom`.

Rules ask `refusal`, and backends `tolerates_noise`. `exactness` looks at where a value comes from, and
`error_flow` at where it goes.
"""

import numpy as np

from irc import ops
from irc.core.element_type import Array, ElementType, bf16, f16, f32, f64
from irc.core.node import Node
from irc.core.output import Output
from irc.passes.error_flow import QUANTIZERS, Error, reaches
from irc.passes.exactness import is_learned, is_mask, is_noisy, peak, scanned
from irc.rewrite import Decline

EPSILON = {f16: 2.0**-10, bf16: 2.0**-7, f32: 2.0**-23, f64: 2.0**-52}
"""The float types in which rules compute, with the gap between 1 and the next number."""
LEAST_NORMAL = {f16: 2.0**-14, bf16: 2.0**-126, f32: 2.0**-126, f64: 2.0**-1022}

LONGEST_NARROW_SUM = 4096
"""More terms than this are not added one after another in f32."""
LONGEST_NARROW_PRODUCT = 32768
"""The same for the inner axis of a product with weights, whose terms have mixed signs."""

_NOISY_SLACK_FACTOR = 8
_FAR, _NEAR = 32, 8
"""Through how many more roundings an error counts, in an exact value and in a noisy one."""


def slack(kind: ElementType, *, noisy: bool = False) -> float:
    """The greatest constant that a rewrite may cancel: 54 in f32, or 431 in a noisy value."""
    return float(EPSILON[kind] ** -0.25) * (_NOISY_SLACK_FACTOR if noisy else 1)


def has_headroom(scale: Array | float, kind: ElementType, *, both_ways: bool = False) -> bool:
    """Can `scale` apply at another point without a likely overflow, or with `both_ways` an underflow?"""
    sizes, limit = np.abs(np.asarray(scale, np.float64)), 2.0**8 if kind is f16 else 2.0**24
    return bool(np.all(sizes <= limit) and not (both_ways and np.any((sizes > 0) & (sizes < 1 / limit))))


def is_exact_scale(scale: Array) -> bool:
    """Is it a power of two everywhere, so that it rounds nothing wherever it applies?"""
    return bool(np.all(np.abs(np.frexp(scale)[0]) == 0.5))


def absorbs(large: Array, small: Array, source: Output) -> bool:
    """Would one constant for `source + large + small` lose most of `small`, which may guard a zero?"""
    epsilon = EPSILON[source.element_type]
    if is_noisy(source):  # Among learned biases, some are small by chance.
        return 0 < peak(small) < peak(large) * epsilon**0.75
    return bool(np.any((small != 0) & (np.abs(small) < np.abs(large) * epsilon**0.5)))


def refusal(source: Output, result: Output, cancelled: float = 0.0) -> Decline | None:
    """Why `result` must not be computed from `source` with other roundings, or None if it may.

    `cancelled` is the greatest constant, in the units of `result`, that just one of the two forms rounds.
    """
    kind, noisy = result.element_type, is_noisy(source)
    if kind not in EPSILON:
        return Decline("the type has too few digits")
    if not cancelled <= slack(kind, noisy=noisy):
        return Decline("large terms would cancel")
    if noisy:
        return noise_refusal(result, cancelled)

    def is_amplified(error: Error) -> bool:
        is_large = error.size is not None and error.size > slack(kind)
        return is_large or error.is_discontinuous or error.is_steep or error.is_at_pole

    if reaches(result, cancelled or None, is_amplified, roundings=_FAR):
        return Decline("a step, a pole or a large scale would amplify the error")
    return None


def noise_refusal(result: Output, cancelled: float = 0.0) -> Decline | None:
    """`refusal` for a result that no runtime gives exactly, such as that of a learned product or of Erf."""

    def is_amplified(error: Error) -> bool:
        return error.is_stepped or (cancelled > 0 and error.is_at_pole)

    if reaches(result, cancelled or None, is_amplified, roundings=_NEAR, elementwise=True):
        return Decline("a step or a pole close by would amplify the error")
    return None


def weights_refusal(weights: Array, scale: Array) -> Decline | None:
    """Why `scale` must stay out of `weights`. A difference of close numbers is exact until they round."""
    known = scanned(weights)
    takes_differences = known.size > 0 and known.min() < 0 < known.max() and not is_learned(weights)
    if takes_differences and not is_exact_scale(scale):
        return Decline("the weights take differences, which are exact only without the scale")
    return None


def shows_sign_of_zero(value: Output) -> bool:
    """Could -0.0 in place of 0.0 become -inf in place of inf, or other bits?"""

    def shows(error: Error) -> bool:
        return error.size is None and (error.is_divisor or isinstance(error.user, ops.BitCast))

    return reaches(value, None, shows, roundings=_NEAR)


def tolerates_noise(product: Node, weights: Array) -> bool:
    """May a product's error follow the size of an element's neighbours, as in Winograd's algorithm?

    A direct sum gives exact zeros and exact counts. Such an algorithm gives neither.
    """

    def is_amplified(error: Error) -> bool:
        is_step = error.is_discontinuous and not isinstance(error.user, QUANTIZERS)
        return is_step or error.is_at_pole or error.is_steep

    is_exact = not is_learned(weights) or is_mask(product.inputs[0])
    return product.function is not None and not is_exact and not reaches(product.output(), 1.0, is_amplified)
