"""Softmax, normalizations and attention."""

from collections.abc import Sequence

import numpy as np

from irc import ops
from irc.core import element_type as et
from irc.core.errors import UnsupportedError
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.core.shape import PartialShape
from irc.formats.onnx.emitters.common import absorbable, axis_of, rank_of, single_value, transposed
from irc.formats.onnx.writer.builder import Builder, Emitted, emitter
from irc.ops.nn.layer import axes_from, converted, widened
from irc.ops.nn.normalization import OverLastAxes


@emitter(ops.Softmax, ops.LogSoftmax)
def softmax(g: Builder, node: ops.Softmax | ops.LogSoftmax) -> Emitted:
    """Before opset 13 it works on all the axes from `axis` on."""
    op_type, x = node.type_info.name, node.data
    if g.opset >= 13 or node.axis == -1 or all(size == 1 for size in x.partial_shape[node.axis :][1:]):
        return g.op(op_type, x, axis=axis_of(g, node.axis, x))
    order = list(range(rank_of(x)))
    order[node.axis], order[-1] = order[-1], order[node.axis]
    return transposed(g, g.op(op_type, transposed(g, x, order), axis=len(order) - 1), order)


@emitter(ops.BatchNormInference)
def batch_normalization(g: Builder, node: ops.BatchNormInference) -> Emitted:
    return g.op("BatchNormalization", *node.inputs, epsilon=node.epsilon)


@emitter(ops.GroupNormalization)
def group_normalization(g: Builder, node: ops.GroupNormalization) -> Emitted:
    if node.data.rank != 2 and node.num_groups in (node.data.partial_shape[1], node.scale.partial_shape[0]):
        return g.op("InstanceNormalization", *node.inputs, epsilon=node.epsilon)
    if node.data.rank == 2 and g.target.is_foreign:
        return None
    return g.op("GroupNormalization", *node.inputs, num_groups=node.num_groups, epsilon=node.epsilon)


@emitter(ops.LRN)
def local_response(g: Builder, node: ops.LRN) -> Emitted:
    if [axis % rank_of(node.data) for axis in g.fixed(node.axes, "the axes").ravel().tolist()] != [1]:
        raise UnsupportedError("LRN works across the channels only")
    if node.size % 2 == 0:
        raise UnsupportedError("runtimes take only an odd size")
    return g.op("LRN", node.data, alpha=node.alpha, beta=node.beta, bias=node.bias, size=node.size)


@emitter(ops.NormalizeL2)
def normalize_l2(g: Builder, node: ops.NormalizeL2) -> Emitted:
    if not node.axes.ints():
        return None
    total = g.op("ReduceSumSquare", widened(node.data), axes=g.int_list(node.axes))
    kind = widened(node.data).element_type
    guarded = g.op("Add" if node.eps_mode == "add" else "Max", total, np.array(node.eps, kind.dtype))
    made = g.op("Div", widened(node.data), g.op("Sqrt", guarded))
    return made if kind is node.data.element_type else g.cast(made, node.data.element_type)


# LayerNormalization and its kin.


def _spelled_out(
    x: Output, axes: Value, epsilon: float, *, centres: bool, scale: Output | None, bias: Output | None = None
) -> Output:
    """Over the last axes, the nodes that torch exports, which are the only form that onnxruntime fuses."""
    value = widened(x)
    if centres:
        value = value - ops.ReduceMean(value, axes, keep_dims=True)
    is_last = not isinstance(axes, list) or axes[-1] in (-1, (x.rank or 0) - 1)
    value = value / ops.Sqrt(
        ops.ReduceMean(value**2 if is_last else value * value, axes, keep_dims=True) + epsilon
    )
    value = converted(value, x.element_type)
    if scale is not None and (scale.constant is None or (scale.constant != 1).any()):
        value = value * scale
    return value if bias is None else value + bias


def _over_axes(node: OverLastAxes, x: Output, axes: Value, operands: Sequence[Output]) -> Output:
    centres, (scale, *bias) = isinstance(node, ops.LayerNormalization), operands
    return _spelled_out(x, axes, node.epsilon, centres=centres, scale=scale, bias=next(iter(bias), None))


