"""Weights in a file of their own: mapped on reading, and streamed on writing."""

import math
import mmap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from irc.core.element_type import Array
from irc.core.errors import IrcError

_CHUNK_BYTES = 1 << 24


def mapped(path: Path) -> Array:
    """The bytes of a file, read-only. None of them is read until it is used."""
    try:
        if not path.is_file():
            raise IrcError(f"the weights file {path.name} is missing; it belongs beside the model")
        with path.open("rb") as stream:
            content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    except OSError as error:
        raise IrcError(f"cannot read the weights file {path.name}: {error.strerror}") from None
    return np.frombuffer(content, np.uint8)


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
        if array.size >= step:
            _release_pages(array)


def _release_pages(array: Array) -> None:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    # A writable mapping may hold changes that exist nowhere else.
    if isinstance(owner, mmap.mmap) and memoryview(owner).readonly and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
