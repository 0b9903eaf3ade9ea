"""Respelling nodes until they are accepted."""

import numpy as np
import pytest

import irc
from irc import ops
from irc.core.legalize import legalize


@irc.op("RepeatedNegation")
class Negated(irc.Composite):
    data: irc.In
    times: int = 1

    def validate_and_infer_types(self):
        self.set_output_type(0, self.data.element_type, self.data.partial_shape)

    def decompose(self):
        return Negated(-self.data, self.times - 1) if self.times else self.data


def kinds(function):
    return [type(node) for node in function.ordered_ops()[1:-1]]


def test_parts_are_respelled_in_their_turn_and_the_rest_is_returned():
    x = ops.Parameter(irc.f32, [2])
    function = irc.Function([ops.Exp(Negated(x, 3))], [x])
    refused = legalize(function, lambda node: not isinstance(node, Negated | ops.Exp))
    assert kinds(function) == [ops.Negative] * 3 + [ops.Exp]
    assert [type(node) for node in refused] == [ops.Exp]
    assert irc.compile(function, "interpreter")([np.float32([0, 1])])[0] == pytest.approx([1, np.exp(-1)])


def test_an_old_version_becomes_the_newest():
    x = ops.Parameter(irc.f32, "[n]")
    function = irc.Function([ops.v0.ShapeOf(x)], [x])
    assert legalize(function, lambda node: not isinstance(node, ops.v0.ShapeOf)) == []
    assert kinds(function) == [ops.ShapeOf]


def test_a_decomposition_without_end_is_an_error():
    x = ops.Parameter(irc.f32, [2])
    function = irc.Function([Negated(x, -1)], [x])
    with pytest.raises(irc.IrcError, match="never ends"):
        legalize(function, lambda node: not isinstance(node, Negated))
