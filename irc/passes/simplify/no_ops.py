"""Rules for nodes that provably do nothing."""

import numpy as np

from irc import ops
from irc.core.element_type import Array, ElementType, boolean
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.tensor.reshaping import Relabelling
from irc.passes.rounding import shows_sign_of_zero
from irc.rewrite import Decline, Replacement, const, either, match, rule

_MANTISSA_BITS = {"bf16": 8, "f16": 11, "f32": 24, "f64": 53}
_WIDER_FLOATS = {"bf16": ("f32", "f64"), "f16": ("f32", "f64"), "f32": ("f64",)}


def unless_broadcast(x: Output, node: Node) -> Replacement:
    """`x` in place of a node that gives its elements, if that also keeps the shape."""
    return x if x.partial_shape.same_as(node.outputs[0].partial_shape) else Decline("the shape may change")


def _all_equal(array: Array, value: float) -> bool:
    return array.size > 0 and array.flat[0] == value and bool((array == value).all())


@rule(match(ops.Identity, "x"))
def drop_identity(x: Output) -> Replacement:
    """Identity(x) is x."""
    return x


@rule(match((Relabelling, ops.Broadcast, ops.Tile), "x"))
def drop_same_shape(x: Output, node: Node) -> Replacement:
    """A Reshape, Squeeze, Broadcast or Tile that keeps the shape keeps the tensor."""
    return unless_broadcast(x, node)


@rule(match(ops.Transpose, "x"))
def drop_transpose(x: Output, node: ops.Transpose) -> Replacement:
    """The identity permutation moves nothing."""
    order = node.permutation
    return x if order is not None and order == sorted(order) else None


@rule(match(ops.Pad, "x", const("before"), const("after")))
def drop_pad(x: Output, before: Array, after: Array) -> Replacement:
    """A Pad of nothing."""
    return None if before.any() or after.any() else x


@rule(either(match(ops.Concat, "x"), match((ops.Split, ops.VariadicSplit), "x")))
def drop_single_part(x: Output, node: Node) -> Replacement:
    """A Concat of one input, or a Split into one part."""
    return x if len(node.inputs if isinstance(node, ops.Concat) else node.outputs) == 1 else None


@rule(match((ops.ReduceSum, ops.ReduceProd, ops.ReduceMean, ops.ReduceMax, ops.ReduceMin,
             ops.ReduceLogicalAnd, ops.ReduceLogicalOr), "x"))  # fmt: skip
def drop_reduction(x: Output, node: ops.ReduceSum) -> Replacement:
    """Reducing single elements only drops axes."""
    axes = node.reduced_axes
    if axes is None or any(x.partial_shape[axis] != 1 for axis in axes):
        return None
    return x if node.keep_dims or not axes else ops.Squeeze(x, axes)


@rule(match((ops.Multiply, ops.Divide, ops.Power, ops.LogicalAnd), "x", const("one")))
def drop_times_one(x: Output, one: Array, node: Node) -> Replacement:
    """x * 1, x / 1, x ** 1, and x and true."""
    return unless_broadcast(x, node) if _all_equal(one, 1) else None


@rule(match((ops.Add, ops.Subtract, ops.LogicalOr, ops.LogicalXor), "x", const("zero")))
def drop_plus_zero(x: Output, zero: Array, node: Node) -> Replacement:
    """x - 0, x or false, and x + 0 for integers or with a negative zero."""
    if not _all_equal(zero, 0):
        return None
    if x.element_type.is_float and (np.signbit(zero) != isinstance(node, ops.Add)).any():
        return Decline("it turns -0.0 into 0.0")
    return unless_broadcast(x, node)


@rule(match((ops.Add, ops.Subtract), "x", const("zero")), changes_rounding=True)
def drop_plus_float_zero(x: Output, zero: Array, node: Node) -> Replacement:
    """x + 0.0 only rounds -0.0 to 0.0."""
    if not _all_equal(zero, 0):
        return None
    if shows_sign_of_zero(node.output()):
        return Decline("the sign of a zero would become that of an infinity")
    return unless_broadcast(x, node)


