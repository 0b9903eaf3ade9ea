"""Compiles functions on the other cores while the caller goes on."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

from irc._system.processor import usable_cores
from irc.backends.cpu import cache
from irc.backends.cpu.codegen.builder import Definition
from irc.backends.cpu.codegen.linker import link
from irc.backends.cpu.codegen.llvm import Generator, Module, linkable_triple, module_text
from irc.backends.cpu.runtime.image import Code
from irc.backends.cpu.target import Target


class Objects:
    """Python's own pools refuse work once the main thread has ended, though a server's others go on.

    The other threads only generate code. Parsing and the cache are the caller's work, because after each
    short call into the system a thread waits milliseconds for Python's lock while the caller is busy.
    """

    def __init__(self) -> None:
        self._homes: dict[tuple[str, Target], str] = {}
        """For each function, the key of the object that has it."""
        self._objects: dict[str, bytes] = {}
        self._modules: dict[str, Module] = {}
        self._waiting: deque[str] = deque()
        self._generated: deque[str] = deque()
        self._threads: list[threading.Thread] = []
        self._spare_cores = usable_cores() - 1

    def request(self, definitions: Iterable[Definition], target: Target) -> None:
        """One object for those of the functions that are new."""
        if not (new := {d.name: d for d in definitions if (d.name, target) not in self._homes}):
            return
        text, triple = module_text(new.values()), linkable_triple(target)
        key = cache.key(triple, text)
        self._homes |= {(function, target): key for function in new}
        if key in self._objects or key in self._modules:
            return
        if (content := cache.stored_object(key)) is not None:
            self._objects[key] = content
            return
        self._modules[key] = Module(text, triple)
        self._waiting.append(key)
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) < self._spare_cores:
            with suppress(RuntimeError):  # Without more threads, the caller does the work.
                (thread := threading.Thread(target=self._work)).start()
                self._threads.append(thread)
        self._collect()

    def linked(
        self, definitions: Iterable[Definition], target: Target, advance: Callable[[], object] = lambda: None
    ) -> Code:
        """Help with what is left, and join the objects that hold the functions."""

        def between_modules() -> None:
            self._collect()
            advance()

        self._work(between_modules)
        self._join()
        self._collect()
        keys = dict.fromkeys(self._homes[definition.name, target] for definition in definitions)
        return link([self._objects[key] for key in keys], target)

    def close(self) -> None:
        """Drop what has not started, and wait for the rest."""
        self._waiting.clear()
        self._join()
        for module in self._modules.values():
            module.close()

    def _join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _work(self, between_modules: Callable[[], object] = lambda: None) -> None:
        with closing(Generator()) as generator:
            while True:
                try:
                    key = self._waiting.popleft()
                except IndexError:
                    return
                try:
                    generator.run(self._modules[key])
                finally:
                    self._generated.append(key)
                between_modules()

    def _collect(self) -> None:
        while self._generated:
            key = self._generated.popleft()
            with closing(self._modules.pop(key)) as module:
                self._objects[key] = module.code()
            cache.store_object(key, self._objects[key])
