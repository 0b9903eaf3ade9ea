"""The weights file beside a `.irc` file: aligned tensors, then their SHA-256.

The text repeats the digest, so a pair is matched without reading the weights.
"""

import hashlib
from pathlib import Path
from typing import BinaryIO

from irc.core.element_type import Array
from irc.core.errors import IrcError
from irc.formats.weights import chunks, mapped

_ALIGNMENT = 64
_DIGEST_BYTES = 32


def sidecar_path(model: Path) -> Path:
    """Beside the model or, where that is a link with no weights beside it, beside its target."""
    beside = model.with_name(model.name + ".bin")
    return sidecar_path(model.resolve()) if model.is_symlink() and not beside.exists() else beside


def open_sidecar(model: Path, digest: str) -> Array:
    """The mapped bytes of the tensors, if the file is the one that the model was written with."""
    path = sidecar_path(model)
    content = mapped(path)
    if content[-_DIGEST_BYTES:].tobytes().hex() != digest:
        raise IrcError(f"the weights file {path.name} is cut short or belongs to another model")
    return content[:-_DIGEST_BYTES]


class Sidecar:
    """Gives each tensor its place first, and writes them all later."""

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
