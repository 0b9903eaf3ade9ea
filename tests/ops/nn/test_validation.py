"""Layers refuse wrong operands with a reason, when they are built or else when they run."""

import pytest

from irc import ops
from irc.core.errors import IrcError, ValidationError
from irc.core.evaluator import evaluate_outputs
from irc.core.shape import PartialShape
from tests.oracles import build, floats

X, V = floats(1, 4, 5), floats(4)
CELL = [floats(1, 3), floats(1, 2), floats(2, 3), floats(2, 2), floats(2)]

WRONG_SHAPES = [
    (ops.Convolution, [X, floats(2, 3, 1)], {}, "channels of data and filters differ"),
    (ops.Convolution, [X, floats(2, 4, 1, 1)], {}, "ranks of data and filters"),
    (ops.Convolution, [floats(1, 4), floats(2, 4)], {}, "rank 3 or more"),
    (ops.Convolution, [X, floats(2, 4, 9)], {}, "window of 9 does not fit axis 2"),
    (ops.GroupConvolution, [X, floats(3, 1, 1, 1)], {}, "channels"),
    (ops.ConvolutionBackpropData, [X, floats(4, 1, 2), [5, 5]], {}, "output_shape must hold 1"),
    (ops.DeformableConvolution, [X, floats(1, 3, 4), floats(1, 4, 2)], {}, "the one needed"),
    (ops.MaxPool, [X], {"kernel": (2, 2)}, "rank 4"),
    (ops.AdaptiveAvgPool, [X, [1, 1]], {}, "rank 4"),
    (ops.Softmax, [X], {"axis": 3}, "axis 3 is out of range"),
    (ops.BatchNormInference, [X, V, V, floats(3), V], {}, "channels"),
    (ops.GroupNormalization, [X, V, V], {"num_groups": 3}, "3 groups"),
    (ops.LayerNormalization, [X, V], {}, "does not broadcast"),
    (ops.RMSNormalization, [X, floats(2, 1, 5)], {}, "does not broadcast"),
    (ops.PRelu, [X, floats(3)], {}, "does not broadcast"),
    (ops.Interpolate, [X, [2, 2], [2]], {}, "numbers of targets and axes"),
    (ops.Interpolate, [floats(0), [2]], {}, "empty"),
    (ops.QuantizeLinear, [X, floats(5)], {}, r"the shape \[4\]"),
    (ops.ScaledDotProductAttention, [X, floats(1, 4, 3), X], {}, "contracted"),
    (ops.ScaledDotProductAttention, [floats(1, 5), X, X, floats(3, 4)], {}, "mask is larger"),
    (ops.Einsum, [[X]], {"equation": "ij"}, "does not fit rank 3"),
    (ops.RNNCell, CELL, {"hidden_size": 3}, "the one needed"),
]
WRONG_ATTRIBUTES = [
    (ops.Convolution, [X, floats(2, 4, 1)], {"strides": (0,)}, "must be positive"),
    (ops.Convolution, [X, floats(2, 4, 1)], {"pads_end": (1, 1)}, "pads_end has 2 values"),
    (ops.AvgPool, [X], {}, "kernel"),
    (ops.v8.MaxPool, [X], {"kernel": (2,), "rounding_type": "ceil_torch"}, "version 14"),
    (ops.MaxPool, [X], {"kernel": (2,), "index_element_type": "f32"}, "i32 or i64"),
    (ops.v1.Softmax, [X], {"axis": -1}, "version 8"),
    (ops.Swish, [X, V], {}, "scalar"),
    (ops.v0.Interpolate, [X, [2]], {"axes": (2,), "mode": "area"}, "'area'"),
    (ops.Interpolate, [X, [-1.0], [2]], {"shape_calculation_mode": "scales"}, "scale"),
    (ops.Einsum, [[X]], {"equation": "ijk->l"}, "unknown"),
    (ops.Einsum, [[X]], {"equation": "i.k"}, "not an equation"),
    (ops.RNNCell, CELL, {"hidden_size": 2, "activations": ["gelu"]}, "'gelu'"),
    (ops.FakeQuantize, [X, 0, 1, 0, 1], {"levels": 1}, "2 levels"),
]


@pytest.mark.parametrize(("kind", "inputs", "attributes", "reason"), WRONG_SHAPES + WRONG_ATTRIBUTES)
def test_refused_when_built(kind, inputs, attributes, reason):
    with pytest.raises(ValidationError, match=f"(?s){kind.type_info.name}.*{reason}"):
        build(kind, inputs, attributes)


@pytest.mark.parametrize(("kind", "inputs", "attributes"), [row[:3] for row in WRONG_SHAPES])
def test_refused_when_run(kind, inputs, attributes):
    with pytest.raises(IrcError, match=kind.type_info.name):
        node, feed = build(kind, inputs, attributes, lambda _: PartialShape())
        evaluate_outputs(node.outputs, feed)
