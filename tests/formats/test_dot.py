"""Drawings."""

import shutil
from xml.etree import ElementTree

import pytest

import irc
from irc import ops
from irc.formats import dot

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
