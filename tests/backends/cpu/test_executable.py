"""The compiled model as users meet it: feeds, errors, control flow, state, memory and threads."""

import multiprocessing
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import irc
from irc import ops
from irc.core.fields import In
from irc.core.node import Node
from irc.core.registry import op
from tests.backends.cpu.checking import check, graph, weights


def layer(x="f32[n, 16]"):
    return ops.Softmax(ops.Relu(x @ weights(16, 48)) @ weights(48, 16) + x, axis=1)


def expected(x):
    return irc.compile(graph(layer), "interpreter")([x])[0]


@pytest.fixture(scope="module")
def run():
    return irc.compile(graph(layer), threads=2)


def test_awkward_arrays_are_read_as_they_are(run):
    x = weights(12, 32)
    unaligned = np.frombuffer(b"\0" + x[:, :16].tobytes(), np.float32, offset=1).reshape(12, 16)
    for fed in (
        x[::2, ::2],
        x[:, :16][::-1],
        x.T[:16, :].T[:, :16],
        np.broadcast_to(x[0, :16], (3, 16)),
        unaligned,
    ):
        np.testing.assert_allclose(run({"x": fed})[0], expected(fed), atol=1e-6)


def test_outputs_belong_to_the_caller():
    def build(x="f32[n]"):
        doubled = x * 2
        return [x, doubled, doubled, ops.Constant(weights(4)), ops.Reshape(doubled, [1, -1])]

    run, x = irc.compile(graph(build)), weights(4, seed=1)
    first = run([x])
    arrays = [x, *first, *run([x])]
    assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])
    assert all(array.flags.writeable for array in first)


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("build", "feed", "message"),
    [
        (lambda i="i64[n]": ops.Gather(weights(5, 3), i, 0, name="table"), [[0, 5]], '"table".*out of range'),
        (lambda i="i64[n]": ops.Gather(weights(5), i, 0), [[-(2**63)] * 40], "out of range"),
        (lambda x="f32[1, 3]", i="i32[n]": ops.Gather(x, i, 0), [zeros(1, 3), [1]], "out of range"),
        (lambda x="f32[n]", i="i32[]": ops.Gather(x, i, 0), [zeros(0), 0], "out of range"),
        (lambda x="f32[n]": ops.Gather(x, 3, 0), [zeros(3)], "3"),
        (lambda a="i32[n]", b="i32[n]": a // b, [[1, 2], [1, 0]], "division by zero"),
        (lambda a="f32[n]", b="f32[m]": a + b, [zeros(3), zeros(4)], "Add.*broadcast"),
        (lambda a="f32[n]", b="f32[n]": a + b, [zeros(3), zeros(4)], "n is 3"),
        (lambda a="f32[2, n]", b="f32[m, 2]": a @ b, [zeros(2, 3), zeros(4, 2)], "needs|differ"),
        (lambda a="f32[n]": ops.Reshape(a, [2, -1]) + 1, [zeros(7)], "Reshape"),
        (lambda a="f32[n:1..4]": -a, [zeros(5)], "does not fit"),
        (lambda a="f32[n]": -a, [np.zeros(2)], "must be f32"),
        (lambda a="f32[n]": ops.Broadcast(a, [2**30, 2**28, 1]) + 1, [zeros(1)], "memory"),
    ],
)
def test_a_bad_feed_is_refused(build, feed, message):
    with pytest.raises(irc.IrcError, match=message):
        irc.compile(graph(build))(feed)


@pytest.mark.parametrize("options", [{"threads": 0}, {"precision": "f8"}, {"level": 7}, {"winogard": False}])
def test_a_bad_option_is_refused(options):
    with pytest.raises(irc.IrcError):
        irc.compile(graph(layer), **options)


def test_a_rank_that_depends_on_sizes_still_runs_natively():
    check(lambda x="f32[n, m, k]": ops.Exp(ops.Squeeze(x)) + 1)


def test_a_reshape_that_differs_at_zero_is_still_a_view():
    def build(x="f32[n, 4, m]"):
        target = ops.Concat([[-1], ops.Gather(ops.ShapeOf(x), [2], 0)], axis=0)
        return ops.Exp(ops.Reshape(-x, target, special_zero=True))

    assert len(check(build, [{"n": 2, "m": 3}, {"n": 0, "m": 3}, {"n": 2, "m": 0}])) == 1


