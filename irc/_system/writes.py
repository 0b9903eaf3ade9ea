"""Whether privately mapped parts of files have been written to. Only Linux tells."""

import mmap
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

_PRESENT, _SWAPPED = 4, 2
"""Two of the three highest bits of an entry of /proc/self/pagemap.

The third marks a file's page, until a write.
"""


class FilePages:
    """Ranges of memory whose pages were all still their files' when they were added."""

    def __init__(self) -> None:
        self._ranges: list[tuple[int, int]] = []

    def add(self, address: int, size: int) -> bool:
        """False if the range is not of that kind."""
        if not any(start <= address and address + size <= end for start, end in self._private_files):
            return False
        pages = address // mmap.PAGESIZE, -(-(address + size) // mmap.PAGESIZE)
        if not _are_unwritten([pages]):
            return False
        touching = [other for other in self._ranges if other[0] <= pages[1] and pages[0] <= other[1]]
        firsts, ends = zip(pages, *touching, strict=True)
        self._ranges = [other for other in self._ranges if other not in touching] + [(min(firsts), max(ends))]
        return True

    def are_unwritten(self) -> bool:
        return not self._ranges or _are_unwritten(self._ranges)

    @cached_property
    def _private_files(self) -> list[tuple[int, int]]:
        with suppress(OSError):
            rows = map(bytes.split, Path("/proc/self/maps").read_bytes().splitlines())
            spans = [row[0].split(b"-") for row in rows if row[1].endswith(b"p") and row[4] != b"0"]
            return [(int(start, 16), int(end, 16)) for start, end in spans]
        return []


def _are_unwritten(ranges: list[tuple[int, int]]) -> bool:
    with suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as table:
        for first, end in ranges:
            table.seek(8 * first)
            flags = np.frombuffer(table.read(8 * (end - first)), np.uint64) >> 61
            if len(flags) < end - first or ((flags == _PRESENT) | (flags & _SWAPPED != 0)).any():
                return False
        return True
    return False
