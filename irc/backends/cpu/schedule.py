"""Groups native steps into segments, each of which is one native call, between the steps that Python runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from irc.backends.cpu.memory import Layout, plan_memory
from irc.backends.cpu.native import Target
from irc.backends.cpu.producers import fuse_epilogues
from irc.backends.cpu.steps import Check, HostStep, Launch, NativeStep, Program, ShapeCheck, Step
from irc.backends.cpu.terms import Buffer


@dataclass(eq=False)
class Segment(Step):
    """All its checks come before any of its launches."""

    checks: list[Check] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    inputs: list[Buffer] = field(default_factory=list)
    """The arrays that it is given."""
    outputs: list[Buffer] = field(default_factory=list)
    """The arrays that it makes."""
    layout: Layout = field(default_factory=list)

    @property
    def reads(self) -> Sequence[Buffer]:
        return self.inputs

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.outputs


def schedule(root: Program, target: Target, slots: Iterator[int]) -> None:
    """Replace the steps of a program and its bodies by Segments and HostSteps."""
    for program in list(root.programs()):
        program.steps = _needed(program)
        fuse_epilogues(program)
        groups = list(_groups(program.steps))
        program.steps = [
            group if isinstance(group, HostStep) else _segment(group, target) for group in groups
        ]
        _connect([step for step in program.steps if isinstance(step, Segment)], slots)


def _needed(program: Program) -> list[Step]:
    live, kept = set(program.results), []
    for step in reversed(program.steps):
        if not isinstance(step, NativeStep) or not live.isdisjoint(step.writes):
            live.update(step.reads)
            kept.append(step)
    return kept[::-1]


def _groups(steps: Iterable[Step]) -> Iterator[HostStep | list[Step]]:
    """Native steps wait until Python needs one of their results, so that segments are few."""
    waiting: list[Step] = []
    written: set[Buffer] = set()
    for step in steps:
        if not isinstance(step, HostStep):
            waiting.append(step)
            written.update(step.writes)
            continue
        # A body's code relies on the checks before it, like any other.
        if waiting and (step.bodies or not written.isdisjoint(step.reads)):
            yield waiting
            waiting, written = [], set()
        yield step
    if waiting:
        yield waiting


def _segment(steps: Sequence[Step], target: Target) -> Segment:
    return Segment(
        [step for step in steps if isinstance(step, Check)],
        [launch for step in steps if isinstance(step, NativeStep) for launch in step.launches(target)],
        [step.buffer for step in steps if isinstance(step, ShapeCheck)],
    )


def _connect(segments: Sequence[Segment], slots: Iterator[int]) -> None:
    """Make arrays of the buffers that outlive a segment, and put the others in the arena."""
    first: dict[Buffer, Segment] = {}
    used = [dict.fromkeys(p.buffer for launch in s.launches for p in launch.pointers) for s in segments]
    for segment, buffers in zip(segments, used, strict=True):
        for buffer in buffers:
            is_shared = first.setdefault(buffer, segment) is not segment
            if is_shared and buffer.slot is None and buffer.constant is None:
                buffer.slot = next(slots)
    for segment, buffers in zip(segments, used, strict=True):
        written = {
            buffer for launch in segment.launches for buffer in launch.writes if first[buffer] is segment
        }
        arrays = [buffer for buffer in buffers if buffer.slot is not None and buffer.constant is None]
        segment.outputs = [buffer for buffer in arrays if buffer in written]
        segment.inputs = list(dict.fromkeys([*segment.inputs, *(b for b in arrays if b not in written)]))
        segment.layout = plan_memory(segment.launches)
