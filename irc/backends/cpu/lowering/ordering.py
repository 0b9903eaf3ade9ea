"""Lowers the ops that put elements in order. Each turns its elements into integer keys for one kernel."""

from functools import reduce
from operator import or_

from irc import ops
from irc.backends.cpu.lowering.indexing import along, picked, scatter_into
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed
from irc.backends.cpu.lowering.reduction import Reduction
from irc.backends.cpu.lowering.scans import compacted, summed
from irc.backends.cpu.program.operations import Rank
from irc.backends.cpu.program.sizes import Size, abbreviated, apply, product
from irc.backends.cpu.program.steps import Invoke
from irc.backends.cpu.program.tensor import Tensor, replaced
from irc.backends.cpu.program.terms import Number, Op, Term, position, size_term
from irc.core.element_type import i32, i64

_MOST_COLUMNS = 16
"""Unique sorts once for each element of a slice."""


def sort_key(x: Term) -> Term:
    """An i32 or an i64 that is ordered as `x` is. The zeros are equal, and NaN is the greatest."""
    type = i64 if x.type.bitwidth > 32 else i32
    least, greatest = type.range
    if x.type.is_float:
        bits = (x + 0).viewed_as(type)
        return x.equals(x).where(bits ^ (bits >> type.bitwidth - 1) & greatest, greatest)
    is_shifted = x.type.kind == "unsigned" and x.type.bitwidth == type.bitwidth
    return x.to(type) ^ least if is_shifted else x.to(type)


def ranked(lower: Lowerer, keys: Tensor, wanted: Size, *, skips_greatest: bool = False) -> Tensor:
    """The positions of the `wanted` least keys along the last axis, in order."""
    *outer, length = keys.shape
    lower.require(length, "at_most", i32.range[1], "{} elements are too many to sort; the limit is {}")
    keys, result = lower.dense(keys), lower.allocate(i32, (*outer, wanted))
    operation, sizes = Rank(keys.type.bitwidth, skips_greatest), (product(outer), length, wanted)
    lower.add(Invoke(operation, [keys.start, result.start], sizes, [result.buffer], product(result.shape)))
    return result


@lowers(ops.TopK, derives_sizes=True)
def top(lower: Lowerer, node: ops.TopK) -> list[Tensor]:
    data, [k] = lower.view(lower.tensor(node.data)), lower.integers(node.k, 1)
    axis = node.axis % data.rank
    lower.require(0, "at_most", k, "k must be at least {}, not {}")
    count = apply("min", apply("max", k, 0), data.shape[axis])
    shape = lower.settled(node.output(0), lambda: replaced(data.shape, axis, count))
    key = ~sort_key(data.term) if node.mode == "max" else sort_key(data.term)
    if k == 1:
        positions = _first_least(lower, data.holding(key), axis).sliced(axis, 0, shape[axis])
    else:
        order = [*(other for other in range(data.rank) if other != axis), axis]
        positions = ranked(lower, data.holding(key).transposed(order), shape[axis])
        if node.sort == "index":
            positions = along(positions, data.rank - 1, ranked(lower, positions, shape[axis]))
        positions = positions.transposed([order.index(other) for other in range(data.rank)])
    return [along(data, axis, positions), positions.holding(positions.term.to(node.index_element_type))]


def _first_least(lower: Lowerer, keys: Tensor, axis: int) -> Tensor:
    """Two passes over each row, in any layout: one for the least key, and one for where it is."""
    last = keys.shape[axis] - 1
    lower.require(last, "at_most", i32.range[1], "the position {} is above {}")
    at, is_least = position(axis, keys.rank).to(i32), keys.term.equals(keys.term.apply(Op.LEAST))
    # Were another thread to change an input between the passes, the result would still be in range.
    first = is_least.where(at, size_term(last, keys.rank).to(i32)).apply(Op.LEAST)
    return Reduction(lower, keys, [axis]).reduced(first)[0]


@lowers(ops.Unique, derives_sizes=True)
def unique(lower: Lowerer, node: ops.Unique) -> list[Tensor]:
    data, axis = lower.view(lower.tensor(node.data)), 0
    if node.axis is None:
        data = lower.reshape(data, (product(data.shape),))
    else:
        axis = needed(node.known_axis(node.axis, data.rank), "the axis is")
    order, is_new = _sorted_slices(lower, data, axis)
    [length], at = order.shape, position(0, 1)
    starts = compacted(lower, is_new, [at])
    starts = starts.arranged(starts.shape[1:], [1])
    [count] = starts.shape
    has_next = at < size_term(count - 1, 1)
    ends = has_next.where(picked(starts, (count,), [None], {0: at + 1}, has_next), size_term(length, 1))
    firsts, counts = along(order, 0, starts), starts.holding(ends - starts.term)
    groups = summed(lower, is_new.holding(is_new.term.to(i64)), 0)
    groups = groups.holding(groups.term - 1)
    if not node.sorted:
        by_first = ranked(lower, firsts, count)
        firsts, counts = (along(lower.view(tensor), 0, by_first) for tensor in (firsts, counts))
        groups = along(_undone(lower, by_first, at), 0, groups)
    values = along(data, axis, firsts.spread(replaced(data.shape, axis, count), axis))
    rest = zip((firsts, _undone(lower, order, groups.term), counts), node.outputs[1:], strict=True)
    return [values, *(tensor.holding(tensor.term.to(output.element_type)) for tensor, output in rest)]


def _sorted_slices(lower: Lowerer, data: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The positions along an axis in the order of their slices, and whether each differs from the last."""
    others = [other for other in range(data.rank) if other != axis]
    length, width = abbreviated(data.shape[axis]), product(data.shape[other] for other in others)
    if not isinstance(width, int) or width > _MOST_COLUMNS:
        raise Declined("its slices are long")
    keys = lower.reshape(data.holding(sort_key(data.term)).transposed([*others, axis]), (width, length))
    keys = lower.view(keys)
    columns = [keys.sliced(0, column, 1).arranged((length,), [1]) for column in range(width)]
    order = ranked(lower, columns[-1], length)
    for column in reversed(columns[:-1]):  # Each sort is stable, so the last one decides most.
        order = lower.view(along(order, 0, ranked(lower, along(column, 0, order), length)))
    at = position(0, 1)
    earlier = along(order, 0, order.holding((at - 1).apply(Op.AT_LEAST, Number(0, i64))))
    changes = (~along(column, 0, order).term.equals(along(column, 0, earlier).term) for column in columns)
    return order, lower.view(order.holding(reduce(or_, changes, at.equals(0))))


def _undone(lower: Lowerer, permutation: Tensor, values: Term) -> Tensor:
    """The vector that holds each of `values` at the position that `permutation` has in its place."""
    result = lower.allocate(values.type, permutation.shape)
    scatter_into(lower, along(result, 0, permutation), values, [0])
    return result
