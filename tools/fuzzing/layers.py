"""Motifs of network layers, spelled out as exporters do, and near misses of them."""

import math
from typing import Any

import numpy as np

from irc import Output, ops
from irc.core.element_type import Array
from tools.fuzzing.graph import FLOATS, Graph, Motif, Size
from tools.fuzzing.tensors import step, transposed


def features(g: Graph, axis: int, ranks: tuple[int, ...]) -> tuple[Output, int]:
    """A float tensor whose size along `axis` is static, and that size."""
    x = g.pick(FLOATS, ranks)
    if not x.partial_shape[axis].is_static or x.partial_shape[axis] == 0:
        sizes = [g.size() for _ in x.partial_shape]
        sizes[axis] = Size.static(g.among(1, 2, 3, 4, 4, 6))
        x = g.input(x.element_type, sizes)
    return x, int(x.partial_shape[axis])


def _weights(g: Graph, x: Output, *shape: int) -> Array:
    return g.array(x.element_type, shape)


def _near(g: Graph, number: float) -> float:
    """The number or, now and then, one that a rule must not take for it."""
    return number if g.chance(0.9) else number * g.among(1.01, 0.9, -1.0, 2.0)


def _affine(g: Graph, x: Output, axis: int) -> Output:
    """Up to three scales, shifts and BatchNorms, most of them along `axis`."""
    for _ in range(g.between(0, 3)):
        along = (axis if g.chance(0.8) else g.axis(x)) % g.rank(x)
        size = x.partial_shape[along]
        count = int(size) if size.is_static else 1
        if along == 1 and size.is_static and g.chance(0.3):
            gamma, beta, mean, spread = _weights(g, x, 4, count)
            x = g.share(ops.BatchNormInference(x, gamma, beta, mean, np.abs(spread) + 0.25, 1e-3))
        else:
            terms = g.among(_weights(g, x, count, *[1] * (g.rank(x) - along - 1)), g.constant_for(x))
            kind = g.among(ops.Add, ops.Add, ops.Multiply, ops.Multiply, ops.Subtract, ops.Divide)
            x = g.share(kind(x, terms) if g.chance(0.85) else kind(terms, x))
    return x


def _window(g: Graph, count: int) -> dict[str, Any]:
    choices = {
        "strides": (1, 1, 2),
        "dilations": (1, 1, 1, 2),
        "pads_begin": (0, 0, 1),
        "pads_end": (0, 0, 1),
    }
    return {name: tuple(g.among(*options) for _ in range(count)) for name, options in choices.items()}


def _padded(g: Graph, x: Output) -> Output:
    if g.chance(0.65):
        return x
    before, after = (
        [0, g.among(*[0] * 12, 1), *(g.between(0, 2) for _ in x.partial_shape[2:])] for _ in "ab"
    )
    value = g.among(None, None, None, np.ones((), x.element_type.dtype))
    return g.share(ops.Pad(x, before, after, value, g.among(*["constant"] * 6, "edge")))


