"""Folds what comes before a convolution or a matrix product into it."""

import numpy as np

from irc import ops
from irc.core.element_type import Array
from irc.core.node import Node
from irc.core.output import Output
from irc.passes import rounding
from irc.passes.algebra.affine import STEPS, as_step, stepped
from irc.passes.algebra.linear import MAX_READERS, Linear, as_linear, bias_after
from irc.passes.algebra.operands import along, editable, narrowed, rebuilt, rewired, scaled, stored
from irc.passes.exactness import PRODUCTS, is_noisy, peak
from irc.rewrite import Decline, Replacement, const, match, rule

_MAX_MERGED_WEIGHTS = 1 << 20
_RECTIFIERS = (ops.Relu, ops.PRelu, ops.Gelu, ops.Swish, ops.HSwish, ops.Mish)


def _readers(node: Node) -> list[Linear]:
    """The users of a scale or a shift, if all are products with weights that may change."""
    uses = node.outputs[0].uses if len(node.outputs[0].uses) <= MAX_READERS else {}
    readers = [linear for use in uses if use.index == 0 and (linear := as_linear(use.node))]
    return readers if len(readers) == len(uses) else []


def _takes_a_shift(linear: Linear) -> bool:
    """Is a shift of the input a bias, which costs a convolution nothing and a MatMul no second Add?"""
    is_free = linear.channel_axis > 0 or bias_after(linear.node.output()) is not None
    return is_free and linear.reads_only_data


def _folded(linear: Linear, x: Output, scale: Array | None, shift: Array | None) -> Output | None:
    """The product of `x * scale + shift` as a product of `x`."""
    kind, weights, bias = x.element_type, linear.node.inputs[1], None
    if shift is not None:
        vector = along(shift, x, linear.channel_axis)
        if vector is None or (bias := narrowed(linear.response(vector), kind)) is None:
            return None
    if scale is not None:
        fits = rounding.has_headroom(scale, kind, both_ways=True)
        vector = along(scale, x, linear.channel_axis) if fits else None
        array = None if vector is None else scaled(linear.weights, linear.spread(vector, linear.input_axes))
        if array is None:
            return None
        weights = ops.Constant(array).output()
    product = rebuilt(linear.node, [x, weights, *linear.node.inputs[2:]]).output()
    return product if bias is None else product + bias


def _refusal(readers: list[Linear], x: Output, scale: Array | None, shift: Array | None) -> Decline | None:
    """Why the products of `x * scale + shift` must not take the scale in, or cancel the shift."""
    if shift is None and (scale is None or rounding.is_exact_scale(scale)):
        return None
    # The only exact value of a rectifier is 0, against which no shift cancels.
    source = x.node.inputs[0] if isinstance(x.node, _RECTIFIERS) else x
    for linear in readers:
        if scale is not None and (refusal := rounding.weights_refusal(linear.weights, scale)):
            return refusal
        vector = None if shift is None else along(shift, linear.node.inputs[0], linear.channel_axis)
        cancelled = 0.0 if vector is None else linear.cancelled(vector)
        result = linear.node.output()
        # Without a shift the error is a rounding of the product's own terms.
        if refusal := rounding.refusal(source if cancelled else result, result, cancelled):
            return refusal
    return None


def _all_folded(readers: list[Linear], x: Output, scale: Array | None, shift: Array | None) -> Replacement:
    edits = {}
    for linear in readers:
        if (new := _folded(linear, x, scale, shift)) is None:
            return Decline("a constant varies along another axis than the channels, or leaves the safe range")
        edits[linear.node.output()] = new
    return edits


@rule(match(PRODUCTS, match(STEPS, name="source")), changes_rounding=True)
def input_step_into_weights(source: Node) -> Replacement:
    """conv(x * s + t, w) is conv(x, w * s) + conv(t, w), where the convolution adds no zeros to x."""
    if stepped(source) is None:
        return None
    if not (readers := _readers(source)) or (step := as_step(source)) is None:
        return Decline("it has other readers than products with unshared weights, or is not finite")
    if step.shift is not None and not all(map(_takes_a_shift, readers)):
        return Decline("the shift would miss the padding, or would cost a node of its own")
    refusal = _refusal(readers, step.x, step.scale, step.shift)
    return refusal or _all_folded(readers, step.x, step.scale, step.shift)


@rule(match(PRODUCTS, match((ops.Add, ops.Subtract), name="source")), changes_rounding=True)
def input_scale_past_shift(source: Node) -> Replacement:
    """conv(x * s + t, w) is conv(x + t / s, w * s), whatever the padding."""
    if (x := stepped(source)) is None or len(x.uses) > 1 or not (readers := _readers(source)):
        return None
    first, second = as_step(x.node), as_step(source)
    if not first or not second or first.scale is None or second.shift is None:
        return None
    if first.shift is not None or second.scale is not None:
        return None
    with np.errstate(all="ignore"):
        shift = second.shift / first.scale
    if not rounding.has_headroom(shift, x.element_type):
        return Decline("the scale is too near 0")
    if refusal := _refusal(readers, first.x, first.scale, np.array(peak(second.shift))):
        return refusal
    return _all_folded(readers, first.x + np.asarray(shift, x.element_type.dtype), first.scale, None)


def _own_shift(node: Node) -> int | None:
    """The input of a node that is a constant which it adds last."""
    if isinstance(node, ops.Add):
        return next((index for index in (1, 0) if node.inputs[index].constant is not None), None)
    return 2 if len(node.inputs) > 2 else None


