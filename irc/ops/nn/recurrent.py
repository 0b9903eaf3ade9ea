"""Recurrent layers: one step of a cell, or a whole sequence.

Gates are stacked along the weights' rows: forget, input, candidate, output for an LSTM, and update,
reset, candidate for a GRU.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from irc.core.element_type import FLOAT, INTEGER, Array
from irc.core.fields import Aux, In, OptionalIn, derived, internal, optional
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.spans import ZERO, Span
from irc.core.symint import Dimension, IntLike, SymInt
from irc.core.terminals import Constant
from irc.ops.nn import gates
from irc.ops.nn.layer import revalidated
from irc.ops.tensor import Concat, Gather, MatMul, Split, Unsqueeze, VariadicSplit
from irc.reference import recurrence
from irc.reference.recurrence import Cell

_SAFE_SUM = 1e38
_GATE_LIMIT = 1.01
"""Above what an approximated gate gives, even over many steps."""


class Inputs(Node):
    x: In
    initial_hidden_state: In


class Recurrent(Inputs, kw_only=True):
    """`clip`, unless 0, limits what goes into the gates. Parameters of activations are by position."""

    hidden_size: int
    activations: tuple[str, ...] = derived(lambda node: node.default_activations)
    activations_alpha: tuple[float, ...] = ()
    activations_beta: tuple[float, ...] = ()
    clip: float = 0.0

    gate_count: ClassVar[int]
    default_activations: ClassVar[tuple[str, ...]]
    kernel: ClassVar[recurrence.Step]

    def operand(self, name: str) -> Any:
        """An input or an attribute that only some of the layers have, or None."""
        return getattr(self, name, None)

    @property
    def states(self) -> list[Output]:
        memory = self.operand("initial_cell_state")
        return [self.initial_hidden_state, *([] if memory is None else [memory])]

    def gates(self, direction: int = 0) -> list[gates.Gate]:
        """The activations of one direction. The directions share them unless each has its own."""
        count = len(self.default_activations)
        first = direction * count % len(self.activations)
        alphas, betas = dict(enumerate(self.activations_alpha)), dict(enumerate(self.activations_beta))
        return [
            gates.Gate(self.activations[i], alphas.get(i), betas.get(i), self.clip if i - first < 2 else 0.0)
            for i in range(first, first + count)
        ]

    def validate_layer(self, x_rank: int, *directions: int) -> Dimension:
        """Check all but the sequence lengths, and give the batch size."""
        self.check(self.hidden_size > 0, "hidden_size must be positive")
        self.check(self.clip >= 0, "clip is negative")
        names, count = self.activations, len(self.default_activations)
        self.check(len(names) in [count * n for n in (1, *directions)], f"needs {count} activations")
        for name in names:
            self.check(name in gates.NAMES, f"the activation {name!r} is not one of {list(gates.NAMES)}")
        x, hidden = self.ranked(self.x, x_rank), self.hidden_size
        batch, rows = x[0], self.gate_count * hidden
        for state in self.states:
            batch = self._fit(state, batch, *directions, hidden)[0]
        self._fit(self.operand("w"), *directions, rows, x[-1])
        self._fit(self.operand("r"), *directions, rows, hidden)
        self._fit(self.operand("b"), *directions, rows + hidden * bool(self.operand("linear_before_reset")))
        if (peepholes := self.operand("p")) is not None:
            self._fit(peepholes, *directions, 3 * hidden)
        return batch

    def _fit(self, source: Output, *sizes: IntLike) -> PartialShape:
        what = f"the shape of %{source.label} and the one needed"
        return self.equal_shape(source.partial_shape, PartialShape(sizes), what)

    def named(self, arrays: Sequence[Array | None]) -> dict[str, Any]:
        revalidated(self, arrays)
        return dict(zip(self.input_fields, arrays, strict=True))

    def cell(self, arrays: dict[str, Any], direction: int | None = None) -> Cell:
        w, r, b, p = (
            array if array is None or direction is None else array[direction]
            for array in map(arrays.get, "wrbp")
        )
        kernels = [gate.kernel for gate in self.gates(direction or 0)]
        flags = (bool(self.operand(name)) for name in ("input_forget", "linear_before_reset"))
        return Cell(w, r, b, kernels, p, *flags)  # type: ignore[arg-type]

    def step(
        self, x: Output, states: Sequence[Output], pick: Callable[[str], Any], direction: int = 0
    ) -> list[Output]:
        """The next states as nodes. `pick` gives one direction's weights by name."""
        raise NotImplementedError

    def count_flops(self) -> SymInt:
        x, weights = self.x.partial_shape, (self.operand(name).partial_shape.size for name in "wr")
        rows = x[0] if self.operand("sequence_lengths") is None else x[0] * x[1]
        return 2 * rows * sum(weights)


