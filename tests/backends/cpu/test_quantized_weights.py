"""Which dequantized weights the backend expands ahead of time."""

import pickle

import numpy as np

import irc
from irc import ops
from tests.backends.cpu.checking import check, graph, weights


def dequantized(*shape):
    levels = np.random.default_rng(0).integers(-9, 9, shape, np.int8)
    return ops.DequantizeLinear(levels, weights(shape[0]), axis=0)


def test_a_convolution_with_quantized_filters_is_native():
    check(lambda x="f32[1, 8, 9, 9]": ops.Convolution(x, dequantized(16, 8, 1, 1)), [{}])


def test_a_quantized_matrix_is_not_kept_as_floats():
    function = graph(lambda x="f32[1, 1024]": x @ ops.Transpose(dequantized(2048, 1024), [1, 0]))
    assert len(pickle.dumps(irc.compile(function))) < 2 * 2048 * 1024
