"""Users' ops with a domain, in files."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import openvino
import pytest

import irc
from irc import ops
from irc.cli import opt

FEED = {"x": np.float32([[1, -2], [3, 4], [0, 1]])}


@irc.op("FusedGemm", domain="com.acme")
class FusedGemm(irc.Composite):
    a: irc.In
    b: irc.In
    bias: irc.OptionalIn = irc.optional()
    floor: irc.OptionalIn = irc.optional()
    alpha: float = 1.0
    activation: str = "none"
    gains: tuple[float, ...] = ()
    flips: bool = False
    kind: irc.ElementType = irc.f32

    def decompose(self):
        y = ops.MatMul(self.a, self.b, transpose_b=self.flips) * self.alpha * float(np.prod(self.gains))
        y = y if self.bias is None else y + self.bias
        y = y if self.floor is None else ops.Maximum(y, self.floor)
        return ops.Tanh(y) if self.activation == "tanh" else y


@irc.op("Relu", version=2, domain="com.acme")
class Rectifier(irc.Node):
    data: irc.In

    def validate_and_infer_types(self):
        self.set_output_type(0, self.data.element_type, self.data.partial_shape)

    def compute(self, data):
        return data.clip(0, 6)


def model(*, skips_bias=False):
    x, w = ops.Parameter(irc.f32, "[n, 2]", name="x"), np.float32([[1, 2], [3, 4]])
    first = FusedGemm(
        x, w, None if skips_bias else 1, 0, alpha=0.1, activation="tanh", gains=(2.0, 0.3), flips=True
    )
    return irc.Function({"y": FusedGemm(FusedGemm(first, w), w)}, [x])


def fused(function):
    return [(node.layout, node.attributes) for node in function.ordered_ops() if isinstance(node, FusedGemm)]


@pytest.mark.parametrize(
    ("name", "options"), [("m.onnx", {}), ("m.onnx", {"local_functions": True}), ("m.xml", {})]
)
def test_it_is_read_back_runs_and_verifies(tmp_path, name, options):
    function = model(skips_bias=name == "m.onnx")
    irc.save(function, tmp_path / name, **options)
    assert opt.main([str(tmp_path / name), "-o", str(tmp_path / name), "--verify"]) == 0
    again = irc.load(tmp_path / name)
    assert fused(again) == fused(function)
    np.testing.assert_allclose(
        irc.compile(again)(FEED)[0], irc.compile(function, "interpreter")(FEED)[0], 1e-5
    )


def test_the_files_name_the_op_and_its_domain(tmp_path):
    irc.save(model(), tmp_path / "m.onnx")
    onnx.checker.check_model(written := onnx.load(tmp_path / "m.onnx"))
    assert [(node.domain, node.op_type) for node in written.graph.node] == [("com.acme", "FusedGemm")] * 3
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in written.graph.node[0].attribute}
    assert attributes["activation"] == b"tanh" and attributes["kind"] == onnx.TensorProto.FLOAT
    assert not written.functions and len(written.graph.value_info) == 2
    irc.save(model(), tmp_path / "m.xml")
    assert (
        len(ElementTree.parse(tmp_path / "m.xml").findall(".//layer[@type='FusedGemm'][@version='com.acme']"))
        == 3
    )


@pytest.mark.parametrize("option", ["local_functions", "standard_ops"])
def test_runtimes_that_lack_the_op_run_its_definition(tmp_path, option):
    function = model(skips_bias=True)
    expected = irc.compile(function, "interpreter")(FEED)[0]
    irc.save(function, path := tmp_path / "m.onnx", **{option: True})
    onnx.checker.check_model(path, full_check=True)
    np.testing.assert_allclose(onnxruntime.InferenceSession(path).run(None, FEED)[0], expected, 1e-5)
    if option == "local_functions":
        assert len(onnx.load(path).functions) == 2
        subprocess.run([sys.executable, "-m", "irc.cli.opt", path, "-o", path, "--verify"], check=True)
        np.testing.assert_allclose(onnxruntime.InferenceSession(path).run(None, FEED)[0], expected, 1e-5)
    else:
        irc.save(function, path := tmp_path / "m.xml", standard_ops=True)
        run = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        np.testing.assert_allclose(run(FEED)[0], expected, 1e-4)


def test_a_stored_definition_follows_a_changed_attribute(tmp_path):
    irc.save(model(), path := tmp_path / "m.onnx", local_functions=True)
    function = irc.load(path)
    function.value("y").node.alpha = 5
    irc.save(function, path)
    got = onnxruntime.InferenceSession(path).run(None, FEED)[0]
    np.testing.assert_allclose(got, irc.compile(function, "interpreter")(FEED)[0], 1e-5)


@pytest.mark.parametrize("suffix", [".onnx", ".xml", ".irc"])
def test_a_name_that_irc_has_too(tmp_path, suffix):
    x = ops.Parameter(irc.f32, [1], name="x")
    irc.save(irc.Function([Rectifier(x), ops.Relu(x)], [x]), path := tmp_path / f"m{suffix}")
    assert [array.item() for array in irc.compile(irc.load(path), "interpreter")([[9]])] == [6, 9]
    if suffix != ".irc":
        with pytest.raises(irc.UnsupportedError, match="Relu"):
            irc.save(irc.load(path), path, standard_ops=True)
