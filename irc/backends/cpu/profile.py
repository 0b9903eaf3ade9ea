"""Where the time of a run goes."""

from collections import Counter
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
        per_second = 1e-9 / max(self.seconds, 1e-9)
        rate = (
            f"{self.flops * per_second:6.1f} GFLOPS" if self.flops else f"{self.bytes * per_second:6.1f} GB/s"
        )
        sources = ", ".join(self.sources[:_SOURCES_SHOWN]) + ", ..." * (len(self.sources) > _SOURCES_SHOWN)
        what = f"{self.ops} {'' if self.shape is None else list(self.shape)}"
        note = f"  (fallback: {self.fallback})" if self.fallback else ""
        return f"{1e3 * self.seconds:9.3f} ms {'' if self.fallback else rate:13}  {self.kernel:12} {what:48} {sources}{note}"


@dataclass
class Profile:
    """The steps of a run in order. Printing it adds the totals by kernel."""

    steps: dict[Step, Row] = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def rows(self) -> list[Row]:
        return list(self.steps.values())

    def add_native(self, launches: Sequence[Launch], nanoseconds: Array, frame: list[Any]) -> None:
        code = SizeCode()
        facts = [
            (s.flops, s.positions, [product(p.buffer.shape) for p in s.pointers], s.outputs[0].shape)
            for s in launches
        ]
        values = cast(Any, code.function(code.source(facts))(frame))
        for launch, taken, (flops, positions, counts, shape) in zip(
            launches, nanoseconds.tolist(), values, strict=True
        ):
            row = self._row(launch, type(launch.kernel).__name__.removesuffix("Kernel"))
            # No loop reads more of a buffer, such as an embedding table, than it has positions.
            moved = sum(
                min(count, positions or count) * p.buffer.type.dtype.itemsize
                for count, p in zip(counts, launch.pointers, strict=True)
            )
            row.seconds, row.flops, row.bytes, row.shape = (
                row.seconds + taken / 1e9,
                row.flops + flops,
                row.bytes + moved,
                shape,
            )
        nanoseconds[:] = 0

    def add_fallback(self, step: Fallback, seconds: float) -> None:
        row = self._row(step, "numpy")
        row.seconds, row.fallback = row.seconds + seconds, step.reason

    def _row(self, step: Step, kernel: str) -> Row:
        sources = tuple(dict.fromkeys(name for label in step.labels for name in label.sources))
        return self.steps.setdefault(step, Row(kernel, step.title, sources))

    def __str__(self) -> str:
        counts, totals = (
            Counter(row.kernel for row in self.rows),
            dict.fromkeys((r.kernel for r in self.rows), 0.0),
        )
        for row in self.rows:
            totals[row.kernel] += row.seconds
        ranked = sorted(totals, key=lambda kernel: -totals[kernel])
        summary = [f"{1e3 * totals[kernel]:9.3f} ms  {counts[kernel]} x {kernel}" for kernel in ranked]
        return "\n".join([*map(str, self.rows), "", *summary, f"{1e3 * self.seconds:9.3f} ms  a whole call"])
