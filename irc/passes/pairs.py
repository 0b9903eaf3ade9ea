"""Rules for QuantizeLinear and DequantizeLinear.

Runtimes compute in integers where they find DequantizeLinear, a float op and QuantizeLinear, and nothing
else reads the values in between. These rules leave such units whole, and make more of them.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np

from irc import ops
from irc.core.element_type import Array, f32
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.nn.quantization import Affine
from irc.ops.tensor.elementwise import Elementwise
from irc.passes.base import rule_pass
from irc.rewrite import Decline, Replacement, match, rule

_LONGEST_EPILOGUE = 2
"""A bias and an activation may lie between a unit's op and its QuantizeLinear."""
_SCALE_RANGE = 2.0**-100, 2.0**100
_OFF_GRID = 2.0**-12
"""In steps. Rounding a range's ends to f32 moves its zero by less than this."""


def is_about_to_be_quantized(value: Output) -> bool:
    """Would one more reader of `value` break a unit?"""
    if not value.node.inputs:
        return False
    for _ in range(_LONGEST_EPILOGUE + 1):
        users = [use.node for use in islice(value.uses, 3) if not isinstance(use.node, ops.ShapeOf)]
        if len(users) != 1 or not isinstance(users[0], ops.QuantizeLinear | Elementwise):
            return False
        if isinstance(users[0], ops.QuantizeLinear):
            return users[0].data is value
        value = users[0].output()
    return False


def _grid(node: Affine) -> tuple[Array, Array] | None:
    """The scale and the zero point, if they are constant and ordinary."""
    scale, zero = node.scale.constant, np.zeros(()) if node.zero_point is None else node.zero_point.constant
    if scale is None or zero is None or node.scale.element_type is not f32:
        return None
    return (
        (scale, zero.astype(np.float64))
        if np.all((_SCALE_RANGE[0] < scale) & (scale < _SCALE_RANGE[1]))
        else None
    )


@rule(match(ops.QuantizeLinear, match(ops.DequantizeLinear, name="back")))
def drop_requantization(node: ops.QuantizeLinear, back: ops.DequantizeLinear) -> Replacement:
    """Integers that are dequantized, and quantized again on the same grid."""
    kind, old, new = back.data.element_type, _grid(back), _grid(node)
    if old is None or new is None or back.output().element_type is not f32:
        return None
    if kind is not node.output().element_type or not kind.is_integer or kind.bitwidth > 16:
        return Decline("the types differ, or f32 does not hold every level")
    is_single = all(part.size == 1 for part in (*old, *new))
    if not is_single and (
        (back.axis, back.block_size) != (node.axis, node.block_size) or old[0].shape != new[0].shape
    ):
        return Decline("the scales lie along different axes")
    return (
        back.data
        if all(np.all(a == b) for a, b in zip(old, new, strict=True))
        else Decline("the grids differ")
    )


@rule(match(ops.QuantizeLinear, match((ops.Relu, ops.Clamp), "x", name="limit")))
def drop_limit_before_saturation(node: ops.QuantizeLinear, limit: Node, x: Output) -> Replacement:
    """A Relu or a Clamp whose limits are quantized to the ends of the type."""
    kind, grid = node.output().element_type, _grid(node)
    if grid is None or not kind.is_integer or x.element_type is not f32:
        return None
    (scale, zero), (least, greatest) = grid, kind.range
    if scale.size != 1:
        return Decline("onnxruntime would fuse a unit that ends in a scale for each channel, and then fail")
    with np.errstate(over="ignore"):
        ends = np.array((limit.min, limit.max) if isinstance(limit, ops.Clamp) else (0, np.inf), np.float32)
        low, high = (np.rint(end / scale) + zero for end in ends)
    if (low > least).any() or (high < greatest).any():
        return Decline("a limit lies within the range of the type")
    return node.clone_with_new_inputs([x, *node.inputs[1:]])


class _Levels(NamedTuple):
    """What QuantizeLinear takes."""

    scale: Array
    zero_point: Array
    axis: int


def _stored(value: Output) -> Array | None:
    """A constant, also behind the Convert that decompresses it."""
    if isinstance(value.node, ops.Convert) and value.node.decompresses:
        value = value.node.data
    return value.constant


def _levels(node: ops.FakeQuantize, low: Output, high: Output) -> _Levels | None:
    """None unless the range is constant, varies along at most one axis, and has a level at 0."""
    first, last, rank = _stored(low), _stored(high), node.data.rank
    if first is None or last is None or rank is None:
        return None
    first, last = np.broadcast_arrays(first.astype(np.float64), last.astype(np.float64))
    axes = [axis for axis, size in enumerate(first.shape, rank - first.ndim) if size != 1]
    with np.errstate(all="ignore"):
        scale = (last - first) / (node.levels - 1)
        place = -first / scale
        zero = np.rint(place)
        fits = (scale > _SCALE_RANGE[0]) & (np.abs(place - zero) <= _OFF_GRID) & (zero >= 0) & (zero < 256)
    if len(axes) > 1 or not fits.all():
        return None
    shape = [-1] * len(axes)
    return _Levels(
        scale.astype(np.float32).reshape(shape), zero.astype(np.uint8).reshape(shape), max(axes, default=1)
    )


@rule(match(ops.FakeQuantize), changes_rounding=True)
def fake_quantize_to_pair(node: ops.FakeQuantize) -> Replacement:
    """A FakeQuantize of up to 256 levels, one of which is 0. Weights become their codes."""
    return as_pair(node)


def as_pair(node: ops.FakeQuantize) -> Node | Decline:
    """A value halfway between two levels may go to the other one."""
    x = node.data
    if node.levels > 256 or x.element_type is not f32:
        return Decline("it has more than 256 levels, or another type than f32")
    if (out := _levels(node, node.output_low, node.output_high)) is None:
        return Decline("the output range is no grid of DequantizeLinear")
    given = [_stored(source) for source in node.inputs[:3]]
    if all(array is not None for array in given):
        arrays = [np.asarray(array, np.float32) for array in (*given, 0, node.levels - 1)]
        codes, middle = node.run(arrays)[0], node.levels // 2
        if np.isnan(codes).any():
            return Decline("a weight is NaN")
        if (out.zero_point == middle).all():
            zeros = np.zeros_like(out.zero_point, np.int8)
            return ops.DequantizeLinear((codes - middle).astype(np.int8), out.scale, zeros, out.axis)
        return ops.DequantizeLinear(codes.astype(np.uint8), *out)
    if (levels := _levels(node, node.input_low, node.input_high)) is None:
        return Decline("the input range is no grid of QuantizeLinear")
    limited = x if node.levels == 256 else ops.Minimum(x, node.input_high)
    return ops.DequantizeLinear(ops.QuantizeLinear(limited, *levels), *out)


RULES = [drop_requantization, drop_limit_before_saturation]

fake_quantize_to_pairs = rule_pass(
    "fake-quantize-to-pairs",
    [fake_quantize_to_pair],
    "Spell FakeQuantize as QuantizeLinear and DequantizeLinear.",
)
