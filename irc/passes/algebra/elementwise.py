"""Identities of elementwise ops."""

import math

import numpy as np

from irc import ops
from irc.core.element_type import Array, boolean
from irc.core.node import Node
from irc.core.output import Output
from irc.core.shape import PartialShape
from irc.ops.tensor.elementwise import Elementwise
from irc.ops.tensor.reshaping import Relabelling
from irc.passes import rounding
from irc.passes.algebra.operands import broadcasts, is_same, number, rebuilt, rewired
from irc.passes.exactness import is_mask, peak
from irc.passes.rounding import EPSILON
from irc.rewrite import Decline, Replacement, const, either, match, rule

_LIMITERS = (ops.Relu, ops.Clamp, ops.Maximum, ops.Minimum)
_OPPOSITES: dict[type[Node], type[Node]] = {
    ops.Equal: ops.NotEqual,
    ops.NotEqual: ops.Equal,
    ops.Less: ops.GreaterEqual,
    ops.GreaterEqual: ops.Less,
    ops.Greater: ops.LessEqual,
    ops.LessEqual: ops.Greater,
}
_KEEP_ZEROS = (ops.Negative, ops.Abs, ops.Relu, ops.Tanh, ops.Gelu, ops.Swish, ops.HSwish, ops.Mish, ops.Erf)
_GATES = (ops.Sigmoid, ops.HardSigmoid, ops.HSigmoid, ops.Tanh, ops.Softmax)
_MAX_SUNK = 16
_MAX_MASK_DEPTH = 4
_RESHAPED = Decline("the operand that would go gives the result its shape")


def _in_place_of(node: Node, value: Output) -> Replacement:
    return value if value.partial_shape.same_as(node.output().partial_shape) else _RESHAPED


def _limits(node: Node) -> tuple[Output, float, float] | None:
    """The node as a float value, and the range to which it is limited."""
    if node.output().element_type not in EPSILON:
        return None
    if isinstance(node, ops.Relu | ops.Clamp):
        return (node.data, node.min, node.max) if isinstance(node, ops.Clamp) else (node.data, 0.0, math.inf)
    for x, bound in (node.inputs, node.inputs[::-1]):
        limit = number(bound)
        if limit is not None and not math.isnan(limit) and (bound.rank or 0) <= (x.rank or 0):
            return (x, limit, math.inf) if isinstance(node, ops.Maximum) else (x, -math.inf, limit)
    return None


@rule(match(_LIMITERS, match(_LIMITERS, name="inner", only_use=True)))
def merge_limits(node: Node, inner: Node) -> Replacement:
    """A chain of Relu, Clamp, Maximum and Minimum is one Clamp: the second limits the limits of the first."""
    first, second = _limits(inner), _limits(node)
    if first is None or second is None or second[0].node is not inner:
        return Decline("a limit is not one float")
    x, *ends = first
    if len({math.copysign(1, end) for end in (*ends, *second[1:]) if end == 0}) > 1:
        return Decline("the limits hold zeros of both signs")
    low, high = (min(max(end, second[1]), second[2]) for end in ends)
    return ops.Relu(x) if (repr(low), high) == ("0.0", math.inf) else ops.Clamp(x, low, high)


@rule(
    either(*(match(kind, match(kind, "x")) for kind in (ops.Negative, ops.LogicalNot, ops.BitwiseNot))),
)
def cancel_negations(x: Output) -> Replacement:
    """-(-x) and not(not x) are x."""
    return x


@rule(match((ops.Abs, ops.Cos, ops.Cosh), match((ops.Negative, ops.Abs), "x")))
def drop_ignored_sign(node: Node, x: Output) -> Replacement:
    """An even function does not see a change of sign."""
    return rewired(node, 0, x)


@rule(match((ops.Add, ops.Subtract), "a", match(ops.Negative, "b", only_use=True)))
def negation_into_sum(node: Node, a: Output, b: Output) -> Replacement:
    """a + (-b) is a - b, and a - (-b) is a + b."""
    return a - b if isinstance(node, ops.Add) else a + b


@rule(match(ops.Power, "x", const("exponent")), changes_rounding=True)
def square_by_product(x: Output, exponent: Array) -> Replacement:
    """x ** 2 is x * x."""
    if exponent.size != 1 or exponent.flat[0] != 2 or exponent.ndim > (x.rank or 0):
        return Decline("the exponent is not a lone 2")
    return x * x


