"""Recognises activations: each is a gate such as Erf, with a polynomial before it and another after."""

import math
from collections.abc import Iterator, Mapping

from irc import ops
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.passes import rounding
from irc.passes.algebra.operands import sole_user
from irc.passes.fusion.polynomial import (
    ARITHMETIC,
    FUSED_TYPES,
    ONE,
    Monomial,
    Polynomial,
    expanded,
    is_rounded,
    monomial,
    scalar,
    spells,
    variable,
)
from irc.rewrite import Decline, Replacement, match, rule

_MAX_STEPS_AFTER = 4
_TANH_SLOPE = math.sqrt(2 / math.pi)
_TANH_CUBIC = 0.044715


def _after(gate: Output) -> Iterator[tuple[Output, Polynomial]]:
    """Each value in the run of arithmetic that alone reads `gate`, with its polynomial."""
    value = gate
    for _ in range(_MAX_STEPS_AFTER):
        if not isinstance(user := sole_user(value), ARITHMETIC):
            return
        value = user.output()
        yield value, expanded(value)


def _ending(gate: Output, terms: Mapping[Monomial, float]) -> Output | None:
    return next((value for value, found in _after(gate) if spells(found, terms, gate.element_type)), None)


def _before(value: Output) -> tuple[Output, Polynomial] | None:
    """A gate's input as a polynomial in one value."""
    if value.element_type not in FUSED_TYPES:
        return None
    terms = expanded(value) if len(value.uses) == 1 else {monomial(value): 1.0}
    return None if (x := variable(terms)) is None else (x, terms)


@rule(match((ops.Erf, ops.Tanh), match(ARITHMETIC, name="inner")), changes_rounding=True)
def fuse_gelu(node: Node, inner: Node) -> Replacement:
    """x / 2 * (1 + erf(x / sqrt(2))), and its approximation through tanh."""
    if (found := _before(inner.output())) is None:
        return None
    (x, terms), gate, is_exact = found, node.output(), isinstance(node, ops.Erf)
    cubic = {monomial(x): _TANH_SLOPE, monomial(x, x, x): _TANH_SLOPE * _TANH_CUBIC}
    if not spells(terms, {monomial(x): math.sqrt(0.5)} if is_exact else cubic, x.element_type):
        return Decline("the argument has other coefficients")
    if (end := _ending(gate, {monomial(x): 0.5, monomial(x, gate): 0.5})) is None:
        return Decline("the result is not used only in x / 2 * (1 + result)")
    return rounding.noise_refusal(end) or {end: ops.Gelu(x, approximation_mode="erf" if is_exact else "tanh")}


@rule(match(ops.Sigmoid, "argument"), changes_rounding=True)
def fuse_swish(node: Node, argument: Output) -> Replacement:
    """x * sigmoid(beta * x)."""
    if (found := _before(argument)) is None or found[1].keys() != {monomial(found[0])}:
        return None
    x, [beta], gate = found[0], found[1].values(), node.output()
    end = _ending(gate, {monomial(x, gate): 1.0})
    if end is None:
        return Decline("the result is not used only in x * result")
    return rounding.noise_refusal(end) or {end: ops.Swish(x, None if beta == 1 else beta)}


@rule(
    match(ops.Multiply, "x", match(ops.Tanh, match(ops.SoftPlus, "x", only_use=True), only_use=True)),
    changes_rounding=True,
)
def fuse_mish(node: Node, x: Output) -> Replacement:
    """x * tanh(softplus(x))."""
    if x.element_type not in FUSED_TYPES:
        return Decline("the type is not one that is fused")
    return rounding.noise_refusal(node.output()) or ops.Mish(x)


def _is_sixth_and_half(alpha: float | None, beta: float | None, x: Output) -> bool:
    return alpha is not None and beta is not None and is_rounded(alpha, 1 / 6, x.element_type) and beta == 0.5


@rule(match(ops.Clamp, "argument"), changes_rounding=True)
def fuse_hard_gate(node: ops.Clamp, argument: Output) -> Replacement:
    """clamp(a * x + b, 0, h) / h is a HardSigmoid, and x * clamp(x + 3, 0, 6) is 6 * HSwish(x)."""
    if node.min != 0 or not 0 < node.max < math.inf or (found := _before(argument)) is None:
        return None
    (x, terms), gate = found, node.output()
    if terms.keys() != {monomial(x), ONE}:
        return Decline("the argument is not a * x + b")
    alpha, beta, kind = terms[monomial(x)] / node.max, terms[ONE] / node.max, x.element_type
    if not rounding.has_headroom(alpha, kind, both_ways=True):
        return Decline("the slope is too large or too small")
    if refusal := rounding.refusal(x, gate, abs(beta)):
        return refusal
    is_standard = _is_sixth_and_half(alpha, beta, x)
    ends = [(value, after) for value, after in _after(gate) if after.keys() == {monomial(x, gate)}]
    if is_standard and ends:
        factors = {value: after[monomial(x, gate)] for value, after in ends}
        end = next((value for value in factors if is_rounded(factors[value], 1 / node.max, kind)), None)
        rest = factors[ends[0][0]] * node.max
        if end is not None or rounding.has_headroom(rest, kind):
            return {ends[0][0]: ops.HSwish(x) * rest} if end is None else {end: ops.HSwish(x)}
    if (end := gate if node.max == 1 else _ending(gate, {monomial(gate): 1 / node.max})) is None:
        return Decline("the result is not divided by the upper limit")
    fused: Value = ops.HSigmoid(x) if is_standard else ops.HardSigmoid(x, alpha, beta)
    return {end: fused}


@rule(
    match(ops.Multiply, "x", match((ops.HSigmoid, ops.HardSigmoid), "x", name="gate", only_use=True)),
    changes_rounding=True,
)
def fuse_hard_swish(node: Node, x: Output, gate: Node) -> Replacement:
    """x * HSigmoid(x)."""
    if x.element_type not in FUSED_TYPES:
        return Decline("the type is not one that is fused")
    if isinstance(gate, ops.HardSigmoid) and not _is_sixth_and_half(
        scalar(gate.alpha, x), scalar(gate.beta, x), x
    ):
        return Decline("the HardSigmoid is not x / 6 + 1 / 2")
    return rounding.refusal(x, node.output()) or ops.HSwish(x)


RULES = [fuse_gelu, fuse_swish, fuse_mish, fuse_hard_gate, fuse_hard_swish]
