"""Replacing files, so that neither a kill nor a full disk leaves half of one, or half of a set.

New contents go to a hidden draft beside their target, and are renamed once they are whole. A writer
holds its drafts against removal, so one that nobody holds is abandoned, and the next writer removes it.
"""

import errno
import os
import signal
import stat
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DRAFT_SUFFIX, _BACKUP_SUFFIX = ".irc-tmp", ".irc-old"
_LONGEST_NAME = 255
_CROWD = 256
_crowded: set[Path] = set()
"""Folders with so many files that a process sweeps them only once."""


@contextmanager
def replacing(*paths: Path, follow_links: bool = True) -> Iterator[list[BinaryIO]]:
    """Streams for new contents of `paths`, which take effect if the block ends without an error.

    One file is replaced atomically. Of several, the last must be the one that readers open first: it is
    absent while the others change, so old and new never mix. The old files may be mapped; on Windows
    even a single one is then absent for a moment.
    """
    targets = [Path(os.path.realpath(path)) if follow_links else path for path in paths]
    modes = [_permissions(target) for target in targets]
    for folder in {target.parent for target in targets}:
        _sweep(folder)
    with _unwinding_on_termination(), ExitStack() as drafting:
        drafts = [drafting.enter_context(_draft(target)) for target in targets]
        with ExitStack() as writing:
            for (draft, stream), mode in zip(drafts, modes, strict=True):
                writing.enter_context(stream)
                if mode is not None:
                    with suppress(OSError):  # Some file systems have no permissions.
                        draft.chmod(mode)
            yield [stream for _, stream in drafts]
        _commit([draft for draft, _ in drafts], targets)


def backup_of(path: Path) -> Path:
    """Where the old file is left if its writer is killed between the renames of a set."""
    name = os.fsencode(path.name)
    fits = len(name) + len(_BACKUP_SUFFIX) <= _LONGEST_NAME
    return path.with_name((path.name if fits else f"{zlib.crc32(name):08x}") + _BACKUP_SUFFIX)


def restore(*paths: Path) -> bool:
    """Bring back the old files of a set whose writer was killed. False if a writer may still be at work."""
    folder = paths[-1].parent
    _crowded.discard(folder)
    _sweep(folder)
    if os.path.lexists(paths[-1]) or any(map(_is_draft, os.listdir(folder))):
        return False
    for path in paths:
        with suppress(FileNotFoundError):
            os.replace(backup_of(path), path)
    return True


def _permissions(target: Path) -> int | None:
    """Those that the new file inherits. What cannot be replaced is refused."""
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise OSError(
            errno.EINVAL, f"{target.name} is {'a folder' if stat.S_ISDIR(mode) else 'no plain file'}"
        )
    if sys.platform == "win32" and not mode & stat.S_IWRITE:
        raise OSError(errno.EACCES, f"{target.name} is read-only")
    return stat.S_IMODE(mode)


def _commit(drafts: Sequence[Path], targets: Sequence[Path]) -> None:
    if len(targets) > 1 or not _replaced_at_once(drafts[0], targets[0]):
        _swap(drafts, targets)
    _drop_backups(targets)


def _replaced_at_once(draft: Path, target: Path) -> bool:
    try:
        os.replace(draft, target)
    except PermissionError:
        if sys.platform != "win32":  # Windows lets a mapped file be renamed, but not replaced.
            raise
        return False
    return True


def _swap(drafts: Sequence[Path], targets: Sequence[Path]) -> None:
    """Move the old files aside, the last one first, and then the drafts into place."""
    if os.path.lexists(targets[-1]):  # Otherwise backups are the only whole set, left by a killed writer.
        _drop_backups(targets)
    old = [
        path for path in reversed(targets) if os.path.lexists(path) and not os.path.lexists(backup_of(path))
    ]
    renames = [*((path, backup_of(path)) for path in old), *zip(drafts, targets, strict=True)]
    started = 0
    try:
        for source, destination in renames:
            started += 1
            os.replace(source, destination)
    except BaseException:
        for source, destination in reversed(renames[:started]):
            if not os.path.lexists(source):
                os.replace(destination, source)
        raise


