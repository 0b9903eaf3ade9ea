"""Every rule for ranges holds what the op's kernel gives, on inputs inside their ranges and at the ends."""

import math
import re
import zlib

import numpy as np
import pytest

import irc
from irc import ops
from irc.core.errors import IrcError
from irc.core.node import Node
from irc.core.registry import find_op, registered_ops
from irc.core.spans import Span
from irc.core.spans.analysis import Analysis
from irc.formats.text import parse
from irc.ops.tensor.elementwise import BinaryElementwise, UnaryElementwise
from irc.testing import _parsed
from tools.fuzzing.generator import generate
from tools.fuzzing.inference import escape

ENDS = [0, 1e-3, 0.5, 1, 3, 20, 200, 6e4, 1e20, 3e38, math.inf]
IMAGE, ROWS = "%x: T[2, 4, 5, 6]", "%x: T[2, 3, 8]"

ON_ROWS = [
    *(f"Reduce{name}(%x, {axes})" for name in ("Sum", "Mean", "Max", "Min", "L1", "L2")
      for axes in ("[2], keep_dims=true", "[0, 1]")),
    *(f"Power(%x, {exponent})" for exponent in (2.0, 3.0, 0.5, -0.5, -1.0, -2.0, 0.0)),
    "Clamp(%x, min=-1.0, max=6.0)", "Swish(%x)", "Swish(%x, -2.0)", "HardSigmoid(%x, 0.2, 0.5)",
    "Selu(%x, 1.6, 1.05)", "PRelu(%x, W[3])", 'Gelu(%x, approximation_mode="tanh")', "Elu(%x, alpha=-2.0)",
    "Convert(%x, destination_type=f16)", "Convert(%x, destination_type=boolean)", "Multiply(%x, %x)",
    "Softmax(%x, axis=1)", "LogSoftmax(%x, axis=2)", "MVN(%x, [1, 2])", "NormalizeL2(%x, [2], eps=1e-3)",
    "RMSNormalization(%x, W[8])", "GroupNormalization(%x, W[3], W[3], num_groups=3)", "MatMul(%x, W[8, 6])",
    "MatMul(%x, %x, transpose_a=true)", "MatMul(%x, W[8])", "MatMul(W[3], %x)", "Reshape(%x, [2, 6, 4])",
    "Unsqueeze(%x, [2])", "Transpose(%x, [2, 0, 1])", "Slice(%x, [6], [0], [-2], [2])", "Tile(%x, [1, 2, 1])",
    "Gather(%x, [[2], [-1]], 1)", "Concat([%x, W[2, 3, 2]], axis=2)", "Pad(%x, [0, 1, 0], [0, 0, -2])",
    'Pad(%x, [0, 1, 2], [0, 0, 0], pad_mode="reflect")', "Broadcast(%x, [2, 2, 3, 8])",
    "CumSum(%x, 2, exclusive=true)", "ScaledDotProductAttention(%x, %x, %x)",
    "FakeQuantize(%x, -1.0, 1.0, -3.0, 2.0, levels=16)",
]  # fmt: skip
ON_IMAGES = [
    "Convolution(%x, W[3, 4, 3, 3], pads_begin=(1, 1), pads_end=(1, 1))",
    "GroupConvolution(%x, W[2, 3, 2, 2, 2])",
    "ConvolutionBackpropData(%x, W[4, 3, 3, 3], strides=(2, 2))",
    "GroupConvolutionBackpropData(%x, W[2, 2, 3, 2, 2])",
    "AdaptiveAvgPool(%x, [2, 4])",
    "AvgPool(%x, kernel=(2, 2), pads_begin=(1, 1), pads_end=(1, 1), exclude_pad=false)",
    'Interpolate(%x, [7, 3], [2, 3], mode="linear_onnx")',
    'Interpolate(%x, [3], [1], mode="linear")',
    "Interpolate(%x, [8], [1])",
    "GridSample(%x, W[2, 3, 3, 2])",
    'DepthToSpace(%x, block_size=2, mode="blocks_first")',
    "ROIAlign(%x, T[1, 4]{0, 0, 9, 3}, [1], pooled_h=2, pooled_w=2)",
]
NORMALIZED, LIMITED = "%n = LayerNormalization(%x, W[8], bias=W[8])", "%a = Clamp(%x, min=-9.0, max=9.0)"
BRANCH = """%r = ReduceMax(%x, [0, 1, 2])  %c = Less(%r, 1.0)
    %y = If(%c, [%x], then_body=func(%v: T[...]) { %r = Sin(%v)  return %r },
            else_body=func(%v: T[...]) { return %v })"""
