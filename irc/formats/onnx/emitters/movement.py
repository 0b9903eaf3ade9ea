"""Ops that move elements, or that make tensors from shapes."""

import numpy as np

from irc import ops
from irc.core import element_type as et
from irc.core import symint
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.core.symint import INT64_MAX
from irc.formats.onnx.emitters.common import (
    axis_of,
    index_tensor,
    rank_of,
    reshaped,
    transposed,
    working_type,
)
from irc.formats.onnx.writer.builder import Builder, Emitted, Operand, emitter
from irc.formats.onnx.writer.draft import Slot
from irc.ops.indexing.spelling import vector

# Shapes.


@emitter(ops.ShapeOf)
def shape_of(g: Builder, node: ops.ShapeOf) -> Emitted:
    shape = g.op("Shape", node.data)
    return shape if node.output_type is et.i64 else g.cast(shape, node.output_type)


def _part_of_shape(g: Builder, data: Output, start: int, end: int) -> Slot | None:
    """`data[start:end]` as one Shape node, if `data` is a shape."""
    if g.opset < 15 or not isinstance(data.node, ops.ShapeOf) or data.element_type is not et.i64:
        return None
    return g.op("Shape", data.node.data, start=start or None, end=None if end == INT64_MAX else end)


@emitter(ops.Reshape)
def reshape(g: Builder, node: ops.Reshape) -> Emitted:
    target = g.int_list(node.shape)
    if node.special_zero or _zeros_copy_zeros(node):
        return g.op("Reshape", node.data, target)
    if g.opset >= 14:
        return g.op("Reshape", node.data, target, allowzero=1)
    # Empty data is first given the size 0 on every axis, so that a 0 in the target copies a 0.
    rank = rank_of(node.output())
    column = g.op("Reshape", node.data, [-1] + [1] * (rank - 1))
    has_elements = g.cast(g.cast(g.op("Size", node.data), et.boolean), et.i64)
    return g.op("Reshape", g.op("Expand", column, g.op("Expand", has_elements, [rank])), target)


def _zeros_copy_zeros(node: ops.Reshape) -> bool:
    """Does it make no difference whether a 0 in the target copies the input's size?"""
    target, shape = node.integers(node.shape), node.data.partial_shape
    return shape.size.min > 0 or (
        target is not None
        and all(
            not size.contains(0) or (axis < (shape.rank or 0) and size.same_as(shape[axis]))
            for axis, size in enumerate(target)
        )
    )


@emitter(ops.Reshape)
def flatten(g: Builder, node: ops.Reshape) -> Emitted:
    """Flatten needs no target, and unlike `[0, -1]` it takes an empty batch."""
    before, after, target = node.data.partial_shape, node.output().partial_shape, node.shape.ints()
    if after.rank != 2 or (g.opset < 9 and not node.data.element_type.is_float):
        return None
    if target is not None:
        return g.op("Flatten", node.data, axis=1) if node.special_zero and target == [0, -1] else None
    for axis in range(0 if before.rank is None else before.rank + 1):
        if after.same_as([symint.product(before[:axis]), symint.product(before[axis:])]):
            return g.op("Flatten", node.data, axis=axis)
    return None


def _axes(g: Builder, axes: Output, ranked: Output, kind: et.ElementType = et.i64) -> Operand:
    if (known := axes.ints()) is None:
        return g.int_list(axes, kind)
    return np.array([axis_of(g, axis, ranked) for axis in known], kind.dtype)


@emitter(ops.Squeeze)
def squeeze(g: Builder, node: ops.Squeeze) -> Emitted:
    if node.axes is None or node.axes.partial_shape.size == 0:
        return g.op("Squeeze", node.data)
    if not node.allow_axis_skip:
        return g.op("Squeeze", node.data, axes=_axes(g, node.axes, node.data))
    named = {int(axis) % rank_of(node.data) for axis in g.fixed(node.axes, "the axes").flat}
    dropped = node.dropped(named, node.data.partial_shape)
    if dropped is None:
        raise UnsupportedError("Squeeze cannot skip an axis whose size is dynamic")
    return g.op("Squeeze", node.data, axes=sorted(dropped)) if dropped else node.data


@emitter(ops.Unsqueeze)
def unsqueeze(g: Builder, node: ops.Unsqueeze) -> Emitted:
    if node.axes.partial_shape.size == 0:
        return node.data
    return g.op("Unsqueeze", node.data, axes=_axes(g, node.axes, node.output()))


