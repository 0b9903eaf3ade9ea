"""Ops that pick, put, sort and count by index."""

import numpy as np

from irc import ops
from irc.core import element_type as et
from irc.core.element_type import ElementType
from irc.core.errors import UnsupportedError
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.onnx.emitters.common import (
    as_index_type,
    axis_of,
    index_tensor,
    rank_of,
    reshaped,
    transposed,
    working_type,
)
from irc.formats.onnx.writer.builder import Builder, Emitted, Operand, emitter

_REDUCTIONS = {
    "none": (None, 0),
    "sum": ("add", 16),
    "prod": ("mul", 16),
    "min": ("min", 18),
    "max": ("max", 18),
}


@emitter(ops.GatherElements)
def gather_elements(g: Builder, node: ops.GatherElements) -> Emitted:
    return g.op("GatherElements", node.data, index_tensor(g, node.indices), axis=node.axis)


def _coordinates(g: Builder, indices: Output) -> Operand:
    return index_tensor(g, indices) if g.opset >= 29 else g.cast(indices, et.i64)


@emitter(ops.GatherND)
def gather_nd(g: Builder, node: ops.GatherND) -> Emitted:
    if node.batch_dims:
        g.require(12, "batch_dims")
    return g.op("GatherND", node.data, _coordinates(g, node.indices), batch_dims=node.batch_dims or None)


def _reduction(g: Builder, name: str) -> str | None:
    if name not in _REDUCTIONS:
        raise UnsupportedError(f'a scatter has no reduction "{name}"')
    spelled, since = _REDUCTIONS[name]
    g.require(since, f'the reduction "{name}"')
    return spelled


@emitter(ops.ScatterNDUpdate)
def scatter_nd(g: Builder, node: ops.ScatterNDUpdate) -> Emitted:
    updates, name = (-node.updates, "sum") if node.reduction == "sub" else (node.updates, node.reduction)
    picks, rank = node.indices.partial_shape, node.data.rank
    if updates.partial_shape.size == 1 and rank is not None and picks.rank and picks[-1].is_static:
        updates = reshaped(updates, [1] * (picks.rank - 1 + rank - int(picks[-1])))
    return g.op("ScatterND", node.data, _coordinates(g, node.indices), updates, reduction=_reduction(g, name))


@emitter(ops.ScatterElementsUpdate)
def scatter_elements(g: Builder, node: ops.ScatterElementsUpdate) -> Emitted:
    axis, indices = axis_of(g, node.axis, node.data), index_tensor(g, node.indices)
    op_type, reduction = "ScatterElements" if g.opset >= 11 else "Scatter", _reduction(g, node.reduction)
    data: Operand = node.data
    if reduction and not node.use_init_val:
        # The places that are hit first take what the reduction leaves unchanged.
        neutral = {"sum": 0, "prod": 1}.get(node.reduction)
        fill = node.updates if neutral is None else _filled(neutral, node.updates)
        data = g.op(op_type, data, indices, fill, axis=axis)
    return g.op(op_type, data, indices, node.updates, axis=axis, reduction=reduction)


def _filled(number: int, like: Output) -> Node:
    return ops.Broadcast(ops.Constant(np.array(number, like.element_type.dtype)), ops.ShapeOf(like))


@emitter(ops.ScatterUpdate)
def scatter_slices(g: Builder, node: ops.ScatterUpdate) -> Emitted:
    """ScatterND puts along the first axis, so the chosen one goes there and back."""
    rank, picked = rank_of(node.data), rank_of(node.indices)
    axis = axis_of(g, node.axis, node.data) % rank
    order = [axis, *range(axis), *range(axis + 1, rank)]
    rest = [*range(axis), *range(axis + picked, rank + picked - 1)]
    updates = transposed(g, node.updates, [*range(axis, axis + picked), *rest])
    indices = g.cast(ops.Unsqueeze(node.indices, [-1]), et.i64)
    made = g.op("ScatterND", transposed(g, node.data, order), indices, updates)
    return transposed(g, made, np.argsort(order).tolist())


@emitter(ops.TopK)
def top_k(g: Builder, node: ops.TopK) -> Emitted:
    axis, k, kind = axis_of(g, node.axis, node.data), node.k, working_type(g, "TopK", node.data)
    count, size = node.outputs[0].partial_shape[axis], node.data.partial_shape[axis]
    if count.is_static:
        k = ops.Constant([int(count)]).output()
    elif g.target.is_foreign and not k.bounds().at_most(size):
        k = ops.Minimum(ops.Convert(k, et.i64), ops.Gather(ops.ShapeOf(node.data), [axis], 0)).output()
    if node.mode == "min" or node.sort == "index":
        g.require(11, "TopK of the smallest")
    flags = {"largest": 0 if node.mode == "min" else None}
    flags["sorted"] = 0 if node.sort == "none" and g.opset >= 11 else None
    values, indices = g.multiple("TopK", 2, g.cast(node.data, kind), k=g.int_list(k), axis=axis, **flags)
    if node.sort == "index":
        indices, _ = g.multiple("TopK", 2, indices, k=g.int_list(k), axis=axis, largest=0)
        values = g.op("GatherElements", node.data, indices, axis=axis)
    elif kind is not node.data.element_type:
        values = g.cast(values, node.data.element_type)
    return values, as_index_type(g, indices, node.index_element_type)


