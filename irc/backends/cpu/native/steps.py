"""A table of steps, which one native call runs.

A step is the words (function, tasks, number of pointers, number of integers), then a (slot, offset) pair for
each pointer, then the integers. A pointer is `bases[slot] + offset` in bytes, so a table is built once for a
shape and only the bases change from call to call.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from irc.backends.cpu.native.memory import address_of
from irc.backends.cpu.native.pool import resident, shared_pool
from irc.backends.cpu.native.scheduler import MAX_ARGUMENTS, Runner
from irc.core.errors import UnsupportedError

MAX_TASKS = (1 << 31) - 1


class Plan(NamedTuple):
    """How a kernel runs at certain sizes."""

    integers: Sequence[int]
    tasks: int
    scratch: int = 0
    """The bytes that each thread needs at `Builder.scratch`."""


class Failure(NamedTuple):
    step: int
    code: int


def encode_step(
    function: int, tasks: int, pointers: Sequence[tuple[int, int]], integers: Sequence[int]
) -> list[int]:
    if len(pointers) + len(integers) > MAX_ARGUMENTS or tasks > MAX_TASKS:
        raise UnsupportedError(f"a kernel may have {MAX_ARGUMENTS} arguments and {MAX_TASKS} tasks at most")
    words = [function, tasks, len(pointers), len(integers)]
    for pointer in pointers:
        words += pointer
    words += integers
    return words


class Table:
    """Encoded steps, bound to their scratch memory: thread t has the bytes from `scratch + t * stride`.

    The code, the scratch and whatever the pointers reach must outlive each run. If `times` is given, every
    run adds each step's nanoseconds to it.
    """

    def __init__(
        self,
        words: Sequence[int] | NDArray[np.int64],
        steps: int,
        threads: int = 1,
        scratch: int = 0,
        stride: int = 0,
        times: NDArray[np.int64] | None = None,
    ) -> None:
        self._words, self._times, self._threads = np.ascontiguousarray(words, np.int64), times, threads
        timed = 0 if times is None else address_of(times)
        self._call = np.array([address_of(self._words), steps, scratch, stride, timed], np.int64)
        self._address, self._runner = address_of(self._call), resident(Runner())

    def run(self, bases: int) -> Failure | None:
        """Run the steps in order until one fails. `bases` is the address of an array of i64."""
        status = self._runner(self._address, shared_pool(self._threads).address, bases)
        return Failure(status >> 32, status & 0xFFFFFFFF) if status else None
