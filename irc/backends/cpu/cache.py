"""Object code and whole programs, kept on disk between processes. A fault here only costs a compilation."""

import math
import os
import re
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import llvmlite
import numpy as np
import platformdirs
import xxhash

from irc._system.files import replacing
from irc.core import VERSION
from irc.core.errors import IrcError

_DEFAULT_MEGABYTES = 4096
_SWEEPS = 16
"""About how often the folder is weighed while as many bytes as its limit are written."""
_ENTRY = re.compile(r"[0-9a-f]{32}(\.ircx|\.o)")
_DISK_BLOCK = 4096


def folder() -> Path:
    return Path(os.path.expanduser(os.environ.get("IRC_CACHE") or platformdirs.user_cache_dir("irc")))


def key(*parts: object) -> str:
    """A name for what `parts` and this version of LLVM produce."""
    text = "\0".join(map(str, (llvmlite.__version__, *parts)))
    return xxhash.xxh3_128_hexdigest(text.encode(errors="backslashreplace"))


@cache
def _own_version() -> str:
    """Changes with any source file of irc, released or not, and with the numpy that folds constants."""
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    stamps = [(file.name, (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    return key(VERSION, np.__version__, stamps)


def stored_object(name: str) -> bytes | None:
    """The object code under a key, unless it is missing or damaged."""
    with suppress(OSError):
        if (entry := _object_path(name).read_bytes()) == _sealed(name, entry[4:]):
            mark_used(_object_path(name))
            return entry[4:]
    return None


def store_object(name: str, content: bytes) -> None:
    store(_object_path(name), len(content), lambda stream: stream.write(_sealed(name, content)))


def _object_path(name: str) -> Path:
    return folder() / "objects" / f"{name}.o"


def _sealed(name: str, content: bytes) -> bytes:
    return zlib.crc32(name.encode() + content).to_bytes(4) + content


def program_path(*parts: object) -> Path:
    return folder() / "programs" / f"{key(_own_version(), *parts)}.ircx"


def mark_used(path: Path) -> None:
    """Only the time of access changes, since a new time of modification means new contents."""
    with suppress(OSError):
        status = path.stat()
        os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))


def store(path: Path, size: int, write: Callable[[BinaryIO], object]) -> None:
    """Add an entry of about `size` bytes, and make room for it by dropping those least recently used."""
    if size >= (limit := _limit()):
        return
    with suppress(OSError):
        if int.from_bytes(os.urandom(8)) % limit < _SWEEPS * max(size, _DISK_BLOCK):
            _evict(limit - size)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as [stream]:
            write(stream)


def _limit() -> int:
    text = os.environ.get("IRC_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 2**20)
    raise IrcError(f"IRC_CACHE_MB must be a number of megabytes, not {text!r}")


def _evict(room: int) -> None:
    """Files of other names are not the cache's, and stay."""
    entries = []
    for path in (*folder().glob("objects/*"), *folder().glob("programs/*")):
        with suppress(OSError):  # Another process may be evicting too.
            if _ENTRY.fullmatch(path.name):
                status = path.stat()
                entries.append((status.st_atime_ns, max(status.st_size, _DISK_BLOCK), path))
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                path.unlink()
