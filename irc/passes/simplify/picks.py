"""Rules that spell several steps which only pick positions as one Gather."""

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.node import Node
from irc.core.output import Output
from irc.passes.simplify.slices import cuts
from irc.rewrite import Decline, Replacement, const, match, rule

_MOST_POSITIONS = 16
"""A longer run is copied faster as a slice."""


def _picked(node: Node) -> tuple[int, list[int]] | None:
    """The one axis that a Slice cuts, and the few static positions that it takes there."""
    windows = cuts(node) if isinstance(node, ops.Slice) else None
    if not windows or len(windows) > 1:
        return None
    [(axis, (start, length, step))] = windows.items()
    if not (start.is_static and length.is_static and 0 < length.min <= _MOST_POSITIONS):
        return None
    return axis, [int(start) + step * place for place in range(int(length))]


@rule(match(ops.Squeeze, match(ops.Slice, "x", name="cut", only_use=True), const("axes")))
def gather_dropping_axis(x: Output, cut: ops.Slice, axes: Array) -> Replacement:
    """Slicing one position and dropping its axis is picking that position."""
    if (found := _picked(cut)) is None or x.rank is None or axes.size != 1:
        return None
    axis, positions = found
    if axes.item() % x.rank != axis or len(positions) > 1:
        return None
    return ops.Gather(x, np.int64(positions[0]), axis)


@rule(match(ops.Concat))
def gather_joined_slices(node: ops.Concat) -> Replacement:
    """Joining short slices of one tensor along their axis is picking their positions."""
    if len(node.inputs) > _MOST_POSITIONS:
        return None
    picks = [pick for part in node.inputs if (pick := _picked(part.node))]
    if not picks or len(picks) < len(node.inputs):
        return None
    x, rank = node.inputs[0].node.inputs[0], len(node.output().partial_shape)
    has_one_source = all(part.node.inputs[0] is x for part in node.inputs)
    if not has_one_source or any(axis != node.axis % rank for axis, _ in picks):
        return None
    if x.elements() is not None or all(len(part.uses) > 1 for part in node.inputs):
        return Decline("no slice would go")
    return ops.Gather(x, np.array([place for _, places in picks for place in places], np.int64), node.axis)


RULES = [gather_dropping_axis, gather_joined_slices]
