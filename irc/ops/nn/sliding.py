"""The base of the ops that slide a window over the axes after batch and channels."""

from collections.abc import Sequence
from typing import Any, Literal

from irc.core.element_type import Array
from irc.core.fields import derived
from irc.core.shape import PartialShape
from irc.core.symint import UNKNOWN_SIZE, Dimension, sym
from irc.ops.nn.layer import Layer, revalidated
from irc.reference.windows import Sweep

AutoPad = Literal["explicit", "same_upper", "same_lower", "valid"]
Ints = tuple[int, ...]

_NEUTRAL = {"strides": 1, "dilations": 1, "pads_begin": 0, "pads_end": 0, "output_padding": 0}


def for_each_axis(neutral: int) -> Any:
    """The default of a list attribute: `neutral` for each spatial axis, once their number is known."""
    return derived(lambda node: (neutral,) * (node.spatial_rank() or 0))


class Sliding(Layer, kw_only=True):
    """A list attribute that is left empty reads as ones or zeros while the rank is known.

    `pads_begin` and `pads_end` count only when `auto_pad` is "explicit"; `explicit_pads` always holds.
    """

    strides: Ints = for_each_axis(1)

    def spatial_rank(self) -> int | None:
        """The number of axes that the window slides over."""
        raise NotImplementedError

    def taps(self, rank: int) -> Sequence[Dimension]:
        """The window's size along each of them."""
        raise NotImplementedError

    def sweeps(self) -> list[Sweep] | None:
        """Where the windows lie along each spatial axis; None while the rank is unknown."""
        rank = self.spatial_rank()
        if rank is None:
            return None
        self.check(rank > 0, "there must be a spatial axis after the batch and the channels")
        strides, dilations, begin, end = (self._listed(name, rank) for name in list(_NEUTRAL)[:4])
        self.check(min(strides + dilations) > 0, "strides and dilations must be positive")
        taps = self.taps(rank)
        self.check(all(size.max > 0 for size in taps), "the window is empty")
        rows = zip(taps, strides, dilations, map(sym, begin), map(sym, end), strict=True)
        sweeps = self.place([Sweep(*row, UNKNOWN_SIZE) for row in rows], self.ranked(self.data, rank + 2)[2:])
        for axis, sweep in enumerate(sweeps, 2):
            if sweep.count.max < 0:
                self.fail(f"a window of {sweep.extent} does not fit axis {axis} with its pads")
        return sweeps

    def place(self, sweeps: list[Sweep], sizes: Sequence[Dimension]) -> list[Sweep]:
        auto_pad, rounding = getattr(self, "auto_pad", "explicit"), getattr(self, "rounding_type", "floor")
        return [sweep.placed(size, auto_pad, rounding) for sweep, size in zip(sweeps, sizes, strict=True)]

    def explicit_pads(self) -> tuple[Ints, Ints] | None:
        """The pads at the beginning and the end that `auto_pad` comes to, unless they vary with a size."""
        sweeps = self.sweeps()
        if sweeps is None or not all(s.before.is_static and s.after.is_static for s in sweeps):
            return None
        return tuple(int(s.before) for s in sweeps), tuple(int(s.after) for s in sweeps)

    def swept_shape(self, channels: Dimension) -> PartialShape:
        sweeps = self.sweeps()
        if sweeps is None:
            return PartialShape()
        return PartialShape([self.data.partial_shape[0], channels, *(sweep.count for sweep in sweeps)])

    def static_sweeps(self, *arrays: Array | None) -> list[Sweep]:
        """The sweeps for the given inputs, whose shapes are checked."""
        return revalidated(self, arrays).sweeps() or []

    def _listed(self, name: str, rank: int) -> Ints:
        values: Ints = getattr(self, name, ()) or (_NEUTRAL[name],) * rank
        if len(values) != rank:
            self.fail(f"{name} has {len(values)} values for {rank} spatial axes")
        return values
