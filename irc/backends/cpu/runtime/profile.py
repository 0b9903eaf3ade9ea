"""Where the time of a run goes."""

import ctypes
import json
from collections import Counter, defaultdict
from collections.abc import Sequence

from attrs import define

from irc.backends.cpu.runtime.calls import LoadedEntry
from irc.backends.cpu.runtime.image import FIGURES, StepInfo
from irc.backends.cpu.runtime.loading import words
from irc.backends.cpu.runtime.state import State
from irc.core.element_type import Array

_SOURCES_SHOWN = 3


@define
class Row:
    """One step, summed over the times that it ran."""

    kernel: str
    ops: str
    sources: tuple[str, ...]
    fallback: str = ""
    """Why the reference kernel ran, if it did."""
    shape: tuple[int, ...] | None = None
    seconds: float = 0.0
    flops: int = 0
    bytes: int = 0

    def __str__(self) -> str:
        amount, unit = (self.flops, "GFLOPS") if self.flops else (self.bytes, "GB/s")
        rate = "fallback" if self.fallback else f"{amount / max(1e9 * self.seconds, 1):6.1f} {unit:6}"
        what = f"{self.ops} ({self.fallback})" if self.fallback else f"{self.ops} {list(self.shape or ())}"
        sources = ", ".join(self.sources[:_SOURCES_SHOWN]) + ", ..." * (len(self.sources) > _SOURCES_SHOWN)
        return f"{1e3 * self.seconds:9.3f} ms {rate:>13}  {self.kernel:21} {what:48} {sources}".rstrip()


@define
class Profile:
    """The steps of a run in order. Printing it adds the totals by kernel."""

    rows: list[Row]
    seconds: float = 0.0
    """The time of a whole call that was not profiled."""

    def __str__(self) -> str:
        counts = Counter(row.kernel for row in self.rows)
        totals: dict[str, float] = defaultdict(float)
        for row in self.rows:
            totals[row.kernel] += row.seconds
        ranked = sorted(totals, key=lambda kernel: -totals[kernel])
        summary = [f"{1e3 * totals[kernel]:9.3f} ms  {counts[kernel]} x {kernel}" for kernel in ranked]
        return "\n".join([*map(str, self.rows), "", *summary, f"{1e3 * self.seconds:9.3f} ms  a whole call"])


def profiled(entry: LoadedEntry, arrays: Sequence[Array], state: State) -> list[Row]:
    """Time the second of two calls, so that memory is mapped. Each starts from a copy of `state`."""
    steps = [StepInfo(*record) for record in json.loads(bytes(entry.entry.steps))]
    measures = words([0] * sum(FIGURES + step.rank for step in steps))
    context = entry.open_context(ctypes.addressof(measures))
    for _ in range(2):
        measures[:] = [0] * len(measures)
        context.callback_seconds.clear()
        entry.call_in(context, arrays, state.copy())
    rows = []
    for kernel, ops, sources, fallback, place, rank in steps:
        if fallback:
            if place in context.callback_seconds:
                rows.append(
                    Row(kernel, ops, tuple(sources), fallback, seconds=context.callback_seconds[place])
                )
        elif measures[place]:
            _, nanoseconds, flops, moved, *shape = measures[place : place + FIGURES + rank]
            rows.append(Row(kernel, ops, tuple(sources), "", tuple(shape), nanoseconds / 1e9, flops, moved))
    return rows
