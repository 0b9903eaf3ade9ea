"""Threads on the spare cores, for jobs that spend their time outside Python's lock."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from irc._system.processor import usable_cores


class Crew:
    """Python's own pools refuse work once the main thread has ended, though a server's others go on."""

    def __init__(self) -> None:
        self._waiting: deque[Callable[[], object]] = deque()
        self._threads: list[threading.Thread] = []
        self._errors: list[Exception] = []
        self._spare_cores = usable_cores() - 1

    def start(self, job: Callable[[], object]) -> None:
        self._waiting.append(job)
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) < self._spare_cores:
            with suppress(RuntimeError):  # Without more threads, the caller does the work.
                (thread := threading.Thread(target=self._work)).start()
                self._threads.append(thread)

    def finish(self, between_jobs: Callable[[], object] = lambda: None) -> None:
        """Help with what is left, wait for the others, and raise the first error of any job."""
        self._work(between_jobs)
        self.close()
        if self._errors:
            raise self._errors[0]

    def close(self) -> None:
        """Drop what has not started, and wait for the rest."""
        self._waiting.clear()
        for thread in self._threads:
            thread.join()

    def _work(self, between_jobs: Callable[[], object] = lambda: None) -> None:
        while not self._errors:
            try:
                job = self._waiting.popleft()
            except IndexError:
                return
            try:
                job()
            except Exception as error:
                self._errors.append(error)
            between_jobs()
