"""Bodies, state, names, shapes and constants, against the real OpenVINO."""

import itertools
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import openvino as ov
import pytest
from openvino import opset6, opset13

import irc
from irc import ops
from irc.core.fields import In
from irc.debug.compare import difference
from irc.formats.openvino.spelling import PRECISIONS
from irc.formats.text import parse, to_text

CORE = ov.Core()
RNG = np.random.default_rng(0)


def random(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def compiled(model):
    return CORE.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def interpreted(function, feed=()):
    return irc.compile(function, backend="interpreter")(feed)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a model.xml"


def loaded(model, path, *, compress=False):
    ov.save_model(model, path, compress_to_fp16=compress)
    return irc.load(path)


def assert_written_right(function, path, *feeds):
    irc.save(function, path)
    for feed in feeds:
        expected = interpreted(function, feed)
        assert difference(compiled(path)(feed).to_tuple(), expected, 1e-5) is None
        assert difference(interpreted(irc.load(path), feed), expected, 1e-6) is None


def assert_read_right(model, path, *feeds):
    function = loaded(model, path)
    for feed in feeds:
        assert difference(interpreted(function, feed), compiled(model)(feed).to_tuple(), 1e-5) is None
    assert_written_right(function, path, *feeds)


# Bodies.


def test_if_whose_branches_read_different_values(path):
    flag, a, b = opset13.parameter([], bool), opset13.parameter([-1]), opset13.parameter([-1])
    p, q, r = (opset13.parameter([-1]) for _ in range(3))
    first = [opset13.result(opset13.relu(p)), opset13.result(opset13.negative(p))]
    second = [opset13.result(q - r), opset13.result(opset13.abs(r))]
    node = opset13.if_op(flag)
    node.set_then_body(ov.Model(first, [p]))
    node.set_else_body(ov.Model(second[::-1], [r, q]))
    node.set_input(b.output(0), p, q)
    node.set_input(a.output(0), None, r)
    outputs = [node.set_output(*pair) for pair in zip(first, second, strict=True)]
    feeds = [[np.array(taken), random(3), random(3)] for taken in (True, False)]
    assert_read_right(ov.Model(outputs, [flag, a, b]), path, *feeds)


def test_a_branch_that_cannot_be_valid_is_left_out(path):
    function = parse("""func(%c: boolean[], %x: f32[3]) {
      %y = If(%c, [%x], then_body=func(%v: f32[?]) { %r = Abs(%v) return %r },
                        else_body=func(%v: f32[?]) { %r = Add(%v, f32{1, 2}) return %r })
      return %y }""")
    assert_written_right(function, path, [np.array(True), random(3)])


@pytest.mark.parametrize(
    ("kind", "direction", "axis", "part"),
    [
        *itertools.product(["TensorIterator"], [1, -1], [1, 2], [1, 2]),
        *itertools.product(["TensorIterator", "Loop"], [1], [0], [1]),
    ],
)
def test_sliced_inputs_and_joined_outputs(kind, direction, axis, part, path):
    shape = [2, 4, 6]
    part_shape = [*shape[:axis], part, *shape[axis + 1 :]]
    data, start, gain = opset13.parameter(shape), opset13.parameter(part_shape), opset13.parameter([1])
    piece, state, factor = (
        opset13.parameter(part_shape),
        opset13.parameter(part_shape),
        opset13.parameter([1]),
    )
    total = state * factor + piece
    results = [opset13.result(value) for value in (total, opset13.tanh(total), opset13.constant(True))]
    if kind == "Loop":
        node = opset13.loop(opset13.constant(shape[axis] // part), opset13.constant(True))
        node.set_function(ov.Model(results, [piece, state, factor]))
        node.set_special_body_ports([-1, 2])
    else:
        node = opset13.tensor_iterator()
        node.set_body(ov.Model(results[:2], [piece, state, factor]))
    walk = (0, part, part, -1, axis) if direction > 0 else (-1, -part, part, 0, axis)
    node.set_invariant_input(factor, gain.output(0))
    node.set_sliced_input(piece, data.output(0), *walk)
    node.set_merged_input(state, start.output(0), results[0].output(0))
    outputs = [node.get_concatenated_slices(results[1].output(0), *walk)]
    outputs += [node.get_iter_value(result.output(0), -1) for result in results[:2]]
    model = ov.Model(outputs, [data, start, gain])
    assert_read_right(model, path, [random(*shape), random(*part_shape), random(1)])


LOOP = """func(%n: i64[], %x: f32[2]) {
  %last, %grown, %all = Loop(%n, true, [%x, %x, %x], carried=2,
    body=func(%i: i64[], %go: boolean[], %s: f32[2], %g: f32[?], %k: f32[2]) {
      %f = Convert(%i, destination_type=f32)
      %t = Multiply(%k, %f)
      %next = Add(%s, %t)
      %longer = Concat([%g, %t], axis=0)
      %small = Less(%i, 3)
      %again = LogicalAnd(%go, %small)
      return %again, %next, %longer, %next
    })
  return %last, %grown, %all
}"""


def test_loop_with_a_counter_a_condition_and_a_growing_value(path):
    assert_written_right(parse(LOOP), path, *([np.array(n), random(2)] for n in (2, 9, -1, 0)))
    assert to_text(irc.load(path)).count(" = ") == LOOP.count(" = ")


def test_tensor_iterator_and_call_are_spelled_out(path):
    function = parse("""func(%x: f32[3, 2], %s: f32[1, 2]) {
      %last, %all = TensorIterator([%s, %x], carried=1, slices=((0, 0, -1, 1)), joins=((0, 1)),
        body=func(%h: f32[1, 2], %p: f32[1, 2]) {
          %n = Call([%h, %p], body=func(%a: f32[...], %b: f32[...]) { %c = Subtract(%b, %a) return %c })
          return %n, %n
        })
      return %last, %all }""")
    assert_written_right(function, path, [random(3, 2), random(1, 2)])


# State.


def test_state(path):
    x = opset13.parameter([2])
    old = opset6.read_value(opset13.constant(np.ones(2, np.float32)), "v", np.float32, [2])
    model = ov.Model([opset13.result(old + x)], [opset6.assign(opset13.relu(x), "v")], [x])
    function = loaded(model, path)
    irc.optimize(function)
    irc.save(function, path)
    runs = [compiled(m).create_infer_request().infer for m in (model, path)]
    ours = irc.compile(function, backend="interpreter")
    for feed in ([random(2)] for _ in range(3)):
        expected = ours(feed)
        assert [difference(run(feed).to_tuple(), expected) for run in runs] == [None, None]


def test_a_read_after_a_write_is_refused(path):
    function = parse("""func(%x: f32[2]) {
      %a = Assign(%x, variable_id="v") <name="store">
      %r = ReadValue(%x, variable_id="v") <after=[%a]>
      sinks %a return %r }""")
    with pytest.raises(irc.UnsupportedError, match=r'"store".*variable v'):
        irc.save(function, path)


# The interface.


@pytest.mark.parametrize("name", ['a"b', "a,b", "<&>", "line\nbreak", "名前", "back\\", "a b"], ids=ascii)
def test_any_name(name, path):
    x = ops.Parameter(irc.f32, [irc.Dimension.symbol(name, 1, 4), "2..", "?"], name=name)
    y = ops.Abs(x, name=name)
    irc.save(irc.Function({f"1{name}": y, "twin": y}, [x]), path)
    theirs = CORE.read_model(path)
    assert str(theirs.input(name).partial_shape) == "[1..4,2..,?]"
    assert [port.names for port in theirs.outputs] == [{f"1{name}"}, {"twin"}]
    for back in (irc.load(path), loaded(theirs, path.with_name("b.xml"))):
        assert [(p.name, p.shape) for p in back.parameters] == [(name, x.shape)]
        assert [result.name for result in back.results] == [f"1{name}", "twin"]


def test_an_input_that_is_an_output(path):
    irc.save(parse('func(%x: f32[]) { return %x as "y", %x as "x" }'), path)
    assert interpreted(irc.load(path), {"x": 2.0}).to_dict() == {"y": 2, "x": 2}
    assert compiled(path)({"x": np.float32(2)})["y"] == 2


def test_names_of_dimensions_do_not_outlive_a_reshape(path):
    irc.save(parse("func(%x: f32[n]) { return %x }"), path)
    theirs = CORE.read_model(path)
    theirs.reshape([5])
    assert loaded(theirs, path.with_name("b.xml")).parameters[0].shape == [5]


def test_a_default_becomes_a_constant(path):
    with pytest.warns(UserWarning, match="constants: w"):
        irc.save(parse("func(%w: f32[] = f32(2), %x: f32[]) { %y = Add(%x, %w) return %y }"), path)
    assert compiled(path)([np.float32(1)])[0] == 3


def test_runtime_info(path):
    x = opset13.parameter([1, 3], name="x")
    x.set_layout(ov.Layout("NC"))
    model = ov.Model([opset13.relu(x)], [x])
    model.set_rt_info("cat dog", ["model info", "labels"])
    irc.save(loaded(model, path), path.with_suffix(".irc"))
    irc.save(irc.load(path.with_suffix(".irc")), path)
    back = CORE.read_model(path)
    assert back.get_rt_info(["model info", "labels"]).astype(str) == "cat dog"
    assert back.get_parameters()[0].layout == ov.Layout("NC")


def test_version_10(path):
    x = opset13.parameter([2], name="x")
    ov.serialize(
        ov.Model([opset13.relu(x + np.ones(2, np.float32), name="act")], [x]), path, version="IR_V10"
    )
    assert 'version="10"' in path.read_text()
    path.write_text(
        re.sub(r' \w*names="[^"]*"', "", path.read_text())
    )  # Its first releases had no tensor names.
    outputs = interpreted(irc.load(path), {"x": np.array([-3, 1], np.float32)})
    assert outputs["act"].tolist() == [0, 2]


@pytest.mark.parametrize("version", ["10", "11"])
def test_every_name_survives_optimizing(version, path):
    x = opset13.parameter([2], name="image")
    y = opset13.convert(opset13.relu(x), np.float32, name="act")
    x.output(0).set_names({"image:0", "pixels"})
    y.output(0).set_names({"logits", "Identity:0"})
    results = [opset13.result(y, name="sink")]
    if version == "11":  # In version 10, OpenVINO refuses an input that is an output.
        results.append(opset13.result(x, name="echo"))
    ov.serialize(ov.Model(results, [x]), path, version=f"IR_V{version}")

    def names():
        model = CORE.read_model(path)
        return [(port.names, port.node.friendly_name) for port in model.inputs + model.outputs]

    before, function = names(), irc.load(path)
    irc.optimize(function)
    irc.save(function, path.with_suffix(".irc"))
    irc.save(irc.load(path.with_suffix(".irc")), path)
    assert names() == before


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge"])
def test_a_pad_crops_last(mode, path):
    x, amounts = opset13.parameter([4]), opset13.parameter([1], np.int64)
    pads = [opset13.pad(x, np.array([2]), end, mode) for end in (np.array([-3]), amounts)]
    assert_read_right(ov.Model(pads, [x, amounts]), path, [random(4), np.array([-2])])


@pytest.mark.parametrize("scales", [(0.5, 0.5), (1.5, 1.7), (1.1, 1.05)])
@pytest.mark.parametrize("mode", ["bilinear_pillow", "bicubic_pillow"])
def test_pillow_modes_by_scales(mode, scales, path):
    x = opset13.parameter([1, 2, 7, 9])
    y = opset13.interpolate(x, np.float32(scales), mode, "scales", axes=np.array([2, 3]), cube_coeff=-0.5)
    assert_read_right(ov.Model([y], [x]), path, [random(1, 2, 7, 9)])


@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.MaxPool(x, kernel=(3, 2), strides=(2, 1), auto_pad="same_lower").output(0),
        lambda x: ops.MaxPool(x, kernel=(2, 2), auto_pad="same_lower").output(0),
        lambda x: ops.LRN(x, [1], alpha=0.5, beta=0.75, bias=1.5, size=3),
        lambda x: ops.LRN(x, [1], alpha=0.5, beta=0.75, bias=1.0, size=2),
    ],
)
def test_what_the_cpu_plugin_gets_wrong_is_spelled_out(build, path):
    x = ops.Parameter(irc.f32, "[1, 4, ?, ?]")
    assert_written_right(irc.Function([build(x)], [x]), path, [random(1, 4, 6, 6)], [random(1, 4, 5, 7)])


# Versions.

POOL = {"kernel": (2, 2), "strides": (2, 2)}
LINEAR = {"mode": "linear_onnx"}
PICKS = np.array([[-1], [0]])


@pytest.mark.parametrize(
    ("opset", "build"),
    [
        (1, lambda x, _: ops.AvgPool(x, **POOL, rounding_type="ceil")),
        (14, lambda x, _: ops.AvgPool(x, **POOL, rounding_type="ceil_torch")),
        (16, lambda x, _: ops.AvgPool(x, **POOL, dilations=(2, 1))),
        (1, lambda x, _: ops.MaxPool(x, **POOL).output(0)),
        (8, lambda x, _: ops.MaxPool(x, **POOL).output(1)),
        (1, lambda x, _: ops.Gather(x, [1, 0], 2)),
        (8, lambda x, i: ops.Gather(x, i, 2)),
        (1, lambda x, _: ops.Identity(x)),
        (4, lambda x, _: ops.Interpolate(x, [7, 3], [2, 3], **LINEAR)),
        (4, lambda x, _: ops.Interpolate(x, [1.5, 0.7], [2, 3], **LINEAR, shape_calculation_mode="scales")),
        (1, lambda x, _: ops.v0.Interpolate(x, [7, 3], (2, 3), mode="linear").upgrade()),
        (2, lambda x, _: ops.MVN(x, [-1, 2], eps=0.5)),
        (6, lambda x, _: ops.MVN(x, [1])),
        (1, lambda _, i: ops.OneHot(i, 3, 1.0, 0.0, negative_indices_mode="normalize")),
        (1, lambda x, _: ops.Pad(x, [0, 0, 1, 0], [0, 0, 0, 2])),
        (12, lambda x, _: ops.Pad(x, [0, 0, -1, 0], [0, 0, 0, 2])),
        (4, lambda x, i: ops.ScatterNDUpdate(x, i, -x)),
        (1, lambda x, _: ops.Softmax(x, -2)),
        (1, lambda x, _: ops.Squeeze(ops.Unsqueeze(x, [0]), [0])),
    ],
)
def test_the_oldest_version_that_says_the_same_is_written(opset, build, path):
    x, indices = ops.Parameter(irc.f32, "[2, 3, ?, 5]"), ops.Parameter(irc.i64, [2, 1])
    function = irc.Function([build(x.output(), indices.output())], [x, indices])
    assert_written_right(function, path, [random(2, 3, 5, 5), PICKS])
    assert max(map(int, re.findall(r'version="opset(\d+)"', path.read_text()))) == opset


# Constants.


@pytest.mark.parametrize("name", ["nf4", "u2", "u4", "i4", "f4e2m1", "u8", "i8"])
@pytest.mark.parametrize("kind", [np.float32, np.float16])
def test_quantized_weights_stay_packed(kind, name, path):
    x, scales = opset13.parameter([1, 256]), np.abs(random(128, 4, 1)).astype(kind) / 16

    def stored(*shape):
        numbers = RNG.uniform(-1, 1, shape) if "f" in name else RNG.integers(0, 4, shape) - 2 * ("i" in name)
        constant = ov.op.Constant(getattr(ov.Type, name), ov.Shape(shape), numbers.ravel().tolist())
        return opset13.convert(constant, kind)

    levels = stored(128, 4, 64) - stored(128, 4, 1) if "u" in name else stored(128, 4, 64)
    weights = opset13.reshape(levels * scales, [128, 256], False)
    model = ov.Model([opset13.matmul(x, opset13.convert(weights, np.float32), False, True)], [x])
    function, feed = loaded(model, path), [random(1, 256)]
    size, expected = path.with_suffix(".bin").stat().st_size, compiled(path)(feed).to_tuple()
    irc.optimize(function)
    assert difference(interpreted(function, feed), expected, 1e-2) is None
    found = ops.quantized_weights(function.results[0].value.node.b)
    assert found.block_size == 64 and found.scales.dtype == kind
    assert difference([feed[0] @ found.values().T], expected, 1e-2) is None
    irc.save(function, path)
    assert path.with_suffix(".bin").stat().st_size < size + 256
    assert difference(compiled(path)(feed).to_tuple(), expected, 1e-5) is None


def test_compressed_weights_stay_compressed(path):
    x = opset13.parameter([1, 128])
    function = loaded(ov.Model([opset13.matmul(x, random(128, 128), False, False)], [x]), path, compress=True)
    irc.optimize(function)
    assert_written_right(function, path, [random(1, 128)])
    assert path.with_suffix(".bin").stat().st_size < 128 * 128 * 2 + 256
    assert path.read_text().count('name="decompression"') == 1


@pytest.mark.parametrize("name", [name for name in PRECISIONS if name not in ("string", "dynamic")])
def test_element_types(name, path):
    values = [1, 0, 1, 1, 0, 0, 0, 1, 1] if name in ("boolean", "u1") else [1, 2, 3, 0, 1, 1, 2, 0, 3]
    values = {"nf4": [-1, 0.3, 0, 1, 0.5, -0.2, 0, 0.1, 1], "i4": [*range(-8, 8, 2), 7]}.get(name, values)
    constant = ov.op.Constant(getattr(ov.Type, name), ov.Shape([3, 3]), values)
    expected = constant.get_data(dtype=np.float32, copy=True).reshape(3, 3)
    function = loaded(ov.Model([opset13.convert(constant, np.float32)], []), path)
    assert np.array_equal(interpreted(function)[0], expected)
    irc.save(function, path)
    back = CORE.read_model(path).get_ordered_ops()[0]
    assert back.get_element_type() == constant.get_element_type()
    assert np.array_equal(back.get_data(dtype=np.float32, copy=True).reshape(3, 3), expected)


def test_strings_and_empty_tensors(path):
    arrays = np.array(["é", "", "abc"]), np.zeros((0, 2), np.float32)
    irc.save(loaded(ov.Model([opset13.result(opset13.constant(a)) for a in arrays], []), path), path)
    back = loaded(CORE.read_model(path), path.with_name("b.xml"))
    assert [(a.shape, a.tolist()) for a in interpreted(back)] == [(a.shape, a.tolist()) for a in arrays]


def test_weights_of_another_model_are_refused(path):
    other = path.with_name("b.xml")
    irc.save(parse("func() { return f32(1) }"), path)
    irc.save(parse("func() { return f32(2) }"), other)
    shutil.copy(other.with_suffix(".bin"), path.with_suffix(".bin"))
    with pytest.raises(irc.IrcError, match=r"a model\.bin is cut short or belongs to another"):
        irc.load(path)


# What one side does not know.


def test_squeeze_skips_as_in_openvino(path):
    x = opset13.parameter([1, 3])
    assert_read_right(ov.Model([ov.opset15.squeeze(x, [0, 1])], [x]), path, [random(1, 3)])


def test_an_unknown_layer_passes_through(path):
    size, image = opset13.parameter([2], np.int64), opset13.parameter([2], np.int64)
    boxes = opset13.prior_box(size, image, {"offset": 0.5, "min_size": [2.0], "variance": [0.1]})
    model = ov.Model([opset13.negative(opset13.negative(boxes))], [size, image])
    function = loaded(model, path)
    with pytest.raises(irc.UnsupportedError, match="PriorBox"):
        interpreted(function)
    irc.optimize(function)
    irc.save(function, path)
    feed = [np.array([2, 3]), np.array([8, 8])]
    assert np.array_equal(compiled(path)(feed)[0], compiled(model)(feed)[0])


@pytest.mark.parametrize(("key", "value"), [("auto_broadcast", "pdpd"), ("novelty", "1")])
def test_an_unknown_attribute_is_never_ignored(key, value, path):
    irc.save(parse("func(%x: f32[2]) { %y = Add(%x, %x) return %y }"), path)
    tree = ElementTree.parse(path)
    tree.find("layers/layer[@type='Add']/data").set(key, value)
    tree.write(path)
    with pytest.raises(irc.UnsupportedError, match=key):
        interpreted(irc.load(path))
    irc.save(irc.load(path), path)
    assert f'{key}="{value}"' in path.read_text()


@irc.op("Scaled")
class Scaled(irc.Node):
    data: In
    gains: tuple[float, ...]

    def validate_and_infer_types(self):
        self.set_output_type(0, self.data.element_type, self.data.partial_shape)


def test_a_users_op_is_an_extension(path):
    x = ops.Parameter(irc.f32, [2])
    irc.save(irc.Function([Scaled(x, gains=[0.1, 2])], [x]), path)
    assert 'version="extension"' in path.read_text()
    assert irc.load(path).results[0].value.node.gains == (0.1, 2)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ('Opaque([%x], op_type="Foreign", output_types=(f32), output_shapes=(shape[2]))', "Foreign"),
        ("BitCast(%x, i32)", "this op"),
        ("Convert(%x, destination_type=f8e5m2fnuz)", "f8e5m2fnuz"),
        ('Interpolate(%x, [5], mode="cubic", exclude_outside=true)', "exclude_outside"),
    ],
)
def test_what_cannot_be_expressed_is_named(statement, cause, path):
    path.write_text("precious")
    with pytest.raises(irc.UnsupportedError, match=f'node "culprit".*{cause}'):
        irc.save(parse(f'func(%x: f32[n]) {{ %y = {statement} <name="culprit"> return %y }}'), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["precious"]
