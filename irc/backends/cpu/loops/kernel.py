"""A nest of loops as a kernel, and how it splits into tasks."""

import math
from functools import cached_property

from attrs import frozen

from irc.backends.cpu.codegen import Amount, Builder, Plan, ceil_div, least, most, select
from irc.backends.cpu.loops.arithmetic import Fault
from irc.backends.cpu.loops.code import Instruction
from irc.backends.cpu.loops.emitter import LoopEmitter
from irc.backends.cpu.program.terms import COSTLY, DIVISIONS, Op
from irc.core.element_type import ElementType

TASK_WORK = 24_000
"""The least work for a task of its own, in instructions times elements of a vectorised loop."""
TASKS_PER_THREAD = 4
_UNSPLIT_ELEMENTS = 2048


@frozen(cache_hash=True)
class LoopKernel:
    """Runs the stores in `code` at each position of `extents`, where None is a run-time size.

    Reductions run over the last `rows` axes.
    """

    code: tuple[Instruction, ...]
    extents: tuple[int | None, ...]
    rows: int
    vector_axis: int
    lanes: int
    pointers: tuple[ElementType, ...]
    arguments: int
    is_serial: bool = False

    @cached_property
    def split_axes(self) -> list[int]:
        """The axes that tasks share out. Short, static inner ones keep their constant bounds."""
        kept = len(self.extents) - self.rows
        sizes = [extent or math.inf for extent in self.extents]
        return [a for a in range(kept) if math.prod(sizes[a:]) > _UNSPLIT_ELEMENTS and not self.is_serial]

    @cached_property
    def cost(self) -> int:
        weights = (8 if i.op in COSTLY else i.op not in (Op.COORDINATE, Op.NUMBER) for i in self.code)
        return sum(weights) * (4 if self.lanes == 1 else 1)

    @cached_property
    def faults(self) -> list[Fault]:
        """The ways in which it can fail."""
        checks = any(i.op is Op.CHECKED for i in self.code)
        divides = any(i.op in DIVISIONS and not i.type.is_float for i in self.code)
        return [Fault.INDEX] * checks + [Fault.DIVISION] * divides

    def plan(self, threads: Amount, *sizes: Amount) -> Plan:
        """`sizes` are all the extents, then the Arguments."""
        extents = sizes[: len(self.extents)]
        tasks = least(1, *extents[: len(extents) - self.rows])
        if not self.split_axes:
            return Plan(sizes, tasks)
        worthwhile = least(math.prod(extents) * self.cost // TASK_WORK, TASKS_PER_THREAD * threads)
        wanted = select(threads > 1, most(worthwhile // threads * threads, 1), 1)
        shares: list[Amount] = []
        for axis in self.split_axes:
            unit = self.lanes if axis == self.vector_axis else 1
            chunk = most(ceil_div(extents[axis], wanted * unit), 1) * unit
            count = most(ceil_div(extents[axis], chunk), 1)
            shares += chunk, count
            tasks, wanted = tasks * count, ceil_div(wanted, count)
        return Plan([*sizes, *shares], tasks)

    def emit(self, b: Builder) -> None:
        LoopEmitter(self, b).run()
