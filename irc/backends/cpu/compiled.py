"""The stages in order: optimize, lower, schedule and link; and one call of the result."""

import gc
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from irc.backends.cpu.link import FIRST_ARRAY, Linker, release_pages
from irc.backends.cpu.lowering import lower
from irc.backends.cpu.options import Options
from irc.backends.cpu.prepare import prepared
from irc.backends.cpu.profile import Profile
from irc.backends.cpu.runtime import Context, Routine
from irc.backends.cpu.schedule import Segment, schedule
from irc.backends.cpu.steps import Branch, Program
from irc.backends.cpu.terms import Buffer
from irc.core.element_type import Array
from irc.core.function import Function
from irc.core.terminals import Constant

_WORTH_COLLECTING = 8 << 20


class Compiled:
    def __init__(self, function: Function, options: Options) -> None:
        graph = prepared(function, options.level)
        for weights in _weights(function):
            release_pages(weights)
            break
        self.program, slots = lower(graph, options)
        size = sum(weights.nbytes for weights in _weights(graph))
        del graph
        numbers = itertools.count(slots, 2)
        schedule(self.program, options.target, numbers)
        if size > _WORTH_COLLECTING:
            gc.collect()  # The graph is a cycle, and would keep each folded weight alive beside its packed form.
        self.linker = Linker(options)
        self._routine = Routine(self.program, self.linker)
        self._frame: list[Any] = [None] * next(numbers)
        self._bases = FIRST_ARRAY
        for program in self.program.programs():
            for buffer in (*program.results, *(buffer for step in program.steps for buffer in step.reads)):
                if buffer.constant is not None and buffer.slot is not None:
                    self._frame[buffer.slot : buffer.slot + 2] = buffer.constant, buffer.constant.shape
            self._bases = max(
                [self._bases, *(FIRST_ARRAY + len(s.reads) + len(s.writes) for s in program.steps)]
            )
        self._borrowed = [at for at, is_own in enumerate(_own_results(self.program)) if not is_own]
        self._idle: list[Context] = []

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        try:
            context = self._idle.pop()
        except IndexError:
            context = Context(self._bases)
        results = self._routine.run(self._frame.copy(), context, arrays)
        self._idle.append(context)  # Not after an error, which may have left it half updated.
        for at in self._borrowed:
            results[at] = np.array(results[at], order="C")
        return results

    def profile(self, arrays: Sequence[Array]) -> Profile:
        """Time the second of two runs, so that memory is mapped and tables are filled."""
        context = Context(self._bases)
        for _ in range(2):
            context.profile = profile = Profile()
            self._routine.run(self._frame.copy(), context, arrays)
        return profile


def _weights(function: Function) -> list[Array]:
    nodes = (node for part in function.functions() for node in part.ordered_ops())
    return [node.value for node in nodes if isinstance(node, Constant) and node.value.size > 1024]


def _own_results(program: Program) -> list[bool]:
    """For each result, whether it is a new array that nothing else refers to."""
    fresh: set[Buffer] = set()
    for step in program.steps:
        if isinstance(step, Segment):
            fresh.update(step.outputs)
        elif isinstance(step, Branch):
            columns = zip(step.outputs, *map(_own_results, step.bodies), strict=True)
            fresh.update(buffer for buffer, *own in columns if all(own))
    results = list(program.results)
    return [buffer in fresh and results.index(buffer) == at for at, buffer in enumerate(results)]
