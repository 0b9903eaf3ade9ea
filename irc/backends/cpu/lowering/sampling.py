"""Lowers the ops that read images between their pixels.

Channels go last, so that a point's coordinates are worked out once and then serve whole vectors.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import add, and_, mul

from irc import ops
from irc.backends.cpu.lowering.indexing import checked, picked
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers
from irc.backends.cpu.lowering.reduction import Reduction
from irc.backends.cpu.lowering.unfolding import filtered
from irc.backends.cpu.lowering.windows import is_below, spatial_slides, tap_positions, without_taps
from irc.backends.cpu.program.sizes import Shape, Size, abbreviated, apply, product
from irc.backends.cpu.program.tensor import Tensor, channels_last
from irc.backends.cpu.program.terms import Number, Op, Term, position, size_term
from irc.core.element_type import i64
from irc.core.output import Output
from irc.reference.regions import CUBIC

Taps = list[tuple[Term, Term]]
"""Along one axis: pixels, each with its weight."""

_MOST_SAMPLES = 1 << 12
"""Along a side of one bin of a region."""


def _image(lower: Lowerer, value: Output, points: Size) -> Tensor:
    data = lower.tensor(value)
    if not data.type.is_float:
        raise Declined("it blends integers")
    for size in data.shape[2:]:
        lower.require(apply("min", points, 1), "at_most", size, "sampling needs {} pixel, and there are {}")
    return lower.view(data, lambda view: view.is_contiguous_along(1), channels_last(data.rank))


def cubic_near(distance: Term, coefficient: float) -> Term:
    """The weight that Keys' cubic filter gives a pixel at a distance of up to 1."""
    return (distance * (coefficient + 2) - (coefficient + 3)) * distance * distance + 1


def cubic_far(distance: Term, coefficient: float) -> Term:
    """Its weight at a distance from 1 to 2."""
    return (((distance - 5) * distance + 8) * distance - 4) * coefficient


def _taps(at: Term, mode: str = "bilinear") -> Taps:
    if mode == "nearest":
        return [(at.apply(Op.ROUNDEVEN), Number(1, at.type))]
    base = at.apply(Op.FLOOR)
    rest = at - base
    if mode == "bilinear":
        return [(base, -rest + 1), (base + 1, rest)]
    near = [cubic_near(t, CUBIC) for t in (rest, -rest + 1)]
    far = [cubic_far(t, CUBIC) for t in (rest + 1, -rest + 2)]
    return [(base - 1, far[0]), (base, near[0]), (base + 1, near[1]), (base + 2, far[1])]


def _index(pixel: Term, size: Size, rank: int) -> Term:
    """The nearest position along the axis, or 0 for a NaN."""
    finite = Number(0, pixel.type).apply(Op.AT_LEAST, pixel).apply(Op.AT_MOST, 2.0**62)
    return finite.to(i64).apply(Op.AT_MOST, size_term(size - 1, rank))


def _corners(taps: Mapping[int, Taps]) -> Iterator[tuple[dict[int, Term], Term]]:
    """Each way to take one tap of each axis: its pixels by axis, and its weight."""
    for corner in itertools.product(*taps.values()):
        pixels, weights = zip(*corner, strict=True)
        yield dict(zip(taps, pixels, strict=True)), reduce(mul, weights)


@lowers(ops.GridSample)
def grid_sample(lower: Lowerer, node: ops.GridSample) -> Tensor:
    shape, grid = lower.shape(node.output()), lower.view(lower.tensor(node.grid))
    data, rank = _image(lower, node.data, product(shape)), len(shape)
    lower.same(data.shape[0], shape[0], "batch sizes")
    grid, taps = lower.conformed(grid, (shape[0], *shape[2:], rank - 2)), {}
    for axis in range(2, rank):
        unit = grid.sliced(rank - 1, rank - 1 - axis, 1).arranged(shape, [0, None, *range(1, rank - 1)]).term
        size = size_term(data.shape[axis], rank).to(unit.type)
        at = (unit + 1) / 2 * (size - 1) if node.align_corners else ((unit + 1) * size - 1) / 2
        padded = (_padded(node, pixel, weight, size) for pixel, weight in _taps(at, node.mode))
        taps[axis] = [(_index(pixel, data.shape[axis], rank), weight) for pixel, weight in padded]
    axes = [0, 1, *[None] * (rank - 2)]
    terms = (picked(data, shape, axes, at, ~w.equals(0)) * w.to(data.type) for at, w in _corners(taps))
    return lower.store(lower.allocate(data.type, shape, channels_last(rank)), reduce(add, terms))


