"""Recurrent layers. ONNX puts time before the batch, and orders an LSTM's gates in its own way."""

from typing import Any, cast

import numpy as np

from irc import ops
from irc.core import element_type as et
from irc.core.output import Output, Value
from irc.formats.onnx import origin
from irc.formats.onnx.emitters.common import transposed
from irc.formats.onnx.writer.builder import Builder, Emitted, emitter
from irc.formats.onnx.writer.draft import Operation
from irc.ops.nn.recurrent import AllSteps

_ACTIVATIONS = {
    name.lower(): (name, count)
    for count, names in enumerate(
        [
            "Sigmoid Tanh Relu Softsign Softplus",
            "Elu LeakyRelu ThresholdedRelu",
            "HardSigmoid Affine ScaledTanh",
        ]
    )
    for name in names.split()
}
"""ONNX's spelling, and how many parameters it takes."""
_STATES = (5, 6)
"""The places of the first hidden state and the first cell state among ONNX's inputs."""


@emitter(ops.LSTMSequence, ops.GRUSequence, ops.RNNSequence)
def sequence(g: Builder, node: AllSteps) -> Emitted:
    op_type = node.type_info.name.removesuffix("Sequence")
    w, r, b = (_in_gate_order(node, node.operand(name)) for name in "wrb")
    lengths = node.operand("sequence_lengths")
    is_full = lengths.bounds().same_as(node.x.partial_shape[1])
    x, *states = (transposed(g, value, [1, 0, 2]) for value in (node.x, *node.states))
    inputs = x, w, r, _both_biases(node, b), None if is_full else g.cast(lengths, et.i32), *states
    steps, *last = g.multiple(
        op_type, len(node.outputs), *inputs, node.operand("p"), required=1, **_cell(node)
    )
    return transposed(g, steps, [2, 1, 0, 3]), *(transposed(g, state, [1, 0, 2]) for state in last)


def _in_gate_order(node: AllSteps, weights: Output) -> Output:
    if node.gate_count != 4:
        return weights
    forget, keep, candidate, show = ops.Split(weights, 1, 4).outputs
    return ops.Concat([keep, show, forget, candidate], axis=1).output()


def _both_biases(node: AllSteps, bias: Output) -> Output:
    """That of the input's product, then that of the state's."""
    size, kind = node.hidden_size, bias.element_type.dtype
    if node.operand("linear_before_reset"):
        early, late = (ops.Slice(bias, [a * size], [b * size], [1], [1]) for a, b in ((0, 3), (3, 4)))
        parts: list[Value] = [early, np.zeros((len(node.backward), 2 * size), kind), late]
    else:
        parts = [bias, np.zeros((len(node.backward), node.gate_count * size), kind)]
    return ops.Concat(parts, axis=1).output()


def _cell(node: AllSteps) -> dict[str, Any]:
    gates = [gate for direction in range(len(node.backward)) for gate in node.gates(direction)]
    rows = [(*_ACTIVATIONS[gate.name], gate.parameters) for gate in gates]
    is_default = [gate.name for gate in gates] == [*node.default_activations] * len(node.backward)
    return {
        "hidden_size": node.hidden_size,
        "direction": None if node.direction == "forward" else node.direction,
        "activations": None if is_default else [name for name, _, _ in rows],
        "activation_alpha": [float(numbers[0]) for _, count, numbers in rows if count > 0] or None,
        "activation_beta": [float(numbers[1]) for _, count, numbers in rows if count > 1] or None,
        "clip": node.clip or None,
        "input_forget": node.operand("input_forget") or None,
        "linear_before_reset": node.operand("linear_before_reset") or None,
    }


@emitter(ops.Call)
def without_zero_states(g: Builder, node: ops.Call) -> Emitted:
    """A first state of zeros is the default, and exporters spend several nodes on building one."""
    record: Any = node.origin
    is_standard = isinstance(record, dict) and (record.get("format"), record.get("domain")) == (
        origin.KEY,
        "",
    )
    if not is_standard or node.op_type not in ("RNN", "GRU", "LSTM") or record["opset"] != g.opset:
        return None
    places = [place for place, is_given in enumerate(record["inputs"]) if is_given]
    kept = {p: v for p, v in zip(places, node.values, strict=True) if p not in _STATES or not _is_zero(v)}
    if len(kept) == len(places):
        return None
    shorter = cast(origin.Origin, record | {"inputs": [place in kept for place in range(max(kept) + 1)]})
    operation = Operation(
        node.op_type, list(map(g.slot, kept.values())), {}, len(node.outputs), origin=shorter
    )
    return g.add(operation, len(node.outputs))


def _is_zero(value: Output) -> bool:
    while value.constant is None and value.node.moves == ("data",):
        value = value.node.inputs[0]
    return value.constant is not None and not any(value.constant.tobytes())
