"""Small pieces that the kernels share: covering a row with vectors, copying and transposing."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from attrs import frozen

from irc.backends.cpu.codegen import Builder, Index, Pointer, Value, i32


@frozen
class Rows:
    """A matrix in memory, which gives the address of a row when called."""

    start: Pointer
    stride: Index

    def __call__(self, row: Index) -> Pointer:
        return self.start + row * self.stride

    def part(self, row: Index, column: Index = 0) -> "Rows":
        return Rows(self(row) + column, self.stride)


class Piece(NamedTuple):
    """One vector's part of a row."""

    offset: Index
    lanes: int
    mask: Value | None = None

    def load(self, row: Pointer) -> Value:
        return (row + self.offset).load(self.lanes, self.mask)

    def store(self, row: Pointer, value: Value) -> None:
        (row + self.offset).store(value, self.mask)


def unrolled_pieces(b: Builder, count: int, start: int = 0) -> Iterator[Piece]:
    """Cover a short row. Its end takes a narrower vector, which needs no mask if it is a power of two."""
    for offset in range(start, count, b.target.lanes):
        used = min(count - offset, b.target.lanes)
        lanes = 1 << (used - 1).bit_length()
        yield Piece(offset, lanes, None if used == lanes else b.iota(i32, lanes) < used)


def wide_pieces(b: Builder, count: int) -> Iterator[Piece]:
    """Cover a short row with up to four vectors at a time, which as bytes make one."""
    start = 0
    for lanes in (4 * b.target.lanes, 2 * b.target.lanes):
        while start + lanes <= count:
            yield Piece(start, lanes)
            start += lanes
    yield from unrolled_pieces(b, count, start)


def whole_pieces(b: Builder, count: int) -> list[Piece]:
    """Cover a short row with vectors that all have the target's lanes."""
    lanes = b.target.lanes
    masks = [b.iota(i32, lanes) < count - at if count - at < lanes else None for at in range(0, count, lanes)]
    return [Piece(index * lanes, lanes, mask) for index, mask in enumerate(masks)]


def pieces(b: Builder, count: Index) -> Iterator[Piece]:
    """Cover a row with a loop of whole vectors, and then its end."""
    lanes = b.target.lanes
    whole = count & -lanes
    if not isinstance(whole, int) or whole > 0:
        for offset in b.range(0, b.setting(whole), lanes):
            yield Piece(offset, lanes)
    if isinstance(count, int):
        yield from unrolled_pieces(b, count, count & -lanes)
    else:
        with b.when(whole < count):
            yield Piece(whole, lanes, b.first_lanes(count - whole, lanes))


def clear(row: Pointer, count: Index, fill: Value | None = None) -> None:
    """Write zeros, or else `fill`, in whole vectors, so `row` needs a vector of slack."""
    b = row.b
    lanes = b.target.lanes if fill is None else b.target.lanes * 32 // fill.type.bits
    vector = b.value(0 if fill is None else fill, row.element.vector(lanes))
    for offset in b.range(0, count, lanes):
        (row + offset).store(vector)


def _unzip(x: Value, y: Value) -> tuple[Value, Value]:
    """The even lanes and the odd lanes of x followed by y."""
    return x.shuffle(range(0, 2 * x.lanes, 2), y), x.shuffle(range(1, 2 * x.lanes, 2), y)


def transposed(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors."""
    vectors = list(rows)
    for _ in range(len(vectors).bit_length() - 1):
        pairs = [_unzip(x, y) for x, y in zip(vectors[::2], vectors[1::2], strict=True)]
        vectors = [even for even, _ in pairs] + [odd for _, odd in pairs]
    return vectors


def lane_sums(rows: Sequence[Value]) -> Value:
    """A vector with the sum of each vector of a square."""
    while len(rows) > 1:
        pairs = [_unzip(x, y) for x, y in zip(rows[::2], rows[1::2], strict=True)]
        rows = [even + odd for even, odd in pairs]
    return rows[0]


def transpose(
    source: Rows,
    target: Rows,
    rows: Index,
    columns: Index,
    convert: Callable[[Value], Value] = lambda vector: vector,
) -> None:
    """target[j, i] = convert(source[i, j]), which touches nothing outside the two matrices."""
    b, lanes = source.start.b, source.start.b.target.lanes
    square = b.stack(target.start.element, lanes * lanes)  # The loops through it keep the code short.
    for i in b.range(0, rows, lanes):
        row_mask = b.first_lanes(rows - i, lanes)
        for j in b.range(0, columns, lanes):
            column_mask = b.first_lanes(columns - j, lanes)
            for row in b.range((rows - i).at_most(lanes)):
                vector = (source(i + row) + j).load(lanes, column_mask)
                (square + row * lanes).store(convert(vector))
            slots = [square + row * lanes for row in range(lanes)]
            for slot, vector in zip(slots, transposed([slot.load(lanes) for slot in slots]), strict=True):
                slot.store(vector)
            for row in b.range((columns - j).at_most(lanes)):
                (target(j + row) + i).store((square + row * lanes).load(lanes), row_mask)
