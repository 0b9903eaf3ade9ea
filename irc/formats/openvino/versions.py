"""The oldest version of an op that says the same, so that as many releases as possible load the file.

A step leads from one version to the one before it, or gives None where that cannot say the same.
There is none to LSTMCell-0, whose order of gates runtimes ignore, nor to ReadValue-3 and Assign-3,
which cannot declare a variable's type.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from irc import ops
from irc.core.element_type import i32, i64
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import find_op, op_versions

Step = Callable[[Any], Node | None]


def oldest(node: Node) -> Node:
    """`node`, or a detached one with all of its outputs that are used."""
    used = [output.index for output in node.outputs if output.uses]
    while (step := _STEPS.get(type(node))) and (older := step(node)) is not None:
        if max(used, default=0) >= len(older.outputs):
            break
        node = older
    return node


def _previous(node: Node, **changes: Any) -> Node:
    """The version before the node's, with those of its inputs and attributes that it has."""
    name, version = node.type_info.name, node.type_info.version
    kind = find_op(name, max(number for number in op_versions(name) if number < version))
    fields = (*kind.input_fields, *kind.attribute_fields)
    return kind(**{key: changes[key] if key in changes else getattr(node, key) for key in fields})


def _when(says_same: Callable[[Any], object]) -> Step:
    return lambda node: _previous(node) if says_same(node) else None


def _is_natural(*values: Output) -> bool:
    return all(value.bounds().min >= 0 for value in values)


def _is_dense(pool: Any) -> bool:
    return set(pool.dilations) <= {1}


def _interpolate_4(node: ops.Interpolate) -> Node | None:
    """Version 4 takes both sizes and scales, and ignores one of them."""
    shape = node.scales_or_sizes.partial_shape
    if node.mode.endswith("pillow") or not shape.is_static:
        return None
    if node.shape_calculation_mode == "sizes":
        return _previous(node, sizes=node.scales_or_sizes, scales=np.ones(shape.to_shape(), np.float32))
    return _previous(node, sizes=np.ones(shape.to_shape(), np.int64), scales=node.scales_or_sizes)


def _interpolate_0(node: Any) -> Node | None:
    axes = None if node.axes is None else node.axes.ints()
    if axes is None or min(axes, default=0) < 0 or node.antialias:
        return None
    aligns = node.coordinate_transformation_mode == "align_corners"
    mode = node.mode.removesuffix("_onnx")
    older = _previous(node, output_shape=node.sizes, axes=tuple(axes), mode=mode, align_corners=aligns)
    upgraded: Any = older.upgrade()
    return older if node.attributes.items() <= upgraded.attributes.items() else None


def _mvn_0(node: ops.MVN) -> Node | None:
    rank, axes = node.data.rank, node.axes.ints()
    if rank not in (4, 5) or axes is None or node.eps_mode != "inside_sqrt":
        return None
    axes = sorted(axis % rank for axis in axes)
    if axes not in (list(range(1, rank)), list(range(2, rank))):
        return None
    return _previous(node, across_channels=axes[0] == 1, reduction_axes=())


def _one_hot_1(node: ops.OneHot) -> Node:
    indices = node.indices
    if node.negative_indices_mode == "normalize" and not _is_natural(indices):
        depth = ops.Convert(node.depth, indices.element_type)
        indices = ops.Select(indices < 0, indices + depth, indices).output()
    return _previous(node, indices=indices)


def _softmax_1(node: ops.Softmax) -> Node | None:
    if node.axis >= 0:
        return _previous(node)
    return None if node.data.rank is None else _previous(node, axis=node.axis + node.data.rank)


def _squeezes_alike(node: ops.Squeeze) -> bool:
    """Version 0 takes a dynamic size for 1, where version 15 may skip it."""
    is_known = node.axes is None or node.axes.constant is not None
    return is_known and (not node.allow_axis_skip or node.data.partial_shape.is_static)


def _has_one_type(node: ops.Range) -> bool:
    return all(value.element_type is node.output().element_type for value in node.inputs)


_STEPS: dict[type[Node], Step] = {
    ops.v16.AvgPool: _when(_is_dense),
    ops.v14.AvgPool: _when(lambda node: node.rounding_type != "ceil_torch"),
    ops.v5.BatchNormInference: _previous,
    ops.v3.Broadcast: _when(lambda node: node.mode != "bidirectional"),
    ops.v8.DeformableConvolution: _when(
        lambda node: node.mask is None and not node.bilinear_interpolation_pad
    ),
    ops.v8.Gather: _when(lambda node: _is_natural(node.indices)),
    ops.v7.Gather: _when(lambda node: node.batch_dims == 0),
    ops.v8.GatherND: _when(lambda node: node.batch_dims < 2),
    ops.v7.Gelu: _when(lambda node: node.approximation_mode == "erf"),
    ops.v11.Interpolate: _interpolate_4,
    ops.v4.Interpolate: _interpolate_0,
    ops.v6.MVN: _mvn_0,
    ops.v14.MaxPool: _when(lambda node: node.rounding_type != "ceil_torch"),
    ops.v8.MaxPool: _when(_is_dense),
    ops.v9.NonMaxSuppression: _when(lambda node: node.soft_nms_sigma is None),
    ops.v3.NonMaxSuppression: _when(lambda node: node.output_type is i64),
    ops.v16.OneHot: _one_hot_1,
    ops.v12.Pad: _when(lambda node: _is_natural(node.pads_begin, node.pads_end)),
    ops.v9.ROIAlign: _when(lambda node: node.aligned_mode == "asymmetric"),
    ops.v4.Range: _when(_has_one_type),
    ops.v12.ScatterElementsUpdate: _when(lambda node: node.reduction == "none" and _is_natural(node.indices)),
    ops.v15.ScatterNDUpdate: _when(lambda node: node.reduction == "none"),
    ops.v3.ShapeOf: _when(lambda node: node.output_type is i64),
    ops.v8.Softmax: _softmax_1,
    ops.v15.Squeeze: _when(_squeezes_alike),
    ops.v11.TopK: _when(lambda node: not node.stable),
    ops.v3.TopK: _when(lambda node: node.k.element_type in (i32, i64)),
}
