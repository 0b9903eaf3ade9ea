"""Lowers the ops that write by index. One thread makes the updates in order, since they may collide."""

from collections.abc import Callable
from typing import Any

from irc import ops
from irc.backends.cpu.lowering.indexing import by_elements, by_tuples, gathered, scatter_into
from irc.backends.cpu.lowering.lowerer import Lowerer, lowers, needed
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import Number, Op, Term
from irc.core.element_type import boolean, i64

_COMBINERS = {
    "sum": Op.ADD, "mean": Op.ADD, "sub": Op.SUBTRACT, "prod": Op.MULTIPLY,
    "min": Op.MINIMUM, "max": Op.MAXIMUM,
}  # fmt: skip
_LOGICAL = {"sum": Op.OR, "sub": Op.XOR, "prod": Op.AND, "min": Op.AND, "max": Op.OR}
_NEUTRAL = {"sum": 0, "mean": 0, "prod": 1}


@lowers(ops.ScatterNDUpdate)
def scatter_nd(lower: Lowerer, node: ops.ScatterNDUpdate) -> Tensor:
    picks = lower.view(lower.tensor(node.indices))
    return _scatter(lower, node, lambda target: gathered(target, *by_tuples(target, picks, 0)))


@lowers(ops.ScatterElementsUpdate)
def scatter_elements(lower: Lowerer, node: ops.ScatterElementsUpdate) -> Tensor:
    picks, axis = (
        lower.tensor(node.indices),
        needed(node.known_axis(node.axis, node.data.rank), "the axis is"),
    )
    return _scatter(lower, node, lambda target: by_elements(lower, target, picks, axis))


def _scatter(lower: Lowerer, node: Any, places_in: Callable[[Tensor], Tensor]) -> Tensor:
    data = lower.tensor(node.data)
    result = data if _is_spare(lower, node) else lower.store(lower.allocate(data.type, data.shape), data.term)
    places, reduction = places_in(result), node.reduction
    updates, order = lower.reshape(lower.tensor(node.updates), places.shape).term, range(places.rank)
    keeps_data = node.attributes.get("use_init_val", True)
    if reduction == "none" or not keeps_data:
        first = Number(_NEUTRAL[reduction], data.type) if reduction in _NEUTRAL else updates
        scatter_into(lower, places, first, order)
    if reduction != "none":
        combine = (_LOGICAL if data.type is boolean else _COMBINERS)[reduction]
        scatter_into(lower, places, places.term.apply(combine, updates), order)
    if reduction != "mean":
        return result
    counts = lower.store(lower.allocate(i64, data.shape), Number(keeps_data, i64))
    counted = places_in(counts)
    scatter_into(lower, counted, counted.term + 1, order)
    divisor: Term = counts.term.apply(Op.AT_LEAST, 1).to(data.type)
    means = result.term.apply(Op.DIVIDE if data.type.is_float else Op.FLOOR_DIVIDE, divisor)
    return lower.view(result.holding(means))


def _is_spare(lower: Lowerer, node: Any) -> bool:
    """Is the data another scatter's result, which nothing else reads?"""
    data = node.data
    is_own = isinstance(data.node, ops.ScatterNDUpdate | ops.ScatterElementsUpdate)
    is_alone = lower.users.get(data) == [node] and data not in lower.wanted and data.constant is None
    return is_own and is_alone and data not in lower.arrays and data not in lower.fixed
