"""Reductions."""

from irc import ops
from irc.core import element_type as et
from irc.core.output import Output
from irc.formats.onnx.emitters.common import axis_of, computed, working_type
from irc.formats.onnx.versions import INPUT_SINCE
from irc.formats.onnx.writer.builder import Builder, Emitted, Operand, emitter
from irc.ops.nn.sliding import Sliding
from irc.ops.tensor.reduction import Reduction

_LOGICAL: dict[type[Reduction], str] = {ops.ReduceLogicalAnd: "ReduceMin", ops.ReduceLogicalOr: "ReduceMax"}
_NORMS = (ops.ReduceL1, ops.ReduceL2)
_LOOK_BACK = 32


@emitter(ops.ReduceSum, ops.ReduceProd, ops.ReduceMean, ops.ReduceMax, ops.ReduceMin, *_NORMS, *_LOGICAL)
def reduce(g: Builder, node: Reduction) -> Emitted:
    op_type, known = _LOGICAL.get(type(node), node.type_info.name), node.axes.ints()
    if known == []:
        return abs(node.data) if isinstance(node, _NORMS) else node.data
    axes: Operand = g.int_list(node.axes)
    if known is not None:
        is_repeated = len(node.reduced_axes or known) < len(known)
        axes = (is_repeated and node.reduced_axes) or [axis_of(g, a, node.data) for a in dict.fromkeys(known)]
    may_be_none = node.axes.partial_shape.size.min == 0 and g.opset >= INPUT_SINCE[op_type]["axes"]
    attributes = {"axes": axes, "keepdims": node.keep_dims, "noop_with_empty_axes": may_be_none or None}
    if type(node) in _LOGICAL and (g.opset < 20 or g.target.is_foreign):
        # Of no elements, the least is positive and the greatest negative.
        extreme = g.op(op_type, g.cast(node.data, et.f32), **attributes)
        return g.op("Greater", extreme, ops.Constant(0, et.f32))
    return computed(g, op_type, [node.data], node.output(), **attributes)


@emitter(ops.ReduceMax, ops.ReduceMin)
def extreme_of_nothing(g: Builder, node: Reduction) -> Emitted:
    """Of no elements the result is an end of the type's range, and a wider type has other ends."""
    x, kind = node.data, node.data.element_type
    if not kind.is_integer or x.partial_shape.size.min > 0:
        return None
    wide = working_type(g, node.type_info.name, x)
    if wide is kind:
        return None
    found = ops.Convert(node.clone_with_new_inputs([ops.Convert(x, wide), node.axes]), kind)
    end = ops.Constant(kind.range[isinstance(node, ops.ReduceMin)], kind)
    # Where another axis is the empty one, so is the result.
    return ops.Select(ops.Equal(ops.ReduceProd(ops.ShapeOf(x), [0]), 0), end, found)


@emitter(ops.ReduceProd)
def size(g: Builder, node: ops.ReduceProd) -> Emitted:
    shape = node.data.node
    if isinstance(shape, ops.ShapeOf) and shape.output_type is et.i64 and node.output().rank == 0:
        return g.op("Size", shape.data)
    return None


@emitter(ops.ReduceMean, ops.ReduceMax)
def global_pool(g: Builder, node: Reduction) -> Emitted:
    """Runtimes keep their blocked layouts across a pool. It takes no empty image, though."""
    shape, is_mean = node.data.partial_shape, isinstance(node, ops.ReduceMean)
    if (shape.rank or 0) < 4 or not node.keep_dims or node.reduced_axes != list(range(2, len(shape))):
        return None
    needed = shape[1:2] if is_mean and _comes_from_window(node.data) else shape[1:]
    if node.data.element_type not in (et.f16, et.f32) or any(size.min == 0 for size in needed):
        return None
    return g.op("GlobalAveragePool" if is_mean else "GlobalMaxPool", node.data)


def _comes_from_window(image: Output) -> bool:
    """Did a convolution or a pool give the image its sizes? Runtimes let neither make an empty one."""
    sizes = image.partial_shape[2:]
    for _ in range(_LOOK_BACK):
        if isinstance(image.node, Sliding):
            return True
        alike = [v for v in image.node.inputs if v.rank == image.rank and v.partial_shape[2:] == sizes]
        if not alike:
            break
        image = alike[0]
    return False
