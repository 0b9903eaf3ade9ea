"""Ops that read or write elements at computed positions."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from irc import ops
from irc.core.element_type import boolean, i64
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.formats.pytorch.converters.registry import Operand, Size, Traced, converter, number
from irc.formats.pytorch.tensors import element_type
from irc.ops.idioms import (
    Made,
    along,
    arange,
    cast,
    chosen,
    like,
    product,
    rank_of,
    reshape,
    scalar,
    sizes,
    sliced,
)

_REDUCTIONS: dict[str, Any] = {
    "sum": "sum", "add": "sum", "prod": "prod", "multiply": "prod", "mean": "mean",
    "amax": "max", "amin": "min",
}  # fmt: skip
_BAG_MODES: dict[int, Any] = {0: "sum", 1: "mean"}


def _at_least_vector(x: Output) -> Output:
    return x if x.rank else reshape(x, [1])


@converter("select.int")
def select(x: Output, axis: int, index: Size) -> Made:
    return ops.Gather(x, index, axis)


@converter("index_select")
def index_select(x: Output, axis: int, indices: Output) -> Made:
    return ops.Gather(x, _at_least_vector(indices), axis) if x.rank else x


@converter("embedding")
def embedding(table: Output, indices: Output, *_for_training: Any) -> Made:
    return ops.Gather(table, indices, 0)


@converter("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(table: Output, indices: Output, offsets: Output, *rest: Any) -> list[Any]:
    _scales_gradients, mode, _is_sparse, weights, has_end, padding = rest
    if padding >= 0:
        raise UnsupportedError("padding_idx is not supported")

    def for_backward() -> Made:
        raise UnsupportedError("its results for a backward pass are not supported")

    starts, reduction = sliced(offsets, 0, -1) if has_end else offsets, chosen("mode", mode, _BAG_MODES)
    bags = ops.EmbeddingBagOffsets(table, indices, starts, weights=weights, reduction=reduction)
    return [bags, *[for_backward] * 3]


@converter("gather")
def gather(x: Output, axis: int, indices: Output, *, sparse_grad: bool = False) -> Made:
    picked = ops.GatherElements(_at_least_vector(x), _at_least_vector(indices), axis)
    return picked if indices.rank else scalar(picked)


def _scattered(x: Output, axis: int, indices: Output, source: Operand, **how: Any) -> Made:
    """The source may be larger than the indices."""
    indices, updates = _at_least_vector(indices), number(source, x.element_type)
    if not updates.rank:
        updates = ops.Broadcast(updates, sizes(indices)).output()
    elif not updates.partial_shape.same_as(indices.partial_shape):
        updates = ops.Slice(updates, [0] * updates.rank, sizes(indices), [1] * updates.rank).output()
    result = ops.ScatterElementsUpdate(_at_least_vector(x), indices, updates, axis, **how)
    return result if x.rank else scalar(result)


@converter("scatter")
def scatter(x: Output, axis: int, indices: Output, source: Operand, *, reduce: str | None = None) -> Made:
    return _scattered(
        x, axis, indices, source, reduction=chosen("reduce", reduce, _REDUCTIONS | {None: "none"})
    )


@converter("scatter_add")
def scatter_add(x: Output, axis: int, indices: Output, source: Output) -> Made:
    return _scattered(x, axis, indices, source, reduction="sum")


@converter("scatter_reduce")
def scatter_reduce(
    x: Output, axis: int, indices: Output, source: Output, reduce: str, *, include_self: bool = True
) -> Made:
    reduction = chosen("reduce", reduce, _REDUCTIONS)
    return _scattered(x, axis, indices, source, reduction=reduction, use_init_val=include_self)


@converter("index_reduce")
def index_reduce(
    x: Output, axis: int, indices: Output, source: Output, reduce: str, *, include_self: bool = True
) -> Made:
    source = _at_least_vector(source)
    lined_up = along(reshape(indices, [-1]), axis % rank_of(source), rank_of(source))
    places = ops.Broadcast(lined_up, sizes(source)).output()
    return scatter_reduce(x, axis, places, source, reduce, include_self=include_self)


@converter("masked_select")
def masked_select(x: Output, mask: Output) -> Made:
    shape = sizes(ops.Select(mask, x, x))
    items, flags = (reshape(ops.Broadcast(value, shape), [-1]) for value in (x, mask))
    return ops.Gather(items, ops.NonZero(flags)[0], 0)


@converter("nonzero")
def nonzero(x: Output) -> Made:
    places = ops.Transpose(ops.NonZero(x), [1, 0])
    return places if x.rank else sliced(places, 0, 0, axis=1)


class _Indexing:
    """numpy's advanced indexing as a Gather of rows, from a table in which the indexed axes are the first."""

    def __init__(self, x: Output, indices: Sequence[Output | None]) -> None:
        by_axis: list[Output | None] = []
        for index in indices:
            if index is not None and index.element_type.bitwidth <= 8:
                found = ops.NonZero(index)
                by_axis += [ops.Gather(found, row, 0).output() for row in range(rank_of(index))]
            else:
                by_axis.append(None if index is None else cast(index, i64))
        self.picks = {axis: index for axis, index in enumerate(by_axis) if index is not None}
        self._order = [*self.picks, *(axis for axis in range(rank_of(x)) if axis not in self.picks)]
        self.arranged = ops.Transpose(x, self._order).output()

    def coordinates(self) -> Output:
        picks = list(self.picks.values())
        shape = sizes(reduce(operator.add, picks))
        return ops.Concat([ops.Unsqueeze(ops.Broadcast(pick, shape), [-1]) for pick in picks], -1).output()

    def result_order(self) -> list[int]:
        """The axes of the indices come first, unless the indexed axes are neighbours."""
        axes, count = list(self.picks), max(map(rank_of, self.picks.values()))
        before = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        return [
            *range(count, count + before),
            *range(count),
            *range(count + before, count + len(self._order) - len(axes)),
        ]

    def restored(self, arranged: Made) -> Made:
        return ops.Transpose(arranged, np.argsort(self._order))


