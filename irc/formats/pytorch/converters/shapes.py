"""Ops that reshape, cut, join and pad."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from irc import ops
from irc.core.element_type import i64
from irc.core.errors import UnsupportedError
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.core.symint import INT64_MAX
from irc.formats.pytorch.converters.registry import Operand, Size, Traced, axes_of, converter, number, vector
from irc.formats.pytorch.tensors import expression_of
from irc.ops.idioms import (
    Made,
    along,
    arange,
    cast,
    flipped,
    ints,
    moved,
    normal_axis,
    rank_of,
    reshape,
    size,
    sizes,
)


@converter("view.default", "_unsafe_view")
def view(x: Output, shape: Sequence[Size]) -> Made:
    return ops.Reshape(x, vector(shape))


@converter("permute")
def permute(x: Output, order: Sequence[int]) -> Made:
    return ops.Transpose(x, ints([axis % len(order) for axis in order])) if len(order) > 1 else x


@converter("unsqueeze")
def unsqueeze(x: Output, axis: int) -> Made:
    return ops.Unsqueeze(x, ints([axis]))


@converter("squeeze.dim", "squeeze.dims")
def squeeze(x: Output, dims: Sequence[int] | int, *, traced: Traced) -> Made:
    """Which of the axes go was decided when torch traced."""
    shape = traced.arguments[0].shape
    ones = [axis for axis in axes_of(x, dims) if dims != [] and expression_of(shape[axis]) == 1]
    return ops.Squeeze(x, ints(ones)) if ones else x


@converter("expand")
def expand(x: Output, shape: Sequence[Size]) -> Made:
    return ops.Broadcast(x, vector([1 if n == -1 else n for n in shape]), mode="bidirectional")


@converter("repeat")
def repeat(x: Output, counts: Sequence[Size]) -> Made:
    return ops.Tile(x, vector(counts)) if counts else x


@converter("cat")
def concatenate(parts: Sequence[Output], axis: int, *, traced: Traced) -> Made:
    """An empty vector may be joined to tensors of any rank."""
    return ops.Concat([cast(part, traced.kind) for part in parts if part.rank == traced.result.ndim], axis)


@converter("split_with_sizes")
def split(x: Output, lengths: Sequence[Size], axis: int) -> Node:
    return ops.VariadicSplit(x, axis, vector(lengths))


def _window(axis: int, start: Size | None, end: Size | None, step: Size) -> list[Value]:
    return [
        vector([n]) for n in (0 if start is None else start, INT64_MAX if end is None else end, step, axis)
    ]


@converter("slice.Tensor")
def slice_along(x: Output, axis: int, start: Size | None, end: Size | None, step: Size) -> Made:
    return ops.Slice(x, *_window(axis, start, end, step))


@converter("slice_scatter")
def replace_slice(
    x: Output, updates: Output, axis: int, start: Size | None, end: Size | None, step: Size
) -> Made:
    """The slices are picked from both tensors joined, which needs no index for each element."""
    count = size(x, axis)
    replaced = ops.Slice(arange(count), *_window(0, start, end, step))
    picks = ops.ScatterElementsUpdate(arange(count), replaced, arange(size(updates, axis)) + count, 0)
    return ops.Gather(ops.Concat([x, cast(updates, x.element_type)], axis), picks, axis)


@converter("select_scatter")
def replace_item(x: Output, update: Output, axis: int, index: Size) -> Made:
    axis, count = normal_axis(axis, rank_of(x)), size(x, axis)
    is_chosen = along(ops.Equal(arange(count), index % count), axis, rank_of(x))
    return ops.Select(is_chosen, ops.Unsqueeze(cast(update, x.element_type), [axis]), x)


@converter("flip")
def flip(x: Output, dims: Sequence[int]) -> Made:
    return reduce(flipped, axes_of(x, dims) if dims else [], x)


def _padded(mode: Any, /, x: Output, pads: Sequence[Size], value: Operand | None = None) -> Made:
    """torch lists a pair for each axis, from the last."""
    rest = [0] * (rank_of(x) - len(pads) // 2)
    before, after = (vector([*rest, *pads[side::2][::-1]]) for side in (0, 1))
    if mode != "constant" and not all(isinstance(amount, Output) or amount >= 0 for amount in pads):
        raise UnsupportedError("negative pads are supported only with a constant")
    return (
        ops.Pad(x, before, after, None if value is None else number(value, x.element_type), mode)
        if pads
        else x
    )


converter("constant_pad_nd")(partial(_padded, "constant"))
converter(*(f"reflection_pad{n}d" for n in (1, 2, 3)))(partial(_padded, "reflect"))
converter(*(f"replication_pad{n}d" for n in (1, 2, 3)))(partial(_padded, "edge"))


@converter("diagonal.default")
def diagonal(x: Output, offset: int, first: int, second: int) -> Made:
    rank = rank_of(x)
    pair = [normal_axis(first, rank), normal_axis(second, rank)]
    matrices = ops.Transpose(x, [*(axis for axis in range(rank) if axis not in pair), *pair])
    rows, columns, (top, left) = size(x, first), size(x, second), (max(-offset, 0), max(offset, 0))
    places = arange(ops.Minimum(rows - top, columns - left)) * (columns + 1) + (columns * top + left)
    return ops.Gather(reshape(matrices, sizes(matrices, 0, -2), vector([rows * columns])), places, -1)


@converter("unfold")
def unfold(x: Output, axis: int, length: int, step: int) -> Made:
    axis = normal_axis(axis, rank_of(x))
    starts = ops.Range(np.int64(0), size(x, axis) - (length - 1), np.int64(step), i64)
    return moved(ops.Gather(x, ops.Unsqueeze(starts, [1]) + arange(length), axis), axis + 1, -1)


@converter("as_strided")
def as_strided(
    x: Output, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None, *, traced: Traced
) -> Made:
    """It reads memory, so the tensor must be all that its storage holds, in some order of the axes."""
    example, known = traced.arguments[0], torch.fx.experimental.symbolic_shapes.statically_known_true
    order = list(example.dim_order())
    fills = known(example.untyped_storage().nbytes() == example.numel() * example.element_size())
    if not (fills and torch._prims_common.is_non_overlapping_and_dense_or_false(example)):
        raise UnsupportedError("its operand is a part of another tensor")
    places = number(offset or 0 if isinstance(offset, int | None) else offset, i64)
    for axis, (count, stride) in enumerate(zip(shape, strides, strict=True)):
        places = places + along(arange(count) * stride, axis, len(shape))
    return ops.Gather(reshape(permute(x, order), [-1]), places, 0)
