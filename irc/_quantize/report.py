"""What `quantize` returns."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from irc._quantize.calibration import stored_bytes
from irc._quantize.plan import Layer, Plan
from irc._quantize.plot import Row, write_plot
from irc._quantize.search import Judge
from irc.core.errors import IrcError
from irc.core.function import Function

_LONGEST_NAME, _MOST_BLAMED = 60, 3


class Choice(NamedTuple):
    """What became of one layer. `range` is (low, high, whether that is proven or else observed)."""

    name: str
    choice: str
    range: tuple[float, float, bool] | None


class Quantized:
    """`function` is the smaller model. `error` is its relative error, or None without feeds to measure on.

    `sizes` are the bytes of the weights before and after, and `str` gives the report.
    """

    def __init__(
        self, plan: Plan, judge: Judge, function: Function, narrowed: Collection[Layer], error: float | None
    ) -> None:
        self._plan, self._judge, self._narrowed = plan, judge, set(narrowed)
        self.function, self.error = function, error
        self.sizes = judge.size, stored_bytes(function)
        self.layers = [
            Choice(layer.name, layer.choice if layer in self._narrowed else "kept wide", layer.range)
            for layer in plan.layers
        ]

    def __str__(self) -> str:
        width = min(max([len(layer.name) for layer in self.layers], default=0), _LONGEST_NAME)
        lines = [f"{name:{width}}  {choice:26}  {ends or ''}".rstrip() for name, choice, ends in self.layers]
        before, after = (size / 2**20 for size in self.sizes)
        lines += [*self._plan.notes, f"weights: {before:.1f} -> {after:.1f} MiB"]
        if self.error is None:
            return "\n".join([*lines, "error: not measured, for lack of calibration feeds"])
        use = "did not use" if self._judge.is_fair else "used"
        lines.append(
            f"error: {100 * self.error:.3g}% on {len(self._judge.unseen)} feeds that calibration {use}"
        )
        return "\n".join(lines)

    def explain_error(self) -> str:
        """Which layers the error comes from."""
        errors = self._errors()
        worst = sorted(self._narrowed & errors.keys(), key=lambda layer: (-errors[layer], layer.name))
        blamed = ", ".join(f"{layer.name} ({100 * errors[layer]:.2g}%)" for layer in worst[:_MOST_BLAMED])
        return (
            f"the error is {100 * (self.error or 0):.3g}%; the layers that give the most alone are {blamed}. "
            "A greatest error keeps such layers wide"
        )

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw each layer's own error and its range, as an SVG file."""
        errors, layers = self._errors(), zip(self._plan.layers, self.layers, strict=True)
        write_plot(
            Path(path), [Row(*choice, errors.get(layer), layer in self._narrowed) for layer, choice in layers]
        )

    def _errors(self) -> dict[Layer, float]:
        if self.error is None:
            raise IrcError("the layers' errors are measured on calibration feeds, and none were given")
        return self._judge.sensitivities(self._plan)