def _drop_backups(targets: Sequence[Path]) -> None:
    for target in reversed(targets):
        if os.path.lexists(backup_of(target)):
            os.replace(backup_of(target), doomed := _draft_name(target))
            with suppress(OSError):  # As a draft, a file that is still mapped is swept up later.
                doomed.unlink()


def _is_draft(name: str) -> bool:
    return name.startswith(".") and name.endswith(_DRAFT_SUFFIX)


def _draft_name(target: Path) -> Path:
    return target.with_name(f".{os.urandom(6).hex()}{_DRAFT_SUFFIX}")


@contextmanager
def _draft(target: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file beside `target`, held until the block ends, and then removed unless it was renamed."""
    with ExitStack() as stack:
        while True:
            path = _draft_name(target)
            stack.callback(path.unlink, missing_ok=True)
            stream = stack.enter_context(open(path, "xb"))
            stack.enter_context(_holding(path, stream))
            if path.exists():  # Or another writer swept it up before it was held.
                break
        yield path, stream


def _sweep(folder: Path) -> None:
    if folder in _crowded:
        return
    with suppress(OSError):
        names = os.listdir(folder)
        if len(names) > _CROWD:
            _crowded.add(folder)
        for name in filter(_is_draft, names):
            with suppress(OSError):
                _remove_unless_held(folder / name)


class _Terminated(BaseException):
    pass


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """Where SIGTERM would end the process on the spot, let it first unwind the block."""

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    is_ours = False
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        with suppress(ValueError):  # Only the main thread has handlers.
            signal.signal(signal.SIGTERM, unwind)
            is_ours = True
    try:
        yield
    finally:
        if is_ours and signal.signal(signal.SIGTERM, signal.SIG_DFL) is signal.SIG_IGN:
            signal.raise_signal(signal.SIGTERM)
            raise SystemExit(128 + signal.SIGTERM)  # A container's first process outlives the signal.


if sys.platform == "win32":
    import _winapi
    import msvcrt

    _DELETE, _SHARE_READ, _SHARE_WRITE, _SHARE_DELETE = 0x10000, 1, 2, 4

    def _open_sharing(path: Path, access: int, sharing: int) -> int:
        import ctypes
        from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

        create = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
        create.argtypes, create.restype = (LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE), HANDLE
        handle = create(str(path), access, sharing, None, _winapi.OPEN_EXISTING, 0, None)
        if handle == HANDLE(-1).value:
            error = ctypes.WinError(ctypes.get_last_error())
            error.filename = str(path)
            raise error
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)

    def open_replaceable(path: Path) -> BinaryIO:
        """Open a file for reading in such a way that `replacing` can replace it meanwhile."""
        return open(_open_sharing(path, _winapi.GENERIC_READ, _SHARE_READ | _SHARE_DELETE), "rb")

    @contextmanager
    def _holding(path: Path, stream: BinaryIO) -> Iterator[None]:
        """This handle lets the draft be renamed, and makes a sweeper's exclusive open fail."""
        sharing = _SHARE_READ | _SHARE_WRITE | _SHARE_DELETE
        with open(_open_sharing(path, _winapi.GENERIC_READ, sharing), "rb"):
            yield

    def _remove_unless_held(path: Path) -> None:
        os.close(_open_sharing(path, _DELETE, 0))
        path.unlink()

else:
    import fcntl

    def open_replaceable(path: Path) -> BinaryIO:
        """Open a file for reading in such a way that `replacing` can replace it meanwhile."""
        return open(path, "rb")

    @contextmanager
    def _holding(path: Path, stream: BinaryIO) -> Iterator[None]:
        """The lock outlasts the stream, and ends with the process."""
        with open(os.dup(stream.fileno()), "wb") as twin:
            with suppress(OSError):  # Where there are no locks, no sweeper gets one either.
                fcntl.flock(twin, fcntl.LOCK_EX)
            yield

    def _remove_unless_held(path: Path) -> None:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()
