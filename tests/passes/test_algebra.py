"""Algebra and fusion on seeded random graphs, and on long ones."""

import contextlib
import math

import numpy as np
import pytest

import irc
from irc import ops
from irc.core.graph import post_order
from irc.passes import Manager, algebra, fusion, pipeline
from irc.passes.manager import count_ops
from irc.testing import check


class Grower:
    """Grows a graph from the ops that the rules look for, with forks and with sizes that may be 0 or 1."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        sizes = [str(self.pick([1, 2, 2, 4, 4, 6])) for _ in range(self.pick([2, 3, 3, 4]))]
        for axis, size in ((0, "n:0..3"), (self.pick(range(1, len(sizes))), "m:0..2")):
            sizes[axis] = self.pick([size, size.replace(":0", ":1"), sizes[axis]])
        self.input = ops.Parameter(irc.f32, sizes, name="x")
        self.values = [self.input.output()]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def floats(self, *shape):
        return self.rng.uniform(0.5, 1.5, shape).astype("f4") * self.rng.choice(np.float32([1, 1, -1]), shape)

    def operand(self, x):
        axis = self.pick(range(x.rank))
        return self.floats(*self.pick([(), (int(x.partial_shape[axis]), *[1] * (x.rank - 1 - axis))]))

    def step(self, x):
        kind = self.pick([ops.Add, ops.Multiply, ops.Subtract])
        operands = [x, self.operand(x)][:: self.pick([1, -1])]
        return self.pick([kind(*operands), kind(*operands), x / self.operand(x), -x])

    def batch_norm(self, x):
        terms = [self.floats(int(x.partial_shape[1])) for _ in range(4)]
        return ops.BatchNormInference(x, *terms[:3], abs(terms[3]))

    def unary(self, x):
        gated = x * ops.Sigmoid(x)
        return self.pick([ops.Relu(x), ops.Tanh(x), ops.Clamp(x, 0, 1), ops.Maximum(x, -0.5), gated])

    def binary(self, x):
        other = self.pick([v for v in (x, *self.values) if v.partial_shape == x.partial_shape])
        return self.pick([x + other, x * ops.Tanh(other), ops.Concat([x, other], self.pick(range(x.rank)))])

    def transpose(self, x):
        order = self.rng.permutation(x.rank)
        moved = ops.Transpose(x, order).output()
        return self.pick([moved, ops.Transpose(self.pick(self.moves)(self, moved), np.argsort(order))])

    def reshape(self, x):
        last = int(x.partial_shape[-1])
        target = self.pick([[-1, last], [0] * (x.rank - 1) + [2 - last % 2, last // (2 - last % 2)], [0, -1]])
        moved = ops.Reshape(x, target, special_zero=True).output()
        later = self.pick(self.moves)(self, moved).output()
        keeps_size = later.partial_shape.size == x.partial_shape.size
        return ops.Reshape(later, ops.ShapeOf(x)) if keeps_size else later

    def product(self, x):
        size, is_flipped = int(x.partial_shape[-1]), self.pick([False, True])
        weights = self.floats(*[size, self.pick([size, 4])][:: -1 if is_flipped else 1]) / size
        y = ops.MatMul(x, weights, transpose_b=is_flipped).output()
        return self.pick([y, y + self.floats(int(y.partial_shape[-1]))])

    def convolution(self, x):
        channels, taps = int(x.partial_shape[1]), [self.pick([1, 1, 2])] * (x.rank - 2)
        kind, shape = self.pick(
            [
                (ops.Convolution, [4, channels]),
                (ops.GroupConvolution, [2, 2, channels // 2]),
                (ops.ConvolutionBackpropData, [channels, 2]),
                (ops.GroupConvolutionBackpropData, [2, channels // 2, 1]),
            ]
        )
        pads = [self.pick([0, taps[0] - 1])] * len(taps)
        return kind(x, self.floats(*shape, *taps) / (channels * math.prod(taps)), pads_begin=pads)

    def along_axis(self, x):
        axis, pads = self.pick(range(x.rank)), [0] * (x.rank - 1) + [1]
        norm = ops.LayerNormalization(x, *self.floats(2, int(x.partial_shape[-1])), epsilon=0.1)
        total = ops.ReduceSum(x, [axis], keep_dims=x.rank < 3 or self.pick([False, True]))
        return self.pick([ops.Softmax(x, axis), total, ops.Pad(x, pads, pads), norm])

    def siblings(self, x):
        parts = ops.Split(x, self.pick(range(x.rank)), num_splits=2).outputs
        parts = self.pick([parts, [self.product(x).output() for _ in range(3)]])
        move, seed = self.pick(self.moves), self.rng.integers(1 << 30)
        for index, part in enumerate(parts):
            self.rng = np.random.default_rng(seed + (index == 2))
            self.values.append(move(self, part).output())
        return self.values.pop()

    moves = (step, step, step, batch_norm, unary, binary, binary, transpose, transpose, reshape, product,
             product, convolution, convolution, along_axis, siblings)  # fmt: skip

    def function(self):
        while len(self.values) < 10:
            x = self.values[-1] if self.rng.random() < 0.8 else self.pick(self.values)
            with contextlib.suppress(irc.IrcError, TypeError, IndexError):  # The move does not fit the shape.
                self.values.append(self.pick(self.moves)(self, x).output())
        nodes = post_order(value.node for value in self.values)
        used = {source for node in nodes for source in node.inputs}
        return irc.Function([value for value in self.values if value not in used], [self.input])


@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph_keeps_its_values_and_comes_to_rest(seed):
    optimized = check(Grower(seed).function(), *pipeline(2))
    assert not irc.optimize(optimized).rewrites


def test_a_long_chain_of_scales_becomes_one_node():
    x = y = ops.Parameter(irc.f32, [2])
    for index in range(1000):
        y = y * (2.0, 0.5)[index % 2]
    function = irc.Function([y * 3.0], [x])
    Manager([*fusion.PASSES, *algebra.PASSES]).run(function)
    assert count_ops(function) == {"Multiply": 1}
    assert irc.compile(function, backend="interpreter")([np.float32([1, 2])])[0].tolist() == [3, 6]


def test_transposes_cancel_across_a_long_region():
    x = ops.Parameter(irc.f32, [2, 3])
    y = ops.Transpose(x, [1, 0])
    for _ in range(500):
        y = y * ops.Tanh(y)
    function = irc.Function([ops.Transpose(y, [1, 0])], [x])
    Manager(algebra.PASSES).run(function)
    assert count_ops(function) == {"Multiply": 500, "Tanh": 500}


@pytest.mark.parametrize(
    ("suffix", "backend"), [(".irc", "cpu"), (".onnx", "interpreter"), (".xml", "interpreter")]
)
def test_fused_attention_still_gives_zeros_for_a_query_that_sees_nothing(tmp_path, suffix, backend):
    x = ops.Parameter(irc.f32, [1, 1, 2, 2], name="x")
    mask = np.float32([[-np.inf, -np.inf], [0, -np.inf]])
    weights = ops.Softmax(ops.MatMul(x, x, transpose_b=True) + mask, axis=-1)
    function = irc.Function([ops.Select(ops.IsNaN(weights), 0, weights) @ x], [x])
    irc.optimize(function)
    assert count_ops(function) == {"ScaledDotProductAttention": 1}
    irc.save(function, tmp_path / f"model{suffix}")
    run = irc.compile(irc.load(tmp_path / f"model{suffix}"), backend=backend)
    assert run([np.float32([[[[1, 2], [3, 4]]]])])[0].tolist() == [[[[0, 0], [1, 2]]]]
