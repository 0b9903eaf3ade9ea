"""Layers for products of matrices: in bytes, or with weights of 4 bits."""

import numpy as np

from irc import ops
from irc._quantize import rounding
from irc._quantize.balancing import affine_grid, best_divisors
from irc._quantize.plan import Inputs, Layer, Range
from irc._quantize.products import Product
from irc._quantize.statistics import Channels, Gram
from irc.core.element_type import Array, f32, u4
from irc.core.node import Node
from irc.core.output import Output
from irc.reference.packing import pack

_WORTH_A_NODE = 0.8
"""A scale or a shift of the activations must bring the noise down to this share."""
_STEADY = 1.15
"""One range serves for all feeds if it is at most this much wider than a feed's own."""
_FEEDS_TO_TRUST = 8
_ROUNDS_ACTIVATIONS = 4


def observed(channels: Channels | None) -> Range | None:
    if channels is None:
        return None
    return Range(float(channels.low.min()), float(channels.high.max()), is_proven=False)


def _balance(product: Product, channels: Channels) -> tuple[Array | None, Array | None]:
    """What to take from each channel and what to divide it by, where that pays."""
    readers, middle = [(product, channels)], (channels.low + channels.high) / 2
    divisors, scaled = best_divisors([channels], readers)
    centred_divisors, centred = best_divisors([channels], readers, middle)
    if centred < _WORTH_A_NODE * scaled:
        return middle, centred_divisors
    return None, None if np.all(divisors == 1) else divisors


def in_bytes(product: Product, channels: Channels | None, gram: Gram | None) -> Layer:
    shift, divisors = _balance(product, channels) if channels else (None, None)
    exact, biases = product.matrices.astype(np.float32), product.biases
    columns = None if divisors is None else product.by_column(divisors)
    matrices = exact if columns is None else exact * columns
    grid = rounding.byte_grid(matrices)
    codes = rounding.rounded(matrices, grid, gram, divisors=columns, centred=True)
    if gram is not None:
        used = grid.values(codes)[0] / (1 if divisors is None else divisors)
        offsets = gram.mean[0] - (0 if shift is None else shift)
        biases = (biases + exact[0] @ gram.mean[0] - used @ offsets).astype(np.float32)
    fixed = channels and _steady_grid(channels, shift, divisors)
    weights, scales = np.ascontiguousarray(codes[0].T), grid.scales.ravel()

    def edit(inputs: Inputs) -> list[Output]:
        x = inputs(product.node)[0]
        x = x if shift is None else x - shift
        x = x if divisors is None else x * (1 / divisors)
        if fixed:
            rows = ops.DequantizeLinear(ops.QuantizeLinear(x, *fixed), *fixed)
            result = rows @ ops.DequantizeLinear(weights, scales, np.zeros(len(scales), np.int8), axis=1)
        else:
            levels, scale, zero = ops.DynamicQuantizeLinear(x).outputs
            result = ops.Convert(ops.MatMulInteger(levels, weights, zero), f32) * (scale * scales)
        result.node.name = product.node.name
        return [result + biases if biases.any() else result]

    choice = f"int8, {'static' if fixed else 'dynamic'}{', balanced' * (divisors is not None)}"
    return Layer(product.node, choice, {product.last: edit}, product.weights.nbytes, observed(channels))


def _steady_grid(
    channels: Channels, shift: Array | None, divisors: Array | None
) -> tuple[np.float32, np.uint8] | None:
    """A grid for all feeds, unless one of their own would serve them better.

    More feeds are taken to widen each channel as much as all of these widened half of them.
    """
    if len(channels.lows) < _FEEDS_TO_TRUST:
        return None
    ends = np.array([channels.lows, channels.highs]) - (0 if shift is None else shift)
    reaches = np.maximum(ends * [[[-1]], [[1]]] / (1 if divisors is None else divisors), 0)
    halves = reaches[:, ::2].max(1), reaches[:, 1::2].max(1)
    below, above = (np.maximum(*halves) + np.abs(halves[0] - halves[1])).max(-1)
    is_steady = below + above <= _STEADY * np.median(reaches.max(-1).sum(0))
    return affine_grid(-float(below), float(above)) if is_steady else None


def block_weights(matrix: Array, block_size: int, gram: Gram | None = None) -> tuple[Array, Array, Array]:
    """The packed codes, the scales and the packed zero points of a matrix with blocks along its rows."""
    importance = None
    if gram is not None:
        parts = (np.diagonal(gram.moments(index, centred=False)[0]) for index in range(len(gram.blocks)))
        importance = np.concatenate(list(parts))
    grid = rounding.block_grid(matrix, block_size, importance)
    codes = rounding.rounded(matrix[None], grid, gram, divisors=None, centred=False)
    return pack(codes.astype(np.uint8), 4), grid.scales[0], pack(grid.zeros.astype(np.uint8), 4)


def dequantized(stored: tuple[Array, Array, Array], block_size: int) -> Node:
    codes, scales, zeros = stored
    shape = len(scales), scales.shape[1] * block_size
    return ops.DequantizeLinear(
        ops.UnpackBits(codes, u4, shape),
        scales,
        ops.UnpackBits(zeros, u4, scales.shape),
        axis=1,
        block_size=block_size,
        accuracy_level=_ROUNDS_ACTIVATIONS,
    )


def in_blocks(product: Product, block_size: int, channels: Channels | None, gram: Gram | None) -> Layer:
    stored = block_weights(product.matrices[0], block_size, gram)

    def edit(inputs: Inputs) -> list[Output]:
        return ops.MatMul(inputs(product.node)[0], dequantized(stored, block_size), transpose_b=True).outputs

    choice = f"int4 in blocks of {block_size}"
    return Layer(product.node, choice, {product.node: edit}, product.weights.nbytes, observed(channels))
