"""What is put back together, and what must not be."""

import numpy as np
import onnx
import pytest

import irc
from irc import ops
from irc.core.element_type import boolean, f32, i64
from irc.formats.onnx.reader import from_proto
from irc.formats.onnx.writer import to_model
from tests.formats.onnx.written import assert_recorded_shapes_hold, op_types, run
from tests.oracles import assert_same, floats

SIZES = {"n": 2, "m": 3}
RMS = "Pow ReduceMean Add Sqrt Div"


def checked(make, *shapes, opset=21):
    """The op types written for `make(*inputs)`, once the model has given the interpreter's results."""
    parameters = [ops.Parameter(f32, shape) for shape in shapes]
    made = make(*parameters)
    function = irc.Function(made if isinstance(made, list) else [made], parameters)
    feed = {
        p.name: floats(*[SIZES.get(n, n) for n in shape]) for p, shape in zip(parameters, shapes, strict=True)
    }
    model = to_model(function, opset=opset)
    onnx.checker.check_model(model, full_check=True)
    assert_same(run(model, feed), list(irc.compile(function, backend="interpreter")(feed)), atol=1e-4)
    assert_recorded_shapes_hold(model, feed)
    return " ".join(op_types(model))


def test_a_mean_is_a_pool_only_where_the_image_cannot_be_empty():
    def centred(x):
        return x - ops.ReduceMean(x, [2, 3], keep_dims=True)

    def convolved(x):
        return centred(ops.Relu(ops.Convolution(x, floats(2, 2, 1, 1))))

    assert checked(centred, [1, 2, "n", "m"]) == "ReduceMean Sub"
    assert checked(centred, [1, 2, 3, 3]) == "GlobalAveragePool Sub"
    assert checked(convolved, [1, 2, "n", "m"]) == "Conv Relu GlobalAveragePool Sub"


def as_rows(x):
    rows = ops.ReduceProd(ops.Slice(ops.ShapeOf(x), [0], [2], [1]), [0], keep_dims=True)
    return ops.Reshape(x, ops.Concat([rows, [4]], 0))


def attend(x):
    """The key's own Transpose and that of the product become one."""
    return ops.ScaledDotProductAttention(floats(5, 4), ops.Transpose(x, [1, 0, 2]), floats(2, 3), None, 1.0)


def conv(x):
    return ops.Convolution(x, floats(4, 3, 2))


@pytest.mark.parametrize(
    ("bias", "written"),
    [((1, 4, 1), "Conv"), ((4, 1), "Conv"), ((), "Conv"), ((4,), "Conv Add"), ((1, 1, 4, 1), "Conv Add")],
)
def test_only_a_bias_by_channel_joins_a_convolution(bias, written):
    assert checked(lambda x: floats(*bias) + conv(x), ["n", 3, 5]) == written


def test_a_computed_bias_and_computed_grouped_filters_are_unwrapped():
    def make(x, w, b):
        return ops.GroupConvolution(x, ops.Reshape(w, [3, 2, 1, 2])) + ops.Unsqueeze(b, [0, 2])

    assert checked(make, ["n", 3, 5], [6, 1, 2], [6]) == "Conv"


def test_a_result_that_is_also_read_elsewhere_is_not_computed_twice():
    assert checked(lambda x: [y := conv(x), y + floats(4, 1)], ["n", 3, 5]) == "Conv Add"


@pytest.mark.parametrize("opset", [9, 21])
@pytest.mark.parametrize(
    ("make", "written"),
    [
        (lambda a, b: a @ b + floats(4), "Gemm"),
        (lambda a, b: floats(4) * 1 + ops.MatMul(a, b) * 0.5, "Gemm"),
        (lambda a, b: ops.MatMul(a, a, transpose_b=True) * 2, "Gemm"),
        (lambda a, b: a @ b + floats(5, 1, 4), "MatMul Add"),
        (lambda a, b: a @ b * 0, "MatMul Mul"),
    ],
)
def test_gemm(make, written, opset):
    assert checked(make, ["n", 3], [3, 4], opset=opset) == written


def test_a_bias_that_may_outgrow_the_product_stays_apart():
    assert checked(lambda a, c: a @ floats(3, 4) + c, [1, 3], ["n", 4]) == "MatMul Add"


