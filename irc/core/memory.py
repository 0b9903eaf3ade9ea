"""When memory is given back: that of weights soon, and that of small objects seldom."""

import gc
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from irc.core.element_type import Array

_WORTH_RELEASING = 1 << 18
_WORTH_COLLECTING = 1 << 28
_discarded = 0


@contextmanager
def without_collection() -> Iterator[None]:
    """A graph is many small objects that stay alive, so the collector would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def discard(array: Array) -> None:
    """Note that a graph no longer needs `array`. Dead nodes are cycles, which only a collection frees."""
    global _discarded
    if array.nbytes > _WORTH_RELEASING:
        release_pages(array)
        _discarded += array.nbytes
        if _discarded > _WORTH_COLLECTING:
            _discarded = 0
            gc.collect()


def release_pages(array: Array) -> None:
    """If `array` is mapped, let the file's pages stop counting as this process's memory."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    # A writable mapping may hold changes that exist nowhere else.
    if isinstance(owner, mmap.mmap) and memoryview(owner).readonly and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
