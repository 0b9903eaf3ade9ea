"""Random mixes of movement, arithmetic, reductions and products, whose fusions no list of cases covers."""

import contextlib
import random

import numpy as np
import pytest

import irc
from irc import ops
from irc.debug.compare import difference
from tests.backends.cpu.checking import feed_for, weights
from tests.backends.cpu.kernels.harness import guarded

END = 2**63 - 1


def grown(rng, x, y):
    """One more op on `x`, and perhaps `y`. It may be invalid."""
    rank = x.rank
    axis, sizes = rng.randrange(rank), ops.ShapeOf(x)
    order = rng.sample(range(rank), rank)
    last, channels = (
        int(size) if size.is_static else 3 for size in (x.partial_shape[-1], x.partial_shape[1 % rank])
    )
    pads = [[rng.choice([0, 0, 1, 2]) for _ in range(rank)] for _ in range(2)]
    step = rng.choice([1, 1, 2, -1])
    taps = [rng.choice([1, 3])] * (rank - 2)
    choices = [
        lambda: x + y,
        lambda: x * y,
        lambda: ops.Maximum(x, y) - x,
        lambda: x + weights(last),
        lambda: ops.Tanh(x),
        lambda: ops.Relu(x) * 0.7,
        lambda: ops.Transpose(x, order),
        lambda: ops.Unsqueeze(x, [axis]),
        lambda: ops.Reshape(x, [0] * axis + [-1], True),
        lambda: ops.Reshape(x, [0] * axis + [-1, 2], True),
        lambda: ops.Reshape(x, ops.Gather(sizes, order, 0)),
        lambda: ops.Slice(x, [rng.choice([0, 1, -2])], [END * step // abs(step)], [step], [axis]),
        lambda: ops.Split(x, axis, 2).output(rng.randrange(2)),
        lambda: ops.Concat([x, rng.choice([x, y])], axis=axis),
        lambda: ops.Broadcast(y, sizes, mode="bidirectional"),
        lambda: ops.Tile(x, [1 + (other == axis) for other in range(rank)]),
        lambda: ops.Pad(x, *pads, pad_mode=rng.choice(["constant", "constant", "edge", "reflect"])),
        lambda: ops.Gather(x, rng.choice([0, -1, [1, 0, 1], [[0], [-1]]]), axis),
        lambda: ops.Interpolate(x, np.float32([2]), [axis], shape_calculation_mode="scales"),
        lambda: ops.ReduceSum(x, order[: rng.randint(1, rank)], keep_dims=True),
        lambda: ops.ReduceMean(x, [axis], keep_dims=rank == 1),
        lambda: ops.Softmax(x, axis=axis),
        lambda: ops.RMSNormalization(x, weights(1), axis=axis, epsilon=0.1),
        lambda: ops.CumSum(x, axis),
        lambda: x @ weights(last, rng.choice([1, last, 20])),
        lambda: ops.MatMul(x, y, transpose_b=True),
        lambda: ops.Convolution(
            x, weights(rng.choice([channels, 18]), channels, *taps), auto_pad="same_upper"
        ),
    ]
    return rng.choice(choices)().output()


def random_graph(rng):
    while True:
        with contextlib.suppress(irc.IrcError):  # Sizes that each op allows may clash in the whole.
            return attempt(rng)


def attempt(rng):
    dims = [rng.choice(["n", "m", "k", "1", "2", "4", "6", "17", "34"]) for _ in range(rng.randint(2, 4))]
    other = [rng.choice([size, size, size, "1", "k"]) for size in dims][rng.randrange(2) :]
    parameters = [ops.Parameter(irc.f32, f"[{', '.join(shape)}]") for shape in (dims, other)]
    values = [parameter.output() for parameter in parameters]
    while len(values) < 12:
        with contextlib.suppress(irc.IrcError):
            value = grown(rng, rng.choice(values[-2:]), rng.choice(values))
            sizes = value.partial_shape
            if 0 < (value.rank or 0) < 6 and np.prod([int(n) if n.is_static else 8 for n in sizes]) < 200_000:
                values.append(value)
    return irc.Function([values[-1], values[-2], rng.choice(values)], parameters)


def compare(seed):
    function = random_graph(rng := random.Random(seed))
    run = irc.compile(function, threads=2, level=2 * (seed % 2))
    reference = irc.compile(function, "interpreter")
    for _ in range(5):
        common = rng.choice([2, 4, 6, 18])
        sizes = {name: rng.choice([common, common, common, 1, rng.choice([0, 3, 17])]) for name in "nmk"}
        feed = {name: guarded(array) for name, array in feed_for(function, sizes).items()}
        try:
            expected = reference(feed)
        except irc.IrcError:
            with contextlib.suppress(irc.IrcError):  # The optimizer may have removed the node at fault.
                run(feed)
        else:
            fault = difference(run(feed), expected, 2e-4)
            assert fault is None, (sizes, fault)


@pytest.mark.parametrize("seed", range(12))
def test_matches_the_interpreter(seed, width):
    compare(seed)
