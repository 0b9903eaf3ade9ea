"""Calls one entry of a model. This is all the Python on the path of a call, so it does little."""

import ctypes
from collections.abc import Sequence
from typing import Any

from irc.backends.cpu.runtime.image import Entry, Image
from irc.backends.cpu.runtime.loading import Machine, allocated, loaded, start_of, words
from irc.backends.cpu.runtime.state import State
from irc.backends.cpu.runtime.tensors import Status, TensorWord, adopt, describe
from irc.core.element_type import Array
from irc.core.errors import IrcError

_DONE, _MISFIT, _PAUSED, _TENSOR_WORDS = map(
    int, (Status.DONE, Status.MISFIT, Status.PAUSED, TensorWord.SIZE)
)
_Handed = ctypes.c_int64 * (1 << 24)


class LoadedEntry:
    def __init__(self, entry: Entry, image: Image, machine: Machine, threads: int) -> None:
        self.entry, self.machine, self._pool = entry, machine, machine.pool(threads)
        self._code, self.blobs = loaded(entry.code), {name: image.weights[name] for name in entry.weights}
        self._kernels = words([self._code.address + offset for offset in entry.kernels])
        self._weights = words([start_of(self.blobs[name]) for name in entry.weights])
        self._places = [(at, number * _TENSOR_WORDS) for number, at in enumerate(entry.takes)]
        self._outputs = len(image.interface.outputs)
        self.built_in = sorted(set(range(len(image.interface.inputs))) - set(entry.takes))
        self.functions: dict[int, Any] = {}
        """The callbacks that have been needed so far."""
        self._idle: list[Context] = []

    def open_context(self, measures: int = 0) -> "Context":
        lists = map(ctypes.addressof, (self._kernels, self._weights))
        address = self.machine.open_context(start_of(self.entry.table), *lists, self._pool, measures)
        return Context(self.machine, allocated(address), len(self._places), self.entry.table)

    def call(self, arrays: Sequence[Array], state: State) -> list[Array] | str:
        """The outputs, or why this entry does not take the feed."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = self.open_context()
        outcome = self.call_in(context, arrays, state)
        self._idle.append(context)  # Not after an error, which may have left it in the middle of a call.
        return outcome

    def call_in(self, context: "Context", arrays: Sequence[Array], state: State) -> list[Array] | str:
        machine, tensors = self.machine, context.tensors
        alive = [describe(arrays[at], tensors, first) for at, first in self._places]
        status = machine.run(context.address, state.address, context.tensors_address)
        if status >= _PAUSED:
            from irc.backends.cpu.runtime.callbacks import finish

            status = finish(self, context, status, state, alive)
        if status == _DONE:
            return [adopt(header, machine) for header in context.handed[: self._outputs]]
        message = ctypes.string_at(machine.message(context.address)).decode(errors="replace")
        if status == _MISFIT:
            return message
        raise IrcError(message)


class Context:
    """The memory of one call at a time. Concurrent calls each take their own."""

    def __init__(self, machine: Machine, address: int, inputs: int, table: memoryview) -> None:
        self._machine, self.address, self._table = machine, address, table
        self.tensors = words([0] * (_TENSOR_WORDS * inputs))
        self.tensors_address = ctypes.addressof(self.tensors)
        self.handed = _Handed.from_address(machine.handed(address))
        self.callback_seconds: dict[int, float] = {}

    def __del__(self) -> None:
        self._machine.close_context(self.address)
