"""Merges Transposes, and cancels them across the ops that work in any order of axes."""

from collections.abc import Sequence

import attrs
import numpy as np

from irc import ops
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.core.shape import PartialShape
from irc.core.symint import product
from irc.ops.tensor.elementwise import Elementwise
from irc.ops.tensor.joining import SplitBase
from irc.ops.tensor.reduction import Extremum, Reduction
from irc.ops.tensor.reshaping import Relabelling
from irc.passes.algebra.operands import editable, padded, rebuilt, rewired, sole_user, stored
from irc.passes.algebra.regions import FREE, IMPOSSIBLE, Crossing, Layout, change_layouts
from irc.passes.base import Pass
from irc.passes.shapes.targets import relabelled, relied_on
from irc.rewrite import Decline, Replacement, Rewriter, either, match, rule

Order = Sequence[int]


def order_of(node: Node | None) -> list[int] | None:
    """The permutation of a node that is a Transpose with a known one."""
    return node.permutation if isinstance(node, ops.Transpose) else None


def composed(first: Order, second: Order) -> list[int]:
    return [first[axis] for axis in second]


def inverse(order: Order) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def last_two_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def transposed(x: Output, order: Order) -> Output:
    return x if list(order) == sorted(order) else ops.Transpose(x, list(order)).output()


@rule(match(ops.Transpose, match(ops.Transpose, "x", name="inner")))
def merge_transposes(node: Node, inner: Node, x: Output) -> Replacement:
    """Two Transposes are one, or none."""
    first, second = order_of(inner), order_of(node)
    if first is None or second is None:
        return Decline("an order is dynamic")
    return transposed(x, composed(first, second))


@rule(match(ops.Transpose, "x"))
def transpose_of_unit_axes(node: Node, x: Output) -> Replacement:
    """A Transpose that moves only axes of size 1 is a reshape, which merges with one beside it."""
    if not (isinstance(x.node, Relabelling) or isinstance(sole_user(node.output()), Relabelling)):
        return None
    order = order_of(node)
    others = [axis for axis in order or () if x.partial_shape[axis] != 1]
    if order is None or others != sorted(others):
        return Decline("it changes the order of the elements")
    reshaped = relabelled(x, node.output().partial_shape, set())
    return Decline("no constant target gives the shape") if reshaped is None else reshaped


@rule(
    match(
        Relabelling, match(ops.Transpose, match(Relabelling, "x", name="inner"), name="swap", only_use=True)
    )
)
def transpose_between_reshapes(node: Node, swap: Node, inner: Node, x: Output) -> Replacement:
    """Leading axes need not be regrouped, and then restored, for a Transpose of the others."""
    order, middle = order_of(swap), inner.output().partial_shape
    count = (
        next((len(order) - axis for axis, source in enumerate(order) if source != axis), 0) if order else 0
    )
    if not order or not 0 < count <= (x.rank or 0) or x.partial_shape[-count:] != middle[-count:]:
        return Decline("the first reshape changes an axis that moves")
    extra = len(x.partial_shape) - len(order)
    direct = transposed(x, [*range(len(order) + extra - count), *(axis + extra for axis in order[-count:])])
    is_restored = direct.partial_shape.same_as(node.output().partial_shape)
    return direct if is_restored else Decline("the second reshape does not undo the first")


def _merged_axes(source: PartialShape, shape: PartialShape) -> list[range] | None:
    """For a reshape that only merges neighbours: the axes of `source` in each axis of `shape`."""
    groups, start = [], 0
    for size in shape:
        ends = range(start, len(source) + 1)
        if (end := next((n for n in ends if product(source[start:n]).same_as(size)), None)) is None:
            return None
        groups.append(range(start, end))
        start = end
    return groups if start == len(source) else None


@rule(match(ops.Transpose, match(Relabelling, match(ops.Transpose, "x", name="inner"), name="merging")))
def transposes_around_merged_axes(node: Node, merging: Node, inner: Node, x: Output) -> Replacement:
    """Two Transposes that undo each other around a merging of axes leave only a reshape."""
    first, second = order_of(inner), order_of(node)
    if first is None or second is None or merging.output().rank is None:
        return None
    groups = _merged_axes(inner.output().partial_shape, merging.output().partial_shape)
    order = [first[axis] for place in second for axis in groups[place]] if groups else None
    if order is None or order != sorted(order):
        return Decline("the elements end in another order")
    reshaped = relabelled(x, node.output().partial_shape, relied_on([merging]))
    return Decline("no constant target gives the shape") if reshaped is None else reshaped


