"""Rules for Concat and Split."""

import itertools

import numpy as np

from irc import ops
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.tensor.joining import SplitBase
from irc.ops.tensor.slicing import Window
from irc.passes.simplify.slices import constant_slice, cuts
from irc.rewrite import Decline, Replacement, match, rule


def _joined(parts: list[Output], like: ops.Concat) -> Replacement:
    if parts == like.inputs:
        return None
    return parts[0] if len(parts) == 1 else ops.Concat(parts, like.axis)


def _along(node: Node, axis: int) -> bool:
    """Does a Concat or a Split work along `axis`?"""
    rank = node.outputs[0].rank
    own = [node.axis] if isinstance(node, ops.Concat) else node.inputs[1].ints()
    return own is not None and (own[0] == axis or (rank is not None and (own[0] - axis) % rank == 0))


@rule(match(ops.Concat))
def drop_empty_parts(node: ops.Concat) -> Replacement:
    """A part of length 0 adds nothing."""
    return _joined([v for v in node.inputs if v.partial_shape[node.axis] != 0] or node.inputs[:1], node)


@rule(match(ops.Concat))
def flatten_concats(node: ops.Concat) -> Replacement:
    """A Concat of Concats along one axis is one Concat."""

    def is_nested(part: Output) -> bool:
        return isinstance(part.node, ops.Concat) and len(part.uses) == 1 and _along(part.node, node.axis)

    # The outermost does it for all, so that a long chain costs no more than its length.
    users = node.users
    if len(users) == 1 and isinstance(users[0], ops.Concat) and _along(users[0], node.axis):
        return None if len(node.output().uses) == 1 else Decline("it is read twice")
    parts, pending = [], node.inputs[::-1]
    while pending:
        part = pending.pop()
        if is_nested(part):
            pending += part.node.inputs[::-1]
        else:
            parts.append(part)
    return _joined(parts, node)


@rule(match(ops.Concat))
def join_constant_parts(node: ops.Concat) -> Replacement:
    """Small constants side by side are one constant."""
    parts: list[Output] = []
    for is_known, run in itertools.groupby(node.inputs, lambda v: v.constant is not None and v.is_small):
        group = list(run)
        arrays = [part.constant for part in group if part.constant is not None]
        parts += (
            [ops.Constant(np.concatenate(arrays, node.axis)).output()] if is_known and group[1:] else group
        )
    return _joined(parts, node)


@rule(match(ops.Concat))
def concat_of_split(node: ops.Concat) -> Replacement:
    """All the parts of a Split, in order, are its input."""
    parts, index = [], 0
    while index < len(node.inputs):
        source = node.inputs[index].node
        count = len(source.outputs)
        whole = isinstance(source, SplitBase) and node.inputs[index : index + count] == source.outputs
        whole = whole and _along(source, node.axis)
        parts.append(source.inputs[0] if whole else node.inputs[index])
        index += count if whole else 1
    return _joined(parts, node)


@rule(match(ops.Concat))
def concat_of_slices(node: ops.Concat) -> Replacement:
    """Neighbouring windows of one tensor are one window."""
    parts = node.inputs[:1]
    for part in node.inputs[1:]:
        both = _neighbours(parts[-1], part, node.axis)
        parts[-1:] = [parts[-1], part] if both is None else [both]
    return _joined(parts, node)


def _neighbours(left: Output, right: Output, axis: int) -> Output | None:
    a, b = left.node, right.node
    if not (isinstance(a, ops.Slice) and isinstance(b, ops.Slice) and a.data is b.data and a.data.rank):
        return None
    first, second, axis = cuts(a), cuts(b), axis % a.data.rank
    if (
        not first
        or not second
        or axis not in first
        or axis not in second
        or len(left.uses) + len(right.uses) > 2
    ):
        return None
    one, two = first.pop(axis), second.pop(axis)
    if first != second or (one.step, two.step) != (1, 1) or not two.start.same_as(one.start + one.length):
        return None
    if any(not w.start.same_as(w.start) or not w.length.same_as(w.length) for w in first.values()):
        return None  # Equal intervals without expressions prove nothing.
    return constant_slice(a.data, first | {axis: Window(one.start, one.length + two.length, 1)})


@rule(match(SplitBase, match(ops.Concat, name="joined")))
def split_of_concat(joined: ops.Concat, node: SplitBase) -> Replacement:
    """Cutting at the seams gives back the parts."""
    if len(joined.inputs) != len(node.outputs) or not _along(node, joined.axis):
        return None
    pairs = zip(joined.inputs, node.outputs, strict=True)
    if not all(a.partial_shape[joined.axis].same_as(b.partial_shape[joined.axis]) for a, b in pairs):
        return Decline("the cuts may miss the seams")
    return list(joined.inputs)


RULES = [
    drop_empty_parts, flatten_concats, join_constant_parts, concat_of_split, concat_of_slices,
    split_of_concat,
]  # fmt: skip
