"""The ops beyond the tuned layers run natively, and as their reference kernels do."""

import itertools

import numpy as np
import pytest

import irc
from irc import ops
from irc.debug.compare import difference
from tests.backends.cpu.checking import SIZES, check, graph, weights

IMAGES = [
    {"n": 2, "d": 5, "h": 9, "w": 14},
    {"n": 1, "d": 3, "h": 4, "w": 5},
    {"n": 0, "d": 4, "h": 5, "w": 5},
]
LONG = [*SIZES, {"n": 2, "m": 3001, "k": 4}]


def agree(build, *feeds, tolerance=1e-5):
    function = graph(build)
    run, reference = irc.compile(function, threads=2), irc.compile(function, "interpreter")
    for feed in feeds:
        assert difference(run(feed), reference(feed), tolerance) is None
    assert not [row.fallback for row in run.profile(feeds[0]).rows if row.fallback]
    return run


def tied(rng, *shape):
    """Few distinct values, among them both zeros, the infinities and NaN."""
    return rng.choice(np.float32([0.0, -0.0, 1, -1, 2.5, np.inf, -np.inf, np.nan, 1e-40]), shape)


@pytest.mark.parametrize("type", ["f32", "f64", "i8", "u32", "i64"])
@pytest.mark.parametrize("mode", ["max", "min"])
def test_top_k(type, mode):
    def build(x="f32[n, m]"):
        x = ops.Convert(abs(x) * 9 if type == "u32" else x * 9, type)
        choices = (1, 1, "value"), (1, 0, "value"), (7, 1, "index"), (10**6, -1, "value"), (2, 0, "none")
        return [v for k, axis, sort in choices for v in ops.TopK(x, k, axis, mode, sort).outputs]

    check(build, LONG, 0)


@pytest.mark.parametrize("mode", ["max", "min"])
def test_top_k_of_ties_and_special_values(mode):
    def build(x="f32[n, m]", k="i64[]"):
        return [*ops.TopK(x, k, 1, mode).outputs, *ops.TopK(x, 1, 1, mode).outputs]

    rng = np.random.default_rng(0)
    rising = np.arange(-500, 500, dtype=np.float32)[None] * [[1], [-1]]
    feeds = [[tied(rng, 5, m), np.int64(k)] for m, k in itertools.product((1, 3, 200), (0, 1, 5, 90))]
    run = agree(build, *feeds, [rising.astype(np.float32), np.int64(3)], tolerance=0)
    with pytest.raises(irc.IrcError, match="k must be at least 0"):
        run([tied(rng, 2, 2), np.int64(-1)])


@pytest.mark.parametrize("ascending", [True, False])
def test_unique(ascending):
    def build(x="f32[n, 3]"):
        return [*ops.Unique(x, sorted=ascending).outputs, *ops.Unique(ops.Sign(x), 0, ascending).outputs]

    rng = np.random.default_rng(0)
    agree(build, *([tied(rng, n, 3)] for n in (300, 1, 0)), tolerance=0)


@pytest.mark.parametrize(("encoding", "descending"), [("corner", False), ("center", True)])
def test_suppression(encoding, descending):
    def build(boxes="f32[b, n, 4]", scores="f32[b, c, n]", limit="i64[]", overlap="f32[]"):
        settings = {"box_encoding": encoding, "sort_result_descending": descending}
        return ops.NonMaxSuppression(boxes, scores, limit, overlap, np.float32(0.3), **settings).outputs

    rng, feeds = np.random.default_rng(0), []
    sizes = (2, 3, 400), (1, 1, 1), (1, 2, 0), (0, 2, 5), (3, 0, 5)
    for (b, c, n), limit, overlap in itertools.product(sizes, (2**62, 7, 0), (0.5, 0.0)):
        boxes, scores = (
            rng.integers(0, 12, (b, n, 4)).astype(np.float32),
            rng.random((b, c, n), np.float32).round(1),
        )
        boxes.flat[::37], scores.flat[::41] = np.nan, np.nan
        feeds.append([boxes, scores, np.int64(limit), np.float32(overlap)])
    agree(build, *feeds, tolerance=0)


