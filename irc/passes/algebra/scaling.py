"""Moves a constant scale upstream until some weights take it in."""

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.tensor.joining import SplitBase
from irc.ops.tensor.reshaping import Relabelling, regrouped
from irc.passes import rounding
from irc.passes.algebra.affine import STEPS, as_step, greatest_shift, stepped
from irc.passes.algebra.linear import as_linear
from irc.passes.algebra.operands import (
    along,
    editable,
    fitted,
    narrowed,
    number,
    rebuilt,
    rewired,
    scaled,
    stored,
)
from irc.passes.exactness import PRODUCTS, is_noisy, peak
from irc.passes.rounding import EPSILON, has_headroom
from irc.rewrite import Decline, Replacement, const, either, match, rule

_MAX_VISITS = 24
_MAX_PARTS = 32  # Of a Split, whose weights are rebuilt for the scale of each.
_MAX_TABLE_SIZE = 1 << 20


class Absorber:
    """One search for constants that can take in a factor, at the cost of no node.

    `edits` holds the other outputs of a Split on the way, which must be replaced along with the result.
    """

    def __init__(self) -> None:
        self.edits: dict[Output, Output] = {}
        self._path: list[tuple[Output, Array]] = []
        """The values that now carry the factor, from upstream on, each with the factor in its layout."""
        self._visits = 0

    def times(self, value: Output, factor: Array) -> Output | None:
        """`value * factor`, computed by the nodes that computed `value`, which nothing else may read."""
        if value.constant is not None:
            array = editable(value)
            # A huge constant may be there to overflow.
            if array is None or not has_headroom(peak(array), value.element_type):
                return None
            product = scaled(array, factor)
            return None if product is None else ops.Constant(product).output()
        self._visits += 1
        if len(value.uses) > 1 or self._visits > _MAX_VISITS or (aligned := fitted(factor, value)) is None:
            return None
        if isinstance(value.node, SplitBase):
            return self._split(value, aligned)
        new = self._through(value.node, aligned) if len(value.node.outputs) == 1 else None
        if new is not None:
            self._path.append((value, aligned))
        return new

    def refusal(self, result: Output, factor: Array, cancelled: float = 0.0) -> Decline | None:
        """Why the factor must stay where it is, given what else the rule cancels in `result`."""
        if not cancelled and factor.min() < 0 and rounding.shows_sign_of_zero(result):
            return Decline("the sign of a zero would become that of an infinity")
        if not self._path or (rounding.is_exact_scale(factor) and not cancelled):
            return None
        origin = self._path[0][0]
        for value, aligned in self._path:
            node = value.node
            constants = [source.constant for source in node.inputs[:2] if source.constant is not None]
            if isinstance(node, ops.Add | ops.Subtract):
                cancelled = max(cancelled, peak(constants[0] * aligned))
            elif isinstance(node, ops.BatchNormInference) and (step := as_step(node)):
                cancelled = max(cancelled, greatest_shift([step]) * peak(aligned))
            elif isinstance(node, PRODUCTS) and constants:
                if refusal := rounding.weights_refusal(constants[0], factor):
                    return refusal
            elif isinstance(node, PRODUCTS) and not (is_noisy(origin) or rounding.is_exact_scale(factor)):
                return Decline("the terms of a product of two variables may cancel exactly")
        return rounding.refusal(origin, result, cancelled)

    @property
    def only_moves(self) -> bool:
        """Is the value just elements of the constant that took the factor, as an embedding's are?"""
        return all(value.node.moves for value, _ in self._path)

    def _input(self, node: Node, index: int, factor: Array | None) -> Output | None:
        """`node` with one input scaled."""
        new = None if factor is None else self.times(node.inputs[index], _shortest(factor))
        return None if new is None else rewired(node, index, new)

    def _inputs(self, node: Node, indices: list[int], factor: Array | None) -> Output | None:
        """`node` with several inputs scaled. All but the last must be constants, so that a miss is cheap."""
        inputs = list(node.inputs)
        if factor is None or any(stored(inputs[index]) is None for index in indices[:-1]):
            return None
        for index in indices:
            if (new := self.times(inputs[index], _shortest(factor))) is None:
                return None
            inputs[index] = new
        return rebuilt(node, inputs).output()

    def _either(self, node: Node, factors: list[Array | None]) -> Output | None:
        """A product with one operand scaled. In a narrow float only a constant one, which cannot overflow."""
        kind = node.output().element_type
        is_wide = kind.bitwidth >= 32
        for index in sorted(range(len(factors)), key=lambda index: node.inputs[index].constant is None):
            factor = factors[index]
            may_move = is_wide and factor is not None and has_headroom(factor, kind, both_ways=True)
            may_scale = may_move or node.inputs[index].constant is not None
            if may_scale and (new := self._input(node, index, factor)) is not None:
                return new
        return None

    def _through(self, node: Node, factor: Array) -> Output | None:
        value = node.output()
        uniform = factor.reshape(()) if factor.size == 1 else None
        if (linear := as_linear(node)) and (vector := along(factor, value, linear.channel_axis)) is not None:
            return self._input(node, 1, linear.spread(vector, linear.output_axes))
        match node:
            case ops.Add() | ops.Subtract():
                return self._inputs(node, [0, 1] if node.a.constant is not None else [1, 0], factor)
            case ops.Multiply():
                return self._either(node, [factor, factor])
            case ops.Divide():
                return self._either(node, [factor])
            case ops.MatMul():
                return self._either(node, [uniform, uniform])
            case ops.BatchNormInference():
                return self._inputs(node, [1, 2], along(factor, value, 1))
            case ops.LayerNormalization() | ops.RMSNormalization():
                return self._inputs(node, list(range(1, len(node.inputs))), along(factor, value, -1))
            case ops.Negative():
                return self._input(node, 0, factor)
            case ops.PRelu() if value.element_type.bitwidth < 32 and peak(factor) > 1:
                return None  # What the slope brings back into range would overflow first.
            case ops.Relu() | ops.PRelu():
                return self._input(node, 0, factor if (factor > 0).all() else None)
            case ops.Transpose() if node.permutation is not None:
                return self._input(node, 0, factor.transpose(np.argsort(node.permutation)))
            case Relabelling():
                before = regrouped(factor, value.partial_shape, node.data.partial_shape)
                return self._input(node, 0, None if before is None else _compacted(before))
            case ops.Gather() | ops.Slice() if node.data.partial_shape.size.max <= _MAX_TABLE_SIZE:
                return self._input(node, 0, uniform)
        return None

    def _split(self, part: Output, factor: Array) -> Output | None:
        node = part.node
        if len(node.outputs) > _MAX_PARTS:
            return None
        axis = node.known_axis(node.inputs[1], part.rank)
        if axis is None or self.edits or not all(p.partial_shape[axis].is_static for p in node.outputs):
            return None
        shapes = [
            (*factor.shape[:axis], int(p.partial_shape[axis]), *factor.shape[axis + 1 :])
            for p in node.outputs
        ]
        pieces = [np.broadcast_to(factor if i == part.index else 1.0, s) for i, s in enumerate(shapes)]
        self.edits = {part: part}  # Only one Split: the others' parts would get factors of their own.
        new = self._input(node, 0, np.concatenate(pieces, axis))
        self.edits = {}
        if new is None:
            return None
        self.edits = {
            old: new.node.outputs[old.index] for old in node.outputs if old is not part and old.uses
        }
        return new.node.outputs[part.index]


