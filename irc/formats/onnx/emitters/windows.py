"""Convolutions and pools."""

from typing import Any

import numpy as np

from irc import ops
from irc.core import element_type as et
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.core.symint import INT64_MAX, Dimension
from irc.formats.onnx.emitters.common import rank_of, reshaped
from irc.formats.onnx.writer.builder import Builder, Emitted, Operand, emitter
from irc.formats.onnx.writer.draft import Slot
from irc.ops import padding
from irc.ops.indexing.spelling import size_of
from irc.ops.nn.convolution import BackwardConvolution, Filtering, ForwardConvolution
from irc.ops.nn.pooling import Pooling
from irc.ops.nn.sliding import Sliding
from irc.reference.windows import Sweep


def _sweeps(node: Sliding) -> list[Sweep]:
    sweeps = node.sweeps()
    if sweeps is None:
        raise UnsupportedError("the number of spatial axes must be known")
    return sweeps


def _window(node: Sliding) -> dict[str, Any]:
    """The attributes that all sliding windows have."""
    sweeps, pads = _sweeps(node), node.explicit_pads()
    dilations = [sweep.dilation for sweep in sweeps]
    # Where a window may be shorter than its stride, runtimes differ on what SAME means.
    if node.attributes["auto_pad"].startswith("same") and all(s.dilation == s.stride == 1 for s in sweeps):
        pads = None
    return {
        "kernel_shape": [int(s.taps) for s in sweeps] if all(s.taps.is_static for s in sweeps) else None,
        "strides": [sweep.stride for sweep in sweeps],
        "dilations": dilations if max(dilations) > 1 else None,
        "pads": pads and [max(amount, 0) for amount in (*pads[0], *pads[1])],
        "auto_pad": None if pads else node.attributes["auto_pad"].upper(),
    }


def _needs_computed_pads(g: Builder, node: Sliding) -> bool:
    """Is it SAME for a dynamic size, in a way that runtimes refuse or get wrong?"""
    if g.opset < 11 or node.explicit_pads() is not None:
        return False
    skips = g.target.is_foreign and any(sweep.extent.min < sweep.stride for sweep in _sweeps(node))
    return skips or any(sweep.dilation > 1 for sweep in _sweeps(node))


def _needs_pad_in_front(g: Builder, node: Pooling) -> bool:
    """Runtimes also refuse a pool whose pads are as many as its taps, which dilations make common."""
    pads = node.explicit_pads()
    if pads is None or not g.target.is_foreign or min(pads[0] + pads[1]) < 0:
        return _needs_computed_pads(g, node)
    is_wide = any(max(before, after) >= taps for before, after, taps in zip(*pads, node.kernel, strict=True))
    return is_wide and _counts_as(node, "floor")


def _filters(node: ForwardConvolution | BackwardConvolution) -> tuple[Output, int | None]:
    """The filters without an axis of groups, and the number of groups."""
    filters, shape = node.filters, node.filters.partial_shape
    if not node.output().element_type.is_float:
        raise UnsupportedError(f"ONNX has no convolution of {node.output().element_type}")
    if not node.is_grouped:
        return filters, None
    if not shape[0].is_static:
        raise UnsupportedError("the number of groups must be static")
    if shape.is_static:
        groups, each, *rest = shape.to_shape()
        return reshaped(filters, [groups * each, *rest]), groups
    target = ops.Concat([[-1], ops.Slice(ops.ShapeOf(filters), [2], [INT64_MAX], [1])], axis=0)
    return ops.Reshape(filters, target).output(), int(shape[0])


def _forward(g: Builder, node: ForwardConvolution, bias: Operand | None) -> Slot:
    if _needs_computed_pads(g, node):
        node = padding.after_pad(node, node.data)
    (filters, groups), pads, data = _filters(node), node.explicit_pads(), node.data
    if pads and min(pads[0] + pads[1]) < 0:
        begin, end = ([0, 0, *(min(amount, 0) for amount in side)] for side in pads)
        data = ops.Pad(data, begin, end).output()
    return g.op("Conv", data, filters, bias, group=groups, **_window(node))


def _backward(g: Builder, node: BackwardConvolution, bias: Operand | None) -> Slot | None:
    """None if there is a bias, and the result must be padded after it would be added."""
    (filters, groups), pads, sweeps = _filters(node), node.explicit_pads(), _sweeps(node)
    if pads is None:
        raise UnsupportedError("with output_shape, the pads must not vary with a size")
    before, after = np.array(pads[0]), np.subtract(pads[1], node.output_padding or 0)
    added = np.clip(-after, 0, [sweep.stride - 1 for sweep in sweeps])
    rest = np.maximum([0, 0, *-before, 0, 0, *(-after - added)], 0)
    if rest.any() and bias is not None:
        return None
    cropped = {"pads": np.maximum([*before, *after], 0).tolist(), "auto_pad": None}
    grown = {"output_padding": added.tolist() if added.any() else None}
    made = g.op("ConvTranspose", node.data, filters, bias, group=groups, **_window(node) | cropped | grown)
    return g.op("Pad", made, pads=rest) if rest.any() else made


@emitter(ops.Convolution, ops.GroupConvolution, ops.ConvolutionBackpropData, ops.GroupConvolutionBackpropData)
def convolution(g: Builder, node: Filtering, bias: Operand | None = None) -> Slot | None:
    if isinstance(node, ForwardConvolution):
        return _forward(g, node, bias)
    return _backward(g, node, bias) if isinstance(node, BackwardConvolution) else None


