"""What op classes say of themselves, and that passes and the summary take their word."""

import pytest

import irc
from irc import ops, passes
from irc.core.registry import registered_ops
from irc.debug.summary import summary


def given(*shape):
    return ops.Parameter(irc.f32, shape)


@irc.op("GramMatrix")
class Gram(irc.Composite):
    data: irc.In

    def decompose(self):
        return ops.MatMul(self.data, self.data, transpose_a=True)


@irc.op("GramMatrixInItsOwnType")
class WideGram(Gram):
    keeps_types = True

    def count_flops(self):
        return self.data.partial_shape.size


def test_the_inputs_that_an_op_names_exist():
    for kind in registered_ops():
        assert {*kind.moves, *kind.scalar_inputs, *kind.vector_inputs} <= {*kind.input_fields}, kind


@pytest.mark.parametrize(
    ("build", "multiply_adds"),
    [
        (lambda: ops.MatMul(given(7, 5, 2), given(5, 3), transpose_a=True), 7 * 2 * 3 * 5),
        (lambda: ops.Convolution(given(2, 3, 6), given(5, 3, 2)), (2 * 5 * 5) * (3 * 2)),
        (lambda: ops.GroupConvolution(given(1, 6, 4), given(2, 5, 3, 1)), (10 * 4) * 3),
        (lambda: ops.ConvolutionBackpropData(given(2, 3, 6), given(3, 5, 2)), (2 * 3 * 6) * (5 * 2)),
        (
            lambda: ops.RNNCell(given(2, 3), given(2, 5), given(5, 3), given(5, 5), given(5), 5),
            2 * 5 * (3 + 5),
        ),
        (
            lambda: ops.RNNSequence(
                given(1, 4, 3), given(1, 1, 5), [4], given(1, 5, 3), given(1, 5, 5), given(1, 5), 5
            ),
            4 * 5 * (3 + 5),
        ),
        (lambda: ops.Einsum([given(2, 3), given(3, 5)], "ij,jk->ik"), 2 * 3 * 5),
        (lambda: Gram(given(4, 3)), 3 * 3 * 4),
        (lambda: WideGram(given(4, 3)), 6),
        (lambda: ops.Relu(given(4)), 0),
    ],
)
def test_the_summary_counts_what_each_op_says(build, multiply_adds):
    node = build()
    parameters = [source.node for source in node.inputs if isinstance(source.node, ops.Parameter)]
    assert f"FLOPs        {2 * multiply_adds}\n" in summary(irc.Function(node.outputs, parameters))


@pytest.mark.parametrize(("kind", "computed_in"), [(Gram, irc.f16), (WideGram, irc.f32)])
def test_a_users_op_may_keep_its_types(kind, computed_in):
    x = given(4, 3)
    function = irc.Function([kind(x)], [x])
    passes.Manager(["convert-precision"]).run(function)
    [node] = [node for node in function.ordered_ops() if isinstance(node, kind)]
    assert node.data.element_type is computed_in
