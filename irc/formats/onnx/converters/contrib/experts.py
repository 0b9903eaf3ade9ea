"""Mixtures of experts. Each expert multiplies only the tokens that chose it, by weights that stay packed."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from irc import ops
from irc.core.element_type import i64
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.formats.onnx.converters.contrib.common import contrib, plus, refuse
from irc.formats.onnx.converters.contrib.weights import block_weights
from irc.ops.idioms import (
    Made,
    arange,
    cast,
    chosen,
    joined,
    length_of,
    like,
    rank_of,
    reshape,
    size,
    sizes,
    type_of,
    wide,
)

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


class _Choice(NamedTuple):
    """The `wanted` best experts of each token. Of equal ones the first wins."""

    ranks: Output
    """For each token and expert, how many experts come before it."""
    wanted: int

    @classmethod
    def of(cls, scores: Output, count: int) -> Self:
        own, others, experts = scores[:, :, None], scores[:, None, :], arange(size(scores, 1))
        is_before = (others > own) | (ops.Equal(others, own) & (experts < experts[:, None]))
        return cls(ops.ReduceSum(cast(is_before, i64), [2]).output(), count)

    def only(self, numbers: Output, others: float) -> Output:
        return ops.Select(self.ranks < self.wanted, numbers, others).output()

    def normalized(self, shares: Output) -> Output:
        return shares / ops.ReduceSum(self.only(shares, 0), [1], keep_dims=True)


def _mixed(
    data: Output,
    choice: _Choice,
    shares: Output,
    up: _Layer,
    activate: Callable[[Output], Made],
    down: _Layer,
) -> Made:
    """`shares` says for each token what each expert counts for, if it is chosen."""
    tokens = reshape(wide(data), [-1], sizes(data, -1))
    places, results = [], []
    for expert in range(len(up.weights)):
        ranks = choice.ranks[:, expert]
        rows = reshape(ops.NonZero(ranks < choice.wanted), [-1])
        hidden = activate(up(ops.Gather(tokens, rows, 0), expert))
        results.append(down(hidden, expert) * ops.Gather(shares[:, expert : expert + 1], rows, 0))
        places.append(rows * choice.wanted + ops.Gather(ranks, rows, 0))
    zeros = ops.Broadcast(like(tokens, 0), joined(sizes(tokens, 0, 1) * choice.wanted, sizes(tokens, 1)))
    by_rank = ops.ScatterNDUpdate(zeros, ops.Unsqueeze(ops.Concat(places, 0), [1]), ops.Concat(results, 0))
    total = ops.ReduceSum(reshape(by_rank, sizes(tokens, 0, 1), [choice.wanted], sizes(tokens, 1)), [1])
    return cast(reshape(total, sizes(data)), type_of(data))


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
    choice, shares = _Choice.of(wide(logits), k), ops.Softmax(wide(logits), 1).output()
    shares = choice.normalized(shares) if normalize_routing_weights else shares
    activate = _activation(activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit)
    return _mixed(data, choice, shares, first, activate, second)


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
    weights_prepacked: int = -1,
) -> Made:
    """The softmax is over the chosen experts alone."""
    refuse(fc3_weights=fc3_weights, use_sparse_mixer=use_sparse_mixer, quant_type=quant_type != "int")
    refuse(weights_prepacked=weights_prepacked > 0)
    bits = expert_weight_bits

    def layer(stored: Output, scales: Output, zeros: Output | None, bias: Output | None) -> _Layer:
        count, shape = length_of(stored), (length_of(stored, 1), length_of(stored, 2) * 8 // bits)
        if rank_of(scales) == 2 and zeros is not None and bits < 8:
            raise UnsupportedError("packed zero points need blocks")
        block = shape[1] // length_of(scales, 2) if rank_of(scales) == 3 else shape[1]
        parts = zip(_by_expert(stored), _by_expert(scales), _or_nothing(zeros, count), strict=True)
        weights = [block_weights(*own, shape, bits, block, accuracy_level) for own in parts]
        return _Layer(weights, _or_nothing(bias, count))

    choice = _Choice.of(wide(logits), k)
    if router_weights is None:
        shares = ops.Softmax(choice.only(wide(logits), -math.inf), 1).output()
    else:
        shares = wide(router_weights)
        shares = choice.normalized(shares) if normalize_routing_weights else shares
    activate = _activation(activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit)
    first = layer(up, up_scales, up_zeros, up_bias)
    second = layer(down, down_scales, down_zeros, down_bias)
    return _mixed(data, choice, shares, first, activate, second)