def _padded(node: ops.GridSample, pixel: Term, weight: Term, size: Term) -> tuple[Term, Term]:
    if node.padding_mode == "zeros":
        return pixel, ((pixel >= 0) & (pixel < size)).where(weight, 0)
    if node.padding_mode == "border":
        return pixel, weight
    period = (size * 2 - 2 * node.align_corners).apply(Op.AT_LEAST, 1)
    pixel = pixel.apply(Op.FLOOR_MOD, period)
    return (pixel < size).where(pixel, period - pixel - (not node.align_corners)), weight


@lowers(ops.ROIAlign)
def align_regions(lower: Lowerer, node: ops.ROIAlign) -> Tensor:
    """The loop runs over [regions, channels, bins down and across, samples down and across]."""
    result = lower.shape(node.output())
    data, regions = _image(lower, node.data, result[0]), result[0]
    rois = lower.view(lower.conformed(lower.tensor(node.rois), (regions, 4)))
    sides = [_Side(lower, node, rois, axis, data.shape[axis]) for axis in (2, 3)]
    shape = (*result, *(side.most for side in sides))
    images = lower.conformed(lower.tensor(node.batch_indices), (regions,)).arranged(shape, [0, *[None] * 5])
    image = checked(images, data.shape[0], from_end=False)
    counts = [side.spread(side.counts, shape) for side in sides]
    is_sample = reduce(and_, (position(4 + at, 6).to(data.type) < count for at, count in enumerate(counts)))
    corners = _corners({side.axis: side.taps(shape) for side in sides})
    axes = [None, 1, *[None] * 4]
    terms = [picked(data, shape, axes, {0: image} | at, is_sample) * weight for at, weight in corners]
    rows, total = Reduction(lower, Tensor(shape, terms[0]), [4, 5], [0, 2, 3, 4, 5, 1]), reduce(mul, counts)
    if node.mode == "avg":
        pooled = is_sample.where(reduce(add, terms), 0).apply(Op.SUM) / total
    elif node.mode == "max":
        pooled = is_sample.where(reduce(add, terms), 0).apply(Op.GREATEST).apply(Op.AT_LEAST, 0)
    else:
        greatest = reduce(lambda a, b: a.apply(Op.MAXIMUM, b), terms)
        pooled = is_sample.where(greatest, -math.inf).apply(Op.GREATEST)
    return without_taps(rows.reduced((total > 0).where(pooled, 0))[0], 4)


