"""Protobuf's wire format for messages that hold weights, which stay in their arrays until written."""

from collections.abc import Iterable, Iterator
from typing import Any

from irc.core.element_type import Array
from irc.formats.onnx.writer.weights import blocks, stored_size

_LENGTH_DELIMITED = 2


class Rope:
    """An encoded message in pieces. Protobuf merges messages that are written one after another."""

    def __init__(self, *pieces: bytes | Array) -> None:
        self.pieces = list(pieces)
        self.size = sum([len(piece) if isinstance(piece, bytes) else stored_size(piece) for piece in pieces])

    def append(self, number: int, content: "bytes | Rope") -> "Rope":
        """Add a field of bytes, or a nested message."""
        pieces, size = (
            ([content], len(content)) if isinstance(content, bytes) else (content.pieces, content.size)
        )
        header = _varint(number << 3 | _LENGTH_DELIMITED) + _varint(size)
        self.pieces += [header, *pieces]
        self.size += len(header) + size
        return self

    def extend(self, number: int, contents: Iterable["bytes | Rope"]) -> None:
        for content in contents:
            self.append(number, content)

    def blocks(self) -> Iterator[Any]:
        for piece in self.pieces:
            if isinstance(piece, bytes):
                yield piece
            else:
                yield from blocks(piece)


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
