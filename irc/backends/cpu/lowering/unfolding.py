"""Convolutions and pooling of any kind, as windows that are multiplied or reduced."""

import math
from functools import reduce
from operator import and_
from typing import Any

from irc import ops
from irc.backends.cpu.lowering.lowerer import Lowerer
from irc.backends.cpu.lowering.products import batch_product, swapped
from irc.backends.cpu.lowering.reduction import Reduction
from irc.backends.cpu.lowering.windows import overlaid, spatial_slides, tap_positions, unfolded, without_taps
from irc.backends.cpu.program.sizes import apply, product
from irc.backends.cpu.program.tensor import Tensor, dense_strides
from irc.backends.cpu.program.terms import Coordinate, Number, Op, Term, size_term
from irc.core.element_type import f64, i32, i64


def _grouped_filters(lower: Lowerer, node: Any) -> Tensor:
    filters = lower.tensor(node.filters)
    return filters if node.is_grouped else filters.with_rank(filters.rank + 1)


def convolved(lower: Lowerer, node: Any) -> Tensor:
    data, shape = lower.view(lower.tensor(node.data)), lower.shape(node.output())
    windows, _ = unfolded(data, spatial_slides(lower, node.sweeps(), shape[2:]))
    return filtered(lower, windows, _grouped_filters(lower, node))


def filtered(lower: Lowerer, windows: Tensor, filters: Tensor) -> Tensor:
    """For windows [batch, channels, places..., taps...] and filters [groups, outputs, inputs, taps...]."""
    (groups, outputs, inputs, *taps), rank = filters.shape, filters.rank - 1
    (batch, channels, *places), depth = windows.shape[:rank], inputs * product(taps)
    lower.same(channels, groups * inputs, "the channels of data and filters")
    columns = windows.transposed([0, 1, *range(rank, windows.rank), *range(2, rank)])
    columns = lower.reshape(lower.dense(columns), (batch, groups, depth, product(places)))
    rows = lower.reshape(filters, (groups, outputs, depth))
    return lower.reshape(
        batch_product(lower, rows, columns, (batch, groups)), (batch, groups * outputs, *places)
    )


def convolved_backward(lower: Lowerer, node: Any) -> Tensor:
    """Each pixel times the filters gives a window. Channels stay last, so the overlay adds whole vectors."""
    data, filters, shape = lower.tensor(node.data), _grouped_filters(lower, node), lower.shape(node.output())
    (groups, inputs, outputs, *taps), (batch, channels, *places), count = (
        filters.shape,
        data.shape,
        data.rank - 2,
    )
    lower.same(channels, groups * inputs, "the channels of data and filters")
    rows = swapped(lower.reshape(data, (batch, groups, inputs, product(places))))
    filters = filters.transposed([0, 1, *range(3, filters.rank), 2])
    columns = lower.reshape(filters, (groups, inputs, product(taps) * outputs))
    products = batch_product(lower, rows, columns, (batch, groups))
    windows = lower.reshape(products, (batch, groups, *places, *taps, outputs))
    windows = windows.transposed([0, 1, windows.rank - 1, *range(2, 2 + 2 * count)])
    slides = spatial_slides(lower, node.sweeps(), shape[2:], first_axis=3)
    return lower.reshape(overlaid(lower, windows, slides), shape)


def pooled(lower: Lowerer, node: Any, *, with_indices: bool) -> list[Tensor]:
    data, shape = lower.view(lower.tensor(node.data)), lower.shape(node.outputs[0])
    slides = spatial_slides(lower, node.sweeps(), shape[2:])
    (windows, inside), places = unfolded(data, slides), tap_positions(data.rank, slides)
    tap_axes = range(data.rank, windows.rank)
    rows = Reduction(lower, windows, tap_axes, [*tap_axes, *data.natural_order()])
    if type(node) is ops.AvgPool:
        terms = [_mean(lower, node, rows, inside, data, places)]
    else:
        lowest = -math.inf if data.type.is_float else data.type.range[0]
        terms = [inside.where(rows.x, lowest).apply(Op.GREATEST)]
        if with_indices:
            is_found = inside & (rows.x.equals(terms[0]) | ~rows.x.equals(rows.x))
            terms.append(_first_index(node, data, places, is_found).to(node.index_element_type))
    return [without_taps(tensor, data.rank) for tensor in rows.reduced(*terms)]


def _mean(
    lower: Lowerer, node: Any, rows: Reduction, inside: Term, data: Tensor, places: dict[int, Term]
) -> Term:
    rank, counted = len(rows.shape), inside
    if not node.exclude_pad:
        ends = (
            size + lower.size(sweep.after) for size, sweep in zip(data.shape[2:], node.sweeps(), strict=True)
        )
        counted = reduce(
            and_, (at < size_term(end, rank) for at, end in zip(places.values(), ends, strict=True))
        )
    counts_all = not node.exclude_pad and node.rounding_type == "ceil"
    count = size_term(rows.count, rank) if counts_all else counted.to(i32).apply(Op.SUM).apply(Op.AT_LEAST, 1)
    if data.type.is_float:
        return rows.total(rows.x) / count.to(data.type)
    return (rows.x.to(f64).apply(Op.SUM) / count.to(f64)).apply(Op.ROUNDEVEN).to(data.type)


def _first_index(node: Any, data: Tensor, places: dict[int, Term], is_found: Term) -> Term:
    """Counted in the data, flattened from the node's axis on. A window of pads gives its plane's start."""
    rank, strides, none = data.rank + len(places), dense_strides(data.shape), i64.range[1]
    in_plane = sum((at * size_term(strides[axis], rank) for axis, at in places.items()), Number(0, i64))
    first = is_found.where(in_plane, none).apply(Op.LEAST)
    index = Coordinate(0, (*strides[:2], *[0] * (rank - 2))) + (first < none).where(first, 0)
    if node.axis % data.rank == 0:
        return index
    return index.apply(Op.MOD, size_term(apply("max", product(data.shape[node.axis :]), 1), rank))