@converter("index.Tensor", "_unsafe_index")
def index(x: Output, indices: Sequence[Output | None]) -> Made:
    indexing = _Indexing(x, indices)
    if len(indexing.picks) == 1:
        [(axis, picks)] = indexing.picks.items()
        return ops.Gather(x, picks, axis)
    picked = ops.GatherND(indexing.arranged, indexing.coordinates())
    return ops.Transpose(picked, order) if (order := indexing.result_order()) else picked


@converter("index_put", "_unsafe_index_put")
def index_put(x: Output, indices: Sequence[Output | None], values: Output, accumulates: bool) -> Made:
    values, mask = cast(values, x.element_type), indices[0]
    if len(indices) == 1 and mask is not None and mask.element_type is boolean and not values.rank:
        mask = reshape(mask, sizes(mask), [1] * (rank_of(x) - rank_of(mask)))
        return ops.Select(mask, x + values if accumulates else values, x)
    indexing = _Indexing(x, indices)
    order, count = indexing.result_order(), len(indexing.picks)
    rows = _row_numbers(indexing)
    rest = sizes(indexing.arranged, count)
    shape = ops.Concat([sizes(rows), rest], 0)
    if values.rank and order:
        spread = ops.Broadcast(values, ops.Gather(shape, order, 0), mode="bidirectional")
        values = ops.Transpose(reshape(spread, ops.Gather(shape, order, 0)), np.argsort(order)).output()
    # By elements, since onnxruntime's ScatterND lets its threads race on a repeated index.
    flat = ops.Concat([product(sizes(rows)), rest], 0)
    places = ops.Broadcast(reshape(rows, [-1] + [1] * (rank_of(x) - count)), flat)
    table = reshape(indexing.arranged, product(sizes(indexing.arranged, 0, count)), rest)
    updates = reshape(ops.Broadcast(values, shape), flat)
    written = ops.ScatterElementsUpdate(table, places, updates, 0, "sum" if accumulates else "none")
    return indexing.restored(reshape(written, sizes(indexing.arranged)))


def _row_numbers(indexing: _Indexing) -> Output:
    """An index out of range gives a row out of range, and so an error."""
    table = sizes(indexing.arranged, 0, len(indexing.picks))
    if len(indexing.picks) == 1:
        return next(iter(indexing.picks.values()))
    return ops.GatherND(reshape(arange(scalar(product(table))), table), indexing.coordinates()).output()


@converter("masked_scatter")
def masked_scatter(x: Output, mask: Output, source: Output) -> Made:
    """Position 0 is a filler, so that an empty source can be read."""
    shape = sizes(ops.Select(mask, x, x))
    counts = ops.CumSum(cast(reshape(ops.Broadcast(mask, shape), [-1]), i64), 0)
    supply = ops.Concat([like(source, [0]), reshape(source, [-1])], 0)
    return ops.Select(mask, reshape(ops.Gather(supply, counts, 0), shape), x)


@converter("searchsorted.Tensor")
def search_sorted(
    rows: Output, values: Output, *, right: bool = False, out_int32: bool = False, side: str | None = None
) -> Made:
    return ops.SearchSorted(rows, values, right or side == "right")


@converter("bucketize.Tensor")
def bucketize(
    x: Output, ends: Output, *, right: bool = False, out_int32: bool = False, traced: Traced
) -> Made:
    kind = element_type(torch.result_type(*traced.arguments))
    return ops.Bucketize(cast(x, kind), cast(ends, kind), with_right_bound=not right)


@converter("repeat_interleave.Tensor")
def repeated_places(counts: Output, *, output_size: Size | None = None) -> Made:
    """Each place of `counts`, as often as it says."""
    counts = cast(counts, i64)
    total = ops.ReduceSum(counts, [0]) if output_size is None else number(output_size, i64)
    return ops.Bucketize(arange(total), ops.CumSum(counts, 0), with_right_bound=False)
