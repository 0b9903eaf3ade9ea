"""Reads arithmetic on scalar constants as a polynomial, so that a fusion accepts every way to write it."""

import math
from collections.abc import Mapping

from irc import ops
from irc.core.element_type import ElementType, bf16, f16, f32
from irc.core.node import Node
from irc.core.output import Output
from irc.passes.algebra.operands import number
from irc.passes.rounding import EPSILON, has_headroom

Monomial = frozenset[tuple[Output, int]]
Polynomial = dict[Monomial, float]

ARITHMETIC = (ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Power, ops.Negative)
FUSED_TYPES = (f32, f16, bf16)
"""Runtimes have few fused kernels for f64, and formats keep a fused op's constants in f32."""

_MAX_DEPTH = 6
_MAX_TERMS = 4
_PRINTED = 4e-6  # Exporters write constants with as few as six digits.


def monomial(*factors: Output) -> Monomial:
    return frozenset([(factor, factors.count(factor)) for factor in factors])


ONE = monomial()


def scalar(value: Output, beside: Output) -> float | None:
    """A finite constant of one element that adds no axis to `beside`."""
    known = number(value)
    return (
        known
        if known is not None and math.isfinite(known) and (value.rank or 0) <= (beside.rank or 0)
        else None
    )


def expanded(value: Output, depth: int = _MAX_DEPTH) -> Polynomial:
    """`value` in terms of the values that are no arithmetic or have other uses too."""
    is_open = (
        depth > 0 and isinstance(value.node, ARITHMETIC) and (depth == _MAX_DEPTH or len(value.uses) == 1)
    )
    terms = _combined(value.node, depth - 1) if is_open else None
    if terms is None or len(terms) > _MAX_TERMS:
        return {monomial(value): 1.0}
    # A step that may overflow or underflow is not undone by a later one.
    is_tame = all(has_headroom(factor, value.element_type, both_ways=True) for factor in terms.values())
    return terms if is_tame else {monomial(value): 1.0}


def _combined(node: Node, depth: int) -> Polynomial | None:
    if isinstance(node, ops.Negative):
        return _product(expanded(node.data, depth), {ONE: -1.0})
    left, right = scalar(node.inputs[0], node.inputs[1]), scalar(node.inputs[1], node.inputs[0])
    if isinstance(node, ops.Divide | ops.Power) and not right:
        return None
    a = expanded(node.inputs[0], depth) if left is None else {ONE: left}
    b = expanded(node.inputs[1], depth) if right is None else {ONE: right}
    match node:
        case ops.Multiply():
            return _product(a, b)
        case ops.Divide():
            return _product(a, {ONE: 1 / b[ONE]})
        case ops.Power():
            return _product(a, a) if right == 2 else _product(a, _product(a, a)) if right == 3 else None
    if a.keys() & b.keys():  # Like terms could cancel, or one could vanish in the other.
        return None
    return a | (b if isinstance(node, ops.Add) else _product(b, {ONE: -1.0}))


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for first, x in a.items():
        for second, y in b.items():
            powers = dict(first)
            for factor, power in second:
                powers[factor] = powers.get(factor, 0) + power
            term = frozenset(powers.items())
            result[term] = result.get(term, 0) + x * y
    return result


def variable(terms: Polynomial) -> Output | None:
    """The one value in which `terms` is a polynomial."""
    values = {value for term in terms for value, _ in term}
    return values.pop() if len(values) == 1 else None


def is_rounded(value: float, exact: float, kind: ElementType) -> bool:
    """Is `value` what becomes of `exact` in the type, or in print? A power of two must be met exactly."""
    if abs(math.frexp(exact)[0]) == 0.5:
        return value == exact
    return math.isclose(value, exact, rel_tol=max(EPSILON[kind], _PRINTED))


def spells(terms: Polynomial, exact: Mapping[Monomial, float], kind: ElementType) -> bool:
    return terms.keys() == exact.keys() and all(is_rounded(terms[term], exact[term], kind) for term in exact)
