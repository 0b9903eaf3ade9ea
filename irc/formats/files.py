"""Checks on a model's path, ahead of reading or writing it."""

import os
from pathlib import Path

from irc.core.errors import IrcError

_LFS_POINTER = b"version https://git-lfs"


def check_source(path: Path) -> None:
    with path.open("rb") as stream:
        check_no_pointer(stream.read(len(_LFS_POINTER)), "this")


def check_no_pointer(content: bytes | memoryview, what: str) -> None:
    if content[: len(_LFS_POINTER)] == _LFS_POINTER:
        raise IrcError(f"{what} is a Git LFS pointer, not the model; run `git lfs pull`")


def check_target(path: Path) -> None:
    """Refuse, ahead of long work, a path at which no file can be made."""
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        raise IrcError(f"{path}: the folder {path.parent} does not exist")
    if os.path.isdir(path):
        raise IrcError(f"{path}: cannot write: it is a folder")
    if not os.access(folder, os.W_OK):
        raise IrcError(f"{path}: cannot write in the folder {folder}")
