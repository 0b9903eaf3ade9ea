"""The loop generator against the interpreter, over odd sizes, tails, broadcasts and empty tensors."""

import math

import numpy as np
import pytest

import irc
from irc import ops
from irc.core.element_type import ElementType
from irc.debug.compare import difference
from tests.backends.cpu.checking import check, graph, weights

END = 2**63 - 1


def size(x, axis):
    return ops.Gather(ops.ShapeOf(x), axis, 0).output()


def resize(x, scales, **attributes):
    return ops.Interpolate(x, np.float32(scales), [1, 2], shape_calculation_mode="scales", **attributes)


CASES = {
    "chain": lambda x="f32[n, m]", y="f32[m]": ops.Tanh(x * y + 0.3) * ops.Sigmoid(x),
    "sizes that may be 1": lambda x="f32[n, m]", y="f32[k, m]", z="f32[n, k]": [x + y, x * z],
    "shared value": lambda x="f32[n, m]": [(e := ops.Exp(x).output()) + 1, ops.Transpose(e, [1, 0]), e],
    "long chain": lambda x="f32[m]": [x := x * 0.99 + 0.01 for _ in range(120)][-1],
    "scalars": lambda x="f32[]", y="i64[]": [x * 3, y + 1, x],
    "half": lambda x="f16[n, m]", y="bf16[m]": [x + x, ops.Convert(y, irc.f32), ops.Convert(x, irc.bf16)],
    "select": lambda c="boolean[n, 1]", x="i32[m]", y="i32[n, m]": [ops.Select(c, x, y), x < y],
    "transpose": lambda x="f32[n, m, 3]": ops.Transpose(x, [2, 0, 1]) + 1,
    "reshape of a transpose": lambda x="i8[n, m, 6]": ops.Reshape(ops.Transpose(x, [0, 2, 1]), [-1, 3]),
    "heads": lambda x="f32[n, m, 12]": ops.Transpose(ops.Reshape(x, [0, 0, 3, 4], True), [0, 2, 1, 3]),
    "slices": lambda x="f32[n, m]": [
        ops.Slice(x, [1, -1], [END, -END], [2, -3]),
        ops.Slice(x, [2], [9], [1], [1]),
    ],
    "split": lambda x="f32[n, 12]": [p * 2 for p in ops.VariadicSplit(ops.Abs(x), 1, [5, -1, 3]).outputs],
    "concat": lambda x="f32[n, m]", y="f32[n, k]": ops.Concat([x, -y, x], axis=1),
    "broadcast": lambda x="f32[k, 1]", y="u8[n, m]": ops.Broadcast(x, ops.ShapeOf(y), mode="bidirectional"),
    "tile": lambda x="i16[n, k]": ops.Tile(x, [2, 1, 3]),
    "range": lambda x="f32[n, m]": ops.Range(2, size(x, 1) * 3, 2, irc.i64) * size(x, 0),
    "shape": lambda x="f32[n, m]": ops.Convert(ops.ShapeOf(x) * 2, irc.f32),
    "constant pad": lambda x="f32[n, m]", v="f32[]": [
        ops.Pad(x, [1, 20], [0, -1], v),
        ops.Pad(x, [2, 0], [1, 0]),
    ],
    **{
        f"{mode} pad": eval(f'lambda x="f32[n, m]": ops.Pad(x, [0, 3], [2, 40], pad_mode="{mode}")')
        for mode in ("edge", "reflect", "symmetric", "wrap")
    },
    "embedding": lambda i="i64[n, m]": ops.Gather(weights(3, 21), i, 0) + weights(21),
    "gather last": lambda x="f32[n, m]", i="i32[k]": [ops.Gather(x, i, 1), ops.Exp(ops.Gather(x, i, -1))],
    "gather one": lambda x="f32[n, m]": [ops.Gather(x, -2, 1), ops.Gather(x, [0], 0)],
    "gather batches": lambda x="f32[n, 4, m]", i="i64[n, k]": ops.Gather(x, i, 1, batch_dims=1),
    "gather compressed": lambda i="i64[m]": ops.Gather(
        ops.DequantizeLinear(np.arange(6000).reshape(3, -1).astype(np.int8), weights(3), axis=0), i, 0
    ),
    "gather elements": lambda x="f32[n, 5]", i="i64[k, m]": ops.GatherElements(x, i, axis=1),
    "gather tuples": lambda x="f32[3, 4, m]", i="i64[n, 2]": ops.GatherND(x, i),
    "scatter tuples": lambda x="f32[3, 4, m]", i="i64[n, 2]", u="f32[n, m]": ops.ScatterNDUpdate(x, i, u),
    "nearest": lambda x="f32[n, k, m, 3]": resize(x, [2, 1.5], coordinate_transformation_mode="asymmetric"),
    "linear": lambda x="f32[n, k, m, 17]": resize(x, [3, 0.5], mode="linear_onnx"),
    "corners": lambda x="f32[n, k, m]": resize(
        x, [2, 2], mode="linear", coordinate_transformation_mode="align_corners"
    ),
    "sums": lambda x="f32[n, k, m]": [ops.ReduceSum(x * x, axes) for axes in ([2], [1], [0, 2], [0, 1, 2])],
    "means": lambda x="f32[n, m, 96]": [
        ops.ReduceMean(x, [1], True),
        ops.ReduceL2(x, [2]),
        ops.ReduceL1(x, [0]),
    ],
    "extrema": lambda x="i32[n, m]", y="f64[n, m]": [
        ops.ReduceMax(x, [1]),
        ops.ReduceMin(y, [0]),
        ops.ReduceProd(x, [0]),
    ],
    "logic": lambda x="boolean[n, k]": [ops.ReduceLogicalAnd(x, [1]), ops.ReduceLogicalOr(x, [0])],
    "softmax": lambda x="f32[n, k, m]": [
        ops.Softmax(x * 3, axis=2),
        ops.Softmax(x, axis=1),
        ops.LogSoftmax(x, axis=0),
    ],
    "layer norm": lambda x="f32[n, 100]", y="f32[100]": ops.LayerNormalization(
        x + y, weights(100), weights(1)
    ),
    "rms norm": lambda x="f32[n, k, m]", y="f32[m]": ops.RMSNormalization(x, y, axis=1),
    "group norm": lambda x="f32[n, 6, 19]": ops.GroupNormalization(
        x, weights(6), weights(6, seed=1), num_groups=2
    ),
    "running sums": lambda x="f32[n, 9]": [ops.CumSum(x, 1), ops.CumSum(x, 1, exclusive=True, reverse=True)],
    "quantize": lambda x="f32[n, m]": ops.DynamicQuantizeLinear(x).outputs,
}


