"""Sequences and optional values: they run as in onnxruntime, and the usual ones become tensors."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import irc
import irc.onnx_backend
from irc.formats.onnx.reader import from_proto
from irc.formats.onnx.writer import to_model
from tests.formats.onnx.written import run
from tests.oracles import floats

pytestmark = pytest.mark.filterwarnings("ignore:slow numpy")


def parsed(body, inputs="float[n, m] x", outputs="float y"):
    ports = outputs.replace("float y", "float[] y")
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
    main ({inputs}) => ({ports})
    <int64 zero = {{0}}, int64 two = {{2}}, int64 last = {{-1}}, int64[1] first = {{0}}, bool go = {{1}}>
    {{ s = Shape(x)  n = Gather(s, zero)  {body} }}""")


def filling(item, before="", start="SequenceEmpty()"):
    return f"""{before} none = {start}
    all, total = Loop(n, go, none, x) <body = b (int64 i, bool c, seq(float[]) q, float[] t) =>
        (bool d, seq(float[]) r, float[] u) {{ d = Identity(c)  u = Sin(t)
        {item}  r = SequenceInsert(q, item) }}>"""


ROW, FRONT = "item = Gather(u, i)", "j = Add(i, two)  end = Add(j, first)  item = Slice(u, first, end)"
AS_TENSORS = {
    "stack": filling(ROW) + "z = ConcatFromSequence<axis=1, new_axis=1>(all)  y = MatMul(z, total)",
    "rows joined": filling(ROW) + "y = ConcatFromSequence<axis=0>(all)",
    "growing items": filling(FRONT) + "y = ConcatFromSequence<axis=-2>(all)",
    "chunk": "parts = SplitToSequence<axis=1>(x, two)  y = SequenceAt(parts, last)",
    "unbind": "parts = SplitToSequence<keepdims=0>(x)  y = ConcatFromSequence<axis=0>(parts)",
    "count": "parts = SplitToSequence(x, two)  k = SequenceLength(parts)  y = Cast<to=1>(k)",
    "repeat each": filling(
        "row = SequenceAt(parts, i)  item = Concat<axis=0>(row, row)", "parts = SplitToSequence(x)"
    ) + "y = ConcatFromSequence<axis=0>(all)",
}  # fmt: skip
AS_SEQUENCES = {
    "erased": filling(FRONT) + "fewer = SequenceErase(all, zero)  y = SequenceAt(fewer, last)",
    "not empty at first": filling(FRONT, start="SequenceConstruct(x)")
    + "y = ConcatFromSequence<axis=0>(all)",
}


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif expected is not None:
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("name", AS_TENSORS | AS_SEQUENCES)
def test_a_sequence_inside_a_model(name):
    model = parsed((AS_TENSORS | AS_SEQUENCES)[name])
    irc.optimize(function := from_proto(model))
    written = to_model(function)
    onnx.checker.check_model(written)
    assert ("Sequence" in onnx.printer.to_text(written)) == (name in AS_SEQUENCES)
    engines = [irc.compile(from_proto(model), backend) for backend in ("interpreter", "cpu")]
    assert ("Fallback" in engines[1].describe()) == (name in AS_SEQUENCES)
    for feed in ({"x": floats(5, 3)}, {"x": floats(2, 4)}):
        for got in (run(written, feed), *(list(engine(feed)) for engine in engines)):
            assert_same(got, run(model, feed))


def collection_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    kinds = {"sequence_type", "optional_type"}
    graphs = ((case, (case.model or onnx.load(f"{case.model_dir}/model.onnx")).graph) for case in cases)
    return [c for c, g in graphs if any(p.type.WhichOneof("value") in kinds for p in (*g.input, *g.output))]


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
def test_the_node_cases_with_collections_at_their_ports(backend):
    def plain(value):
        is_list = isinstance(value, list)
        return list(map(plain, value)) if is_list else None if value is None else np.asarray(value)

    # That Loop is given an optional value and hands on a plain one, which irc refuses.
    cases = [case for case in collection_cases() if case.name != "test_loop16_seq_none"]
    assert len(cases) > 20
    for case in cases:
        inputs, outputs = map(plain, map(list, case.data_sets[0]))
        for model in (case.model, to_model(from_proto(case.model))):
            assert_same(list(irc.onnx_backend.prepare(model, backend=backend).run(inputs)), outputs)


def test_a_wrong_item_is_named():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
    main (seq(float[n]) items, int64 at) => (float[n] y) { y = SequenceAt(items, at) }""")
    session = irc.InferenceSession(model)
    assert_same(session.run(None, {"items": [floats(2), floats(3)], "at": 1}), [floats(3)])
    for items, message in (
        ([np.zeros(2)], "an item is f64"),
        ([], "out of range"),
        ([floats(1, 1)], "rank 2"),
    ):
        with pytest.raises(irc.IrcError, match=message):
            session.run(None, {"items": items, "at": 0})
