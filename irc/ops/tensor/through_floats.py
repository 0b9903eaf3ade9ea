"""What is known of integers that were computed from sizes by way of floats."""

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from irc.core import symint
from irc.core.element_type import Array, ElementType, f16, f32, f64
from irc.core.output import Output
from irc.core.spans.analysis import nearby_span
from irc.core.symint import SymInt, sym
from irc.core.values import moved_inputs

_DEPTH, _NODES = 8, 24
_EXACT_BELOW = {f16: 1 << 10, f32: 1 << 23, f64: 1 << 52}


class Quotient(NamedTuple):
    """A float that is `numerator / denominator`, where that is known.

    Unless the denominator is a power of two the float is only the nearest to that, which lies
    between the same two integers.
    """

    numerator: SymInt | None = None
    denominator: int = 1

    @property
    def exact(self) -> SymInt | None:
        return self.numerator if self.denominator.bit_count() == 1 else None


def truncated(source: Output) -> list[SymInt] | None:
    """The elements of a small float tensor that comes from sizes, rounded toward zero."""
    if (quotients := _quotients(source, _DEPTH)) is None:
        return None
    found = [None if top is None else symint.trunc_div(top, sym(bottom)) for top, bottom in quotients.flat]
    if None not in found:
        return found  # type: ignore[return-value]
    span = nearby_span(source, _NODES)
    if span.may_be_nan or not span.is_finite:
        return None
    lows, highs = (np.broadcast_to(ends, source.shape).flat for ends in span.ends)
    rows = zip(found, lows, highs, strict=True)
    return [SymInt(int(low), int(high)) if item is None else item for item, low, high in rows]


def _quotients(value: Output, depth: int) -> Array | None:
    """An object array of Quotient, where the value comes from sizes and constants alone."""
    node, kind = value.node, value.element_type
    if not (depth and kind in _EXACT_BELOW and value.is_small):
        return None
    if value.constant is not None:
        return _each(_constant, value.constant) if np.isfinite(value.constant).all() else None
    name = node.type_info.name
    if name == "Convert" and (integers := node.inputs[0].elements()) is not None:
        return _each(lambda n: _fitted(Quotient(n), kind), integers)
    if not node.moves and name not in _RULES:
        return None
    is_real = moved_inputs(node) if node.moves else [True] * len(node.inputs)
    inputs = [
        _quotients(v, depth - 1) if real else v.constant for v, real in zip(node.inputs, is_real, strict=True)
    ]
    if any(array is None for array in inputs):
        return None
    if node.moves:
        moved = node.compute(*node.by_field(inputs))
        found = moved[value.index] if isinstance(moved, list) else moved
    else:
        found = _each(lambda *items: _fitted(_RULES[name](*items), kind), *inputs)
    return (
        found if isinstance(found, np.ndarray) and all(isinstance(x, Quotient) for x in found.flat) else None
    )


def _each(rule: Callable[..., Quotient], *arrays: Any) -> Array:
    together = np.broadcast(*arrays)
    return np.fromiter((rule(*items) for items in together), object, together.size).reshape(together.shape)


def _constant(number: Any) -> Quotient:
    top, bottom = float(number).as_integer_ratio()
    return Quotient(sym(top), bottom)


def _fitted(x: Quotient, kind: ElementType) -> Quotient:
    """`x` as `kind` stores it."""
    top = x.numerator
    return Quotient() if top is None or max(-top.min, top.max) + x.denominator > _EXACT_BELOW[kind] else x


def _sum(apply: Callable[[Any, Any], Any]) -> Callable[[Quotient, Quotient], Quotient]:
    def rule(a: Quotient, b: Quotient) -> Quotient:
        if a.exact is None or b.exact is None:
            return Quotient()
        common = max(a.denominator, b.denominator)
        return Quotient(
            apply(a.exact * (common // a.denominator), b.exact * (common // b.denominator)), common
        )

    return rule


def _product(a: Quotient, b: Quotient) -> Quotient:
    top = None if a.exact is None or b.exact is None else a.exact * b.exact
    return Quotient(top, a.denominator * b.denominator)


def _quotient(a: Quotient, b: Quotient) -> Quotient:
    if a.exact is None or b.exact is None or not b.exact.is_static or b.exact == 0:
        return Quotient()
    factor = Fraction(b.denominator, a.denominator * int(b.exact))
    return Quotient(a.exact * factor.numerator, factor.denominator)


def _rounded(sizes: Callable[[SymInt, int], SymInt]) -> Callable[[Quotient], Quotient]:
    return lambda x: Quotient(None if x.numerator is None else sizes(x.numerator, x.denominator))


_RULES: dict[str, Callable[..., Quotient]] = {
    "Add": _sum(operator.add),
    "Subtract": _sum(operator.sub),
    "Multiply": _product,
    "Divide": _quotient,
    "Floor": _rounded(operator.floordiv),
    "Ceiling": _rounded(symint.ceil_div),
    "Convert": lambda x: x if x.exact is not None else Quotient(),
    **dict.fromkeys(["Maximum", "Minimum", "Sqrt"], lambda *_: Quotient()),
}
