"""Makes a fork wait for work that holds locks, such as LLVM's or an import's, which a child would inherit."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_gate = threading.Lock()
_inside: dict[int, threading.Lock] = {}
"""For each thread that holds off forks, a lock that it holds meanwhile."""


@contextmanager
def holding_off_forks() -> Iterator[None]:
    if (me := threading.get_ident()) in _inside:
        yield
        return
    with (own := threading.Lock()):
        try:
            with _gate:
                _inside[me] = own
            yield
        finally:
            _inside.pop(me, None)


def _close() -> None:
    _gate.acquire()
    for thread, lock in list(_inside.items()):
        if thread != threading.get_ident():
            with lock:
                pass


if sys.platform != "win32":
    os.register_at_fork(before=_close, after_in_parent=_gate.release, after_in_child=_gate.release)