def _linear(x: Output, weights: Output) -> Output:
    return MatMul(x, weights, transpose_b=True).output()


class RNN(Recurrent):
    gate_count, default_activations, kernel = 1, ("tanh",), recurrence.rnn_step

    def step(
        self, x: Output, states: Sequence[Output], pick: Callable[[str], Any], direction: int = 0
    ) -> list[Output]:
        return [self.gates(direction)[0](_linear(x, pick("w")) + pick("b") + _linear(states[0], pick("r")))]


class GRU(Recurrent, kw_only=True):
    """With `linear_before_reset`, `b` has a fourth part: the bias of the candidate's recurrent product."""

    linear_before_reset: bool = False
    gate_count, default_activations, kernel = 3, ("sigmoid", "tanh"), recurrence.gru_step

    def step(
        self, x: Output, states: Sequence[Output], pick: Callable[[str], Any], direction: int = 0
    ) -> list[Output]:
        [hidden], (f, g), size = states, self.gates(direction), self.hidden_size
        bias, *late = (
            VariadicSplit(pick("b"), 0, [3 * size, size]).outputs if self.linear_before_reset else [pick("b")]
        )
        x_gates, x_new = VariadicSplit(_linear(x, pick("w")) + bias, 1, [2 * size, size]).outputs
        r_gates, r_new = VariadicSplit(pick("r"), 0, [2 * size, size]).outputs
        update, reset = Split(f(x_gates + _linear(hidden, r_gates)), 1, 2).outputs
        recalled = reset * (_linear(hidden, r_new) + late[0]) if late else _linear(reset * hidden, r_new)
        return [(1 - update) * g(x_new + recalled) + update * hidden]


class LSTM(Recurrent):
    initial_cell_state: In
    gate_count, default_activations, kernel = 4, ("sigmoid", "tanh", "tanh"), recurrence.lstm_step

    def step(
        self, x: Output, states: Sequence[Output], pick: Callable[[str], Any], direction: int = 0
    ) -> list[Output]:
        (hidden, memory), (f, g, h) = states, self.gates(direction)
        total = _linear(x, pick("w")) + pick("b") + _linear(hidden, pick("r"))
        parts = dict(zip(self.operand("weights_format") or "fico", Split(total, 1, 4).outputs, strict=True))
        peep = (
            {} if self.operand("p") is None else dict(zip("iof", Split(pick("p"), 0, 3).outputs, strict=True))
        )

        def gate(name: str) -> Output:
            return f(parts[name] + peep[name] * memory if peep else parts[name])

        keep = gate("i")
        memory = (1 - keep if self.operand("input_forget") else gate("f")) * memory + keep * g(parts["c"])
        return [gate("o") * h(memory), memory]


class OneStep(Recurrent):
    """`x` is [batch, input], and each state [batch, hidden]. The outputs are the next states."""

    def validate_and_infer_types(self) -> None:
        batch, kind = self.validate_layer(2), self.common_type(*self.inputs, kinds=FLOAT)
        for index in range(len(self.states)):
            self.set_output_type(index, kind, [batch, self.hidden_size])

    def compute(self, *arrays: Any, **_: Any) -> list[Array]:
        cell = self.cell(self.named(arrays))
        return type(self).kernel(cell, cell.project(arrays[0]), arrays[1 : 1 + len(self.states)])

    def decompose(self) -> list[Output]:
        return self.step(self.x, self.states, self.operand)


class Weights(Inputs):
    w: In
    r: In
    b: In


class Lengths(Inputs):
    sequence_lengths: Aux


