"""Sees a call through that pauses, or that needs Python for an op with only a numpy kernel."""

from __future__ import annotations

import ctypes
import time
from typing import TYPE_CHECKING, Any

from irc.backends.cpu.runtime.loading import words
from irc.backends.cpu.runtime.tensors import Status, TensorWord, adopt, describe
from irc.core.element_type import Array
from irc.core.errors import IrcError

if TYPE_CHECKING:
    from irc.backends.cpu.runtime.calls import Context, LoadedEntry
    from irc.backends.cpu.runtime.state import State


def finish(entry: LoadedEntry, context: Context, status: int, state: State, alive: list[Array]) -> int:
    """The status at the end. Native code holds Python's objects by address, so `alive` collects them.

    The machine pauses before a callback that uses variables, which are restored if the call then fails.
    """
    earlier = None
    try:
        while status >= Status.PAUSED:
            outputs = []
            if status > Status.PAUSED:
                outputs = _evaluated(entry, context, status - Status.CALLBACK, state)
            elif earlier is None:
                earlier = state.copy()
            tensors = words([0] * (TensorWord.SIZE * len(outputs)))
            outputs = [describe(array, tensors, at * TensorWord.SIZE) for at, array in enumerate(outputs)]
            alive += [array for array in outputs if array.dtype.hasobject]
            status = entry.machine.run(context.address, state.address, ctypes.addressof(tensors))
    finally:
        if earlier is not None and status != Status.DONE:
            state.become(earlier)
    return status


def _evaluated(entry: LoadedEntry, context: Context, number: int, state: State) -> list[Array]:
    from irc.core.evaluator import VARIABLES, evaluate

    if number not in entry.functions:
        entry.functions[number] = _function(entry.entry.callbacks[number])
    function, start = entry.functions[number], time.perf_counter()
    inputs = [adopt(header, entry.machine) for header in context.handed[: len(function.parameters)]]
    token = VARIABLES.set(state)
    try:
        return evaluate(function, inputs)
    finally:
        VARIABLES.reset(token)
        context.callback_seconds[number] = (
            context.callback_seconds.get(number, 0) + time.perf_counter() - start
        )


def _function(callback: Any) -> Any:
    import pickle

    try:
        return pickle.loads(callback) if isinstance(callback, memoryview) else callback
    except (ImportError, AttributeError) as error:
        raise IrcError(f"the model calls an op whose class cannot be imported: {error}") from None
