"""Rules that spell several steps which only pick positions as one Gather."""

from collections.abc import Sequence

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.node import Node
from irc.core.output import Output
from irc.core.shape import PartialShape
from irc.core.symint import Dimension
from irc.ops.tensor.reshaping import Relabelling
from irc.passes.simplify.slices import cuts
from irc.rewrite import Decline, Replacement, const, match, rule
from irc.rewrite.pattern import Pattern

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


def _spelled(value: Output) -> Output:
    """`value` or, for that of a Call, the same from the nodes inside it."""
    return value.node.decompose()[value.index] if isinstance(value.node, ops.Call) else value


def _coordinate_limits(table: Output) -> Sequence[Dimension]:
    """For rows of coordinates: the size that each column provably indexes from 0."""
    table = _spelled(table)
    node = table.node
    if isinstance(node, ops.NonMaxSuppression) and table.index == 0:
        return node.sizes()[:3]
    if isinstance(node, ops.Transpose) and node.permutation == [1, 0]:
        found = _spelled(node.data).node
        return found.data.partial_shape.dims if isinstance(found, ops.NonZero) and found.data.rank else ()
    return ()


def _column(name: str) -> Pattern:
    return match(ops.Gather, "table", const(name), const(f"{name}_axis"))


_FLAT_INDEX = match(ops.Add, _column("inner"), match(ops.Multiply, _column("outer"), "stride"), only_use=True)


@rule(match(ops.Gather, "flat", _FLAT_INDEX, const("axis")))
def gather_by_coordinates(
    node: ops.Gather,
    flat: Output,
    table: Output,
    stride: Output,
    outer: Array,
    inner: Array,
    axis: Array,
    outer_axis: Array,
    inner_axis: Array,
) -> Replacement:
    """Picking `i * n + j` from two merged axes is picking (i, j), when j is provably below n."""
    merging = _spelled(flat).node
    takes_columns = table.rank == 2 and outer_axis.item() % 2 == inner_axis.item() % 2 == 1
    if axis.item() or node.batch_dims or outer.ndim or inner.ndim or not takes_columns:
        return None
    if not isinstance(merging, Relabelling) or merging.data.node.function is None:
        return None
    x, shape = merging.data, merging.data.partial_shape
    if (x.rank or 0) < 2 or not flat.partial_shape.same_as(PartialShape([shape[0] * shape[1], *shape[2:]])):
        return None
    if stride.rank not in (0, 1) or stride.partial_shape.size != 1 or not stride.bounds().same_as(shape[1]):
        return None
    limits = _coordinate_limits(table)
    if not limits or not limits[inner.item()].at_most(shape[1]):
        return Decline("the inner index may be negative, or reach into the next row")
    return ops.GatherND(x, ops.Gather(table, [outer.item(), inner.item()], 1))


RULES = [gather_dropping_axis, gather_joined_slices, gather_by_coordinates]
