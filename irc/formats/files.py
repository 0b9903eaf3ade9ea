"""Writing files so that a crash or a full disk never leaves half of one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from irc.core.errors import IrcError


def check_target(path: Path) -> None:
    """Refuse, ahead of long work, a path at which no file can be made."""
    folder = path.resolve().parent
    if not folder.is_dir():
        raise IrcError(f"{path}: the folder {path.parent} does not exist")
    if os.path.isdir(path):
        raise IrcError(f"{path}: cannot write: it is a folder")
    if not os.access(folder, os.W_OK):
        raise IrcError(f"{path}: cannot write in the folder {folder}")


@contextmanager
def replacing(*paths: Path) -> Iterator[list[BinaryIO]]:
    """Streams for new contents of `paths`. All are written in full before any is renamed, in order."""
    targets = [path.resolve() for path in paths]
    drafts = [path.with_name(f".{secrets.token_hex(6)}.irc-tmp") for path in targets]
    try:
        with ExitStack() as stack:
            streams: list[BinaryIO] = [stack.enter_context(open(draft, "xb")) for draft in drafts]
            yield streams
        for draft, target in zip(drafts, targets, strict=True):
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            os.replace(draft, target)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)
