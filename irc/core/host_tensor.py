"""Tensors in host memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from irc.core.element_type import Array, ElementType
from irc.core.errors import IrcError, expect


class HostTensor:
    """A numpy array with an element type. It shares the array's memory."""

    __slots__ = ("data", "element_type")

    def __init__(self, data: ArrayLike) -> None:
        self.data: Array = np.asarray(data)
        self.element_type = ElementType.of(self.data.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def deep_copy(self) -> HostTensor:
        return HostTensor(self.data.copy())

    def split(self, sizes: Sequence[int]) -> list[HostTensor]:
        """Views of consecutive parts along axis 0. `concat` is the exact inverse."""
        expect(sizes, Iterable, "the sizes of the parts", "a list")
        sizes = list(sizes)
        if not self.shape or not sizes or min(sizes) < 0 or sum(sizes) != self.shape[0]:
            raise IrcError(f"cannot split {self} along axis 0 into sizes {sizes}")
        return [HostTensor(part) for part in np.split(self.data, np.cumsum(sizes)[:-1])]

    @staticmethod
    def concat(tensors: Sequence[HostTensor]) -> HostTensor:
        """Join tensors that differ only along axis 0."""
        for tensor in tensors:
            expect(tensor, HostTensor, "each part")
        layouts = {(tensor.element_type, tensor.shape[1:]) for tensor in tensors}
        if len(layouts) != 1 or not all(tensor.shape for tensor in tensors):
            raise IrcError(f"cannot join {list(tensors)} along axis 0")
        return HostTensor(np.concatenate([tensor.data for tensor in tensors]))

    def __repr__(self) -> str:
        return f"HostTensor({self.element_type}{list(self.shape)})"
