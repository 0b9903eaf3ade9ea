"""Other people's backends, and graphs that are split among several."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest

import irc
from examples import numpy_backend
from examples.numpy_backend import Toy
from examples.transformer_block import block
from irc import ops
from irc.cli import opt, run
from irc.testing import onnx_suite


class Only(irc.Backend):
    """The interpreter, for some ops."""

    def __init__(self, name, *kinds):
        self.name, self.kinds = name, kinds

    def accepts(self, node):
        return isinstance(node, self.kinds)

    def compile(self, function):
        assert all(self.accepts(node) for node in function.ordered_ops() if node.inputs and node.outputs)
        return irc.compile(function, "interpreter")


def names(compiled):
    return [name for name, _ in compiled.parts]


def test_a_model_runs_on_two_backends_at_any_size_and_pickles():
    function = block()
    both, plain = irc.compile(function, ["toy", "cpu"], threads=1), irc.compile(function, "interpreter")
    assert set(names(both)) == {"toy", "cpu"} and not any(node.device for node in function.ordered_ops())
    for shape, compiled in (((2, 5, 256), both), ((1, 9, 256), pickle.loads(pickle.dumps(both)))):
        feed = [np.random.default_rng(0).standard_normal(shape, np.float32)]
        np.testing.assert_allclose(compiled(feed)[0], plain(feed)[0], atol=1e-4)
    assert "on toy" in both.profile(feed)


@pytest.mark.parametrize("seed", range(40))
def test_two_backends_get_the_fewest_parts(seed):
    rng, x = np.random.default_rng(seed), ops.Parameter(irc.f32, [2])
    values, nodes = [x.output()], []
    for _ in range(6):
        nodes.append(
            (ops.Add, ops.Multiply)[rng.integers(2)](*(values[n] for n in rng.integers(len(values), size=2)))
        )
        values.append(nodes[-1].output())
    function = irc.Function(nodes, [x])
    orders = (
        order
        for order in itertools.permutations(nodes)
        if all(v.node is x or v.node in order[:at] for at, node in enumerate(order) for v in node.inputs)
    )
    compiled = irc.compile(function, [Only("a", ops.Add), Only("m", ops.Multiply)])
    assert len(compiled.parts) == min(len(list(itertools.groupby(order, type))) for order in orders)
    np.testing.assert_array_equal(compiled([[1, 2]]), irc.compile(function, "interpreter")([[1, 2]]))


def test_a_device_decides_and_what_nobody_accepts_is_spelled_out_or_named():
    x = ops.Parameter(irc.f32, [2], name="x")
    first = ops.Relu(x, name="first")
    function = irc.Function([ops.Swish(first + 1)], [x])
    assert names(irc.compile(function, [Toy, "interpreter"])) == ["toy", "interpreter"]
    assert names(irc.compile(function, [Toy(), Only("s", ops.Sigmoid)])) == ["toy", "s", "toy"]
    with pytest.raises(irc.UnsupportedError, match=r"none of toy accepts:\n  Sigmoid"):
        irc.compile(function, "toy")
    first.device = "CPU"
    assert names(irc.compile(function, ["toy", "cpu"])) == ["cpu", "toy", "cpu"]
    with pytest.raises(irc.IrcError, match=r'"first".*CPU'):
        irc.compile(function, ["toy", "interpreter"])


def test_state_constants_and_outputs_that_no_part_makes():
    x, state = ops.Parameter(irc.f32, [2], name="x"), ops.ReadValue(np.zeros(2, np.float32), "total")
    total = ops.Abs(state + x * ops.Sqrt(np.float32([4, 9])))
    function = irc.Function(
        {"y": total, "x2": x, "c": np.float32(7)}, [x], sinks=[ops.Assign(total, "total")]
    )
    compiled = irc.compile(function, ["toy", "cpu"])
    assert [compiled([[1, 1]])["y"].tolist() for _ in range(2)] == [[2, 3], [4, 6]]
    compiled.reset_state()
    assert [array.tolist() for array in compiled([[1, 2]])] == [[2, 6], [1, 2], 7]
    assert names(compiled) == ["toy", "cpu"]


def test_a_backend_is_found_through_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text(
        "[irc.backends]\nacme = examples.numpy_backend:Toy\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    x = ops.Parameter(irc.f32, [1])
    function = irc.Function([x + 1], [x])
    assert names(irc.compile(function, "acme")) == ["acme"]
    with pytest.raises(irc.IrcError, match="did you mean acme"):
        irc.compile(function, "acmee")


def test_the_suite_tells_right_from_wrong(monkeypatch):
    verdicts = onnx_suite("toy", "^test_(add|relu|sin)$")
    assert (
        verdicts == {"test_add": "pass", "test_relu": "pass", "test_sin": "refused"} and not verdicts.faults
    )
    monkeypatch.setitem(numpy_backend.KERNELS, ops.Add, lambda node, a, b: a - b)
    monkeypatch.setitem(numpy_backend.KERNELS, ops.Relu, lambda node, x: x.astype(float))
    report = str(onnx_suite(Toy, "^test_(add|relu)$"))
    assert "test_add: wrong" in report and "toy gave float64" in report
    assert len(Path(numpy_backend.__file__).read_text().splitlines()) < 60


def test_the_commands_show_draw_write_and_run_a_split(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x, weights = ops.Parameter(irc.f32, "[n, 2]", name="x"), np.float32([[1, 2], [3, 4]])
    irc.save(irc.Function({"y": ops.Relu(ops.Sin(x @ weights))}, [x]), "m.onnx")
    common = ["m.onnx", "--plugin", numpy_backend.__file__]
    assert opt.main([*common, "--split", "toy,cpu", "-o", "m.dot"]) == 0
    assert "part 1 on cpu: 1 nodes (Sin)" in capsys.readouterr().out and "on toy" in Path("m.dot").read_text()
    assert opt.main([*common, "--split", "toy,cpu", "--parts", "part.onnx"]) == 0
    feed = {"x": np.float32([[1, 0]])}
    for path in sorted(tmp_path.glob("part.*.onnx")):
        feed = irc.compile(irc.load(path))(feed).to_dict()
    np.testing.assert_allclose(feed["y"], np.sin([[1, 2]]), 1e-6)
    assert run.main([*common, "--backend", "toy,cpu"]) == 0 and opt.main([*common, "--parts", "p.onnx"]) == 2