@pytest.mark.parametrize("reduction", ["none", "sum", "prod", "min", "max", "mean"])
@pytest.mark.parametrize("keeps", [True, False])
def test_scatters_whose_updates_collide(reduction, keeps):
    def build(x="f32[3, m]", rows="i64[k, 1]", each="i64[k, m]", updates="f32[k, m]", same="i64[1, m]"):
        def scattered(data, picks):
            picks = ops.Broadcast(picks, ops.ShapeOf(updates))
            return ops.ScatterElementsUpdate(data, picks, updates, 0, reduction, keeps)

        by_tuples = ops.ScatterNDUpdate(x, rows, updates, "sub" if reduction == "mean" else reduction)
        return [scattered(scattered(x, rows), each), scattered(x, same), by_tuples, scattered(x, np.int64(1))]

    check(build, [*SIZES, {"m": 40, "k": 0}])


def test_a_scatter_leaves_what_others_read():
    def build(x="f32[3, m]", rows="i64[k, 1]", updates="f32[k, m]"):
        first = ops.ScatterNDUpdate(x, rows, updates, "sum")
        return [ops.ScatterNDUpdate(first, rows, updates, "max"), first * 2]

    check(build)


def pads(*sizes):
    return {"pads_begin": sizes, "pads_end": sizes}


def constant_volume(x, shape, **attributes):
    kind = ops.GroupConvolution if len(shape) == 6 else ops.Convolution
    return ops.Relu(kind(x, weights(*shape), **attributes))


def resized(x, target, **attributes):
    by = "scales" if isinstance(target[0], float) else "sizes"
    target = np.float32(target) if by == "scales" else target
    return ops.Interpolate(x, target, [2, 3], shape_calculation_mode=by, **attributes)


def window(x, taps=2):
    return {"kernel": [taps] * (x.rank - 2), "strides": [2] * (x.rank - 2), **pads(*[1] * (x.rank - 2))}


def gates(count):
    return weights(2, 20 * count, 7), weights(2, 20 * count, 20), weights(2, 20 * count)


