"""Ops that read or write elements at computed positions."""

from typing import Any

from irc import ops
from irc.core.element_type import i64
from irc.core.output import Output
from irc.formats.onnx.converters.registry import Whole, converter
from irc.ops.idioms import (
    Made,
    along,
    arange,
    cast,
    chosen,
    ints,
    like,
    normal_axis,
    rank_of,
    reshape,
    scalar,
    size,
    sizes,
    type_of,
    wide,
)

_REDUCTIONS: dict[str, Any] = {"none": "none", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


@converter("Gather")
def gather(data: Output, indices: Output, *, axis: int = 0) -> Made:
    return ops.Gather(data, indices, ints(axis))


@converter("GatherElements")
def gather_elements(data: Output, indices: Output, *, axis: int = 0) -> Made:
    return ops.GatherElements(data, indices, axis)


@converter("GatherND")
def gather_nd(data: Output, indices: Output, *, batch_dims: int = 0) -> Made:
    return ops.GatherND(data, indices, batch_dims)


@converter("Scatter")
@converter("ScatterElements")
def scatter_elements(
    data: Output, indices: Output, updates: Output, *, axis: int = 0, reduction: str = "none"
) -> Made | Whole:
    if reduction == "mean":
        return Whole(ops.ScatterElementsUpdate(data, indices, updates, axis, "mean"))
    return ops.ScatterElementsUpdate(
        data, indices, updates, axis, chosen("reduction", reduction, _REDUCTIONS)
    )


@converter("ScatterND")
def scatter_nd(data: Output, indices: Output, updates: Output, *, reduction: str = "none") -> Made:
    if reduction == "mean":
        kind = i64 if type_of(data).is_integer else type_of(wide(data))
        totals = ops.ScatterNDUpdate(cast(data, kind), indices, cast(updates, kind), "sum")
        ones = [ops.Broadcast(like(totals, 1), sizes(value)) for value in (data, updates)]
        return cast(totals / ops.ScatterNDUpdate(ones[0], indices, ones[1], "sum"), data.element_type)
    return ops.ScatterNDUpdate(data, indices, updates, chosen("reduction", reduction, _REDUCTIONS))


@converter("TensorScatter")
def tensor_scatter(
    cache: Output, update: Output, starts: Output | None = None, *, axis: int = -2, mode: str = "linear"
) -> Made:
    rank = rank_of(cache)
    positions = along(arange(size(update, axis)), normal_axis(axis, rank), rank)
    if starts is not None:
        positions = positions + along(starts, 0, rank)
    if chosen("mode", mode, {"linear": False, "circular": True}):
        positions = positions % size(cache, axis)
    return ops.ScatterElementsUpdate(cache, ops.Broadcast(positions, sizes(update)), update, axis)


@converter("NonZero")
def non_zero(data: Output) -> Made:
    return ops.NonZero(data)


@converter("Compress")
def compress(data: Output, condition: Output, *, axis: int | None = None) -> Made:
    positions = reshape(ops.NonZero(condition), [-1])
    return (
        ops.Gather(reshape(data, [-1]), positions, 0) if axis is None else ops.Gather(data, positions, axis)
    )


@converter("OneHot")
def one_hot(indices: Output, depth: Output, values: Output, *, axis: int = -1) -> Made:
    off, on = ops.Gather(values, 0, 0), ops.Gather(values, 1, 0)
    return ops.OneHot(cast(indices, i64), scalar(cast(depth, i64)), on, off, axis, "normalize")


@converter("Unique")
def unique(data: Output, *, axis: int | None = None, sorted: int = 1) -> Whole:
    return Whole(ops.Unique(data, axis, sorted=bool(sorted)))


@converter("ReverseSequence")
def reverse_sequence(data: Output, lengths: Output, *, batch_axis: int = 1, time_axis: int = 0) -> Whole:
    return Whole(ops.ReverseSequence(data, lengths, batch_axis, time_axis))
