"""Compiles functions on the other cores while the caller goes on."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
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
        """One object for those of the functions that are new. Stubs are too small for one, and wait."""
        if new := [d for d in definitions if not d.is_stub and (d.name, target) not in self._homes]:
            key = self._start(new, target)
            self._homes |= {(definition.name, target): key for definition in new}

    def _start(self, definitions: Sequence[Definition], target: Target) -> str:
        """Find or begin the object of these functions, and give its key."""
        text, triple = module_text(definitions), linkable_triple(target)
        key = cache.key(triple, text)
        if key in self._objects or key in self._modules:
            return key
        if (content := cache.stored_object(key)) is not None:
            self._objects[key] = content
            return key
        self._modules[key] = Module(text, triple)
        self._waiting.append(key)
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) < self._spare_cores:
            with suppress(RuntimeError):  # Without more threads, the caller does the work.
                (thread := threading.Thread(target=self._work)).start()
                self._threads.append(thread)
        self._collect()
        return key

    def linked(
        self, definitions: Sequence[Definition], target: Target, advance: Callable[[], object] = lambda: None
    ) -> Code:
        """Help with what is left, and join the objects that hold the functions and one with their stubs."""

        def between_modules() -> None:
            self._collect()
            advance()

        keys = dict.fromkeys(self._homes[d.name, target] for d in definitions if not d.is_stub)
        if stubs := [definition for definition in definitions if definition.is_stub]:
            keys[self._start(stubs, target)] = None
        self._work(between_modules)
        self._join()
        self._collect()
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
