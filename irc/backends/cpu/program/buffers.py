"""The memory that steps read and write."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from attrs import define

from irc.backends.cpu.program.sizes import Shape, Size, product
from irc.core.element_type import Array, ElementType


class Packer(Protocol):
    """A description of a layout, whose `repr` says all of it."""

    @property
    def pack(self) -> Callable[..., None]:
        """Takes the sources, and then `packed_bytes` of zeros to fill."""

    @property
    def packed_bytes(self) -> int: ...


class Packing(NamedTuple):
    """Weights that are yet to be rearranged for a kernel."""

    packer: Packer
    sources: tuple[Array | None, ...]


@define(eq=False, repr=False)
class Buffer:
    """Dense memory: a constant, an array that outlives its segment, or else a part of the arena."""

    type: ElementType
    shape: Shape
    constant: Array | Packing | None = None
    number: int | None = None
    """For an array, the source of the measures that are its sizes."""
    origin: str = ""
    """For an array that no kernel has made, what it is. Its `shape` is then a claim to be checked."""
    has_rank: bool = True

    @property
    def bytes(self) -> Size:
        return product(self.shape) * self.type.dtype.itemsize


class Address(NamedTuple):
    buffer: Buffer
    offset: Size = 0
    """In elements."""


class Matrix(NamedTuple):
    """Rows of adjacent elements, `stride` apart."""

    start: Address
    stride: Size
