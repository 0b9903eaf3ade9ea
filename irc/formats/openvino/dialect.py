"""Where an op of irc and the same op of OpenVINO differ, in meaning or in what they accept."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irc import ops
from irc.core.body import inlined
from irc.core.element_type import i64
from irc.core.errors import UnsupportedError
from irc.core.fields import is_internal
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.formats.openvino import nf4
from irc.formats.openvino.constants import is_packed_constant
from irc.formats.openvino.layers import is_users
from irc.ops import padding

Rewritten = Node | Sequence[Output] | None

_OWN_MODES = {
    "coordinate_transformation_mode": ("half_pixel_symmetric", "tf_crop_and_resize"),
    "mode": ("corner_max",),
}
_OWN_INPUTS = {"Interpolate": "roi", "LSTMSequence": "p"}
_ACTIVATIONS = {"LST": 3, "GRU": 2, "RNN": 1}
"""How many a recurrent layer has in OpenVINO, where both directions share them."""


def as_openvino_means(kind: type[Node], inputs: list[Any], attributes: dict[str, Any], name: str) -> Node:
    """The node for a layer."""
    if kind is ops.Squeeze and not attributes.get("allow_axis_skip"):  # It still skips what cannot be 1.
        axes, shape = inputs[1].ints() if len(inputs) > 1 else None, inputs[0].partial_shape
        if axes and not all(shape[axis].compatible(1) for axis in axes):
            kind, attributes = ops.v0.Squeeze, {}
    if kind is ops.Convert and inputs and nf4.holds_codes(inputs[0]):
        return nf4.looked_up(inputs[0], ops.Convert(*inputs, **attributes).destination_type, name)
    node = kind(*inputs, **attributes, name=name)
    return _cropping_last(node) if node.type_info.name == "Pad" else node


def _cropping_last(node: Any) -> Any:
    """OpenVINO takes what it adds from the whole of the data, and irc from what cropping leaves."""
    amounts = front, back = node.pads_begin, node.pads_end
    crops = any(pads.bounds().min < 0 for pads in amounts)
    if node.pad_mode == "constant" or not crops or all(pads.bounds().max <= 0 for pads in amounts):
        return node
    grown = ops.Pad(node.data, ops.Maximum(front, 0), ops.Maximum(back, 0), pad_mode=node.pad_mode)
    return ops.Pad(grown, ops.Minimum(front, 0), ops.Minimum(back, 0), name=node.name)


def has_layer(node: Node) -> bool:
    return not is_users(type(node)) and lack(node) is None


def for_openvino(node: Node) -> Sequence[Output] | None:
    """For a node that has a layer: equal values that are nearer to OpenVINO; None if it can be written."""
    rewrite = _REWRITES.get(node.type_info.name)
    return _outputs(_with_strict_ranks(node)) or (_outputs(rewrite(node)) if rewrite else None)


def lack(node: Node) -> str | None:
    """What the node uses of irc's additions to OpenVINO's ops."""
    name = node.type_info.name
    if isinstance(node, ops.Opaque | ops.Parameter | ops.Result) or is_users(type(node)):
        return None
    if is_packed_constant(node):
        return None
    if not node.in_opsets or name == "TensorIterator":
        return "this op"
    for key, field in node.attribute_fields.items():
        value = getattr(node, key)
        if is_internal(field) and key != "is_foldable" and value != field.default:
            return f"the attribute {key}"
        if value in _OWN_MODES.get(key, ()):
            return f'the {key} "{value}"'
    if name in _OWN_INPUTS and getattr(node, _OWN_INPUTS[name], None) is not None:
        return f"the input {_OWN_INPUTS[name]}"
    if (name == "GridSample" and node.outputs[0].rank not in (None, 4)) or (
        name == "Col2Im" and len(node.attributes["strides"]) != 2
    ):
        return "this op for other than two spatial axes"
    activations = getattr(node, "activations", ())
    if not set(activations) <= {"sigmoid", "tanh", "relu"} or len(activations) > _ACTIVATIONS.get(
        name[:3], 0
    ):
        return f"the activations {', '.join(activations)}"
    return None


def _outputs(found: Any) -> Sequence[Output] | None:
    if found is None or isinstance(found, Node):
        return None if found is None else found.outputs
    return [item.output() for item in (found if isinstance(found, list | tuple) else [found])]


def _with_strict_ranks(node: Node) -> Rewritten:
    """irc takes one element of any rank for a scalar, and a scalar for a list of one. OpenVINO does not."""

    def strict(source: Output, name: str) -> Output:
        if source.rank and name in node.scalar_inputs:
            return _reshaped(source, ())
        return _reshaped(source, (1,)) if source.rank == 0 and name in node.vector_inputs else source

    inputs = [strict(source, port.name) for source, port in zip(node.inputs, node.input_ports(), strict=True)]
    return None if inputs == node.inputs else node.clone_with_new_inputs(inputs)


def _reshaped(source: Output, shape: tuple[int, ...]) -> Output:
    known = source.constant
    return (
        ops.Reshape(source, list(shape)) if known is None else ops.Constant(known.reshape(shape))
    ).output()


def _pad(node: Any) -> Rewritten:
    """OpenVINO cannot wrap, nor mirror more than once; and it crops last, where irc crops first."""
    data, mode = node.data, node.pad_mode
    before, after = node.integers(node.pads_begin), node.integers(node.pads_end)
    if mode == "constant" or before is None or after is None:
        if mode == "wrap":
            raise UnsupportedError('the mode "wrap" needs a known rank')
        return None
    amounts = [*before, *after]
    front, back = (ops.Convert(pads, i64) for pads in (node.pads_begin, node.pads_end))
    crops = any(amount.max < 0 for amount in amounts) and any(amount.max > 0 for amount in amounts)
    sizes = [*node.ranked(data, len(before))] * 2
    repeats = any(pad.min > size.max - (mode == "reflect") for pad, size in zip(amounts, sizes, strict=True))
    if not (crops or mode == "wrap" or (repeats and mode != "edge")):
        return None
    if any(amount.min < 0 for amount in amounts):
        data = ops.Pad(data, ops.Minimum(front, 0), ops.Minimum(back, 0)).output()
    for axis in range(len(before)):
        if max(before[axis].max, after[axis].max) > 0:
            size = ops.Gather(ops.ShapeOf(data), axis, 0).output()
            low, high = (ops.Maximum(ops.Gather(pads, axis, 0), 0) for pads in (front, back))
            positions = ops.Range(-low, size + high, 1, i64).output()
            data = ops.Gather(data, _source_positions(positions, size, mode), axis).output()
    return [data]


def _source_positions(positions: Output, size: Output, mode: str) -> Value:
    if mode == "edge":
        return ops.Minimum(ops.Maximum(positions, 0), size - 1)
    if mode == "wrap":
        return positions % size
    period = ops.Maximum(2 * size - 2 * (mode == "reflect"), 1)
    return ops.Minimum(positions % period, period - positions % period - int(mode == "symmetric"))


def _broadcast(node: Any) -> Rewritten:
    if type(node) is ops.Broadcast and node.mode != "explicit" and node.axes_mapping is not None:
        return ops.Broadcast(node.data, node.target_shape, mode=node.mode)
    return None


def _gather(node: Any) -> Rewritten:
    """Only version 8 counts negative indices from the end."""
    return None if node.indices.bounds().min >= 0 else node.upgrade()


def _gather_elements(node: Any) -> Rewritten:
    """Off the axis, OpenVINO does not let `indices` be smaller than `data`, and it would remove a Slice."""
    data, shape = node.data, node.indices.partial_shape
    for axis in range(data.rank if data.rank and shape.rank else 0):
        if axis != node.axis % data.rank and not shape[axis].same_as(data.partial_shape[axis]):
            size = ops.Gather(ops.ShapeOf(node.indices), axis, 0)
            data = ops.Gather(data, ops.Range(0, size, 1, i64), axis).output()
            if not shape[axis].same_as(data.partial_shape[axis]):
                raise UnsupportedError(f"along axis {axis}, data and indices may differ in size")
    return None if data is node.data else ops.GatherElements(data, node.indices, axis=node.axis)


def _identity(node: Any) -> Rewritten:
    """Only opset 16 has it, and every opset a Convert that changes nothing."""
    kind = node.data.element_type
    return ops.Convert(node.data, kind) if kind.is_float or kind.is_integral else None


def _if(node: Any) -> Rewritten:
    """OpenVINO refuses a branch that is not valid, even if it is never taken."""
    return inlined(node.viable_bodies()[0], node.values) if any(node.failures) else None


def _loop(node: Any) -> Rewritten:
    if node.failure:
        raise UnsupportedError(f"its body is not valid for these shapes: {node.failure}")
    return None


def _lstm_cell(node: Any) -> Rewritten:
    """OpenVINO's CPU plugin runs version 0 without regard to `weights_format`."""
    return _outputs(node.upgrade())


