"""Lowers Fourier transforms of static lengths to products with small matrices, by Cooley and Tukey's split.

A complex tensor has a last axis of size 2, and the helpers transform along the axis before it.
"""

import math
from typing import Any

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.indexing import other_axes, picked
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed
from irc.backends.cpu.lowering.products import constant_product
from irc.backends.cpu.lowering.windows import Slide, is_below, overlaid, unfolded
from irc.backends.cpu.program.sizes import Size, abbreviated, apply
from irc.backends.cpu.program.tensor import Tensor, replaced
from irc.backends.cpu.program.terms import Op, position, size_term
from irc.core.element_type import Array

_LONGEST_DIRECT, _LONGEST_PRIME = 64, 1024


def _turns(rows: int, columns: int, length: int, sign: int) -> Array:
    """Quarter turns are exact: a residue in place of a 0 would flip the phase of a real coefficient."""
    steps = np.outer(range(rows), range(columns)) % length
    turns = np.exp(sign * 2j * np.pi * steps / length)
    return np.where(4 * steps % length == 0, turns.round(), turns)


def _transform(lower: Lowerer, x: Tensor, sign: int) -> Tensor:
    *outer, length, _ = x.shape
    if not isinstance(length, int):
        raise Declined("the signal's length is not static")
    rows = next(factor for factor in range(math.isqrt(length), 0, -1) if length % factor == 0)
    if length <= _LONGEST_DIRECT or rows == 1:
        if length > _LONGEST_PRIME:
            raise Declined("the signal's length has a large prime factor")
        turns = _turns(length, length, length, sign)
        matrix = np.kron(turns.real, np.eye(2)) + np.kron(turns.imag, [[0, 1], [-1, 0]])
        flat = lower.reshape(x, (*outer, 2 * length))
        return lower.reshape(constant_product(lower, flat, matrix.astype(x.type.dtype)), x.shape)
    columns, axis = length // rows, len(outer)
    exchange = [*range(axis), axis + 1, axis, axis + 2]
    first = _transform(lower, lower.reshape(x, (*outer, rows, columns, 2)).transposed(exchange), sign)
    twiddled = _times(lower, first, _turns(columns, rows, length, sign))
    return lower.reshape(_transform(lower, twiddled.transposed(exchange), sign).transposed(exchange), x.shape)


def _times(lower: Lowerer, x: Tensor, factors: Array) -> Tensor:
    tables = (np.stack(pair, -1) for pair in ((factors.real, factors.real), (-factors.imag, factors.imag)))
    same, crossed = (lower.broadcast(lower.stored(t.astype(x.type.dtype)), x.shape).term for t in tables)
    return x.holding(x.term * same + x.sliced(x.rank - 1, 1, 2, -1).term * crossed)


def _fitted(lower: Lowerer, x: Tensor, axis: int, length: Size, start: Size = 0) -> Tensor:
    """`length` elements from `start` on, with zeros outside."""
    if length == x.shape[axis] and start == 0:
        return x
    shape, at = replaced(x.shape, axis, length), position(axis, x.rank, start)
    axes = other_axes(axis, x.rank)
    return Tensor(shape, picked(lower.view(x), shape, axes, {axis: at}, is_below(at, x.shape[axis], x.rank)))


def _complex(real: Tensor) -> Tensor:
    pairs = real.arranged((*real.shape, 2), [*range(real.rank), None])
    return pairs.holding(position(real.rank, pairs.rank).equals(0).where(pairs.term, 0))


def _mirrored(lower: Lowerer, half: Tensor, length: int) -> Tensor:
    """The whole spectrum of a real signal."""
    axis, shape = half.rank - 2, (*half.shape[:-2], length, 2)
    at = position(axis, half.rank)
    own, axes = at.apply(Op.AT_MOST, -at + length), [*range(axis), None, axis + 1]
    term = picked(lower.view(half), shape, axes, {axis: own}, is_below(own, half.shape[axis], half.rank))
    return Tensor(shape, ((own < at) & position(axis + 1, half.rank).equals(1)).where(-term, term))


def _inverse(lower: Lowerer, x: Tensor) -> Tensor:
    result = _transform(lower, x, 1)
    return result.holding(result.term / size_term(x.shape[-2], x.rank).to(x.type))