def _shortest(factor: Array) -> Array:
    """`factor` without its leading axes of size 1."""
    leading = next((axis for axis, size in enumerate(factor.shape) if size != 1), factor.ndim)
    return factor.reshape(factor.shape[leading:])


def _compacted(factor: Array) -> Array:
    """`factor` with size 1 along the axes on which it does not vary."""
    for axis in range(factor.ndim):
        first = factor.take([0], axis)
        factor = first if (factor == first).all() else factor
    return factor


@rule(
    either(match(ops.Negative), match((ops.Multiply, ops.Divide, ops.BatchNormInference), "_", const())),
    changes_rounding=True,
)
def scale_into_weights(node: Node) -> Replacement:
    """A scale or a BatchNorm after a product changes its weights and bias, also across reshapes."""
    if (x := stepped(node)) is None or len(x.uses) > 1:
        return None
    step = as_step(node)
    if step is None or step.scale is None or not has_headroom(step.scale, x.element_type):
        return Decline("a constant is not finite or is too large")
    shift = None if step.shift is None else narrowed(step.shift, x.element_type)
    if step.shift is not None and (shift is None or not _takes_a_bias(x)):
        return Decline("the shift would cost a node of its own")
    absorber = Absorber()
    if (new := absorber.times(x, step.scale)) is None:
        return Decline("no unshared constant upstream can take the scale and stay in range")
    is_exact = isinstance(node, ops.Multiply) and absorber.only_moves
    if not is_exact and (refusal := absorber.refusal(node.output(), step.scale, greatest_shift([step]))):
        return refusal
    if shift is not None:
        new = new + (shift[None] if shift.ndim > 1 else shift)
    return {node.output(): new, **absorber.edits}


