"""The variables of a compiled model, which native code and callbacks both work on."""

import ctypes
from collections.abc import Iterator, MutableMapping, Sequence

from irc.backends.cpu.runtime.loading import Machine, allocated, words
from irc.backends.cpu.runtime.tensors import TensorWord, adopt, describe
from irc.core.element_type import Array


class State(MutableMapping[str, Array]):
    """Plain arrays are the machine's. Those of Python's objects, and what is no variable, stay in a dict."""

    def __init__(self, machine: Machine, variables: Sequence[str]) -> None:
        self._machine, self._numbers = machine, {name: number for number, name in enumerate(variables)}
        self._words, self._others = words([0] * (1 + len(variables))), dict[str, Array]()
        self.address = ctypes.addressof(self._words)

    def __del__(self) -> None:
        self.clear()

    def __getitem__(self, name: str) -> Array:
        held = name in self._numbers and self._machine.fetch(self.address, self._numbers[name])
        return adopt(held, self._machine).copy() if held else self._others[name]

    def __setitem__(self, name: str, value: Array) -> None:
        self._drop(name)
        if name not in self._numbers or value.dtype.hasobject:
            self._others[name] = value
            return
        tensor = words([0] * TensorWord.SIZE)
        value = describe(value, tensor)
        twin = allocated(self._machine.duplicate(ctypes.addressof(tensor), 1))
        self._machine.assign(self.address, self._numbers[name], twin)

    def __delitem__(self, name: str) -> None:
        if name not in list(self):
            raise KeyError(name)
        self._drop(name)

    def __iter__(self) -> Iterator[str]:
        return iter(
            [*(name for name, number in self._numbers.items() if self._words[1 + number]), *self._others]
        )

    def __len__(self) -> int:
        return len(list(iter(self)))

    def _drop(self, name: str) -> None:
        self._others.pop(name, None)
        if name in self._numbers:
            self._machine.assign(self.address, self._numbers[name], 0)

    def clear(self) -> None:
        for name in self:
            self._drop(name)

    def copy(self) -> "State":
        """The two share their arrays until one of them changes."""
        twin = State(self._machine, list(self._numbers))
        twin._others.update(self._others)
        for number in self._numbers.values():
            self._machine.assign(twin.address, number, self._machine.fetch(self.address, number))
        return twin
