"""Recurrent layers against OpenVINO and onnxruntime."""

import numpy as np
import pytest

from irc import ops
from tests.oracles import cases, check, check_with_openvino, floats, run_onnxruntime

BATCH, INPUT, HIDDEN = 3, 4, 2
SIZE = {"hidden_size": HIDDEN}
RESET = {**SIZE, "linear_before_reset": True}


def weights(gates, *directions, biases=None):
    rows = gates * HIDDEN
    shapes = (rows, INPUT), (rows, HIDDEN), ((biases or gates) * HIDDEN,)
    return [floats(*directions, *shape, low=-1, high=1) for shape in shapes]


def cell(gates, biases=None):
    states = [floats(BATCH, HIDDEN, seed=seed) for seed in range(1 + (gates == 4))]
    return [floats(BATCH, INPUT), *states, *weights(gates, biases=biases)]


def sequence(gates, directions=1, lengths=(4, 2, 1), biases=None):
    states = [floats(BATCH, directions, HIDDEN, seed=seed) for seed in range(1 + (gates == 4))]
    x = floats(BATCH, max(lengths), INPUT)
    return [x, *states, list(lengths), *weights(gates, directions, biases=biases)]


@cases(
    (ops.RNNCell, cell(1), SIZE),
    (ops.RNNCell, cell(1), {**SIZE, "activations": ["relu"], "clip": 0.5}),
    (ops.GRUCell, cell(3), SIZE),
    (ops.GRUCell, cell(3, biases=4), {**RESET, "clip": 0.5}),
    (ops.LSTMCell, cell(4), SIZE),
    (ops.LSTMCell, cell(4), {**SIZE, "activations": ["tanh", "relu", "sigmoid"], "clip": 0.5}),
    (ops.v0.LSTMCell, [*cell(4), [0.0] * 6], {**SIZE, "weights_format": "fico"}),
    *[
        (kind, sequence(gates, 1 + (direction == "bidirectional")), {**SIZE, "direction": direction})
        for kind, gates in [(ops.RNNSequence, 1), (ops.GRUSequence, 3), (ops.LSTMSequence, 4)]
        for direction in ("forward", "reverse", "bidirectional")
    ],
    (ops.GRUSequence, sequence(3, lengths=(1, 1, 1), biases=4), RESET),
    (ops.LSTMSequence, sequence(4, 2, lengths=(1, 1, 1)), {**SIZE, "direction": "bidirectional"}),
)
def test_agrees_with_openvino(kind, inputs, attributes):
    check_with_openvino(kind, inputs, attributes)


def onnx_lstm(x, hidden, memory, lengths, w, r, b, p, **attributes):
    """onnxruntime's LSTM on operands in irc's layout, with their gates in ONNX's order."""
    x, hidden, memory = (array.swapaxes(0, 1) for array in (x, hidden, memory))
    operands = [x, w, r, np.concatenate([b, 0 * b], 1), np.int32(lengths), hidden, memory, p]
    every, *last = run_onnxruntime("LSTM", operands, attributes, outputs=3)
    return [every.transpose(2, 1, 0, 3), *(state.swapaxes(0, 1) for state in last)]


@pytest.mark.parametrize("lengths", [(4, 2, 0), (1, 1, 1)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"input_forget": 1},
        {"clip": 0.4},
        {"activations": ["HardSigmoid", "Elu", "Softsign", "Softplus", "LeakyRelu", "Tanh"]},
    ],
)
def test_lstm_with_peepholes_agrees_with_onnxruntime(options, lengths):
    inputs, p = sequence(4, 2, lengths), floats(2, 3 * HIDDEN)
    attributes = {**SIZE, "direction": "bidirectional", **options}
    tuned = (
        {"activation_alpha": [0.2, 1.0, 0.01], "activation_beta": [0.5]} if "activations" in options else {}
    )
    expected = onnx_lstm(*inputs, p, **attributes, **tuned)
    rows = np.arange(4 * HIDDEN).reshape(4, -1)[[2, 0, 3, 1]].ravel()
    attributes["activations"] = [name.lower() for name in options.get("activations", [])]
    check(ops.LSTMSequence, [*inputs[:4], *(a[:, rows] for a in inputs[4:]), p], attributes, expected)


@pytest.mark.parametrize("p", [floats(3 * HIDDEN), None])
def test_first_lstm_cell_takes_any_gate_order(p):
    inputs = cell(4)
    steps, stacked = [a[:, None] for a in inputs[:3]], [a if a is None else a[None] for a in [*inputs[3:], p]]
    expected = [state[:, 0] for state in onnx_lstm(*steps, [1] * BATCH, *stacked, **SIZE)[1:]]
    check(ops.v0.LSTMCell, [*inputs, p], {**SIZE, "weights_format": "iofc"}, expected)


def test_no_steps_end_in_zeros():
    inputs = sequence(1, lengths=(0, 0, 0))
    check(ops.RNNSequence, inputs, SIZE, [floats(BATCH, 1, 0, HIDDEN), 0 * inputs[1]])
