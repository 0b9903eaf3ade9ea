"""Weights in a file of their own: mapped on reading, and streamed on writing."""

import hashlib
import math
import mmap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from irc.core.element_type import Array
from irc.core.errors import IrcError
from irc.core.memory import release_pages

_CHUNK_BYTES = 1 << 21
_ALIGNMENT = 64
_DIGEST_BYTES = 32


class WeightsFile:
    """Gives each tensor its place first, and writes them all later, followed by their SHA-256.

    The model repeats the digest, so that `mapped` can match a pair without reading the weights.
    """

    def __init__(self) -> None:
        self.arrays: dict[int, tuple[int, Array]] = {}
        self._size = 0

    def place(self, array: Array) -> int:
        """The offset at which `array` will lie."""
        if id(array) not in self.arrays:
            self.arrays[id(array)] = self._size, array
            self._size += array.nbytes + -array.nbytes % _ALIGNMENT
        return self.arrays[id(array)][0]

    def write(self, stream: BinaryIO) -> str:
        """Write the file, and return the digest."""
        digest = hashlib.sha256()
        for _, array in self.arrays.values():
            for chunk in chunks(array):
                digest.update(chunk.data)
                stream.write(chunk.data)
            stream.write(bytes(-array.nbytes % _ALIGNMENT))
        stream.write(digest.digest())
        return digest.hexdigest()


def weights_path(model: Path, suffix: str) -> Path:
    """Beside the model or, where that is a link with no weights beside it, beside its target."""
    beside = model.with_suffix(suffix)
    return model.resolve().with_suffix(suffix) if model.is_symlink() and not beside.exists() else beside


def mapped(path: Path, digest: str | None = None) -> Array:
    """The bytes of a file, read-only and not read until used. A `WeightsFile` must have `digest`."""
    try:
        if not path.is_file():
            raise IrcError(f"the weights file {path.name} is missing; it belongs beside the model")
        with path.open("rb") as stream:
            content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    except OSError as error:
        raise IrcError(f"cannot read the weights file {path.name}: {error.strerror}") from None
    if digest is not None and content[-_DIGEST_BYTES:].hex() != digest:
        raise IrcError(f"the weights file {path.name} is cut short or belongs to another model")
    return np.frombuffer(content, np.uint8)[: None if digest is None else -_DIGEST_BYTES]


def shaped(elements: Array, shape: Sequence[int]) -> Array:
    """`elements.reshape(shape)`, for a shape that a file gave."""
    if elements.size != math.prod(shape):
        raise IrcError(f"the shape {list(shape)} needs {math.prod(shape)} elements, not {elements.size}")
    try:
        return elements.reshape(shape)
    except ValueError as error:  # An empty tensor can have other sizes that numpy finds too large.
        raise IrcError(f"no tensor can have the shape {list(shape)}: {error}") from None


def chunks(array: Array) -> Iterator[Array]:
    """The bytes of an array in row-major order. Mapped pages are given back after each piece."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    step = _CHUNK_BYTES // array.itemsize
    for start in range(0, array.size, step):
        yield flat[start : start + step].view(np.uint8)
        release_pages(array)
