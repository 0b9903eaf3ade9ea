"""Lowers the ops that rearrange elements by their positions. Most of them only change strides."""

import operator
from typing import Any

from irc import ops
from irc.backends.cpu.lowering import extents
from irc.backends.cpu.lowering.indexing import gathered
from irc.backends.cpu.lowering.lowerer import Lowerer, lowers, needed, working_type
from irc.backends.cpu.program.sizes import Size, abbreviated, apply, limits, nominal
from irc.backends.cpu.program.tensor import Tensor, replaced
from irc.backends.cpu.program.terms import (
    Number,
    Op,
    Term,
    load,
    position,
    size_term,
)
from irc.core.element_type import f64, i64


@lowers(ops.Identity, lazy=True)
def identity(lower: Lowerer, node: ops.Identity) -> Tensor:
    return lower.tensor(node.data)


@lowers(ops.Reshape, lazy=True, derives_sizes=True)
def reshape(lower: Lowerer, node: ops.Reshape) -> Tensor:
    tensor = lower.tensor(node.data)
    shape = lower.settled(node.output(), lambda: extents.reshaped(lower, node, tensor.shape))
    return lower.reshape(tensor, shape)


@lowers(ops.Squeeze, lazy=True)
def squeeze(lower: Lowerer, node: ops.Squeeze) -> Tensor:
    return lower.reshape(lower.tensor(node.data), lower.shape(node.output()))


@lowers(ops.Unsqueeze, lazy=True, derives_sizes=True)
def unsqueeze(lower: Lowerer, node: ops.Unsqueeze) -> Tensor:
    data, rank = lower.tensor(node.data), len(node.output().partial_shape)

    def sizes() -> list[Size]:
        flags = extents.named(extents.axes(lower, lower.listed(node.axes), rank), rank)
        lower.same(sum(flags), rank - data.rank, "the numbers of distinct axes and of all")
        places = [extents.unnamed_places(flags, place) for place in range(data.rank)]
        return [
            sum(map(operator.mul, choice, data.shape), flag)
            for flag, *choice in zip(flags, *places, strict=True)
        ]

    return lower.reshape(data, lower.settled(node.output(), sizes))


@lowers(ops.Transpose, lazy=True)
def transpose(lower: Lowerer, node: ops.Transpose) -> Tensor:
    return lower.tensor(node.data).transposed(needed(node.permutation, "the order is"))


@lowers(ops.Slice, lazy=True, derives_sizes=True)
def slice_axes(lower: Lowerer, node: ops.Slice) -> Tensor:
    tensor = lower.tensor(node.data)
    for number, (axis, window) in enumerate(needed(node.windows(), "the axes are").items()):
        start, length, step = needed(window, "a step is")
        if all(size.is_static or lower.knows(size) for size in (start, length)):
            first, count = lower.size(start), lower.size(length)
        else:
            ends = (lower.integers(source)[number] for source in (node.start, node.stop))
            first, count = extents.window(tensor.shape[axis], *ends, step=step)
        tensor = tensor.sliced(axis, first, count, step if abs(step) < 1 << 31 or limits(count)[1] > 1 else 1)
    return tensor


@lowers(ops.Split, ops.VariadicSplit, derives_sizes=True, takes_empty=True)
def split(lower: Lowerer, node: Any) -> list[Tensor]:
    tensor = lower.view(lower.tensor(node.data))
    axis = needed(node.known_axis(node.axis, tensor.rank), "the axis is")
    if lower.is_settled(node):
        lengths = [lower.shape(output)[axis] for output in node.outputs]
    else:
        lengths = extents.parts(lower, node, tensor.shape[axis])
    start: Size = 0
    parts = []
    for length in lengths:
        parts.append(tensor.sliced(axis, start, length))
        start = start + length
    lower.same(start, tensor.shape[axis], "the sum of the parts and the size")
    return parts


@lowers(ops.Concat, derives_sizes=True, takes_empty=True)
def concat(lower: Lowerer, node: ops.Concat) -> Tensor:
    parts = [lower.tensor(source) for source in node.inputs]
    axis, first = node.axis % parts[0].rank, parts[0].shape
    shape = lower.settled(node.output(), lambda: replaced(first, axis, sum(p.shape[axis] for p in parts)))
    leading = max(parts, key=lambda part: (part.varying_axes(), nominal(part.shape[axis])))
    joined = lower.allocate(parts[0].type, shape, leading.natural_order())
    start: Size = 0
    for part in parts:
        target = joined.sliced(axis, start, part.shape[axis])
        lower.store(target, lower.conformed(part, target.shape).term)
        start = start + part.shape[axis]
    lower.same(start, shape[axis], "the sum of the parts and the size")
    return joined


