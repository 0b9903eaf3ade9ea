"""Rules for Slice and Gather."""

import bisect
import itertools
from collections.abc import Mapping

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.output import Output
from irc.core.symint import INT64_MAX, Dimension, sym
from irc.ops.tensor.slicing import Window, window
from irc.rewrite import Decline, Replacement, const, match, rule


def cuts(node: ops.Slice) -> dict[int, Window] | None:
    """The windows of the axes that the Slice does not take whole, where all are known."""
    windows, shape = node.windows(), node.data.partial_shape
    if windows is None or None in windows.values():
        return None
    return {axis: w for axis, w in windows.items() if w is not None and not _is_whole(w, shape[axis])}


def _is_whole(taken: Window, size: Dimension) -> bool:
    return taken.length.same_as(size) and (taken.step > 0 or size.max <= 1)


def constant_slice(x: Output, windows: Mapping[int, Window]) -> Output | None:
    """x cut to `windows` with constant ends, if there are such."""
    rows = []
    for axis, taken in sorted(windows.items()):
        if not _is_whole(taken, x.partial_shape[axis]):
            ends = _constant_ends(taken, x.partial_shape[axis])
            if ends is None:
                return None
            rows.append((*ends, taken.step, axis))
    return ops.Slice(x, *map(list, zip(*rows, strict=True))).output() if rows else x


def _constant_ends(taken: Window, size: Dimension) -> tuple[int, int] | None:
    """A start and a stop that give the window at every size: counted from the front or the back."""
    end = taken.start + taken.length * taken.step
    starts, stops = (
        [int(n) for n in (place.max, (place - size).min) if abs(n) < INT64_MAX]
        for place in (taken.start, end)
    )
    for start, stop in itertools.product(starts, [INT64_MAX if taken.step > 0 else -INT64_MAX, *stops]):
        found = window(size, sym(start), sym(stop), taken.step)
        if found.length.same_as(taken.length) and found.start.same_as(taken.start):
            return start, stop
    return None


@rule(match(ops.Slice, "x"))
def simplify_slice(x: Output, node: ops.Slice) -> Replacement:
    """Drop a Slice that takes everything, and give one constant ends where that is the same."""
    windows = cuts(node)
    if windows is None or (windows and all(source.constant is not None for source in node.inputs[1:])):
        return None
    found = constant_slice(x, windows)
    return Decline("no constant ends give the same window") if found is None else found


@rule(match(ops.Slice, match(ops.Slice, "x", name="inner")))
def merge_slices(x: Output, inner: ops.Slice, node: ops.Slice) -> Replacement:
    """A window of a window is a window."""
    first, second = cuts(inner), cuts(node)
    if first is None or second is None:
        return None
    for axis, taken in second.items():
        outer = first.get(axis, Window(sym(0), taken.length, 1))
        first[axis] = Window(outer.start + taken.start * outer.step, taken.length, outer.step * taken.step)
    found = constant_slice(x, first) if all(abs(w.step) < INT64_MAX for w in first.values()) else None
    return Decline("no constant ends give the same window") if found is None else found


def _part_at(joined: ops.Concat, position: Dimension) -> int:
    """A late part that provably starts no later than `position`, or else the first."""
    later = range(1, len(joined.inputs))
    return bisect.bisect_left(later, True, key=lambda index: not joined.offsets[index].at_most(position))


@rule(match(ops.Slice, match(ops.Concat, name="joined")))
def slice_of_concat(joined: ops.Concat, node: ops.Slice) -> Replacement:
    """A window that lies in one part of a Concat, or covers whole parts, needs only those."""
    windows = cuts(node)
    taken = windows and windows.get(joined.axis % len(joined.output().partial_shape))
    if not windows or not taken or taken.step != 1:
        return None
    axis, offsets = joined.axis % len(node.data.partial_shape), joined.offsets
    first, end = _part_at(joined, taken.start), taken.start + taken.length
    last = bisect.bisect_left(offsets, True, first + 1, len(joined.inputs), key=end.at_most)
    if last - first == len(joined.inputs) or (last - first > 1 and len(node.data.uses) > 1):
        return Decline("the window may span parts")
    parts = joined.inputs[first:last]
    source = parts[0] if len(parts) == 1 else ops.Concat(parts, axis).output()
    found = constant_slice(source, windows | {axis: taken._replace(start=taken.start - offsets[first])})
    return Decline("no constant ends give the same window") if found is None else found


