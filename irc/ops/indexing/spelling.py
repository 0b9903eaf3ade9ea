"""Small pieces of graph from which decompositions are spelled."""

from collections.abc import Sequence
from typing import Any

from irc.core.element_type import i64
from irc.core.output import Output, Value
from irc.core.terminals import Constant
from irc.ops.tensor import Concat, Convert, Gather, Range, Reshape, ShapeOf


def wide(value: Output) -> Output:
    """An integer tensor as i64."""
    if value.element_type is i64:
        return value
    return (Convert(value, i64) if value.constant is None else Constant(value.constant, i64)).output()


def scalar(value: Output) -> Output:
    """One integer as an i64 of rank 0."""
    return wide(value) if value.rank == 0 else Reshape(wide(value), []).output()


def vector(value: Output) -> Output:
    """Integers as an i64 of rank 1."""
    return wide(value) if value.rank == 1 else Reshape(wide(value), [-1]).output()


def positions(count: Output) -> Output:
    """0, 1, ... up to but not including `count`."""
    return Range(0, scalar(count), 1, i64).output()


def size_of(value: Output, axis: int) -> Output:
    """The size of one axis, as a list of one element."""
    size = value.partial_shape[axis]
    return (Constant([int(size)]) if size.is_static else Gather(ShapeOf(value), [axis], 0)).output()


def sizes_of(value: Output) -> list[Any]:
    """For a known rank, each size as a number or else as a list of one element."""
    shape = ShapeOf(value)
    return [
        int(n) if n.is_static else Gather(shape, [axis], 0).output()
        for axis, n in enumerate(value.partial_shape)
    ]


def reshaped(value: Value, sizes: Sequence[Output | int]) -> Output:
    """`value` in a shape whose sizes are numbers and lists."""
    target = Concat([[size] if isinstance(size, int) else size for size in sizes], axis=0).output()
    return Reshape(value, target if target.constant is None else target.constant).output()
