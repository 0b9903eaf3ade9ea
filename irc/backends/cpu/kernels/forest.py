"""Walks decision trees, a walk in each lane. Neighbouring lanes take one tree, which so stays in cache."""

from attrs import frozen

from irc.backends.cpu.codegen import Amount, Builder, Plan, Target, Type, ceil_div, f64, i32
from irc.backends.cpu.kernels.tasks import share, task_count

_REGISTERS = 2
"""Each step waits for three loads in a row, so one vector of walks would leave the core idle."""
_WALK_WORK = 128


@frozen
class Forest:
    """Its pointers are the rows, then the features, thresholds, children and roots, and the leaves."""

    target: Target
    bits: int

    @property
    def _lanes(self) -> int:
        return _REGISTERS * self.target.lanes

    def plan(self, threads: Amount, trees: Amount, rows: Amount, stride: Amount) -> Plan:
        groups = ceil_div(trees * rows, self._lanes)
        tasks = task_count(threads, groups, _WALK_WORK * self._lanes)
        return Plan((tasks, groups, trees * rows, rows, stride), tasks)

    def emit(self, b: Builder) -> None:
        real, lanes = Type("f", self.bits), self._lanes
        data, features, thresholds = b.pointer(real), b.pointer(i32), b.pointer(real)
        children, roots, leaves = (b.pointer(i32) for _ in range(3))
        tasks, groups, walks, rows, stride = b.integers(5)
        for group in b.range(*share(b.task, tasks, groups)):
            first = group * lanes
            exists, row = b.first_lanes(walks - first, lanes), b.iota(i32, lanes) + (first % rows).cast(i32)
            wraps = (row.cast(f64) / rows.cast(f64)).cast(i32)  # Vectors of integers cannot divide.
            starts = (row - wraps * rows.cast(i32)) * stride.cast(i32)
            at = b.variable((roots + first // rows).gather(wraps, exists, -1))
            with b.repeat(lambda: (at.value >= 0).any()):  # noqa: B023
                branch, is_live = at.value, at.value >= 0
                value = data.gather(starts + features.gather(branch, is_live), is_live)
                side = (value <= thresholds.gather(branch, is_live)).select(branch * 2, branch * 2 + 1)
                at.value = children.gather(side, is_live, branch)
            (leaves + first).store(~at.value, exists)
