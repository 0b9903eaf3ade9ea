"""Names of sizes: placeholders assert nothing, a file's names give way to a feed, and a user's hold."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import irc
from irc import ops
from irc.core.relaxation import relaxed
from irc.core.shape import PartialShape
from irc.formats.onnx.reader import from_proto
from tests.oracles import assert_same, floats

BACKENDS = ["interpreter", "cpu"]
SIZES = """(float[n,2] a, float[n,2] b) => (float[?,2] y, int64[2] more) {
    y = Concat<axis=0>(a, b)  s = Shape(a)  t = Shape(b)  more = Sub(t, s) }"""
EVEN, UNEVEN = {"a": floats(3, 2), "b": floats(3, 2)}, {"a": floats(1, 2), "b": floats(3, 2)}


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> g {text}')


def expected(model, feed):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


@pytest.mark.parametrize("name", ["None", "null", "?", "??", "unk", "<unk>", "-1", "Dynamic", "", "*", "_"])
def test_a_placeholder_in_a_file_is_no_name(name):
    model = parse(SIZES)
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[0].dim_param = name
    function = from_proto(model)
    assert [str(parameter.shape) for parameter in function.parameters] == ["[?, 2]"] * 2
    irc.optimize(function)
    assert_same(irc.compile(function, "interpreter")(UNEVEN), expected(model, UNEVEN))


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("[None, dynamic, *, unk:1..4, ?:2..]", "[?, ?, ?, 1..4, 2..]"),
        ('[unk__12, N, "None", none_left]', '[unk__12, N, "None", none_left]'),
        ("[batch=1, seq = 1..8]", "[1, seq:1..8]"),
    ],
)
def test_spellings_of_sizes(text, meaning, tmp_path):
    assert str(PartialShape(text)) == meaning
    x = ops.Parameter(irc.f32, text, name="x")
    irc.save(irc.Function([x], [x]), tmp_path / "m.irc")
    assert str(irc.load(tmp_path / "m.irc").parameters[0].shape) == meaning


@pytest.mark.parametrize("text", ["[seq<=512]", "[seq 1..8]", "[seq..8]", "[batch;4]", "[a=b]"])
def test_a_misspelt_range_is_no_name(text):
    with pytest.raises(irc.IrcError, match="is not a size"):
        PartialShape(text)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_feed_may_break_what_only_the_file_asserts(backend):
    model = parse(SIZES)
    run = irc.compile(from_proto(model), backend)
    for feed in (EVEN, UNEVEN, EVEN):
        assert_same(run(feed), expected(model, feed))
    assert_same(pickle.loads(pickle.dumps(run))(UNEVEN), expected(model, UNEVEN))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", ["[1..4, 2]", "[n:1..4, 2]", "[rows:1..4, 2]"])
def test_a_declared_range_holds_where_the_equality_does_not(backend, shape):
    function = from_proto(model := parse(SIZES))
    function.reshape({"a": shape})
    run = irc.compile(function, backend)
    assert_same(run(UNEVEN), expected(model, UNEVEN))
    with pytest.raises(irc.IrcError, match="does not fit"):
        run({"a": floats(1, 2), "b": floats(5, 2)})


@pytest.mark.parametrize("suffix", [".irc", ".onnx", ".xml"])
def test_a_declared_equality_holds_and_files_keep_the_difference(suffix, tmp_path):
    def reloaded():
        irc.save(function, path := tmp_path / f"{len(list(tmp_path.iterdir()))}{suffix}")
        return irc.load(path)

    function = from_proto(model := parse(SIZES))
    assert_same(irc.compile(reloaded(), "interpreter")(UNEVEN), expected(model, UNEVEN))
    function.reshape({"a": "[n, 2]", "b": "[n, 2]"})
    for declared in (function, reloaded()):
        assert relaxed(declared) is None
        with pytest.raises(irc.IrcError, match=r"but n is 1 in input a$"):
            irc.compile(declared, "interpreter")(UNEVEN)


def test_carrying_a_name_to_another_axis_declares_it():
    function = from_proto(parse(SIZES))
    function.reshape({"a": "[n, n]"})
    assert relaxed(function) is None


def test_what_the_optimizer_took_for_equal_stays_so():
    function = from_proto(parse(SIZES))
    irc.optimize(function)
    assert relaxed(function) is None
    with pytest.raises(irc.IrcError, match="share_dimensions=False"):
        irc.compile(function, "interpreter")(UNEVEN)


@pytest.mark.parametrize(("new", "rows"), [("1", 1), ("n", 2)])
def test_names_that_the_model_contradicts_are_not_shared(new, rows):
    model = parse(f"""(float[n,2] past, float[{new},2] new, float[3,n] mask) => (float[3,2] y) {{
        both = Concat<axis=0>(past, new)  y = MatMul(mask, both) }}""")
    feed = {"past": floats(4, 2), "new": floats(rows, 2), "mask": floats(3, 4 + rows)}
    function = from_proto(model)
    irc.optimize(function)
    assert_same(irc.compile(function, "interpreter")(feed), expected(model, feed))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_merged_decoder_ignores_the_cache_on_its_first_step(backend):
    model = parse("""(float[batch,seq,4] x, float[batch,seq,4] cache, bool cached) => (float[batch,seq,8] y) {
        y = If(cached) <then_branch = a () => (float[] p) { p = Concat<axis=2>(x, cache) },
                        else_branch = b () => (float[] q) { q = Concat<axis=2>(x, x) }> }""")
    run = irc.compile(from_proto(model), backend)
    for cache, cached in ((floats(1, 0, 4), False), (floats(2, 3, 4), True)):
        feed = {"x": floats(2, 3, 4), "cache": cache, "cached": np.array(cached)}
        assert_same(run(feed), expected(model, feed))
    with pytest.raises(irc.IrcError):
        run(feed | {"cache": floats(2, 1, 4)})
