"""The most memory that one call can need, from the declared ranges of the input sizes."""

import math
from collections.abc import Iterable
from typing import Any

from irc.backends.cpu.kernels.tasks import aligned
from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.sizes import Size, limits
from irc.backends.cpu.program.steps import Arguments, Program, Step
from irc.backends.cpu.scheduling.segments import Segment
from irc.core.symint import INT64_MAX


class _Unbounded(Exception):
    pass


def memory_bound(root: Program, threads: int) -> int | None:
    """The arena, the threads' scratch and the arrays alive at once, outputs too; None without a bound."""
    segments = [step for program in root.programs() for step in program.steps if isinstance(step, Segment)]
    try:
        arenas = [sum(aligned(max(map(_bytes, region))) for region in s.layout) for s in segments]
        scratches: list[Any] = [
            launch.kernel.plan(threads, *_largest(launch.arguments)).scratch
            for segment in segments
            for launch in segment.launches
            if launch.positions == 0 and _most(launch.elements)
        ]
        arrays = sum(_peak(program.steps, program.results) for program in root.programs())
    except _Unbounded:
        return None
    return int(max(arenas, default=0) + threads * aligned(max(scratches, default=0)) + arrays)


def _peak(steps: Iterable[Step], results: Iterable[Buffer]) -> int:
    """Walks backwards, so that an array is counted from its last use up to the step that makes it."""
    steps = list(steps)
    own = {buffer: _bytes(buffer) for step in steps for buffer in step.writes}
    alive = {buffer for buffer in results if buffer in own}
    peak = 0
    for step in reversed(steps):
        alive.update(buffer for buffer in (*step.reads, *step.writes) if buffer in own)
        peak = max(peak, sum(own[buffer] for buffer in alive))
        alive.difference_update(step.writes)
    return peak


def _bytes(buffer: Buffer) -> int:
    if not buffer.has_rank:
        raise _Unbounded
    return math.prod(map(_most, buffer.shape)) * buffer.type.dtype.itemsize


def _most(size: Size) -> int:
    if (most := limits(size)[1]) >= INT64_MAX:
        raise _Unbounded
    return int(most)


def _largest(arguments: Arguments) -> tuple[Any, ...]:
    return tuple(_largest(item) if isinstance(item, tuple) else _most(item) for item in arguments)
