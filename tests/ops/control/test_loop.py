"""Loop, TensorIterator and variables."""

import itertools
import pickle

import numpy as np
import pytest

import irc
from irc import boolean, f32, i8, i64, ops
from irc.core.function import Function
from tests.oracles import assert_same, floats


def loop(trips, values, step, carried=1, condition=True):
    """A Loop whose body is `step(iteration, *values)`, which gives the condition first."""
    values = [value.output() for value in values]
    ports = [ops.Parameter(i64, []), ops.Parameter(boolean, [])]
    ports += [ops.Parameter(value.element_type, None) for value in values]
    body = Function(list(step(ports[0], *ports[2:])), ports)
    return ops.Loop(trips, condition, values, body, carried)


def compiled(results, parameters, sinks=()):
    return irc.compile(Function(list(results), parameters, sinks=sinks), backend="interpreter")


def test_a_loop_agrees_with_onnxruntime():
    import onnx.parser
    import onnxruntime

    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        main (int64 n, bool c, float[2] x) => (float[2] y, float[?, 2] all) {
            y, all = Loop(n, c, x) <body = b (int64 i, bool go, float[2] v)
                    => (bool on, float[2] w, float[2] s) {
                three = Constant <value = int64 {3}> ()
                on = Less(i, three)
                w = Mul(v, x)
                s = Neg(v)
            }>
        }""")
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    n, c, x = (
        ops.Parameter(i64, [], name="n"),
        ops.Parameter(boolean, [], name="c"),
        ops.Parameter(f32, [2], name="x"),
    )
    run = compiled(loop(n, [x, x], lambda i, v, x: (i < 3, v * x, -v), condition=c).outputs, [n, c, x])
    for trips, enters in itertools.product((0, 1, 3, 9), (True, False)):
        feed = {"n": np.array(trips), "c": np.array(enters), "x": floats(2)}
        assert_same(list(run(feed)), peer.run(None, feed))


def test_sizes_that_do_not_change_stay_symbolic():
    x, n = ops.Parameter(f32, "[b, t:1..4]").output(), ops.Parameter(f32, "[n:1..9]").output()
    node = loop(ops.ShapeOf(n), [x, x], lambda i, v, x: (True, ops.Concat([v, x], axis=1), x, i))
    grown, stacked, counted = node.outputs
    assert grown.partial_shape[0] == x.partial_shape[0] and grown.partial_shape[1].min == 2
    assert stacked.partial_shape == [*n.partial_shape, *x.partial_shape]
    assert counted.bounds() == irc.Dimension(0, 8)


STEPS = {
    "grows": lambda i, a, b: (True, ops.Concat([a, b], axis=0), b, ops.ShapeOf(a)),
    "shrinks": lambda i, a, b: (True, ops.Slice(a, [1], [99], [1]), b, ops.ShapeOf(a)),
    "swaps": lambda i, a, b: (True, b, a, ops.ShapeOf(a)),
    "gains axes": lambda i, a, b: (i < 2, ops.Unsqueeze(a, [0]), b, ops.ShapeOf(ops.ShapeOf(a))),
    "wraps": lambda i, a, b: (True, a, b * 7, b),
    "is replaced": lambda i, a, b: (False, b, b, a),
    "counts": lambda i, a, b: (True, a, b - ops.Convert(i, i8), ops.ShapeOf(b)),
    "filters": lambda i, a, b: (True, ops.Unique(a + 1).output(0), b, i),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("counts", ["0..5", "1..5", "0", "2"])
def test_inference_holds_after_any_number_of_iterations(name, counts):
    x, n = ops.Parameter(i8, "[m:0..3]"), ops.Parameter(f32, f"[n:{counts}]")
    outputs = loop(ops.ShapeOf(n), [x, ops.Constant([1, 2], i8)], STEPS[name], carried=2).outputs
    run, (size,), (trips,) = compiled(outputs, [x, n]), x.output().partial_shape, n.output().partial_shape
    for length, count in itertools.product(range(4), range(trips.min, trips.max + 1)):
        sizes = {size.as_symbol: length, trips.as_symbol: count}
        for output, array in zip(outputs, run([np.ones(length, np.int8), floats(count)]), strict=True):
            elements = output.elements()
            claims = [
                *zip(
                    itertools.repeat(output.bounds()) if elements is None else elements.flat,
                    array.flat,
                    strict=False,
                )
            ]
            claims += [] if output.rank is None else zip(output.partial_shape, array.shape, strict=True)
            for claim, value in claims:
                assert claim.contains(int(value))
                if claim.expression and claim.symbols <= sizes.keys():
                    assert claim.evaluate(sizes) == value


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("counts", ["0..3", "1"])
def test_optimizing_a_loop_keeps_its_results(name, counts):
    x, n = ops.Parameter(i8, "[m:0..3]"), ops.Parameter(f32, f"[n:{counts}]")
    function = Function(
        loop(ops.ShapeOf(n), [x, ops.Constant([1, 2], i8)], STEPS[name], carried=2).outputs, [x, n]
    )
    before = irc.compile(function, backend="interpreter")
    irc.optimize(function)
    after, (trips,) = irc.compile(function, backend="interpreter"), n.shape
    for length, count in itertools.product((0, 3), range(trips.min, trips.max + 1)):
        feed = [np.ones(length, np.int8), floats(count)]
        assert_same(list(after(feed)), list(before(feed)))


def test_a_change_that_takes_many_iterations_to_spread_is_seen():
    values = [ops.Constant(0) for _ in range(20)]
    node = loop(ops.Parameter(i64, []), values, lambda i, *v: (True, v[0] + 1, *v[:-1]), carried=20)
    assert node.outputs[-1].bounds().contains(5)


def test_deep_nesting_is_not_exponential(monkeypatch):
    def nested(depth, x):
        return loop(
            2, [x], lambda i, v: (True, nested(depth - 1, v) if depth else ops.Concat([v, v], axis=0))
        )

    calls, specialize = [], Function.specialize
    monkeypatch.setattr(Function, "specialize", lambda *given: calls.append(1) or specialize(*given))
    nested(24, ops.Parameter(f32, [1]))
    assert len(calls) < 2000


def test_a_body_that_cannot_be_valid_fails_only_when_entered():
    def step(i, v):
        return True, v + np.ones(3, np.float32)

    x, n = ops.Parameter(f32, [2]), ops.Parameter(i64, [])
    with pytest.raises(irc.ValidationError, match="do not broadcast"):
        loop(1, [x], step)
    run = compiled(loop(n, [x], step).outputs, [x, n])
    assert_same(list(run([floats(2), np.array(0)])), [floats(2)])
    with pytest.raises(irc.IrcError, match="not valid for these shapes"):
        run([floats(2), np.array(1)])


def test_only_short_loops_are_folded():
    def step(i, v):
        return True, v + i

    assert loop(4, [ops.Constant(0)], step).output().constant == 6
    assert loop(-1, [ops.Constant(0)], step).constant_fold() is None


def test_a_loop_follows_a_reshape_and_survives_pickling():
    x = ops.Parameter(f32, [2], name="x")
    function = Function(loop(2, [x], lambda i, v: (True, v + v, v)).outputs, [x])
    function.reshape({"x": [5]})
    assert [r.value.shape for r in pickle.loads(pickle.dumps(function)).results] == [(5,), (2, 5)]


def test_a_carried_value_keeps_its_type():
    with pytest.raises(irc.ValidationError, match="turns from f32 to i64"):
        loop(2, [ops.Parameter(f32, [])], lambda i, v: (True, i))


@pytest.mark.parametrize(("start", "end", "stride"), [(0, -1, 1), (-1, 0, -1), (0, -1, 2), (-1, 0, -2)])
def test_tensor_iterator_agrees_with_openvino(start, end, stride):
    import openvino as ov
    import openvino.opset13 as peer_ops

    part, feed = [2, abs(stride), 3], [floats(2, abs(stride), 3), floats(2, 6, 3)]
    inner, outer = (
        [peer_ops.parameter(part), peer_ops.parameter(part)],
        [peer_ops.parameter(a.shape) for a in feed],
    )
    total = (inner[0] + inner[0] + inner[1]).output(0)
    peer = peer_ops.tensor_iterator()
    peer.set_body(ov.Model([total], inner))
    peer.set_merged_input(inner[0], outer[0].output(0), total)
    peer.set_sliced_input(inner[1], outer[1].output(0), start, stride, abs(stride), end, 1)
    ends = (0, -1) if stride > 0 else (-1, 0)
    outputs = [
        peer.get_iter_value(total, -1),
        peer.get_concatenated_slices(total, ends[0], stride, abs(stride), ends[1], 1),
    ]
    expected = ov.Core().compile_model(ov.Model(outputs, outer), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(
        feed
    )

    state, piece, first, whole = (ops.Parameter(f32, shape) for shape in (part, part, part, "[2, t, 3]"))
    total = state + state + piece
    body = Function([total, total], [state, piece])
    node = ops.TensorIterator([first, whole], body, 1, slices=[(1, start, end, stride)], joins=[(1, stride)])
    assert_same(list(compiled(node.outputs, [first, whole])(feed)), [expected[0], expected[1]])


@pytest.mark.parametrize(("port", "expected"), [((1, 4, 2), [1, 2, 3, 4]), ((-2, 1, -2), [3, 4, 1, 2])])
def test_tensor_iterator_takes_a_part_with_both_ends(port, expected):
    piece, whole = ops.Parameter(i64, [2]), ops.Parameter(i64, [6])
    node = ops.TensorIterator([whole], Function([piece], [piece]), 0, [(0, *port)], [(0, 1)])
    assert node.output().shape == (4,)
    assert compiled([node], [whole])([np.arange(6)])[0].tolist() == expected


@pytest.mark.parametrize("version", [ops.v3, ops.v6])
def test_a_variable_lasts_until_it_is_reset(version):
    x = ops.Parameter(f32, [1])
    total = version.ReadValue([10.0], "sum") + x
    run, one = compiled([total], [x], [version.Assign(total, "sum")]), [np.ones(1, np.float32)]
    assert [run(one)[0].item() for _ in range(3)] == [11, 12, 13]
    run.reset_state()
    assert run(one)[0].item() == 11


def test_a_variable_may_grow_from_nothing():
    x = ops.Parameter(f32, "[n, 2]")
    past = ops.ReadValue(None, "cache", f32, "[n, 2]").output()
    assert not past.partial_shape.same_as(x.output().partial_shape)
    cache = ops.Concat([past, x], axis=0)
    run = compiled([cache], [x], [ops.Assign(cache, "cache")])
    assert [len(run([floats(n, 2)])[0]) for n in (2, 1, 3)] == [2, 3, 6]


def test_a_control_edge_orders_a_read_after_a_write():
    x = ops.Parameter(f32, [1])
    read, write = ops.ReadValue([0.0], "v"), ops.Assign(x, "v")
    read.add_control_input(write)
    assert compiled([read], [x], [write])([np.float32([4])])[0] == 4


def test_a_variable_holds_its_own_copy_and_its_declared_shape():
    x, fed = ops.Parameter(f32, "[n]"), np.float32([4])
    run = compiled([ops.ReadValue([0.0], "v")], [x], [ops.Assign(x, "v")])
    run([fed])
    fed[0] = 5
    assert run([floats(2)])[0] == 4
    with pytest.raises(irc.IrcError, match=r"v holds f32\[2\], not f32\[1\]"):
        run([fed])
