"""Tensors' bytes: comparing and streaming them without holding more than a block in memory."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from irc.core.element_type import Array, ElementType
from irc.core.memory import release_pages
from irc.formats.weights import chunks
from irc.reference.packing import pack

T = TypeVar("T")

SMALL_BYTES = 1024
_SAMPLES = 8


class Packed(NamedTuple):
    """A tensor of a narrow type whose bytes are already as a file has them."""

    stored: Array
    kind: ElementType
    shape: tuple[int, ...]


def stored_size(array: Array) -> int:
    return -(-array.size * ElementType.of(array.dtype).bitwidth // 8)


def blocks(array: Array) -> Iterator[Any]:
    """The tensor's `raw_data` in pieces."""
    bits = ElementType.of(array.dtype).bitwidth
    for chunk in chunks(array):
        yield (chunk if bits >= 8 else pack(chunk, bits)).data


class ByContent(Generic[T]):
    """One item for each distinct tensor. A large one is read whole only if a sample of it recurs."""

    def __init__(self, make: Callable[[Array], T]) -> None:
        self._make = make
        self._items: dict[Any, T] = {}
        self._first: dict[Any, Array] = {}
        self._digests: dict[int, tuple[Array, bytes]] = {}

    def __getitem__(self, array: Array) -> T:
        key = self._key(array)
        if key not in self._items:
            self._items[key] = self._make(array)
        return self._items[key]

    def _key(self, array: Array) -> Any:
        if array.dtype == object:
            return array.shape, tuple(array.flat)
        if array.nbytes <= SMALL_BYTES:
            return array.dtype, array.shape, array.tobytes()
        sample = array.dtype, array.shape, array.flat[:: array.size // _SAMPLES + 1].tobytes()
        release_pages(array)
        first = self._first.setdefault(sample, array)
        if first is array or self._digest(first) == self._digest(array):
            return sample
        return sample, self._digest(array)

    def _digest(self, array: Array) -> bytes:
        if id(array) not in self._digests:
            digest = hashlib.sha256()
            for block in blocks(array):
                digest.update(block)
            self._digests[id(array)] = array, digest.digest()
        return self._digests[id(array)][1]
