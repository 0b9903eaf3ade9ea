"""Scales and shifts by constants, and the merging of their chains."""

from typing import NamedTuple

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.tensor.binary import Comparison
from irc.ops.tensor.elementwise import Elementwise
from irc.ops.tensor.reshaping import Movement
from irc.passes.algebra.operands import (
    EPSILON,
    along,
    is_modest_scale,
    is_modest_shift,
    narrowed,
    scaled,
    stored,
)
from irc.rewrite import Decline, Replacement, const, either, match, rule

STEPS = (ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Negative, ops.BatchNormInference)
"""The ops that can be a `Step`."""

_JUMPS = (ops.Floor, ops.Ceiling, ops.Round, ops.Sign, ops.Mod, ops.FloorMod, ops.Range, Comparison)
_MAX_TERM_SIZE = 1 << 16
_LOOKAHEAD = 16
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


def feeds_a_jump(node: Node) -> bool:
    """Does a Floor, a comparison or the like soon follow, which makes a rounding error a whole unit?"""
    pending = [node]
    for current in pending:
        for use in current.outputs[0].uses:
            user = use.node
            if isinstance(user, _JUMPS) or (
                isinstance(user, ops.Convert) and not user.destination_type.is_float
            ):
                return True
            if isinstance(user, Elementwise | Movement | ops.Concat) and len(pending) < _LOOKAHEAD:
                pending.append(user)
    return False


def _composed(steps: list[Step]) -> tuple[Array | None, Array | None] | None:
    """The terms of `steps`, run first to last; None if merging them would cost more than rounding."""
    kind = steps[0].x.element_type
    terms = [term for step in steps for term in (step.scale, step.shift) if term is not None]
    if np.prod(np.broadcast_shapes(*(term.shape for term in terms))) > max(term.size for term in terms):
        return None
    scale = shift = None
    for step in steps:
        if step.scale is not None:
            if not is_modest_scale(step.scale, kind):
                return None
            scale = step.scale if scale is None else scale * step.scale
            shift = None if shift is None else shift * step.scale
        if step.shift is not None:
            if not all(term is None or is_modest_shift(term, kind) for term in (shift, step.shift)):
                return None
            shift = step.shift if shift is None else shift + step.shift
    return scale, shift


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
    if feeds_a_jump(node):
        return Decline("the result is rounded or compared")
    for count in range(1, len(chain) + 1):
        steps = [step for link in [node, *chain[:count]][::-1] if (step := as_step(link))]
        if len(steps) <= count or (terms := _composed(steps)) is None:
            return Decline("a constant is not finite, is too large, or would grow")
        if (merged := _spelled(steps, *terms)) is not None:
            return merged
    return Decline("no shorter form keeps the constants in range")


RULES = [merge_scales_and_shifts]
