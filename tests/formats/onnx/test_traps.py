"""Small graphs that tempt an optimizer into a wrong result: optimized, written, and run by onnxruntime.

Header lines of a trap: `# feed: x=2x3 s= k=[1,2]` gives each input a shape, none, or values;
`# keep: OpType` or `# keep: metadata` names something that must survive.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import irc
from irc.formats.onnx.reader import from_proto
from irc.formats.onnx.writer import to_model
from tests.formats.onnx.written import assert_recorded_shapes_hold, run
from tests.oracles import assert_same

each_trap = pytest.mark.parametrize(
    "trap", sorted(Path(__file__).with_name("traps").glob("*.onnxtxt")), ids=lambda path: path.stem
)


def header(trap, word):
    return [line.split()[2:] for line in trap.read_text().splitlines() if line.startswith(f"# {word}:")]


def sample(port, spec, rng):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(port.elem_type)
    if spec.startswith("["):
        sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in port.shape.dim]
        return np.array(json.loads(spec), dtype).reshape(sizes)
    sizes = [int(size) for size in spec.split("x") if size]
    values = rng.normal(0, 2, sizes) if dtype.kind == "f" else rng.integers(-9, 10, sizes)
    return np.asarray(values > 0 if dtype.kind == "b" else values).astype(dtype)


def loaded(trap):
    model, rng = onnx.parser.parse_model(trap.read_text()), np.random.default_rng(0)
    ports = {port.name: port.type.tensor_type for port in model.graph.input}
    lines = [dict(item.split("=") for item in line) for line in header(trap, "feed")]
    return model, [{name: sample(ports[name], spec, rng) for name, spec in line.items()} for line in lines]


def optimized(model):
    function = from_proto(model)
    irc.optimize(function)
    return to_model(function)


def interface(model):
    sides = model.graph.input, model.graph.output
    return [[(port.name, port.type.tensor_type.elem_type) for port in side] for side in sides]


def survivors(model):
    ports = (*model.graph.input, *model.graph.output)
    names = [dim.dim_param for port in ports for dim in port.type.tensor_type.shape.dim]
    last = [node.name for node in model.graph.node][-1:]
    metadata = list(model.metadata_props), model.doc_string, model.model_version, names, last
    return {"metadata": metadata} | {node.op_type: True for node in model.graph.node}


@each_trap
def test_the_written_model_means_the_same(trap):
    before, feeds = loaded(trap)
    after = optimized(before)
    onnx.checker.check_model(after)
    assert interface(after) == interface(before)
    assert after.opset_import == before.opset_import
    assert after.ByteSize() < before.ByteSize() + 2**16
    for [kept] in header(trap, "keep"):
        assert survivors(after).get(kept) == survivors(before)[kept]
    for feed in feeds:
        assert_same(run(after, feed), run(before, feed))
        assert_recorded_shapes_hold(after, feed)


@each_trap
def test_optimizing_again_changes_nothing(trap):
    once = optimized(loaded(trap)[0])
    assert onnx.printer.to_text(optimized(once)) == onnx.printer.to_text(once)


@each_trap
def test_the_interpreter_agrees_before_and_after(trap):
    model, feeds = loaded(trap)
    function = from_proto(model)
    original = function.clone()
    irc.optimize(function)
    for feed in feeds:
        for version in (original, function):
            assert_same(list(irc.compile(version, backend="interpreter")(feed)), run(model, feed))


@each_trap
def test_the_cpu_backend_agrees(trap):
    model, feeds = loaded(trap)
    compiled = irc.compile(from_proto(model), threads=1)
    for feed in feeds:
        assert_same(list(compiled(feed)), run(model, feed))
