"""Stops a run that goes on, or grows, far beyond what was expected of it.

A made-up value, or a wrong rewrite, can keep a Loop from ending or turn into the size of a tensor.
"""

import contextlib
import math

import attrs

from irc import ops
from irc.core.element_type import Array
from irc.core.errors import IrcError
from irc.core.node import Node

_SLACK = 16
_SPARE_STEPS, _SPARE_ELEMENTS = 5000, 1 << 20
_MAX_SIZES = 8


class OverBudget(IrcError):
    """A run was stopped."""


@attrs.define
class Work:
    """What a run has done, or may do."""

    steps: float = 0
    """The nodes run."""
    elements: float = 0
    """Of all their results."""
    largest: float = 0
    """The elements of the largest result."""

    def with_slack(self) -> "Work":
        """A limit for runs that should be like this one."""
        elements = _SLACK * (self.elements + _SPARE_ELEMENTS)
        return Work(_SLACK * self.steps + _SPARE_STEPS, elements, _SLACK * self.largest + _SPARE_ELEMENTS)


@attrs.define
class Meter:
    """Counts a run's work, and raises OverBudget past the `limit`."""

    limit: Work
    done: Work = attrs.Factory(Work)

    def admit(self, node: Node, inputs: list[Array]) -> None:
        if self.done.steps > self.limit.steps or self.done.elements > self.limit.elements:
            raise OverBudget(f"{node!r}: the run was stopped after {self.done.steps} steps")
        if (size := _foreseen_size(node, inputs, self.limit.largest)) > self.limit.largest:
            raise OverBudget(f"{node!r}: the run was stopped before a result of {size} elements")

    def count(self, results: list[Array]) -> None:
        self.done.steps += 1
        for array in results:
            self.done.elements += array.size
            self.done.largest = max(self.done.largest, array.size)


def _foreseen_size(node: Node, inputs: list[Array], limit: float) -> int:
    """The elements of the largest result, where the inputs could make it exceed `limit`; otherwise 0."""
    if node.bodies or not node.is_pure or all(output.partial_shape.is_static for output in node.outputs):
        return 0
    numbers = [
        n for a in inputs if a.size <= _MAX_SIZES and a.dtype.kind in "iuf" for n in a.ravel().tolist()
    ]
    if math.prod(max(abs(float(n)), 1) for n in (*numbers, *(array.size for array in inputs))) <= limit:
        return 0
    with contextlib.suppress(IrcError):  # The kernel will say what is wrong.
        twin = node.shallow_copy()
        twin.inputs = [ops.Constant(array).output() for array in inputs]
        twin.validate_and_infer_types()
        return max(int(output.partial_shape.size.min) for output in twin.outputs)
    return 0
