"""A slip in the Python API is refused where it is made."""

import numpy as np
import pytest

import irc
from irc import ops
from irc.rewrite import either, match, rule


@pytest.fixture
def function():
    x = ops.Parameter(irc.f32, "[n]", name="x")
    return irc.Function({"y": ops.Relu(x)}, [x])


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda f: irc.save("m.onnx", f), "must be a Function"),
        (lambda f: irc.compile("m.onnx"), "must be a Function"),
        (lambda f: irc.load(7), "a file's path"),
        (lambda f: irc.Function(f.value("y"), []), "a list or a dict"),
        (lambda f: irc.Function([], [f.value("y")]), "must be a Parameter"),
        (lambda f: f.cut(outputs=[f.value("y")]), "name must be a str"),
        (lambda f: f.replace("y", 0), "function.value"),
        (lambda f: f.reshape([1]), "a dict"),
        (lambda f: f.reshape({"x": 3}), "input x: a shape must be"),
        (lambda f: f.reshape({f.parameters[0]: [3]}), "there is no input"),
        (lambda f: f.value("y") + "1", "nor an array of numbers"),
        (lambda f: f.value("y") + 1j, "nor an array of numbers"),
        (lambda f: irc.compile(f, "interpreter")({"x": [[1], []]}), "input x is not a tensor"),
        (lambda f: irc.compile(f, "interpreter")(None), "was not fed"),
        (lambda f: irc.HostTensor([1, 2]).split(2), "a list"),
        (lambda f: irc.HostTensor.concat([np.ones(2)]), "a HostTensor"),
        (lambda f: irc.OperationBuilder("Relu").add_control_input(f.value("y")), "a Node"),
        (lambda f: irc.op(irc.Node), "a name"),
        (lambda f: irc.op("Plain")(object), "subclass of irc.Node"),
        (lambda f: match("Relu"), "an op class"),
        (lambda f: match(ops.Add, "x", 0), "a part of a pattern"),
        (lambda f: rule(lambda x: x), "a pattern"),
        (lambda f: rule(either(match(ops.Exp, "x"), match(ops.Log, "y")))(lambda x: x), "binds only node"),
    ],
)
def test_slips(function, slip, message):
    with pytest.raises(irc.IrcError, match=message):
        slip(function)


def test_one_item_stands_for_a_list_of_one(function):
    irc.optimize(function, disable="cse")
    outputs = irc.compile(function, "interpreter")(irc.HostTensor(np.float32([-1, 2])))
    assert "y" in outputs and "z" not in outputs and outputs["y"].tolist() == [0, 2]


def test_passes_are_instances_or_names():
    assert len(irc.passes.Manager("cse,no-ops").steps) == 2
    with pytest.raises(irc.IrcError, match="instance"):
        irc.passes.Manager([irc.passes.ConstantFolding])
    with pytest.raises(irc.IrcError, match="Function"):
        irc.optimize("model.onnx")
