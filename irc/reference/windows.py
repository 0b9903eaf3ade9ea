"""Where a sliding window lies along an axis, for static and symbolic sizes alike."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from irc.core import symint
from irc.core.element_type import Array
from irc.core.symint import SymInt
from irc.reference.keys import key


class Sweep(NamedTuple):
    """Tap `t` of window `i` lies at `i * stride + t * dilation - before`, for `i < count`."""

    taps: SymInt
    stride: int
    dilation: int
    before: SymInt
    after: SymInt
    count: SymInt  # type: ignore[assignment]

    @property
    def extent(self) -> SymInt:
        """The distance from a window's first tap to just past its last."""
        return (self.taps - 1) * self.dilation + 1

    def positions(self) -> Array:
        """The position of each tap of each window, as [count, taps]."""
        starts = np.arange(int(self.count)) * self.stride - int(self.before)
        return starts[:, None] + np.arange(int(self.taps)) * self.dilation

    def placed(self, size: SymInt, auto_pad: str, rounding: str = "floor") -> "Sweep":
        """This window slid over `size` elements, with its pads resolved and its count filled in."""
        stride, extent = self.stride, self.extent
        if auto_pad in ("same_upper", "same_lower"):
            count = symint.ceil_div(size, stride)
            total = symint.maximum(extent - 1 - (size - 1) % stride, 0)
            return self._replace(count=count).sharing(total, more_after=auto_pad == "same_upper")
        sweep = self.unpadded() if auto_pad == "valid" else self
        end, slack = size + sweep.before, sweep.after - extent + (0 if rounding == "floor" else stride - 1)
        count = (end + slack) // stride + 1
        if rounding == "ceil_torch":  # The last window goes if it starts past the data.
            if sweep.after.at_most(extent):
                count = (end + symint.minimum(slack, -1)) // stride + 1
            else:
                count -= symint.less_equal(end, (count - 1) * stride)
        return sweep._replace(count=count)

    def unpadded(self) -> "Sweep":
        return self._replace(before=symint.sym(0), after=symint.sym(0))

    def sharing(self, total: SymInt, *, more_after: bool) -> "Sweep":
        """This window with `total` pads, shared between the two ends."""
        before = total // 2 if more_after else total - total // 2
        return self._replace(before=before, after=total - before)


def framed(x: Array, starts: Sequence[int], sizes: Sequence[int], fill: Any = 0) -> Array:
    """`sizes` elements from `starts` along the last axes of `x`, with `fill` outside it."""
    source, target = [], []
    for start, size, have in zip(starts, sizes, x.shape[-len(sizes) :], strict=True):
        low = max(start, 0)
        high = max(min(start + size, have), low)
        source.append(slice(low, high))
        target.append(slice(low - start, high - start))
    inside = x[key(..., *source)]
    if inside.shape[-len(sizes) :] == tuple(sizes):
        return inside
    result = np.full((*x.shape[: -len(sizes)], *sizes), fill, x.dtype)
    result[key(..., *target)] = inside
    return result


def reach(sweeps: Sequence[Sweep]) -> list[int]:
    """How many padded elements the windows span along each axis."""
    return [max(int(s.count) - 1, 0) * s.stride + int(s.extent) for s in sweeps]


def padded(x: Array, sweeps: Sequence[Sweep], fill: Any = 0) -> Array:
    return framed(x, [-int(sweep.before) for sweep in sweeps], reach(sweeps), fill)


def tap_views(padded: Array, sweeps: Sequence[Sweep]) -> Iterator[Array]:
    """For each tap, in row-major order, a view of its element in every window."""
    slices = [
        [
            slice(start, start + int(sweep.count) * sweep.stride, sweep.stride)
            for start in range(0, int(sweep.extent), sweep.dilation)
        ]
        for sweep in sweeps
    ]
    return (padded[key(..., *chosen)] for chosen in itertools.product(*slices))


def counts(sweeps: Sequence[Sweep]) -> list[int]:
    return [int(sweep.count) for sweep in sweeps]
