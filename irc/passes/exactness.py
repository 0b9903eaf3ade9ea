"""Tells values that may be exact, such as masks and counts, from those that are noisy in any case."""

import numpy as np

from irc import ops
from irc.core.element_type import Array, boolean
from irc.core.node import Node
from irc.core.output import Output

PRODUCTS: tuple[type[Node], ...] = (
    *(ops.MatMul, ops.Convolution, ops.GroupConvolution),
    *(ops.ConvolutionBackpropData, ops.GroupConvolutionBackpropData),
)
NORMALIZATIONS = (ops.LayerNormalization, ops.RMSNormalization, ops.MVN, ops.GroupNormalization)
_KEEP_NOISE = (ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Negative, ops.BatchNormInference)

_MAX_SOURCES = 8
_MAX_SCANNED = 1 << 16
_SAMPLE_RUNS, _SAMPLE_RUN = 8, 64
_FEW_MAGNITUDES = 16
_ROUND_STEP, _ROUND_DECIMALS = 2.0**-8, 2


def peak(array: Array) -> float:
    """The greatest magnitude, or NaN if there is one. Nothing is copied."""
    with np.errstate(all="ignore"):
        return max(float(array.max()), -float(array.min())) if array.size else 0.0


def sample(array: Array) -> Array:
    """A few runs of elements, so that little of a mapped file is read."""
    if array.size <= _SAMPLE_RUNS * _SAMPLE_RUN:
        return array.ravel()
    starts = np.arange(_SAMPLE_RUNS) * (array.size // _SAMPLE_RUNS)
    return array.flat[np.add.outer(starts, np.arange(_SAMPLE_RUN)).ravel()]


def scanned(array: Array) -> Array:
    """All of a small array, or a `sample` of a large one."""
    return array if array.size <= _MAX_SCANNED else sample(array)


def is_learned(weights: Array) -> bool:
    """Weights that count, shift or take differences are not: they have few magnitudes, or round ones."""
    sizes = np.abs(sample(weights))
    sizes = sizes[sizes != 0]
    wide = sizes.astype(np.float64)
    with np.errstate(all="ignore"):
        steps = wide / _ROUND_STEP
        is_round = (np.rint(steps) == steps) | (wide.round(_ROUND_DECIMALS).astype(sizes.dtype) == sizes)
    has_many = len(set(wide.tolist())) > min(_FEW_MAGNITUDES, weights.size // 2)
    return bool(has_many and 2 * is_round.sum() < sizes.size)


def has_learned_weights(product: Node) -> bool:
    for source in product.inputs[:2]:
        if isinstance(source.node, ops.DequantizeLinear) and source.node.inputs[0].constant is not None:
            return True
        weights = (source.node.data if isinstance(source.node, ops.Convert) else source).constant
        if weights is not None and is_learned(weights):
            return True
    return False


def is_noisy(value: Output) -> bool:
    """Do its last digits already depend on the order of a sum, in a learned product or a normalization?"""
    for _ in range(_MAX_SOURCES):
        node = value.node
        if isinstance(node, PRODUCTS):
            return has_learned_weights(node)
        variables = [source for source in node.inputs[:2] if source.constant is None]
        if node.moves == ("data",):
            value = node.inputs[0]
        elif isinstance(node, _KEEP_NOISE) and len(variables) == 1:
            [value] = variables
        else:
            return isinstance(node, NORMALIZATIONS)
    return False


def is_mask(value: Output, depth: int = _MAX_SOURCES) -> bool:
    """Is every element 0 or 1, and no zero negative?"""
    node = value.node
    if (array := value.constant) is not None:
        return array.size <= _MAX_SCANNED and bool(np.all((array == 1) | ((array == 0) & ~np.signbit(array))))
    if isinstance(node, ops.Convert) and not node.data.element_type.is_float:
        known = node.data.bounds()
        return node.data.element_type is boolean or 0 <= known.min <= known.max <= 1
    if not depth:
        return False
    if isinstance(node, ops.Subtract):
        is_complement = node.a.constant is not None and is_mask(node.a) and bool(node.a.constant.all())
        return is_complement and is_mask(node.b, depth - 1)
    if isinstance(node, ops.Multiply):
        return all(is_mask(source, depth // 2) for source in node.inputs)
    return (node.moves == ("data",) or isinstance(node, ops.Convert)) and is_mask(node.inputs[0], depth - 1)
