"""The ranges of functions of one number."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from irc.core.element_type import Array
from irc.core.spans.span import Span

APPROXIMATION = 2.0**-18
"""How far a runtime's elementary functions may be off: as a share of the result, and near 0 outright."""
_FAR = 1e100


class Curve(NamedTuple):
    """A function on `domain` that is monotonic between its `turns`."""

    domain: tuple[float, float] = (-math.inf, math.inf)
    turns: tuple[float, ...] = ()
    error: float = APPROXIMATION
    nan_at_infinity: bool = False

    def span(self, function: Callable[[Array], Array], x: Span) -> Span:
        first, last = self.domain
        low, high = x.clamped(first, last).ends
        points = [low, high, *(np.clip(turn, low, high) for turn in self.turns)]
        values = [self._at(function, point) for point in points]
        leaves_domain = x.least < first or x.greatest > last or (self.nan_at_infinity and not x.is_finite)
        found = Span(reduce(np.minimum, values), reduce(np.maximum, values), x.may_be_nan or leaves_domain)
        return found.loosened(self.error, self.error) if self.error else found

    @staticmethod
    def _at(function: Callable[[Array], Array], points: Array) -> Array:
        """Where a formula has no value at an infinity, its limit."""
        values = np.asarray(function(points), np.float64)
        if np.isnan(values).any():
            return np.where(np.isnan(values), function(np.clip(points, -_FAR, _FAR)), values)
        return values


EXACT = Curve(error=0.0)
