"""Building, querying, editing, copying, cutting and joining Functions."""

import copy
import pickle
import subprocess
import sys

import networkx
import numpy as np
import pytest

import irc
from irc import ops
from irc.ops import v0, v3


def run(function, *arrays):
    return irc.compile(function, "interpreter")(list(arrays))


def chain():
    x = ops.Parameter(irc.f32, "[n:1..4, 2]", name="x")
    hidden = ops.Relu(x - 1, name="hidden")
    return irc.Function({"y": ops.Exp(hidden * 2, name="last")}, [x])


DATA = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
KEYS = [
    1, -1, (0, 2), np.s_[:, 1:], np.s_[..., ::-1], np.s_[None, 1, ..., None], np.s_[..., None, 1:3, -2],
    np.s_[:, [2, 0]], np.s_[1, [2, 0], ::2], np.s_[:, -9:9, 3:0:-2], np.s_[..., np.array([[0], [3]])], (),
]  # fmt: skip


@pytest.mark.parametrize("shape", ["[a, b, c]", "[...]"])
@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_is_numpys(key, shape):
    x = ops.Parameter(irc.f32, shape)
    np.testing.assert_array_equal(run(irc.Function([x[key]], [x]), DATA)[0], DATA[key], strict=True)


@pytest.mark.parametrize("key", [(0, 0, 0, 0), np.s_[..., 0, ...], ([0], [1]), np.s_[0, :, [1]], 1.5, 7])
def test_other_indexing_is_refused(key):
    with pytest.raises(irc.IrcError):
        ops.Parameter(irc.f32, [2, 3, 4])[key]


def test_operators_are_numpys():
    def formula(x):
        return (2 - x) ** 2 / 3 + abs(-x) // 4 - x % -5 + np.ones(4, np.float32) * (x @ np.eye(4, dtype="f"))

    x = ops.Parameter(irc.f32, "[?, 3, 4]")
    np.testing.assert_allclose(run(irc.Function([formula(x)], [x]), DATA)[0], formula(DATA), rtol=1e-6)
    with pytest.raises(irc.IrcError, match="truth"):
        bool(x > 0)


def test_a_shape_clash_names_the_node_and_its_operands():
    a, b = ops.Parameter(irc.f32, "[n, 64]", name="q"), ops.Parameter(irc.f32, [80, 2], name="k")
    with pytest.raises(irc.ValidationError, match=r'(?s)"scores" \(MatMul\).*64 and 80.*%q : f32\[n, 64\]'):
        ops.MatMul(a, b, name="scores")


def test_versions_are_siblings_with_visitors_and_clones():
    class Collect(irc.AttributeVisitor, dict):
        on_attribute = dict.__setitem__

    node, seen = v3.ShapeOf(ops.Parameter(irc.f32, "[1..8, 2..]"), irc.i32), Collect()
    node.visit_attributes(seen)
    assert seen == {"output_type": irc.i32} and not isinstance(node, v0.ShapeOf)
    assert (irc.opset(2).ShapeOf, irc.opset(3).ShapeOf) == (v0.ShapeOf, ops.ShapeOf)
    assert node.evaluate_upper()[0].data.tolist() == [8, 2**31 - 1]
    assert node.clone_with_new_inputs([DATA]).output().constant.tolist() == [2, 3, 4]


def test_an_edit_reinfers_or_changes_nothing():
    x = ops.Parameter(irc.f32, "[n]")
    shape = ops.ShapeOf(x)
    total = ops.Abs(shape)
    function = irc.Function([total], [x])
    shape.output_type = irc.i32
    assert total.output().element_type is irc.i32
    with pytest.raises(irc.ValidationError):
        shape.output_type = irc.f32
    with pytest.raises(irc.IrcError, match="cycle"):
        shape.set_input(0, total)
    assert run(function, DATA[0, 0])[0].dtype == np.int32


