"""Matrices of weights that stay narrower than f32 in memory, and the operations that read them."""

import math
from typing import Literal, NamedTuple

from attrs import frozen

from irc.backends.cpu.program.operations import Operation

Storage = Literal["u8", "u16", "f16", "bf16", "f32"]

LONGEST_SPAN = 32
SPAN_HEADER_BYTES = 16


class Coding(NamedTuple):
    """A weight is `(level - zero) * scale`. A `block` of neighbours along the depth shares the last two."""

    bits: int
    block: int
    half: Storage | None = None
    """What a code of 16 bits is. A narrower one is an unsigned integer."""
    table: bytes = b""
    """The level of each code in f32, unless the code is its own level."""
    zero: int = 0
    """That of every block, or else a typical one."""
    zeros: Storage | None = None
    scales: Storage | None = None

    @property
    def span(self) -> int:
        """The elements of the depth that kernels take in one go. They lie within a block."""
        return math.gcd(self.block, LONGEST_SPAN)

    @property
    def is_integer(self) -> bool:
        """Whether its levels fit in bytes."""
        return self.bits <= 8 and not self.table


class CodeLayout(NamedTuple):
    """How the codes of a [columns, depth] matrix lie in the array that the model has."""

    type: str
    strides: tuple[int, ...]
    per_item: int
    high_first: bool


class CodedMatrix(NamedTuple):
    """Its weights are the stored codes, the scales and the zero points."""

    coding: Coding
    depth: int
    columns: int
    layout: CodeLayout

    @property
    def spans(self) -> int:
        return -(-self.depth // self.coding.span)


@frozen
class RoundRows(Operation):
    """Rows of f32 to bytes, with a scale for each span, for products with weights of one coding."""

    depth: int
    span: int
    bits: int
    zero: int

    @property
    def row_bytes(self) -> int:
        return -(-self.depth // self.span) * (SPAN_HEADER_BYTES + self.span)


@frozen
class MultiplyCoded(Operation):
    matrix: CodedMatrix
    is_rounded: bool
    """Whether its rows come from RoundRows."""


@frozen
class LookUpCoded(Operation):
    """The columns at some valid indices, each as a row of f32."""

    matrix: CodedMatrix
