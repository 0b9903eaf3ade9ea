"""Giving back the memory of mapped weights."""

import mmap
from typing import Any

import numpy as np

from irc.core.element_type import Array


def release_pages(array: Array) -> None:
    """If `array` is mapped, let the file's pages stop counting as this process's memory."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    # A writable mapping may hold changes that exist nowhere else.
    if isinstance(owner, mmap.mmap) and memoryview(owner).readonly and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