@rule(match((ops.Floor, ops.Ceiling, ops.Round), "x"))
def drop_rounding(x: Output) -> Replacement:
    """Whole numbers need no rounding."""
    source = x.node.data if isinstance(x.node, ops.Convert) else x
    is_whole = source.element_type.is_integral or isinstance(x.node, ops.Floor | ops.Ceiling | ops.Round)
    return x if is_whole else None


@rule(match((ops.Abs, ops.Relu, ops.Clamp), "x"))
def drop_limit_by_bounds(x: Output, node: Node) -> Replacement:
    """Integers that already lie within the limits."""
    if not x.element_type.is_integer:
        return None
    low, high = node.integer_limits() if isinstance(node, ops.Clamp) else (0, np.inf)
    return x if low <= x.bounds().min and x.bounds().max <= high else Decline("the bounds reach past it")


@rule(match((ops.Maximum, ops.Minimum), "x", "other"))
def drop_extremum_by_bounds(x: Output, other: Output, node: Node) -> Replacement:
    """The maximum or minimum of integers whose ranges do not overlap."""
    if not x.element_type.is_integer:
        return None
    low, high = (other, x) if isinstance(node, ops.Maximum) else (x, other)
    return unless_broadcast(x, node) if low.bounds().at_most(high.bounds()) else Decline("the ranges overlap")


@rule(match(ops.Select, "condition", "a", "b"))
def drop_decided_select(condition: Output, a: Output, b: Output, node: Node) -> Replacement:
    """A Select that always picks the same input."""
    known = condition.bounds()
    return unless_broadcast(a if known.min else b, node) if known.is_static or a is b else None


@rule(match((ops.LogicalAnd, ops.LogicalOr), "x", "other"))
def drop_decided_operand(x: Output, other: Output, node: Node) -> Replacement:
    """x and x, x or x, and either with an operand that bounds show to be neutral."""
    is_neutral = other is x or other.bounds() == int(isinstance(node, ops.LogicalAnd))
    return unless_broadcast(x, node) if is_neutral else None


@rule(match(ops.Convert, "x"))
def drop_convert(x: Output, node: ops.Convert) -> Replacement:
    """A Convert to the type that x has."""
    return x if x.element_type is node.destination_type else None


@rule(match(ops.Convert, match(ops.Convert, "x", name="inner")))
def merge_converts(x: Output, inner: ops.Convert, node: ops.Convert) -> Replacement:
    """A Convert that loses nothing can be skipped."""
    if not _holds(inner.destination_type, x):
        return Decline(f"{inner.destination_type} does not hold every value")
    if x.constant is not None:
        return Decline("it decompresses weights")
    wanted = node.destination_type
    if inner.destination_type.is_float and x.element_type.is_integral and not wanted.is_float:
        # Integers wrap around where floats do not.
        return (
            ops.Convert(x, wanted) if wanted is boolean or _holds(wanted, x) else Decline("it may overflow")
        )
    return x if x.element_type is wanted else ops.Convert(x, wanted)


def _holds(kind: ElementType, x: Output) -> bool:
    if x.element_type.is_float:
        return kind.name in _WIDER_FLOATS.get(x.element_type.name, ())
    if not x.element_type.is_integral or not (kind.is_integral or kind.name in _MANTISSA_BITS):
        return False
    limit = 1 << _MANTISSA_BITS.get(kind.name, 0)
    low, high = kind.range if kind.is_integral else (-limit, limit)
    known = x.bounds()
    own_low, own_high = x.element_type.range
    return low <= max(known.min, own_low) and min(known.max, own_high) <= high


RULES = [
    drop_identity, drop_same_shape, drop_transpose, drop_pad, drop_single_part, drop_reduction,
    drop_times_one, drop_plus_zero, drop_plus_float_zero, drop_rounding, drop_limit_by_bounds,
    drop_extremum_by_bounds, drop_decided_select, drop_decided_operand, drop_convert, merge_converts,
]  # fmt: skip
