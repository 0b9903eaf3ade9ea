"""FakeQuantize as a pair, against OpenVINO."""

import numpy as np
import pytest

import irc
from irc import ops
from irc.passes import Manager
from tests.oracles import floats, run_openvino


@pytest.mark.parametrize("is_weight", [False, True])
@pytest.mark.parametrize("shape", [(), (1, 3, 1), (5, 1, 1)])
@pytest.mark.parametrize(("levels", "zero"), [(256, 0), (256, 128), (256, 37), (255, 127), (16, 8)])
def test_fake_quantize_becomes_a_pair(levels, zero, shape, is_weight):
    x, step = floats(5, 3, 40), floats(*shape, low=1, high=3) / levels
    ends = [np.asarray(step * count, np.float32) for count in (-zero, levels - 1 - zero)]
    ranges = [*ends, *(np.asarray(2 * end) for end in ends)]
    [expected] = run_openvino(ops.FakeQuantize, [x, *ranges], {"levels": levels})
    port = ops.Parameter(irc.f32, x.shape)
    function = irc.Function([ops.FakeQuantize(x if is_weight else port, *ranges, levels=levels)], [port])
    Manager(["fake-quantize-to-pairs"]).run(function)
    value = function.results[0].value
    assert isinstance(value.node, ops.DequantizeLinear)
    assert ops.quantized_weights(value) if is_weight else isinstance(value.node.data.node, ops.QuantizeLinear)
    np.testing.assert_allclose(irc.compile(function, backend="interpreter")([x])[0], expected, atol=1e-5)
