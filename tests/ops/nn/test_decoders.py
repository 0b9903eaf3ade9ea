"""Grouped heads, rotary embeddings and caches, against their definitions in numpy."""

import numpy as np
import pytest

import irc
from irc import ops
from tests.oracles import check, floats, run_openvino


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("shared", [1, 2, 6])
def test_grouped_heads(shared, causal):
    query, key, value = floats(2, 6, 3, 4), floats(2, shared, 5, 4), floats(2, shared, 5, 4, seed=1)
    repeated = [x.repeat(6 // shared, 1) for x in (key, value)]
    expected = run_openvino(ops.ScaledDotProductAttention, [query, *repeated], {"causal": causal})
    check(ops.ScaledDotProductAttention, [query, key, value], {"causal": causal, "grouped": True}, expected)


@pytest.mark.parametrize(("shared", "grouped"), [(4, True), (2, False)])
def test_heads_that_do_not_fit(shared, grouped):
    key = floats(1, shared, 5, 4)
    with pytest.raises(irc.ValidationError):
        ops.ScaledDotProductAttention(floats(1, 6, 3, 4), key, key, grouped=grouped)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("pairs", [2, 4])
def test_rotation_is_a_complex_product(pairs, interleaved):
    x, angles = floats(2, 3, 8), floats(3, pairs)
    places = np.arange(2 * pairs).reshape(-1, 2).T if interleaved else np.arange(2 * pairs).reshape(2, -1)
    turned, expected = (x[..., places[0]] + 1j * x[..., places[1]]) * np.exp(1j * angles), x.copy()
    expected[..., places[0]], expected[..., places[1]] = turned.real, turned.imag
    check(ops.RotaryEmbedding, [x, np.cos(angles), np.sin(angles)], {"interleaved": interleaved}, [expected])


@pytest.mark.parametrize(
    ("starts", "length", "rows"),
    [([3, 1], 4, [[1, 2, 3, 7], [4, 8, 0, 0]]), ([0, 1], 2, [[7, 0, 0], [4, 8, 0]])],
)
def test_update_cache(starts, length, rows):
    past, new, expected = (np.float32(x).reshape(2, 1, -1, 1) for x in (range(1, 7), [7, 8], rows))
    check(ops.UpdateCache, [past, new, np.array(starts), np.array(length)], {}, [expected])
