"""Tells whether tensors have changed, mostly without reading them.

torch's version counters miss writes through `.data`. So the memory itself is asked whether anything may have
written to it, and only then are the contents hashed.

    Memory that torch owns       is marked copy-on-write, and torch clears the mark before any write.
    A file, mapped privately     has the system's record of the pages that were written.
    Any other, such as numpy's   is hashed at every call.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import xxhash

from irc._system.writes import FilePages
from irc.formats.pytorch.tensors import as_array

_is_marked = torch._C._is_cow_tensor
_MARKINGS: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()
"""How often each storage was marked, by which a watch learns that another has renewed the mark."""


class Watch:
    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._digests = list(map(_digest, tensors))
        self._arm(tensors)

    def changed(self, tensors: Sequence[torch.Tensor]) -> list[int]:
        """The places of the tensors whose contents are not those that this watch began with."""
        if [tensor.const_data_ptr() for tensor in tensors] == self._addresses and self._pages.are_unwritten():
            doubted = [n for n, count, seen in self._marked if count[0] != seen or not _is_marked(tensors[n])]
            if not doubted:
                return [n for n in self._unguarded if _digest(tensors[n]) != self._digests[n]]
        found = [n for n, tensor in enumerate(tensors) if _digest(tensor) != self._digests[n]]
        self._arm(tensors)
        return found

    def _arm(self, tensors: Sequence[torch.Tensor]) -> None:
        self._addresses = [tensor.const_data_ptr() for tensor in tensors]
        self._kept = [tensor.untyped_storage() for tensor in tensors]  # So that no address is used again.
        self._pages, self._marked, self._unguarded = FilePages(), [], []
        for place, (tensor, storage) in enumerate(zip(tensors, self._kept, strict=True)):
            if storage.resizable() and not storage.is_shared():  # Else someone holds a pointer to it.
                count = _MARKINGS.setdefault(storage, [0])
                if not _is_marked(tensor):
                    # The clone dies at once, so no write will copy anything.
                    torch._lazy_clone(tensor.detach())
                    count[0] += 1
                self._marked.append((place, count, count[0]))
            elif not (tensor.is_contiguous() and self._pages.add(self._addresses[place], tensor.nbytes)):
                self._unguarded.append(place)


def _digest(tensor: torch.Tensor) -> bytes:
    return xxhash.xxh3_128_digest(np.ascontiguousarray(as_array(tensor)).reshape(-1).view(np.uint8).data)
