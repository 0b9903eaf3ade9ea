"""Where the time of a run goes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from irc.backends.cpu.sizes import SizeCode, product
from irc.backends.cpu.steps import Fallback, Launch, Step
from irc.core.element_type import Array

_SOURCES_SHOWN = 3


@dataclass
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


@dataclass
class Profile:
    """The steps of a run in order. Printing it adds the totals by kernel."""

    steps: dict[Step, Row] = field(default_factory=dict)
    seconds: float = 0.0
    """The time of a whole call that was not profiled."""

    @property
    def rows(self) -> list[Row]:
        return list(self.steps.values())

    def add_native(self, launches: Sequence[Launch], nanoseconds: Array, frame: list[Any]) -> None:
        """Take the times of one run of a segment, and clear them."""
        code = SizeCode()
        formulas = [
            (s.flops, s.positions, s.outputs[0].shape, [product(p.buffer.shape) for p in s.pointers])
            for s in launches
        ]
        values = cast(Any, code.function(code.source(formulas))(frame))
        for launch, taken, sizes in zip(launches, nanoseconds.tolist(), values, strict=True):
            row = self._row(launch, type(launch.kernel).__name__.removesuffix("Kernel"))
            flops, positions, row.shape, counts = sizes
            row.seconds += taken / 1e9
            row.flops += flops
            for pointer, count in zip(launch.pointers, counts, strict=True):
                # No loop reads more of a buffer, such as an embedding table, than it has positions.
                row.bytes += min(count, positions or count) * pointer.buffer.type.dtype.itemsize
        nanoseconds[:] = 0

    def add_fallback(self, step: Fallback, seconds: float) -> None:
        row = self._row(step, "numpy")
        row.seconds, row.fallback = row.seconds + seconds, step.reason

    def _row(self, step: Step, kernel: str) -> Row:
        sources = tuple(dict.fromkeys(name for label in step.labels for name in label.sources))
        return self.steps.setdefault(step, Row(kernel, step.title, sources))

    def __str__(self) -> str:
        counts = Counter(row.kernel for row in self.rows)
        totals: dict[str, float] = defaultdict(float)
        for row in self.rows:
            totals[row.kernel] += row.seconds
        ranked = sorted(totals, key=lambda kernel: -totals[kernel])
        summary = [f"{1e3 * totals[kernel]:9.3f} ms  {counts[kernel]} x {kernel}" for kernel in ranked]
        return "\n".join([*map(str, self.rows), "", *summary, f"{1e3 * self.seconds:9.3f} ms  a whole call"])