@rule(match(ops.Multiply, "a", match(ops.Divide, const("one"), "b", only_use=True)), changes_rounding=True)
def reciprocal_into_division(node: Node, a: Output, one: Array, b: Output) -> Replacement:
    """a * (1 / b) is a / b."""
    if not a.element_type.is_float or one.size != 1 or one.flat[0] != 1 or one.ndim > (b.rank or 0):
        return Decline("it is not a float reciprocal")
    return rounding.refusal(a, node.output()) or a / b


def _is_zeroed_by(mask: Output, value: Output, depth: int = _MAX_MASK_DEPTH) -> bool:
    """Is `value` zero or NaN wherever `mask` is zero?"""
    node = value.node
    if value is mask or not depth:
        return value is mask
    if isinstance(node, ops.Multiply):
        return any(_is_zeroed_by(mask, factor, depth - 1) for factor in node.inputs)
    if isinstance(node, ops.Add | ops.Subtract):
        return all(_is_zeroed_by(mask, term, depth - 1) for term in node.inputs)
    return isinstance(node, _KEEP_ZEROS) and _is_zeroed_by(mask, node.inputs[0], depth - 1)


@rule(match(ops.Multiply, match((ops.Multiply, ops.Add, ops.Subtract, *_KEEP_ZEROS), name="inner"), "mask"))
def drop_repeated_mask(inner: Node, mask: Output) -> Replacement:
    """A mask of 0 and 1 does nothing to what it has zeroed already, as in (x * m + relu(y * m)) * m."""
    if not _is_zeroed_by(mask, inner.output()):
        return None
    return inner if is_mask(mask) else Decline("the factor may hold other numbers than 0 and 1")


_SUM = (ops.Add, ops.Subtract)
_FIRST, _SECOND = (match(ops.Multiply, "x", factor, only_use=True) for factor in "ab")


@rule(
    either(match(_SUM, _FIRST, _SECOND), match(_SUM, "x", _SECOND), match(ops.Subtract, _FIRST, "x")),
    changes_rounding=True,
)
def factor_out_gated_value(
    node: Node, x: Output, a: Output | None = None, b: Output | None = None
) -> Replacement:
    """x * a + x * b is x * (a + b) for gates a and b. So is x + x * b, where a small b stretches over x."""
    kind, factors = x.element_type, [factor for factor in (a, b) if factor is not None]
    if kind not in EPSILON or x.constant is not None:
        return None
    if not all(map(_is_gate, factors)):
        return Decline("a factor may be large, so that terms would cancel or overflow")
    if len(factors) == 1 and not _is_stretched(factors[0], x):
        return Decline("the factor is as large as the value")
    if refusal := rounding.refusal(x, node.output(), 1.0):
        return refusal
    one = ops.Constant(1, kind).output()
    return x * rebuilt(node, [one if a is None else a, one if b is None else b])


def _is_gate(factor: Output) -> bool:
    """Is it known to stay within the slack of its type?"""
    while factor.constant is None and isinstance(factor.node, Relabelling):
        factor = factor.node.data
    limits = np.array([factor.node.min, factor.node.max]) if isinstance(factor.node, ops.Clamp) else None
    if (known := limits if factor.constant is None else factor.constant) is not None:
        return peak(known) <= rounding.slack(factor.element_type)
    return isinstance(factor.node, _GATES) or is_mask(factor)


def _is_stretched(factor: Output, x: Output) -> bool:
    if factor.rank is None or x.rank is None or factor.rank > x.rank:
        return False
    pairs = list(zip(factor.partial_shape.padded(x.rank), x.partial_shape, strict=True))
    return any(own == 1 and size != 1 for own, size in pairs)


@rule(match(ops.LogicalNot, match(tuple(_OPPOSITES), "a", "b", name="test", only_use=True)))
def invert_comparison(test: Node, a: Output, b: Output) -> Replacement:
    """not(a < b) is a >= b, and so on."""
    if not (test.is_commutative or a.element_type.is_integral):
        return Decline("a NaN fails both comparisons")
    return _OPPOSITES[type(test)](a, b)


@rule(match(ops.Select, match((ops.LogicalNot, ops.NotEqual), name="test", only_use=True), "a", "b"))
def select_without_negation(test: Node, a: Output, b: Output) -> Replacement:
    """A negated condition swaps the two choices."""
    return ops.Select(
        test.inputs[0] if isinstance(test, ops.LogicalNot) else ops.Equal(test.inputs[0], test.inputs[1]),
        b,
        a,
    )


@rule(match(ops.Select, "condition", "a", "b"))
def select_of_truth_values(node: Node, condition: Output, a: Output, b: Output) -> Replacement:
    """A choice between true and false is the condition, or its negation."""
    if a.element_type is not boolean or {number(a), number(b)} != {0, 1}:
        return None
    return _in_place_of(node, condition if number(a) else ~condition)


