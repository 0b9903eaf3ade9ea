"""A program as text, before or after it is scheduled."""

import textwrap
from collections.abc import Iterable, Iterator

from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.steps import (
    Branch,
    Check,
    Fallback,
    Invoke,
    Producer,
    Program,
    ReadSizes,
    ReadState,
    Repeat,
    Step,
    WriteState,
)
from irc.backends.cpu.scheduling.launches import Launch
from irc.backends.cpu.scheduling.segments import Segment

_SIGNS = {"equal": "==", "at_most": "<=", "stretches": "is 1 or"}


def listing(program: Program) -> str:
    """Buffers are c for a constant, a for an array and t for a temporary. `a3_1` is a size of a3."""
    return _Lister().program(program)


class _Lister:
    def __init__(self) -> None:
        self._numbers: dict[Buffer, int] = {}

    def program(self, program: Program) -> str:
        lines = [line for step in program.steps for line in self._step(step)]
        body = textwrap.indent("\n".join([*lines, f"return {self._names(program.results)}"]), "  ")
        return f"program({self._typed(program.parameters)}):\n{body}"

    def _step(self, step: Step) -> Iterator[str]:
        if isinstance(step, Segment):
            regions = (f"region: {self._names(region)}" for region in step.layout)
            inner = (line for part in (*step.checks, *step.launches) for line in self._step(part))
            yield "segment:"
            yield from (f"  {line}" for line in (*regions, *inner))
        elif isinstance(step, Check):
            yield f"check {step.a} {_SIGNS[step.relation]} {step.b}"
        else:
            kind, results = _kind(step), f"{self._typed(step.writes)} = " * bool(step.writes)
            yield f"{results}{kind}({self._names(step.reads)})  # {step.title}{_note(step)}"
            yield from (textwrap.indent(self.program(body), "  ") for body in step.bodies)

    def _name(self, buffer: Buffer) -> str:
        if buffer.number is not None:
            return f"a{buffer.number}"
        return (
            f"{'t' if buffer.constant is None else 'c'}{self._numbers.setdefault(buffer, len(self._numbers))}"
        )

    def _names(self, buffers: Iterable[Buffer]) -> str:
        return ", ".join(map(self._name, buffers))

    def _typed(self, buffers: Iterable[Buffer]) -> str:
        return ", ".join(
            f"{self._name(b)}: {b.type}{list(b.shape) if b.has_rank else '[...]'}" for b in buffers
        )


def _kind(step: Step) -> str:
    if isinstance(step, Launch):
        return step.kernel_name
    return type(step.operation if isinstance(step, Invoke | Producer) else step).__name__


def _note(step: Step) -> str:
    match step:
        case Fallback():
            return f": {step.reason}"
        case Branch():
            return f" on {step.condition}"
        case Repeat():
            return f" for a{step.counter}_0 below {step.trips}, if {step.starts}, while {step.proceeds}"
        case ReadSizes():
            return f" as a{step.source}"
        case ReadState() | WriteState():
            return f" of {step.variable!r}"
    return ""
