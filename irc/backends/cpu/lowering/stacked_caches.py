"""Spells a cache that stacks keys and values as one Concat, which can then append in place."""

from irc import ops
from irc.core.graph import post_order
from irc.core.output import Output
from irc.passes.base import Pass
from irc.rewrite import Decline, Replacement, match, rule


@rule(match(ops.Concat))
def append_to_stack(node: ops.Concat) -> Replacement:
    """stack(concat(past[i], new[i]) for each i) is concat(past, stack(new)), where that is stored."""
    if not any(type(user) is ops.Assign for user in node.users) or not (rank := node.output().rank):
        return None
    layers = [_unstacked(value) for value in node.inputs]
    joins = [layer.node for layer in layers if layer is not None and type(layer.node) is ops.Concat]
    if node.axis % rank or len(joins) != len(layers) or any(len(join.inputs) != 2 for join in joins):
        return None
    sources = [_picked_from(join.inputs[0], position) for position, join in enumerate(joins)]
    past, axes = sources[0], {join.axis % (rank - 1) for join in joins}
    if past is None or len(set(sources)) > 1 or len(axes) > 1 or past.partial_shape[0] != len(joins):
        return None
    additions = [join.inputs[1] for join in joins]
    if not all(new.partial_shape.same_as(additions[0].partial_shape) for new in additions):
        return Decline("the additions may differ in shape")
    if not set(joins).isdisjoint(post_order(new.node for new in additions)):
        return Decline("one addition depends on the result of another")
    whole = ops.Concat([past, ops.Concat([ops.Unsqueeze(new, [0]) for new in additions], 0)], axes.pop() + 1)
    parts = {join.output(): ops.Gather(whole, position, 0) for position, join in enumerate(joins)}
    return {node.output(): whole, **parts}


def _unstacked(value: Output) -> Output | None:
    node = value.node
    adds_axis = type(node) is ops.Unsqueeze and node.axes.ints() == [0]
    return node.inputs[0] if adds_axis else None


def _picked_from(value: Output, position: int) -> Output | None:
    """The tensor of which the value is the item at that position of the first axis."""
    node = value.node
    if type(node) is ops.Gather and node.known_axis(node.axis, node.data.rank) == 0:
        return node.data if node.indices.rank == 0 and node.indices.ints() == [position] else None
    if type(node) is ops.Squeeze and node.axes is not None and node.axes.ints() == [0]:
        split = node.data.node
        is_part = type(split) is ops.Split and split.known_axis(split.axis, node.data.rank) == 0
        return split.inputs[0] if is_part and node.data.index == position else None
    return None


class StackedCaches(Pass):
    rules = (append_to_stack,)
