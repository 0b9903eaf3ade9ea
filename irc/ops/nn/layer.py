"""What the layers share: checks of their operands, and small pieces of their decompositions."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from irc.core.element_type import Array, ElementType, dynamic, f32, i64
from irc.core.fields import In
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.core.shape import PartialShape
from irc.core.spans import Span
from irc.core.terminals import Constant
from irc.ops.tensor import Convert, Gather, Range, ReduceSum, ShapeOf, Unsqueeze
from irc.reference.resampling import Taps

AnyNode = TypeVar("AnyNode", bound=Node)


class Layer(Node):
    """An op whose first input is `data`."""

    data: In

    def need_rank(self, least: int) -> PartialShape:
        """The shape of `data`, which must have at least this rank."""
        rank = self.data.rank
        self.check(rank is None or rank >= least, f"data must have rank {least} or more")
        return self.data.partial_shape

    def need_stretch(self, source: Output | None, shape: PartialShape) -> None:
        """Check that an input can broadcast to `shape`, and not past it."""
        if source is not None and source.rank is not None and shape.rank is not None:
            pairs = zip(source.partial_shape[::-1], shape[::-1], strict=False)
            if source.rank > shape.rank or not all(a.compatible(1) or a.compatible(b) for a, b in pairs):
                self.fail(f"%{source.label} does not broadcast to {shape}")


def by_channel(span: Span, value: Output) -> Span:
    """The span of [batch, channels, ...], with ends that differ only between channels."""
    return span.over([0, *range(2, value.rank or 0)], value.rank)


def need_scalars(node: Node, *sources: Output | None) -> None:
    for source in sources:
        if source is not None and ((source.rank or 0) > 1 or not source.partial_shape.size.compatible(1)):
            node.fail(f"%{source.label} must be a scalar")


def revalidated(node: AnyNode, arrays: Sequence[Array | None]) -> AnyNode:
    """A twin of `node` that has checked the shapes of the arrays at hand, and knows its static shapes."""
    twin = node.shallow_copy()
    twin.inputs = [Constant(array).output() for array in arrays if array is not None]
    twin.validate_and_infer_types()
    return twin


def converted(value: Node | Output, kind: ElementType) -> Output:
    source = value.output()
    return source if kind in (source.element_type, dynamic) else Convert(source, kind).output()


def widened(value: Output) -> Output:
    """`value` in a type to compute in: sums of squares overflow floats narrower than f32."""
    kind = value.element_type
    return converted(value, f32) if kind.is_float and kind.bitwidth < 32 else value


def size_of(value: Output, axis: int) -> Output:
    """The size of one axis, as a scalar."""
    size = value.partial_shape[axis]
    return (Constant(int(size)) if size.is_static else Gather(ShapeOf(value), axis, 0)).output()


def rank_of(value: Output) -> Output:
    return size_of(ShapeOf(value).output(), 0)


def axes_from(value: Output, first: int) -> Value:
    """The axes of `value` from `first` to the last."""
    if first < 0:
        return list(range(first, 0))
    return Range(first, rank_of(value), 1, i64) if value.rank is None else list(range(first, value.rank))


def along(vector: Output, axis: int, like: Output) -> Output:
    """A vector with axes of size 1 behind it, so that it broadcasts along `axis` of `like`."""
    if axis >= 0 and like.rank is None:
        return Unsqueeze(vector, Range(1, rank_of(like) - axis, 1, i64)).output()
    added = list(range(1, -axis if axis < 0 else len(like.partial_shape) - axis))
    if added and vector.constant is not None:
        return Constant(vector.constant.reshape(vector.constant.size, *[1] * len(added))).output()
    return Unsqueeze(vector, added).output() if added else vector


def resampled(value: Output, axis: int, taps: Taps) -> Output:
    """The weighted sums that `taps` describe, along an axis that is counted from the front."""
    indices = taps.indices.astype(np.int64)
    if taps.weights is None:
        return Gather(value, indices[:, 0], axis).output()
    weights = np.expand_dims(taps.weights, tuple(range(2, len(value.partial_shape) + 1 - axis)))
    return ReduceSum(
        Gather(value, indices, axis) * Constant(weights, value.element_type), [axis + 1]
    ).output()
