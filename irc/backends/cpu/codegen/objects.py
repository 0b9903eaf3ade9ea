"""Compiles functions on the other cores while the caller goes on."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial

from irc._system.crew import Crew
from irc.backends.cpu import cache
from irc.backends.cpu.codegen.builder import Definition
from irc.backends.cpu.codegen.linker import link
from irc.backends.cpu.codegen.llvm import Generator, Module, linkable_triple, module_text
from irc.backends.cpu.runtime.image import Code
from irc.backends.cpu.target import Target


class Objects:
    """The crew only generates code.

    Parsing and the cache are the caller's work, because after each short call into the system a thread waits
    milliseconds for Python's lock while the caller is busy.
    """

    def __init__(self) -> None:
        self.crew = Crew()
        self._homes: dict[tuple[str, Target], str] = {}
        """For each function, the key of the object that has it."""
        self._objects: dict[str, bytes] = {}
        self._modules: dict[str, Module] = {}
        self._generated: deque[str] = deque()
        self._idle: list[Generator] = []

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
        self.crew.start(partial(self._generate, key))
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
        self.crew.finish(between_modules)
        self._collect()
        return link([self._objects[key] for key in keys], target)

    def close(self) -> None:
        self.crew.close()
        for module in self._modules.values():
            module.close()
        for generator in self._idle:
            generator.close()

    def _generate(self, key: str) -> None:
        try:
            generator = self._idle.pop()
        except IndexError:
            generator = Generator()
        try:
            generator.run(self._modules[key])
        finally:
            self._idle.append(generator)
        self._generated.append(key)

    def _collect(self) -> None:
        while self._generated:
            key = self._generated.popleft()
            with closing(self._modules.pop(key)) as module:
                self._objects[key] = module.code()
            cache.store_object(key, self._objects[key])
