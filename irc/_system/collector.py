"""Keeps Python's collector of cycles from walking a graph again and again while it is being built."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENT = 200_001
"""New objects between two collections. Python's own 700 cost a tenth of a compilation."""
_usual = 0


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Of blocks that overlap, in any threads, the first raises the threshold and puts it back."""
    global _usual
    if not 0 < (threshold := gc.get_threshold()[0]) < _PATIENT:
        yield
        return
    try:
        _usual = threshold
        gc.set_threshold(_PATIENT)
        yield
    finally:
        _restore()


def _restore() -> None:
    """A threshold that the application has set meanwhile stays."""
    if _usual and gc.get_threshold()[0] == _PATIENT:
        gc.set_threshold(_usual)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_restore)  # The thread that would end the block is gone.