@rule(
    either(
        match(ops.Select, "condition", match(ops.Select, "condition", "a"), "b"),
        match(ops.Select, "condition", "a", match(ops.Select, "condition", "_", "b")),
    )
)
def merge_selects(node: Node, condition: Output, a: Output, b: Output) -> Replacement:
    """Within one side of a Select, its condition is decided."""
    return _in_place_of(node, ops.Select(condition, a, b).output())


@rule(either(*(match(Elementwise, *"_" * index, match(ops.Broadcast)) for index in range(3))))
def drop_broadcast(node: Node) -> Replacement:
    """An elementwise op broadcasts by itself, where its other operands already give the shape."""
    for index, source in enumerate(node.inputs):
        if isinstance(source.node, ops.Broadcast) and source.node.mode != "explicit":
            shapes = [(source.node.data if v is source else v).partial_shape for v in node.inputs]
            if broadcasts(node) and _fill(shapes, node.output().partial_shape):
                return rewired(node, index, source.node.data)
            return _RESHAPED
    return None


def _fill(shapes: list[PartialShape], result: PartialShape) -> bool:
    """Is each axis of `result` provably that of one of `shapes`?"""
    if result.rank is None or any(shape.rank is None for shape in shapes):
        return False
    columns = zip(result, *(shape.padded(len(result)) for shape in shapes), strict=True)
    return max(map(len, shapes)) == result.rank and all(
        any(map(size.same_as, rest)) for size, *rest in columns
    )


@rule(match(ops.Broadcast, "x"))
def sink_broadcast(node: Node, x: Output) -> Replacement:
    """Elementwise work on one broadcast tensor and scalars is less before the Broadcast."""
    small, pending = {node.output(): x}, node.users[:_MAX_SUNK]
    may_be_empty = node.output().partial_shape.size.min == 0
    for user in pending:
        if not isinstance(user, Elementwise):
            continue
        if may_be_empty and user.may_fail_on_integers and user.output().element_type.is_integer:
            continue  # It would see elements that the Broadcast drops.
        is_ready = all(v in small or v.rank == 0 for v in user.inputs)
        if is_ready and user.output() not in small and len(small) <= _MAX_SUNK:
            small[user.output()] = rebuilt(user, [small.get(v, v) for v in user.inputs]).output()
            pending += user.users[:_MAX_SUNK]
    inner = {value.node for value in small}
    exits = [value for value in small if any(use.node not in inner for use in value.uses)]
    if len(exits) != 1 or exits[0].node is node:
        return Decline("the work after it does not end in one value")
    return {exits[0]: rewired(node, 0, small[exits[0]])}


@rule(match(ops.ScaledDotProductAttention, "_", "_", "_", match(ops.Broadcast, "mask", name="grown")))
def drop_mask_broadcast(
    node: ops.ScaledDotProductAttention, mask: Output, grown: ops.Broadcast
) -> Replacement:
    """Attention stretches its mask over the scores by itself."""
    if grown.output() is not node.attention_mask or grown.mode == "explicit" or (mask.rank or 0) < 2:
        return None
    scores = node.scores_shape
    if not _fill(
        [scores, mask.partial_shape], scores.broadcast_merge(grown.output().partial_shape) or PartialShape()
    ):
        return _RESHAPED
    return rewired(node, 3, mask)


@rule(match(ops.Pad, match(ops.Pad, "x", name="inner", only_use=True)))
def merge_pads(node: ops.Pad, inner: ops.Pad, x: Output) -> Replacement:
    """Two Pads that add the same constant are one."""
    amounts = [source.ints() for pad in (inner, node) for source in (pad.pads_begin, pad.pads_end)]
    if any(amount is None or min(amount, default=0) < 0 for amount in amounts):
        return Decline("an amount is dynamic or negative")
    if {inner.pad_mode, node.pad_mode} != {"constant"} or not is_same(inner.pad_value, node.pad_value):
        return Decline("they add different elements")
    before, after = np.array(amounts, np.int64).reshape(2, 2, -1).sum(0)
    return ops.Pad(x, before, after, node.pad_value)


RULES = [
    merge_limits,
    cancel_negations,
    drop_ignored_sign,
    negation_into_sum,
    square_by_product,
    reciprocal_into_division,
    drop_repeated_mask,
    factor_out_gated_value,
    invert_comparison,
    select_without_negation,
    select_of_truth_values,
    merge_selects,
    drop_broadcast,
    sink_broadcast,
    drop_mask_broadcast,
    merge_pads,
]