def _convolved(g: Graph, x: Output, window: dict[str, Any], kernel: list[int]) -> Output:
    channels, count = int(x.partial_shape[1]), g.between(1, 4)
    match g.between(0, 5):
        case 0:
            return g.share(ops.ConvolutionBackpropData(x, _weights(g, x, channels, count, *kernel), **window))
        case 1:
            groups = g.among(channels, math.gcd(channels, 2))
            filters = _weights(g, x, groups, g.between(1, 2), channels // groups, *kernel)
            return g.share(ops.GroupConvolution(x, filters, **window))
    return g.share(ops.Convolution(x, _weights(g, x, count, channels, *kernel), **window))


def convolution(g: Graph) -> Any:
    x, _ = features(g, 1, (3, 4))
    x = _padded(g, _affine(g, x, 1) if g.chance(0.4) else x)
    count = g.rank(x) - 2
    window, kernel = _window(g, count), [g.among(1, 1, 2, 3) for _ in range(count)]
    if g.chance(0.15):
        window |= {"auto_pad": g.among("same_upper", "same_lower", "valid"), "dilations": (1,) * count}
    results = [_affine(g, _convolved(g, x, window, kernel), 1) for _ in range(g.among(1, 1, 1, 2))]
    if g.chance(0.25):
        return _convolved(g, results[0], _window(g, count), [1] * count)
    return [step(g, y) if g.chance(0.3) else y for y in results]


def pooling(g: Graph) -> Any:
    x = _padded(g, g.pick(FLOATS, (3, 4)))
    window: dict[str, Any] = _window(g, g.rank(x) - 2) | {"dilations": (1,) * (g.rank(x) - 2)}
    window |= {"kernel": tuple(g.between(2, 3) for _ in window["strides"])}
    window |= {"rounding_type": g.among("floor", "floor", "ceil_torch")}
    if g.chance(0.4):
        return ops.MaxPool(x, **window).output(0)
    return ops.AvgPool(x, exclude_pad=g.chance(0.5), **window)


def _dense(g: Graph, x: Output, count: int) -> Output:
    size, flipped = int(x.partial_shape[-1]), g.chance(0.2)
    weights = _weights(g, x, count, size) if flipped else _weights(g, x, size, count)
    y = g.share(ops.MatMul(x, weights, transpose_b=flipped))
    return g.share(y + _weights(g, x, count)) if g.chance(0.6) else y


def dense(g: Graph) -> Any:
    x, size = features(g, -1, (1, 2, 2, 3, 3))
    x = _affine(g, x, -1) if g.chance(0.3) else x
    if g.chance(0.15):
        return _affine(g, g.share(ops.MatMul(_weights(g, x, 3, size), x, transpose_b=True)), 0)
    results = [_dense(g, x, g.among(1, 2, 4, 4)) for _ in range(g.among(1, 1, 2, 3))]
    return [g.among(y, _affine(g, y, -1), step(g, y), _dense(g, y, 2)) for y in results]


def product(g: Graph) -> Any:
    a = g.pick(FLOATS, (2, 3, 3, 4))
    b, rank = g.among(a, step(g, a)), g.rank(a)
    swap = [*range(rank - 2), rank - 1, rank - 2]
    y = g.among(
        ops.MatMul(a, ops.Transpose(b, swap)),
        ops.MatMul(ops.Transpose(a, swap), b),
        ops.MatMul(ops.Transpose(a, swap), b, True, True),
    ).output()
    return g.among(y, transposed(g, y), ops.Transpose(y, swap), _affine(g, y, -1))


def normalization(g: Graph) -> Any:
    x = g.pick(FLOATS)
    axes = g.among([-1], [-1], [-1], [-2, -1], g.axes(x))
    if g.chance(0.2):
        return _affine(g, g.share(ops.MVN(x, axes, True, 1e-2, g.among("inside_sqrt", "outside_sqrt"))), -1)
    centred = g.share(x - ops.ReduceMean(x, axes, g.chance(0.95))) if g.chance(0.7) else x
    square = g.among(centred**2.0, centred * centred, centred * centred, centred * x)
    variance = g.share(ops.ReduceMean(square, axes if g.chance(0.9) else g.axes(x), g.chance(0.95)))
    deviation = g.share(ops.Sqrt(variance + g.among(1e-5, 1e-2, 0.5)))
    y = g.among(centred / deviation, centred * (1.0 / deviation), g.among(x, centred) / deviation)
    return _affine(g, g.share(y), -1)


def activation(g: Graph) -> Any:
    x = g.pick(FLOATS)
    other = x if g.chance(0.9) else step(g, x)
    match g.between(0, 5):
        case 0:
            inner = g.among(other / _near(g, math.sqrt(2)), other * _near(g, math.sqrt(0.5)))
            gate, scale = g.share(ops.Erf(inner)) + _near(g, 1.0), 0.5
        case 1:
            cubic = other + _near(g, 0.044715) * g.among(other**3.0, other * other * other)
            gate, scale = g.share(ops.Tanh(cubic * _near(g, math.sqrt(2 / math.pi)))) + _near(g, 1.0), 0.5
        case 2:
            return x * g.share(ops.Sigmoid(g.among(other, other * 1.702, other * g.constant_for(x))))
        case 3:
            return x * g.share(ops.Tanh(ops.SoftPlus(other)))
        case 4:
            return g.among(ops.Softmax, ops.LogSoftmax)(x, g.axis(x))
        case _:
            gate, scale = g.share(ops.Clamp(other + _near(g, 3.0), 0.0, g.among(6.0, 6.0, 3.0))), 1 / 6
    scale = _near(g, scale)
    return g.among(
        x * gate * scale, x * scale * gate, x * (gate * scale), x * gate / (1 / scale), gate * scale
    )


def attention(g: Graph) -> Any:
    x, _ = features(g, -1, (3,))
    heads = [ops.Reshape(_dense(g, x, 4), [0, 0, 2, 2], True) for _ in range(3)]
    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    query, key, value = (g.share(ops.Transpose(*pair)) for pair in zip(heads, orders, strict=True))
    if g.chance(0.3):
        query, key = query * 0.5, key * g.among(0.5, g.constant_for(key))
    scores = g.share(query @ key)
    scores = g.among(scores * 0.125, scores / 8.0, scores * -0.1, scores * g.constant_for(scores))
    if g.chance(0.6):
        scores = g.share(scores + g.partner(scores))
    mixed = g.share(ops.Softmax(scores, g.among(-1, -1, 3, 3, 2))) @ value
    return g.among(mixed, ops.Reshape(ops.Transpose(mixed, orders[0]), [0, 0, 4], True))


MOTIFS: list[Motif] = [
    *[convolution] * 3,
    *[dense, normalization, activation] * 2,
    pooling,
    product,
    attention,
]
