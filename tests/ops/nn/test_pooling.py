"""Pooling against OpenVINO and onnxruntime."""

import numpy as np
import pytest

from irc import ops
from tests.oracles import cases, check, check_with_openvino, floats, integers, run_onnxruntime

X = floats(2, 3, 7, 6)
BINS = [3, 4], [1, 1], [7, 2], [9, 5]
PADDED = {"kernel": (3, 2), "strides": (2, 2), "pads_begin": (1, 1), "pads_end": (0, 0)}
CEIL = {**PADDED, "rounding_type": "ceil"}
TORCH = {
    "kernel": (2, 3),
    "strides": (2, 2),
    "pads_begin": (1, 1),
    "pads_end": (1, 1),
    "rounding_type": "ceil_torch",
}
SAME = [
    {"kernel": (2, 3), "strides": (2, 2), "auto_pad": mode} for mode in ("same_upper", "same_lower", "valid")
]


@cases(
    *[(ops.v1.MaxPool, [X], a) for a in (PADDED, CEIL, *SAME)],
    *[(ops.v8.MaxPool, [X], {**PADDED, "dilations": (2, 1), "axis": axis}) for axis in (0, 1, 2)],
    (ops.MaxPool, [X], TORCH),
    (ops.MaxPool, [floats(1, 2, 4, 5, 3)], {"kernel": (2, 2, 3), "index_element_type": "i32"}),
    *[(ops.v1.AvgPool, [X], {**a, "exclude_pad": e}) for a in (PADDED, CEIL, SAME[0]) for e in (False, True)],
    (ops.v14.AvgPool, [X], TORCH),
    (ops.AvgPool, [X], {**PADDED, "dilations": (2, 3)}),
    *[(ops.AdaptiveAvgPool, [X, sizes], {}) for sizes in BINS],
    *[(ops.AdaptiveMaxPool, [X, sizes], {"index_element_type": "i32"}) for sizes in BINS],
)
def test_agrees_with_openvino(kind, inputs, attributes):
    check_with_openvino(kind, inputs, attributes)


@pytest.mark.parametrize("seed", range(25))
def test_agrees_with_onnxruntime(seed):
    random = np.random.default_rng(seed)
    kernel, strides, dilations = (random.integers(1, high, 2).tolist() for high in (4, 4, 3))
    pads, ceil, counts_pads = random.integers(0, kernel * 2).tolist(), seed % 2, seed % 4 // 2
    ours = {"kernel": kernel, "strides": strides, "dilations": dilations, "pads_begin": pads[:2]}
    ours |= {"pads_end": pads[2:], "rounding_type": "ceil_torch" if ceil else "floor"}
    theirs = {
        "kernel_shape": kernel,
        "strides": strides,
        "dilations": dilations,
        "pads": pads,
        "ceil_mode": ceil,
    }
    ties = integers(*X.shape, low=-3, high=3, dtype=np.float32)
    check(ops.MaxPool, [ties], ours, run_onnxruntime("MaxPool", [ties], theirs, outputs=2))
    expected = run_onnxruntime("AveragePool", [X], {**theirs, "count_include_pad": counts_pads})
    check(ops.AvgPool, [X], {**ours, "exclude_pad": not counts_pads}, expected)


def test_a_pad_never_wins():
    x = np.int8([[[-128, -128]]])
    check(ops.MaxPool, [x], {"kernel": (2,), "pads_begin": (1,)}, [x, np.int64([[[0, 0]]])])


def test_empty():
    check(ops.AvgPool, [floats(0, 2, 4)], {"kernel": (2,)}, [floats(0, 2, 3)])
    check(ops.MaxPool, [floats(0, 2, 4)], {"kernel": (2,)}, [floats(0, 2, 3), np.zeros((0, 2, 3), np.int64)])
