"""Winograd's transforms: m outputs of a filter of r taps from m + r - 1 products.

With the inputs d and the filter g, the outputs are Aᵀ [(G g) ⊙ (Bᵀ d)]. In two dimensions, each of the three
matrices is applied along both axes.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from irc.backends.cpu.codegen import Value
from irc.backends.cpu.kernels.arithmetic import Array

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


def transform(vertical: Array, horizontal: Array, sources: Sequence[Callable[[], Value]]) -> Iterator[Value]:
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