def test_reshape_succeeds_whole_or_changes_nothing():
    a, b = (ops.Parameter(irc.f32, "[n, k]", name=name) for name in "ab")
    function = irc.Function([a @ np.ones((3, 2), np.float32), ops.Relu(b)], [a, b])
    with pytest.raises(irc.ValidationError):
        function.reshape({"a": [5, 4]})
    assert repr(b.shape) == "[n, k]"
    function.reshape({"a": "[1..8, 3]"})
    assert repr(function.results[1].value.partial_shape) == "[n:1..8, 3]"


def test_replace_releases_what_dies():
    function = chain()
    x = function.parameter("x")
    function.replace(function.value("hidden"), x + 1)
    assert [use.node.type_info.name for use in x.output().target_inputs] == ["Add"]
    with pytest.raises(irc.IrcError, match="clone"):
        irc.Function([ops.Abs(x)], [x])


@pytest.mark.parametrize(
    "duplicate", [irc.Function.clone, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))]
)
def test_deep_graphs_copy_without_recursion(duplicate):
    x = value = ops.Parameter(irc.f32, "[?]")
    for _ in range(3000):
        value = value + 1
    twin = duplicate(irc.Function([value], [x]))
    assert twin.parameters[0] is not x and run(twin, np.zeros(1, np.float32))[0] == 3000


def test_cut_and_join_are_inverses():
    function, feed = chain(), DATA.reshape(-1, 2)[:3] / 4
    front, back = function.cut(outputs=["hidden"]), function.cut(inputs=["hidden"])
    assert [(p.name, repr(p.shape)) for p in back.parameters] == [("hidden", "[n:1..4, 2]")]
    np.testing.assert_array_equal(run(front, feed)["hidden"], np.maximum(feed - 1, 0))
    whole = front.join(back, {"hidden": "hidden"})
    assert [r.name for r in whole.results] == ["y"]
    np.testing.assert_array_equal(run(whole, feed)[0], run(function, feed)[0])
    with pytest.raises(irc.IrcError, match="depends on last"):
        function.cut(["last"], ["hidden"])


def test_join_checks_types():
    wide = ops.Parameter(irc.f32, [2, 5], name="wide")
    with pytest.raises(irc.IrcError, match="cannot take"):
        chain().join(irc.Function([ops.Abs(wide)], [wide]), {"wide": "y"})


def test_networkx_export():
    graph = chain().to_networkx()
    path = [graph.nodes[node]["op"] for node in networkx.dag_longest_path(graph)]
    assert path[1:] == ["Subtract", "Relu", "Multiply", "Exp", "Result"]


def test_the_builder_validates_and_is_spent():
    x = ops.Parameter(irc.f32, [2])
    first = ops.Abs(x, name="first")
    builder = irc.OperationBuilder("Concat", "joined").add_input_list([x, x]).set_attr("axis", 0)
    joined = builder.add_control_input(first).set_device("cpu").build()
    function = irc.Function([joined], [x])
    irc.optimize(function)
    assert function.ordered_ops()[1:3] == [first, joined] and joined.device == "cpu"
    with pytest.raises(irc.IrcError):
        builder.build()
    with pytest.raises(irc.ValidationError, match="axis"):
        irc.OperationBuilder("Concat").add_input_list([x]).build()


def test_host_tensors_split_and_concat_exactly():
    tensor = irc.HostTensor(DATA)
    assert np.array_equal(irc.HostTensor.concat(tensor.split([0, 1, 1])).data, DATA)
    assert not np.shares_memory(tensor.deep_copy().data, DATA)
    with pytest.raises(irc.IrcError):
        tensor.split([1, 2])


def test_importing_irc_loads_no_heavy_library():
    code = "import irc, sys; print(*{'onnx', 'ml_dtypes', 'llvmlite', 'networkx'} & sys.modules.keys())"
    assert not subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def test_a_negative_size_is_refused():
    with pytest.raises(irc.ValidationError, match="negative size"):
        ops.VariadicSplit(ops.Parameter(irc.f32, [2]), 0, [-1, 2, 1])
