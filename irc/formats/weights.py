"""Weights in a file of their own: mapped on reading, and streamed on writing."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from irc._system.mapping import mapped
from irc.core.element_type import Array
from irc.core.errors import IrcError
from irc.core.limits import MAX_INFERRED_INPUT
from irc.core.memory import release_pages
from irc.formats.companions import note_use, weights_path
from irc.formats.files import check_no_pointer

READ_BYTES = 1 << 24
"""Less than this is read into memory, where nothing that happens to the file can harm it."""

_CHUNK_BYTES = 1 << 21
_ALIGNMENT = 64
_DIGEST_BYTES = 32
_MARK = b"irc-weights:"


class WeightsFile:
    """Gives each tensor its place first, and writes them all later, followed by a mark and their SHA-256.

    The model repeats the digest, so that `read_weights` can match a pair without reading the weights.
    """

    def __init__(self) -> None:
        self.arrays: dict[object, tuple[int, Array]] = {}
        self._size = 0

    def place(self, array: Array) -> int:
        """The offset at which `array` will lie."""
        key = (array.ctypes.data, array.nbytes) if array.flags.c_contiguous else id(array)  # Views share one.
        if key not in self.arrays:
            self.arrays[key] = self._size, array
            self._size += array.nbytes + -array.nbytes % _ALIGNMENT
        return self.arrays[key][0]

    def write(self, stream: BinaryIO) -> str:
        """Write the file, and return the digest."""
        import hashlib

        digest = hashlib.sha256()
        for _, array in self.arrays.values():
            for chunk in chunks(array):
                digest.update(chunk.data)
                stream.write(chunk.data)
            stream.write(bytes(-array.nbytes % _ALIGNMENT))
        stream.write(_MARK + digest.digest())
        return digest.hexdigest()


def read_weights(model: Path, suffix: str, digest: str | None) -> Array:
    """The bytes of the file beside `model`, read-only. `digest` is the one that the model holds, if any."""
    path = weights_path(model, suffix)
    place = f"the weights file {path.name}"
    try:
        if not path.is_file():
            raise IrcError(f"{place} is missing; it belongs beside the model")
        content = mapped(path, read_below=READ_BYTES)
        note_use(model, path)
    except OSError as error:
        raise IrcError(f"cannot read {place}: {error.strerror}") from None
    check_no_pointer(content, place)
    has_digest = digest is not None or content[:-_DIGEST_BYTES][-len(_MARK) :] == _MARK
    if has_digest and content[-_DIGEST_BYTES:].hex() != digest:
        raise IrcError(f"{place} is cut short or belongs to another model")
    return np.frombuffer(content, np.uint8)[: -_DIGEST_BYTES if has_digest else None]


def detached_if_small(array: Array) -> Array:
    """Inference and printing read small constants at any time, so those are no views of a file."""
    if array.size > MAX_INFERRED_INPUT:
        return array
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def shaped(elements: Array, shape: Sequence[int]) -> Array:
    """`elements.reshape(shape)`, for a shape that a file gave."""
    if elements.size != math.prod(shape):
        raise IrcError(f"the shape {list(shape)} needs {math.prod(shape)} elements, not {elements.size}")
    try:
        return detached_if_small(elements.reshape(shape))
    except ValueError as error:  # An empty tensor can have other sizes that numpy finds too large.
        raise IrcError(f"no tensor can have the shape {list(shape)}: {error}") from None


def chunks(array: Array) -> Iterator[Array]:
    """The bytes of an array in row-major order. Mapped pages are given back after each piece."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    step = _CHUNK_BYTES // array.itemsize
    for start in range(0, array.size, step):
        yield flat[start : start + step].view(np.uint8)
        release_pages(array)
