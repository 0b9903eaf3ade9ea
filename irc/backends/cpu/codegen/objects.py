"""Compiles functions on the other cores while the caller goes on."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from irc._system.processor import usable_cores
from irc.backends.cpu.codegen.builder import Definition
from irc.backends.cpu.codegen.linker import link
from irc.backends.cpu.codegen.llvm import linkable_object, module_text
from irc.backends.cpu.runtime.image import Code
from irc.backends.cpu.target import Target


class Objects:
    """Python's own pools refuse work once the main thread has ended, though a server's others go on."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[str, str, Target]] = deque()
        self._objects: dict[tuple[str, Target], bytes | Exception] = {}
        self._homes: dict[tuple[str, Target], str] = {}
        """For each function, the object that has it."""
        self._threads: list[threading.Thread] = []
        self._spare_cores = usable_cores() - 1

    def request(self, definitions: Iterable[Definition], target: Target) -> None:
        """One object for those of the functions that are new."""
        if new := {d.name: d for d in definitions if (d.name, target) not in self._homes}:
            name = next(iter(new))
            self._homes |= {(function, target): name for function in new}
            self._waiting.append((name, module_text(new.values()), target))
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            if len(self._threads) < self._spare_cores:
                with suppress(RuntimeError):  # Without more threads, the caller does the work.
                    (thread := threading.Thread(target=self._work)).start()
                    self._threads.append(thread)

    def linked(
        self, definitions: Iterable[Definition], target: Target, advance: Callable[[], object]
    ) -> Code:
        """Help with what is left, and join the objects that hold the functions."""
        self._work(advance)
        self.stop()
        contents = []
        for name in dict.fromkeys(self._homes[definition.name, target] for definition in definitions):
            if isinstance(content := self._objects[name, target], Exception):
                raise content
            contents.append(content)
        return link(contents, target)

    def stop(self) -> None:
        """Drop what has not started, and wait for the rest."""
        self._waiting.clear()
        for thread in self._threads:
            thread.join()

    def _work(self, advance: Callable[[], object] = lambda: None) -> None:
        while True:
            try:
                name, text, target = self._waiting.popleft()
            except IndexError:
                return
            try:
                self._objects[name, target] = linkable_object(text, target)
            except Exception as error:
                self._objects[name, target] = error
            advance()
