"""Sizes that a model casts to i32, as TensorFlow's exports do."""

import numpy as np
import pytest

import irc
from irc.core import symint
from irc.core.symint import Dimension, sym
from irc.formats.text import parse


def test_an_image_of_such_sizes_runs_natively():
    function = parse("""func(%x: f32[n, 16, h, w]) {
        %s = ShapeOf(%x)  %narrow = Convert(%s, destination_type=i32)
        %twice = Multiply(%narrow, i32{1, 1, 2, 2})  %wide = Convert(%twice, destination_type=i64)
        %y = Interpolate(%x, %wide)  return %y }""")
    x = np.random.default_rng(0).standard_normal((2, 16, 3, 5), np.float32)
    np.testing.assert_array_equal(irc.compile(function)([x])[0], x.repeat(2, 2).repeat(2, 3))


@pytest.mark.parametrize("size", [0, 7, 2**30, 2**31 - 1, 2**31, 2**32 + 5, 3 * 2**31])
def test_they_wrap_as_numpy_does(size):
    n = Dimension.symbol("n")
    nested = symint.int32(symint.int32(n) * symint.int32(n + 3) - 1)
    narrow = np.array([size, size + 3]).astype(np.int32)
    assert nested.substitute({n.as_symbol: sym(size)}) == int((narrow[:1] * narrow[1:] - 1)[0])
