import math
import mmap
import shutil
from pathlib import Path

import numpy as np
import pytest

import irc
from irc import ops
from irc.core import element_type
from irc.core.fields import In, OptionalIn, optional
from irc.formats.text import parse, to_text
from tests.formats.examples import EXAMPLES, model

VERSION_1 = Path(__file__).with_name("version1.irc")
NUMERIC = [
    kind
    for kind in vars(element_type).values()
    if isinstance(kind, irc.ElementType) and (kind.is_float or kind.is_integral)
]
NAMES = [
    'a"b',
    "a,b",
    "<&>",
    "line\nbreak",
    "名前",
    "12",
    "a b",
    "\\",
    "//",
    "%x",
    "\ud800",
    "inf",
    "\0",
    "?",
]


def stored(function, folder):
    irc.save(function, folder / "m.irc")
    return irc.load(folder / "m.irc")


def weighted(seed):
    x = ops.Parameter(irc.f32, [100], name="x")
    return irc.Function([x + np.random.default_rng(seed).random(100, np.float32)], [x])


def test_version_1_means_what_it_always_did():
    function = irc.load(VERSION_1)
    x, flag, items = function.parameters
    assert x.shape == irc.PartialShape('[batch:1..8, "seq + past", ?, 2..]')
    assert (flag.name, flag.default, flag.device, flag.output().names) == ("7", True, "cpu", ("7", "flag"))
    assert items.element_type.description == "seq(tensor(float))"
    bits = [0x3DCCCCCD, 0x80000000, 0x7FC00000, 0x7FC00001, 0xFF800000, 1]
    assert function.value("w").constant.view(np.uint32).ravel().tolist() == bits
    relu = function.value("relu").node
    assert relu.sources == ("a", "b")
    assert function.value("名前").node.control_inputs == (relu,)
    assert function.value("dims").node.is_foldable is False
    assert function.value("a").node.origin["raw"] == b"\0\xff"
    assert [result.name for result in function.results] == ["layer/0.out", "dims", "z", "a", "b", "s"]
    assert function.results[0].declared_shape == irc.PartialShape("[batch:1..8, 5, ?, 2]")
    assert [sink.op_type for sink in function.sinks] == ["Log"]
    assert function.metadata == {"onnx": {"opsets": [["", 17]], "big": 1e300, "none": None}}


def test_writing_gives_the_same_text(tmp_path):
    stored(irc.load(VERSION_1), tmp_path)
    assert (tmp_path / "m.irc").read_bytes() == VERSION_1.read_text("utf-8").encode()
    assert [path.name for path in tmp_path.iterdir()] == ["m.irc"]


def test_every_op():
    for example in EXAMPLES:
        function, _ = model(*example)
        node, twin = (f.results[0].value.node for f in (function, parse(to_text(function, lossless=True))))
        assert (type(twin), twin.layout, twin.attribute_key()) == (
            type(node),
            node.layout,
            node.attribute_key(),
        )


def test_bom_and_crlf(tmp_path):
    (tmp_path / "a b.IRC").write_bytes(b"\xef\xbb\xbf" + VERSION_1.read_bytes().replace(b"\n", b"\r\n"))
    assert to_text(irc.load(tmp_path / "a b.IRC"), lossless=True) == to_text(
        irc.load(VERSION_1), lossless=True
    )


@pytest.mark.parametrize("kind", NUMERIC, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (8, 8), (4, 64)])
def test_every_bit_of_every_type(kind, shape, tmp_path):
    size = math.prod(shape) * kind.dtype.itemsize
    limit = 2 if kind is irc.boolean else 1 << min(kind.bitwidth, 8)
    array = np.random.default_rng(0).integers(0, limit, size).astype(np.uint8).view(kind.dtype).reshape(shape)
    function = irc.Function([ops.Constant(array.T)], [])
    for twin in (stored(function, tmp_path), parse(to_text(function, lossless=True))):
        back = twin.results[0].value.constant
        assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.T.shape, array.T.tobytes())


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_any_name(name, tmp_path):
    x = ops.Parameter(irc.f32, [irc.Dimension.symbol(name, 1, 4)], name=name)
    y = ops.Abs(ops.Concat([x, x], axis=0), name=name)
    y.output().names = (name, name + "2")
    function = stored(irc.Function({name: y}, [x], name), tmp_path)
    [result], [parameter] = function.results, function.parameters
    assert {function.name, result.name, parameter.name, result.value.node.name} == {name}
    assert (result.value.names, parameter.shape) == ((name, name + "2"), x.shape)


@irc.op("my op", version=2)
class Mine(irc.Node):
    data: In
    skipped: OptionalIn = optional()
    extra: OptionalIn = optional()
    gain: float = 0.0
    table: tuple[tuple[int, ...], ...] = ()
    anything: object = None

    def validate_and_infer_types(self):
        self.set_output_type(0, self.data.element_type, self.data.partial_shape)