@rule(
    either(match(ops.MatMul, match(ops.Transpose)), match(ops.MatMul, "_", match(ops.Transpose))),
    changes_rounding=True,
)
def transpose_into_product(node: ops.MatMul) -> Replacement:
    """MatMul swaps the last two axes of an operand by itself."""
    for index, flag in enumerate(("transpose_a", "transpose_b")):
        source = node.inputs[index]
        if (order := order_of(source.node)) is not None and order == last_two_swapped(len(order)):
            if len(source.uses) > 1:
                return Decline("the Transpose has other uses")
            return rewired(node, index, source.node.inputs[0], **{flag: not getattr(node, flag)})
    return None


@rule(match(ops.Transpose, match(ops.MatMul, "a", "b", name="product", only_use=True)), changes_rounding=True)
def transpose_out_of_product(node: Node, product: ops.MatMul, a: Output, b: Output) -> Replacement:
    """The transpose of a @ b is the product of the transposes in the other order."""
    order = order_of(node)
    if order is None or order != last_two_swapped(len(order)) or min(a.rank or 0, b.rank or 0) < 2:
        return Decline("it does not just swap the rows and the columns of a product of matrices")
    if not (product.transpose_a and product.transpose_b):
        return Decline("an operand would have to be transposed instead")
    return rebuilt(product, [b, a], transpose_a=False, transpose_b=False)


def _crossing(order: Order) -> Crossing:
    return FREE if list(order) == sorted(order) else Crossing(1, lambda x: transposed(x, order))


@attrs.frozen
class _Untransposed(Layout):
    """Each value as it is before a Transpose by `order`."""

    order: tuple[int, ...]
    may_round: bool

    def is_seam(self, node: Node) -> bool:
        return order_of(node) is not None

    def holds(self, value: Output) -> bool:
        return value.rank == len(self.order)

    def operands(self, node: Node) -> Sequence[Output]:
        if isinstance(node, Elementwise):
            return node.inputs if self.holds(node.output()) else ()
        if not node.inputs or not self.holds(node.inputs[0]):
            return ()
        if isinstance(node, ops.Concat):
            return node.inputs
        return node.inputs[:1] if self._settings(node) is not None else ()

    def _settings(self, node: Node) -> list[Value] | None:
        """The inputs after the data, for the axes in their new places."""
        match node:
            case ops.Softmax() | ops.LogSoftmax():
                return [] if self.may_round else None
            case Reduction() if (axes := node.reduced_axes) and (
                self.may_round or isinstance(node, Extremum)
            ):
                kept = [place for axis, place in enumerate(self.order) if axis not in axes]
                return [composed(self.order, axes)] if node.keep_dims or kept == sorted(kept) else None
            case SplitBase() if (axes := node.axis.ints()) is not None:
                return [self.order[axes[0]], *node.inputs[2:]]
            case ops.Slice() if node.axes is not None and (axes := node.axes.ints()):
                return [*node.inputs[1:4], np.array(composed(self.order, axes), node.axes.element_type.dtype)]
            case ops.Pad() if (before := node.pads_begin.ints()) and (after := node.pads_end.ints()):
                return [*(composed(pads, inverse(self.order)) for pads in (before, after)), *node.inputs[3:]]
        return None

    def moved(self, node: Node, operands: Sequence[Output]) -> Node:
        inputs = [*operands, *(self._settings(node) or ())]
        if isinstance(node, ops.Concat | ops.Softmax | ops.LogSoftmax):
            return rebuilt(node, inputs, axis=self.order[node.axis])
        return rebuilt(node, inputs)

    def entry(self, value: Output, seam: Node | None) -> Crossing:
        back = inverse(self.order)
        if self.holds(value) and (order := order_of(seam)) is not None:
            return _crossing(composed(order, back))
        if seam is None and not self.holds(value) and value.partial_shape.size == 1:
            return FREE
        if seam is None and stored(value) is not None:
            if (array := editable(value)) is None:
                return IMPOSSIBLE
            return Crossing(0, lambda _: ops.Constant(padded(array, len(back)).transpose(back)).output())
        return _crossing(back) if self.holds(value) else IMPOSSIBLE

    def exit(self, value: Output, seam: Node | None) -> Crossing:
        order = order_of(seam)
        return _crossing(self.order if order is None else composed(self.order, order))


class SinkTransposes(Pass):
    """Cancel and merge Transposes across elementwise ops, reductions, joins, slices, pads and Softmax."""

    name = "sink-transposes"

    def run(self, function: Function, rewriter: Rewriter) -> None:
        def propose(node: Node) -> Layout | None:
            order = order_of(node)
            return _Untransposed(tuple(order), rewriter.allow_rounding) if order else None

        change_layouts(self.name, function, rewriter, propose)


RULES = [
    merge_transposes,
    transpose_of_unit_axes,
    transpose_between_reshapes,
    transposes_around_merged_axes,
    transpose_into_product,
    transpose_out_of_product,
]
