"""Activations against OpenVINO and onnxruntime."""

import numpy as np
import pytest

from irc import ops
from tests.oracles import cases, check, check_with_openvino, floats, run_irc, run_onnxruntime

WIDE = np.concatenate([floats(40, low=-6, high=6), np.float32([0, -0.0, 3, -3, 20, -20, 100, -100])])


@cases(
    *[(kind, [WIDE], {}) for kind in (ops.v0.Gelu, ops.HSwish, ops.HSigmoid, ops.Mish, ops.SoftPlus)],
    (ops.SoftSign, [WIDE], {}),
    (ops.Gelu, [WIDE], {"approximation_mode": "erf"}),
    (ops.Gelu, [WIDE], {"approximation_mode": "tanh"}),
    (ops.Swish, [WIDE], {}),
    (ops.Swish, [WIDE, 1.7], {}),
    (ops.HardSigmoid, [WIDE, 0.2, 0.4], {}),
    (ops.Elu, [WIDE], {"alpha": 0.3}),
    (ops.Elu, [WIDE], {"alpha": 1.0}),
    (ops.Selu, [WIDE, [1.6], [1.05]], {}),
    (ops.PRelu, [WIDE, 0.1], {}),
    (ops.PRelu, [floats(2, 3, 4), floats(3)], {}),
    (ops.PRelu, [floats(2, 3, 3), floats(3)], {}),
    (ops.PRelu, [floats(2, 3, 4), floats(4)], {}),
    (ops.PRelu, [floats(2, 3, 4), floats(3, 1)], {}),
)
def test_agrees_with_openvino(kind, inputs, attributes):
    check_with_openvino(kind, inputs, attributes)


@pytest.mark.parametrize(
    "kind", [ops.Gelu, ops.HSwish, ops.Mish, ops.SoftPlus, ops.SoftSign, ops.Elu, ops.Swish]
)
def test_nan_stays_and_the_type_is_kept(kind):
    [result] = run_irc(kind, [np.float16([np.nan, 1])], {})
    assert result.dtype == np.float16
    assert np.isnan(result).tolist() == [True, False]


def test_prelu_of_integers():
    inputs = [np.int32([[-2, 3], [4, -5]]), np.int32([[2, 3]])]
    check(ops.PRelu, inputs, {}, [np.int32([[-4, 3], [4, -15]])])


def test_softplus_of_large_values():
    x = np.float32([-1e30, -1e3, 1e3, 1e30])
    check(ops.SoftPlus, [x], {}, run_onnxruntime("Softplus", [x], {}))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@cases(
    *[(kind, [], {}) for kind in (ops.Gelu, ops.HSwish, ops.Mish, ops.SoftPlus, ops.Swish, ops.Elu)],
    (ops.Gelu, [], {"approximation_mode": "tanh"}),
)
def test_the_greatest_numbers_pass_unchanged(kind, inputs, attributes, dtype):
    x = np.finfo(dtype).max / dtype([1, 1.5, 4, 100])
    check(kind, [x, *inputs], attributes, [x], rtol=0, atol=0)
