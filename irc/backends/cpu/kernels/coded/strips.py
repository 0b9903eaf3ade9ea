"""The layout of coded weights: strips of 16 columns, each of which is one stream through memory.

A strip is a run of blocks. A block is its columns' scales, their zero points, and then lines of 64 bytes with
a word for each column. Byte j of a word holds the codes j, j + 4, and so on, from its lowest bits up. So one
shift and one mask give four neighbours along the depth, and no sum runs across lanes. Codes of 16 bits simply
come a row of the strip at a time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from attrs import frozen

from irc.backends.cpu.codegen import Index, Pointer, Value, ceil_div, f32, halves, i32, u8, u16, u32
from irc.backends.cpu.kernels.arithmetic import Array
from irc.backends.cpu.kernels.tasks import CACHE_LINE, round_up
from irc.backends.cpu.program.coding import CodedMatrix, Coding, Storage
from irc.core.element_type import ElementType
from irc.ops.weights.codes import Codes

STRIP = 16
"""The columns of a strip."""
STREAM_AHEAD = 4096
"""How many bytes ahead a strip is fetched while a single row passes over it."""
_PACKED_AT_ONCE = 1 << 18
_BYTES: dict[Storage | None, int] = {None: 0, "u8": 1, "u16": 2, "f16": 2, "bf16": 2, "f32": 4}
_MANTISSA_ONE = 2.0**23
"""The float whose last bit counts 1, so that an integer can be put into it by a bitwise or."""


def header_bytes(coding: Coding) -> int:
    return STRIP * (_BYTES[coding.scales] + _BYTES[coding.zeros])


def span_bytes(coding: Coding) -> int:
    return STRIP * coding.span * coding.bits // 8


def block_bytes(coding: Coding) -> int:
    return header_bytes(coding) + coding.block // coding.span * span_bytes(coding)


@frozen
class Strips:
    """Packs a matrix."""

    matrix: CodedMatrix

    @property
    def count(self) -> int:
        return ceil_div(self.matrix.columns, STRIP)

    @property
    def strip_bytes(self) -> int:
        coding, depth, *_ = self.matrix
        return ceil_div(depth, coding.block) * header_bytes(coding) + self.matrix.spans * span_bytes(coding)

    @property
    def packed_bytes(self) -> int:
        return self.count * self.strip_bytes

    def pack(self, stored: Array, scales: Array | None, zeros: Array | None, out: Array) -> None:
        """`scales` and `zeros` broadcast to [columns, blocks]. The zeros count from the lowest code."""
        coding, depth, columns, layout = self.matrix
        codes = Codes(stored, ElementType.of(layout.type), (columns, depth), *layout[1:])
        blocks, strips = ceil_div(depth, coding.block), out.reshape(self.count, self.strip_bytes)
        headers = [
            (np.broadcast_to(numbers, (columns, blocks)), ElementType.of(storage).dtype)
            for numbers, storage in ((scales, coding.scales), (zeros, coding.zeros))
            if numbers is not None and storage is not None
        ]
        step = round_up(max(_PACKED_AT_ONCE // depth, 4 * STRIP), STRIP)
        for first in range(0, columns, step):
            end = min(first + step, columns)
            parts = [numbers[first:end].astype(dtype) for numbers, dtype in headers]
            parts.append(_words(codes.rows(first, end), coding, blocks * coding.block))
            joined = np.concatenate([_by_strip(part, blocks) for part in parts], axis=2)
            strips[first // STRIP :][: len(joined)] = joined.reshape(len(joined), -1)[:, : self.strip_bytes]


def _words(codes: Array, coding: Coding, depth: int) -> Array:
    """Each column's codes, made unsigned and padded to `depth`, in the units that lie side by side."""
    unsigned = np.zeros((len(codes), depth), f"u{codes.itemsize}")
    unsigned[:, : codes.shape[1]] = codes.view(unsigned.dtype)
    if codes.dtype.kind == "i":
        unsigned[:, : codes.shape[1]] += 1 << coding.bits - 1
    if coding.half:
        return unsigned
    quads = unsigned.view("<u4").reshape(len(codes), -1, 8 // coding.bits)
    words: Array = quads[..., 0].copy()
    for field in range(1, quads.shape[-1]):
        words |= quads[..., field] << field * coding.bits
    return words


def _by_strip(units: Array, blocks: int) -> Array:
    """From [columns, units] to the bytes of [strips, blocks, a block's units by its columns]."""
    if missing := -len(units) % STRIP:
        units = np.concatenate([units, np.zeros((missing, units.shape[1]), units.dtype)])
    arranged = np.ascontiguousarray(units.reshape(-1, STRIP, units.shape[1]).transpose(0, 2, 1))
    return arranged.view(np.uint8).reshape(len(arranged), blocks, -1)


class Level(NamedTuple):
    """A code's level less its zero point, times a power of two that spares a shift."""

    position: int
    value: Value
    gain: int


class Span:
    """Generated code's view of one span of a strip. `column` is where a vector of the target starts in it."""

    def __init__(self, coding: Coding, strip: Pointer, number: Value) -> None:
        self.coding, self.b, self.lanes = coding, strip.b, strip.b.target.lanes
        block = (number.cast(u32) // (coding.block // coding.span)).cast(number.type)
        self._header = strip + block * block_bytes(coding)
        self._codes = strip + (block + 1) * header_bytes(coding) + number * span_bytes(coding)

    @property
    def columns(self) -> range:
        return range(0, STRIP, self.lanes)

    def fetch_ahead(self) -> None:
        for offset in range(0, span_bytes(self.coding) + header_bytes(self.coding), CACHE_LINE):
            (self._codes + (STREAM_AHEAD + offset)).prefetch(2)

    def scales(self, column: int) -> Value:
        if self.coding.scales is None:
            return self.b.value(1, f32.vector(self.lanes))
        return self._numbers(self._header, self.coding.scales, column)

    def zeros(self, column: int) -> Value:
        if self.coding.zeros is None:
            return self.b.value(self.coding.zero, f32.vector(self.lanes))
        return self._numbers(self._header + STRIP * _BYTES[self.coding.scales], self.coding.zeros, column)

    def quads(self, column: int) -> Iterator[Value]:
        """For each four elements of the depth, their codes as the bytes of a word."""
        bits = self.coding.bits
        for word in self._lines(column):
            for shift in range(0, 8, bits):
                yield ((word >> shift) & 0x01010101 * ((1 << bits) - 1)).cast(i32)

    def levels(self, column: int) -> Iterator[Level]:
        coding, zeros = self.coding, self.zeros(column)
        is_shifted = coding.zeros is not None or coding.zero != 0
        if coding.half:
            for position in range(coding.span):
                level = self._numbers(self._codes, coding.half, position * STRIP + column)
                yield Level(position, level - zeros if is_shifted else level, 1)
        elif coding.table:
            for position, word, shift in self._fields(column):
                level = _looked_up(coding.table, word >> shift)
                yield Level(position, level - zeros if is_shifted else level, 1)
        else:
            yield from self._integer_levels(column, zeros)

    def _integer_levels(self, column: int, zeros: Value) -> Iterator[Level]:
        """A code stays where it lies within its half of the word."""
        bits, has_whole_zeros = self.coding.bits, self.coding.zeros in (None, "u8")
        base = self.b.value(_MANTISSA_ONE * has_whole_zeros, f32)
        origins = {shift: zeros.fma(1 << shift, base) for shift in range(0, 16, bits)}
        for position, word, shift in self._fields(column):
            field = (word >> (shift & 16)) & (((1 << bits) - 1) << shift % 16)
            number = (
                (field | base.bitcast(u32)).bitcast(f32) if has_whole_zeros else field.cast(i32).cast(f32)
            )
            yield Level(position, number - origins[shift % 16], 1 << shift % 16)

    def _fields(self, column: int) -> Iterator[tuple[int, Value, int]]:
        """Each position in the span, with the word that holds its code and the code's lowest bit."""
        bits = self.coding.bits
        for line, word in enumerate(self._lines(column)):
            for own in range(32 // bits):
                yield line * (32 // bits) + own, word, own % 4 * 8 + own // 4 * bits

    def _lines(self, column: int) -> Iterator[Value]:
        for line in range(self.coding.span * self.coding.bits // 32):
            yield (self._codes.cast(u32) + (line * STRIP + column)).load(self.lanes)

    def _numbers(self, start: Pointer, storage: Storage, offset: Index) -> Value:
        element = {1: u8, 2: u16, 4: f32}[_BYTES[storage]]
        stored = (start.cast(element) + offset).load(self.lanes)
        if storage in ("f16", "bf16"):
            return halves.from_f16(stored) if storage == "f16" else halves.from_bf16(stored)
        return stored if storage == "f32" else stored.cast(i32).cast(f32)


def _looked_up(table: bytes, codes: Value) -> Value:
    """Bits above those of a code are ignored. A table of up to 16 levels stays in registers if it can."""
    b, levels = codes.b, np.frombuffer(table, np.float32).tolist()
    if len(levels) > 16 or codes.lanes < 8:
        return b.data(table).cast(f32).gather((codes & len(levels) - 1).cast(i32))
    name = "llvm.x86.avx512.permvar.sf.512" if codes.lanes == 16 else "llvm.x86.avx2.permps"
    levels *= 16 // len(levels)
    parts = [b.constants(f32, levels[first:][: codes.lanes]) for first in range(0, 16, codes.lanes)]
    low, *high = (b.call(name, part.type, part, codes) for part in parts)
    return ((codes << 28).cast(i32) < 0).select(high[0], low) if high else low
