"""Groups launches into segments: runs within which every size is known, so that one arena serves."""

from collections.abc import Iterable, Iterator, Sequence

from attrs import Factory, define, evolve

from irc.backends.cpu.options import Options
from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.steps import (
    ArrayStep,
    Branch,
    Check,
    Fallback,
    KernelStep,
    Program,
    ReadState,
    Repeat,
    Step,
    WriteState,
)
from irc.backends.cpu.scheduling.epilogues import with_epilogues
from irc.backends.cpu.scheduling.folding import with_folded_scales
from irc.backends.cpu.scheduling.launches import Launch
from irc.backends.cpu.scheduling.memory import Layout, plan_memory
from irc.backends.cpu.scheduling.selection import Selector
from irc.backends.cpu.target import Target


@define(eq=False, repr=False)
class Segment(Step):
    """All its checks come before any of its launches."""

    checks: list[Check]
    launches: list[Launch]
    inputs: list[Buffer] = Factory(list)
    """The arrays that it is given."""
    outputs: list[Buffer] = Factory(list)
    """The arrays that it makes."""
    layout: Layout = Factory(list)

    @property
    def reads(self) -> Sequence[Buffer]:
        return self.inputs

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.outputs


def schedule(program: Program, target: Target, options: Options) -> Program:
    """The same program, of Segments and ArraySteps."""
    selector, steps = Selector(target, options), list[Step]()
    needed = with_folded_scales(_needed(program)) if options.level >= 2 else _needed(program)
    for group in _groups(with_epilogues(needed, program.results)):
        if isinstance(group, Repeat):
            steps.append(evolve(group, body=schedule(group.body, target, options)))
        elif isinstance(group, Branch):
            choices = [c if isinstance(c, str) else schedule(c, target, options) for c in group.choices]
            steps.append(evolve(group, choices=choices))
        elif isinstance(group, ArrayStep):
            steps.append(group)
        else:
            launches = [selector.launch(step) for step in group if isinstance(step, KernelStep)]
            steps.append(Segment([step for step in group if isinstance(step, Check)], launches))
    _connect([step for step in steps if isinstance(step, Segment)])
    return evolve(program, steps=steps)


def _needed(program: Program) -> list[Step]:
    live, kept = set(program.results), []
    for step in reversed(program.steps):
        if not isinstance(step, KernelStep) or not live.isdisjoint(step.writes):
            live.update(step.reads)
            kept.append(step)
    return kept[::-1]


def _groups(steps: Iterable[Step]) -> Iterator[ArrayStep | list[Step]]:
    """Kernels and writes to the state wait until an array step needs them, so that segments are few."""
    waiting: list[Step] = []
    written: set[Buffer] = set()
    assignments: list[WriteState] = []
    for step in steps:
        if isinstance(step, WriteState):
            assignments.append(step)
        elif not isinstance(step, ArrayStep):
            waiting.append(step)
            written.update(step.writes)
        else:
            if isinstance(step, ReadState):
                sees_state = any(earlier.variable == step.variable for earlier in assignments)
            else:
                sees_state = bool(assignments) and isinstance(step, Fallback)
            # A body's code relies on the checks before it, like any other.
            if sees_state or isinstance(step, Branch | Repeat) or not written.isdisjoint(step.reads):
                yield from filter(None, [waiting, *assignments])
                waiting, written, assignments = [], set(), []
            yield step
    yield from filter(None, [waiting, *assignments])


def _connect(segments: Sequence[Segment]) -> None:
    """Make arrays of the buffers that outlive a segment, and put the others in the arena."""
    first: dict[Buffer, Segment] = {}
    arrays: set[Buffer] = set()
    used = [dict.fromkeys(a.buffer for launch in s.launches for a in launch.addresses) for s in segments]
    for segment, buffers in zip(segments, used, strict=True):
        for buffer in buffers:
            is_shared = first.setdefault(buffer, segment) is not segment
            if buffer.constant is None and (is_shared or buffer.number is not None):
                arrays.add(buffer)
    for segment, buffers in zip(segments, used, strict=True):
        written = (buffer for launch in segment.launches for buffer in launch.writes)
        made = {buffer for buffer in written if first[buffer] is segment and not buffer.origin}
        segment.outputs = [buffer for buffer in buffers if buffer in arrays and buffer in made]
        segment.inputs = [buffer for buffer in buffers if buffer in arrays and buffer not in made]
        segment.layout = plan_memory(segment.launches, arrays)
