"""LSTM, GRU and RNN, which differ from irc's ops in the order of axes and of gates."""

from collections.abc import Callable, Sequence
from typing import Any

from irc import ops
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.onnx.converters.registry import Floats, Strings, converter
from irc.ops.idioms import Made, chosen, joined, length_of, like, sizes, sliced

_DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}
_ACTIVATIONS: dict[str, Floats] = {
    "sigmoid": (), "tanh": (), "relu": (), "softsign": (), "softplus": (),
    "elu": (1.0,), "leakyrelu": (0.01,), "thresholdedrelu": (1.0,),
    "affine": (1.0, 0.0), "scaledtanh": (1.0, 1.0), "hardsigmoid": (0.2, 0.5),
}  # fmt: skip
"""With the defaults of the parameters that each takes."""


def _recurrence(
    op: Callable[..., Node],
    x: Output,
    weights: Sequence[Output],
    lengths: Output | None,
    initial: Sequence[Output | None],
    layout: int,
    **attributes: Any,
) -> list[Made]:
    """The outputs in ONNX's layout. irc's ops have the batch first, and then the direction."""
    directions = _DIRECTIONS[attributes["direction"]]
    x = x if layout else ops.Transpose(x, [1, 0, 2]).output()
    batch = sizes(x, 0, 1)
    zeros = ops.Broadcast(like(x, 0), joined(batch, [directions, attributes["hidden_size"]]))
    states = [
        zeros if state is None else state if layout else ops.Transpose(state, [1, 0, 2]) for state in initial
    ]
    steps = ops.Broadcast(sizes(x, 1, 2), batch) if lengths is None else lengths
    every, *last = op(x, *states, steps, *weights, **attributes).outputs
    if layout:
        return [ops.Transpose(every, [0, 2, 1, 3]), *last]
    return [ops.Transpose(every, [2, 1, 0, 3]), *[ops.Transpose(state, [1, 0, 2]) for state in last]]


def _settings(
    r: Output,
    hidden_size: int | None,
    direction: str,
    clip: float,
    activations: Strings,
    alphas: Floats,
    betas: Floats,
) -> dict[str, Any]:
    """ONNX lists parameters only for the activations that take them, and irc for every one."""
    chosen("direction", direction, _DIRECTIONS)
    names = [name.lower() for name in activations]
    settings = {"hidden_size": hidden_size or length_of(r, 2), "direction": direction, "clip": clip}
    for index, (key, given) in enumerate({"activations_alpha": alphas, "activations_beta": betas}.items()):
        rest, by_position = list(given), []
        for name in names:
            defaults = chosen("activations", name, _ACTIVATIONS)
            by_position.append(0.0 if index >= len(defaults) else rest.pop(0) if rest else defaults[index])
        settings[key] = by_position if any(_ACTIVATIONS[name] for name in names) else []
    return settings | {"activations": names}


def _biases(b: Output | None, w: Output) -> list[Output]:
    """The biases of the input's product and of the state's."""
    if b is None:
        return [ops.Broadcast(like(w, 0), sizes(w, 0, 2)).output()] * 2
    return ops.Split(b, 1, 2).outputs


def _in_gate_order(weights: Output) -> Output:
    """ONNX has the gates i, o, f, c."""
    i, o, f, c = ops.Split(weights, 1, 4).outputs
    return ops.Concat([f, i, c, o], 1).output()


@converter("LSTM", since=7)
def lstm(
    x: Output,
    w: Output,
    r: Output,
    b: Output | None = None,
    lengths: Output | None = None,
    hidden: Output | None = None,
    cell: Output | None = None,
    peepholes: Output | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float = 0.0,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Made]:
    first, second = _biases(b, w)
    weights = [_in_gate_order(part) for part in (w, r, first + second)]
    settings = _settings(r, hidden_size, direction, clip, activations, activation_alpha, activation_beta)
    settings |= {"p": peepholes, "input_forget": bool(input_forget)}
    return _recurrence(ops.LSTMSequence, x, weights, lengths, [hidden, cell], layout, **settings)


@converter("GRU", since=7)
def gru(
    x: Output,
    w: Output,
    r: Output,
    b: Output | None = None,
    lengths: Output | None = None,
    hidden: Output | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float = 0.0,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Made]:
    settings = _settings(r, hidden_size, direction, clip, activations, activation_alpha, activation_beta)
    first, second = _biases(b, w)
    bias = first + second
    if linear_before_reset:
        gates = 2 * settings["hidden_size"]
        bias = ops.Concat(
            [sliced(bias, 0, gates, 1), sliced(first, gates, None, 1), sliced(second, gates, None, 1)], 1
        ).output()
    settings["linear_before_reset"] = bool(linear_before_reset)
    return _recurrence(ops.GRUSequence, x, [w, r, bias], lengths, [hidden], layout, **settings)


@converter("RNN", since=7)
def rnn(
    x: Output,
    w: Output,
    r: Output,
    b: Output | None = None,
    lengths: Output | None = None,
    hidden: Output | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float = 0.0,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Made]:
    first, second = _biases(b, w)
    # The schema's default names two activations, whatever the direction.
    activations = activations[: _DIRECTIONS.get(direction)]
    settings = _settings(r, hidden_size, direction, clip, activations, activation_alpha, activation_beta)
    return _recurrence(ops.RNNSequence, x, [w, r, first + second], lengths, [hidden], layout, **settings)
