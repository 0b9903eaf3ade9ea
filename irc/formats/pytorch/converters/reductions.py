"""Ops that combine or order the elements along axes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from irc import ops
from irc.core.element_type import ElementType, boolean, i64
from irc.core.output import Output
from irc.formats.pytorch.converters.registry import (
    Size,
    axes_of,
    computing_type,
    converter,
)
from irc.ops.idioms import (
    Made,
    along,
    arange,
    cast,
    count_along,
    ints,
    normal_axis,
    rank_of,
    reshape,
    size,
)

_Dims = Sequence[int] | int | None


def _reducing(op: Any, /, x: Output, dims: _Dims = None, keeps: bool = False, *, kind: ElementType) -> Made:
    return op(cast(x, kind), ints(axes_of(x, dims)), keeps) if x.rank else x


converter("sum")(partial(_reducing, ops.ReduceSum))
converter("prod")(partial(_reducing, ops.ReduceProd))
converter("amax", "max.default")(partial(_reducing, ops.ReduceMax))
converter("amin", "min.default")(partial(_reducing, ops.ReduceMin))


def _count(x: Output, axes: Sequence[int]) -> Output:
    return cast(count_along(x, axes), x.element_type)


@converter("mean")
def mean(x: Output, dims: _Dims = None, keeps: bool = False, *, kind: ElementType) -> Made:
    """torch's mean of nothing is NaN."""
    x, axes = cast(x, kind), axes_of(x, dims)
    result = _reducing(ops.ReduceMean, x, axes, keeps, kind=kind)
    if all(x.partial_shape[axis].min for axis in axes):
        return result
    return ops.Select(_count(x, axes) > 0, result, math.nan)


@converter("var.correction")
def variance(
    x: Output, dims: _Dims, *, correction: float | None = None, keepdim: bool = False, kind: ElementType
) -> Made:
    x, axes = cast(x, kind), axes_of(x, dims)
    centred = x - _reducing(ops.ReduceMean, x, axes, True, kind=kind)
    freedom = ops.Maximum(_count(x, axes) - (1 if correction is None else correction), 0)
    return _reducing(ops.ReduceSum, centred * centred, axes, keepdim, kind=kind) / freedom


@converter("var_mean.correction")
def variance_and_mean(
    x: Output, dims: _Dims, *, correction: float | None = None, keepdim: bool = False, kind: ElementType
) -> list[Made]:
    return [
        variance(x, dims, correction=correction, keepdim=keepdim, kind=kind),
        mean(x, dims, keepdim, kind=kind),
    ]


@converter("any")
def any_of(x: Output, dims: _Dims = None, keeps: bool = False) -> Made:
    flags = cast(x, boolean)
    return flags if dims == [] else _reducing(ops.ReduceLogicalOr, flags, dims, keeps, kind=boolean)


def _ranked(x: Output, count: Size, axis: int, is_descending: bool) -> list[Made]:
    if not x.rank:
        return [x, ints(0)]
    mode: Any = "max" if is_descending else "min"
    numbers = cast(x, i64) if x.element_type is boolean else x
    return [*ops.TopK(numbers, count, axis, mode, "value", i64, stable=True).outputs]


@converter("topk")
def top_k(x: Output, count: Size, axis: int, is_largest: bool, _is_sorted: bool) -> list[Made]:
    return _ranked(x, count, axis, is_largest)


@converter("sort.default", "sort.stable")
def sort(
    x: Output, axis: int | None = None, is_descending: bool = False, *,
    stable: bool | None = None, dim: int = -1, descending: bool = False,
) -> list[Made]:  # fmt: skip
    """The stable overload has keywords where the other has positions."""
    axis = dim if axis is None else axis
    return _ranked(x, size(x, axis) if x.rank else 1, axis, is_descending or descending)


def _place_of(op: Any, /, x: Output, axis: int | None, keeps: bool) -> Made:
    """The first place of the extreme, or of a NaN."""
    if axis is None:
        return reshape(_place_of(op, reshape(x, [-1]), 0, False), [1] * rank_of(x) * keeps)
    if not x.rank:
        return ints(0)
    x, axis = cast(x, computing_type(x.element_type)), normal_axis(axis, rank_of(x))
    is_hit = ops.Equal(x, op(x, [axis], True)) | ops.NotEqual(x, x)
    places = ops.Select(is_hit, along(arange(size(x, axis)), axis, rank_of(x)), size(x, axis) - 1)
    return ops.ReduceMin(places, [axis], keeps)


def _extreme(op: Any, /, x: Output, axis: int, keeps: bool, *, kind: ElementType) -> list[Any]:
    return [_reducing(op, x, axis, keeps, kind=kind), lambda: _place_of(op, x, axis, keeps)]


for _name, _op in (("max", ops.ReduceMax), ("min", ops.ReduceMin)):
    converter(f"arg{_name}")(partial(_place_of, _op))
    converter(f"{_name}.dim")(partial(_extreme, _op))


@converter("cumsum")
def cumulative_sum(x: Output, axis: int, *, kind: ElementType) -> Made:
    return ops.CumSum(cast(x, kind), axis) if x.rank else x


@converter("linalg_vector_norm")
def norm(x: Output, order: float, dims: _Dims, keeps: bool, *, kind: ElementType) -> Made:
    magnitudes = abs(cast(x, kind))
    direct = {1: ops.ReduceSum, 2: ops.ReduceL2, math.inf: ops.ReduceMax, -math.inf: ops.ReduceMin}
    if order in direct:
        return _reducing(direct[order], x if order == 2 and x.rank else magnitudes, dims, keeps, kind=kind)
    if order == 0:
        return _reducing(ops.ReduceSum, ops.NotEqual(x, 0).output(), dims, keeps, kind=kind)
    return _reducing(ops.ReduceSum, magnitudes**order, dims, keeps, kind=kind) ** (1 / order)


@converter("_cdist_forward")
def distances(a: Output, b: Output, order: float, _mode: int | None, *, kind: ElementType) -> Made:
    return norm(ops.Unsqueeze(a, [-2]) - ops.Unsqueeze(b, [-3]), order, -1, False, kind=kind)


@converter("_pdist_forward")
def pairwise_distances(x: Output, order: float, *, kind: ElementType) -> Made:
    rows = arange(size(x, 0))
    pairs = ops.NonZero(ops.Unsqueeze(rows, [1]) < rows).output()
    return norm(x[pairs[0]] - x[pairs[1]], order, -1, False, kind=kind)
