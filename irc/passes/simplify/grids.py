"""Rules for gathers whose indices only count up, which are slices."""

from irc import ops
from irc.core.output import Output
from irc.rewrite import Decline, Replacement, const, match, rule


def _counter(indices: Output) -> tuple[int, ops.Range] | None:
    """The axis along which the indices are 0, 1, 2..., whatever the other axes, and the Range."""
    node = indices.node
    if isinstance(node, ops.Range):
        counts = all(v.element_type.is_integer for v in node.inputs) and node.output_type.bitwidth == 64
        return (0, node) if counts and node.start.ints() == [0] and node.step.ints() == [1] else None
    if not isinstance(node, ops.Unsqueeze | ops.Broadcast) or indices.rank is None:
        return None
    if (inner := _counter(node.data)) is None:
        return None
    axis, source = inner
    if isinstance(node, ops.Unsqueeze):
        added = node.axes.ints()
        kept = [a for a in range(indices.rank) if a not in node.normal_axes(added or [], indices.rank)]
        return None if added is None else (kept[axis], source)
    axis += indices.rank - len(node.data.partial_shape)
    is_kept = indices.partial_shape[axis].same_as(source.output().partial_shape[0])
    return (axis, source) if is_kept and node.mode != "explicit" else None


def _is_whole(x: Output, axis: int, counter: ops.Range) -> bool:
    return x.partial_shape[axis].same_as(counter.output().partial_shape[0])


@rule(match(ops.Gather, "x", match(ops.Range, name="counter"), const()))
def gather_by_range(x: Output, counter: ops.Range, node: ops.Gather) -> Replacement:
    """Picking positions 0, 1, 2... to the end of the axis picks everything."""
    axis = node.known_axis(node.axis, x.rank)
    if axis is None or node.batch_dims or _counter(counter.output()) is None:
        return None
    return x if _is_whole(x, axis, counter) else Decline("it may stop before the end")


@rule(match(ops.GatherND, "x", match(ops.Concat, name="grid", only_use=True)))
def gather_by_grid(x: Output, grid: ops.Concat, node: ops.GatherND) -> Replacement:
    """Indexing by a mesh of ranges takes a corner of x."""
    rank = grid.output().rank
    if node.batch_dims or rank is None or x.rank is None or grid.axis % rank != rank - 1:
        return None
    counters = [found for part in grid.inputs if part.partial_shape[-1] == 1 and (found := _counter(part))]
    axes = [axis for axis, _ in counters]
    if len(counters) < len(grid.inputs) or axes != sorted({*axes} - {rank - 1}):
        return Decline("the indices do not count along axes of their own, in order")
    shape = node.output().partial_shape
    if any(shape[axis] != 1 for axis in range(rank - 1) if axis not in axes):
        return Decline("the indices repeat")
    lengths = {axis: ops.ShapeOf(counter) for axis, counter in counters}
    rest = ops.Slice(ops.ShapeOf(x), [len(axes)], [x.rank], [1])
    for position, (axis, counter) in enumerate(counters):
        if not _is_whole(x, position, counter):
            x = ops.Slice(x, [0], lengths[axis], [1], [position]).output()
    # A Slice clamps where the gather fails, so only the Reshape lets inference know the exact sizes.
    return ops.Reshape(x, ops.Concat([*(lengths.get(axis, [1]) for axis in range(rank - 1)), rest], 0))


RULES = [gather_by_range, gather_by_grid]
