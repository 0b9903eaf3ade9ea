"""Gives back the memory of weights."""

import mmap
from typing import Any

import numpy as np

from irc.core.element_type import Array

_WORTH_RELEASING = 1 << 18


def discard(array: Array) -> int:
    """Let go of the pages of an array that a graph no longer needs. Return its size, or 0 if it is small."""
    if array.nbytes <= _WORTH_RELEASING:
        return 0
    release_pages(array)
    return array.nbytes


def owner_of(array: Array) -> object:
    """What holds the bytes of `array`, and of all its views."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        if (base := owner.base if isinstance(owner, np.ndarray) else owner.obj) is None:
            break
        owner = base
    return owner


def release_pages(array: Array) -> None:
    """If `array` is mapped, let the file's pages stop counting as this process's memory."""
    owner = owner_of(array)
    # A writable mapping may hold changes that exist nowhere else.
    if isinstance(owner, mmap.mmap) and memoryview(owner).readonly and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