@pytest.mark.parametrize(
    ("make", "old", "new"),
    [
        (lambda x: ops.Slice(ops.ShapeOf(x), [1], [3], [1]), "Shape Slice", "Shape"),
        (lambda x: ops.Gather(ops.ShapeOf(x), [-2, -1], 0), "Shape Gather", "Shape"),
        (lambda x: ops.Gather(ops.ShapeOf(x), [-1, 0], 0), "Shape Gather", "Shape Gather"),
        (lambda x: ops.ReduceProd(ops.ShapeOf(x), [0]), "Size", "Size"),
        (as_rows, "Flatten", "Flatten"),
        (lambda x: ops.HSwish(x), "HardSigmoid Mul", "HardSwish"),
        (lambda x: ops.Gelu(x), "Mul Div Erf Add Mul", "Gelu"),
        (lambda x: ~ops.NotEqual(x, 0), "Equal", "Equal"),
        (lambda x: ops.Maximum(ops.Maximum(x, -x), 0.5), "Neg Max", "Neg Max"),
        (lambda x: ops.Minimum(ops.Maximum(x, -1), 1), "Clip", "Clip"),
        (lambda x: ops.Convert(ops.Identity(ops.Exp(x)), f32), "Exp", "Exp"),
        (lambda x: ops.RMSNormalization(x, np.ones(4, np.float32)), RMS, RMS),
        (
            lambda x: ops.LayerNormalization(x, floats(4), floats(4)),
            f"ReduceMean Sub {RMS} Mul Add",
            "LayerNormalization",
        ),
        (attend, *["Transpose MatMul Softmax MatMul"] * 2),
    ],
)
def test_the_shortest_form_of_each_opset(make, old, new):
    assert [checked(make, ["n", "m", 4], opset=opset) for opset in (11, 21)] == [old, new]


def test_transposes_cancel_around_a_normalization_that_is_spelled_out():
    def make(x):
        return ops.Transpose(
            ops.LayerNormalization(ops.Transpose(x, [0, 2, 3, 1]), floats(4), floats(4)), [0, 3, 1, 2]
        )

    assert checked(make, ["n", 4, "m", 5], opset=15) == "ReduceMean Sub Mul ReduceMean Add Sqrt Div Mul Add"
    assert checked(make, ["n", 4, "m", 5], opset=17) == "Transpose LayerNormalization Transpose"


def test_a_tied_weight_is_stored_once():
    x, weight = ops.Parameter(f32, [1, 2, 64]), ops.Constant(floats(64, 64))
    model = to_model(irc.Function([ops.MatMul(x @ weight, weight, transpose_b=True)], [x]))
    assert len(model.graph.initializer) == 1


@pytest.mark.parametrize("trips", [-1, -2, 0, 3, None])
def test_a_loop_keeps_its_limit(trips):
    count, start = ops.Parameter(i64, []), ops.Parameter(f32, [])
    own = [ops.Parameter(i64, []), ops.Parameter(boolean, []), ops.Parameter(f32, [])]
    body = irc.Function([own[2] < 50, own[2] * 2, own[0]], own)
    loop = ops.Loop(-1 if trips is None else count, True, [start], body, carried=1)
    function = irc.Function(loop.outputs, [count, start])
    feed = {count.name: np.array(trips or 0), start.name: np.array(1, np.float32)}
    assert_same(run(to_model(function), feed), list(irc.compile(function, backend="interpreter")(feed)))


def test_state_is_refused():
    x = ops.Parameter(f32, [2])
    total = ops.ReadValue(x, variable_id="total", name="memory") + x
    with pytest.raises(irc.UnsupportedError, match=r'"memory".*no state'):
        to_model(irc.Function([total], [x], sinks=[ops.Assign(total, variable_id="total")]))


@pytest.mark.parametrize(
    "body",
    [
        "y = Sum(x, z, x, z)",
        "y = Mean(x, z, x)",
        "l = ReduceMin<keepdims=0>(z) h = ReduceMax<keepdims=0>(z) y = Clip(x, l, h)",
        "y = Reciprocal(x)",
        "y = LeakyRelu<alpha=0.1>(x)",
        "a = Add(x, z) y = Add(a, x)",
    ],
)
def test_the_source_ops_come_back(body):
    source = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]>'
        f"g (float[n,3] x, float[n,3] z) => (float[n,3] y) {{ {body} }}"
    )
    assert op_types(to_model(from_proto(source))) == op_types(source)