@emitter(ops.Add)
def convolution_with_bias(g: Builder, node: ops.Add) -> Emitted:
    for value, addend in ((node.a, node.b), (node.b, node.a)):
        above = value.node
        if isinstance(above, ForwardConvolution | BackwardConvolution) and len(value.uses) <= 1:
            bias = _by_channel(g, addend, value)
            if bias is not None and (made := convolution(g, above, bias)):
                return g.named_after(above, made)
    return None


def _by_channel(g: Builder, addend: Output, image: Output) -> Operand | None:
    """`addend` as a vector, if it holds one value for each channel of `image` or for all."""
    if addend.rank is None or image.rank is None or addend.rank > image.rank:
        return None
    batch, count, *space = addend.partial_shape.padded(image.rank)
    channels = image.partial_shape[1]
    if any(size != 1 for size in (batch, *space)):
        return None
    if channels.is_static and count == 1 and addend.constant is not None:
        return np.full(int(channels), addend.constant.reshape(()))
    if channels.is_static and count == channels:
        return reshaped(addend, [int(channels)])
    if isinstance(addend.node, ops.Unsqueeze) and addend.node.data.rank == 1 and count.same_as(channels):
        return addend.node.data
    return None


@emitter(ops.DeformableConvolution)
def deformable_convolution(g: Builder, node: ops.DeformableConvolution) -> Emitted:
    if not node.bilinear_interpolation_pad or node.explicit_pads() is None:
        raise UnsupportedError("DeformConv needs bilinear_interpolation_pad, and static pads")
    groups = {"group": node.group, "offset_group": node.deformable_group}
    return g.op(
        "DeformConv", node.data, node.filters, node.offsets, None, node.mask, **groups, **_window(node)
    )


def _pool_window(g: Builder, node: Pooling, dilations_since: int) -> dict[str, Any]:
    """ONNX's `ceil_mode` is "ceil_torch", though its shape inference knows that only from opset 22."""
    window, rounding = _window(node), node.rounding_type
    if window["dilations"]:
        g.require(dilations_since, "dilations in this pool")
    if rounding == "floor" or _counts_as(node, "floor"):
        return window
    counts_pads = not node.attributes.get("exclude_pad", True)
    is_torch = rounding == "ceil_torch" or (not counts_pads and _counts_as(node, "ceil_torch"))
    is_padded = rounding == "ceil" or not counts_pads  # Whether the overhang counts as the pads do.
    pads = _pads_with_overhang(node) if is_padded else None
    if is_torch and g.opset >= 10 and (not pads or g.opset >= 22 or _counts_as(node, "ceil")):
        return window | {"ceil_mode": 1}
    if pads is None:
        raise UnsupportedError(f'neither pads nor ceil_mode give the rounding_type "{rounding}" here')
    return window | {"pads": pads, "auto_pad": None}


def _placements(node: Pooling) -> list[tuple[Sweep, Dimension]]:
    sweeps = _sweeps(node)
    return list(zip(sweeps, node.ranked(node.data, len(sweeps) + 2)[2:], strict=True))


def _counts_as(node: Pooling, rounding: str) -> bool:
    """Would that rounding give as many windows?"""
    return all(
        s.placed(size, node.auto_pad, rounding).count.same_as(s.count) for s, size in _placements(node)
    )


def _pads_with_overhang(node: Pooling) -> list[int] | None:
    """Pads that reach the end of the last window, if they are static and, as runtimes ask, less than it."""
    before, after = [], []
    for sweep, size in _placements(node):
        end = (sweep.count - 1) * sweep.stride + sweep.extent - size - sweep.before
        if not end.is_static or end.max >= sweep.taps.min:
            return None
        before.append(int(sweep.before))
        after.append(max(int(end), 0))
    return before + after


@emitter(ops.AvgPool)
def average_pool(g: Builder, node: ops.AvgPool) -> Emitted:
    if _needs_pad_in_front(g, node):
        return padding.average_pool_after_pad(node)
    counted = None if node.exclude_pad else 1
    return g.op("AveragePool", node.data, count_include_pad=counted, **_pool_window(g, node, 19))


@emitter(ops.MaxPool)
def max_pool(g: Builder, node: ops.MaxPool) -> Emitted:
    if _needs_pad_in_front(g, node) and not node.output(1).uses:
        return padding.max_pool_after_pad(node)
    window = _pool_window(g, node, 10)
    if g.opset < 8:
        return g.op("MaxPool", node.data, **window), *g.refusal("MaxPool gives indices only from opset 8")
    greatest, indices = g.multiple("MaxPool", 2, node.data, required=1, **window)
    if node.axis and g.opset < 10:
        return greatest, *g.refusal("indices within an axis need Mod, from opset 10")
    if node.axis:
        sizes = ops.Slice(ops.ShapeOf(node.data), [node.axis % rank_of(node.data)], [INT64_MAX], [1])
        indices = g.op("Mod", indices, ops.ReduceProd(sizes, [0]))
    return greatest, indices if node.index_element_type is et.i64 else g.cast(indices, et.i32)


@emitter(ops.AdaptiveAvgPool)
def uneven_bins(g: Builder, node: ops.AdaptiveAvgPool) -> Emitted:
    """A mean over a box is a mean of means, so each axis is pooled on its own, bin by bin."""
    if (pooled := node.decompose()) is not None:
        return g.slot(pooled)
    value = node.data
    for axis, count in enumerate(g.fixed(node.output_shape, "output_shape").tolist(), 2):
        size = size_of(value, axis)
        edges = [(size * n // count, (size * (n + 1) + count - 1) // count) for n in range(count)]
        bins = [ops.Slice(value, start, stop, [1], [axis]) for start, stop in edges]
        value = ops.Concat([ops.ReduceMean(part, [axis], keep_dims=True) for part in bins], axis).output()
    return value