class AllSteps(Recurrent, kw_only=True):
    """`x` is [batch, time, input], each state [batch, directions, hidden], and weights [directions, ...].

    The outputs are every hidden state [batch, directions, time, hidden], then the last states.
    A row of length 0 ends in states of zeros, as it does in onnxruntime.
    """

    direction: Literal["forward", "reverse", "bidirectional"] = "forward"

    @property
    def backward(self) -> list[bool]:
        """For each direction, whether it runs from the end."""
        return [False, True] if self.direction == "bidirectional" else [self.direction == "reverse"]

    def validate_and_infer_types(self) -> None:
        lengths, count = self.operand("sequence_lengths"), len(self.backward)
        self.common_type(lengths, kinds=INTEGER)
        batch = self._fit(lengths, self.validate_layer(3, count))[0]
        kind = self.common_type(self.x, *self.states, *map(self.operand, "wrbp"), kinds=FLOAT)
        self.set_output_type(0, kind, [batch, count, self.x.partial_shape[1], self.hidden_size])
        for index in range(len(self.states)):
            self.set_output_type(1 + index, kind, [batch, count, self.hidden_size])

    def compute(self, *arrays: Any, **_: Any) -> list[Array]:
        named, runs = self.named(arrays), []
        for index, backward in enumerate(self.backward):
            states = [state[:, index] for state in arrays[1 : 1 + len(self.states)]]
            cell, lengths = self.cell(named, index), named["sequence_lengths"]
            runs.append(
                recurrence.unroll(type(self).kernel, cell, arrays[0], states, lengths, backward=backward)
            )
        return [np.stack(parts, axis=1) for parts in zip(*runs, strict=True)]

    def decompose(self) -> list[Output] | None:
        """The cell's own nodes, for a sequence that provably has one step."""
        if self.x.partial_shape[1] != 1 or self.operand("sequence_lengths").bounds() != 1:
            return None
        x, runs = Gather(self.x, 0, 1).output(), []
        for index in range(len(self.backward)):
            states = [Gather(state, index, 1).output() for state in self.states]
            stepped = self.step(x, states, partial(self._of_direction, index), index)
            runs.append([Unsqueeze(state, [1]).output() for state in stepped])
        last = [Concat(parts, 1).output() if parts[1:] else parts[0] for parts in zip(*runs, strict=True)]
        return [Unsqueeze(last[0], [2]).output(), *last]

    def _of_direction(self, index: int, name: str) -> Output:
        source = self.operand(name)
        return (
            Gather(source, index, 0) if source.constant is None else Constant(source.constant[index])
        ).output()

    def infer_spans(self, *inputs: Any, **_: Any) -> list[Span] | None:
        """A hidden state is a product of gates, or between one and the last. A cell grows by 1 a step."""
        names, count = self.activations, len(self.default_activations)
        if names != self.default_activations * (len(names) // count) or not inputs[1].is_finite:
            return None
        spans = [span for span in inputs if span is not None]
        sizes = sum(value.partial_shape[-1].max for value in (self.x, self.initial_hidden_state))
        may_overflow = sizes * max(max(span.peak for span in spans), 1) ** 2 > _SAFE_SUM
        growth = min(self.x.partial_shape[1].max, 2**63) * _GATE_LIMIT
        hidden = inputs[1].whole().hull(Span(-1.0, 1.0)).loosened(_GATE_LIMIT - 1)
        cells = [Span(-growth, growth) + cell.whole().hull(ZERO) for cell in inputs[2 : len(self.states) + 1]]
        may_be_nan = may_overflow or any(span.may_be_nan for span in spans)
        return [span.or_nan(may_be_nan) for span in (hidden, hidden, *cells)]


# Inputs are declared from the last base to the first.


@op("RNNCell", version=0)
class RNNCell(Weights, OneStep, RNN):
    """One step of a plain recurrent layer: f(x @ wᵀ + hidden @ rᵀ + b)."""


@op("GRUCell", version=3)
class GRUCell(Weights, OneStep, GRU):
    """One step of a gated recurrent unit."""


@op("LSTMCell", version=4)
class LSTMCell(Weights, OneStep, LSTM):
    """One step of a long short-term memory."""


@op("LSTMCell", version=0)
class LSTMCellV0(Weights, OneStep, LSTM):
    """Version 4 with any order of gates, peepholes `p` (input, output, forget) and coupled gates."""

    p: OptionalIn = optional()
    weights_format: Literal["fico", "icof", "ifco", "ifoc", "iofc"] = "ifco"
    input_forget: bool = False

    def _gate_rows(self) -> Array:
        order = [self.weights_format.index(gate) for gate in "fico"]
        return np.arange(4 * self.hidden_size).reshape(4, -1)[order].ravel()

    def cell(self, arrays: dict[str, Any], direction: int | None = None) -> Cell:
        return super().cell(arrays | {name: arrays[name][self._gate_rows()] for name in "wrb"})

    def upgrade(self) -> list[Output]:
        if self.input_forget or (self.p is not None and (self.p.constant is None or self.p.constant.any())):
            return self.decompose()
        weights: list[Any] = [self.w, self.r, self.b]
        if self.weights_format != "fico":
            weights = [Gather(source, self._gate_rows(), 0) for source in weights]
        shared = {name: getattr(self, name) for name in LSTMCell.attribute_fields}
        return LSTMCell(self.x, *self.states, *weights, **shared).outputs


@op("RNNSequence", version=5)
class RNNSequence(Weights, Lengths, AllSteps, RNN):
    """RNNCell along each row of `x`, for as many steps as `sequence_lengths` says."""


@op("GRUSequence", version=5)
class GRUSequence(Weights, Lengths, AllSteps, GRU):
    """GRUCell along each row of `x`, for as many steps as `sequence_lengths` says."""


@op("LSTMSequence", version=5)
class LSTMSequence(Weights, Lengths, AllSteps, LSTM):
    """LSTMCell along each row of `x`, for as many steps as `sequence_lengths` says.

    The peepholes `p` (input, output, forget) and `input_forget` are ONNX's, and unknown to OpenVINO.
    """

    p: OptionalIn = optional()
    input_forget: bool = internal(False)
