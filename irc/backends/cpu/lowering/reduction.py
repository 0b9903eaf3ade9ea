"""Lowers reductions and normalizations to loops that make several passes over each row."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from irc import ops
from irc.backends.cpu.lowering import extents
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed, storing
from irc.backends.cpu.program.sizes import apply, either, limits, product
from irc.backends.cpu.program.steps import LoopNest
from irc.backends.cpu.program.tensor import Order, Tensor
from irc.backends.cpu.program.terms import (
    Access,
    Affine,
    Number,
    Op,
    Term,
    size_term,
)
from irc.core.element_type import boolean, f32, f64, u8
from irc.passes.rounding import LONGEST_NARROW_SUM


class Reduction:
    """A tensor whose axes `axes` are reduced, and the loop that does it."""

    def __init__(
        self, lower: Lowerer, tensor: Tensor, axes: Sequence[int], order: Order | None = None
    ) -> None:
        self.lower, self.shape, self.axes, self.x = lower, tensor.shape, axes, tensor.term
        self.order = tensor.natural_order() if order is None else order
        self.count = product(tensor.shape[axis] for axis in axes)

    def total(self, term: Term) -> Term:
        """Long sums of f32 are taken in f64, where their error does not grow with the length."""
        is_long = term.type is f32 and limits(self.count)[1] > LONGEST_NARROW_SUM
        return (term.to(f64) if is_long else term).apply(Op.SUM).to(term.type)

    def mean(self, term: Term) -> Term:
        return self.total(term) / size_term(apply("max", self.count, 1), len(self.shape)).to(term.type)

    def centred(self, x: Term) -> Term:
        """The mean is taken in f64, so that a row of equal values gives exact zeros."""
        return x - self.mean(x.to(f64)).to(x.type)

    def standard(self, x: Term, epsilon: float, *, centred: bool = True) -> Term:
        """`x` with a mean square of 1."""
        x = self.centred(x) if centred else x
        return x * _reciprocal((self.mean(x * x) + epsilon).apply(Op.SQRT))

    def reduced(self, *terms: Term) -> list[Tensor]:
        """Store one element of each term for each row; the reduced axes get the size 1."""
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))
        results = [self.lower.allocate(term.type, shape, self.order) for term in terms]
        self.lower.add(LoopNest(self.shape, self.order, self.axes, list(map(storing, results, terms))))
        return results

    def normalized(self, formula: Callable[[Callable[[Term], Term]], Term]) -> Tensor:
        """Store a term at every position. `formula` may mark one term to be kept from pass to pass."""
        result = self.lower.allocate(self.x.type, self.shape, self.order)

        def keep(term: Term) -> Term:
            is_stored = Tensor(self.shape, term).is_view
            return term if is_stored else Access(Op.KEPT, result.buffer, [result.term.args[0], term])

        self.lower.add(LoopNest(self.shape, self.order, self.axes, [storing(result, formula(keep))]))
        return result


_REDUCTIONS: dict[type, Callable[[Reduction, Term], Term]] = {
    ops.ReduceSum: Reduction.total,
    ops.ReduceMean: Reduction.mean,
    ops.ReduceProd: lambda rows, x: x.apply(Op.PRODUCT),
    ops.ReduceMax: lambda rows, x: x.apply(Op.GREATEST),
    ops.ReduceMin: lambda rows, x: x.apply(Op.LEAST),
    ops.ReduceLogicalAnd: lambda rows, x: x.to(u8).apply(Op.LEAST).to(boolean),
    ops.ReduceLogicalOr: lambda rows, x: x.to(u8).apply(Op.GREATEST).to(boolean),
    ops.ReduceL1: lambda rows, x: rows.total(x.apply(Op.ABS)),
    ops.ReduceL2: lambda rows, x: (x.to(f64) * x.to(f64)).apply(Op.SUM).apply(Op.SQRT).to(x.type),
}


@lowers(*_REDUCTIONS, derives_sizes=True, takes_empty=True)
def reduce(lower: Lowerer, node: Any) -> Tensor:
    data = lower.tensor(node.data)
    if type(node) in (ops.ReduceMean, ops.ReduceL2) and not data.type.is_float:
        raise Declined("it rounds integers")
    if node.reduced_axes is None:
        return _reduce_named(lower, node, data)
    rows = Reduction(lower, data, node.reduced_axes)
    [result] = rows.reduced(_REDUCTIONS[type(node)](rows, rows.x))
    sizes = [size for axis, size in enumerate(result.shape) if node.keep_dims or axis not in rows.axes]
    return lower.reshape(result, lower.settled(node.output(), lambda: sizes))


def _reduce_named(lower: Lowerer, node: Any, data: Tensor) -> Tensor:
    """For axes that come from data. Each becomes a kept one and a reduced one, of which one has size 1."""
    flags = extents.named(extents.axes(lower, lower.listed(node.axes), data.rank), data.rank)
    kept = [either(flag, 1, size) for flag, size in zip(flags, data.shape, strict=True)]
    reduced = [either(flag, size, 1) for flag, size in zip(flags, data.shape, strict=True)]
    doubled = data.moved((*kept, *reduced), lambda at: Affine(at.offset, at.strides * 2))
    rows = Reduction(lower, doubled, range(data.rank, doubled.rank), range(doubled.rank))
    [result] = rows.reduced(_REDUCTIONS[type(node)](rows, rows.x))
    if not node.keep_dims:
        choices = (extents.unnamed_places(flags, place) for place in range(node.output().rank))
        kept = [sum(map(operator.mul, choice, data.shape)) for choice in choices]
    return lower.reshape(result, lower.settled(node.output(), lambda: kept))


@lowers(ops.Softmax, ops.LogSoftmax)
def softmax(lower: Lowerer, node: Any) -> Tensor:
    tensor = lower.tensor(node.data)
    rows = Reduction(lower, tensor, [node.axis % tensor.rank])
    shifted = rows.x - rows.x.apply(Op.GREATEST_NUMBER)  # A NaN reaches the sum anyway.

    def formula(keep: Callable[[Term], Term]) -> Term:
        if type(node) is ops.LogSoftmax:
            return shifted - rows.total(shifted.apply(Op.EXP)).apply(Op.LOG)
        powers = keep(shifted.apply(Op.EXP))
        return powers * _reciprocal(rows.total(powers))

    return rows.normalized(formula)


def _reciprocal(term: Term) -> Term:
    return Number(1, term.type) / term


@lowers(ops.LayerNormalization, ops.RMSNormalization)
def layer_norm(lower: Lowerer, node: Any) -> Tensor:
    tensor = lower.tensor(node.data)
    rows = Reduction(lower, tensor, range(node.axis % tensor.rank, tensor.rank))
    scale, *bias = (lower.operand(source, tensor.shape) for source in node.inputs[1:])

    def formula(keep: Callable[[Term], Term]) -> Term:
        normal = rows.standard(keep(rows.x), node.epsilon, centred=type(node) is ops.LayerNormalization)
        return normal.apply(Op.FMA, scale, *bias) if bias else normal * scale

    return rows.normalized(formula)


@lowers(ops.MVN)
def mean_variance(lower: Lowerer, node: ops.MVN) -> Tensor:
    tensor = lower.tensor(node.data)
    rows = Reduction(lower, tensor, node.normal_axes(needed(node.axes.ints(), "the axes are"), tensor.rank))

    def formula(keep: Callable[[Term], Term]) -> Term:
        x = rows.centred(keep(rows.x))
        if not node.normalize_variance:
            return x
        variance, is_inside = rows.mean(x * x), node.eps_mode == "inside_sqrt"
        return x * _reciprocal(
            (variance + node.eps).apply(Op.SQRT) if is_inside else variance.apply(Op.SQRT) + node.eps
        )

    return rows.normalized(formula)


@lowers(ops.GroupNormalization)
def group_norm(lower: Lowerer, node: ops.GroupNormalization) -> Tensor:
    """Splitting the channels into groups keeps any layout, which flattening each group would not."""
    tensor, groups = lower.tensor(node.data), node.num_groups
    batch, channels, *spatial = tensor.shape
    shape = (batch, groups, channels // groups, *spatial)
    rows = Reduction(lower, lower.reshape(tensor, shape), range(2, len(shape)))
    by_channel = (lower.reshape(lower.tensor(v), (*shape[1:3], *[1] * len(spatial))) for v in node.inputs[1:])
    scale, bias = (lower.broadcast(part, shape).term for part in by_channel)
    normal = rows.normalized(
        lambda keep: rows.standard(keep(rows.x), node.epsilon).apply(Op.FMA, scale, bias)
    )
    return lower.reshape(normal, tensor.shape)
