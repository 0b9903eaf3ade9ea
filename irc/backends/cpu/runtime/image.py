"""A compiled model as data. It holds no address, so it can be written to a file as it is."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from irc.backends.cpu.target import Target
from irc.backends.executable import Interface

FIGURES = 4
"""A launch's row of measures has its runs, nanoseconds, flops and bytes, and then its shape."""


class Code(NamedTuple):
    """Machine code that runs at the start of any page."""

    text: memoryview
    exports: Mapping[str, int]
    imports: Mapping[str, int]
    """For each function of the system, where its address goes."""


class StepInfo(NamedTuple):
    """What a profile says of a step."""

    kernel: str
    ops: str
    sources: Sequence[str]
    fallback: str
    place: int
    """The start of its row of measures or, for a fallback, the number of its callback."""
    rank: int


class Entry(NamedTuple):
    """One variant of a model, for one target."""

    target: Target
    takes: Sequence[int]
    """The positions of the inputs that it reads. For any other it has the default built in."""
    table: memoryview
    code: Code
    kernels: Sequence[int]
    """Offsets in the code."""
    weights: Sequence[str]
    callbacks: Sequence[Any]
    """For each, a Function of one node, or the pickle of that."""
    steps: memoryview
    """A list of `StepInfo` as JSON, which only a profile reads."""


class Image(NamedTuple):
    interface: Interface
    machines: Mapping[Target, Code]
    """By the baseline of the entries' targets."""
    entries: Sequence[Entry]
    """A call goes to the first one for the chosen target that takes its feed."""
    weights: dict[str, memoryview]
    slowness: str = ""
    """The warning about numpy kernels, so that a program from the cache gives it too."""
