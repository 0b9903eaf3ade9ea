"""Measures how far a narrowed model is from the original, and chooses the layers that stay wide."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from irc._quantize.calibration import Feeds, native, stored_bytes
from irc._quantize.plan import SWITCHES, Layer, Plan
from irc._system.terminal import progress
from irc.core.element_type import Array, ElementType
from irc.core.errors import IrcError
from irc.core.function import Function

_FEEDS_FOR_EACH_LAYER = 2
_FEEDS_TO_MEASURE = 16


def relative_error(got: Iterable[Sequence[Array]], expected: Iterable[Sequence[Array]]) -> float:
    """For the worst output: the root mean square of the differences on all feeds, over that of the values.

    Integers count by the share of them that differ, and an output of another shape as all wrong.
    """
    totals = np.sum([list(map(_squares, *pair)) for pair in zip(got, expected, strict=True)], axis=0)
    errors = [
        (wrong / size) ** power if size else math.inf if wrong else 0.0
        for wrong, size, power in _rows(totals)
    ]
    return float(max(errors, default=0.0))


def _rows(totals: Array) -> Iterable[tuple[float, float, float]]:
    return [(wrong, size, 0.5 if floats else 1.0) for wrong, size, floats in totals]


def _squares(got: Array, expected: Array) -> tuple[float, float, bool]:
    if not ElementType.of(expected.dtype).is_float:
        is_comparable = got.shape == expected.shape and expected.dtype != object
        size = float(max(got.size, expected.size) * (expected.dtype != object))
        return float((got != expected).sum() if is_comparable else size), size, False
    exact, values = expected.astype(np.float64), got.astype(np.float64)
    finite = np.isfinite(exact)
    size = float(np.square(exact[finite]).sum())
    if got.shape != expected.shape:
        return size or 1.0, size or 1.0, True
    wrong = float(np.square(values[finite] - exact[finite]).sum())
    return math.inf if math.isnan(wrong) else wrong, size, True


class Judge:
    """Errors are measured on the feeds `unseen`. Without a greatest error, calibration uses them too."""

    def __init__(self, original: Function, feeds: Feeds, unseen: Feeds) -> None:
        self.is_fair = unseen is not feeds
        self.size, self._feeds = stored_bytes(original), feeds.first(_FEEDS_FOR_EACH_LAYER)
        self.unseen = unseen if self.is_fair else unseen.first(_FEEDS_TO_MEASURE)
        self._sensitivities: dict[Layer, float] | None = None
        self._expected = (
            [list(outputs) for outputs in self.unseen.run(native(original), "running")] if feeds else []
        )

    def error(self, function: Function) -> float | None:
        if not self.unseen:
            return None
        return relative_error(map(list, self.unseen.run(native(function), "measuring")), self._expected)

    def sensitivities(self, plan: Plan) -> dict[Layer, float]:
        """The error in the outputs when a layer alone is narrowed."""
        if self._sensitivities is None:
            run, count = native(plan.switched()), len(plan.layers)

            def outputs(index: int) -> list[list[Array]]:
                return [
                    list(found) for found in self._feeds.run(run, "", {SWITCHES: np.arange(count) == index})
                ]

            expected, self._sensitivities = outputs(-1), {}
            with progress("trying each layer", count) as advance:
                for index, layer in enumerate(plan.layers):
                    if layer.node.function is plan.function:
                        self._sensitivities[layer] = relative_error(outputs(index), expected)
                    advance(layer.name)
        return self._sensitivities

    def best(self, plan: Plan, max_error: float | None) -> tuple[Function, list[Layer], float | None]:
        """The smallest model found within the error, its narrowed layers, and its error."""

        def trial(layers: list[Layer]) -> tuple[Function, list[Layer], float | None]:
            function = plan.narrowed(layers)
            return function, layers, self.error(function)

        found = trial(plan.layers)
        if max_error is None or (found[2] or 0) <= max_error:
            return found
        errors, typical = self.sensitivities(plan), float(np.median([layer.weights for layer in plan.layers]))
        ranked = sorted(
            plan.layers, key=lambda layer: errors.get(layer, math.inf) ** 2 / (layer.weights + typical + 1)
        )
        passing, failing, least, best = 0, len(ranked), found[2], None
        while failing - passing > 1:
            middle = (passing + failing) // 2
            found = trial(ranked[:middle])
            if (found[2] or 0) <= max_error:
                passing, best = middle, found
            else:
                failing, least = middle, found[2]
        if best is None:
            wanted, reached = (f"{100 * (error or 0):.3g}%" for error in (max_error, least))
            raise IrcError(
                f"an error of {wanted} cannot be met: with just one layer narrowed it is {reached}"
            )
        return best
