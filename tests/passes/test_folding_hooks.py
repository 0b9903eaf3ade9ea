"""What an op can say about its own folding."""

import numpy as np
import pytest

import irc
from irc import ops, passes


class Doubling(irc.Node):
    data: irc.In

    def validate_and_infer_types(self):
        self.set_output_type(0, self.data.element_type, self.data.partial_shape)

    def compute(self, data):
        return data * 2


@irc.op("DoublingThatStays")
class Stays(Doubling):
    def constant_fold(self):
        return None


@irc.op("DoublingOfConstants")
class OfConstants(Doubling):
    def constant_fold(self):
        return super().constant_fold()


@irc.op("ZerosLikeByHook")
class ZerosLike(Doubling):
    def compute(self, data):
        return np.zeros_like(data)

    def constant_fold(self):
        return [ops.Constant(np.zeros(self.data.shape, np.float32)).output()]


def folded(value, parameters=(), **options):
    function = irc.Function([value], list(parameters))
    passes.Manager([passes.ConstantFolding(**options)]).run(function)
    return function.results[0].value


def test_an_op_folds_itself_though_its_input_is_not_constant():
    x = ops.Parameter(irc.f32, [3])
    result = folded(ZerosLike(x) + 1, [x])
    assert isinstance(result.node, ops.Constant) and result.constant.tolist() == [1, 1, 1]


@pytest.mark.parametrize(("budget", "kind"), [(3999, ZerosLike), (4000, ops.Constant)])
def test_its_fold_keeps_to_the_budget(budget, kind):
    x = ops.Parameter(irc.f32, [1000])
    assert type(folded(ZerosLike(x), [x], budget=budget).node) is kind


@pytest.mark.parametrize("size", [2, 5000])
def test_an_op_that_declines_stays(size):
    assert isinstance(folded(Stays(np.ones(size, np.float32))).node, Stays)


def test_an_op_is_asked_again_once_its_input_has_folded():
    weights = np.arange(5000, dtype=np.float32)
    result = folded(-OfConstants(OfConstants(ops.Constant(weights) + 1) + 1))
    np.testing.assert_array_equal(result.constant, -(4 * weights + 6))


def test_dequantized_weights_are_constant_but_stay_in_the_file():
    node = ops.DequantizeLinear(np.ones(100, np.int8), np.float32(2))
    assert node.can_precompute and not node.is_foldable_now()
    assert folded(node).node is node
