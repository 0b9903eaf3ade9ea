"""Python threads that spend their lives inside generated code, where they never need the GIL."""

import atexit
import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np

from irc.backends.cpu.native.builder import Kernel
from irc.backends.cpu.native.jit import Code, compile_kernel
from irc.backends.cpu.native.memory import address_of, allocate
from irc.backends.cpu.native.scheduler import Seat, Shared, Stopper, Worker
from irc.backends.cpu.native.target import host

Entry = Callable[[int, int, int], int]
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_resident: list[Code] = []


@cache
def resident(kernel: Kernel) -> Entry:
    """A kernel that stays linked for good, as a function that releases the GIL."""
    _resident.append(code := compile_kernel(kernel, host()))
    return _ENTRY(code.address)


class Pool:
    """The state that `threads` threads share. The caller is one of them."""

    def __init__(self, threads: int) -> None:
        self._state = allocate(8 * (Shared.SEATS + threads * Seat.SIZE)).view(np.int64)
        self._workers: list[threading.Thread] = []
        self.address = address_of(self._state)
        self._state[Shared.THREADS] = threads
        api = ctypes.pythonapi
        for word, function in (
            (Shared.ACQUIRE_LOCK, api.PyThread_acquire_lock),
            (Shared.RELEASE_LOCK, api.PyThread_release_lock),
        ):
            self._state[word] = ctypes.cast(function, ctypes.c_void_p).value or 0
        for seat in range(1, threads):
            lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", api))()
            api.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
            self._state[Shared.SEATS + seat * Seat.SIZE + Seat.LOCK] = lock

    def start(self) -> None:
        """Start as many workers as the system allows. The share of a missing one is stolen."""
        for seat in range(1, self._state[Shared.THREADS]):
            self._stop = resident(Stopper())
            worker = threading.Thread(
                target=resident(Worker()), args=(self.address, seat, 0), name=f"irc-{seat}", daemon=True
            )
            with suppress(RuntimeError):
                worker.start()
                self._workers.append(worker)

    def stop(self) -> None:
        """Join the workers. Later calls still run, on the caller alone."""
        if self._workers:
            self._stop(self.address, 0, 0)
        while self._workers:
            self._workers.pop().join()


_pools: dict[int, Pool] = {}
os.register_at_fork(after_in_child=_pools.clear)  # A child has none of its parent's threads.


def shared_pool(threads: int) -> Pool:
    pool = _pools.get(threads)
    if pool is None:
        fresh = Pool(threads)
        if (pool := _pools.setdefault(threads, fresh)) is fresh:
            pool.start()
    return pool


@atexit.register
def _stop_all() -> None:
    """A worker that outlived the interpreter would run code that is being unmapped."""
    for pool in list(_pools.values()):
        pool.stop()
