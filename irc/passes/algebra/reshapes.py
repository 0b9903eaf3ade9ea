"""Cancels reshapes across the ops that work on single elements or on single rows."""

from collections.abc import Sequence
from functools import lru_cache, partial

import attrs
import numpy as np

from irc import ops
from irc.core.element_type import f32
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output
from irc.core.shape import PartialShape
from irc.core.symint import Dimension, product
from irc.ops.tensor.elementwise import Elementwise
from irc.ops.tensor.reshaping import Relabelling
from irc.passes.algebra.linear import bias_after
from irc.passes.algebra.operands import editable, rebuilt, rewired
from irc.passes.algebra.regions import FREE, IMPOSSIBLE, Crossing, Layout, change_layouts
from irc.passes.base import Pass
from irc.passes.shapes.targets import relabelled
from irc.rewrite import Decline, Replacement, Rewriter, match, rule

_ALONG_ROWS = (ops.LayerNormalization, ops.RMSNormalization, ops.Softmax, ops.LogSoftmax)
_COMPUTED_TARGET_COST = 3


def computed(node: Node) -> ops.Reshape | None:
    """The node, if it is a Reshape to a target that is not constant."""
    return node if isinstance(node, ops.Reshape) and node.shape.constant is None else None


def reshaping(
    have: PartialShape, want: PartialShape, function: Function, like: ops.Reshape | None
) -> Crossing:
    """A way between two shapes, with a constant target or else one made of the sizes of inputs.

    Not every format has a Reshape in which 0 means 0. So a target that may hold a 0 needs the precedent
    of `like`, a Reshape of the model with a computed target.
    """
    if have.same_as(want):
        return FREE
    if _is_relabelling(have, want):
        return Crossing(1, lambda x: rewired(_example(have, want).node, 0, x))  # type: ignore[union-attr]
    sources = {size: found for size in want if not size.is_static and (found := _source(size, function))}
    is_known = all(size.is_static or size in sources for size in want)
    if not is_known or not all(
        size.min > 0 or _allows_zero(like, axis, size, have) for axis, size in enumerate(want)
    ):
        return IMPOSSIBLE

    def by_sizes(x: Output) -> Output:
        read = {size: ops.Gather(ops.ShapeOf(port), [axis], 0) for size, (port, axis) in sources.items()}
        target = ops.Concat([[int(size)] if size.is_static else read[size] for size in want], axis=0)
        return ops.Reshape(x, target, special_zero=like is None or like.special_zero).output()

    return Crossing(_COMPUTED_TARGET_COST, by_sizes)


def _example(have: PartialShape, want: PartialShape) -> Output | None:
    return relabelled(ops.Parameter(f32, have).output(), want, set())


@lru_cache(maxsize=1024)
def _is_relabelling(have: PartialShape, want: PartialShape) -> bool:
    """Most crossings are only priced, and each layer of a model asks for the same."""
    return _example(have, want) is not None


def _allows_zero(like: ops.Reshape | None, axis: int, size: Dimension, have: PartialShape) -> bool:
    """Can a Reshape in the manner of `like` take `have` to `size` along `axis`, even where that is 0?"""
    if like is None or not like.special_zero:
        return like is not None
    target, source = like.integers(like.shape) or [], like.data.partial_shape
    if axis >= min(len(target), len(have), source.rank or 0):
        return False
    # `like` yields this size from the same target, so the 0 copies a 0 or cannot occur.
    is_precedent = target[axis].same_as(size) and like.output().partial_shape[axis].same_as(size)
    return is_precedent and (source[axis].min > 0 or source[axis].same_as(have[axis]))


def _source(size: Dimension, function: Function) -> tuple[Node, int] | None:
    """The first input that has a dynamic size, and the axis."""
    for parameter in function.parameters:
        shape = parameter.output().partial_shape
        if shape.rank and size in shape.dims:
            return parameter, shape.dims.index(size)
    return None


@rule(match(Relabelling, match(ops.Reshape, "x", name="inner", only_use=True)))
def merge_computed_reshapes(node: Node, inner: Node, x: Output) -> Replacement:
    """A reshape after one with a computed target is one with another computed target."""
    shape = node.output().partial_shape
    if (like := computed(inner)) is None or node.function is None or None in (x.rank, shape.rank):
        return None
    way = reshaping(x.partial_shape, shape, node.function, like)
    return (
        Decline("no input has one of the sizes, or a 0 would copy another")
        if way is IMPOSSIBLE
        else way.make(x)
    )


