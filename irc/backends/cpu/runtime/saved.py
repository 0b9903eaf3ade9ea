"""A model that was loaded from a `.ircx` file."""

import os
from collections.abc import Sequence
from pathlib import Path

from irc._system.mapping import Mapping, mapped
from irc.backends.cpu.options import checked_threads
from irc.backends.cpu.runtime.calls import LoadedEntry
from irc.backends.cpu.runtime.container import decoded
from irc.backends.cpu.runtime.model import NativeModel, write_image
from irc.backends.cpu.runtime.state import State
from irc.backends.cpu.target import Target, host
from irc.core.element_type import Array
from irc.core.errors import IrcError, UnsupportedError, expect, located


class SavedModel(NativeModel):
    def __init__(self, path: str | os.PathLike[str], threads: int | None = None) -> None:
        expect(path, str | os.PathLike, "the path of a compiled model", "a string or a path")
        self._recipe, count = (Path(path).absolute(), threads), checked_threads(threads)
        with located(path):
            try:
                content = mapped(path)
            except OSError as error:
                raise IrcError(f"cannot read: {error.strerror}") from None
            self._mapping, self._image = content.obj, (image := decoded(content))
            target = _best({entry.target for entry in image.entries})
            super().__init__(image.interface, image.machines[target.baseline], count)
            self._entries = [
                LoadedEntry(e, image, self._machine, count) for e in image.entries if e.target == target
            ]

    def save(self, path: str | os.PathLike[str]) -> None:
        self._check_file()
        write_image(self._image, path)

    def __reduce__(self) -> tuple[object, ...]:
        """Only the path travels, so that processes share the weights."""
        return SavedModel, self._recipe, self._kept()

    def _call(self, arrays: Sequence[Array], state: State) -> tuple[LoadedEntry, list[Array]]:
        self._check_file()
        return super()._call(arrays, state)

    def _check_file(self) -> None:
        if isinstance(self._mapping, Mapping) and self._mapping.has_changed():
            raise IrcError(f"{self._mapping.path} was overwritten after it was loaded; load it again")


def _best(targets: set[Target]) -> Target:
    here = host()
    fitting = [target for target in targets if target.runs_here and target.merit <= here.merit]
    if not fitting:
        names = ", ".join(sorted(map(repr, targets)))
        raise UnsupportedError(f"its code is for {names}, and this machine is {here!r}; compile it for that")
    return max(fitting, key=lambda target: target.merit)
