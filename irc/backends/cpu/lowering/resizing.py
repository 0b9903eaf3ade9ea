"""Lowers Interpolate one axis at a time, with the reference's arithmetic on coordinates.

Nearest and plainly linear resizing are gathers, which join the loop that uses them. Any other filter gets a
table of weights and a pass of its own.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple, cast

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.indexing import along, other_axes, picked
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed
from irc.backends.cpu.lowering.reduction import Reduction
from irc.backends.cpu.lowering.sampling import cubic_far, cubic_near
from irc.backends.cpu.lowering.windows import is_below, without_taps
from irc.backends.cpu.program.sizes import Size, abbreviated, apply, either, is_less
from irc.backends.cpu.program.tensor import Tensor, replaced
from irc.backends.cpu.program.terms import Number, Op, Term, position, size_term
from irc.core.element_type import boolean, f32, f64, i64
from irc.core.output import Output
from irc.ops.nn.interpolate import MAX_EXACT_DENOMINATOR
from irc.reference.resampling import SIMPLE_DENOMINATOR, as_fraction

_MOST_BLENDED_AXES = 3
"""In one term, which doubles with each."""
_GREATEST_SCALE = 2.0**32


class _Ratio(NamedTuple):
    """Terms of rank 1 in f64. Dividing last keeps whole numbers and halves exact."""

    over: Term
    under: Term


class _Stretch(NamedTuple):
    """What happens to an axis. `region` is the start and the end of the part to crop."""

    axis: int
    size: Size
    length: Size
    scale: _Ratio
    region: Sequence[_Ratio] = ()


@lowers(ops.Interpolate, derives_sizes=True)
def resize(lower: Lowerer, node: ops.Interpolate) -> Tensor:
    tensor = lower.view(lower.tensor(node.image))
    if any(node.pads_begin + node.pads_end) or not (node.mode == "nearest" or tensor.type.is_float):
        raise Declined("it pads, or blends integers")
    stretches, coordinates = _stretches(lower, node, tensor), node.coordinate_transformation_mode
    is_plain = node.mode in ("linear", "linear_onnx") and not (node.antialias or node.onnx_antialias)
    is_plain &= len(stretches) <= _MOST_BLENDED_AXES and coordinates != "tf_half_pixel_for_nn"
    is_plain &= node.shape_calculation_mode == "sizes" or node.scales_or_sizes.constant is not None
    shrinks: Term = reduce(or_, (s.scale.over < s.scale.under for s in stretches), Number(0, boolean))
    for stretch in stretches:
        lower.require(apply("min", stretch.length, 1), "at_most", stretch.size, "it needs {} element, not {}")
        if node.mode == "nearest":
            tensor = _taken(tensor, stretch, _nearest(node, stretch))
        elif is_plain and not stretch.region:
            tensor = _blended(tensor, stretch, _coordinate(node, stretch))
        else:
            tensor = _filtered(lower, node, tensor, stretch, shrinks)
    for stretch in (stretch for stretch in stretches if stretch.region):
        at = _coordinate(node, stretch)
        is_outside = _spread((at < 0) | (at > _real(stretch.size - 1)), stretch, tensor).term
        tensor = tensor.holding((~is_outside).where(tensor.term, node.extrapolation_value))
    return tensor


def _real(size: Size) -> Term:
    return size_term(size, 1).to(f64)


def _stretches(lower: Lowerer, node: ops.Interpolate, image: Tensor) -> list[_Stretch]:
    """Those of the axes that may change."""
    axes, targets = needed(node.resized_axes, "the axes are"), node.scales_or_sizes
    sizes, kept = [image.shape[axis] for axis in axes], [True] * len(axes)
    if node.shape_calculation_mode == "scales":
        scales = _fractions(lower, targets, len(axes))
        kept = [False] * len(axes) if targets.constant is None else (targets.constant.ravel() == 1).tolist()
        lengths = [] if lower.is_settled(node) else _scaled_lengths(lower, targets, sizes)
    else:
        lengths = lower.integers(targets, len(axes))
        ratios = [(length, apply("max", size, 1)) for length, size in zip(lengths, sizes, strict=True)]
        if node.keep_aspect_ratio_policy != "stretch":
            over, under = _extreme(ratios, is_least=node.keep_aspect_ratio_policy == "not_larger")
            ratios, kept = [(over, under)] * len(axes), [False] * len(axes)
            lengths = [(2 * over * size + under) // (2 * under) for size in sizes]
        scales = [_Ratio(_real(over), _real(under)) for over, under in ratios]
    derived = dict(zip(axes, lengths, strict=False))
    shape = lower.settled(node.output(), lambda: [derived.get(*item) for item in enumerate(image.shape)])
    crops = node.roi is not None and node.coordinate_transformation_mode == "tf_crop_and_resize"
    ends = _fractions(lower, node.roi, 2 * len(axes)) if node.roi is not None and crops else []
    if node.mode.endswith("pillow"):  # There a given scale decides only the size.
        scales = [_Ratio(_real(shape[axis]), _real(apply("max", image.shape[axis], 1))) for axis in axes]
    return [
        _Stretch(axis, image.shape[axis], shape[axis], scales[at], ends[at :: len(axes)])
        for at, axis in enumerate(axes)
        if crops or not (kept[at] and shape[axis] == image.shape[axis])
    ]


def _extreme(ratios: Sequence[tuple[Size, Size]], *, is_least: bool) -> tuple[Size, Size]:
    over, under = ratios[0]
    for top, bottom in ratios[1:]:
        wins = is_less(top * under, over * bottom) if is_least else is_less(over * bottom, top * under)
        over, under = either(wins, top, over), either(wins, bottom, under)
    return over, under


def _numbers(lower: Lowerer, value: Output, count: int) -> list[Term]:
    """The elements of a short list of floats, as terms of rank 1 in f32."""
    flat = lower.reshape(lower.tensor(value), (count,))
    return [flat.sliced(0, at, 1).term.to(f32) for at in range(count)]


def _fractions(lower: Lowerer, value: Output, count: int) -> list[_Ratio]:
    """As `as_fraction` gives them. For a computed number, each simple denominator is tried."""
    if value.constant is not None:
        pairs = (
            as_fraction(n).as_integer_ratio() for n in value.constant.astype(np.float32).ravel().tolist()
        )
        return [_Ratio(Number(over, f64), Number(under, f64)) for over, under in pairs]
    found = []
    for number in _numbers(lower, value, count):
        wide, under = number.to(f64), position(0, 1, 1).to(f64)
        fits = ((wide * under).apply(Op.ROUNDEVEN) / under).to(f32).equals(number)
        least = fits.where(under, np.inf).apply(Op.LEAST)
        terms = (
            (least < np.inf).where((wide * least).apply(Op.ROUNDEVEN), wide),
            (least < np.inf).where(least, 1),
        )
        search = Reduction(lower, Tensor((SIMPLE_DENOMINATOR,), under), [0])
        found.append(_Ratio(*(tensor.term for tensor in search.reduced(*terms))))
    return found


def _scaled_lengths(lower: Lowerer, scales: Output, sizes: Sequence[Size]) -> list[Size]:
    """As `scaled_size` gives them, and -1, which is refused, for a scale that is out of range."""
    lengths: Term = Number(0, f64)
    for at, (scale, size) in enumerate(zip(_numbers(lower, scales, len(sizes)), sizes, strict=True)):
        steps = scale * MAX_EXACT_DENOMINATOR
        exact, rounded = _real(size) * scale.to(f64), (_real(size).to(f32) * scale).to(f64)
        length = steps.equals(steps.apply(Op.FLOOR)).where(exact, rounded).apply(Op.AT_MOST, 2.0**62)
        valid = ((scale > 0) & (scale < _GREATEST_SCALE)).where(length, -1)
        lengths = position(0, 1).equals(at).where(valid, lengths)
    return lower.read(Tensor((len(sizes),), lengths.to(i64)), len(sizes))


def _coordinate(node: ops.Interpolate, stretch: _Stretch) -> Term:
    """Where in the input each output lies, as a term of rank 1."""
    at, (over, under) = position(0, 1).to(f64), stretch.scale
    last, gaps, centred = _real(stretch.size - 1), _real(stretch.length - 1), (at + 0.5) * under / over
    match "half_pixel" if node.mode.endswith("pillow") else node.coordinate_transformation_mode:
        case "asymmetric":
            return at * under / over
        case "tf_half_pixel_for_nn":
            return _is_unchanged(stretch).where(at, centred)
        case "align_corners":
            return at * last / gaps.apply(Op.AT_LEAST, 1)
        case "pytorch_half_pixel":
            return gaps.equals(0).where(at, centred - 0.5)
        case "half_pixel_symmetric":
            return (last * over + (at * 2 - gaps) * under) / (over * 2)
        case "tf_crop_and_resize":
            start, end = stretch.region
            low, high, unit = start.over * end.under, end.over * start.under, start.under * end.under
            spread = (low * gaps + (high - low) * at) * last / (unit * gaps)
            return gaps.equals(0).where((low + high) * last / (unit * 2), spread)
    return centred - 0.5


def _is_unchanged(stretch: _Stretch) -> Term:
    same = stretch.scale.over.equals(stretch.scale.under) & _real(stretch.size).equals(_real(stretch.length))
    for bound, (over, under) in enumerate(stretch.region):
        same &= over.equals(under * bound)
    return same


def _nearest(node: ops.Interpolate, stretch: _Stretch) -> Term:
    at = _coordinate(node, stretch)
    match node.nearest_mode:
        case "round_prefer_floor":
            return (at - 0.5).apply(Op.CEIL)
        case "round_prefer_ceil":
            return (at + 0.5).apply(Op.FLOOR)
        case "simple":
            return (stretch.scale.over < stretch.scale.under).where(at.apply(Op.CEIL), at.apply(Op.FLOOR))
    return at.apply(Op.CEIL if node.nearest_mode == "ceil" else Op.FLOOR)


def _spread(term: Term, stretch: _Stretch, like: Tensor) -> Tensor:
    """A term of rank 1, along the stretched axis of a result."""
    shape = replaced(like.shape, stretch.axis, stretch.length)
    return Tensor((stretch.length,), term).spread(shape, stretch.axis)


def _taken(tensor: Tensor, stretch: _Stretch, pixels: Term) -> Tensor:
    inside = pixels.to(i64).clamped(0, size_term(stretch.size - 1, 1))
    return along(tensor, stretch.axis, _spread(inside, stretch, tensor))


def _blended(tensor: Tensor, stretch: _Stretch, at: Term) -> Tensor:
    below = at.apply(Op.FLOOR)
    weight = _spread((at - below).to(tensor.type), stretch, tensor).term
    low, high = _taken(tensor, stretch, below), _taken(tensor, stretch, below + 1)
    return low.holding(high.term.apply(Op.FMA, weight, low.term * (-weight + 1)))


def _filtered(
    lower: Lowerer, node: ops.Interpolate, data: Tensor, stretch: _Stretch, shrinks: Term
) -> Tensor:
    pixels, weights = _table(lower, node, stretch, shrinks)
    weights, data = lower.view(weights.holding(weights.term.to(data.type))), lower.view(data)
    axis, rank, order = stretch.axis, data.rank, data.natural_order()
    shape = (*replaced(data.shape, axis, stretch.length), pixels.shape[1])
    own = [*(0 if other == axis else None for other in range(rank)), 1]
    pixel, weight = (table.arranged(shape, own).term for table in (pixels, weights))
    axes = [*other_axes(axis, rank), None]
    term = picked(data, shape, axes, {axis: pixel}, ~weight.equals(0)) * weight
    rows = Reduction(lower, Tensor(shape, term), [rank], [rank, *order])
    return without_taps(rows.reduced(term.apply(Op.SUM))[0], rank)


def _table(lower: Lowerer, node: ops.Interpolate, stretch: _Stretch, shrinks: Term) -> tuple[Tensor, Tensor]:
    """The pixels that each output reads, and their weights, as [outputs, taps]."""
    is_pillow, (over, under) = node.mode.endswith("pillow"), stretch.scale
    radius, width = 2 if "cubic" in node.mode else 1, cast(Term, Number(1, f64))
    reach: Size = radius
    if is_pillow or node.onnx_antialias or (node.mode == "linear" and node.antialias):
        smooths = over < under if is_pillow or node.onnx_antialias else shrinks
        width = (smooths & (over > 0)).where(under / over, 1)
        widest = (width * radius).apply(Op.CEIL).apply(Op.AT_MOST, _real(2 * radius * (stretch.size + 1)))
        reach = abbreviated(apply("max", lower.read(Tensor((1,), widest.to(i64)))[0], 1))
    shape = stretch.length, 2 * reach
    at, width = (
        Tensor(shape[:1], t).arranged(shape, [0, None]).term for t in (_coordinate(node, stretch), width)
    )
    pixel = at.apply(Op.FLOOR) + position(1, 2, 1 - reach).to(f64)
    distance = abs(pixel - at) / width
    weight = (-distance + 1).apply(Op.AT_LEAST, 0)
    if "cubic" in node.mode:
        near, far = cubic_near(distance, node.cube_coeff), cubic_far(distance, node.cube_coeff)
        weight = (distance < 1).where(near, (distance < 2).where(far, 0))
    if node.exclude_outside or is_pillow or node.mode == "linear":
        weight = is_below(pixel, stretch.size, 2).where(weight, 0)
    total = weight.apply(Op.SUM)
    rows = Reduction(lower, Tensor(shape, weight), [1], [0, 1])
    weights = rows.normalized(lambda keep: weight / (~total.equals(0)).where(total, 1))
    return lower.dense(Tensor(shape, pixel.to(i64).clamped(0, size_term(stretch.size - 1, 2)))), weights
