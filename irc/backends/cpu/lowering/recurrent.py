"""Lowers recurrent layers: one product for all steps' inputs, and then the recurrence."""

from typing import Any

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.indexing import checked
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed
from irc.backends.cpu.lowering.products import floats, matrix, producer
from irc.backends.cpu.program.operations import Cell, Recur
from irc.backends.cpu.program.steps import Invoke
from irc.backends.cpu.program.tensor import Tensor
from irc.core.element_type import f32

_CELLS: dict[type, Cell] = {ops.RNNSequence: "rnn", ops.GRUSequence: "gru", ops.LSTMSequence: "lstm"}


@lowers(*_CELLS)
def recur(lower: Lowerer, node: Any) -> list[Tensor]:
    usual = node.default_activations
    is_usual = node.activations == usual * (len(node.activations) // len(usual))
    if not is_usual or node.clip or node.operand("input_forget") or node.operand("p") is not None:
        raise Declined("it has peepholes, a clip, coupled gates or other activations")
    w, r, bias = (needed(lower.weights(source), "the weights are") for source in (node.w, node.r, node.b))
    x, size = floats(lower, node.x), node.hidden_size
    (batch, steps, depth), (count, gates, _) = x.shape, r.shape
    lower.same(depth, w.shape[2], "the sizes of the input and the weights")

    rows, columns = batch * steps, count * gates
    source, projected = matrix(lower, x), lower.allocate(f32, (rows, columns))
    lower.add(producer(source, rows, w.reshape(columns, w.shape[2]).T, bias[:, :gates].ravel(), projected))

    cell, late = _CELLS[type(node)], None
    if node.operand("linear_before_reset"):
        cell, late = "linear_gru", np.pad(bias[:, gates:], ((0, 0), (2 * size, 0)))
    operation, shape = Recur(cell, size, count, node.backward[0]), (batch, count, size)
    given = (lower.conformed(floats(lower, state), shape) for state in node.states)
    first = [lower.dense(state) for state in given]
    last = [lower.allocate(f32, shape) for _ in first]
    history = lower.allocate(f32, (batch, count, steps, size), [0, 2, 1, 3])
    ends = [view.start for pair in zip(first, last, strict=True) for view in pair]
    lengths = lower.conformed(lower.tensor(node.sequence_lengths), (batch,))
    lengths = lower.dense(lengths.holding(checked(lengths, steps + 1, from_end=False)))
    addresses, outputs = (
        [projected.start, history.start, lengths.start, *ends],
        [view.buffer for view in (history, *last)],
    )
    lower.add(Invoke(operation, addresses, (batch, steps), outputs, batch, rows * (2 * r.size), (r, late)))
    return [history, *last]
