"""A compiled model as users call it, whether it was just compiled or loaded from a file."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from irc.backends.cpu.runtime.calls import LoadedEntry
from irc.backends.cpu.runtime.container import Encoded
from irc.backends.cpu.runtime.image import Code, Image
from irc.backends.cpu.runtime.loading import machine_for
from irc.backends.cpu.runtime.state import State
from irc.backends.executable import Executable, Feed, Interface, Outputs
from irc.core.element_type import Array
from irc.core.errors import IrcError

if TYPE_CHECKING:
    from irc.backends.cpu.runtime.profile import Profile


class NativeModel(Executable):
    _variables: State

    def __init__(self, interface: Interface, machine: Code, threads: int) -> None:
        self._expose(interface)
        self._machine, self._threads = machine_for(machine), threads
        self._entries: list[LoadedEntry] = []
        self._variables = State(self._machine, interface.variable_names)
        self._typed = [(port.name, port.element_type.dtype) for port in self.inputs]

    def __call__(self, feed: Feed = ()) -> Outputs:
        return Outputs(self._call(self._fed(feed), self._variables)[1], self.output_names)

    def profile(self, feed: Feed = ()) -> Profile:
        """Each step's time for this feed. State is left as it was."""
        from irc.backends.cpu.runtime.profile import Profile, profiled

        arrays = self._fed(feed)
        entry, _ = self._call(arrays, self._variables.copy())
        rows, state, start = (
            profiled(entry, arrays, self._variables),
            self._variables.copy(),
            time.perf_counter(),
        )
        entry.call(arrays, state)
        return Profile(rows, time.perf_counter() - start)

    def _shape_of(self, name: str) -> tuple[int, ...]:
        return self._variables.shape_of(name)

    def _trim(self, name: str, axis: int, length: int) -> None:
        if not self._variables.trim(name, axis, length):
            super()._trim(name, axis, length)

    def __setstate__(self, kept: dict[str, Any]) -> None:
        self._variables.update(kept["_variables"])

    def _kept(self) -> dict[str, Any]:
        """What a pickle holds beside the means to make the model anew."""
        return {"_variables": self.get_state()}

    def _fed(self, feed: Feed) -> list[Array]:
        """`_arrays`, but quick for the usual dict of arrays."""
        if type(feed) is dict and len(feed) == len(self._typed):
            arrays = []
            for name, dtype in self._typed:
                array = feed.get(name)
                if type(array) is not np.ndarray or array.dtype != dtype or dtype.hasobject:
                    break
                arrays.append(array)
            else:
                return arrays
        return self._arrays(feed)

    def _call(self, arrays: Sequence[Array], state: State) -> tuple[LoadedEntry, list[Array]]:
        defaults, misfit = self._interface.defaults, "an input that has a default cannot be fed"
        for is_further in (False, True):
            for entry in self._further_entries(arrays) if is_further else self._entries:
                if not entry.built_in or all([arrays[at] is defaults[at] for at in entry.built_in]):
                    outcome = entry.call(arrays, state)
                    if not isinstance(outcome, str):
                        return entry, outcome
                    misfit = outcome
        raise IrcError(misfit)

    def _further_entries(self, arrays: Sequence[Array]) -> Iterable[LoadedEntry]:
        """Those to try for a feed that no loaded one takes."""
        return ()


def write_image(image: Image, path: str | os.PathLike[str]) -> None:
    from irc._system.files import replacing

    encoded = Encoded(image)
    try:
        with replacing(Path(path)) as [stream]:
            encoded.write(stream)
    except OSError as error:
        raise IrcError(f"{path}: cannot write: {error.strerror}") from None