def _average_pool(node: Any) -> Rewritten:
    """With "ceil_torch", OpenVINO's CPU plugin also counts the taps that overhang the pads."""
    if node.exclude_pad or node.rounding_type != "ceil_torch" or node.auto_pad != "explicit":
        return None
    before, strides, axes = list(node.pads_begin), list(node.strides), list(range(2, 2 + len(node.kernel)))
    padded = ops.Pad(node.data, [0, 0, *before], [0, 0, *node.pads_end])
    none = (0,) * len(axes)
    pooled = node.clone_with_new_inputs([padded], exclude_pad=True, pads_begin=none, pads_end=none)
    started = (ops.Gather(ops.ShapeOf(node.data), axes, 0) + before + strides - 1) // strides
    return ops.Slice(pooled, list(none), started, [1] * len(axes), axes)  # No window starts in the end pads.


def _max_pool(node: Any) -> Rewritten:
    """For a dynamic size, OpenVINO's CPU plugin misplaces the pads of "same_lower"."""
    sweeps = node.sweeps() if node.auto_pad == "same_lower" else None
    if sweeps is None or node.data.partial_shape.is_static:
        return None
    if (pads := node.explicit_pads()) is not None:
        explicit = {"auto_pad": "explicit", "pads_begin": pads[0], "pads_end": pads[1]}
        return _outputs(node.clone_with_new_inputs(node.inputs, **explicit, rounding_type="floor"))
    return None if any(indices.uses for indices in node.outputs[1:]) else padding.max_pool_after_pad(node)


