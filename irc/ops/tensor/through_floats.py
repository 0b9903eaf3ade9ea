"""What is known of integers that were computed from sizes by way of floats."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from irc.core import symint
from irc.core.element_type import Array, ElementType, f16, f32, f64
from irc.core.output import Output
from irc.core.symint import INT64_MAX, SymInt, sym
from irc.core.values import moved_inputs

_DEPTH = 8
_EXACT_BELOW = {f16: 1 << 10, f32: 1 << 23, f64: 1 << 52}


class Real(NamedTuple):
    """A float in `low..high` that, where there is a `numerator`, is `numerator / denominator`.

    Unless the denominator is a power of two the float is only the nearest to that, which lies
    between the same two integers.
    """

    low: Any
    high: Any
    numerator: SymInt | None = None
    denominator: int = 1

    @property
    def exact(self) -> SymInt | None:
        return self.numerator if self.denominator.bit_count() == 1 else None


def truncated(source: Output) -> list[SymInt] | None:
    """The elements of a small float tensor, rounded toward zero."""
    reals = _reals(source, _DEPTH)
    if reals is None or not all(math.isfinite(x.low) and math.isfinite(x.high) for x in reals.flat):
        return None
    return [
        SymInt(int(x.low), int(x.high))
        if x.numerator is None
        else symint.trunc_div(x.numerator, sym(x.denominator))
        for x in reals.flat
    ]


def _reals(value: Output, depth: int) -> Array | None:
    """An object array of Real, where the value comes from sizes and constants alone."""
    node, kind = value.node, value.element_type
    if not (depth and kind in _EXACT_BELOW and value.is_small):
        return None
    if value.constant is not None:
        return _each(_constant, value.constant) if np.isfinite(value.constant).all() else None
    name = node.type_info.name
    if name == "Convert" and (integers := node.inputs[0].elements()) is not None:
        return _each(
            lambda n: _fitted(Real(max(n.min, -INT64_MAX), min(n.max, 2 * INT64_MAX), n), kind), integers
        )
    if not node.moves and name not in _RULES:
        return None
    is_real = moved_inputs(node) if node.moves else [True] * len(node.inputs)
    inputs = [
        _reals(v, depth - 1) if real else v.constant for v, real in zip(node.inputs, is_real, strict=True)
    ]
    if any(array is None for array in inputs):
        return None
    if node.moves:
        moved = node.compute(*node.by_field(inputs))
        found = moved[value.index] if isinstance(moved, list) else moved
    else:
        found = _each(lambda *items: _fitted(_RULES[name](*items), kind), *inputs)
    return found if isinstance(found, np.ndarray) and all(isinstance(x, Real) for x in found.flat) else None


def _each(rule: Callable[..., Real | None], *arrays: Any) -> Array:
    together = np.broadcast(*arrays)
    with np.errstate(all="ignore"):
        return np.fromiter((rule(*items) for items in together), object, together.size).reshape(
            together.shape
        )


def _constant(number: Any) -> Real:
    top, bottom = float(number).as_integer_ratio()
    return Real(number, number, sym(top), bottom)


def _fitted(x: Real | None, kind: ElementType) -> Real | None:
    """`x` as `kind` stores it. Rounding keeps the order, so the ends stay ends."""
    if x is None or math.isnan(x.low) or math.isnan(x.high):
        return None
    low, high, top = kind.dtype.type(x.low), kind.dtype.type(x.high), x.numerator
    if top is None or max(-top.min, top.max) + x.denominator > _EXACT_BELOW[kind]:
        return Real(low, high)
    return Real(low, high, top, x.denominator)


def _corners(apply: Callable[[Any, Any], Any], a: Real, b: Real) -> tuple[Any, Any]:
    found = np.array([apply(x, y) for x in (a.low, a.high) for y in (b.low, b.high)])
    return found.min(), found.max()


def _sum(apply: Callable[[Any, Any], Any]) -> Callable[[Real, Real], Real]:
    def rule(a: Real, b: Real) -> Real:
        if a.exact is None or b.exact is None:
            return Real(*_corners(apply, a, b))
        common = max(a.denominator, b.denominator)
        top = apply(a.exact * (common // a.denominator), b.exact * (common // b.denominator))
        return Real(*_corners(apply, a, b), top, common)

    return rule


def _product(a: Real, b: Real) -> Real:
    top = None if a.exact is None or b.exact is None else a.exact * b.exact
    return Real(*_corners(operator.mul, a, b), top, a.denominator * b.denominator)


def _quotient(a: Real, b: Real) -> Real | None:
    if b.low <= 0 <= b.high:
        return None
    ends = _corners(operator.truediv, a, b)
    if a.exact is None or b.exact is None or not b.exact.is_static:
        return Real(*ends)
    factor = Fraction(b.denominator, a.denominator * int(b.exact))
    return Real(*ends, a.exact * factor.numerator, factor.denominator)


def _rounded(numbers: np.ufunc, sizes: Callable[[SymInt, int], SymInt]) -> Callable[[Real], Real]:
    def rule(x: Real) -> Real:
        top = None if x.numerator is None else sizes(x.numerator, x.denominator)
        return Real(numbers(x.low), numbers(x.high), top)

    return rule


_RULES: dict[str, Callable[..., Real | None]] = {
    "Add": _sum(operator.add),
    "Subtract": _sum(operator.sub),
    "Multiply": _product,
    "Divide": _quotient,
    "Floor": _rounded(np.floor, operator.floordiv),
    "Ceiling": _rounded(np.ceil, symint.ceil_div),
    "Maximum": lambda a, b: Real(*_corners(max, a, b)),
    "Minimum": lambda a, b: Real(*_corners(min, a, b)),
    "Sqrt": lambda x: Real(np.sqrt(x.low), np.sqrt(x.high)),
    "Convert": lambda x: x if x.exact is not None else Real(x.low, x.high),
}