def _real_part(x: Tensor) -> Tensor:
    return x.arranged(x.shape[:-1], range(x.rank - 1))


@lowers(ops.DFT, ops.IDFT, ops.RDFT, ops.IRDFT)
def transform(lower: Lowerer, node: Any) -> Tensor:
    x, shape = lower.tensor(node.data), lower.shape(node.output())
    x = x if node.takes_complex else _complex(x)
    axes = node.normal_axes(needed(node.axes.ints(), "the axes are"), x.rank - 1)
    given = [-1] if node.signal_size is None else needed(node.signal_size.ints(), "the sizes are")
    for axis in axes:
        is_halved = axis == axes[-1] and not node.takes_complex
        length = (x.shape[axis] if given[-1] == -1 else given[-1]) if is_halved else shape[axis]
        if not isinstance(length, int) or length < 1:
            raise Declined("the signal's length is not static")
        order = [*(other for other in range(x.rank - 1) if other != axis), axis, x.rank - 1]
        x = x.transposed(order)
        if axis == axes[-1] and not node.gives_complex:
            x = _mirrored(lower, x, length)
        x = _fitted(lower, x, x.rank - 2, length)
        x = _inverse(lower, x) if node.transform.startswith("i") else _transform(lower, x, -1)
        x = x.sliced(x.rank - 2, 0, shape[axis]).transposed([order.index(a) for a in range(x.rank)])
    return x if node.gives_complex else _real_part(x)


def _framing(lower: Lowerer, node: Any) -> tuple[int, Size, Tensor]:
    """A frame's size, the step to the next, and the window in the middle of a frame."""
    [size], [step] = needed(node.frame_size.ints(), "the frame size is"), lower.integers(node.frame_step, 1)
    window = lower.tensor(node.window)
    lower.require(1, "at_most", step, "frame_step must be at least {}, not {}")
    lower.require(window.shape[0], "at_most", size, "a window of {} is longer than a frame of {}")
    window = _fitted(lower, window, 0, size, -((size - window.shape[0]) // 2))
    return size, abbreviated(apply("max", step, 1)), lower.view(window)


@lowers(ops.STFT, derives_sizes=True)
def short_time(lower: Lowerer, node: ops.STFT) -> Tensor:
    signal, (size, step, window) = lower.view(lower.tensor(node.data)), _framing(lower, node)
    axis, length = signal.rank - 1, signal.shape[-1]
    lower.require(size, "at_most", length, "a frame of {} is longer than the signal of {}")
    frames, _ = unfolded(signal, {axis: Slide(size, step, 1, 0, abbreviated((length - size) // step + 1))})
    frames = lower.view(frames.holding(frames.term * lower.broadcast(window, frames.shape).term))
    spectra = _transform(lower, _complex(frames), -1).sliced(axis + 1, 0, size // 2 + 1)
    return spectra.transposed([*range(axis), axis + 1, axis, axis + 2]) if node.transpose_frames else spectra


@lowers(ops.ISTFT)
def short_time_inverse(lower: Lowerer, node: ops.ISTFT) -> Tensor:
    data, (size, step, window) = lower.tensor(node.data), _framing(lower, node)
    axis, shape = data.rank - 3, lower.shape(node.output())
    lower.same(data.shape[axis], size // 2 + 1, "the frequencies given and those of a frame")
    spectra = data.transposed([*range(axis), axis + 1, axis, axis + 2])
    frames = _real_part(_inverse(lower, _mirrored(lower, spectra, size)))
    slide = Slide(size, step, 1, size // 2 * node.center, shape[-1])
    weighted = frames.holding(frames.term * lower.broadcast(window, frames.shape).term)
    squares = lower.view(window.holding(window.term * window.term))
    energy = overlaid(lower, lower.broadcast(squares, frames.shape[-2:]), {0: slide})
    signal, divisor = overlaid(lower, weighted, {axis: slide}), lower.broadcast(energy, shape).term
    return signal.holding(
        (divisor > 0).where(signal.term / divisor, 0) * (size**0.5 if node.normalized else 1)
    )
