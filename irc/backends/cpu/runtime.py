"""Runs a linked program. This is all the Python on the path of a call, so it does little."""

from __future__ import annotations

import array
import ctypes
import itertools
import time
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, cast

import numpy as np

from irc.backends.cpu.link import ARENA, FIRST_ARRAY, Linker
from irc.backends.cpu.loops.arithmetic import FAULTS, Fault
from irc.backends.cpu.native import Failure, Table, address_of, aligned, allocate
from irc.backends.cpu.profile import Profile
from irc.backends.cpu.schedule import Segment
from irc.backends.cpu.steps import Branch, Fallback, HostStep, Program, Repeat, Step
from irc.backends.cpu.terms import Buffer
from irc.core.element_type import Array
from irc.core.errors import IrcError

MAX_CACHED_SHAPES = 32

Frame = list[Any]
"""For each array of a run, the array and then its shape, which stays after the array is dropped."""
Stage = Callable[[Frame, "Context"], None]

_word_at, _DATA = ctypes.c_int64.from_address, object.__basicsize__


def _data_field(array: Array) -> int:
    """The first field of numpy's C structure, which takes a tenth of the time of asking numpy."""
    return _word_at(id(array) + _DATA).value


_PROBE = np.zeros(4)[1:]
_address = _data_field if _data_field(_PROBE) == address_of(_PROBE) else address_of


class Context:
    """The memory of one call at a time. Concurrent calls each take their own."""

    def __init__(self, bases: int, profile: Profile | None = None) -> None:
        self.bases = (ctypes.c_int64 * bases)()
        self.address = ctypes.addressof(self.bases)
        self.arena = self.scratch = allocate(0)
        self.tables: dict[NativeStage, dict[Any, _Ready]] = {}
        self.profile = profile


class _Ready(NamedTuple):
    table: Table
    outputs: list[tuple[int, int, tuple[int, ...], np.dtype[Any]]]
    times: Array | None
    scratch: Array


class NativeStage:
    def __init__(self, segment: Segment, linker: Linker) -> None:
        linked = linker.link(segment)
        self.segment, self.fill, self.threads = segment, linked.fill, linker.options.threads
        self.key: Callable[[Frame], Any] = itemgetter(*linked.slots) if linked.slots else len
        read = {pointer.buffer for launch in segment.launches for pointer in launch.pointers}
        self.inputs = [(at, _slot(b)) for at, b in enumerate(segment.inputs, FIRST_ARRAY) if b in read]

    def __call__(self, frame: Frame, context: Context) -> None:
        try:
            ready = context.tables[self][self.key(frame)]
        except KeyError:
            ready = self._prepare(frame, context)
        if not self.segment.launches:
            return
        table, outputs, times, _ = ready
        bases = context.bases
        for base, slot in self.inputs:
            if not (given := frame[slot]).flags.c_contiguous:
                given = frame[slot] = given.copy()
            bases[base] = _address(given)
        for base, slot, shape, dtype in outputs:
            made = frame[slot] = np.empty(shape, dtype)
            bases[base] = _address(made)
        if failure := table.run(context.address):
            raise self._error(failure)
        if context.profile is not None and times is not None:
            context.profile.add_native(self.segment.launches, times, frame)

    def _prepare(self, frame: Frame, context: Context) -> _Ready:
        try:
            filled = self.fill(frame)
            words = np.frombuffer(array.array("q", filled.words), np.int64)
        except (ZeroDivisionError, OverflowError, IndexError) as error:
            raise IrcError(f"the model's sizes cannot be worked out for these inputs: {error}") from error
        if filled.arena_bytes > len(context.arena):
            context.arena = allocate(0)
            context.arena = allocate(_with_room(filled.arena_bytes))
            context.bases[ARENA] = address_of(context.arena)
        stride = aligned(filled.scratch_bytes)
        if stride * self.threads > len(context.scratch):
            context.tables.clear()  # They would keep the old scratch alive.
            context.scratch = allocate(_with_room(stride * self.threads))
        count = len(self.segment.launches)
        times = None if context.profile is None else np.zeros(count, np.int64)
        table = Table(words, count, self.threads, address_of(context.scratch), stride, times)
        rows = zip(
            itertools.count(FIRST_ARRAY + len(self.segment.inputs)),
            self.segment.outputs,
            filled.output_shapes,
        )
        outputs = [(base, _slot(buffer), shape, buffer.type.dtype) for base, buffer, shape in rows]
        cache = context.tables.setdefault(self, {})
        if len(cache) >= MAX_CACHED_SHAPES:
            del cache[next(iter(cache))]
        ready = cache[self.key(frame)] = _Ready(table, outputs, times, context.scratch)
        return ready

    def _error(self, failure: Failure) -> IrcError:
        labels, fault = self.segment.launches[failure.step].labels, Fault(failure.code)
        suspects = ("Gather", "Scatter") if fault is Fault.INDEX else ("Divide", "Mod", "FloorMod")
        names = [label.text for label in labels if label.op.startswith(suspects)] or [labels[-1].text]
        return IrcError(f"{' or '.join(names)}: {FAULTS[fault]}")