def test_a_users_op(tmp_path):
    x = ops.Parameter(irc.f32, [2])
    function = irc.Function([Mine(x, None, x, gain=-0.0, table=[[1], []])], [x])
    node = stored(function, tmp_path).results[0].value.node
    assert (type(node), node.layout, node.table, str(node.gain)) == (Mine, (1, 0, 1), ((1,), ()), "-0.0")
    function.results[0].value.node.anything = {1}
    with pytest.raises(irc.UnsupportedError, match="anything: the text form cannot hold a set"):
        irc.save(function, tmp_path / "m.irc")


def test_large_constants_are_mapped_and_can_be_saved_over_their_source(tmp_path, monkeypatch):
    monkeypatch.setattr("irc.formats.weights.READ_BYTES", 0)
    monkeypatch.setattr("irc.formats.weights.MAX_INFERRED_INPUT", 0)
    function = stored(stored(weighted(0), tmp_path), tmp_path)
    owner = weights = function.results[0].value.node.inputs[1].constant
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)
    assert np.array_equal(weights, np.random.default_rng(0).random(100, np.float32))
    assert "f32[100]{...}" in to_text(function)


def test_weights_of_another_model_are_refused(tmp_path):
    irc.save(weighted(0), tmp_path / "a.irc")
    irc.save(weighted(1), tmp_path / "b.irc")
    shutil.copy(tmp_path / "b.irc.bin", tmp_path / "a.irc.bin")
    (tmp_path / "b.irc.bin").write_bytes((tmp_path / "b.irc.bin").read_bytes()[:-1])
    for name in ("a.irc", "b.irc"):
        with pytest.raises(irc.IrcError, match=f"{name}.bin is cut short or belongs to another model"):
            irc.load(tmp_path / name)
    (tmp_path / "a.irc.bin").unlink()
    with pytest.raises(irc.IrcError, match=r"a\.irc\.bin is missing"):
        irc.load(tmp_path / "a.irc")


def test_a_deep_graph():
    value = x = ops.Parameter(irc.f32, "[n]")
    for _ in range(3000):
        value = ops.Tanh(value)
    assert len(parse(to_text(irc.Function([value], [x]))).ordered_ops()) == 3002


def nested(depth):
    opening = "func(%x: f32[n]) { %y = Call([%x], body=" * depth
    return opening + "func(%x: f32[n]) { return %x }" + ") return %y }" * depth


def test_bodies_up_to_the_limit():
    assert to_text(parse(nested(32))).count("Call") == 32


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\nfunc func (((", r"3:6: expected `\(`, found `func`"),
        ("", "1:1: expected `func`, found the end"),
        ("irc 2 ~ something new", "format version 2"),
        ("func() {\n  %y = Relu(%x)", "2:13: %x is not defined"),
        ("func(%x: f32[]) { %y = Rellu(%x)", "did you mean Relu"),
        ("func(%x: f32[]) { %y = Relu.v9(%x)", "no version 9"),
        ("func(%x: f32[]) { %y = Relu(%x, slope=2)", "slope"),
        ("func(%x: f32[]) { %x = Relu(%x)", "defined twice"),
        ("func(%x: f32[]) { %y, %z = Relu(%x)", "1 outputs here, not 2"),
        ("func(%x: f32[2]) {\n%y = Add(%x, f32{1, 2, 3})", "2:6: node .* do not broadcast"),
        ("func(%x: f32[]) { %y = Call([], body=func() { return %x })", "through its parameters"),
        ("func(%x: f32[]) { %y = Call([], body=3)", "malformed"),
        ("func(%x: f32[8..1])", "8..1 is empty"),
        ("func() { return u8{256} }", "256 is not a value of type u8"),
        ("func() { return i32{1.5} }", "1.5 is not"),
        ("func() { return f16{1e9} }", "out of the range"),
        ("func() { return f32[2, 2]{1} }", "needs 4 elements"),
        ("func() { return f32[99]{...} }", "left out"),
        ("func() { return f32[99]@0 }", "names none"),
        ("func() { return } }", "expected the end"),
        ('func @"caf\udce9"() { return }', "not UTF-8"),
        pytest.param(f"func(%x: f32[{'1,' * 65}]) {{", "limit of 64", id="rank"),
        pytest.param(nested(5000), "limit of 32", id="bodies"),
        pytest.param("func() { return " + "[" * 100_000, "limit of 128", id="brackets"),
        pytest.param(f"func() {{ return {'9' * 5000} }}", "too long", id="digits"),
    ],
    ids=ascii,
)
def test_a_fault_is_located(text, message, tmp_path):
    (tmp_path / "in.irc").write_bytes(text.encode("utf-8", "surrogateescape"))
    with pytest.raises(irc.IrcError, match=message) as caught:
        irc.load(tmp_path / "in.irc")
    assert str(caught.value).startswith(f"{tmp_path / 'in.irc'}:")


def test_text_pasted_with_no_break_spaces():
    assert parse("func(%x:\xa0f32[2])\xa0{\xa0return\xa0%x }").parameters[0].shape == [2]


def test_the_manuals_example():
    manual = (Path(__file__).parents[3] / "docs" / "text-format.md").read_text("utf-8")
    run = irc.compile(parse(manual.split("```")[1]), backend="interpreter")
    outputs = run({"x": np.ones((1, 3), np.float32), "flip": True})
    assert (outputs["first"].tolist(), outputs["b"].tolist()) == ([[-0.5]], [[1, 2]])