@attrs.frozen
class _Regrouped(Layout):
    """Each value with the sizes `new` in place of its leading sizes `old`, before `kept` further axes."""

    old: tuple[Dimension, ...]
    new: tuple[Dimension, ...]
    kept: int
    may_round: bool
    function: Function = attrs.field(eq=False)
    like: ops.Reshape | None = attrs.field(eq=False)

    def is_seam(self, node: Node) -> bool:
        return isinstance(node, Relabelling) and None not in (node.data.rank, node.output().rank)

    def holds(self, value: Output) -> bool:
        return value.rank == len(self.old) + self.kept and value.partial_shape[: len(self.old)] == self.old

    def operands(self, node: Node) -> Sequence[Output]:
        if isinstance(node, Elementwise):
            return node.inputs if self.holds(node.output()) else ()
        if not (self.kept and self.may_round and node.inputs and self.holds(node.inputs[0])):
            return ()
        if isinstance(node, ops.MatMul):
            return node.inputs[:1] if node.b.rank == 2 and not node.transpose_a else ()
        return node.inputs if isinstance(node, _ALONG_ROWS) and node.axis in (-1, len(self.old)) else ()

    def moved(self, node: Node, operands: Sequence[Output]) -> Node:
        inputs = [*operands, *node.inputs[len(operands) :]]
        return rebuilt(node, inputs, axis=-1) if isinstance(node, _ALONG_ROWS) else rebuilt(node, inputs)

    def _shape(self, value: Output) -> PartialShape:
        return PartialShape([*self.new, *value.partial_shape[len(self.old) :]])

    def _between(self, have: PartialShape, want: PartialShape) -> Crossing:
        return reshaping(have, want, self.function, self.like)

    def entry(self, value: Output, seam: Node | None) -> Crossing:
        array, shape = editable(value) if seam is None else None, value.partial_shape
        if shape.rank is not None and shape.rank <= self.kept:
            return FREE if seam is None else IMPOSSIBLE
        if array is not None:
            row = array.shape[array.ndim - self.kept :]
            is_regrouped = self.holds(value) and self._shape(value).is_static
            if is_regrouped or array.size == np.prod(row):
                wanted = self._shape(value).to_shape() if is_regrouped else row
                return Crossing(0, lambda _: ops.Constant(array.reshape(wanted)).output())
        if not self.holds(value):
            return IMPOSSIBLE
        return self._between(shape if seam is None else seam.inputs[0].partial_shape, self._shape(value))

    def exit(self, value: Output, seam: Node | None) -> Crossing:
        crossing = self._between(self._shape(value), (value if seam is None else seam.output()).partial_shape)
        if crossing.cost > 1 and isinstance(seam, ops.Reshape) and not seam.special_zero:
            return Crossing(1, lambda x: rewired(seam, 0, x))
        return crossing

    def surcharge(self, value: Output, region: dict[Node, None]) -> int:
        """A product of matrices and its bias are one op to formats and to BLAS; with a batch, two."""
        if not _is_biased_product(value.node):
            return 0
        inside = [value.node in region, bias_after(value) in region]
        return (len(self.old) == 1 and any(inside)) - (len(self.new) == 1 and all(inside))


def _is_biased_product(node: Node) -> bool:
    if not isinstance(node, ops.MatMul) or node.b.rank != 2 or not node.b.element_type.is_float:
        return False
    return bias_after(node.output()) is not None


def _propose(function: Function, may_round: bool, lowers_rank: bool, node: Node) -> Layout | None:
    """The layout before a reshape, or for a product with a batch, plain rows."""
    if isinstance(node, Relabelling) and node.data.rank and node.output().rank:
        old, new = node.output().partial_shape.dims, node.data.partial_shape.dims
        kept = int(old[-1] == new[-1] and min(len(old), len(new)) > 1)
    elif _is_biased_product(node) and (node.output().rank or 0) > 2:
        old, kept = node.output().partial_shape.dims, 1
        new = (product(old[:-1]), old[-1])
    else:
        return None
    if (len(new) < len(old)) != lowers_rank:
        return None
    old, new = old[: len(old) - kept], new[: len(new) - kept]
    return _Regrouped(old, new, kept, may_round, function, computed(node))


class SinkReshapes(Pass):
    """Cancel reshapes across elementwise ops, and keep runs of products and row-wise ops as matrices."""

    name = "sink-reshapes"

    def run(self, function: Function, rewriter: Rewriter) -> None:
        # Lower ranks first: where both ways gain, that one also keeps products and their biases together.
        for lowers_rank in (True, False):
            propose = partial(_propose, function, rewriter.allow_rounding, lowers_rank)
            change_layouts(self.name, function, rewriter, propose)


RULES = [merge_computed_reshapes]
