"""Lowers nearest and linear Interpolate to gathers, with the reference's arithmetic on coordinates."""

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.indexing import gathered
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed
from irc.backends.cpu.program.sizes import Size, apply
from irc.backends.cpu.program.tensor import Tensor, replaced
from irc.backends.cpu.program.terms import (
    Number,
    Op,
    Term,
    position,
    size_term,
)
from irc.core.element_type import f64, i64
from irc.reference.resampling import as_fraction


@lowers(ops.Interpolate)
def resize(lower: Lowerer, node: ops.Interpolate) -> Tensor:
    tensor, shape = lower.view(lower.tensor(node.image)), lower.shape(node.output())
    is_linear = node.mode in ("linear", "linear_onnx") and tensor.type.is_float
    if node.mode != "nearest" and (not is_linear or node.antialias or node.onnx_antialias):
        raise Declined("it is neither nearest nor plainly linear")
    if any(node.pads_begin + node.pads_end) or node.keep_aspect_ratio_policy != "stretch":
        raise Declined("it pads, or keeps the aspect ratio")
    if node.coordinate_transformation_mode == "tf_crop_and_resize":
        raise Declined("it crops")
    axes = needed(node.resized_axes, "the axes are")
    scales = [None] * len(axes)
    if node.shape_calculation_mode == "scales":
        scales = needed(node.scales_or_sizes.constant, "the scales are").astype(np.float32).ravel().tolist()
    rows = [
        (axis, s)
        for axis, s in zip(axes, scales, strict=True)
        if s not in (None, 1) or shape[axis] != tensor.shape[axis]
    ]
    if is_linear and (len(rows) > 3 or node.coordinate_transformation_mode == "tf_half_pixel_for_nn"):
        raise Declined("it blends too many axes, or past the edge")
    for axis, scale in rows:
        lower.require(
            apply("min", shape[axis], 1), "at_most", tensor.shape[axis], "it needs {} element, not {}"
        )
        tensor = _resized(node, tensor, axis, shape[axis], scale)
    return tensor


def _resized(node: ops.Interpolate, tensor: Tensor, axis: int, count: Size, scale: float | None) -> Tensor:
    rank, size = tensor.rank, tensor.shape[axis]
    old, new = (size_term(length, rank).to(f64) for length in (size, count))
    over, under = (
        (new, old) if scale is None else (Number(n, f64) for n in as_fraction(scale).as_integer_ratio())
    )
    own, ratio = position(axis, rank).to(f64), over / under
    at = _coordinate(node.coordinate_transformation_mode, own, old, new, over, under)

    def picked(where: Term) -> Term:
        inside = where.to(i64).clamped(0, size_term(size - 1, rank))
        axes = [None if other == axis else other for other in range(rank)]
        return gathered(tensor, shape, axes, {axis: inside}).term

    shape = replaced(tensor.shape, axis, count)
    if node.mode == "nearest":
        if node.coordinate_transformation_mode == "tf_half_pixel_for_nn":  # An unchanged axis stays as it is.
            at = ratio.equals(1).where(own, at)
        return Tensor(shape, picked(_nearest(node.nearest_mode, at, ratio)))
    below = at.apply(Op.FLOOR)
    weight = (at - below).to(tensor.type)
    return Tensor(shape, picked(below + 1).apply(Op.FMA, weight, picked(below) * (-weight + 1)))


def _coordinate(mode: str, at: Term, old: Term, new: Term, over: Term, under: Term) -> Term:
    """The scale is `over / under`. Dividing last keeps whole numbers and halves exact."""
    centred = (at + 0.5) * under / over
    match mode:
        case "asymmetric":
            return at * under / over
        case "tf_half_pixel_for_nn":
            return centred
        case "align_corners":
            return at * (old - 1) / (new - 1).apply(Op.AT_LEAST, 1)
        case "half_pixel":
            return centred - 0.5
        case "pytorch_half_pixel":
            return new.equals(1).where(at, centred - 0.5)
    raise Declined(f"it has the coordinates {mode}")


def _nearest(mode: str, at: Term, ratio: Term) -> Term:
    match mode:
        case "round_prefer_floor":
            return (at - 0.5).apply(Op.CEIL)
        case "round_prefer_ceil":
            return (at + 0.5).apply(Op.FLOOR)
        case "simple":
            return (ratio < 1).where(at.apply(Op.CEIL), at.apply(Op.FLOOR))
    return at.apply(Op.CEIL if mode == "ceil" else Op.FLOOR)
