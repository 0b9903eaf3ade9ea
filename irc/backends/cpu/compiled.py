"""The stages in order: optimize, lower, schedule and link; and one call of the result."""

import gc
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from irc.backends.cpu.link import FIRST_ARRAY, Linker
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
from irc.core.memory import release_pages
from irc.core.node import Node
from irc.core.terminals import Constant

_WORTH_COLLECTING = 8 << 20


class UnknownRank(Exception):
    """A value's rank is unknown, and knowing more of the inputs' shapes might tell it."""


class Compiled:
    """A linked program with its code and weights."""

    def __init__(self, function: Function, options: Options, *, needs_ranks: bool = False) -> None:
        program, slots = _scheduled(function, options, needs_ranks)
        self.program, self.linker = program, Linker(options)
        self._routine = Routine(program, self.linker)
        self._frame: list[Any] = [None] * slots
        steps = [step for part in program.programs() for step in part.steps]
        results = [buffer for part in program.programs() for buffer in part.results]
        for buffer in (*results, *(buffer for step in steps for buffer in step.reads)):
            if buffer.constant is not None and buffer.slot is not None:
                self._frame[buffer.slot : buffer.slot + 2] = buffer.constant, buffer.constant.shape
        self._bases = FIRST_ARRAY + max((len(step.reads) + len(step.writes) for step in steps), default=0)
        self._borrowed = [at for at, is_own in enumerate(_own_results(program)) if not is_own]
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


def _scheduled(function: Function, options: Options, needs_ranks: bool) -> tuple[Program, int]:
    """The program, and the size of its frame."""
    graph = prepared(function, options.level)
    is_vague = any(value.rank is None for node in _nodes(graph) if node.outputs for value in node.inputs)
    if needs_ranks and is_vague and not all(parameter.shape.is_static for parameter in graph.parameters):
        raise UnknownRank
    if (largest := max(_weights(function), key=np.size, default=None)) is not None:
        release_pages(largest)  # Folding has touched them.
    program, slots = lower(graph, options)
    size = sum(array.nbytes for array in _weights(graph))
    del graph
    numbers = itertools.count(slots, 2)
    schedule(program, options.target, numbers)
    if size > _WORTH_COLLECTING:
        gc.collect()  # A graph is a cycle, and would keep each folded weight beside its packed form.
    return program, next(numbers)


def _nodes(function: Function) -> Iterator[Node]:
    return (node for part in function.functions() for node in part.ordered_ops())


def _weights(function: Function) -> Iterator[Array]:
    return (node.value for node in _nodes(function) if isinstance(node, Constant))


def _own_results(program: Program) -> list[bool]:
    """For each result, whether it is a new array that nothing else refers to."""
    fresh: set[Buffer] = set()
    for step in program.steps:
        if isinstance(step, Segment):
            fresh.update(step.outputs)
        elif isinstance(step, Branch):
            columns = zip(step.outputs, *map(_own_results, step.bodies), strict=True)
            fresh.update(buffer for buffer, *own in columns if all(own))
    first = {buffer: at for at, buffer in reversed(list(enumerate(program.results)))}
    return [buffer in fresh and first[buffer] == at for at, buffer in enumerate(program.results)]
