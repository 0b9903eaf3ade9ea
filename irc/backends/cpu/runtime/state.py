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
        """It may be the machine's own memory, which no one may change."""
        if not self._is_native(name):
            return self._others[name]
        return adopt(allocated(self._machine.fetch(self.address, self._numbers[name])), self._machine)

    def __contains__(self, name: object) -> bool:
        return name in self._others or (isinstance(name, str) and self._is_native(name))

    def _is_native(self, name: str) -> bool:
        return name in self._numbers and bool(self._words[1 + self._numbers[name]])

    def shape_of(self, name: str) -> tuple[int, ...]:
        held = name in self._numbers and self._machine.share(self.address, self._numbers[name])
        return adopt(held, self._machine).shape if held else self._others[name].shape

    def trim(self, name: str, axis: int, length: int) -> bool:
        """Keep the front along an axis without a copy, and say whether the variable is the machine's."""
        if held := name in self._numbers and self._machine.share(self.address, self._numbers[name]):
            front = allocated(self._machine.trimmed(held, axis, length))
            self._machine.assign(self.address, self._numbers[name], front)
        return bool(held)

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
        if name not in self:
            raise KeyError(name)
        self._drop(name)

    def __iter__(self) -> Iterator[str]:
        return iter([*filter(self._is_native, self._numbers), *self._others])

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
        twin.become(self)
        return twin

    __copy__ = copy

    def become(self, other: "State") -> None:
        self._others = dict(other._others)
        for number in self._numbers.values():
            self._machine.assign(self.address, number, self._machine.share(other.address, number))
