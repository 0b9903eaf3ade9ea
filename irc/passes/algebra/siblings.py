"""Merges nodes that read one value, such as the products for Q, K and V, into one node and a Split."""

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.tensor.reshaping import Relabelling
from irc.passes.algebra.hoisting import split_into
from irc.passes.algebra.linear import MAX_READERS, Linear, as_linear, bias_after
from irc.passes.algebra.operands import (
    rebuilt,
    sole_user,
    stored,
)
from irc.rewrite import Decline, Replacement, match, rule

_MAX_MERGED_BYTES = 32 << 20


def _kind(linear: Linear) -> object:
    """Equal for products whose weights can lie side by side."""
    node, [axis] = linear.node, linear.output_axes
    shape = np.delete(linear.weights.shape, axis).tolist()
    zero = node.a_zero_point if isinstance(node, ops.MatMulInteger) else None
    zero_key = zero if zero is None or zero.constant is None else (zero.shape, zero.constant.tobytes())
    return type(node), node.attribute_key(), node.layout, linear.weights.dtype, shape, zero_key


def _is_split_into_heads(value: Output) -> bool:
    bias = bias_after(value)
    return isinstance(sole_user(value if bias is None else bias.output()), Relabelling)


def _weight_zeros(linear: Linear) -> Array | None:
    zeros = stored(linear.node.inputs[-1])
    return None if zeros is None or zeros.ndim > 1 else np.broadcast_to(zeros, linear.weights.shape[1])


@rule(match((ops.MatMul, ops.MatMulInteger, ops.Convolution), "x"), changes_rounding=True)
def merge_sibling_products(node: Node, x: Output) -> Replacement:
    """Products of one input with different weights are one product and a Split."""
    if not 1 < len(x.uses) <= MAX_READERS or (own := as_linear(node)) is None:
        return None
    others = [as_linear(user) for user, index in x.uses if index == 0 and type(user) is type(node)]
    group = [other for other in others if other and _kind(other) == _kind(own)]
    is_quantized = isinstance(node, ops.MatMulInteger)
    are_heads = all(_is_split_into_heads(member.node.output()) for member in group)
    if len(group) < 2 or not (is_quantized or are_heads or (len(group) > 2 and own.channel_axis < 0)):
        return Decline("the Split would cost what the merged product saves")
    if sum(member.weights.nbytes for member in group) > _MAX_MERGED_BYTES:
        return Decline("the weights are too large to copy")
    rest: list[Output | Array] = [*node.inputs[2:]]
    if isinstance(node, ops.MatMulInteger) and node.b_zero_point is not None:
        zeros = [array for member in group if (array := _weight_zeros(member)) is not None]
        if len(zeros) < len(group):
            return Decline("a zero point is not a constant for each column")
        rest[-1] = np.concatenate(zeros)
    [axis] = own.output_axes
    whole = rebuilt(node, [x, np.concatenate([member.weights for member in group], axis), *rest]).output()
    parts = split_into(whole, own.channel_axis, [member.weights.shape[axis] for member in group])
    return {member.node.output(): part for member, part in zip(group, parts, strict=True)}


def _span(node: Node) -> tuple[int, int, int] | None:
    """The axis, the start and the length of the one static run of positions that a node takes."""
    if isinstance(node, ops.Slice) and len(windows := node.windows() or {}) == 1:
        [(axis, taken)] = windows.items()
        if taken and taken.step == 1 and taken.start.is_static and taken.length.is_static:
            return axis, int(taken.start), int(taken.length)
    if isinstance(node, ops.Gather) and node.indices.partial_shape == (1,) and not node.batch_dims:
        picks, along = node.indices.ints(), node.known_axis(node.axis, node.data.rank)
        if picks and along is not None and picks[0] >= 0:
            return along, picks[0], 1
    return None


@rule(match((ops.Slice, ops.Gather), "x"))
def slices_into_split(node: Node, x: Output) -> Replacement:
    """Slices that take each position of an axis once are a Split."""
    if not 1 < len(x.uses) <= MAX_READERS or not x.element_type.is_float or not (own := _span(node)):
        return None
    axis, lengths = own[0], list[int]()
    spans = {user: span for user, index in x.uses if index == 0 and (span := _span(user)) and span[0] == axis}
    users = sorted(spans, key=spans.__getitem__)
    for _, start, length in map(spans.__getitem__, users):
        if start != sum(lengths) or not length:
            return Decline("the slices overlap or leave a gap")
        lengths.append(length)
    if len(users) < 2 or x.partial_shape[axis] != sum(lengths):
        return Decline("the slices do not provably cover the axis")
    return {user.output(): part for user, part in zip(users, split_into(x, axis, lengths), strict=True)}


RULES = [merge_sibling_products, slices_into_split]
