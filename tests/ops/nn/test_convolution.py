"""Convolutions against OpenVINO and onnxruntime."""

import numpy as np

from irc import ops
from tests.oracles import cases, check, check_with_openvino, floats, integers, run_irc, run_onnxruntime

X = floats(2, 4, 7, 6)
ODD = {"strides": (2, 3), "pads_begin": (1, 0), "pads_end": (2, 1), "dilations": (2, 1)}
AUTO = [{"strides": (2, 3), "auto_pad": mode} for mode in ("same_upper", "same_lower", "valid")]
DEFORMED = [X, floats(2, 24, 5, 5), floats(6, 2, 3, 2)]
GROUPS = {"group": 2, "deformable_group": 2}


@cases(
    *[(ops.Convolution, [X, floats(3, 4, 2, 4)], a) for a in ({}, ODD, *AUTO)],
    (ops.Convolution, [floats(1, 2, 9), floats(3, 2, 3)], {"dilations": (3,), "auto_pad": "same_lower"}),
    (ops.Convolution, [floats(1, 2, 4, 5, 3), floats(3, 2, 2, 3, 1)], {"strides": (1, 2, 2)}),
    (ops.GroupConvolution, [X, floats(2, 3, 2, 3, 2)], ODD),
    (ops.GroupConvolution, [X, floats(4, 1, 1, 3, 3)], AUTO[0]),
    *[(ops.ConvolutionBackpropData, [X, floats(4, 3, 3, 4)], a) for a in ({}, ODD, *AUTO)],
    (ops.ConvolutionBackpropData, [X, floats(4, 3, 3, 2)], {**ODD, "output_padding": (1, 2)}),
    *[(ops.ConvolutionBackpropData, [X, floats(4, 3, 3, 4), [14, 16]], a) for a in AUTO[:2]],
    (ops.ConvolutionBackpropData, [X, floats(4, 3, 3, 4), [14, 18]], ODD),
    (ops.GroupConvolutionBackpropData, [X, floats(2, 2, 3, 3, 2)], ODD),
    (ops.GroupConvolutionBackpropData, [X, floats(2, 2, 3, 3, 4), [14, 16]], AUTO[0]),
    (ops.v1.DeformableConvolution, DEFORMED, GROUPS),
    (ops.DeformableConvolution, [*DEFORMED, floats(2, 12, 5, 5)], GROUPS),
    (ops.DeformableConvolution, DEFORMED, {**GROUPS, "bilinear_interpolation_pad": True}),
    (
        ops.DeformableConvolution,
        [X, floats(2, 12, 3, 2), floats(3, 4, 3, 2)],
        {**ODD, "bilinear_interpolation_pad": True},
    ),
)
def test_agrees_with_openvino(kind, inputs, attributes):
    check_with_openvino(kind, inputs, attributes)


def test_integers_are_exact():
    x, w = (integers(*s, low=0, high=256, dtype=np.uint8) for s in [(1, 64, 5, 5), (2, 64, 3, 3)])
    check(
        ops.Convolution,
        [x.astype(np.int32), w.astype(np.int32)],
        {},
        run_onnxruntime("ConvInteger", [x, w], {}),
    )


def test_negative_pads_crop():
    w = floats(3, 4, 2, 2)
    expected = run_onnxruntime("Conv", [X[:, :, 1:, :-2], w], {})
    check(ops.Convolution, [X, w], {"pads_begin": (-1, 0), "pads_end": (0, -2)}, expected)


def test_empty():
    check(ops.Convolution, [floats(0, 2, 5), floats(3, 2, 2)], {}, [floats(0, 3, 4)])
    check(ops.Convolution, [floats(1, 0, 5), floats(3, 0, 2)], {}, [np.zeros((1, 3, 4), np.float32)])
    check(ops.Convolution, [floats(1, 2, 0), floats(3, 2, 1)], {}, [floats(1, 3, 0)])
    check(ops.ConvolutionBackpropData, [floats(0, 2, 5), floats(2, 3, 2)], {}, [floats(0, 3, 6)])


def test_explicit_pads():
    def pads(stride):
        x = ops.Parameter("f32", "[1, 1, n]")
        return ops.Convolution(x, floats(1, 1, 4), strides=(stride,), auto_pad="same_lower").explicit_pads()

    assert pads(1) == ((2,), (1,))
    assert pads(2) is None


def test_equal_filters_give_equal_channels():
    filters = np.broadcast_to(floats(1, 512, 1, 1), (37, 512, 1, 1))
    [result] = run_irc(ops.Convolution, [floats(1, 512, 13, 13), filters], {})
    assert (result == result[:, :1]).all()