def _local_response(node: Any) -> Rewritten:
    """OpenVINO's CPU plugin drops the fraction of the bias, and has no window of an even size."""
    return _outputs(node.decompose()) if node.bias % 1 or node.size % 2 == 0 else None


def _cumulative_sum(node: Any) -> Rewritten:
    return ops.CumSum(node.data, 0, **node.attributes) if node.axis is None else None


def _einsum(node: Any) -> Rewritten:
    equation = node.equation.replace(" ", "")
    return None if equation == node.equation else ops.Einsum(node.values, equation=equation)


def _strided_slice(node: Any) -> Rewritten:
    """OpenVINO wants masks of one length, and its CPU plugin lets `begin_mask` move a shrunk axis."""
    length = max(map(len, node.attributes.values()))
    masks = {key: (*mask, *[0] * (length - len(mask))) for key, mask in node.attributes.items()}
    pairs = zip(masks["begin_mask"], masks["shrink_axis_mask"], strict=True)
    masks["begin_mask"] = tuple(0 if shrinks else bit for bit, shrinks in pairs)
    return None if masks == node.attributes else node.clone_with_new_inputs(node.inputs, **masks)


def _read_value(node: Any) -> Rewritten:
    """Left out, a variable's type is unknown to OpenVINO, and to irc that of the initial value."""
    kind, shape = node.output().element_type, node.output().partial_shape
    if type(node) is ops.ReadValue and (node.variable_shape is None or node.variable_type is not kind):
        return node.clone_with_new_inputs(node.inputs, variable_type=kind, variable_shape=shape)
    return None


def _attention(node: Any) -> Rewritten:
    """A layer cannot leave out an input before one that it has."""
    if node.attention_mask is None and node.scale is not None:
        nothing = np.zeros((), node.query.element_type.dtype)
        return ops.ScaledDotProductAttention(
            node.query, node.key, node.value, nothing, node.scale, **node.attributes
        )
    return None


_REWRITES: dict[str, Callable[[Any], Rewritten]] = {
    "AvgPool": _average_pool,
    "Broadcast": _broadcast,
    "CumSum": _cumulative_sum,
    "Einsum": _einsum,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Identity": _identity,
    "If": _if,
    "LRN": _local_response,
    "LSTMCell": _lstm_cell,
    "Loop": _loop,
    "MaxPool": _max_pool,
    "Pad": _pad,
    "ReadValue": _read_value,
    "ScaledDotProductAttention": _attention,
    "StridedSlice": _strided_slice,
}