def _stretched(operand: Output, sizes: PartialShape) -> Output:
    """A constant in the normalized shape, which is all that many runtimes take."""
    if operand.constant is None or not sizes.is_static or operand.partial_shape == sizes:
        return operand
    extra = max(operand.constant.ndim - len(sizes), 0)
    if any(size != 1 for size in operand.shape[:extra]):
        return operand
    array = operand.constant.reshape(operand.shape[extra:])
    return ops.Constant(np.broadcast_to(array, sizes.to_shape())).output()


def _is_native(g: Builder, node: OverLastAxes) -> bool:
    return g.opset >= (17 if isinstance(node, ops.LayerNormalization) else 23)


@emitter(ops.LayerNormalization, ops.RMSNormalization)
def over_last_axes(g: Builder, node: OverLastAxes) -> Emitted:
    x, *operands = node.inputs
    if not _is_native(g, node):
        return _over_axes(node, x, axes_from(x, node.axis), operands)
    sizes = PartialShape(None if x.rank is None else x.partial_shape[node.axis :])
    operands = [_stretched(operand, sizes) for operand in operands]
    return g.op(node.type_info.name, x, *operands, axis=node.axis, epsilon=node.epsilon)


@emitter(ops.Transpose)
def between_transposes(g: Builder, node: ops.Transpose) -> Emitted:
    """Spelled out, a normalization works along any axis, so transposes around it cancel."""
    norm, back = absorbable(node.data, OverLastAxes), node.permutation
    if norm is None or _is_native(g, norm) or any(operand.constant is None for operand in norm.inputs[1:]):
        return None
    first, forth = norm.data.node, np.argsort(back or []).tolist()
    if not (back and isinstance(first, ops.Transpose) and first.permutation == forth):
        return None
    operands: list[Node] = [
        ops.Transpose(ops.Reshape(operand, list(map(int, operand.partial_shape.padded(len(back))))), back)
        for operand in norm.inputs[1:]
    ]
    axes = sorted(forth[norm.axis :])
    return _over_axes(norm, first.data, axes, [operand.output() for operand in operands])


@emitter(ops.MVN)
def mean_variance(g: Builder, node: ops.MVN) -> Emitted:
    x, axes, shape = node.data, node.axes.ints(), node.data.partial_shape
    if not (axes and x.rank and node.normalize_variance and node.eps_mode == "inside_sqrt"):
        return None
    axes, kind = sorted(axis % x.rank for axis in axes), x.element_type.dtype
    is_last = axes == list(range(axes[0], x.rank))
    sizes = PartialShape(shape[axes[0] :])
    if is_last and g.opset >= 17 and sizes.is_static and sizes.size != 0:
        return ops.LayerNormalization(x, np.ones(sizes.to_shape(), kind), axis=-len(axes), epsilon=node.eps)
    if is_last and axes[0] == 2 and x.rank > 3 and shape[1].is_static and x.element_type is not et.f64:
        ones = np.ones(int(shape[1]), kind)
        return g.op("InstanceNormalization", x, ones, np.zeros_like(ones), epsilon=node.eps)
    return _spelled_out(x, axes, node.eps, centres=True, scale=None)


# Attention.


@emitter(ops.ScaledDotProductAttention)
def attention(g: Builder, node: ops.ScaledDotProductAttention) -> Emitted:
    """Attention gives 0, not NaN, for a query that sees no key, so a mask must be known to be finite."""
    query, key, value = (source.partial_shape for source in node.inputs[:3])
    if (
        g.opset < 23
        or node.zeroes_nan
        or any(s.rank != 4 or not PartialShape(s[:2]).same_as(query[:2]) for s in (query, key, value))
    ):
        return None
    mask, scale = node.used_mask, None if node.scale is None else single_value(node.scale, node.query)
    if node.query.element_type is et.f64 or (node.scale is not None and not (scale or 0) > 0):
        return None
    if mask is not None:
        is_finite = (
            mask.element_type.is_float and mask.constant is not None and np.isfinite(mask.constant).all()
        )
        if not (is_finite and mask.partial_shape.same_as([query[2], key[2]])):
            return None
    return g.op(
        "Attention", *node.inputs[:3], mask, scale=scale and float(scale), is_causal=node.causal or None
    )
