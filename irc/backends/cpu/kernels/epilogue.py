"""The elementwise work that a kernel does on its results before it stores them."""

from collections.abc import Sequence
from typing import Protocol

from irc.backends.cpu.codegen import (
    Amount,
    Builder,
    Index,
    Pointer,
    Type,
    Value,
)
from irc.backends.cpu.kernels.tasks import CACHE_LINE
from irc.backends.cpu.kernels.vectors import Piece

LINE = 16
"""The number of f32 in a cache line."""


class Epilogue(Protocol):
    """A hashable function of a result and of more arrays, for any number of lanes."""

    @property
    def types(self) -> Sequence[Type]:
        """Of what it gives, and then of each array."""

    @property
    def operands(self) -> Sequence[str]:
        """Each array is "full" (shaped as the output, which may be the same memory), "column" or "scalar"."""

    def __call__(self, b: Builder, result: Value, operands: list[Value], /) -> Value: ...


Strides = Sequence[Amount] | None
"""The elements between rows or pixels of the input, the output and each full operand. None means dense."""


def row_strides(strides: Strides, epilogue: Epilogue | None, inputs: int, outputs: int) -> Sequence[Amount]:
    full = list(epilogue.operands).count("full") if epilogue else 0
    if strides is not None and len(strides) != 2 + full:
        raise ValueError(f"expected {2 + full} strides, not {len(strides)}")
    return (inputs, *[outputs] * (1 + full)) if strides is None else strides


class Destination:
    """Where results go. It takes a step's last pointers, the operands, and then the `row_strides`."""

    def __init__(self, output: Pointer, epilogue: Epilogue | None) -> None:
        b, kinds = output.b, epilogue.operands if epilogue else ()
        own, *types = epilogue.types if epilogue else [output.element]
        self._output, self._epilogue = output.cast(own), epilogue
        pointers = [b.pointer(type) for type in types]
        self.input_stride, self._stride = b.integers(2)
        strides = [b.integer() if kind == "full" else None for kind in kinds]
        self._operands = list(zip(kinds, pointers, strides, strict=True))
        self._scalars = {pointer: pointer[0] for kind, pointer, _ in self._operands if kind == "scalar"}

    def advance(self, row: Value, column: Value) -> None:
        """Count rows and columns from here on."""
        self._output += row * self._stride + column
        self._operands = [
            (
                kind,
                pointer if kind == "scalar" else pointer + row * (0 if stride is None else stride) + column,
                stride,
            )
            for kind, pointer, stride in self._operands
        ]

    def write(self, row: Value, column: Index, piece: Piece, result: Value) -> None:
        """Finish and store a piece of the part of a row that starts at `column`."""
        if self._epilogue:
            operands = [
                self._scalars[pointer]
                if kind == "scalar"
                else piece.load((pointer if stride is None else pointer + row * stride) + column)
                for kind, pointer, stride in self._operands
            ]
            result = self._epilogue(row.b, result, operands).splat(piece.lanes)
        piece.store(self._output + row * self._stride + column, result)

    def prefetch(self, row: Value, column: Index, count: int) -> None:
        """Fetch the lines that writing `count` columns will touch."""
        full = [(pointer, stride) for _, pointer, stride in self._operands if stride is not None]
        for pointer, stride in [(self._output, self._stride), *full]:
            start = pointer + row * stride + column
            for offset in range(0, count, 8 * CACHE_LINE // pointer.element.bits):
                (start + offset).prefetch()
