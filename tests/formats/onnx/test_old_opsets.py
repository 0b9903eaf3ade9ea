"""Models of opsets 1 to 6, against what their specifications give."""

import numpy as np
import onnx
import pytest

import irc

X = np.float32([[1, -2, 3], [-4, 5, -6]])


@pytest.mark.parametrize(
    ("opset", "nodes", "expected", "written"),
    [
        (1, "y = Reshape<shape=[3,2]>(x)", X.reshape(3, 2), 1),
        (6, "a = Relu(x) y = Relu(a)", np.maximum(X, 0), 6),
        (6, "k = Constant<value=float[3] {1,2,3}>() y = Add<broadcast=1>(x, k)", np.add(X, [1, 2, 3]), 7),
        (6, "k = Constant<value=float[2] {1,2}>() y = Mul<broadcast=1, axis=0>(x, k)", X * [[1], [2]], 7),
        (6, "a = Sigmoid(x) y = Identity(x)", X, 6),
        (6, "a = Neg(x) y = Neg(a)", X, 7),
    ],
)
def test_it_runs_and_keeps_its_opset_where_it_can(opset, nodes, expected, written, tmp_path):
    head = (
        f'<ir_version: 3, opset_import: ["" : {opset}]> g (float[2,3] x) => (float{list(expected.shape)} y)'
    )
    function = irc.load(onnx.parser.parse_model(f"{head} {{ {nodes} }}"))
    irc.optimize(function)
    irc.save(function, path := tmp_path / "m.onnx")
    onnx.checker.check_model(path)
    assert onnx.load(path).opset_import[0].version == written
    np.testing.assert_array_equal(irc.compile(irc.load(path), "interpreter")([X])[0], expected)
    irc.save(function, path, opset=7)
    assert onnx.load(path).opset_import[0].version == 7
