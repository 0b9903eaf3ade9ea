"""Lowers the ops whose addresses come from data. Every index is checked before it is used."""

from collections.abc import Mapping, Sequence
from functools import cache

from irc import ops
from irc.backends.cpu.lowering.coded import embedding, looked_up
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed, storing
from irc.backends.cpu.program.sizes import Shape, Size
from irc.backends.cpu.program.steps import LoopNest
from irc.backends.cpu.program.tensor import Order, Tensor
from irc.backends.cpu.program.terms import (
    Access,
    Affine,
    Coordinate,
    Number,
    Op,
    Term,
    load,
    position,
    size_term,
)
from irc.core.element_type import i64, u64
from irc.core.output import Output


def gathered(data: Tensor, shape: Shape, axes: Sequence[int | None], pickers: Mapping[int, Term]) -> Tensor:
    """`data.arranged(shape, axes)`, where the position along some further axes is a term."""

    def moved(at: Affine) -> Term:
        rows = zip(axes, shape, strict=True)
        return Coordinate(
            at.offset, tuple(0 if axis is None or n == 1 else at.strides[axis] for axis, n in rows)
        )

    def shifts(at: Affine, *, always: bool) -> list[Term]:
        steps = [(picker, at.strides[axis]) for axis, picker in pickers.items()]
        return [picker * size_term(step, len(shape)) for picker, step in steps if always or step != 0]

    @cache
    def visit(term: Term) -> Term:
        if isinstance(term, Coordinate):
            return sum(shifts(term.place, always=False), moved(term.place))
        if not isinstance(term, Access):
            return term.over(map(visit, term.args))
        at, rest = term.place, [visit(arg) for arg in term.args[1:]]
        # A view keeps a picker even where it moves nothing, so that the picker is still checked.
        parts = shifts(at, always=data.is_view) + rest[:1]
        return load(term.buffer, moved(at), sum(parts[1:], parts[0]) if parts else None, *rest[1:])

    return Tensor(shape, visit(data.term))


def source(lower: Lowerer, value: Output) -> Tensor:
    """Data to pick from. Compressed weights are expanded only where they are picked."""
    tensor = lower.tensor(value)
    is_lazy = (value in lower.fixed or value.constant is not None) and 1 not in tensor.shape
    return tensor if is_lazy and not isinstance(tensor.term, Number) else lower.view(tensor)


def picked(
    view: Tensor, shape: Shape, axes: Sequence[int | None], pickers: Mapping[int, Term], guard: Term
) -> Term:
    """As `gathered`, where `guard` holds. Elsewhere it is 0, and nothing is read."""
    at, shift = gathered(view, shape, axes, pickers).term.args
    return load(view.buffer, at, shift, guard)


def other_axes(axis: int, rank: int) -> list[int | None]:
    """For `gathered`: all axes stay as they are, but for the one along which it picks."""
    return [None if other == axis else other for other in range(rank)]


def along(data: Tensor, axis: int, positions: Tensor) -> Tensor:
    """The elements at `positions` along one axis, which are known to be in range."""
    return gathered(data, positions.shape, other_axes(axis, data.rank), {axis: positions.term.to(i64)})


def scatter_into(lower: Lowerer, places: Tensor, values: Term, order: Order) -> None:
    """Write to the elements that were `gathered` from a view."""
    lower.add(LoopNest(places.shape, order, (), [storing(places, values, places.term.args[1])]))


def checked(picks: Tensor, size: Size, *, from_end: bool = True) -> Term:
    if picks.type is u64:
        raise Declined("the indices are u64")
    at, end = picks.term.to(i64), size_term(size, picks.rank)
    return Term(Op.CHECKED, i64, [at if from_end else (at < 0).where(end, at), end])


