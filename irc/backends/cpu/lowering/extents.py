"""Sizes for which inference has no formula, because they depend on data or are too long to keep."""

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any

from irc import ops
from irc.backends.cpu.lowering.lowerer import Lowerer
from irc.backends.cpu.program.sizes import Shape, Size, abbreviated, apply, either, is_equal, is_less, product
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import Op
from irc.core.element_type import f64, i64

_MOST_STEPS = 2.0**62


def broadcast(shapes: Sequence[Sequence[Size]]) -> list[Size]:
    """Whether the shapes agree is checked where each is stretched."""

    def both(a: Size, b: Size) -> Size:
        return b if a == 1 else a if b == 1 else apply("broadcast", a, b)

    return [reduce(both, sizes) for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)][::-1]


def axes(lower: Lowerer, given: Sequence[Size], rank: int) -> list[Size]:
    """Axes that come from data, counted from the front."""
    for axis in given:
        lower.require(-rank, "at_most", axis, "an axis must be at least {}, not {}")
        lower.require(axis, "at_most", rank - 1, "the axis {} is above {}")
    return [abbreviated(axis + rank * is_less(axis, 0)) for axis in given]


def named(given: Sequence[Size], rank: int) -> list[Size]:
    """For each axis, 1 if it is among those given, and else 0."""
    return [abbreviated(apply("min", sum(is_equal(axis, at) for axis in given), 1)) for at in range(rank)]


def unnamed_places(flags: Sequence[Size], place: int) -> list[Size]:
    """For each axis, 1 if it has that place among those whose flag is 0."""
    return [either(flag, 0, is_equal(at - sum(flags[:at]), place)) for at, flag in enumerate(flags)]


def reshaped(lower: Lowerer, node: ops.Reshape, old: Shape) -> list[Size]:
    target = lower.integers(node.shape)
    copies = [is_equal(size, 0) if node.special_zero else 0 for size in target]
    fills = [is_less(apply("max", size, -1), 0) for size in target]
    for size in target:
        lower.require(-1, "at_most", size, "a size in the target must be at least {}, not {}")
    lower.require(sum(fills), "at_most", 1, "the target has {} sizes of -1, and may have {}")
    lower.same(sum(copies[len(old) :]), 0, "the sizes to copy and those that there are")
    spare = product(either(copy, 1, size) for size, copy in zip_longest(old, copies[: len(old)], fillvalue=0))
    used = product(either(c + f, 1, size) for size, c, f in zip(target, copies, fills, strict=True))
    lower.require(sum(fills), "at_most", used, "{} size of -1 is ambiguous beside a size of {}")
    rest, copied = spare // apply("max", used, 1), (*old, *target[len(old) :])
    rows = zip(target, copies, fills, copied, strict=False)
    return [either(fill, rest, either(copy, own, size)) for size, copy, fill, own in rows]


def window(size: Size, *ends: Size, step: int) -> tuple[Size, Size]:
    """The start and the length of a Slice along one axis, from its start and its stop."""
    last = size if step > 0 else size - 1

    def position(value: Size, low: int) -> Size:
        value = abbreviated(apply("max", apply("min", value, size), -size - 1))
        return abbreviated(apply("min", apply("max", value + is_less(value, 0) * size, low), last))

    first, end = position(ends[0], 0), position(ends[1], 0 if step > 0 else -1)
    span = apply("max", end - first if step > 0 else first - end, 0)
    return first, span if abs(step) == 1 else abbreviated(apply("max", -(-span // abs(step)), 0))


def parts(lower: Lowerer, node: Any, total: Size) -> list[Size]:
    """The lengths of a Split's results."""
    if type(node) is ops.Split:
        return [total // len(node.outputs)] * len(node.outputs)
    given = lower.integers(node.split_lengths)
    lengths = [either(is_equal(length, -1), total - sum(given) - 1, length) for length in given]
    for length in lengths:
        lower.require(0, "at_most", length, "a length must be at least {}, not {}")
    return [abbreviated(apply("max", length, 0)) for length in lengths]


def padded(lower: Lowerer, node: ops.Pad, shape: Shape) -> list[Size]:
    rows = zip(shape, lower.integers(node.pads_begin), lower.integers(node.pads_end), strict=True)
    return [size + before + after for size, before, after in rows]


def steps(lower: Lowerer, node: ops.Range) -> Size:
    """The length of a Range."""
    if node.output_type.is_integer:
        scalars = map(lower.scalar, node.inputs)
        start, stop, step = (lower.read(tensor.holding(tensor.term.to(i64)))[0] for tensor in scalars)
        return apply("max", -((start - stop) // step), 0)
    first, last, stride = (lower.scalar(source).term.to(f64) for source in node.inputs)
    count = ((last - first) / stride).apply(Op.CEIL)
    [length] = lower.read(
        Tensor((), (abs(count) < _MOST_STEPS).where(count.apply(Op.AT_LEAST, 0), -1).to(i64))
    )
    lower.require(0, "at_most", length, "start, stop and step must be finite, and the step not 0")
    return length