def _takes_a_bias(value: Output) -> bool:
    """Does a constant added to `value` join a product or an earlier shift, perhaps across a reshape?"""
    node = value.node.data.node if isinstance(value.node, Relabelling) else value.node
    return isinstance(node, ops.Add | ops.Subtract) or as_linear(node) is not None


@rule(match(ops.ScaledDotProductAttention), changes_rounding=True)
def attention_scale_into_weights(node: ops.ScaledDotProductAttention) -> Replacement:
    """The scale of attention can be in the weights that give the query, or else the key."""
    scale = None if node.scale is None else number(node.scale)
    if scale is None or scale == 1 or node.query.element_type not in EPSILON:
        return None
    if not 0 < scale < 1:
        return Decline("the scale would enlarge the query, or is not positive")
    for index in (0, 1):
        absorber, inputs = Absorber(), list(node.inputs)
        if (new := absorber.times(inputs[index], np.array(scale))) is not None:
            if refusal := absorber.refusal(inputs[index], np.array(scale)):
                return refusal
            inputs[index], inputs[-1] = new, ops.Constant(1.0, new.element_type).output()
            return {node.output(): rebuilt(node, inputs).output(), **absorber.edits}
    return Decline("no unshared constant upstream can take the scale and stay in range")


def _as_clamp(gate: Node) -> tuple[float, float, float, float] | None:
    """The slope, the offset and the limits with which a gate is a Clamp of its scaled and shifted input."""
    if isinstance(gate, ops.Clamp):
        return 1.0, 0.0, gate.min, gate.max
    slope, offset = (1 / 6, 0.5) if isinstance(gate, ops.HSigmoid) else map(number, gate.inputs[1:])
    return None if slope is None or offset is None else (slope, offset, 0.0, 1.0)


_GATE = match((ops.Clamp, ops.HardSigmoid, ops.HSigmoid), "x", name="gate", only_use=True)


@rule(either(match(STEPS, _GATE), match(ops.Subtract, const(), _GATE)), changes_rounding=True)
def shifted_gate_into_weights(node: Node, gate: Node, x: Output) -> Replacement:
    """A Clamp or a hard sigmoid of a product, then scaled or shifted, is a Clamp with other weights."""
    if stepped(node) is None or len(x.uses) > 1 or not is_noisy(x):
        return None
    if (step := as_step(node)) is None or (line := _as_clamp(gate)) is None:
        return None
    if any(term is not None and term.ndim for term in (step.scale, step.shift)):
        return Decline("the limits would differ from element to element")
    scale, shift = (
        neutral if term is None else float(term) for term, neutral in ((step.scale, 1), (step.shift, 0))
    )
    slope, offset, *limits = line
    slope, offset, kind = slope * scale, offset * scale + shift, x.element_type
    if not slope or not has_headroom(np.array([slope, scale]), kind, both_ways=True):
        return Decline("the scale is 0, or is too large or too small")
    if offset and not isinstance(x.node, ops.Add):
        return Decline("there is no bias to take the shift")
    absorber = Absorber()
    if (new := x if slope == 1 else absorber.times(x, np.array(slope))) is None or absorber.edits:
        return Decline("no unshared constant upstream can take the slope")
    result = node.output()
    if refusal := absorber.refusal(result, np.array(slope)) or rounding.refusal(x, result, abs(offset)):
        return refusal
    low, high = sorted(limit * scale + shift for limit in limits)
    return ops.Clamp(new + offset if offset else new, low, high)


RULES = [scale_into_weights, attention_scale_into_weights, shifted_gate_into_weights]