@lowers(ops.Gather)
def gather(lower: Lowerer, node: ops.Gather) -> Tensor:
    picks = lower.tensor(node.indices)
    picks_rows = node.data.rank == 2 and node.known_axis(node.axis, 2) == node.batch_rank == 0
    if picks_rows and (table := embedding(lower, node.data)):
        return looked_up(lower, table, picks.holding(checked(picks, table.matrix.columns)))
    data = source(lower, node.data)
    axis, batch = needed(node.known_axis(node.axis, data.rank), "the axis is"), node.batch_rank
    for own, other in zip(data.shape[:batch], picks.shape, strict=False):
        lower.same(own, other, "batch sizes")
    count = picks.rank - batch
    shape = (*data.shape[:axis], *picks.shape[batch:], *data.shape[axis + 1 :])
    axes = [*range(axis), *[None] * count, *range(axis + 1, data.rank)]
    if isinstance(picks.term, Number) and picks.shape.count(1) == picks.rank:
        at, size = int(picks.term.value), data.shape[axis]
        lower.require(
            at + 1 if at >= 0 else -at, "at_most", size, "an index needs {} elements, and there are {}"
        )
        return data.sliced(axis, at if at >= 0 else size + at, 1).arranged(shape, axes)
    own_axes = [*range(batch), *[None] * (axis - batch), *range(batch, picks.rank)]
    picks = picks.arranged(shape, [*own_axes, *[None] * (data.rank - axis - 1)])
    return gathered(data, shape, axes, {axis: checked(picks, data.shape[axis])})


@lowers(ops.GatherElements)
def gather_elements(lower: Lowerer, node: ops.GatherElements) -> Tensor:
    data = source(lower, node.data)
    return by_elements(lower, data, lower.tensor(node.indices), node.axis % data.rank)


def by_elements(lower: Lowerer, data: Tensor, picks: Tensor, axis: int) -> Tensor:
    """For each of `picks`, the element at its own place but with its value along `axis`."""
    for other in range(data.rank):
        if other != axis:
            lower.require(
                picks.shape[other], "at_most", data.shape[other], "{} indices lie along a size of {}"
            )
    return along(data, axis, picks.holding(checked(picks, data.shape[axis])))


def by_tuples(data: Tensor, picks: Tensor, batch: int) -> tuple[Shape, list[int | None], dict[int, Term]]:
    """What `gathered` takes for the slices that the index tuples along the last axis of `picks` name."""
    depth, outer = picks.shape[-1], picks.rank - 1
    if not isinstance(depth, int):
        raise Declined("the length of the index tuples is not static")
    shape = (*picks.shape[:-1], *data.shape[batch + depth :])
    axes = [*range(batch), *[None] * (outer - batch), *range(batch + depth, data.rank)]
    own_axes = [*range(outer), *[None] * (len(shape) - outer)]
    columns = (picks.sliced(outer, column, 1).arranged(shape, own_axes) for column in range(depth))
    return (
        shape,
        axes,
        {axis: checked(column, data.shape[axis]) for axis, column in enumerate(columns, batch)},
    )


@lowers(ops.GatherND)
def gather_nd(lower: Lowerer, node: ops.GatherND) -> Tensor:
    data, picks = source(lower, node.data), lower.view(lower.tensor(node.indices))
    for own, other in zip(data.shape[: node.batch_dims], picks.shape, strict=False):
        lower.same(own, other, "batch sizes")
    return gathered(data, *by_tuples(data, picks, node.batch_dims))


@lowers(ops.OneHot, lazy=True, derives_sizes=True)
def one_hot(lower: Lowerer, node: ops.OneHot) -> Tensor:
    picks, [depth] = lower.tensor(node.indices), lower.integers(node.depth, 1)
    axis = node.axis % (picks.rank + 1)
    shape = lower.settled(node.output(), lambda: (*picks.shape[:axis], depth, *picks.shape[axis:]))
    index = picks.arranged(shape, [*range(axis), None, *range(axis, picks.rank)]).term.to(i64)
    if node.negative_indices_mode == "normalize":
        index = (index < 0).where(index + size_term(shape[axis], len(shape)), index)
    on, off = (lower.broadcast(lower.scalar(v), shape).term for v in node.inputs[2:])
    return Tensor(shape, index.equals(position(axis, len(shape))).where(on, off))


@lowers(ops.ReverseSequence)
def reverse_sequences(lower: Lowerer, node: ops.ReverseSequence) -> Tensor:
    data = source(lower, node.data)
    batch, axis = node.batch_axis % data.rank, node.seq_axis % data.rank
    lengths = lower.conformed(lower.tensor(node.lengths), (data.shape[batch],)).spread(data.shape, batch)
    at, length = position(axis, data.rank), checked(lengths, data.shape[axis] + 1, from_end=False)
    return along(data, axis, data.holding((at < length).where(length - at - 1, at)))