@rule(
    match(
        ops.Add,
        match((ops.LayerNormalization, ops.Add), name="branch"),
        match(ops.Add, match(ops.MatMul, name="product"), const("bias"), only_use=True),
    ),
    changes_rounding=True,
)
def bias_into_residual(node: Node, branch: Node, product: ops.MatMul, bias: Array) -> Replacement:
    """In x @ w + b + h, an h that ends in a shift can add b, if the products that read h take it back."""
    h, y, index = branch.output(), product.output(), _own_shift(branch)
    shift = None if index is None else editable(branch.inputs[index])
    if index is None or shift is None or h.element_type.name not in ("f32", "f64"):
        return None
    others = [use for use in h.uses if use.node is not node] if len(h.uses) <= MAX_READERS else None
    readers = [linear for user, port in others or () if port == 0 and (linear := as_linear(user))]
    biased = [r for r in readers if r.channel_axis < 0 and _takes_a_shift(r) and r.node is not product]
    if others is None or len(biased) != len(others) or node.inputs[0] is node.inputs[1]:
        return Decline("the other branch has other readers than products with biases of their own")
    if bias.shape != shift.shape or not (is_noisy(h) and is_noisy(y)):
        return Decline("the bias has another shape, or a branch may be exact")
    if not peak(bias) <= rounding.slack(h.element_type) or rounding.absorbs(bias, shift, y):
        return Decline("the bias would swallow digits of the other branch")
    if refusal := rounding.noise_refusal(node.output(), peak(bias)) or _refusal(readers, h, None, bias):
        return refusal
    shifted = rewired(branch, index, shift + bias)
    edits = _all_folded(readers, shifted, None, -bias)
    return {node.output(): y + shifted, **edits} if isinstance(edits, dict) else edits


def _is_pointwise(linear: Linear) -> bool:
    node = linear.node
    if not isinstance(node, ops.Convolution):
        return isinstance(node, ops.MatMul)
    return linear.reads_only_data and {*linear.weights.shape[2:], *node.strides} == {1}


@rule(match((ops.Convolution, ops.MatMul), "x"), changes_rounding=True)
def merge_products(node: Node, x: Output) -> Replacement:
    """A product that only mixes the channels of another is one product, if that has no more weights."""
    step = as_step(x.node) if isinstance(x.node, ops.Add) else None
    inner = step.x if step else x
    if type(inner.node) is not type(node) or len(x.uses) > 1 or len(inner.uses) > 1:
        return None
    first, second = as_linear(inner.node), as_linear(node)
    if not first or not second or not _is_pointwise(second) or x.element_type.name not in ("f32", "f64"):
        return Decline("the weights are shared or not f32 or f64, or the second product is not pointwise")
    if not is_noisy(inner):
        return Decline("the first product may be exact, as a difference of two inputs is")
    [middle], [source] = first.output_axes, second.input_axes
    mixer = np.moveaxis(second.weights, source, 1).reshape(-1, first.weights.shape[middle])
    size = first.weights.size // mixer.shape[1] * len(mixer)
    if size > min(first.weights.size + mixer.size, _MAX_MERGED_WEIGHTS):
        return Decline("the merged weights would be larger")
    with np.errstate(all="ignore"):
        weights = np.moveaxis(np.tensordot(mixer, first.weights, (1, middle)), 0, middle)
    vector = along(step.shift, inner, first.channel_axis) if step and step.shift is not None else None
    bias = None if vector is None else narrowed(second.response(vector), x.element_type)
    if not rounding.LEAST_NORMAL[x.element_type] <= peak(weights) < np.inf or (step and bias is None):
        return Decline("the weights overflow or underflow, or the bias varies along another axis")
    if refusal := rounding.refusal(inner, node.output(), 0.0 if vector is None else second.cancelled(vector)):
        return refusal
    product = rewired(inner.node, 1, np.ascontiguousarray(weights))
    return product if bias is None else product + bias


def _zero_padding(pad: ops.Pad) -> tuple[list[int], list[int]] | None:
    """How many zeros a Pad adds before and after each spatial axis, if that is all that it does."""
    before, after = pad.pads_begin.ints(), pad.pads_end.ints()
    fill = np.zeros(()) if pad.pad_value is None else stored(pad.pad_value)
    if before is None or after is None or fill is None or pad.pad_mode != "constant" or any(fill.tobytes()):
        return None
    return None if any(before[:2] + after[:2]) or min(before + after) < 0 else (before[2:], after[2:])


@rule(match((ops.Convolution, ops.GroupConvolution, ops.AvgPool), match(ops.Pad, "x", const(), name="pad")))
def pad_into_window(node: ops.Convolution | ops.AvgPool, pad: ops.Pad, x: Output) -> Replacement:
    """Zeros before a convolution, or before an average that counts its padding, are its own padding."""
    if (zeros := _zero_padding(pad)) is None:
        return Decline("the Pad does more than add zeros along the spatial axes")
    if (own := node.explicit_pads()) is None:
        return Decline("the automatic padding depends on a dynamic size")
    before, after = np.add(own, zeros).tolist()
    if not isinstance(node, ops.AvgPool):
        return rewired(node, 0, x, pads_begin=before, pads_end=after, auto_pad="explicit")
    if node.rounding_type != "floor" or (node.exclude_pad and np.any(own)):
        return Decline("the average leaves its own padding out, or rounds its size up")
    if any(max(sides) >= size for size, *sides in zip(node.kernel, before, after, strict=True)):
        return Decline("a window would hold only padding")
    if any(x.partial_shape[-1 - axis].min == 0 for axis in range(len(before))):
        return Decline("the input may be empty, which runtimes refuse to pool")
    return rewired(node, 0, x, pads_begin=before, pads_end=after, auto_pad="explicit", exclude_pad=False)


RULES = [input_step_into_weights, input_scale_past_shift, bias_into_residual, merge_products, pad_into_window]
