"""Decides whether rounding explains a difference from a model's results, element by element."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from irc.core.containers import flattened
from irc.core.element_type import Array, ElementType
from irc.core.errors import IrcError
from irc.core.evaluator import Runner
from irc.debug.compare import describe, largest_magnitude, misfit
from irc.debug.shaking import Shaker, is_float, precision

Observed = Sequence[Array | None]
"""What a run gave. None stands for a value that it did not compute."""

_LOOSE_RUNS, _STRICT_RUNS = 2, 12
_LOOSE_MARGIN, _STRICT_MARGIN = 256, 2
_NOISE_MARGINS = np.array([2, 3])
"""For the root of the mean square of the differences, and for the largest."""
_LEAST_SCALE = 0.01
_ILL_CONDITIONED = 1e-3


class _Value:
    """An expected tensor, and how far shaking has moved each of its elements."""

    def __init__(self, array: Array) -> None:
        self.array, self.is_float = array, is_float(array)
        self.loose = self.strict = self.halfway = np.zeros(())
        """`halfway` is `strict` as it was after half of the runs."""
        self.noise = np.zeros(2)
        """The greatest `level` of a shaken run."""

    def level(self, got: Array | None) -> Array:
        """The root of the mean square of the differences, and the largest. NaN where they mean nothing."""
        is_amount = self.is_float or (self.array.dtype.kind in "iu" and self.array.itemsize <= 2)
        if got is None or misfit(got, self.array) or not (is_amount and got.size):
            return np.full(2, np.nan)
        apart = self.distance(got) if self.is_float else np.abs(got.astype(np.float64) - self.array)
        level = np.array([np.sqrt(np.mean(np.square(apart))), apart.max()])
        return np.where(np.isfinite(level), level, np.nan)

    def distance(self, got: Array | None) -> Array:
        """It is infinite between unlike shapes, unequal integers, and a number and a NaN."""
        if got is None or misfit(got, self.array):
            return np.array(np.inf)
        if not self.is_float:
            return np.where(got == self.array, 0, np.inf)
        a, b = got.astype(np.float64), self.array.astype(np.float64)
        apart = np.abs(a - b)
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(apart), np.inf, apart))

    def allowed(self, tolerance: float, by_element: bool, strict: Array) -> Array:
        if not self.is_float:
            return strict
        scale, moved = largest_magnitude(self.array), _STRICT_MARGIN * strict
        if not by_element:
            moved = np.where(moved > _ILL_CONDITIONED * scale, moved, 0)
            return np.asarray(np.maximum(moved, tolerance * max(scale, 1e-6)))
        own = tolerance * np.nan_to_num(np.abs(self.array.astype(np.float64)), posinf=0)
        cancelled = np.minimum(_LOOSE_MARGIN * self.loose, tolerance * max(scale, _LEAST_SCALE))
        least = precision(ElementType.of(self.array.dtype)).least if tolerance else 0
        return np.asarray(np.maximum(np.maximum(own, least), np.maximum(cancelled, moved)))


class Allowance:
    """A model's results on one feed, with the means to find out how well conditioned they are.

    An element may differ by the largest of these:
    - the tolerance, as a share of its own magnitude;
    - where it is what remains of larger terms, a share of those, up to that of the tensor's largest;
    - twice what made-up rounding errors do to it. At a near-tie that is a whole jump, and if they
      change the tensor's shape, anything goes.

    A model that `quantizes` activations has near-ties everywhere, and each that flips makes others flip.
    Which ones do is chance, so a tensor also passes if its differences are at the level of a shaken run's.

    `rerun` runs the model with a runner. It is called only while a difference is unexplained, and a
    bounded number of times in all. Without `by_element`, the tolerance is a share of the tensor's
    largest magnitude.
    """

    def __init__(
        self,
        expected: Sequence[Array],
        labels: Sequence[str],
        rerun: Callable[[Runner], Observed],
        *,
        by_element: bool = True,
        quantizes: bool = False,
    ) -> None:
        self._values, self._labels = [_Value(flattened(array)) for array in expected], labels
        self._by_element, self._quantizes, self._has_failed = by_element, quantizes, False
        self._shaking = self._shake(rerun)
        self.undecided: set[str] = set()
        """The labels of the values that have passed only because they are ill conditioned."""
        self.noisy: set[str] = set()
        """Those that have passed only by the level of their differences."""

    def difference(self, got: Observed, tolerance: float | Sequence[float]) -> str | None:
        """The first difference that rounding does not explain, in words. 0 asks for equal values."""
        tolerances = tolerance if isinstance(tolerance, Sequence) else [tolerance] * len(got)
        for value, label, array, share in zip(self._values, self._labels, got, tolerances, strict=True):
            if array is not None and (fault := self._difference(value, label, flattened(array), share)):
                return f"{label} {fault}"
        return None

    def may_fail(self, tolerance: float) -> bool:
        """Does rounding decide even whether the model runs, as when a near-tie sets a size?"""
        while tolerance and not self._has_failed and next(self._shaking, False):
            pass
        return self._has_failed and bool(tolerance)

    def _difference(self, value: _Value, label: str, got: Array, tolerance: float) -> str | None:
        expected, unlike = value.array, misfit(got, value.array)
        if got.dtype != expected.dtype:
            return unlike
        if not unlike and got.tobytes() == expected.tobytes():
            return None

        def allowed(strict: Array) -> Array:
            return value.allowed(tolerance, self._by_element, strict if tolerance else np.zeros(()))

        with np.errstate(all="ignore"):
            distance = value.distance(got)
            level = value.level(got) if self._quantizes and tolerance else np.nan
            while (wrong := distance > allowed(value.strict)).any() and tolerance:
                if np.all(level <= _NOISE_MARGINS * value.noise):
                    self.noisy.add(label)
                    return None
                if not next(self._shaking, False):
                    break
            # Among many ties, each shaken run moves some elements that the others did not. So may `got`.
            newly_moved = np.count_nonzero(value.strict > allowed(value.halfway)) if tolerance else 0
            if wrong.any() and (unlike or np.count_nonzero(wrong) > newly_moved):
                return unlike or describe(got, expected, wrong)
            scale = max(largest_magnitude(expected), _LEAST_SCALE) if value.is_float else 0
            if (distance > tolerance * scale).any():
                self.undecided.add(label)
        return None

    def _shake(self, rerun: Callable[[Runner], Observed]) -> Iterator[bool]:
        """Take in one more shaken run at each step."""

        def distances(shaker: Shaker) -> Iterator[tuple[_Value, Array]]:
            try:
                shaken = [None if array is None else flattened(array) for array in rerun(shaker)]
            except IrcError:
                self._has_failed |= not shaker.loose
                shaken = [None] * len(self._values)
            for value, got in zip(self._values, shaken, strict=True):
                if self._quantizes:
                    value.noise = np.fmax(value.noise, value.level(got))
                yield value, value.distance(got)

        for number in range(_LOOSE_RUNS * self._by_element):
            for value, distance in distances(Shaker(number, loose=True)):
                value.loose = np.maximum(value.loose, distance)
            yield True
        for number in range(_STRICT_RUNS):
            for value, distance in distances(Shaker(number)):
                value.strict = np.maximum(value.strict, distance)
                if number < _STRICT_RUNS // 2:
                    value.halfway = value.strict
            yield True