@pytest.mark.parametrize("length", [0, 2])
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.uint8, np.uint16])
def test_the_extreme_of_nothing_is_that_of_the_type_and_not_of_its_stand_in(dtype, length):
    x, ends = ops.Parameter(irc.ElementType.of(np.dtype(dtype)), [3, "n"], name="x"), np.iinfo(dtype)
    function = irc.Function([ops.ReduceMax(x, [1]), ops.ReduceMin(x, [1])], [x])
    array = np.arange(3 * length, dtype=dtype).reshape(3, length)
    expected = [array.max(1, initial=ends.min), array.min(1, initial=ends.max)]
    assert_same(run(to_model(function, opset=11), {"x": array}), expected)


@pytest.mark.parametrize(("batch", "expected"), [("n", "Sum"), (2, "Add Add")])
def test_a_residual_before_a_normalization_of_dynamic_shape_is_a_sum(batch, expected):
    def block(x, y):
        return ops.LayerNormalization(x + (floats(4) + y), floats(4))

    assert checked(block, [batch, 3, 4], [batch, 3, 4]) == f"{expected} LayerNormalization"


@pytest.mark.parametrize(("state", "expected"), [(0, "LSTM"), (1, "Shape Concat Expand LSTM")])
def test_a_first_state_of_zeros_is_left_out(state, expected):
    source = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[t, n, 1] x) => (float[t, 1, n, 1] y)
        <float[1,4,1] w = {{1,2,3,4}}, float k = {{{state}}}, int64[1] one = {{1}}> {{
          n = Shape<start=1, end=2>(x)
          s = Concat<axis=0>(one, n, one)
          h = Expand(k, s)
          y = LSTM<hidden_size=1>(x, w, w, , , h, h)
        }}""")
    model, feed = to_model(from_proto(source)), {"x": floats(3, 2, 1)}
    assert " ".join(op_types(model)) == expected
    assert_same(run(model, feed), run(source, feed))


def test_a_normalization_of_nothing_gets_no_empty_scale():
    assert "LayerNormalization" not in checked(lambda x: ops.MVN(x, [-1], eps=0.01), [2, 0])


@pytest.mark.parametrize("auto_pad", ["same_upper", "same_lower"])
@pytest.mark.parametrize(("kernel", "dilations"), [((3, 2), (2, 3)), ((1, 2), (1, 1))])
def test_same_padding_of_dynamic_sizes_with_strides(auto_pad, kernel, dilations):
    x = ops.Parameter(irc.f32, "[1, 2, ?, ?]", name="x")
    window = {"strides": (2, 3), "dilations": dilations, "auto_pad": auto_pad}
    results = [
        ops.Convolution(x, floats(3, 2, *kernel), **window) + floats(3, 1, 1),
        ops.MaxPool(x, kernel=kernel, **window).output(0),
        *(ops.AvgPool(x, kernel=kernel, exclude_pad=flag, **window) for flag in (False, True)),
    ]
    function = irc.Function(results, [x])
    model, interpreted = to_model(function), irc.compile(function, backend="interpreter")
    for sizes in ((7, 8), (8, 9), (5, 10)):
        feed = {"x": floats(1, 2, *sizes)}
        assert_same(run(model, feed), interpreted(feed))


@pytest.mark.parametrize("shape", ["[1, 2, 7, 9]", "[1, 2, ?, ?]"])
def test_pillow_modes_by_scales_are_written_by_sizes(shape):
    x, feed = ops.Parameter(irc.f32, shape, name="x"), {"x": floats(1, 2, 7, 9)}
    options = {"mode": "bilinear_pillow", "shape_calculation_mode": "scales"}
    function = irc.Function([ops.Interpolate(x, np.float32([0.5, 0.7]), [2, 3], **options)], [x])
    assert_same(run(to_model(function), feed), irc.compile(function, backend="interpreter")(feed))


def test_windows_that_runtimes_refuse_are_spelled_out():
    wide = {"kernel": (3, 3), "dilations": (3, 3), "pads_begin": (3, 3), "pads_end": (3, 3)}
    assert "Pad" in checked(lambda x: ops.MaxPool(x, **wide).output(0), [1, 2, 5, 6])
    assert "Pad" in checked(lambda x: ops.AvgPool(x, **wide), [1, 2, 5, 6])
    assert "LRN" not in checked(
        lambda x: ops.LRN(x, [1], alpha=0.5, beta=0.5, bias=1.0, size=2), [1, 3, 2, 2]
    )
