"""A program as text, before or after it is scheduled."""

import textwrap
from collections.abc import Iterable, Iterator

from irc.backends.cpu.schedule import Segment
from irc.backends.cpu.steps import Check, Fallback, HostStep, Launch, Program, Step
from irc.backends.cpu.terms import Buffer

_SIGNS = {"equal": "==", "at_most": "<=", "stretches": "is 1 or"}


def listing(program: Program) -> str:
    """Buffers are c for a constant, a for a numpy array and t for a temporary. `a3_1` is a size of a3."""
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
            yield "native:"
            yield from (f"  {line}" for line in (*regions, *inner))
        elif isinstance(step, Check):
            yield f"check {step.a} {_SIGNS[step.relation]} {step.b}"
        else:
            kind = type(step.kernel if isinstance(step, Launch) else step).__name__
            note = f": {step.reason}" if isinstance(step, Fallback) else ""
            yield f"{self._typed(step.writes)} = {kind}({self._names(step.reads)})  # {step.title}{note}"
            for body in step.bodies if isinstance(step, HostStep) else ():
                yield textwrap.indent(self.program(body), "  ")

    def _name(self, buffer: Buffer) -> str:
        if buffer.slot is not None:
            return f"a{buffer.slot // 2}"
        return (
            f"{'t' if buffer.constant is None else 'c'}{self._numbers.setdefault(buffer, len(self._numbers))}"
        )

    def _names(self, buffers: Iterable[Buffer]) -> str:
        return ", ".join(map(self._name, buffers))

    def _typed(self, buffers: Iterable[Buffer]) -> str:
        return ", ".join(
            f"{self._name(b)}: {b.type}{list(b.shape) if b.has_rank else '[...]'}" for b in buffers
        )
