"""Reductions of groups of rows, as scatters."""

import numpy as np

from irc import ops
from irc.core.output import Output, Value
from irc.core.symint import INT64_MAX
from irc.formats.onnx.emitters.common import rank_of
from irc.formats.onnx.writer.builder import Builder, Emitted, emitter
from irc.ops.indexing.spelling import positions, size_of, vector, wide
from irc.ops.nn.layer import along


def _filled(number: Value, count: Output, rows: Output) -> Output:
    """`count` rows like `rows`."""
    shape = ops.Concat([vector(count), ops.Slice(ops.ShapeOf(rows), [1], [INT64_MAX], [1])], axis=0)
    return ops.Broadcast(ops.Constant(number, rows.element_type), shape).output()


def _totals(rows: Output, ids: Output, count: Output) -> Output:
    return ops.ScatterNDUpdate(_filled(0, count, rows), ops.Unsqueeze(ids, [1]), rows, "sum").output()


def _members(ids: Output, count: Output) -> Output:
    return _totals(ops.Broadcast(1, ops.ShapeOf(ids)).output(), ids, count)


def _bags(node: ops.EmbeddingBagOffsets | ops.EmbeddingSegmentsSum, ids: Output, count: Output) -> Output:
    """An id of `count` is of no bag, so there is one more of them until the end."""
    rank_of(node.table)
    rows, spare = ops.Gather(node.table, node.indices, 0).output(), count + 1
    sums = _totals(rows if node.weights is None else rows * along(node.weights, 0, rows), ids, spare)
    members = along(_members(ids, spare), 0, sums)
    if node.is_mean:
        sums = ops.Divide(
            sums, ops.Convert(ops.Maximum(members, 1), sums.element_type), pythondiv=False
        ).output()
    if node.default_index is not None:
        default = vector(node.default_index)
        is_taken = ops.Equal(members, 0) & (default >= 0)
        sums = ops.Select(is_taken, ops.Gather(node.table, default, 0), sums).output()
    return ops.Slice(sums, [0], count, [1]).output()


@emitter(ops.EmbeddingSegmentsSum)
def segments_sum(g: Builder, node: ops.EmbeddingSegmentsSum) -> Emitted:
    return _bags(node, wide(node.segment_ids), vector(node.num_segments))


@emitter(ops.EmbeddingBagOffsets)
def bags_by_offsets(g: Builder, node: ops.EmbeddingBagOffsets) -> Emitted:
    length, count = size_of(node.indices, 0), size_of(node.offsets, 0)
    started = ops.CumSum(_members(wide(node.offsets), length + 1))
    return _bags(node, (ops.Gather(started, positions(length), 0) + count) % (count + 1), count)


@emitter(ops.SegmentMax)
def segment_max(g: Builder, node: ops.SegmentMax) -> Emitted:
    rows, ids, kind = node.data, wide(node.segment_ids), node.data.element_type
    rank_of(rows)
    used = ops.Maximum(ops.ReduceMax(ids, [0], keep_dims=True), -1) + 1
    count = used if node.num_segments is None else vector(node.num_segments)
    room = ops.Maximum(used, count).output()
    lowest = kind.range[0] if kind.is_integer else -np.inf
    greatest = ops.ScatterNDUpdate(_filled(lowest, room, rows), ops.Unsqueeze(ids, [1]), rows, "max").output()
    empty = ops.Constant(node.compute(np.zeros(0, kind.dtype), np.zeros(0, np.int64), np.array(1)), kind)
    filled = ops.Select(along(_members(ids, room), 0, greatest) > 0, greatest, empty)
    return ops.Slice(filled, [0], count, [1])
