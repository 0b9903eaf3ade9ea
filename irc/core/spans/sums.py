"""The ranges of sums and of products of matrices, in any order of adding."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from irc.core.element_type import Array, ElementType, f32, f64
from irc.core.shape import PartialShape
from irc.core.spans.span import FORMATS, ZERO, Format, Span
from irc.core.symint import SymInt, product

LONGEST_SUM = 1 << 20
"""A longer sum, or one of unknown length, is taken to round no worse than this many terms can."""
_ELEMENTS_AT_ONCE = 1 << 22


def _accumulator(kind: ElementType) -> Format:
    return FORMATS[f64 if kind is f64 else f32]


def sum_error(count: SymInt, kind: ElementType) -> float:
    """The share by which each of `count` terms may seem to differ, after its product and the additions."""
    return 0.0 if kind.is_integral else 0.6 * (min(count.max, LONGEST_SUM) + 8) * _accumulator(kind).epsilon


def _with_overflow(result: Span, terms: Span, count: SymInt, kind: ElementType) -> Span:
    """A partial sum may overflow though the whole would not."""
    if kind.is_integral or terms.peak * min(count.max, 2.0**63) <= _accumulator(kind).greatest:
        return result
    falls, rises = terms.least < 0, terms.greatest > 0
    low, high = result.ends
    return Span(
        -math.inf if falls else low, math.inf if rises else high, result.may_be_nan or (falls and rises)
    )


def mean(terms: Span, axes: Sequence[int], shape: PartialShape, kind: ElementType) -> Span:
    """Along `axes` of a tensor of that shape, which stay as axes of size 1."""
    count = product(shape[axis] for axis in axes)
    low, high = terms.ranked(len(shape)).loosened(sum_error(count, kind)).ends
    low, high = low.mean(tuple(axes), keepdims=True), high.mean(tuple(axes), keepdims=True)
    found = Span(np.fmax(low, -math.inf), np.fmin(high, math.inf), terms.may_be_nan)
    return _with_overflow(found.hull(ZERO) if count.min == 0 else found, terms, count, kind)


def average(terms: Span, count: SymInt, kind: ElementType) -> Span:
    """Means, with any weights that are not negative, of up to `count` terms with the same ends."""
    return _with_overflow(terms.loosened(sum_error(count, kind)), terms, count, kind)


def total(terms: Span, axes: Sequence[int], shape: PartialShape, kind: ElementType) -> Span:
    count = product(shape[axis] for axis in axes)
    return mean(terms, axes, shape, kind) * Span(float(count.min), float(min(count.max, 2**63)))


def blend(terms: Span, count: SymInt, kind: ElementType) -> Span:
    """`average` for an interpolation, which may take differences of its terms."""
    error = sum_error(count, kind) + 4 * FORMATS.get(kind, FORMATS[f32]).epsilon
    room = Span(-error * terms.peaks, error * terms.peaks)
    found = (terms + room).or_nan(not terms.is_finite)
    return _with_overflow(found, terms, count, kind)


def contracted(row: Span, matrix: Span, depth: SymInt, kind: ElementType) -> Span:
    """`row @ matrix` over `depth` terms, where `row` has one row. Both have rank 2 or more."""
    is_tame = row.peak * matrix.peak * depth.max < _accumulator(kind).greatest / 2
    if matrix.low is matrix.high and is_tame and depth == matrix.low.shape[-2]:
        low, high = row.loosened(sum_error(depth, kind)).ends
        low, high = (np.broadcast_to(end, (*end.shape[:-1], int(depth))) for end in (low, high))
        ends = []
        for block in column_blocks(matrix.low):
            positive, negative = np.maximum(block, 0), np.minimum(block, 0)
            ends.append((low @ positive + high @ negative, high @ positive + low @ negative))
        low, high = np.concatenate(ends, -1)
        found = Span(low, high, row.may_be_nan or matrix.may_be_nan)
    else:
        terms = row.rearranged(lambda ends: ends.mT) * matrix.knowing(None)
        rank = terms.low.ndim
        found = total(terms, [rank - 2], PartialShape([1] * (rank - 2) + [depth, 1]), kind)
    underflow = 0.0 if kind.is_integral else min(depth.max, 2.0**63) * _accumulator(kind).least
    return found.loosened(0, underflow)


def column_blocks(matrix: Array) -> Iterator[Array]:
    """Large weights in f64, a part at a time."""
    count = min(matrix.size // _ELEMENTS_AT_ONCE + 1, matrix.shape[-1])
    return (block.astype(np.float64) for block in np.array_split(matrix, count, -1))
