"""Mixtures of experts. Each expert multiplies only the tokens that chose it, by weights that stay packed."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from irc import ops
from irc.core.element_type import i64
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.formats.onnx.converters.common import (
    Made,
    cast,
    chosen,
    length_of,
    like,
    rank_of,
    reshape,
    sizes,
    type_of,
    wide,
)
from irc.formats.onnx.converters.contrib.common import contrib, plus, refuse
from irc.formats.onnx.converters.contrib.weights import block_weights

_ACTIVATIONS: dict[str, Callable[[Output], Made]] = {
    "gelu": lambda x: ops.Gelu(x, approximation_mode="tanh"),
    "identity": lambda x: x,
    "relu": ops.Relu,
    "silu": ops.Swish,
}


class _Layer(NamedTuple):
    """For each expert."""

    weights: Sequence[Output]
    biases: Sequence[Output | None]

    def __call__(self, x: Made, expert: int) -> Output:
        return plus(ops.MatMul(x, wide(self.weights[expert]), transpose_b=True), self.biases[expert])


def _by_expert(stack: Output) -> list[Output]:
    return [ops.Squeeze(part, [0]).output() for part in ops.Split(stack, 0, length_of(stack)).outputs]


def _or_nothing(stack: Output | None, count: int) -> Sequence[Output | None]:
    return [None] * count if stack is None else _by_expert(stack)


def _activation(name: str, fusion: int, alpha: float, beta: float, limit: float) -> Callable[[Output], Made]:
    if name != "swiglu":
        return chosen("activation_type", name, _ACTIVATIONS)
    if fusion != 1:
        raise UnsupportedError("swiglu needs its gates and values interleaved")

    def swiglu(x: Output) -> Made:
        gate, value = x[:, 0::2], x[:, 1::2]
        if limit < math.inf:
            gate, value = ops.Minimum(gate, limit).output(), ops.Clamp(value, -limit, limit).output()
        return ops.Swish(gate, like(gate, alpha)) * (value + beta)

    return swiglu


def _mixed(
    data: Output,
    choices: Output,
    shares: Output,
    up: _Layer,
    activate: Callable[[Output], Made],
    down: _Layer,
) -> Made:
    """`choices` has the experts of each token, and `shares` what they count for."""
    tokens = reshape(wide(data), [-1], sizes(data, -1))
    choices, shares, per_token = reshape(choices, [-1]), reshape(shares, [-1, 1]), length_of(choices, 1)
    rows, results = [], []
    for expert in range(len(up.weights)):
        picks = reshape(ops.NonZero(ops.Equal(choices, expert)), [-1])
        rows.append(picks // per_token)
        hidden = activate(up(ops.Gather(tokens, rows[-1], 0), expert))
        results.append(down(hidden, expert) * ops.Gather(shares, picks, 0))
    zeros = ops.Broadcast(like(tokens, 0), sizes(tokens))
    total = ops.ScatterNDUpdate(
        zeros, ops.Unsqueeze(ops.Concat(rows, 0), [1]), ops.Concat(results, 0), reduction="sum"
    )
    return cast(reshape(total, sizes(data)), type_of(data))


def _normalized(shares: Output) -> Output:
    return shares / ops.ReduceSum(shares, [1], keep_dims=True)


def _best(scores: Made, count: int) -> list[Output]:
    return ops.TopK(scores, count, axis=1, mode="max", sort="value", index_element_type=i64).outputs


@contrib("MoE")
def experts(
    data: Output,
    logits: Output,
    up: Output,
    up_bias: Output | None,
    down: Output,
    down_bias: Output | None = None,
    fc3_weights: Output | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    use_sparse_mixer: int = 0,
) -> Made:
    refuse(fc3_weights=fc3_weights, use_sparse_mixer=use_sparse_mixer)
    first, second = (
        _Layer(_by_expert(w), _or_nothing(b, length_of(w))) for w, b in ((up, up_bias), (down, down_bias))
    )
    shares, choices = _best(ops.Softmax(wide(logits), 1), k)
    activate = _activation(activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit)
    return _mixed(
        data, choices, _normalized(shares) if normalize_routing_weights else shares, first, activate, second
    )


@contrib("QMoE")
def quantized_experts(
    data: Output,
    logits: Output,
    up: Output,
    up_scales: Output,
    up_bias: Output | None,
    down: Output,
    down_scales: Output,
    down_bias: Output | None = None,
    fc3_weights: Output | None = None,
    fc3_scales: Output | None = None,
    fc3_bias: Output | None = None,
    up_zeros: Output | None = None,
    down_zeros: Output | None = None,
    fc3_zeros: Output | None = None,
    router_weights: Output | None = None,
    *,
    accuracy_level: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    use_sparse_mixer: int = 0,
) -> Made:
    """The softmax is over the chosen experts alone."""
    refuse(fc3_weights=fc3_weights, use_sparse_mixer=use_sparse_mixer, quant_type=quant_type != "int")

    def layer(stored: Output, scales: Output, zeros: Output | None, bias: Output | None) -> _Layer:
        count, shape = (
            length_of(stored),
            (length_of(stored, 1), length_of(stored, 2) * 8 // expert_weight_bits),
        )
        if rank_of(scales) == 2 and zeros is not None and expert_weight_bits < 8:
            raise UnsupportedError("packed zero points need blocks")
        block = shape[1] // length_of(scales, 2) if rank_of(scales) == 3 else shape[1]
        parts = zip(_by_expert(stored), _by_expert(scales), _or_nothing(zeros, count), strict=True)
        weights = [block_weights(*own, shape, expert_weight_bits, block, accuracy_level) for own in parts]
        return _Layer(weights, _or_nothing(bias, count))

    best, choices = _best(wide(logits), k)
    if router_weights is None:
        shares = ops.Softmax(best, 1).output()
    else:
        shares = ops.GatherElements(wide(router_weights), choices, 1).output()
        shares = _normalized(shares) if normalize_routing_weights else shares
    activate = _activation(activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit)
    first, second = layer(up, up_scales, up_zeros, up_bias), layer(down, down_scales, down_zeros, down_bias)
    return _mixed(data, choices, shares, first, activate, second)
