"""Drawings."""

import shutil
from xml.etree import ElementTree

import pytest

import irc
from irc import ops
from irc.formats import dot
from irc.formats.onnx.writer import to_model

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def texts(svg):
    return ["".join(item.itertext()).strip() for item in ElementTree.fromstring(svg).findall(".//{*}text")]


def long_chain(count):
    x = value = ops.Parameter(irc.f32, "[n, 3]")
    for index in range(count):
        value = ops.Relu(value, name=f"step{index}")
    return irc.Function([value], [x])


@needs_graphviz
@pytest.mark.parametrize("name", ['a"b, c', "<b>x</b> &amp; ]>", "\\N\\n\\", "模型 é"])
def test_names_stay_text(name, tmp_path):
    x = ops.Parameter(irc.f32, "[n, 3]", name=name)
    irc.save(irc.Function([ops.Relu(x)], [x]), tmp_path / "f.svg")
    assert {name, "Relu", "f32[n, 3]"} <= set(texts((tmp_path / "f.svg").read_bytes()))


@needs_graphviz
def test_a_notebook_gets_a_drawing_with_bodies():
    def body():
        value = ops.Parameter(irc.f32, [2])
        return irc.Function([ops.Tanh(value, name="line\nbreak\0")], [value])

    x, flag = ops.Parameter(irc.f32, [2]), ops.Parameter(irc.boolean, [])
    drawn = texts(irc.Function([ops.If(flag, [x], body(), body())], [x, flag])._repr_svg_())
    assert drawn.count("Tanh") == drawn.count("line\\nbreak\\x00") == 2


def test_a_large_model_is_drawn_in_part():
    function = long_chain(1000)
    assert f"{dot.MAX_DRAWN} of 1002 nodes" in dot.to_dot(function)
    near = dot.to_dot(function, around="step700")
    assert "step690>" in near and "step710>" in near and "step600>" not in near


def test_without_graphviz_the_error_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(irc.UnsupportedError, match="Graphviz"):
        irc.save(long_chain(1), tmp_path / "f.svg")
    assert long_chain(1)._repr_svg_() is None


def test_cut_edges_are_marked_and_operands_are_named():
    assert dot.to_dot(long_chain(100), around="step50").count('label="…"') == 2
    a, b = ops.Parameter(irc.f32, [2]), ops.Parameter(irc.f32, [2])
    drawn = dot.to_dot(irc.Function([ops.Concat([b - a, a * b], 0)], [a, b]))
    assert all(
        part in drawn for part in ("n1 -> n2 [label=< <b>a</b>", "n0 -> n2 [label=< <b>b</b>", "<b>1</b>")
    )
    assert "n0 -> n3 [label=< f32" in drawn and "…" not in drawn


def test_a_long_size_does_not_crowd_out_the_others():
    x = ops.Parameter(irc.f32, "[batch, 16, a_very_long_name_of_a_height, a_very_long_name_of_a_width]")
    assert "f32[batch, 16, ?, ?]" in dot.to_dot(irc.Function([ops.Relu(x)], [x]))


@needs_graphviz
def test_a_repeated_block_is_drawn_once():
    x = value = ops.Parameter(irc.f32, [2])
    for layer in range(20):
        inner = ops.Sigmoid(ops.Exp(value) * 2)
        value = value + (ops.Sin(inner) if layer == 9 else ops.Tanh(inner))
    drawn = texts(dot.to_svg(irc.Function([value], [x])))
    assert drawn.count("like block 1, 5 nodes") == 18 and drawn.count("Tanh") == drawn.count("Sin") == 1


def test_every_written_node_has_a_name_and_given_names_stay():
    x = ops.Parameter(irc.f32, [2])
    function = irc.Function([ops.Exp(ops.Relu(ops.Relu(x)), name="Relu")], [x])
    assert [node.name for node in to_model(function).graph.node] == ["Relu_1", "Relu_2", "Relu"]