def test_a_default_is_a_weight_until_it_is_fed():
    x, w = ops.Parameter(irc.f32, "[n, 8]", name="x"), ops.Parameter(irc.f32, [8, 8], weights(8, 8), name="w")
    run, data, other = irc.compile(irc.Function([x @ w], [x, w])), weights(3, 8), weights(8, 8, seed=1)
    assert [row.kernel for row in run.profile({"x": data}).rows] == ["Gemm"]
    np.testing.assert_allclose(run({"x": data, "w": other})[0], data @ other, atol=1e-6)
    np.testing.assert_allclose(run({"x": data})[0], data @ weights(8, 8), atol=1e-6)


def test_an_input_of_any_rank():
    run = irc.compile(graph(lambda x="f32[...]": ops.Relu(x)))
    for shape in [(), (3,), (2, 1, 5)]:
        np.testing.assert_array_equal(run([weights(*shape)])[0], np.maximum(weights(*shape), 0))


def test_both_branches_are_native():
    def build(x="f32[n, m]", y="f32[m]"):
        then = graph(lambda a="f32[?, ?]", b="f32[?]": [a * b, a])
        otherwise = graph(lambda a="f32[?, ?]", b="f32[?]": [ops.Concat([a, a], axis=0), a - 1])
        chosen = ops.If(ops.Gather(ops.ShapeOf(x), 0, 0) > 2, [ops.Abs(x), y], then, otherwise)
        return [chosen.output(0) + 1, chosen.output(1)]

    check(build)


def test_a_loop_whose_state_grows():
    def step(i="i64[]", go="boolean[]", state="f32[?]", x="f32[?]"):
        longer = ops.Concat([state, x * ops.Convert(i, irc.f32)], axis=0)
        return [i < 3, longer, ops.ReduceSum(longer, [0])]

    def build(x="f32[m]", y="f32[n]"):
        return ops.Loop(ops.Gather(ops.ShapeOf(y), 0, 0), True, [x + 1, x], graph(step), 1).outputs

    check(build)


def test_state_is_kept_reset_and_pickled():
    x = ops.Parameter(irc.f32, [2], name="x")
    total = ops.ReadValue(zeros(2), variable_id="total") + x
    run = irc.compile(irc.Function([total], [x], sinks=[ops.Assign(total, "total")]))
    ones = zeros(2) + 1
    run([ones])[0][:] = 99
    run.profile([ones])
    assert run([ones])[0].tolist() == [2, 2]
    assert pickle.loads(pickle.dumps(run))([ones])[0].tolist() == [3, 3]
    run.reset_state()
    assert run([ones])[0].tolist() == [1, 1]


@op("CpuTestFlip")
class Flip(Node):
    data: In
    in_opsets = False

    def validate_and_infer_types(self):
        self.set_output_type(0, self.data.element_type, self.data.partial_shape)

    def compute(self, data):
        return data[::-1, :99]


def test_an_op_of_the_users_falls_back_and_its_shape_is_checked():
    def build(x="f32[n, m]"):
        return Flip(x + 1) * x

    rows = check(build, [{"n": 3, "m": 5}], native=False)
    assert [bool(row.fallback) for row in rows] == [False, True, False]
    assert "fallback" in str(rows[1])
    with pytest.raises(irc.IrcError, match=r"CpuTestFlip.*\[2, 99\]"):
        irc.compile(graph(build))([zeros(2, 100)])


def test_callers_on_several_threads(run):
    inputs = [weights(rows, 16) for rows in (1, 300, 7, 2000) * 10]
    with ThreadPoolExecutor(4) as pool:
        for x, [got] in zip(inputs, pool.map(run, inputs), strict=True):
            np.testing.assert_allclose(got, expected(x), atol=1e-6)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_call(run):
    x = weights(2000, 16)
    [before] = run([x])
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(run([x])[0], before)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_memory_stays_flat_as_shapes_change():
    run, x = irc.compile(graph(layer), threads=1), weights(1500, 16)
    tracemalloc.start()
    try:
        used = []
        for first in (0, 1, 2):
            for rows in range(1500 - first, 0, -3):
                run([x[:rows]])
            used.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert used[2] - used[0] < 50_000


def test_the_memory_bound_counts_reuse():
    def deep(x="f32[n:1..1000, 64]"):
        for seed in range(10):
            x = ops.Relu(x @ weights(64, 64, seed=seed)).output()
        return x

    one = 1000 * 64 * 4
    assert 3 * one <= irc.compile(graph(deep), threads=1).memory_bound < 4 * one
    assert irc.compile(graph(layer)).memory_bound is None


def test_stages_print(run):
    assert "Gemm(a0" in run.describe()
    assert "Multiply(a0" in run.describe("lowered")
    assert "define hidden i64" in run.describe("llvm")
    assert "GFLOPS" in str(run.profile([zeros(2, 16)]))