LOOP = """%y = Loop(30, true, [%x], carried=1,
    body=func(%i: i64[], %c: boolean[], %v: T[...]) { %r = STEP  return %c, %r })"""
CASES = [
    *((ROWS, f"%y = {call}") for call in ON_ROWS),
    *((IMAGE, f"%y = {call}") for call in ON_IMAGES),
    (IMAGE, "%y, %i = MaxPool(%x, kernel=(2, 2), pads_begin=(1, 1), pads_end=(1, 1))"),
    (IMAGE, "%y, %i = AdaptiveMaxPool(%x, [2, 4])"),
    (ROWS, "%y, %i = TopK(%x, 2)"),
    (ROWS, "%y, %i, %j, %k = Unique(%x)"),
    (ROWS, "%a, %y = VariadicSplit(%x, 2, [3, 5])"),
    (ROWS, "%t = IsNaN(%x)  %y = Select(%t, 0.0, %x)"),
    (ROWS, "%m = ReduceMax(%x, [2], keep_dims=true)  %y = Subtract(%x, %m)"),
    (ROWS, f"{NORMALIZED}  %t = Transpose(%n, [1, 0, 2])  %y = MatMul(%t, W[8, 6])"),
    (ROWS, f"{NORMALIZED}  %t = Transpose(%n, [0, 2, 1])  %y = MatMul(%t, W[3, 2])"),
    (ROWS, "%s = Softmax(%x, axis=2)  %y = MatMul(%s, %x, transpose_b=true)"),
    (ROWS, "%l = ReduceL2(%x, [2], keep_dims=true)  %g = Maximum(%l, 1e-2)  %y = Divide(%x, %g)"),
    ("%x: T[2, 1]", "%s = Softmax(%x, axis=1)  %w = Multiply(%s, T{1, 1})  %y = MatMul(%w, T{1, 1})"),
    ("%x: T[4], %u: T[6]", '%y = ScatterElementsUpdate(%x, [1, 1, 1, 1, 0, 1], %u, 0, reduction="sum")'),
    (
        "%x: T[1, 5, 3], %h: T[1, 1, 2], %c: T[1, 1, 2]",
        "%a, %b, %y = LSTMSequence(%x, %h, %c, [5], W[1, 8, 3], W[1, 8, 2], W[1, 8], hidden_size=2)",
    ),
    ("%x: T[]", f"{LIMITED}  %y = Range(%a, 11.0, 0.75, output_type=T)"),
    ("%x: T[]", f"{LIMITED}  %y = RandomUniform([99], %a, 10.0, output_type=T, op_seed=1)"),
    (ROWS, BRANCH),
    *((ROWS, LOOP.replace("STEP", step)) for step in ("Add(%v, 1.0)", "Tanh(%v)", "Multiply(%v, -1.5)")),
]


def plain_cases():
    for kind in registered_ops():
        is_own = kind.__module__.startswith("irc.") and find_op(kind.type_info.name) is kind
        if is_own and "float" in getattr(kind, "accepts", ()) and kind not in (ops.Clamp, ops.Convert):
            if issubclass(kind, UnaryElementwise):
                yield ROWS, f"%y = {kind.type_info.name}(%x)"
            elif issubclass(kind, BinaryElementwise):
                yield f"{ROWS}, %z: T[3, 8]", f"%y = {kind.type_info.name}(%x, %z)"


def built(ports, body, kind):
    """T stands for the type, and W[...] for weights of that type."""
    text = re.sub(r"W(\[.*?\])", r"T\1{...}", f"func({ports}) {{ {body}  return %y }}")
    return _parsed(re.sub(r"\bT\b", kind, text))


def random_span(value, rng):
    """Ends that differ along one axis, at times."""
    shape = [size if axis == rng.integers(value.rank) else 1 for axis, size in enumerate(value.shape)]
    sizes = ENDS[rng.integers(3) : rng.integers(4, len(ENDS) + 1)]
    ends = rng.choice(sizes, (2, *shape)) * rng.choice([-1, 1, 1], (2, *shape))
    with np.errstate(over="ignore"):
        return Span(*np.sort(ends.astype(value.element_type.dtype).astype(float), axis=0))


