"""Motifs of the rarer ops and of older op versions, which test inference, upgrades and lowerings."""

from typing import Any

import numpy as np

import irc
from irc import Output, ops
from tools.fuzzing.graph import FLOATS, Graph, Motif
from tools.fuzzing.layers import features
from tools.fuzzing.sizes import listed, number, size_of
from tools.fuzzing.tensors import step

_COMMON = (irc.f32, irc.f32, irc.i64, irc.i32)


def ordering(g: Graph) -> Any:
    x = g.pick(_COMMON)
    axis = g.axis(x)
    match g.between(0, 3):
        case 0:
            return ops.CumSum(x, axis, g.chance(0.3), g.chance(0.3))
        case 1:
            return ops.NonZero(x > 0)
        case 2:
            return ops.GatherND(x, ops.Transpose(ops.NonZero(x > 0), [1, 0]))
    count = g.among(1, 2, ops.Squeeze(ops.Minimum(size_of(g, x, axis), 2), [0]))
    return ops.TopK(x, count, axis=axis, mode=g.among("max", "min"), sort="value", stable=True)


def scattering(g: Graph) -> Any:
    x = g.pick(_COMMON)
    axis = g.axis(x)
    indices = ops.Convert(x > 0, irc.i64) * (size_of(g, x, axis) - 1)
    match g.between(0, 3):
        case 0:
            return ops.GatherElements(x, indices, axis)
        case 1:
            return ops.ScatterElementsUpdate(x, indices, -x, axis, reduction=g.among("sum", "max", "min"))
        case 2:
            row = g.among(0, -1, 1)
            return ops.ScatterNDUpdate(x, [[row]], -ops.Gather(x, [row], 0))
    return ops.OneHot(indices, g.between(1, 4), np.float32(1), np.float32(0), g.among(-1, 0, 1))


def strided_slice(g: Graph) -> Any:
    x = g.pick()
    count = g.between(1, g.rank(x))
    begin, end = (listed([g.among(number(g, 1), *range(-3, 4)) for _ in range(count)]) for _ in "ab")
    odds = {"begin_mask": 0.4, "end_mask": 0.5, "new_axis_mask": 0.1, "shrink_axis_mask": 0.15}
    masks: dict[str, Any] = {name: tuple(int(g.chance(p)) for _ in range(count)) for name, p in odds.items()}
    return ops.StridedSlice(x, begin, end, [g.among(1, 1, 2, -1) for _ in range(count)], **masks)


def image(g: Graph) -> Any:
    x = g.pick((irc.f32,), (4,))
    if g.chance(0.3):
        kind = g.among(ops.DepthToSpace, ops.SpaceToDepth)
        return kind(x, mode=g.among("blocks_first", "depth_first"), block_size=2)
    by_sizes = g.chance(0.5)
    sizes = listed([g.among(size_of(g, x, axis) * 2, 4) for axis in (2, 3)])
    return ops.Interpolate(
        x,
        sizes if by_sizes else np.array([g.among(0.5, 1, 2, 2), 2], np.float32),
        [2, 3],
        mode=g.among("nearest", "linear_onnx") if not by_sizes else "linear_onnx",
        shape_calculation_mode="sizes" if by_sizes else "scales",
        coordinate_transformation_mode=g.among("half_pixel", "asymmetric"),
        nearest_mode=g.among("floor", "round_prefer_floor"),
    )


def whole_layer(g: Graph) -> Any:
    x, size = features(g, -1, (2, 3))
    scale, bias = g.array(x.element_type, [2, size])
    match g.between(0, 5):
        case 0:
            return step(g, ops.LayerNormalization(x, scale, g.among(None, bias), epsilon=0.01).output())
        case 1:
            return step(g, ops.RMSNormalization(x, scale, epsilon=0.01).output())
        case 2:
            return ops.PRelu(x, scale[:1])
        case 3:
            return ops.Einsum(
                [x, step(g, x)], g.among("...ij,...kj->...ik", "...j,...j->...", "...ij,...ij->...ji")
            )
        case 4:
            return ops.SquaredDifference(x, g.partner(x))
    return ops.ScaledDotProductAttention(x, step(g, x), x, causal=g.chance(0.5))


def quantization(g: Graph) -> Any:
    x, kind = g.pick((irc.f32,)), g.among(np.int8, np.uint8)
    scale, zero = np.float32(g.among(0.25, 0.03125, 2**-7)), kind(g.among(0, 0, 3, 120))
    stored = g.share(ops.QuantizeLinear(x, scale, zero))
    if g.chance(0.3):
        stored = g.share(ops.MatMulInteger(stored, ops.Unsqueeze(stored, [-1]), zero, kind(1)))
        return ops.Convert(stored, irc.f32) * scale
    return ops.DequantizeLinear(stored, scale, zero)


def older_version(g: Graph) -> Any:
    x = g.pick(FLOATS)
    old, axis = irc.opset(1), g.axis(x) % g.rank(x)
    sizes: Output = old.ShapeOf(x).output()
    match g.between(0, 4):
        case 0:
            return old.Softmax(x, axis)
        case 1:
            return old.Broadcast(x, ops.Concat([np.array([2]), sizes], 0))
        case 2:
            return old.Range(np.int64(0), old.Gather(sizes, axis, 0), np.int64(1))
        case 3:
            return old.Squeeze(x, [axis])
    return old.Pad(x, [1] * g.rank(x), sizes % 2)


MOTIFS: list[Motif] = [ordering, scattering, strided_slice, image, whole_layer, quantization, older_version]