@emitter(ops.Transpose)
def transpose(g: Builder, node: ops.Transpose) -> Emitted:
    order = g.fixed(node.order, "the order of axes").tolist()
    return transposed(g, node.data, order) if order else g.op("Transpose", node.data)


# Growing.


@emitter(ops.Broadcast)
def broadcast(g: Builder, node: ops.Broadcast) -> Emitted:
    data, kind = node.data, node.data.element_type
    fills = g.opset >= 9 and (kind.is_integral or kind in (et.f16, et.f32, et.f64))
    if fills and node.mode != "bidirectional" and data.constant is not None and data.constant.size == 1:
        return g.op("ConstantOfShape", g.int_list(node.target_shape), value=data.constant.reshape(1))
    if node.mode == "explicit" and node.axes_mapping is not None:
        mapped = g.fixed(node.axes_mapping, "axes_mapping").ravel().tolist()
        data = ops.Unsqueeze(data, [a for a in range(rank_of(node.output())) if a not in mapped]).output()
    return g.op("Expand", data, g.int_list(node.target_shape))


@emitter(ops.Tile)
def tile(g: Builder, node: ops.Tile) -> Emitted:
    data, repeats, count = node.data, node.repeats, node.repeats.partial_shape.size
    if g.target.is_foreign or (data.rank is not None and count.is_static):
        if not count.is_static:
            raise UnsupportedError("the number of repeats must be known")
        missing = rank_of(data) - int(count)
        data = ops.Unsqueeze(data, list(range(-missing))).output()
        if missing > 0:
            repeats = ops.Concat([[1] * missing, reshaped(repeats, [int(count)])], axis=0).output()
    return g.op("Tile", data, g.int_list(repeats))


@emitter(ops.Pad)
def pad(g: Builder, node: ops.Pad) -> Emitted:
    if node.pad_mode == "symmetric" or (node.pad_mode == "wrap" and g.opset < 19):
        return _padded_by_gathers(g, node)
    pads, mode = _pads(g, node), None if node.pad_mode == "constant" else node.pad_mode
    given = [] if node.pad_value is None or mode else [reshaped(node.pad_value, [])]
    kind = working_type(g, "Pad", node.data, *given)
    data, fills = g.cast(node.data, kind), [g.cast(value, kind) for value in given]
    if g.opset >= 11:
        padded = g.op("Pad", data, pads, *fills, mode=mode)
    else:
        value = float(g.fixed(fills[0], "the padding value before opset 11")) if fills else None
        padded = g.op("Pad", data, pads=pads, mode=mode, value=value)
    return padded if kind is node.data.element_type else g.cast(padded, node.data.element_type)


def _pads(g: Builder, node: ops.Pad) -> Operand:
    halves = node.pads_begin.node
    if isinstance(halves, ops.Split) and halves.outputs == [node.pads_begin, node.pads_end]:
        return g.int_list(halves.data)
    return ops.Concat([vector(node.pads_begin), vector(node.pads_end)], axis=0)


def _padded_by_gathers(g: Builder, node: ops.Pad) -> Output:
    data, sizes = node.data, ops.ShapeOf(node.data)
    amounts = [g.fixed(pads, f"pads in the mode {node.pad_mode}").tolist() for pads in node.inputs[1:3]]
    for axis, (before, after) in enumerate(zip(*amounts, strict=True)):
        if min(before, after) < 0:
            raise UnsupportedError(f"a negative pad is not implemented in the mode {node.pad_mode}")
        if before or after:
            size = ops.Gather(sizes, axis, 0)
            places = ops.Range(-before, size + after, 1, et.i64)
            within = places % (size if node.pad_mode == "wrap" else size * 2)
            data = ops.Gather(data, ops.Minimum(within, size * 2 - 1 - within), axis).output()
    return data


@emitter(ops.Range)
def arange(g: Builder, node: ops.Range) -> Emitted:
    kind = wide = node.output_type
    if kind not in (et.i16, et.i32, et.i64, et.f32, et.f64) and (kind.is_integer or g.opset < 27):
        wide = et.i64 if kind.is_integer else et.f32
    made = g.op("Range", *[g.cast(reshaped(value, []), wide) for value in node.inputs])
    return made if wide is kind else g.cast(made, kind)


