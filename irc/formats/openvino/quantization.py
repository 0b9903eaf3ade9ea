"""QuantizeLinear as a FakeQuantize, after which alone OpenVINO computes in integers."""

import numpy as np

from irc import ops
from irc.core.element_type import f32, i8, u8
from irc.core.node import Node

_MAX_SCALE = 2.0**40
"""OpenVINO's CPU plugin gets a FakeQuantize wrong whose range nears that of f32, as a mask's does."""


def as_fake_quantize(node: Node) -> Node | None:
    """With an odd zero point, a value halfway between two levels goes to the other one."""
    if not isinstance(node, ops.QuantizeLinear) or node.block_size or node.data.element_type is not f32:
        return None
    kind, rank, scale = node.output().element_type, node.data.rank, node.scale.constant
    zero = np.zeros(()) if node.zero_point is None else node.zero_point.constant
    if kind not in (i8, u8) or rank is None or scale is None or zero is None:
        return None
    is_single = scale.size == zero.size == 1
    shape = () if is_single else (-1, *[1] * (rank - 1 - node.axis % rank))
    scale, zero = (numbers.astype(np.float64).reshape(shape) for numbers in (scale, zero))
    if not ((scale > 1 / _MAX_SCALE) & (scale < _MAX_SCALE)).all():
        return None
    low, high = (np.asarray((end - zero) * scale, np.float32) for end in kind.range)
    least, greatest = map(np.float32, kind.range)
    codes = ops.FakeQuantize(node.data, low, high, least, greatest, levels=256)
    return ops.Convert(codes, kind)
