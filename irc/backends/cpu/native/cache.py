"""Object code kept on disk between processes. Any fault of the cache only costs a compilation."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = 32


def folder() -> Path:
    return Path(os.environ.get("IRC_CACHE") or platformdirs.user_cache_dir("irc")) / "objects"


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The entry for `key`, built and stored if it is missing or damaged."""
    path = folder() / key
    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:_CHECKSUM_BYTES] == _checksum(key, entry[_CHECKSUM_BYTES:]):
            return entry[_CHECKSUM_BYTES:]
    content = build()
    with suppress(OSError):
        _replace(path, _checksum(key, content) + content)
    return content


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _replace(path: Path, content: bytes) -> None:
    """Write beside `path` and rename, so that another process sees all of an entry or none."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".draft")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
