"""Writes a model's compiled form. The file's suffix chooses between a saved program and a C library."""

import os
from collections.abc import Sequence
from pathlib import Path

from irc.backends.cpu.compiler import Compiler
from irc.backends.cpu.library import OBJECT_SUFFIXES, SHARED_SUFFIXES, files_of, write_library
from irc.backends.cpu.runtime.model import write_image
from irc.backends.cpu.target import host, named_target
from irc.backends.cpu.variants import for_saving
from irc.core.errors import IrcError, located

_SUFFIXES = (".ircx", *SHARED_SUFFIXES, *OBJECT_SUFFIXES)


def written_files(path: Path) -> Sequence[Path]:
    if path.suffix.lower() not in _SUFFIXES:
        raise IrcError(f"{path}: the name of a compiled model ends in one of {', '.join(_SUFFIXES)}")
    return [path] if path.suffix.lower() == ".ircx" else files_of(path)


def save(compiler: Compiler, path: str | os.PathLike[str], names: Sequence[str]) -> None:
    targets = list(dict.fromkeys(map(named_target, names))) or [host()]
    if len(written_files(path := Path(path))) == 1:
        write_image(compiler.image(for_saving(compiler.source, takes_defaults=True), targets), path)
        return
    with located(path):
        try:
            write_library(compiler, path, targets)
        except OSError as error:
            raise IrcError(f"cannot write: {error.strerror}") from None
