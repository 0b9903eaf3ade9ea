"""Puts code into memory. A machine and its threads serve every model, and stay until the process ends."""

import ctypes
from typing import Any

import numpy as np

from irc._system.pages import ExecutablePages, address_of_function
from irc.backends.cpu.runtime.image import Code
from irc.backends.cpu.runtime.tensors import address_of
from irc.core.errors import UnsupportedError

_PARAMETERS = {
    "open_pool": 1,  # (threads)
    "open_context": 5,  # (table, kernels, weights, pool, measures)
    "close_context": 1,
    "run": 3,  # (context, state, tensors)
    "message": 1,
    "handed": 1,
    "duplicate": 2,  # (tensor, copies)
    "release": 1,
    "fetch": 2,  # (state, variable)
    "assign": 3,  # (state, variable, array)
    "share": 2,  # (state, variable)
    "trimmed": 3,  # (array, axis, length)
}
"""The functions of a machine, which take and return words. Saved programs rely on them.

The earliest machines lack the last two. They have no arrays with spare room, so they `share` by `fetch`.
"""


def loaded(code: Code) -> ExecutablePages:
    text = bytearray(code.text)
    try:
        for name, place in code.imports.items():
            text[place : place + 8] = address_of_function(name).to_bytes(8, "little")
        return ExecutablePages(bytes(text))
    except OSError as error:
        raise UnsupportedError(f"native code cannot be loaded: {error}") from None


def start_of(content: memoryview) -> int:
    return address_of(np.frombuffer(content, np.uint8))


def words(values: list[int]) -> Any:
    return (ctypes.c_int64 * len(values))(*values)


class Machine:
    open_pool: Any
    open_context: Any
    close_context: Any
    run: Any
    message: Any
    handed: Any
    duplicate: Any
    release: Any
    fetch: Any
    assign: Any
    share: Any
    trimmed: Any

    def __init__(self, code: Code) -> None:
        self._pages, self._pools = loaded(code), dict[int, int]()
        for name, offset in {"share": code.exports["fetch"], **code.exports}.items():
            if name in _PARAMETERS:
                signature = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + _PARAMETERS[name]))
                setattr(self, name, signature(self._pages.address + offset))

    def pool(self, threads: int) -> int:
        if threads not in self._pools:
            self._pools.setdefault(threads, allocated(self.open_pool(threads)))
        return self._pools[threads]


def allocated(address: int) -> int:
    if not address:
        raise MemoryError
    return address


_machines: dict[bytes, Machine] = {}


def machine_for(code: Code) -> Machine:
    text = bytes(code.text)
    return _machines.get(text) or _machines.setdefault(text, Machine(code))