@rule(match(ops.Gather, match(ops.Concat, name="joined"), const("index"), const("axis")))
def gather_of_concat(joined: ops.Concat, index: Array, axis: Array, node: ops.Gather) -> Replacement:
    """Picking from one part of a Concat needs only that part."""
    rank = node.data.rank
    if rank is None or node.batch_dims or not index.size or (axis.item() - joined.axis) % rank:
        return None
    offsets = joined.offsets
    if index.min() < 0 <= index.max():
        return None
    low, high = (offsets[-1] * int(n < 0) + int(n) for n in (index.min(), index.max()))
    at = _part_at(joined, low)
    shift = low - offsets[at] - int(index.min())
    if offsets[at].at_most(low) and (high + 1).at_most(offsets[at + 1]) and shift.is_static:
        return ops.Gather(joined.inputs[at], np.asarray(index.astype(np.int64) + int(shift)), axis)
    return Decline("the indices may span parts")


@rule(match(ops.Gather, "x", const("indices"), const("axis")))
def gather_everything(x: Output, indices: Array, axis: Array, node: ops.Gather) -> Replacement:
    """Picking every position in order only changes the shape."""
    size = x.partial_shape[axis.item()]
    if node.batch_dims or indices.ndim > 1 or size != indices.size or not indices.size:
        return None
    if not np.array_equal(indices.ravel() % indices.size, np.arange(indices.size)):
        return Decline("the order changes")
    return x if indices.ndim else ops.Squeeze(x, [axis.item()])


_PICKED = match(ops.Gather, "x", const("index"), const("axis"), name="picked", only_use=True)


@rule(match(ops.Unsqueeze, _PICKED, const("axes")))
def gather_keeping_axis(x: Output, index: Array, axis: Array, picked: ops.Gather, axes: Array) -> Replacement:
    """Picking one position and putting the axis back is picking a list of one."""
    if (
        index.ndim
        or axes.size != 1
        or not x.rank
        or picked.batch_dims
        or (axes.item() - axis.item()) % x.rank
    ):
        return None
    return ops.Gather(x, index.reshape(1), axis)


@rule(
    match(
        ops.Gather,
        const("table"),
        match(ops.Slice, const("indices"), name="cut", only_use=True),
        const("axis"),
    )
)
def gather_before_slice(
    table: Array, indices: Array, cut: ops.Slice, axis: Array, node: ops.Gather
) -> Replacement:
    """Looking up a window of constant indices is a window of the whole lookup, which then folds."""
    if axis.item() or node.batch_dims or cut.axes is None or (axes := cut.axes.ints()) is None:
        return None
    if len(node.data.uses) > 1 or not isinstance(node.data.node, ops.Constant) or indices.size > len(table):
        return Decline("the weights would grow")
    if not indices.size or indices.min() < -len(table) or indices.max() >= len(table):
        return Decline("an index that the window may leave out is out of range")
    in_order = np.array_equal(indices.ravel(), np.arange(len(table)))
    rows = table.reshape(*indices.shape, *table.shape[1:]) if in_order else table[indices]
    return ops.Slice(rows, cut.start, cut.stop, cut.step, [a % indices.ndim for a in axes])


RULES = [
    simplify_slice, merge_slices, slice_of_concat, gather_of_concat, gather_everything,
    gather_keeping_axis, gather_before_slice,
]  # fmt: skip
