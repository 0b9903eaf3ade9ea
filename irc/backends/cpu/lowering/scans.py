"""Lowers the ops that carry a sum along an axis: running sums, and the packing of chosen elements."""

from collections.abc import Sequence

from irc import ops
from irc.backends.cpu.lowering import extents
from irc.backends.cpu.lowering.lowerer import Lowerer, lowers, storing
from irc.backends.cpu.lowering.reduction import Reduction
from irc.backends.cpu.program.sizes import apply, either, is_equal, is_less, product
from irc.backends.cpu.program.steps import LoopNest
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import Op, Term, position
from irc.core.element_type import boolean, i64


@lowers(ops.CumSum)
def running_sum(lower: Lowerer, node: ops.CumSum) -> Tensor:
    data, options = lower.tensor(node.data), {"reverse": node.reverse, "exclusive": node.exclusive}
    if node.axis is None or node.summed_axis is not None:
        return summed(lower, data, node.summed_axis or 0, **options)
    [axis], sizes = extents.axes(lower, lower.integers(node.axis, 1), data.rank), list(enumerate(data.shape))
    before = product(either(is_less(at, axis), size, 1) for at, size in sizes)
    length = product(either(is_equal(at, axis), size, 1) for at, size in sizes)
    after = product(either(is_less(axis, at), size, 1) for at, size in sizes)
    return lower.reshape(
        summed(lower, lower.reshape(data, (before, length, after)), 1, **options), data.shape
    )


def summed(
    lower: Lowerer, data: Tensor, axis: int, *, reverse: bool = False, exclusive: bool = False
) -> Tensor:
    order, length = data.natural_order(), data.shape[axis]
    target = result = lower.allocate(data.type, data.shape, order)
    if reverse:
        data, target = (tensor.sliced(axis, length - 1, length, -1) for tensor in (data, result))
    sums = data.term.apply(Op.EARLIER_SUM if exclusive else Op.RUNNING_SUM)
    lower.add(LoopNest(data.shape, order, [axis], [storing(target, sums)]))
    return result


def compacted(lower: Lowerer, chosen: Tensor, terms: Sequence[Term]) -> Tensor:
    """A row for each term, with its values where `chosen` holds, in row-major order."""
    ones, axes = chosen.term.to(i64), range(chosen.rank)
    [total] = Reduction(lower, chosen, axes).reduced(ones.apply(Op.SUM))
    [count] = lower.read(total)
    result = lower.allocate(terms[0].type, (len(terms), apply("max", count, 0)))
    rows = (
        result.sliced(0, row, 1).arranged(chosen.shape, [None] * chosen.rank) for row in range(len(terms))
    )
    place = ones.apply(Op.EARLIER_SUM)
    stores = [storing(row, term, place, chosen.term) for row, term in zip(rows, terms, strict=True)]
    lower.add(LoopNest(chosen.shape, axes, axes, stores))
    return result


@lowers(ops.NonZero, derives_sizes=True)
def nonzero(lower: Lowerer, node: ops.NonZero) -> Tensor:
    data = lower.tensor(node.data)
    # The choice is stored, since another thread may change an input between the count and the packing.
    chosen = lower.store(lower.allocate(boolean, data.shape), data.term.to(boolean)).with_rank(
        max(data.rank, 1)
    )
    return compacted(
        lower, chosen, [position(a, chosen.rank).to(node.output_type) for a in range(chosen.rank)]
    )