@emitter(ops.NonZero)
def non_zero(g: Builder, node: ops.NonZero) -> Emitted:
    data = reshaped(node.data, [1]) if node.data.rank == 0 else node.data
    return as_index_type(g, g.op("NonZero", data), node.output_type)


@emitter(ops.Unique)
def unique(g: Builder, node: ops.Unique) -> Emitted:
    axis = None if node.axis is None else axis_of(g, node.axis, node.data)
    items, *numbers = g.multiple("Unique", 4, node.data, required=1, axis=axis, sorted=node.sorted)
    kinds = (output.element_type for output in node.outputs[1:])
    return items, *(as_index_type(g, slot, kind) for slot, kind in zip(numbers, kinds, strict=True))


@emitter(ops.CumSum)
def cumulative_sum(g: Builder, node: ops.CumSum) -> Emitted:
    axis = (
        0
        if node.axis is None
        else index_tensor(g, reshaped(node.axis, []) if node.axis.ints() else node.axis)
    )
    kind = (
        et.f32 if node.data.element_type is et.f16 and g.opset < 14 else working_type(g, "CumSum", node.data)
    )
    flags = {"exclusive": node.exclusive or None, "reverse": node.reverse or None}
    made = g.op("CumSum", g.cast(node.data, kind), axis, **flags)
    return made if kind is node.data.element_type else g.cast(made, node.data.element_type)


@emitter(ops.OneHot)
def one_hot(g: Builder, node: ops.OneHot) -> Emitted:
    indices, depth = (
        ops.Convert(value, et.i64).output() for value in (node.indices, reshaped(node.depth, []))
    )
    from_end = node.negative_indices_mode == "normalize"
    if indices.bounds().min < 0 and not (from_end and g.opset >= 11):
        if from_end:
            indices = ops.Select(indices < 0, indices + depth, indices).output()
        indices = ops.Select(indices < 0, depth, indices).output()  # Out of range to every runtime.
    axis = node.axis if node.axis == -1 else axis_of(g, node.axis, node.output())
    if node.output().element_type in (et.f32, et.i64):  # The types that runtimes have.
        values = ops.Concat([reshaped(value, [1]) for value in (node.off_value, node.on_value)], axis=0)
        return g.op("OneHot", indices, depth, values, axis=axis)
    is_hot = g.cast(g.op("OneHot", indices, depth, [0, 1], axis=axis), et.boolean)
    kind = working_type(g, "Where", node.on_value, node.off_value)
    made = g.op("Where", is_hot, *(g.cast(reshaped(v, []), kind) for v in (node.on_value, node.off_value)))
    return made if kind is node.on_value.element_type else g.cast(made, node.on_value.element_type)


def _count_below(rows: Output, values: Output, kind: ElementType, *, or_equal: bool) -> Output:
    """For each of `values`, how many of its row are less."""
    spread = ops.Unsqueeze(values, [-1])
    is_above = ~(spread < rows) if or_equal else ~(spread <= rows)
    return ops.ReduceSum(ops.Convert(is_above, kind), [-1]).output()


@emitter(ops.Bucketize)
def bucketize(g: Builder, node: ops.Bucketize) -> Emitted:
    data, buckets = node.inputs
    if data.element_type is not buckets.element_type:
        data, buckets = (ops.Convert(value, et.f64).output() for value in node.inputs)
    return _count_below(buckets, data, node.output_type, or_equal=not node.with_right_bound)


@emitter(ops.SearchSorted)
def search_sorted(g: Builder, node: ops.SearchSorted) -> Emitted:
    rows = node.sorted_sequence
    rows = rows if rank_of(rows) == 1 else ops.Unsqueeze(rows, [-2]).output()
    return _count_below(rows, node.values, node.output_type, or_equal=node.right_mode)


@emitter(ops.ReverseSequence)
def reverse_sequence(g: Builder, node: ops.ReverseSequence) -> Emitted:
    """ONNX wants the two axes first, in either order."""
    lengths = g.cast(node.lengths, et.i64)
    if {node.batch_axis, node.seq_axis} == {0, 1}:
        return g.op(
            "ReverseSequence", node.data, lengths, batch_axis=node.batch_axis, time_axis=node.seq_axis
        )
    rank = rank_of(node.data)
    order = list(dict.fromkeys([node.seq_axis % rank, node.batch_axis % rank, *range(rank)]))
    made = g.op("ReverseSequence", transposed(g, node.data, order), lengths)
    return transposed(g, made, np.argsort(order).tolist())


@emitter(ops.DepthToSpace, ops.SpaceToDepth)
def blocks(g: Builder, node: ops.DepthToSpace | ops.SpaceToDepth) -> Emitted:
    mode = "CRD" if node.mode == "depth_first" else None
    if mode:
        g.require(11 if isinstance(node, ops.DepthToSpace) else 28, 'the mode "CRD"')
    if node.data.rank not in (4, None) or (node.data.element_type is not et.f32 and g.target.is_foreign):
        return None
    return g.op(node.type_info.name, node.data, blocksize=node.block_size, mode=mode)