# Joining and parting.


@emitter(ops.Concat)
def concat(g: Builder, node: ops.Concat) -> Emitted:
    if len(node.values) == 1:
        return node.values[0]
    return g.op("Concat", *node.values, axis=axis_of(g, node.axis, node.output()))


@emitter(ops.Split)
def split(g: Builder, node: ops.Split) -> Emitted:
    count, axis = node.num_splits, axis_of(g, node.axis, node.data)
    if count == 1:
        return node.data
    return g.multiple("Split", count, node.data, axis=axis, num_outputs=count if g.opset >= 18 else None)


@emitter(ops.VariadicSplit)
def variadic_split(g: Builder, node: ops.VariadicSplit) -> Emitted:
    axis, lengths = axis_of(g, node.axis, node.data), ops.Convert(node.split_lengths, et.i64).output()
    sizes, given = [output.partial_shape[axis] for output in node.outputs], lengths.ints()
    if len(sizes) == 1:
        return node.data
    if all(size.is_static for size in sizes):
        return g.multiple("Split", len(sizes), node.data, split=list(map(int, sizes)), axis=axis)
    # In a model that came from ONNX, lengths that are computed hold no -1.
    if -1 in (given or []) or (g.target.is_foreign and lengths.bounds().min < 0):
        rest = ops.Gather(ops.ShapeOf(node.data), axis, 0) - (ops.ReduceSum(lengths, [0]) + 1)
        lengths = ops.Select(ops.Equal(lengths, -1), rest, lengths).output()
    if g.opset >= 13 or lengths.constant is not None:
        return g.multiple("Split", len(sizes), node.data, split=lengths, axis=axis)
    ends = [ops.ReduceSum(ops.Slice(lengths, [0], [n], [1]), [0], True) for n in range(1, len(sizes) + 1)]
    starts = [ops.Constant([0]), *ends[:-1]]
    return [ops.Slice(node.data, start, end, [1], [axis]) for start, end in zip(starts, ends, strict=True)]


@emitter(ops.Slice)
def slice_(g: Builder, node: ops.Slice) -> Emitted:
    start, stop, step = node.start.ints(), node.stop.ints(), node.step.ints()
    if start and stop and step == [1] and (part := _part_of_shape(g, node.data, start[0], stop[0])):
        return part
    computed_types = {value.element_type for value in node.inputs[1:] if value.constant is None}
    kind = et.i32 if computed_types == {et.i32} else et.i64
    steps = None if step is not None and set(step) <= {1} else g.int_list(node.step, kind)
    if steps:
        g.require(10, "steps in Slice")
    axes = None if node.axes is None else _axes(g, node.axes, node.data, kind)
    starts, ends = g.int_list(node.start, kind), g.int_list(node.stop, kind)
    return g.op("Slice", node.data, starts=starts, ends=ends, axes=axes, steps=steps)


@emitter(ops.Gather)
def gather(g: Builder, node: ops.Gather) -> Emitted:
    axis, batch = axis_of(g, node.axis, node.data), node.batch_rank
    if batch:
        return _batched_gather(g, node, axis % rank_of(node.data), batch)
    if isinstance(node.data.node, ops.ShapeOf) and node.indices.rank == 1 and (picks := node.indices.ints()):
        is_run = picks == list(range(picks[0], picks[-1] + 1)) and (picks[0] < 0) == (picks[-1] < 0)
        if is_run and (part := _part_of_shape(g, node.data, picks[0], picks[-1] + 1 or INT64_MAX)):
            return part
    return g.op("Gather", node.data, index_tensor(g, node.indices), axis=axis or None)


def _batched_gather(g: Builder, node: ops.Gather, axis: int, batch: int) -> Slot:
    """GatherND picks along the axis that follows the batch, so the axes between step aside."""
    g.require(12, "batch_dims")
    rank, picked, between = rank_of(node.data), rank_of(node.indices) - batch, axis - batch
    data = transposed(g, node.data, [*range(batch), axis, *range(batch, axis), *range(axis + 1, rank)])
    indices = g.cast(ops.Unsqueeze(node.indices, [-1]), et.i64)
    middle, end = batch + picked, batch + picked + between
    order = [*range(batch), *range(middle, end), *range(batch, middle), *range(end, rank + picked - 1)]
    return transposed(g, g.op("GatherND", data, indices, batch_dims=batch), order)
