"""Checks that ops with indices, counts and lists of sizes share."""

from irc.core.element_type import INTEGER, ElementType, i32, i64
from irc.core.node import Node
from irc.core.output import Output
from irc.core.symint import UNKNOWN_SIZE, Dimension, SymInt
from irc.core.values import set_envelope


def index_type(node: Node, attribute: str) -> ElementType:
    """An attribute that must be i32 or i64."""
    kind: ElementType = getattr(node, attribute)
    node.check(kind in (i32, i64), f"{attribute} must be i32 or i64, not {kind}")
    return kind


def check_scalars(node: Node, *sources: Output | None) -> None:
    for source in sources:
        if source is not None:
            node.check(source.partial_shape.size.compatible(1), f"%{source.label} must be one element")


def check_least_rank(node: Node, source: Output, rank: int) -> None:
    node.check(source.rank is None or source.rank >= rank, f"%{source.label} must have rank {rank} or more")


def count_in(node: Node, source: Output, least: int = 0) -> Dimension:
    """The one number, `least` or more, that an integer input holds."""
    node.common_type(source, kinds=INTEGER)
    check_scalars(node, source)
    count = source.bounds().within(least)
    if count is None:
        node.fail(f"%{source.label} must be {least} or more")
    return count if count.max < source.element_type.range[1] or count.expression else _open_ended(count)


def _open_ended(count: SymInt) -> Dimension:
    return UNKNOWN_SIZE + int(count.min)


def counts_in(node: Node, source: Output, length: int, least: int = 0) -> list[Dimension]:
    """The `length` numbers, each `least` or more, that an integer input holds."""
    node.check(source.partial_shape.size.compatible(length), f"%{source.label} must hold {length} numbers")
    counts = [value.within(least) for value in node.integers(source) or [UNKNOWN_SIZE] * length]
    node.check(None not in counts, f"%{source.label} holds a number below {least}")
    return [count for count in counts if count is not None]


def check_indices(node: Node, indices: Output, size: Dimension) -> None:
    """Refuse constant indices that cannot lie within `size`."""
    node.common_type(indices, kinds=INTEGER)
    if indices.constant is not None and indices.constant.size:
        used = indices.bounds()
        node.check(-size.max <= used.min and used.max < size.max, f"an index is out of range for size {size}")


def bound_output(output: Output, low: float, high: float) -> None:
    """Record that every element lies in `low..high`, unless it would not fit the output's type."""
    if high <= output.element_type.range[1] or output.element_type is i64:
        set_envelope(output, SymInt(low, max(low, high)))
