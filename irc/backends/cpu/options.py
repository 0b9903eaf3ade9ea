"""What a user chooses about a compilation."""

import os
from dataclasses import dataclass

from irc.backends.cpu.native import Target
from irc.core.errors import IrcError, unknown_name

MAX_THREADS = 1024
_PRECISIONS = ("f32", "bf16")


@dataclass(frozen=True)
class Options:
    target: Target
    threads: int
    precision: str
    winograd: bool
    level: int

    def __post_init__(self) -> None:
        if not isinstance(self.threads, int) or not 1 <= self.threads <= MAX_THREADS:
            raise IrcError(f"threads must be a number in 1..{MAX_THREADS}, not {self.threads!r}")
        if self.precision not in _PRECISIONS:
            raise unknown_name("precision", str(self.precision), _PRECISIONS)


def available_threads() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, MAX_THREADS)
