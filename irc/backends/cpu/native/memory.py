"""Aligned memory, on huge pages where the system grants them."""

import mmap
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

CACHE_LINE = 64
HUGE_PAGE = 2 << 20

Bytes = NDArray[np.uint8]


def aligned(size: int) -> int:
    """`size` rounded up to whole cache lines."""
    return -(-size // CACHE_LINE) * CACHE_LINE


def address_of(array: NDArray[np.generic]) -> int:
    return int(array.__array_interface__["data"][0])


def allocate(size: int) -> Bytes:
    """Zeroed bytes that start on a cache line. A large block takes memory only where it is touched."""
    if size < HUGE_PAGE // 2:
        block = np.zeros(size + CACHE_LINE, np.uint8)
        return block[-address_of(block) % CACHE_LINE :][:size]
    try:
        pages = mmap.mmap(-1, size + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    block = np.frombuffer(pages, np.uint8)
    return block[-address_of(block) % HUGE_PAGE :][:size]


class Arena:
    """Hands out zeroed, aligned bytes one after another, so that weights lie in the order of their use."""

    _FIRST_BLOCK, _LARGEST_BLOCK = 1 << 16, 1 << 28

    def __init__(self) -> None:
        self.size = 0
        self._blocks: list[Bytes] = []
        self._free = allocate(0)

    def take(self, size: int) -> Bytes:
        """The bytes stay valid for as long as they or the arena live."""
        room = aligned(size)
        if room > len(self._free):
            self._free = allocate(max(room, self._FIRST_BLOCK, min(8 * self.size, self._LARGEST_BLOCK)))
            self._blocks.append(self._free)
        taken, self._free = self._free[:size], self._free[room:]
        self.size += room
        return taken
