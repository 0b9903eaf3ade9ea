"""One direction of an LSTM with the usual activations, over sequences of equal length."""

from dataclasses import dataclass
from functools import cached_property

from irc.backends.cpu.kernels.arithmetic import Arithmetic, Array
from irc.backends.cpu.kernels.panels import Panels
from irc.backends.cpu.kernels.tasks import share, task_count
from irc.backends.cpu.kernels.vectors import Rows, pieces, unrolled_pieces
from irc.backends.cpu.native import Builder, Plan, Pointer, Target, Value, f32, u8
from irc.backends.cpu.native.vector_math import sigmoid, tanh

STEP_BLOCK = 48
"""How many steps' inputs are multiplied at once, ahead of the recurrence."""


@dataclass(frozen=True)
class Lstm:
    """Its pointers are (x, initial hidden state, initial cell state, packed, y, hidden state, cell state)."""

    target: Target
    input_size: int
    hidden_size: int
    reverse: bool = False

    @cached_property
    def _input(self) -> Panels:
        return Panels(Arithmetic(self.target), 4 * self.hidden_size, self.input_size)

    @cached_property
    def _recurrent(self) -> Panels:
        return Panels(Arithmetic(self.target), 4 * self.hidden_size, self.hidden_size, headers=0)

    @property
    def _gates_width(self) -> int:
        return self._input.per_set * self._input.tile.width

    @property
    def _sums_bytes(self) -> int:
        return max(self._input.sums_bytes(STEP_BLOCK), self._recurrent.sums_bytes(1))

    @property
    def packed_bytes(self) -> int:
        return self._input.size + self._recurrent.size

    def pack(self, w: Array, r: Array, bias: Array | None, out: Array) -> None:
        """The rows of `w`, `r` and `bias` are the forget, input, cell and output gates."""
        self._input.pack(out, 0, w.T, [bias])
        self._recurrent.pack(out[self._input.size :], 0, r.T, [])

    def plan(
        self, threads: int, batch: int, steps: int, x: tuple[int, int], y: tuple[int, int], state: int
    ) -> Plan:
        """`x` and `y` are the elements between sequences and between steps; `state` between sequences."""
        tasks = task_count(threads, batch, steps * self.packed_bytes // (2 * self.target.lanes))
        scratch = self._sums_bytes + 4 * min(steps, STEP_BLOCK) * self._gates_width
        return Plan((tasks, batch, steps, *x, *y, state), tasks, scratch)

    def emit(self, b: Builder) -> None:
        x, first_hidden, first_cell, packed = b.pointer(f32), b.pointer(f32), b.pointer(f32), b.pointer(u8)
        y, last_hidden, last_cell = b.pointer(f32), b.pointer(f32), b.pointer(f32)
        tasks, batch, steps, x_sequence, x_step, y_sequence, y_step, state = b.integers(8)
        gates = Rows((b.scratch + self._sums_bytes).cast(f32), self._gates_width)
        for sequence in b.range(*share(b.task, tasks, batch)):
            inputs = self._in_order(Rows(x + sequence * x_sequence, x_step), steps)
            outputs = self._in_order(Rows(y + sequence * y_sequence, y_step), steps)
            hidden, cell = last_hidden + sequence * state, last_cell + sequence * state
            for piece in pieces(b, self.hidden_size):
                piece.store(hidden, piece.load(first_hidden + sequence * state))
                piece.store(cell, piece.load(first_cell + sequence * state))
            for start in b.range(0, steps, STEP_BLOCK):
                count = (steps - start).at_most(STEP_BLOCK)
                _multiply(self._input, packed, count, inputs.part(start), gates, add=False)
                for step in b.range(count):
                    own, recurrent = Rows(gates(step), 0), packed + self._input.size
                    _multiply(self._recurrent, recurrent, b.value(1), Rows(hidden, 0), own, add=True)
                    self._update(own.start, hidden, cell, outputs(start + step))

    def _in_order(self, rows: Rows, steps: Value) -> Rows:
        return Rows(rows(steps - 1), -rows.stride) if self.reverse else rows

    def _update(self, gates: Pointer, hidden: Pointer, cell: Pointer, output: Pointer) -> None:
        for piece in pieces(gates.b, self.hidden_size):
            forget, admit, candidate, reveal = (
                piece.load(gates + gate * self.hidden_size) for gate in range(4)
            )
            kept = sigmoid(forget).fma(piece.load(cell), sigmoid(admit) * tanh(candidate))
            shown = sigmoid(reveal) * tanh(kept)
            piece.store(cell, kept)
            piece.store(hidden, shown)
            piece.store(output, shown)


def _multiply(panels: Panels, packed: Pointer, count: Value, left: Rows, gates: Rows, add: bool) -> None:
    b, width = count.b, panels.tile.width
    for panel in b.range(panels.per_set):
        initial = gates.start + panel * width if add else None
        for row, sums in panels.multiply(
            panels.locate(packed, panel), count, left, b.scratch, initial=initial
        ):
            for piece in unrolled_pieces(b, width):
                piece.store(gates(row) + panel * width, piece.load(sums))