BOTH_WAYS = {"hidden_size": 20, "direction": "bidirectional"}
GRID_MODES = (True, False), ("bilinear", "bicubic", "nearest"), ("zeros", "border", "reflection")
REGION_MODES = (
    ("avg", "asymmetric"),
    ("avg", "half_pixel"),
    ("max", "half_pixel_for_nn"),
    ("corner_max", "half_pixel"),
)
CASES = {
    "volumes": lambda x="f32[n, 16, d, h, w]": [
        constant_volume(x, (16, 16, 3, 3, 3), **pads(1, 1, 1)),
        constant_volume(x, (5, 16, 1, 3, 3), strides=(2, 1, 2)),
        constant_volume(x, (5, 16, 1, 3, 3), **pads(0, 1, 1)),
        constant_volume(x, (5, 16, 3, 1, 1), dilations=(2, 1, 1), **pads(2, 0, 0)),
        constant_volume(x, (5, 16, 1, 1, 1)),
        constant_volume(x, (5, 16, 1, 1, 1), pads_end=(1, 0, 0)),
        constant_volume(x, (5, 16, 1, 1, 1), pads_end=(0, 1, 0)),
        constant_volume(x, (4, 3, 4, 2, 1, 2), auto_pad="same_upper", strides=(2, 2, 1)),
        constant_volume(x, (16, 1, 1, 3, 3, 3), **pads(1, 1, 1)),
    ],
    "dilations past the image": lambda x="f32[n, 200, h, w]": [
        ops.Convolution(x, weights(20, 200, 3, taps), dilations=pair, strides=(1, step), **pads(*margins))
        for taps, pair, step, margins in [
            (3, (6, 6), 1, (6, 6)), (3, (24, 3), 2, (24, 3)), (3, (12, 1), 1, (12, 1)),
            (2, (1, 40), 1, (5, 30)),
        ]
    ],
    "unequal lengths": lambda x="f32[n, h, 7]", state="f32[n, 2, 20]", lengths="u8[n]": [
        *ops.LSTMSequence(x, state, state, ops.Convert(lengths, "i32"), *gates(4), **BOTH_WAYS).outputs,
        *ops.GRUSequence(x, state, ops.Convert(lengths, "i32"), *gates(3), **BOTH_WAYS).outputs,
    ],
    "computed filters": lambda x="f32[n, 4, h, w]", f="f32[2, 3, 2, d, 2]", g="f32[4, 5, 3, d]": [
        ops.GroupConvolution(x, f, strides=(1, 2), dilations=(1, 2), **pads(1, 2)),
        ops.ConvolutionBackpropData(x, g, strides=(2, 3), output_padding=(1, 0), **pads(1, 0)),
        ops.ConvolutionBackpropData(x, g, strides=(2, 1), dilations=(2, 3)),
        ops.Convolution(ops.Convert(x, "f64"), ops.Convert(ops.Transpose(g, [1, 0, 2, 3]), "f64")),
    ],
    "transposed volumes": lambda x="f32[n, 4, d, h, w]": [
        ops.ConvolutionBackpropData(x, weights(4, 20, 2, 2, 2), strides=(2, 2, 2)),
        ops.GroupConvolutionBackpropData(x, weights(2, 2, 3, 3, 1, 2), strides=(2, 2, 1), **pads(1, 0, 0)),
    ],
    "pools": lambda x="f32[n, 3, d, h, w]", y="i32[n, 3, h, w]": [
        *ops.MaxPool(x, **window(x, 3), rounding_type="ceil").outputs,
        *ops.MaxPool(y, **window(y), dilations=(2, 1), axis=2, index_element_type="i32").outputs,
        *(
            ops.AvgPool(data, **window(data, 3), exclude_pad=excludes, rounding_type=rounding)
            for data, excludes, rounding in itertools.product((x, y), (True, False), ("ceil", "ceil_torch"))
        ),
    ],
    "wide products": lambda a="f64[n, 1, h, d]", b="f64[3, w, d]", i="i64[h, d]", j="i64[d]": [
        ops.MatMul(a, b, transpose_b=True), i @ j,
    ],
    "grids": lambda x="f32[n, 5, h, w]", grid="f32[n, d, 3, 2]": [
        ops.GridSample(x, grid, *choice) for choice in itertools.product(*GRID_MODES)
    ],
    "regions": lambda x="f32[2, 20, h, w]", rois="f32[d, 4]", images="boolean[d]": [
        ops.ROIAlign(x, rois * 3 + 4, ops.Convert(images, "i64"), 2, 3, ratio, 0.7, *modes)
        for ratio, modes in itertools.product((0, 2), REGION_MODES)
    ],
    "deformed": lambda x="f32[n, 4, h, w]", moves="f32[n, 36, h, w]", mask="f32[n, 18, h, w]": [
        ops.DeformableConvolution(
            x, moves, weights(6, 2, 3, 3), mask if blends else None, **pads(1, 1),
            group=2, deformable_group=2, bilinear_interpolation_pad=blends,
        )
        for blends in (True, False)
    ],
    "filters of a resize": lambda x="f32[n, 3, h, w]": [
        resized(x, [1.5, 0.6], mode="cubic"),
        resized(x, [7, 3], mode="cubic", onnx_antialias=True, exclude_outside=True, cube_coeff=-0.5),
        resized(x, [0.5, 2.0], mode="linear", antialias=True),
        resized(x, [0.7, 1.3], mode="bicubic_pillow"),
        resized(x, [6, 6], mode="linear_onnx", keep_aspect_ratio_policy="not_larger"),
        resized(x, [6, 6], keep_aspect_ratio_policy="not_smaller"),
        resized(x, [2.3, 0.9], mode="linear_onnx", coordinate_transformation_mode="half_pixel_symmetric"),
        resized(
            x, [4, 1], mode="linear_onnx", coordinate_transformation_mode="tf_crop_and_resize",
            roi=np.float32([-0.2, 0.3, 0.9, 0.6]), extrapolation_value=7.0,
        ),
    ],
    "fourier": lambda x="f32[n, h, 360]", z="f32[n, 6, 67, 2]", y="f64[d, 100]": [
        ops.RDFT(x, [2]), ops.RDFT(x, [1, 2], [8, 255]), ops.DFT(z, [1, 2]), ops.IDFT(z, [2], [128]),
        ops.IRDFT(z, [1, 2]), ops.IRDFT(z, [2], [21]), ops.RDFT(y, [1]),
    ],
    "short time": lambda x="f32[n, 1000]", window="f32[90]", z="f32[n, 9, w, 2]": [
        ops.STFT(x, window, 128, 30, True), ops.STFT(x, window, 90, 100),
        ops.ISTFT(z, abs(weights(12)) + 1, 16, 5, None, True, True),
        ops.ISTFT(z, abs(weights(16)) + 1, 16, 20, 50),
    ],
    "patches": lambda x="f32[n, 12, 16]": ops.Col2Im(x, [7, 5], [2, 3], (2, 1), (1, 2), (1, 2), (0, 1)),
    "indices": lambda i="i64[n, h]", x="f32[n, h, d]", lengths="u8[n]": [
        ops.OneHot(i, 2, 1.0, -1.0, 1, "normalize"), ops.OneHot(i, ops.Gather(ops.ShapeOf(x), 2, 0), 3, 4),
        ops.ReverseSequence(x, lengths, 0, 2),
        *(ops.SearchSorted(np.arange(-300, 300) // 2, i * 60, right) for right in (True, False)),
    ],
    "bits": lambda a="i8[h, w]", b="i8[h, w]", c="u32[h, w]", x="f32[h]": [
        ops.BitwiseLeftShift(a, b * 4), ops.BitwiseRightShift(a, b * 4),
        ops.BitwiseLeftShift(c + 9, c * 16), ops.BitwiseRightShift(c + 9, c * 16),
        ops.BitCast(x, "i32"),
    ],
    "pads that crop and mirror": lambda x="f32[h, w]", amounts="i64[2]": [
        ops.Pad(x, amounts, [1, 0], pad_mode=mode) for mode in ("edge", "reflect", "wrap")
    ],
    "axes from data": lambda x="f32[n, h, d]", axes="i64[2]", axis="i64[1]": [
        ops.ReduceSum(x, axes, True), ops.ReduceMax(x, axis), ops.CumSum(x, axis, reverse=True),
        ops.Unsqueeze(x, axis),
    ],
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_it_runs_natively(name):
    check(CASES[name], IMAGES, 2e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear_onnx", "cubic"])
def test_scales_that_are_computed(mode):
    def build(x="f32[h, w]", scales="f32[2]"):
        return ops.Interpolate(x, scales, mode=mode, shape_calculation_mode="scales", onnx_antialias=True)

    scales = (0.7, 1), (0.6, 3), (1 / 3, 2.5), (np.pi, 0.05)
    run = agree(build, *([weights(10, 15), np.float32(pair)] for pair in scales))
    for bad in (0, -1, np.nan, np.inf):
        with pytest.raises(irc.IrcError):
            run([weights(10, 15), np.float32([1, bad])])


@pytest.mark.parametrize(
    "name", ["f8e4m3", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "f8e8m0", "f4e2m1", "i4", "u2"]
)
def test_narrow_types_round_as_numpy_does(name):
    type = irc.ElementType.of(name)
    codes = np.arange(1 << type.bitwidth, dtype=np.uint8).view(type.dtype)
    values = np.sort(codes.astype(np.float32))
    if type.is_float:
        ties = values[1:] / 2 + values[:-1] / 2
        beside = [np.nextafter(ties, np.float32(end)) for end in (np.inf, -np.inf)]
        values = np.concatenate([values, ties, *beside, np.float32([1e30, -1e30, 1e-30, -0.0, np.inf])])
    x, y = ops.Parameter(irc.f32, ["n"]), ops.Parameter(type, ["m"])
    run = irc.compile(irc.Function([ops.Convert(x, type), ops.Convert(y, irc.f32)], [x, y]))
    narrow, wide = run([values, codes])
    assert narrow.tobytes() == values.astype(type.dtype).tobytes()
    np.testing.assert_array_equal(wide, codes.astype(np.float32))
    assert "Fallback" not in run.describe()


@pytest.mark.parametrize("length", [6, 20, 400])
def test_the_ends_of_a_real_signals_spectrum_are_real(length):
    signal = ops.Parameter(irc.f32, [5, length], name="signal")
    [spectrum] = irc.compile(irc.Function([ops.RDFT(signal, [1])], [signal]))([weights(5, length)])
    assert spectrum[:, [0, -1], 0].all() and not spectrum[:, [0, -1], 1].any()
