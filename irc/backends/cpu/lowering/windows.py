"""Sliding windows as terms, for any type and any number of axes. They serve where no tuned kernel does."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from irc import ops
from irc.backends.cpu.lowering.indexing import picked
from irc.backends.cpu.lowering.lowerer import Lowerer, lowers
from irc.backends.cpu.lowering.reduction import Reduction
from irc.backends.cpu.program.sizes import Size, apply, product
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import Affine, Coordinate, Op, Term, load, position, size_term
from irc.reference.windows import Sweep


class Slide(NamedTuple):
    """Tap `t` of window `i` lies at `i * stride + t * dilation - before`."""

    taps: Size
    stride: Size
    dilation: int
    before: Size
    length: Size
    """The result's size along the axis."""


Slides = Mapping[int, Slide]
"""By axis. Each has a further axis for its taps, after all the others."""


def spatial_slides(
    lower: Lowerer, sweeps: Sequence[Sweep], lengths: Sequence[Size], first_axis: int = 2
) -> Slides:
    return {
        axis: Slide(lower.size(sweep.taps), sweep.stride, sweep.dilation, lower.size(sweep.before), length)
        for axis, (sweep, length) in enumerate(zip(sweeps, lengths, strict=True), first_axis)
    }


def is_below(at: Term, size: Size, rank: int) -> Term:
    """Is it a position along an axis of that size?"""
    return (at >= 0) & (at < size_term(size, rank).to(at.type))


def tap_positions(rank: int, slides: Slides) -> dict[int, Term]:
    """Where along its axis each tap of each window lies. `rank` is that of the data."""

    def at(axis: int, tap_axis: int, slide: Slide) -> Term:
        steps = {axis: slide.stride, tap_axis: slide.dilation}
        return Coordinate(-slide.before, tuple(steps.get(own, 0) for own in range(rank + len(slides))))

    return {axis: at(axis, tap_axis, slide) for tap_axis, (axis, slide) in enumerate(slides.items(), rank)}


def unfolded(data: Tensor, slides: Slides) -> tuple[Tensor, Term]:
    """The elements of a view under each window, with 0 outside it; and whether each lies inside."""
    lengths = (slides[axis].length if axis in slides else size for axis, size in enumerate(data.shape))
    shape = (*lengths, *(slide.taps for slide in slides.values()))

    def change(at: Affine) -> Affine:
        offset = at.offset - sum(slide.before * at.strides[axis] for axis, slide in slides.items())
        steps = (
            step * slides[axis].stride if axis in slides else step for axis, step in enumerate(at.strides)
        )
        return Affine(offset, (*steps, *(at.strides[axis] * s.dilation for axis, s in slides.items())))

    places = tap_positions(data.rank, slides)
    inside = reduce(and_, (is_below(at, data.shape[axis], len(shape)) for axis, at in places.items()))
    return Tensor(shape, load(data.buffer, data.moved(shape, change).term.args[0], guard=inside)), inside


def overlaid(lower: Lowerer, windows: Tensor, slides: Slides) -> Tensor:
    """The converse of `unfolded`: each element is the sum of the taps that lie on it."""
    windows, rank = lower.view(windows), windows.rank - len(slides)
    shape, pickers, guards = list(windows.shape), dict[int, Term](), []
    for tap_axis, (axis, (taps, stride, dilation, before, length)) in enumerate(slides.items(), rank):
        at, step = position(axis, windows.rank, before), size_term(stride, windows.rank)
        tap, shape[axis] = position(tap_axis, windows.rank), length
        if dilation == 1:  # Only every stride-th tap can lie there.
            tap, shape[tap_axis] = tap * step + at.apply(Op.FLOOR_MOD, step), -(-taps // stride)
        start = at - tap * dilation
        window = start.apply(Op.FLOOR_DIVIDE, step)
        pickers |= {axis: window, tap_axis: tap}
        guards += [(window * step).equals(start), tap < size_term(taps, windows.rank)]
        guards.append(is_below(window, windows.shape[axis], windows.rank))
    axes = [None if axis in pickers else axis for axis in range(windows.rank)]
    term = picked(windows, tuple(shape), axes, pickers, reduce(and_, guards))
    rows = Reduction(lower, Tensor(tuple(shape), term), range(rank, windows.rank), windows.natural_order())
    return without_taps(rows.reduced(term.apply(Op.SUM))[0], rank)


def without_taps(reduced: Tensor, rank: int) -> Tensor:
    return reduced.arranged(reduced.shape[:rank], range(rank))


@lowers(ops.Col2Im, derives_sizes=True)
def columns_to_image(lower: Lowerer, node: ops.Col2Im) -> Tensor:
    data, count = lower.tensor(node.data), len(node.strides)
    lengths, kernel = (lower.integers(source, count) for source in (node.output_size, node.kernel_size))
    *batch, depth, _ = data.shape
    slides, windows = {}, []
    rows = zip(kernel, node.strides, node.dilations, node.pads_begin, lengths, strict=True)
    for axis, (row, after) in enumerate(zip(rows, node.pads_end, strict=True), len(batch) + 1):
        slide = slides[axis] = Slide(*row)
        windows.append(
            (slide.length + slide.before + after - (slide.taps - 1) * slide.dilation - 1) // slide.stride + 1
        )
        for size, least in ((slide.taps, 1), (slide.length, 0), (windows[-1], 0)):
            lower.require(least, "at_most", size, "a size must be at least {}, not {}")
    split = lower.reshape(data, (*batch, depth // apply("max", product(kernel), 1), *kernel, *windows))
    taps, places = (range(start, start + count) for start in (len(batch) + 1, len(batch) + 1 + count))
    return overlaid(lower, split.transposed([*range(len(batch) + 1), *places, *taps]), slides)
