"""Scales and shifts by constants, and the merging of their chains."""

from typing import NamedTuple

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.node import Node
from irc.core.output import Output
from irc.passes import rounding
from irc.passes.algebra.operands import along, narrowed, scaled, stored
from irc.passes.exactness import is_noisy, peak
from irc.passes.rounding import EPSILON
from irc.rewrite import Decline, Replacement, const, either, match, rule

STEPS = (ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Negative, ops.BatchNormInference)
"""The ops that can be a `Step`."""

_MAX_TERM_SIZE = 1 << 16
_ONE = np.ones(())


class Step(NamedTuple):
    """A float node that computes `x * scale + shift`. The terms are in f64, and None where absent."""

    node: Node
    x: Output
    scale: Array | None
    shift: Array | None


def stepped(node: Node) -> Output | None:
    """The `x` of a node that is a Step. It is quick, as it reads no numbers."""
    if not isinstance(node, STEPS) or node.outputs[0].element_type not in EPSILON:
        return None
    x, *terms = node.inputs
    if x.constant is not None and isinstance(node, ops.Add | ops.Subtract | ops.Multiply):
        x, terms = terms[0], [x]
    for term in terms:
        if (array := stored(term)) is None or not 0 < array.size <= _MAX_TERM_SIZE:
            return None
    return None if x.constant is not None or x.rank is None else x


def as_step(node: Node) -> Step | None:
    """The node as a Step, if it is one with finite terms."""
    if (x := stepped(node)) is None:
        return None
    with np.errstate(all="ignore"):
        scale, shift = _terms(node, x)
    is_finite = all(term is None or np.isfinite(term).all() for term in (scale, shift))
    return Step(node, x, scale, shift) if is_finite else None


def _terms(node: Node, x: Output) -> tuple[Array | None, Array | None]:
    terms = [np.asarray(source.constant, np.float64) for source in node.inputs if source is not x]
    match node:
        case ops.Add():
            return None, terms[0]
        case ops.Subtract():
            return (None, -terms[0]) if node.a is x else (-_ONE, terms[0])
        case ops.Multiply():
            return terms[0], None
        case ops.Divide():
            return 1 / terms[0], None
        case ops.BatchNormInference():
            gamma, beta, mean, variance = (t.reshape(-1, *[1] * (len(x.partial_shape) - 2)) for t in terms)
            scale = gamma / np.sqrt(variance + node.epsilon)
            return scale, beta - mean * scale
    return -_ONE, None


def _composed(steps: list[Step]) -> tuple[Array | None, Array | None] | Decline:
    """The terms of `steps`, run first to last, unless merging them would add too much error."""
    x = steps[0].x
    terms = [term for step in steps for term in (step.scale, step.shift) if term is not None]
    if np.prod(np.broadcast_shapes(*(term.shape for term in terms))) > max(term.size for term in terms):
        return Decline("the constants would grow")
    scale = shift = None
    for step in steps:
        if step.scale is not None:
            if not rounding.has_headroom(step.scale, x.element_type):
                return Decline("a scale is too large")
            scale = step.scale if scale is None else scale * step.scale
            shift = None if shift is None else shift * step.scale
        if step.shift is not None:
            if shift is not None and rounding.absorbs(shift, step.shift, x):
                return Decline("a small shift would vanish in a large one")
            shift = step.shift if shift is None else shift + step.shift
    scales = [step.scale for step in steps if step.scale is not None]
    if scale is not None and _underflows(scale, scales, x):
        return Decline("the scale would underflow")
    rounds_once = shift is None and sum(not rounding.is_exact_scale(s) for s in scales) <= 1
    if rounds_once and not any(map(_divides, steps)):
        return scale, shift
    return rounding.refusal(x, steps[-1].node.output(), greatest_shift(steps)) or (scale, shift)


def _divides(step: Step) -> bool:
    """Is its scale a reciprocal, which would be rounded?"""
    return isinstance(step.node, ops.Divide) and not rounding.is_exact_scale(np.asarray(step.scale))


def _underflows(product: Array, scales: list[Array], x: Output) -> bool:
    """Do normal numbers multiply to a subnormal one? A dead channel of learned weights may."""
    least = rounding.LEAST_NORMAL[x.element_type]
    is_lost = np.abs(product) < least
    for scale in scales:
        is_lost = is_lost & (np.abs(scale) >= least)
    return bool(is_lost.any()) and not is_noisy(x)


def greatest_shift(steps: list[Step]) -> float:
    """The greatest shift that is still to come at any point of `steps`, in the units of their result."""
    later_scale, to_come, greatest = _ONE, np.zeros(()), 0.0
    for step in reversed(steps):
        if step.shift is not None:
            to_come = to_come + step.shift * later_scale
            greatest = max(greatest, peak(to_come))
        if step.scale is not None:
            later_scale = later_scale * step.scale
    return greatest


def _spelled(steps: list[Step], scale: Array | None, shift: Array | None) -> Output | None:
    """`x * scale + shift` in fewer nodes than `steps`."""
    x = steps[0].x
    kind = x.element_type
    factor = None if scale is None else scaled(np.ones((), kind.dtype), scale)
    offset = None if shift is None else narrowed(shift, kind)
    if (factor is None) != (scale is None) or (offset is None) != (shift is None):
        return None
    if offset is None:
        return None if factor is None else x * factor
    if factor is None or (factor.ndim == 0 and factor == -1):
        return x + offset if factor is None else ops.Subtract(offset, x).output()
    if any(isinstance(step.node, ops.BatchNormInference) for step in steps) and len(x.partial_shape) > 1:
        gamma, beta = along(factor, x, 1), along(offset, x, 1)
        if gamma is not None and beta is not None:
            mean, variance = np.zeros_like(beta), np.ones_like(beta)
            return ops.BatchNormInference(x, gamma, beta, mean, variance, epsilon=0.0).output()
    return x * factor + offset if len(steps) > 2 else None


@rule(
    either(
        match(ops.Negative, match(STEPS)),
        match(STEPS, match(STEPS), const()),
        match(ops.Subtract, const(), match(STEPS)),
    ),
    changes_rounding=True,
)
def merge_scales_and_shifts(node: Node) -> Replacement:
    """A chain of scales, shifts and BatchNorms is one scale and one shift, or one BatchNorm."""
    chain, x = list[Node](), stepped(node)
    while x is not None and len(chain) < 2 and len(x.uses) == 1 and (earlier := stepped(x.node)) is not None:
        chain.append(x.node)
        x = earlier
    if not chain:
        return None
    for count in range(1, len(chain) + 1):
        steps = [step for link in [node, *chain[:count]][::-1] if (step := as_step(link))]
        if len(steps) <= count:
            return Decline("a constant is not finite")
        if isinstance(terms := _composed(steps), Decline):
            return terms
        if (merged := _spelled(steps, *terms)) is not None:
            return merged
    return Decline("no shorter form keeps the constants in range")


RULES = [merge_scales_and_shifts]
