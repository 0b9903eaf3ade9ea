"""The engine on Intel's matrix unit, AMX.

A matrix register holds 16 rows of 64 bytes. Registers 0 to 3 hold sums, 4 and 5 the left side, and 6 and 7
the weights. The unit works beside the vector units, so the rows of one tile are handed out to be finished
between the steps of the next.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from attrs import frozen

from irc.backends.cpu.codegen import Builder, Index, Pointer, Target, Value, ceil_div, i8, i32, u8
from irc.backends.cpu.kernels.arithmetic import Array, integer_arithmetic
from irc.backends.cpu.kernels.integer.engines import Engine, Left, Right
from irc.backends.cpu.kernels.microkernel import MAX_TILE_VECTORS, Runs, best_tile
from irc.backends.cpu.kernels.tasks import CACHE_LINE

ROWS, ROW_BYTES = 16, 64
_LEFT, _RIGHT, _REGISTERS = 4, 6, 8
_LAYOUT = (
    b"\1".ljust(16, b"\0")
    + (ROW_BYTES.to_bytes(2, "little") * _REGISTERS).ljust(32, b"\0")
    + bytes([ROWS] * _REGISTERS).ljust(16, b"\0")
)
"""Palette 1, and then each register's bytes in a row, and its rows."""
_SPEEDUP = 4
"""Over vectors, in practice."""


def best_engine(target: Target, columns: int) -> Engine:
    arithmetic = integer_arithmetic(target)
    if not target.has("amx-int8"):
        return Engine(arithmetic, best_tile(arithmetic, columns).vectors)
    vectors = ceil_div(columns, target.lanes)
    return MatrixEngine(arithmetic, ceil_div(vectors, ceil_div(vectors, MAX_TILE_VECTORS)))


def _move(direction: str, register: int, start: Pointer, stride: Index) -> None:
    b = start.b
    b.call_void(f"llvm.x86.tile{direction}64", b.value(register, i8), start, b.value(stride))


@frozen
class MatrixEngine(Engine):
    """A panel is a strip for each vector of columns. A pass takes two halves of a tile by two strips."""

    needs_even_rows = True

    @property
    def rows(self) -> int:
        return 2 * ROWS

    @property
    def step(self) -> int:
        return ROW_BYTES

    @property
    def sums_bytes(self) -> int:
        return 2 * super().sums_bytes

    def work(self, depth: Any) -> Any:
        return super().work(depth // _SPEEDUP)

    def line(self, word: Index, vector: Index, words: Index) -> Index:
        return vector * words + word

    def arranged(self, words: Array) -> Array:
        return words.transpose(0, 2, 1)

    @contextmanager
    def started(self, b: Builder) -> Iterator[None]:
        """The registers are released afterwards, since the system would save all 8 KiB at each switch."""
        b.call_void("llvm.x86.ldtilecfg", b.data(_LAYOUT))
        yield
        b.call_void("llvm.x86.tilerelease")

    def multiply(
        self,
        left: Left,
        runs: Runs,
        right: Right,
        sums: Pointer,
        prefetch: Callable[[Value, Value], None] = lambda panel, row: None,
    ) -> Iterator[tuple[Value, Value, Pointer]]:
        b, passes, width = sums.b, ceil_div(self.vectors, 2), self.columns
        initial, steps = b.stack(i32, width), b.value(runs.number * runs.steps)
        tiles, strip = (left.rows + (self.rows - 1)) // self.rows, steps * (ROWS * ROW_BYTES)
        # Each step finishes some rows of the last tile, and fetches some lines of the next panel.
        quota, pace = _rounded_up(self.rows, steps * passes), _rounded_up(ROWS * self.vectors, tiles * passes)
        panel, first = b.variable(right.panels[0]), b.variable(b.value(0))
        weights, ahead = b.variable(sums.cast(u8)), b.variable(sums.cast(u8))
        last_panel, next_row, last_end = (b.variable(b.value(0)) for _ in range(3))
        last_sums, count = b.variable(sums), (right.panels[1] - right.panels[0]) * tiles
        for index in b.range(count + 1):  # The last round only finishes.
            is_live, end = index < count, (first.value + self.rows).at_most(left.rows)
            with b.when(is_live & first.value.eq(0)):
                weights.value = right.prepare(panel.value, initial).cast(u8)
                ahead.value = weights.value + right.stream
            halves = is_live.select((end - first.value > ROWS).select(2, 1), 0)
            top = first.value.at_most(left.rows - halves * ROWS).at_least(0)  # So that it reads no further.
            own_sums, lead = sums + (index & 1) * (self.rows * width), first.value - next_row.value
            for pair in b.range(0, self.vectors, 2):
                for register, _, side in self._registers(halves, pair):
                    _move("loadd", register, initial + (pair + side) * ROWS, 0)
                cursor = b.variable(weights.value + strip * pair)
                for run in b.range(is_live.select(runs.number, 1)):
                    start = left.start + top * left.stride + runs.offsets[run]
                    for step in b.range(b.value(runs.steps).at_least(1)):
                        stepping = (step < runs.steps).select(halves, 0)
                        for register, half, side in self._registers(stepping, pair):
                            if side == 0:
                                rows = start + step * ROW_BYTES + left.stride * (half * ROWS)
                                _move("loadd", _LEFT + half, rows, left.stride)
                            if half == 0:
                                _move("loadd", _RIGHT + side, cursor.value + strip * side, ROW_BYTES)
                            operands = (b.value(n, i8) for n in (register, _LEFT + half, _RIGHT + side))
                            b.call_void("llvm.x86.tdpbusd", *operands)
                        cursor.value += ROWS * ROW_BYTES
                        for _ in b.range(is_live.select(pace, 0)) if right.stream else ():
                            ahead.value.prefetch(2)
                            ahead.value += CACHE_LINE
                        stop = (next_row.value + is_live.select(quota, self.rows)).at_most(last_end.value)
                        for row in b.range(next_row.value, stop):
                            prefetch(panel.value, (row + lead).at_most(end - 1))
                            yield last_panel.value, row, last_sums.value + row * width
                        next_row.value = stop
                for register, half, side in self._registers(halves, pair):
                    _move("stored", register, own_sums + (half * width + pair + side) * ROWS, 4 * width)
            last_panel.value, next_row.value, last_end.value = panel.value, first.value, end
            last_sums.value, wraps = own_sums + top * -width, end.eq(left.rows)
            panel.value, first.value = wraps.select(panel.value + 1, panel.value), wraps.select(0, end)

    def _registers(self, halves: Value, pair: Value) -> Iterator[tuple[int, int, int]]:
        """The registers of a pass's sums, each with its half and its strip, in a branch for each shape."""
        b, whole = halves.b, self.vectors - self.vectors % 2
        for count in b.switch(halves, [2, 1, 0]):
            for is_whole in b.either(pair < whole) if count and 0 < whole < self.vectors else [whole > 0]:
                places = [(half, side) for half in range(count) for side in range(1 + is_whole)]
                yield from ((register, *place) for register, place in enumerate(places))


def _rounded_up(dividend: int, divisor: Value) -> Value:
    return (dividend - 1) // divisor.at_least(1) + 1