class _Side:
    """Where the samples of regions lie along one axis. Its tensors are [regions, bins, samples]."""

    def __init__(self, lower: Lowerer, node: ops.ROIAlign, rois: Tensor, axis: int, size: Size) -> None:
        self.lower, self.axis, self.size, mode = lower, axis, size, node.aligned_mode
        self.bins, shape = node.pooled_h if axis == 2 else node.pooled_w, (rois.shape[0], 1, 1)
        given = (rois.sliced(1, column - axis, 1).arranged(shape, [0, None, None]).term for column in (3, 5))
        self.start, end = (
            (corner + 0.5 * (mode == "half_pixel")) * node.spatial_scale - 0.5 * (mode != "asymmetric")
            for corner in given
        )
        length = (end - self.start).apply(Op.AT_LEAST, 1) if mode == "asymmetric" else end - self.start
        self.pitch, ratio = length / self.bins, Number(node.sampling_ratio, rois.type)
        self.most: Size = node.sampling_ratio
        self.counts = Tensor(shape, ratio)
        if not node.sampling_ratio:
            wanted = ratio.apply(Op.AT_LEAST, self.pitch.apply(Op.CEIL)).apply(Op.AT_MOST, 2.0**62)
            self.counts = lower.view(Tensor(shape, wanted))
            [greatest] = Reduction(lower, self.counts, [0]).reduced(
                self.counts.term.to(i64).apply(Op.GREATEST)
            )
            self.most = abbreviated(apply("max", lower.read(greatest)[0], 0))
            lower.require(self.most, "at_most", _MOST_SAMPLES, "a bin is {} pixels long; the limit is {}")

    def spread(self, tensor: Tensor, shape: Shape) -> Term:
        own = {0: 0, self.axis: 1, self.axis + 2: 2}
        return tensor.arranged(shape, [own.get(axis) for axis in range(len(shape))]).term

    def taps(self, shape: Shape) -> Taps:
        """From small tables, since the loop would work them out again for each vector of channels."""
        count, type = self.counts.term, self.counts.type
        sample = position(1, 3).to(type) * count + position(2, 3).to(type)
        at, size = (sample + 0.5) * (self.pitch / count) + self.start, size_term(self.size, 3).to(type)
        is_near = ((at >= -1) & (size >= at)).to(type)

        def stored(term: Term) -> Term:
            return self.spread(self.lower.dense(Tensor((shape[0], self.bins, self.most), term)), shape)

        pairs = _taps(at.clamped(0, size - 1))
        return [(stored(_index(pixel, self.size, 3)), stored(weight * is_near)) for pixel, weight in pairs]


@lowers(ops.DeformableConvolution)
def convolve_deformed(lower: Lowerer, node: ops.DeformableConvolution) -> Tensor:
    """Windows are sampled as [batch, parts, a part's channels, places..., taps...]."""
    (batch, outputs, *places), parts = lower.shape(node.output()), node.deformable_group
    image, filters, count = _image(lower, node.data, 0), lower.tensor(node.filters), len(places)
    data = lower.view(lower.reshape(image, (batch, parts, image.shape[1] // parts, *image.shape[2:])))
    slides = spatial_slides(lower, node.sweeps() or [], places, first_axis=3)
    shape = (*data.shape[:3], *places, *filters.shape[2:])

    def field(value: Output, depth: int) -> Sequence[Term]:
        given = lower.reshape(lower.tensor(value), (batch, parts, *filters.shape[2:], depth, *places))
        axes = [0, 1, None, *range(count + 3, given.rank), *range(2, count + 2)]
        return [given.sliced(count + 2, at, 1).arranged(shape, axes).term for at in range(depth)]

    taps = {}
    for (axis, whole), move in zip(
        tap_positions(data.rank, slides).items(), field(node.offsets, count), strict=True
    ):
        at, size = whole.to(data.type) + move, data.shape[axis]
        if not node.bilinear_interpolation_pad:
            last = size_term(size - 1, len(shape)).to(at.type)
            at = is_below(at, size, len(shape)).where(at.apply(Op.AT_MOST, last), -1)
        taps[axis] = [(_index(pixel + 1, size + 2, len(shape)) - 1, weight) for pixel, weight in _taps(at)]
    terms = []
    for pixels, weight in _corners(taps):
        inside = reduce(and_, (is_below(at, data.shape[axis], len(shape)) for axis, at in pixels.items()))
        terms.append(picked(data, shape, [0, 1, 2, *[None] * 2 * count], pixels, inside) * weight)
    sampled = reduce(mul, [] if node.mask is None else field(node.mask, 1), reduce(add, terms))
    windows = lower.store(lower.allocate(data.type, shape, [0, *range(3, len(shape)), 1, 2]), sampled)
    filters = lower.reshape(filters, (node.group, outputs // node.group, *filters.shape[1:]))
    return filtered(lower, lower.reshape(windows, (batch, image.shape[1], *shape[3:])), filters)
