"""The inner loop of a product of bytes on Intel's matrix unit, AMX.

A matrix register holds 16 rows of 64 bytes. Registers 0 to 3 hold sums, 4 and 5 the left side, and 6 and 7
the weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from attrs import frozen

from irc.backends.cpu.codegen import Builder, Index, Pointer, i8, i32, i64, u8
from irc.backends.cpu.kernels.tasks import CACHE_LINE

ROWS, ROW_BYTES = 16, 64
_LEFT, _RIGHT, _REGISTERS = 4, 6, 8
_LAYOUT = (
    b"\1".ljust(16, b"\0")
    + (ROW_BYTES.to_bytes(2, "little") * _REGISTERS).ljust(32, b"\0")
    + bytes([ROWS] * _REGISTERS).ljust(16, b"\0")
)
"""Palette 1, and then each register's bytes in a row, and its rows."""


@contextmanager
def matrix_unit(b: Builder) -> Iterator[None]:
    """The registers are released afterwards, since the system would save all 8 KiB at each switch."""
    b.call_void("llvm.x86.ldtilecfg", b.data(_LAYOUT))
    yield
    b.call_void("llvm.x86.tilerelease")


def _move(direction: str, register: int, start: Pointer, stride: Index) -> None:
    b = start.b
    b.call_void(f"llvm.x86.tile{direction}64", b.value(register, i8), start, b.value(stride))


@frozen
class MatrixMicrokernel:
    """One or two registers' rows, as the task says, by `vectors` strips of 16 columns."""

    vectors: int

    def emit(self, b: Builder) -> None:
        left, offsets, panel = b.pointer(u8), b.pointer(i64), b.pointer(u8)
        initial, sums, upcoming = b.pointer(i32), b.pointer(i32), b.pointer(u8)
        stride, runs, steps, pace = b.integers(4)
        strip, width = runs * steps * (ROWS * ROW_BYTES), self.vectors * ROWS
        for halves in b.switch(b.task, [1, 2]):
            ahead = b.variable(upcoming)
            for first in range(0, self.vectors, 2):
                strips = range(first, min(first + 2, self.vectors))
                places = [(half, vector) for half in range(halves) for vector in strips]
                for register, (_, vector) in enumerate(places):
                    _move("loadd", register, initial + vector * ROWS, 0)
                weights = b.variable(panel + strip * first)
                for run in b.range(runs):
                    start = left + offsets[run]
                    for step in b.range(steps):
                        for register, (half, vector) in enumerate(places):
                            side = vector - first
                            if side == 0:
                                rows = start + step * ROW_BYTES + stride * (half * ROWS)
                                _move("loadd", _LEFT + half, rows, stride)
                            if half == 0:
                                _move("loadd", _RIGHT + side, weights.value + strip * side, ROW_BYTES)
                            operands = (b.value(n, i8) for n in (register, _LEFT + half, _RIGHT + side))
                            b.call_void("llvm.x86.tdpbusd", *operands)
                        weights.value += ROWS * ROW_BYTES
                        for _ in b.range(pace):
                            ahead.value.prefetch(2)
                            ahead.value += CACHE_LINE
                for register, (half, vector) in enumerate(places):
                    _move("stored", register, sums + (half * width + vector) * ROWS, 4 * width)
