"""Recurrent cells, and their repetition along a sequence."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from irc.core.element_type import Array

Gate = Callable[[Array], Array]


class Cell(NamedTuple):
    """One direction's weights, as [gates * hidden, ...], and its activations, which also clip."""

    w: Array
    r: Array
    b: Array
    gates: Sequence[Gate]
    peepholes: Array | None = None
    couples_gates: bool = False
    linear_before_reset: bool = False

    def project(self, x: Array) -> Array:
        """The part of each gate that does not depend on the state."""
        return x @ self.w.T + self.b[: len(self.w)]


Step = Callable[[Cell, Array, Sequence[Array]], list[Array]]
"""The next states from the projected input and the states. The hidden state comes first."""


def rnn_step(cell: Cell, projected: Array, states: Sequence[Array]) -> list[Array]:
    return [cell.gates[0](projected + states[0] @ cell.r.T)]


def gru_step(cell: Cell, projected: Array, states: Sequence[Array]) -> list[Array]:
    [hidden], (f, g), cut = states, cell.gates, 2 * cell.r.shape[1]
    update, reset = np.split(f(projected[:, :cut] + hidden @ cell.r[:cut].T), 2, axis=1)
    if cell.linear_before_reset:
        recalled = reset * (hidden @ cell.r[cut:].T + cell.b[len(cell.r) :])
    else:
        recalled = (reset * hidden) @ cell.r[cut:].T
    return [(1 - update) * g(projected[:, cut:] + recalled) + update * hidden]


def lstm_step(cell: Cell, projected: Array, states: Sequence[Array]) -> list[Array]:
    """The gates are in the order forget, input, candidate, output; peepholes input, output, forget."""
    (hidden, memory), (f, g, h) = states, cell.gates
    forget, keep, candidate, show = np.split(projected + hidden @ cell.r.T, 4, axis=1)
    if cell.peepholes is not None:
        peep_keep, peep_show, peep_forget = np.split(cell.peepholes, 3)
        keep, forget = keep + peep_keep * memory, forget + peep_forget * memory
    keep = f(keep)
    memory = (1 - keep if cell.couples_gates else f(forget)) * memory + keep * g(candidate)
    show = show if cell.peepholes is None else show + peep_show * memory
    return [f(show) * h(memory), memory]


def unroll(
    step: Step, cell: Cell, x: Array, states: Sequence[Array], lengths: Array, *, backward: bool
) -> list[Array]:
    """Every hidden state [batch, time, hidden], which is 0 past a row's length, then the last states."""
    if lengths.size and not 0 <= lengths.min() <= lengths.max() <= x.shape[1]:
        raise ValueError(f"a sequence length is outside 0..{x.shape[1]}")
    projected, times = cell.project(x), range(lengths.max(initial=0))
    history = np.zeros((*x.shape[:2], cell.r.shape[1]), x.dtype)
    for time in reversed(times) if backward else times:
        running = (time < lengths)[:, None]
        stepped = step(cell, projected[:, time], states)
        states = [np.where(running, new, old) for new, old in zip(stepped, states, strict=True)]
        history[:, time] = np.where(running, stepped[0], 0)
    return [history, *(np.where(lengths[:, None] > 0, state, 0) for state in states)]
