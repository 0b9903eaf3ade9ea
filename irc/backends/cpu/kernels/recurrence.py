"""The part of a recurrent layer that goes step by step. A Gemm before it multiplies all the inputs."""

from functools import cached_property

from attrs import frozen

from irc.backends.cpu.codegen import (
    Amount,
    Builder,
    Plan,
    Pointer,
    Target,
    Value,
    ceil_div,
    f32,
    i64,
    least,
    most,
    u8,
)
from irc.backends.cpu.codegen.vector_math import sigmoid, tanh
from irc.backends.cpu.kernels.arithmetic import Arithmetic, Array
from irc.backends.cpu.kernels.panels import Panels
from irc.backends.cpu.kernels.tasks import share, unravel, useful_threads
from irc.backends.cpu.kernels.vectors import Piece, Rows, pieces, unrolled_pieces
from irc.backends.cpu.program.operations import Cell

BLOCK = 24
"""The most sequences that step together, and so share each pass over the weights."""

_GATES = {"rnn": 1, "gru": 3, "linear_gru": 3, "lstm": 4}


@frozen
class Recurrence:
    """Its pointers are (projected inputs, packed, y, lengths), and then the first and the last of each state.

    All are dense: [batch, steps, directions, ...] and, for states, [batch, directions, hidden].
    Past its length, a sequence keeps its states and gives zeros.
    """

    target: Target
    cell: Cell
    hidden: int
    directions: int = 1
    starts_backward: bool = False

    @cached_property
    def _panels(self) -> list[Panels]:
        """A plain GRU has a second product, on what its first one decides."""
        parts = (2, 1) if self.cell == "gru" else (_GATES[self.cell],)
        return [
            Panels(Arithmetic(self.target), n * self.hidden, self.hidden, sets=self.directions) for n in parts
        ]

    @property
    def _sums_bytes(self) -> int:
        return max(int(panels.sums_bytes(BLOCK)) for panels in self._panels)

    @property
    def _pitch(self) -> int:
        """The words of scratch for a sequence: its products, with their padding, and a reset state."""
        return sum(panels.per_set * panels.tile.width for panels in self._panels) + self.hidden

    @property
    def packed_bytes(self) -> int:
        return sum(panels.size for panels in self._panels)

    def pack(self, r: Array, bias: Array | None, out: Array) -> None:
        """`r` is [directions, gates * hidden, hidden], and `bias` what is added to its products."""
        first = 0
        for panels in self._panels:
            own = slice(first, first := first + panels.columns)
            for at in range(self.directions):
                panels.pack(out, at, r[at, own].T, [None if bias is None else bias[at, own]])
            out = out[panels.size :]

    def plan(self, threads: Amount, batch: Amount, steps: Amount) -> Plan:
        threads = useful_threads(threads, batch * steps * self.packed_bytes // (2 * self.target.lanes))
        blocks = least(most(ceil_div(batch, BLOCK), ceil_div(threads, self.directions)), batch)
        return Plan(
            (batch, steps, blocks), blocks * self.directions, self._sums_bytes + 4 * BLOCK * self._pitch
        )

    def emit(self, b: Builder) -> None:
        projected, packed, y, lengths = b.pointer(f32), b.pointer(u8), b.pointer(f32), b.pointer(i64)
        ends = [(b.pointer(f32), b.pointer(f32)) for _ in range(1 + (self.cell == "lstm"))]
        batch, steps, blocks = b.integers(3)
        block, direction = unravel(b.task, self.directions)
        first, end = share(block, blocks, batch)
        count, size, scratch = (
            end - first,
            self.hidden,
            Rows((b.scratch + self._sums_bytes).cast(f32), self._pitch),
        )

        def rows(array: Pointer, width: int, step: Value | int = 0, length: Value | int = 1) -> Rows:
            start = ((first * length + step) * self.directions + direction) * width
            return Rows(array + start, length * (self.directions * width))

        states = [rows(last, size) for _, last in ends]
        for (initial, _), state in zip(ends, states, strict=True):
            for row in b.range(count):
                for piece in pieces(b, size):
                    # As in the reference, a sequence of no steps ends in zeros.
                    piece.store(
                        state(row),
                        lengths[first + row].eq(0).select(0.0, piece.load(rows(initial, size)(row))),
                    )
        for time in b.range(steps):
            step = (direction + int(self.starts_backward)).ne(0).select(steps - 1 - time, time)
            inputs, outputs = (
                rows(projected, _GATES[self.cell] * size, step, steps),
                rows(y, size, step, steps),
            )
            _multiply(self._panels[0], packed, direction, time, count, states[0], scratch)
            if self.cell == "gru":
                reset = scratch.part(0, self._pitch - size)
                for row in b.range(count):
                    for piece in pieces(b, size):
                        gate = sigmoid(piece.load(inputs(row) + size) + piece.load(scratch(row) + size))
                        piece.store(reset(row), gate * piece.load(states[0](row)))
                late = packed + self._panels[0].size
                _multiply(self._panels[1], late, direction, time, count, reset, scratch.part(0, 2 * size))
            for row in b.range(count):
                is_live = step < lengths[first + row]
                for piece in pieces(b, size):
                    results = self._next(piece, inputs(row), scratch(row), [state(row) for state in states])
                    piece.store(outputs(row), is_live.select(results[0], 0.0))
                    with b.when(is_live):
                        for state, result in zip(states, results, strict=True):
                            piece.store(state(row), result)

    def _next(self, piece: Piece, inputs: Pointer, products: Pointer, states: list[Pointer]) -> list[Value]:
        """A GRU has the gates update, reset, candidate; an LSTM forget, input, candidate, output."""
        given, recalled = (
            [piece.load(row + gate * self.hidden) for gate in range(_GATES[self.cell])]
            for row in (inputs, products)
        )
        sums = [x + h for x, h in zip(given, recalled, strict=True)]
        if self.cell == "rnn":
            return [tanh(sums[0])]
        if self.cell == "lstm":
            kept = sigmoid(sums[0]).fma(piece.load(states[1]), sigmoid(sums[1]) * tanh(sums[2]))
            return [sigmoid(sums[3]) * tanh(kept), kept]
        update = sigmoid(sums[0])
        candidate = tanh(sums[2] if self.cell == "gru" else sigmoid(sums[1]).fma(recalled[2], given[2]))
        return [update.fma(piece.load(states[0]), (1.0 - update) * candidate)]


def _multiply(
    panels: Panels, packed: Pointer, direction: Value, time: Value, count: Value, left: Rows, products: Rows
) -> None:
    b, width = count.b, panels.tile.width
    for index in b.range(panels.per_set):
        # Going to and fro, a step starts with the weights that the last one left in the cache.
        panel = (time & 1).eq(0).select(index, panels.per_set - 1 - index)
        weights = panels.locate(packed, direction * panels.per_set + panel)
        for row, sums in panels.multiply(weights, count, left, b.scratch):
            for piece in unrolled_pieces(b, width):
                piece.store(products(row) + panel * width, piece.load(sums))
