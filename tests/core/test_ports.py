"""Adding, removing and wrapping the inputs and outputs of a Function."""

import numpy as np
import pytest

import irc
from irc import ops
from irc.formats.text import parse

X, Z = np.float32([[1, -2]]), np.float32([3, 4])


@pytest.fixture
def function():
    return parse("func(%x: f32[n, 2], %z: f32[2]) { %s = Add(%x, %z)  %y = Negative(%s)  return %y }")


def results(function, tmp_path, **feed):
    irc.save(function, tmp_path / "m.onnx")
    outputs = irc.compile(irc.load(tmp_path / "m.onnx"), "interpreter")(feed)
    return {name: array.tolist() for name, array in outputs.to_dict().items()}


def test_outputs_come_and_go(function, tmp_path):
    function.add_output("s")
    function.add_output("twice", function.value("s") * 2)
    function.remove_output("y")
    assert results(function, tmp_path, x=X, z=Z) == {"s": [[4, 2]], "twice": [[8, 4]]}
    assert "Negative" not in str(function)


def test_inputs_come_and_go(function, tmp_path):
    function.remove_input("z", [10, 20])
    gain = function.add_input(ops.Parameter(irc.f32, "[n, 1]", name="gain"))
    function.postprocess("y", lambda y: y * gain)
    assert results(function, tmp_path, x=X, gain=np.float32([[2]])) == {"y": [[-22, -36]]}
    assert gain.partial_shape[0].same_as(function.value("x").partial_shape[0])


def test_preprocessing_takes_the_place_of_an_input(function, tmp_path):
    function.preprocess(
        "x", lambda x: ops.Convert(ops.Transpose(x, [1, 0]), irc.f32) / 2, element_type=irc.u8, shape="[2, n]"
    )
    assert [parameter.name for parameter in function.parameters] == ["x", "z"]
    assert results(function, tmp_path, x=np.uint8([[2], [4]]), z=Z) == {"y": [[-4, -6]]}


def test_a_joined_part_reads_an_input(function, tmp_path):
    second = parse("func(%a: f32[n, 2], %b: f32[2]) { %p = Multiply(%a, %b)  return %p }")
    assert results(function.join(second, {"a": "y", "b": "z"}), tmp_path, x=X, z=Z) == {"p": [[-12, -8]]}


@pytest.mark.parametrize(
    "edit",
    [
        lambda f: f.add_output("y"),
        lambda f: f.add_output("nowhere"),
        lambda f: f.remove_output("s"),
        lambda f: f.add_input(ops.Parameter(irc.f32, [], name="x")),
        lambda f: f.add_input(ops.Parameter(irc.f32, [])),
        lambda f: f.remove_input("z"),
        lambda f: f.remove_input("z", [1, 2, 3]),
        lambda f: f.preprocess("x", lambda x: x, element_type=irc.u8),
        lambda f: f.preprocess("x", lambda x: x @ np.ones((3, 3), np.float32)),
    ],
)
def test_a_refused_edit_changes_nothing(function, edit):
    before = str(function)
    with pytest.raises(irc.IrcError):
        edit(function)
    assert str(function) == before
