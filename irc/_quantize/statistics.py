"""Observers: what is remembered of a tensor's values."""

import math

import numpy as np

from irc._quantize.products import Product
from irc.core.element_type import Array
from irc.core.errors import IrcError
from irc.core.output import Output

_BINS = 2048
_WIDEST_GRAM = 1536
_MOST_ROWS = 1024


class Extent:
    """The least and the greatest finite element."""

    def __init__(self) -> None:
        self.low, self.high, self.was_seen = math.inf, -math.inf, False

    def __call__(self, array: Array) -> None:
        low, high = float(array.min()), float(array.max())
        if not math.isfinite(high - low):
            finite = array[np.isfinite(array)]
            low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
        self.low, self.high, self.was_seen = min(self.low, low), max(self.high, high), True


class Channels:
    """For each channel: its ends in each feed, and its mean square."""

    def __init__(self, value: Output, axis: int) -> None:
        self._value, self._axis = value, axis
        self.lows: list[Array] = []
        self.highs: list[Array] = []
        self._squares: list[Array] = []

    def __call__(self, array: Array) -> None:
        rows = np.moveaxis(array, self._axis, 0).reshape(array.shape[self._axis], -1)
        low, high = rows.min(1), rows.max(1)
        if not np.isfinite(high - low).all():
            raise IrcError(f"on the calibration feeds, %{self._value.label} holds a NaN or an infinity")
        self.lows.append(low)
        self.highs.append(high)
        self._squares.append(np.einsum("cr,cr->c", rows, rows) / rows.shape[1])

    @property
    def was_seen(self) -> bool:
        return bool(self.lows)

    @property
    def low(self) -> Array:
        return np.asarray(np.min(self.lows, 0))

    @property
    def high(self) -> Array:
        return np.asarray(np.max(self.highs, 0))

    @property
    def mean_square(self) -> Array:
        return np.asarray(np.mean(self._squares, 0))


class Histogram:
    """The distribution of elements that are known to lie in `low..high`."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = min(low, 0.0), max(high, 0.0)
        self._width = (self.high - self.low) / _BINS or 1.0
        self.counts = np.zeros(_BINS)

    def __call__(self, array: Array) -> None:
        """Zeros are left out, since every grid holds them."""
        places = (array[array != 0] - self.low) / self._width
        self.counts += np.bincount(places.astype(np.intp).clip(0, _BINS - 1), minlength=_BINS)

    @property
    def centres(self) -> Array:
        return self.low + (np.arange(_BINS) + 0.5) * self._width


class Gram:
    """The mean of the rows that a product multiplies, and the means of their products in pairs.

    Only the pairs within `blocks` of neighbouring columns are kept, which bounds memory and time.
    """

    def __init__(self, product: Product) -> None:
        groups, _, depth = product.matrices.shape
        edges = np.linspace(0, depth, -(-depth // _WIDEST_GRAM) + 1).astype(int)
        self.blocks = list(map(slice, edges[:-1], edges[1:]))
        self.count, self._product, self._random = 0, product, np.random.default_rng(0)
        self._sums = np.zeros((groups, depth))
        self._pairs = [np.zeros((groups, size, size), np.float32) for size in np.diff(edges)]

    def __call__(self, array: Array) -> None:
        rows = self._product.rows(array, _MOST_ROWS, self._random)
        self.count += rows.shape[1]
        self._sums += rows.sum(1)
        for block, pairs in zip(self.blocks, self._pairs, strict=True):
            columns = rows[..., block]
            pairs += columns.mT @ columns

    @property
    def mean(self) -> Array:
        return self._sums / self.count

    def moments(self, index: int, *, centred: bool) -> Array:
        mean = self.mean[:, self.blocks[index], None]
        second = self._pairs[index].astype(np.float64) / self.count
        return second - mean * mean.mT if centred else second

    def release(self) -> None:
        self._pairs = []
