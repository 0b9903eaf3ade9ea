"""Winograd's transforms: m outputs of a filter of r taps from m + r - 1 products.

With the inputs d and the filter g, the outputs are Aᵀ [(G g) ⊙ (Bᵀ d)]. In two dimensions, each of the three
matrices is applied along both axes. Bᵀ and Aᵀ are functions of their own, which layers share.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from attrs import frozen

from irc.backends.cpu.codegen import Builder, Pointer, Value, f32, i64
from irc.backends.cpu.kernels.arithmetic import Array
from irc.backends.cpu.kernels.vectors import Piece, unrolled_pieces
from irc.backends.cpu.program.operations import Pair

POINTS = {4: (0, 1, -1), 6: (0, 1, -1, 2, -0.5), 8: (0, 1, -1, 2, -2, 0.5, -0.5)}
"""For each number of products, where the polynomials are evaluated besides infinity."""


class Transforms(NamedTuple):
    input: Array
    filter: Array
    output: Array


@cache
def transforms(outputs: int, taps: int) -> Transforms:
    """Bᵀ, G and Aᵀ, by Toom and Cook's construction."""
    if outputs == taps == 1:
        return Transforms(np.eye(1), np.eye(1), np.eye(1))
    points = np.array(POINTS[outputs + taps - 1], float)
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    scales = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return Transforms(
        np.array(inputs), evaluation(taps) / np.array([*scales, 1])[:, None], evaluation(outputs).T
    )


class Tiling(NamedTuple):
    """The outputs that are computed together, and the taps of the filter."""

    tile: Pair
    kernel: Pair

    @property
    def axes(self) -> list[Transforms]:
        return list(map(transforms, self.tile, self.kernel))

    @property
    def positions(self) -> int:
        """The products that a tile takes for each pair of channels."""
        vertical, horizontal = self.axes
        return len(vertical.input) * len(horizontal.input)


@frozen
class InputTransform:
    """Takes the addresses of a tile's pixels, the target, the channels in whole vectors, and a pitch."""

    tiling: Tiling
    rest: int
    """The channels after the last whole vector."""

    def emit(self, b: Builder) -> None:
        pixels, target, (whole, pitch) = b.pointer(i64), b.pointer(f32), b.integers(2)
        for offset in b.range(0, whole, b.target.lanes):
            self._apply(pixels, Piece(offset, b.target.lanes), target, pitch)
        for piece in unrolled_pieces(b, self.rest):
            self._apply(pixels, piece._replace(offset=whole), target, pitch)

    def _apply(self, pixels: Pointer, piece: Piece, target: Pointer, pitch: Value) -> None:
        def load(position: int) -> Value:
            return piece.load(pixels[position].as_pointer(f32))

        vertical, horizontal = self.tiling.axes
        loads, cursor = [partial(load, at) for at in range(self.tiling.positions)], target + piece.offset
        for value in _transform(vertical.input, horizontal.input, loads):
            cursor.store(value)
            cursor = target.b.opaque(cursor + pitch)  # An offset for each would outnumber the registers.


@frozen
class OutputTransform:
    """Takes a tile's sums, the bias and the target, all in rows of `width`."""

    tiling: Tiling
    width: int

    def emit(self, b: Builder) -> None:
        sums, bias, target = (b.pointer(f32) for _ in range(3))
        (vertical, horizontal), lanes = self.tiling.axes, b.target.lanes
        for offset in b.range(0, self.width, lanes):
            rows = [sums + offset + at * self.width for at in range(self.tiling.positions)]
            loads = [partial(row.load, lanes) for row in rows]
            for place, value in enumerate(_transform(vertical.output, horizontal.output, loads)):
                (target + offset + place * self.width).store(value + (bias + offset).load(lanes))


def _transform(vertical: Array, horizontal: Array, sources: Sequence[Callable[[], Value]]) -> Iterator[Value]:
    """vertical · tile · horizontalᵀ in row-major order. Values are loaded late and given out early."""
    width, columns = horizontal.shape[1], []
    for column in range(width):
        values = [load() for load in sources[column::width]]
        columns.append([_combine(row, values) for row in vertical])
    for values in map(list, zip(*columns, strict=True)):
        for row in horizontal:
            yield _combine(row, values)


def _combine(coefficients: Array, values: Sequence[Value]) -> Value:
    terms = [(float(factor), value) for factor, value in zip(coefficients, values, strict=True) if factor]
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in rest:
        total = total + value if factor == 1 else total - value if factor == -1 else value.fma(factor, total)
    return total