def inside(span, value, rng):
    low, high = (np.broadcast_to(end, value.shape) for end in span.ends)
    between = np.clip(rng.standard_normal(value.shape) * rng.choice([1, 30]), low, high)
    choices = rng.choice(3, value.shape, p=rng.dirichlet([0.3] * 3))
    return np.asarray(np.choose(choices, [low, high, between]), value.element_type.dtype)


@pytest.mark.parametrize("kind", ["f32", "f16", "f64"])
@pytest.mark.parametrize(("ports", "body"), [*CASES, *plain_cases()])
def test_results_lie_in_their_ranges(ports, body, kind):
    function, rng = built(ports, body, kind), np.random.default_rng(zlib.crc32(body.encode()))
    for _ in range(12):
        given = {p.output(): random_span(p.output(), rng) for p in function.parameters}
        spans = Analysis().of_function(function, given)
        for _ in range(3):
            assert (
                escape(function, spans, [inside(span, value, rng) for value, span in given.items()]) is None
            )


def test_every_rule_has_a_case():
    tried = {type(node) for case in [*CASES, *plain_cases()] for node in built(*case, "f32").ordered_ops()}
    rules = {kind.infer_spans for kind in registered_ops() if kind.__module__.startswith("irc.")}
    assert rules - {kind.infer_spans for kind in tried} - {Node.infer_spans} == set()


def test_random_graphs_stay_in_their_ranges():
    for seed in range(120):
        case = generate(seed)
        arrays = [case.feeds[0][p.name] for p in case.function.parameters]
        given = {
            p.output(): Span.exactly(x).whole() for p, x in zip(case.function.parameters, arrays, strict=True)
        }
        assert escape(case.function, Analysis().of_function(case.function, given), arrays) is None, seed


def test_a_normalized_row_bounds_a_product_by_cauchy_schwarz():
    rng, x = np.random.default_rng(0), ops.Parameter(irc.f32, [-1, 64], name="x")
    gamma, weights = rng.standard_normal(64, np.float32), rng.standard_normal((64, 1), np.float32)
    function = irc.Function({"y": ops.LayerNormalization(x, gamma) @ weights}, [x])
    reach = 8 * np.linalg.norm(gamma * weights[:, 0])
    assert irc.ranges(function)["y"] == pytest.approx((-reach, reach), rel=1e-3)


def test_attention_stays_within_its_values():
    function = parse("""func(%q: f32[n, 9, 4], %v: f32[n, 9, 2]) {
        %y = ScaledDotProductAttention(%q, %q, %v)  return %y }""")
    assert irc.ranges(function, {"v": (-2, 5)})["y"] == pytest.approx((-2, 5), rel=1e-3)


def test_channels_keep_ranges_of_their_own():
    function = parse("""func(%x: f32[n, 2, h]) {
        %a = Multiply(%x, f32[2, 1]{1, 1000})  %y = Convolution(%a, f32[1, 2, 1]{1000, 1})  return %y }""")
    assert irc.ranges(function, {"x": (0, 1)})["y"] == pytest.approx((0, 2000), rel=1e-5)


def test_a_declared_range_of_integers_reaches_floats():
    function = parse(
        "func(%m: i64[n]) { %a = Subtract(1, %m)  %y = Convert(%a, destination_type=f32)  return %y }"
    )
    assert irc.ranges(function, {"m": (0, 1)})["y"] == (0, 1)


def test_lower_and_upper_bounds_of_floats():
    node = ops.Clamp(ops.Parameter(irc.f32, [2]), 0, 6) * np.float32([1, -2])
    [low], [high] = node.node.evaluate_lower(), node.node.evaluate_upper()
    assert (low.data.tolist(), high.data.tolist()) == ([0, -12], [6, 0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": (1, 0)}, "is empty"),
        ({"x": 3}, "two numbers"),
        ({"z": (0, 1)}, "input"),
        ({"x": (0, math.nan)}, "empty"),
    ],
)
def test_a_bad_range_is_refused(given, message):
    with pytest.raises(IrcError, match=message):
        irc.ranges(built(ROWS, "%y = Abs(%x)", "f32"), given)