def _with_room(size: int) -> int:
    """Sizes that creep up, as a decoder's do, should not move the arena at every call."""
    return size + size // 4


def _slot(buffer: Buffer) -> int:
    return cast(int, buffer.slot)


def _put(frame: Frame, slots: Sequence[int], arrays: Sequence[Array]) -> None:
    for slot, value in zip(slots, arrays, strict=True):
        frame[slot], frame[slot + 1] = value, value.shape


class Routine:
    """A program or a body, ready to run. It drops each array of its own after the last use."""

    def __init__(self, program: Program, linker: Linker) -> None:
        self.parameters, self.results = (
            list(map(_slot, program.parameters)),
            list(map(_slot, program.results)),
        )
        own = {buffer for step in program.steps for buffer in step.writes}
        last = {
            buffer: step for step in program.steps for buffer in (*step.writes, *step.reads) if buffer in own
        }
        dead: dict[Step, list[int]] = {step: [] for step in program.steps}
        for buffer, step in last.items():
            if buffer not in program.results:
                dead[step].append(_slot(buffer))
        self.stages = [(_stage(step, linker), dead[step]) for step in program.steps]

    def run(self, frame: Frame, context: Context, arguments: Sequence[Array] = ()) -> list[Array]:
        if arguments:
            _put(frame, self.parameters, arguments)
        for stage, dead in self.stages:
            stage(frame, context)
            for slot in dead:
                frame[slot] = None
        return [frame[slot] for slot in self.results]


def _stage(step: Step, linker: Linker) -> Stage:
    if isinstance(step, Segment):
        return NativeStage(step, linker)
    step = cast(HostStep, step)
    inputs, outputs = list(map(_slot, step.inputs)), list(map(_slot, step.outputs))
    if isinstance(step, Branch):
        return _branch(step, inputs[0], outputs, linker)
    if isinstance(step, Repeat):
        return _repeat(step, inputs, outputs, linker)
    return _fallback(cast(Fallback, step), inputs, outputs)


def _fallback(step: Fallback, inputs: Sequence[int], outputs: Sequence[int]) -> Stage:
    def run(frame: Frame, context: Context) -> None:
        start = time.perf_counter()
        _put(frame, outputs, step.run([frame[slot] for slot in inputs]))
        if context.profile is not None:
            context.profile.add_fallback(step, time.perf_counter() - start)

    return run


def _branch(step: Branch, condition: int, outputs: Sequence[int], linker: Linker) -> Stage:
    then, otherwise = (
        choice if isinstance(choice, str) else Routine(choice, linker) for choice in step.choices
    )

    def run(frame: Frame, context: Context) -> None:
        taken = then if _only_element(step, frame[condition]) else otherwise
        if isinstance(taken, str):
            raise IrcError(f"{step.labels[-1].text}: {taken}")
        _put(frame, outputs, taken.run(frame, context))

    return run


def _repeat(step: Repeat, inputs: Sequence[int], outputs: Sequence[int], linker: Linker) -> Stage:
    body, carried, true = Routine(step.body, linker), step.carried, np.array(True)

    def run(frame: Frame, context: Context) -> None:
        trips, proceeds, *state = (frame[slot] for slot in inputs[: 2 + carried])
        scans: list[list[Array]] = [[] for _ in step.empty_scans]
        limit = _only_element(step, trips)
        for index in itertools.count() if limit == -1 else range(limit):
            if not _only_element(step, proceeds):
                break
            proceeds, *results = body.run(frame, context, [np.array(index, np.int64), true, *state])
            state = results[:carried]
            for scan, item in zip(scans, results[carried:], strict=True):
                scan.append(item)
        if any(item.shape != scan[0].shape for scan in scans for item in scan):
            raise IrcError(f"{step.labels[-1].text}: a scan value changes its shape between iterations")
        stacks = [
            np.stack(scan) if scan else empty for scan, empty in zip(scans, step.empty_scans, strict=True)
        ]
        _put(frame, outputs, [*state, *stacks])

    return run


def _only_element(step: Step, value: Array) -> Any:
    if value.size != 1:
        raise IrcError(f"{step.labels[-1].text}: a condition or a count has {value.size} elements, not one")
    return value.item()