@pytest.mark.parametrize("name", CASES)
def test_matches_the_interpreter(name, width):
    check(CASES[name])


UNARY = """Abs Negative Sign Relu Floor Ceiling Round Sqrt Exp Log Erf Sigmoid Tanh Sin Cos Tan Asin Acos Atan
Sinh Cosh Asinh Acosh Atanh IsNaN IsInf IsFinite Gelu HSwish HSigmoid Swish SoftPlus SoftSign Elu Mish"""
BINARY = "Add Subtract Multiply Divide Mod FloorMod Maximum Minimum Equal NotEqual Less GreaterEqual"
FLOATS = [0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -3.5, 7, 1e-20, 30, -30, np.inf, -np.inf, np.nan]


def assert_close(function, feed):
    got, expected = irc.compile(function, level=0)(feed), irc.compile(function, "interpreter")(feed)
    for name, a, b in zip(got.names, got, expected, strict=True):
        assert a.dtype == b.dtype
        if a.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6, err_msg=name)
        else:
            np.testing.assert_array_equal(a, b, err_msg=name)


@pytest.mark.parametrize("type", [irc.f32, irc.f64])
def test_functions_at_special_values(type):
    x = ops.Parameter(type, "[n]", name="x")
    # These three are x times something that vanishes, so at an infinity they have no agreed value.
    finite = ops.Select(ops.IsInf(x), 1.0, x)
    results = {name: getattr(ops, name)(finite if name in "Gelu Swish Mish" else x) for name in UNARY.split()}
    results |= {f"power {p}": ops.Power(x, p) for p in (0.5, 2.0, 3.0, -1.0, 1.7)}
    assert_close(irc.Function(results, [x]), [np.array(FLOATS, type.dtype)])


@pytest.mark.parametrize("name", ["f32", "i8", "u16", "i64"])
def test_arithmetic_at_special_values(name):
    type = ElementType.of(name)
    values = FLOATS if type.is_float else [v for v in (*type.range, -7, -1, 1, 2, 7) if v >= type.range[0]]
    a, b = ops.Parameter(type, "[n, 1]", name="a"), ops.Parameter(type, "[m]", name="b")
    results = {op: getattr(ops, op)(a, b) for op in BINARY.split()} | {
        "truncated": ops.Divide(a, b, pythondiv=False)
    }
    array = np.array(values, type.dtype)
    assert_close(
        irc.Function(results, [a, b]), [array[:, None], array if type.is_float else array[array != 0]]
    )


def test_conversions_between_all_types():
    types = list(map(ElementType.of, ["boolean", "i8", "u8", "i32", "u64", "f16", "bf16", "f32", "f64"]))
    inputs = [ops.Parameter(type, "[n]") for type in types]
    function = irc.Function([ops.Convert(x, type) for x in inputs for type in types], inputs)
    feed = [np.array([0, 1, 2.5, 3.75, 100, 127]).astype(type.dtype) for type in types]
    assert difference(irc.compile(function)(feed), irc.compile(function, "interpreter")(feed)) is None


def test_a_chain_with_a_gather_and_a_norm_is_one_step():
    def embed(i="i64[n, m]", x="f32[m, 24]"):
        return ops.LayerNormalization(ops.Gather(weights(3, 24), i, 0) * 1.7 + x, weights(24), weights(24))

    assert len(check(embed)) == 1


def test_a_long_sum_keeps_its_precision():
    run = irc.compile(graph(lambda x="f32[n]": ops.ReduceSum(x, [0])))
    assert run([np.full(3_000_000, 0.1, np.float32)])[0] == pytest.approx(300_000, rel=1e-6)


def test_a_reduction_along_rows_is_vectorised():
    assert "x float>" in irc.compile(graph(lambda x="f32[n, 64]": ops.ReduceMax(x, [1]))).describe("llvm")


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
@pytest.mark.parametrize("kind", [irc.f32, irc.f64])
@pytest.mark.parametrize("exponent", [0.0, 0.5, 1.0, 2.0, 3.0, 1.5, -0.5, -1.0, -2.0])
def test_powers_of_zeros_and_infinities_are_those_of_c(backend, kind, exponent):
    """Shortcuts for common exponents must not change them."""
    bases = [math.inf, -math.inf, math.nan, *([0.0, -0.0] if exponent >= 0 else [])]
    x = ops.Parameter(kind, "[n]", name="x")
    run = irc.compile(irc.Function([ops.Power(x, exponent)], [x]), backend=backend)
    [got] = run({"x": np.array(bases, kind.dtype)})
    assert list(map(repr, got.tolist())) == [repr(math.pow(base, exponent)) for base in bases]
