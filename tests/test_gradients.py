"""irc.gradient against finite differences in f64. The same Functions run natively and in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import irc
from examples import fit_last_layer, saliency
from irc import ops
from irc._gradients import registry, tape
from irc.core.function import all_nodes
from irc.formats.onnx.writer import to_model

SAME = {"auto_pad": "same_upper"}


def like(x, numbers):
    return np.asarray(numbers, x.output().element_type.dtype)


def ports_like(*values):
    return [ops.Parameter(v.output().element_type, v.output().partial_shape) for v in values]


def branch(x, y):
    (a, b), (c, d) = ports_like(x, y), ports_like(x, y)
    bodies = irc.Function([a * b, a], [a, b]), irc.Function([ops.Sin(c), c * c], [c, d])
    outputs = [ops.If(ops.ReduceSum(x * x, [0]) > limit, [x, y], *bodies).outputs for limit in (0, 1e9)]
    return outputs[0][0] + outputs[0][1] * outputs[1][0] + outputs[1][1]


def loop(x, w):
    step, flag, count = ops.Parameter(irc.i64, []), ops.Parameter(irc.boolean, []), ops.Parameter(irc.i64, [])
    state, weights = ports_like(x, w)
    later = ops.Tanh(state @ weights + ops.Convert(step, x.output().element_type) * 0.1)
    body = irc.Function([count < 2, later, count + 1, later * state], [step, flag, state, count, weights])
    final, _, scan = ops.Loop(9, True, [x, np.int64(0), w], body, 2).outputs
    return final + scan


def lstm(x, state, w, r, b):
    return ops.LSTMSequence(x, state, state, [3, 2], w, r, b, hidden_size=2).output(0)


UNARY = (
    "Abs Asinh Atan Ceiling Cos Cosh Elu Erf Exp Floor Gelu HSwish Identity Mish Negative Relu Round Sigmoid"
)
CASES = {name: (getattr(ops, name), [2, 3]) for name in f"{UNARY} Sign Sin Sinh SoftPlus Swish Tanh".split()}
CASES |= {n: (lambda x, n=n: getattr(ops, n)(ops.Tanh(x) / 2), [4]) for n in ("Acos", "Asin", "Atanh", "Tan")}
CASES |= {n: (lambda x, n=n: getattr(ops, n)(x * x + 1.5), [4]) for n in ("Acosh", "Log", "Sqrt")}
BINARY = "Add Subtract Multiply Divide Maximum Minimum Mod FloorMod SquaredDifference PRelu"
CASES |= {name: (getattr(ops, name), [2, 2, 3], [2, 1]) for name in BINARY.split()}
for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2"):
    CASES[name] = lambda x, name=name: getattr(ops, f"Reduce{name}")(x, [0, -1], len(name) == 3), [2, 3, 2]
for flags in ((False, False), (False, True), (True, False), (True, True)):
    for a, b in (([2, 3, 3], [3, 3]), ([2, 1, 3, 3], [2, 3, 3]), ([3], [2, 3, 3]), ([3, 3], [3]), ([3], [3])):
        CASES[f"MatMul {flags} {len(a)} {len(b)}"] = lambda a, b, f=flags: ops.MatMul(a, b, *f), a, b
for name in ("none", "sum", "mean", "min", "max"):
    for uses_data in (True, False):
        CASES[f"scatter {name} {uses_data}"] = (
            lambda x, u, how=(name, uses_data): ops.ScatterElementsUpdate(
                x, [[0, 2], [1, 0 if how[0] == "none" else 2]], u, 0, *how
            ),
            [4, 2],
            [2, 2],
        )
CASES |= {
    "Power": (lambda a, b: (a * a + 0.5) ** b + a**2, [2, 3], [3]),
    "Select": (lambda a, b: ops.Select(a > 0, ops.Clamp(a, 0.2, 0.9), b), [3, 3], [3]),
    "Selu": (lambda x: ops.Selu(x, 1.6, 1.05), [5]),
    "Convert": (lambda x: ops.Convert(ops.Convert(x, irc.f64) * 2, x.element_type), [3]),
    "Softmax": (lambda x: ops.Softmax(x, 0) + ops.LogSoftmax(x, -1), [3, 4]),
    "CumSum": (lambda x: ops.CumSum(x, 1) * ops.CumSum(x, 0, True, True), [3, 4]),
    "TopK": (lambda x: ops.TopK(x, 2).output(0), [2, 5]),
    "Inverse": (lambda x: ops.Inverse(x + like(x, 4 * np.eye(3))), [2, 3, 3]),
    "reshapes": (
        lambda x: ops.Transpose(ops.Squeeze(ops.Reshape(x, [1, 3, 2, -1]), [0]), [1, 2, 0])[None],
        [3, 4],
    ),
    "Broadcast": (
        lambda x: ops.Broadcast(x, [2, 3, 4]) * ops.Broadcast(x[:, 0], [2, 3, 4], [1], "explicit"),
        [3, 1],
    ),
    "Concat": (lambda a, b: ops.Split(ops.Concat([a, b, a], -1), 1, 2).output(1), [2, 1], [2, 4]),
    "VariadicSplit": (lambda x: ops.VariadicSplit(x, 0, [1, -1]).output(1), [4]),
    "Slice": (lambda x: x[1:, :2] * x[::-2, -2:], [3, 4]),
    "Pad": (
        lambda x, v: ops.Pad(x, [1, -1], [0, 2], v) * ops.Pad(x, [0, 1], [1, 0], None, "reflect"),
        [2, 3],
        [],
    ),
    "Gather": (
        lambda x: x[:, [2, 0, -1]] * ops.GatherElements(x, [[0, 0, 1]], 0) * ops.GatherND(x, [[1]]),
        [2, 3],
    ),
    "Tile": (lambda x: ops.Tile(x, [2, 2]), [2, 3]),
    "ScatterND": (
        lambda x, u: ops.ScatterNDUpdate(x, [[2]], u) * ops.ScatterNDUpdate(x, [[1]], u, "sum"),
        [3, 2],
        [1, 2],
    ),
    "DepthToSpace": (lambda x: ops.DepthToSpace(x, "depth_first", 2), [1, 4, 2, 2]),
    "Convolution": (
        lambda x, w: ops.Convolution(
            x, w, strides=(2, 1), dilations=(1, 2), pads_begin=(1, 0), pads_end=(0, 2)
        ),
        [2, 2, 5, 4],
        [3, 2, 3, 2],
    ),
    "GroupConvolution": (
        lambda x, w: ops.GroupConvolution(x, w, strides=(2,), **SAME),
        [2, 4, 6],
        [2, 3, 2, 3],
    ),
    "transposed": (
        lambda x, w: ops.ConvolutionBackpropData(x, w, strides=(2,), pads_begin=(1,), output_padding=(1,)),
        [2, 2, 3],
        [2, 3, 3],
    ),
    "transposed in groups": (
        lambda x, w: ops.GroupConvolutionBackpropData(x, w, dilations=(2,)),
        [1, 4, 3],
        [2, 2, 3, 2],
    ),
    "MaxPool": (
        lambda x: ops.MaxPool(x, kernel=(3, 2), strides=(2, 1), pads_begin=(1, 0), axis=2).output(0),
        [2, 2, 5, 3],
    ),
    "AvgPool": (
        lambda x: ops.AvgPool(x, kernel=(3,), strides=(2,), pads_begin=(1,), rounding_type="ceil_torch"),
        [2, 2, 5],
    ),
    "AvgPool same": (
        lambda x: ops.AvgPool(x, kernel=(3,), strides=(2,), exclude_pad=False, **SAME),
        [1, 2, 6],
    ),
    "adaptive": (
        lambda x: ops.AdaptiveAvgPool(x, [2, 3]) * ops.AdaptiveMaxPool(x, [2, 3]).output(0),
        [2, 2, 5, 4],
    ),
    "Interpolate": (lambda x: ops.Interpolate(x, [5, 3], [2, 3], mode="linear_onnx"), [1, 2, 3, 4]),
    "nearest": (
        lambda x: ops.Interpolate(x, np.float32([1, 1, 2]), shape_calculation_mode="scales"),
        [1, 2, 3],
    ),
    "LayerNormalization": (ops.LayerNormalization, [2, 4], [4], [4]),
    "GroupNormalization": (lambda x, s, b: ops.GroupNormalization(x, s, b, 2), [2, 4, 3], [4], [4]),
    "BatchNorm": (lambda x, s, v: ops.BatchNormInference(x, s, s, v, v * v + 1), [2, 3, 2], [3], [3]),
    "attention": (lambda q, k: ops.ScaledDotProductAttention(q, k, k, causal=True), [2, 3, 4], [2, 3, 4]),
    "Einsum": (lambda a, b: ops.Einsum([a, b], "ij,kj->ki"), [2, 3], [4, 3]),
    "If": (branch, [3], [3]),
    "Loop": (loop, [2, 3], [3, 3]),
    "GRU": (
        lambda x, h, w, b: ops.GRUSequence(x, h, [2, 3], w, w, b, hidden_size=2, direction="reverse").output(
            0
        ),
        [2, 3, 2],
        [2, 1, 2],
        [1, 6, 2],
        [1, 6],
    ),
    "RNN": (
        lambda x, h, w: ops.RNNSequence(
            x, h, [0, 2], w, w, w[:, 0], hidden_size=2, direction="bidirectional"
        ).output(1),
        [2, 3, 2],
        [2, 2, 2],
        [2, 2, 2],
    ),
    "LSTM": (lstm, [2, 3, 2], [2, 1, 2], [1, 8, 2], [1, 8, 2], [1, 8]),
}
FIXED_WEIGHTS = (
    "Convolution",
    "GroupConvolution",
    "transposed",
    "transposed in groups",
    "LSTM",
    "GRU",
    "RNN",
)


def built(name, kind, is_dynamic):
    """The result is weighted, so that a gradient which permutes or drops elements shows."""
    build, *shapes = CASES[name]
    declared = [
        ["?"] * len(s) if is_dynamic and not (n and name in FIXED_WEIGHTS) else s
        for n, s in enumerate(shapes)
    ]
    ports = [ops.Parameter(kind, shape, name=f"x{n}") for n, shape in enumerate(declared)]
    flat = ops.Reshape(build(*(port.output() for port in ports)), [-1])
    weights = ops.Sin(ops.Convert(ops.Range(1, ops.ShapeOf(flat)[0] + 1, 1, irc.i64), kind))
    rng = np.random.default_rng(len(name))
    return irc.Function({"y": flat * weights}, ports), [
        rng.standard_normal(s).astype(kind.dtype) for s in shapes
    ]


def differences(function, arrays, step=1e-6):
    run, found = irc.compile(function, "interpreter"), []
    for at, array in enumerate(arrays):
        found.append(np.zeros_like(array))
        for index in np.ndindex(array.shape):
            shift = np.zeros_like(array)
            shift[index] = step
            up, down = (run([*arrays[:at], array + s, *arrays[at + 1 :]])[0].sum() for s in (shift, -shift))
            found[-1][index] = (up - down) / (2 * step)
    return found


def assert_close(got, expected, tolerance):
    for one, other in zip(got, expected, strict=True):
        np.testing.assert_allclose(one, other, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_against_finite_differences(name):
    expected = differences(*built(name, irc.f64, False))
    for is_dynamic in (False, True):
        function, arrays = built(name, irc.f64, is_dynamic)
        assert_close(irc.compile(irc.gradient(function), "interpreter")(arrays), expected, 1e-6)


@pytest.mark.filterwarnings("ignore:slow numpy")
@pytest.mark.parametrize("name", [name for name in CASES if len(CASES[name]) > 2 or name not in UNARY][::3])
def test_it_optimizes_runs_natively_and_in_onnxruntime(name):
    function, arrays = built(name, irc.f32, name not in ("adaptive", "Inverse"))
    derived = irc.gradient(function)
    expected = irc.compile(derived, "interpreter")(arrays)
    irc.optimize(derived)
    assert_close(irc.compile(derived, threads=1)(arrays), expected, 2e-4)
    session = onnxruntime.InferenceSession(to_model(derived, opset=21).SerializeToString())
    assert_close(session.run(None, {f"x{n}": array for n, array in enumerate(arrays)}), expected, 2e-4)


def test_every_rule_has_a_case(monkeypatch):
    used = set()
    monkeypatch.setattr(tape, "find_rule", lambda kind: used.add(kind) or registry.find_rule(kind))
    for name in CASES:
        function = built(name, irc.f32, False)[0]
        used.update(map(type, all_nodes(function)))
        irc.gradient(function)
    assert {*registry._RULES, *registry.SPELLINGS} <= used


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_a_size_that_may_be_one(backend):
    a, b = ops.Parameter(irc.f32, "[n, k]", name="a"), ops.Parameter(irc.f32, "[m, j]", name="b")
    run = irc.compile(irc.gradient(irc.Function([a * b], [a, b])), backend)
    for first, second in [
        ((1, 3), (4, 3)),
        ((4, 1), (1, 3)),
        ((4, 3), (4, 3)),
        ((1, 1), (0, 2)),
        ((1, 1), (1, 1)),
    ]:
        arrays = [np.arange(np.prod(shape), dtype=float).reshape(shape) + 1 for shape in (first, second)]
        x, y = (ops.Parameter(irc.f64, shape) for shape in (first, second))
        expected = differences(irc.Function([x * y], [x, y]), arrays, step=1)
        assert_close(run([np.float32(array) for array in arrays]), map(np.float32, expected), 0)


def test_named_constants_and_inner_tensors_through_a_file(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {"w": rng.random((2, 2, 1), np.float32), "b": np.float32([1, 2]), "gain": np.float32([3, 4])}
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    nodes = [
        onnx.helper.make_node("Conv", ["x", "w", "b"], ["inner"]),
        onnx.helper.make_node("BatchNormalization", ["inner", "gain", "b", "b", "gain"], ["y"], epsilon=0.0),
    ]
    ports = [[onnx.helper.make_tensor_value_info(name, 1, ["n", 2, 3])] for name in "xy"]
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", *ports, tensors)), tmp_path / "m.onnx"
    )
    function, feed = irc.load(tmp_path / "m.onnx"), rng.random((4, 2, 3), np.float32)
    got = irc.compile(irc.gradient(function, of="y", wrt=["inner", "w", "b", "gain"]))([feed])
    root, product = np.sqrt(arrays["gain"]), np.einsum("oi,nit->o", arrays["w"][..., 0], feed)
    expected = [np.ones_like(feed) * root[:, None], np.outer(root, feed.sum((0, 2)))[..., None]]
    assert_close(got, [*expected, np.float32([12, 12]), product / root / 2], 1e-5)
    assert got.names == ("inner_grad", "w_grad", "b_grad", "gain_grad")


def test_a_second_derivative():
    x = ops.Parameter(irc.f64, [3], name="x")
    second = irc.gradient(irc.gradient(irc.Function([ops.Sin(x) * x], [x])))
    at = np.float64([0, 1, 2])
    assert_close(irc.compile(second, "interpreter")([at]), [2 * np.cos(at) - at * np.sin(at)], 1e-12)


def test_masked_rows_and_large_arguments_give_no_nan():
    x, mask = ops.Parameter(irc.f32, [2, 2]), np.array([[True, True], [False, False]])
    y = (
        ops.ScaledDotProductAttention(x, x, x, mask, zeroes_nan=True)
        + ops.Elu(x * 200)
        + ops.SoftPlus(x * 200)
    )
    assert np.isfinite(
        irc.compile(irc.gradient(irc.Function([y], [x])))([np.float32([[1, -1], [0, 2]])])[0]
    ).all()


@irc.op("CubeWithSlope")
class CubeWithSlope(irc.Node):
    data: irc.In

    def validate_and_infer_types(self):
        self.set_output_type(0, self.data.element_type, self.data.partial_shape)

    def compute(self, data):
        return data**3

    def gradient(self, g):
        return [g * self.data * self.data * 3]


def test_a_users_op_brings_its_rule_or_is_named():
    x = ops.Parameter(irc.f32, [1], name="x")
    function = irc.Function([CubeWithSlope(x)], [x])
    assert irc.compile(irc.gradient(function), "interpreter")([[2]])[0] == 12
    x, grid = ops.Parameter(irc.f32, [1, 1, 2, 2], name="x"), np.zeros((1, 1, 1, 2), np.float32)
    with pytest.raises(irc.UnsupportedError, match=r'"warp".*GridSample has no rule'):
        irc.gradient(irc.Function([ops.GridSample(x, grid, name="warp")], [x]))


def test_mistakes_are_named():
    x, ids = ops.Parameter(irc.f32, [2], name="x"), ops.Parameter(irc.i64, [2], name="ids")
    function = irc.Function({"y": ops.Exp(x), "z": ids}, [x, ids])
    for options, said in [
        ({}, "choose one"),
        ({"of": "z"}, "no float"),
        ({"of": "y", "wrt": "xx"}, "mean x"),
    ]:
        with pytest.raises(irc.IrcError, match=said):
            irc.gradient(function, **options)


def test_the_examples(tmp_path):
    before, after = fit_last_layer.main()
    assert before < 0.6 and after > 0.9
    x = ops.Parameter(irc.f32, [1, 3, 8, 8], name="image")
    irc.save(irc.Function({"scores": ops.ReduceSum(x[:, :, :4], [2, 3])}, [x]), tmp_path / "m.onnx")
    Image.new("RGB", (20, 20), "white").save(tmp_path / "in.png")
    saliency.main(tmp_path / "m.onnx", tmp_path / "in.png", tmp_path / "out.png")
    drawn = np.asarray(Image.open(tmp_path / "out.png"))[:, 8:, 0]
    assert (drawn[:4] > 250).all() and (drawn[4:] < 50).all()