@lowers(ops.Broadcast, lazy=True, derives_sizes=True)
def broadcast(lower: Lowerer, node: ops.Broadcast) -> Tensor:
    tensor, wanted = lower.tensor(node.data), lower.integers(node.target_shape)
    sources = [wanted, tensor.shape] if node.mode == "bidirectional" else [wanted]
    shape = lower.settled(node.output(), lambda: extents.broadcast(sources))
    for size, result in zip(reversed(wanted), reversed(shape), strict=False):
        if size != 1:
            lower.require(size, "stretches", result, "the size {} does not broadcast to {}")
    if node.mode == "explicit" and node.axes_mapping is not None:
        mapping = needed(node.axes_mapping.ints(), "axes_mapping is")
        axes = [mapping.index(axis) if axis in mapping else None for axis in range(len(shape))]
        tensor = tensor.arranged([1 if axis is None else tensor.shape[axis] for axis in axes], axes)
    return lower.broadcast(tensor, shape)


@lowers(ops.Tile, lazy=True, derives_sizes=True)
def tile(lower: Lowerer, node: ops.Tile) -> Tensor:
    given, rank = lower.integers(node.repeats), len(node.output().partial_shape)
    for count in given:
        lower.require(0, "at_most", count, "a count must be at least {}, not {}")
    tensor, counts = lower.tensor(node.data).with_rank(rank), [*[1] * (rank - len(given)), *given]
    shape = lower.settled(node.output(), lambda: list(map(operator.mul, counts, tensor.shape)))
    sizes = [size for pair in zip(counts, tensor.shape, strict=True) for size in pair]
    axes = [axis for own in range(tensor.rank) for axis in (None, own)]
    return lower.reshape(lower.view(tensor).arranged(sizes, axes), shape)


@lowers(ops.Range, lazy=True, derives_sizes=True)
def count(lower: Lowerer, node: ops.Range) -> Tensor:
    shape, type = lower.settled(node.output(), lambda: [extents.steps(lower, node)]), node.output_type
    wide = i64 if type.is_integer else f64
    start, step = (lower.broadcast(lower.scalar(v), shape).term.to(wide) for v in (node.start, node.step))
    return Tensor(shape, (position(0, 1).to(wide) * step + start).to(working_type(type)))


@lowers(ops.Pad, derives_sizes=True)
def pad(lower: Lowerer, node: ops.Pad) -> Tensor:
    data, before = lower.view(lower.tensor(node.data)), lower.integers(node.pads_begin)
    shape = lower.settled(node.output(), lambda: extents.padded(lower, node, data.shape))
    after = [size - own - front for size, own, front in zip(shape, data.shape, before, strict=True)]
    padded = [axis for axis in range(data.rank) if before[axis] != 0 or after[axis] != 0]
    if node.pad_mode != "constant":
        for axis in padded:  # What is cropped goes first, and is not mirrored.
            front, back = (_excess(-amount) for amount in (before[axis], after[axis]))
            lower.require(front + back, "at_most", data.shape[axis], "it crops {} of {} elements")
            data = data.sliced(axis, front, data.shape[axis] - front - back)
            before[axis], after[axis] = before[axis] + front, after[axis] + back
        pickers = {
            axis: _folded(lower, node.pad_mode, data, axis, before[axis], after[axis]) for axis in padded
        }
        return gathered(data, shape, [None if axis in padded else axis for axis in range(data.rank)], pickers)
    if not padded:
        return data
    shifted, inside = data, None
    for axis in padded:
        at = position(axis, data.rank, -before[axis])
        here = (at >= 0) & (at < size_term(data.shape[axis], data.rank))
        shifted = shifted.sliced(axis, -before[axis], shape[axis])
        inside = here if inside is None else inside & here
    term = load(data.buffer, shifted.term.args[0], guard=inside)
    if inside is None or node.pad_value is None:
        return Tensor(shape, term)
    return Tensor(shape, inside.where(term, lower.broadcast(lower.scalar(node.pad_value), shape).term))


def _excess(amount: Size) -> Size:
    return 0 if limits(amount)[1] <= 0 else abbreviated(apply("max", amount, 0))


def _folded(lower: Lowerer, mode: str, data: Tensor, axis: int, before: Size, after: Size) -> Term:
    """The position within the data that a padded position repeats."""
    size, rank = data.shape[axis], data.rank
    lower.require(
        apply("min", before + after, 1), "at_most", size, "padding needs {} element, and there are {}"
    )
    at, last = position(axis, rank, -before), size_term(size - 1, rank)
    if mode == "edge":
        return at.clamped(Number(0, i64), last)
    if mode == "wrap":
        return at.apply(Op.FLOOR_MOD, size_term(size, rank))
    period = apply("max", size * 2 - 2, 1) if mode == "reflect" else size * 2
    ahead = at.apply(Op.ABS) if mode == "reflect" else at.apply(Op.MAXIMUM, -at - 1)
    if not all(limits(size - 1 - amount)[0] >= 0 for amount in (before, after)):
        ahead = ahead.apply(Op.MOD, size_term(period, rank))
    return ahead.apply(Op.MINIMUM, size_term(period - int(mode == "symmetric"), rank) - ahead)
