"""Keeps Python's collector of cycles from walking a graph again and again while it is being built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENT_THRESHOLD = 200_000
"""New objects between two collections. Python's own 700 cost a tenth of a compilation."""


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Of blocks that overlap, in any threads, the first sets the threshold and puts it back."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _PATIENT_THRESHOLD:
        yield
        return
    try:
        gc.set_threshold(_PATIENT_THRESHOLD)
        yield
    finally:
        gc.set_threshold(*usual)
