"""Ops that combine or rank the elements along axes."""

from collections.abc import Callable, Sequence
from typing import Literal

from irc import ops
from irc.core.element_type import boolean, f64, i64
from irc.core.output import Output, Value
from irc.formats.onnx.converters.control import scanned
from irc.formats.onnx.converters.registry import Ints, Whole, converter
from irc.ops.idioms import (
    Made,
    along,
    arange,
    axes_from,
    cast,
    flipped,
    ints,
    joined,
    like,
    moved,
    normal_axis,
    product,
    rank_of,
    reshape,
    scalar,
    size,
    sizes,
    type_of,
    wide,
)

Reduce = Callable[[Output, Value, bool], Made]


def _greatest(data: Output, axes: Value, keep: bool) -> Made:
    return (ops.ReduceLogicalOr if data.element_type is boolean else ops.ReduceMax)(data, axes, keep)


def _least(data: Output, axes: Value, keep: bool) -> Made:
    return (ops.ReduceLogicalAnd if data.element_type is boolean else ops.ReduceMin)(data, axes, keep)


def _in_floats(reduce: Reduce) -> Reduce:
    def converted(data: Output, axes: Value, keep: bool) -> Made:
        return cast(
            reduce(wide(data) if type_of(data).is_float else cast(data, f64), axes, keep), type_of(data)
        )

    return converted


def _log_sum_exp(data: Output, axes: Value, keep: bool) -> Made:
    peak = ops.ReduceMax(data, axes, True)
    shift = ops.Select(ops.IsFinite(peak), peak, 0)
    return ops.Log(ops.ReduceSum(ops.Exp(data - shift), axes, keep)) + ops.ReduceSum(shift, axes, keep)


_REDUCTIONS: dict[str, Reduce] = {
    "ReduceL1": ops.ReduceL1,
    "ReduceL2": ops.ReduceL2,
    "ReduceLogSum": _in_floats(lambda data, axes, keep: ops.Log(ops.ReduceSum(data, axes, keep))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
    "ReduceMax": _greatest,
    "ReduceMean": ops.ReduceMean,
    "ReduceMin": _least,
    "ReduceProd": ops.ReduceProd,
    "ReduceSum": ops.ReduceSum,
    "ReduceSumSquare": lambda data, axes, keep: ops.ReduceSum(data * data, axes, keep),
}


def _reduction(reduce: Reduce) -> Callable[..., Made | Whole]:
    def convert(
        data: Output,
        listed: Output | None = None,
        *,
        axes: Ints = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Made | Whole:
        listed = ints(axes) if listed is None else listed
        count = listed.partial_shape.size
        if count.min == 0 and not noop_with_empty_axes:
            every = axes_from(data, 0)
            if count != 0:
                taken = ops.Select(ops.Equal(size(listed, 0), 0), size(every, 0), 0)
                every = ops.Concat([listed, arange(taken)], 0).output()
            listed = every
        return reduce(data, listed, bool(keepdims))

    return convert


for _name, _reduce in _REDUCTIONS.items():
    converter(_name)(_reduction(_reduce))


def _position(data: Output, axis: int, largest: bool, last: int) -> Output:
    """Where along `axis` the first or last extreme lies. The axis stays, with size 1."""
    if last:
        return size(data, axis) - 1 - _position(flipped(data, axis), axis, largest, 0)
    return top_k(data, ints([1]), axis=axis, largest=largest).output(1)


@converter("ArgMax")
def arg_max(data: Output, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Whole:
    position = _position(data, axis, True, select_last_index)
    return Whole(position if keepdims else ops.Squeeze(position, [axis]))


@converter("ArgMin")
def arg_min(data: Output, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Whole:
    position = _position(data, axis, False, select_last_index)
    return Whole(position if keepdims else ops.Squeeze(position, [axis]))


def hardmax(data: Output, axis: int) -> Made:
    rank = rank_of(data)
    positions = along(arange(size(data, axis)), normal_axis(axis, rank), rank)
    return cast(ops.Equal(positions, _position(data, axis, True, 0)), type_of(data))


@converter("TopK")
def top_k_by_attribute(data: Output, *, k: int, axis: int = -1) -> Made:
    return top_k(data, ints([k]), axis=axis)


@converter("TopK", since=10)
def top_k(data: Output, k: Output, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Made:
    count = ops.Constant(k.node.value.reshape(())) if isinstance(k.node, ops.Constant) else scalar(k)
    mode: Literal["max", "min"] = "max" if largest else "min"
    return ops.TopK(data, count, axis=axis, mode=mode, sort="value", index_element_type=i64, stable=True)


@converter("CumSum")
def cumulative_sum(data: Output, axis: Output, *, exclusive: int = 0, reverse: int = 0) -> Made:
    return ops.CumSum(data, axis, exclusive=bool(exclusive), reverse=bool(reverse))


@converter("CumProd")
def cumulative_product(data: Output, axis: Output, *, exclusive: int = 0, reverse: int = 0) -> Made:
    shape = sizes(data)
    position = reshape(cast(axis, i64), [1]) % size(shape, 0)
    parts = ops.VariadicSplit(shape, 0, joined(position, [1, -1])).outputs
    rows = moved(reshape(wide(data), *map(product, parts)), 1, 0)

    def step(own: list[Output], captured: Sequence[Output]) -> list[Output]:
        total = own[0] * own[1]
        return [total, own[0] if exclusive else total]

    ones = ops.Broadcast(like(rows, 1), sizes(rows, 1)).output()
    _, products = scanned(step, [ones], [flipped(rows, 0) if reverse else rows])
    return cast(reshape(moved(flipped(products, 0) if reverse else products, 0, 1), shape), type_of(data))
