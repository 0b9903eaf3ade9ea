"""A model's weights as its kernels read them: copied, packed, and held once for all its variants."""

import threading
from collections.abc import Iterator, Mapping
from types import EllipsisType

import numpy as np
import xxhash
from numpy.typing import NDArray

from irc._system.pages import huge_pages
from irc.backends.cpu.program.buffers import Packing
from irc.backends.cpu.runtime.tensors import address_of
from irc.core.element_type import Array
from irc.core.memory import discard, release_pages

_CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_PART_BYTES = 8 << 20
_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 16, 1 << 25
"""A block is freed as a whole, once the cache has its weights."""

Bytes = NDArray[np.uint8]


class WeightStore:
    """Weights lie in the order of their first use, each named by a digest of what it was made from."""

    def __init__(self, packed: Mapping[str, memoryview]) -> None:
        self.blobs = dict(packed)
        self._free, self._size = np.zeros(0, np.uint8), 0
        self._placing = threading.Lock()

    def add(self, constant: Array | Packing) -> str:
        """Several threads may add at once. A blob is whole when they have all returned."""
        packer, sources = constant if isinstance(constant, Packing) else (None, (constant,))
        digest = xxhash.xxh3_128(repr(packer).encode())
        for source in sources:
            digest.update(b"none" if source is None else _digest(source))
        size = constant.packer.packed_bytes if isinstance(constant, Packing) else constant.nbytes
        if (blob := self._place(name := digest.hexdigest(), size)) is not None:
            _fill(blob, constant)
        for source in sources:
            if source is not None:
                discard(source)
        return name

    def _place(self, name: str, size: int) -> Bytes | None:
        """Zeroed bytes that start on a cache line. None if the name has some already."""
        room = size + -size % _CACHE_LINE
        with self._placing:
            if name in self.blobs:
                return None
            if room > len(self._free):
                self._free = _block(max(room, _FIRST_BLOCK, min(8 * self._size, _LARGEST_BLOCK)))
            blob, self._free = self._free[:size], self._free[room:]
            self._size += room
            self.blobs[name] = blob.data
        return blob


def _fill(blob: Bytes, constant: Array | Packing) -> None:
    if isinstance(constant, Packing):
        constant.packer.pack(*constant.sources, blob)
        return
    copy = blob.view(constant.dtype).reshape(constant.shape)
    for part in _parts(constant):
        copy[part] = constant[part]


def _block(size: int) -> Bytes:
    """A large one takes memory only where it is touched."""
    alignment = _CACHE_LINE if size < _HUGE_PAGE // 2 else _HUGE_PAGE
    try:
        pages = bytearray(size + alignment) if alignment == _CACHE_LINE else huge_pages(size + 2 * alignment)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error
    block = np.frombuffer(pages, np.uint8)
    return block[-address_of(block) % alignment :][:size]


def _digest(array: Array) -> bytes:
    """The elements are read as they lie in memory, which spares a copy of a transposed matrix."""
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    digest = xxhash.xxh3_128(repr((array.dtype.name, array.shape, order)).encode())
    for part in _parts(as_stored := array.transpose(order)):
        digest.update(np.ascontiguousarray(as_stored[part]).reshape(-1).view(np.uint8).data)
    return digest.digest()


def _parts(array: Array) -> Iterator[slice | EllipsisType]:
    """Indices that cover an array. A large one lets go of its file's pages after each part."""
    if array.nbytes <= _PART_BYTES:
        yield ...
        return
    step = max(_PART_BYTES * len(array) // array.nbytes, 1)
    for start in range(0, len(array), step):
        yield slice(start, start + step)
        release_pages(array)
