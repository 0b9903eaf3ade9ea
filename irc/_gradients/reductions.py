"""Rules for ops that combine or order the elements along axes."""

from irc import ops
from irc._gradients.registry import Gradients, filled, rule
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.ops.idioms import (
    Made,
    cast,
    count_along,
    ints,
    sizes,
    wide,
)
from irc.ops.tensor.reduction import Reduction


def _axes(node: Reduction) -> list[int]:
    if node.reduced_axes is None:
        raise UnsupportedError("its axes are not known")
    return node.reduced_axes


def _kept(node: Reduction, value: Made) -> Made:
    """A tensor like the result, with the reduced axes back as ones."""
    return value if node.keep_dims or not _axes(node) else ops.Unsqueeze(value, ints(_axes(node)))


def _total(node: Reduction, value: Made) -> Made:
    return ops.ReduceSum(value, node.axes, keep_dims=True)


@rule(ops.ReduceSum)
def total(node: Reduction, g: Made) -> Gradients:
    return [ops.Broadcast(_kept(node, g), sizes(node.data))]


@rule(ops.ReduceMean)
def mean(node: Reduction, g: Output) -> Gradients:
    count = count_along(node.data, _axes(node))
    return total(node, cast(wide(g) / cast(count, wide(g).element_type), g.element_type))


@rule(ops.ReduceMax, ops.ReduceMin)
def extreme(node: Reduction, g: Output) -> Gradients:
    """Equal elements share it."""
    hits = cast(ops.Equal(node.data, _kept(node, node)), g.element_type)
    return [hits * (_kept(node, g) / _total(node, hits))]


@rule(ops.ReduceProd)
def multiplied(node: Reduction, g: Output) -> Gradients:
    """The product of the others, without a division by 0."""
    is_zero = ops.Equal(node.data, 0)
    factors, zeros = ops.Select(is_zero, 1, node.data), cast(is_zero, g.element_type)
    others = ops.ReduceProd(factors, node.axes, keep_dims=True) / factors
    return [ops.Select(_total(node, zeros) > zeros, 0, _kept(node, g) * others)]


@rule(ops.ReduceL1)
def l1_norm(node: Reduction, g: Output) -> Gradients:
    return [_kept(node, g) * ops.Sign(node.data)]


@rule(ops.ReduceL2)
def l2_norm(node: Reduction, g: Output) -> Gradients:
    return [_kept(node, ops.Select(ops.Equal(node, 0), 0, g / node)) * node.data]


@rule(ops.CumSum)
def running_sum(node: ops.CumSum, g: Output) -> Gradients:
    return [ops.CumSum(g, node.axis, node.exclusive, not node.reverse)]


@rule(ops.Softmax)
def softmax(node: ops.Softmax, g: Output) -> Gradients:
    """Nothing flows back from weights that were not used, even where a fully masked row has made them NaN."""
    is_unused = ops.Equal(ops.ReduceMax(abs(g), [node.axis], keep_dims=True), 0)
    return [ops.Select(is_unused, 0, node * (g - ops.ReduceSum(g * node, [node.axis], keep_dims=True)))]


@rule(ops.LogSoftmax)
def log_softmax(node: ops.LogSoftmax, g: Output) -> Gradients:
    return [g - ops.Exp(node) * ops.ReduceSum(g, [node.axis], keep_dims=True)]


@rule(ops.TopK)
def top_k(node: ops.TopK, g: Output, _: None) -> Gradients:
    return [ops.ScatterElementsUpdate(filled(node.data, 0), node.outputs[1], g, node.axis)]
