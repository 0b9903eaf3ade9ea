"""Recognises attention."""

from collections.abc import Sequence

from irc import ops
from irc.core.element_type import Array
from irc.core.output import Output
from irc.passes.algebra.operands import number, other_input, rebuilt
from irc.passes.algebra.transposes import last_two_swapped, transposed
from irc.passes.fusion.polynomial import FUSED_TYPES, scalar
from irc.passes.rounding import has_headroom, noise_refusal
from irc.rewrite import Decline, Replacement, const, either, match, rule


def _unscaled(value: Output) -> tuple[Output, float]:
    """`value` as an earlier value times a positive number, if it has no other use."""
    node = value.node
    if isinstance(node, ops.Multiply | ops.Divide) and len(value.uses) == 1:
        for x in node.inputs[: 1 + node.is_commutative]:
            if (factor := scalar(other_input(node, x), x)) is not None and factor > 0:
                return x, factor if node.is_commutative else 1 / factor
    return value, 1.0


def readings_of(scores: Output) -> list[tuple[Output, Output | None]]:
    """The ways to read `scores` as a scaled product and a mask."""
    node = scores.node
    if isinstance(node, ops.Add) and len(scores.uses) == 1:
        return [(node.a, node.b), (node.b, node.a)]
    return [(scores, None)]


_SOFTMAX = match(ops.Softmax, "scores", name="softmax")
_WITHOUT_NAN = match(
    ops.Select, match(ops.IsNaN, _SOFTMAX, only_use=True), const("fill"), _SOFTMAX, only_use=True
)


WEIGHTED_VALUES = match(ops.MatMul, either(_SOFTMAX, _WITHOUT_NAN), "value")


@rule(WEIGHTED_VALUES, changes_rounding=True)
def fuse_attention(
    node: ops.MatMul, softmax: ops.Softmax, scores: Output, value: Output, fill: Array | None = None
) -> Replacement:
    """softmax(q @ k * scale + mask) @ v. The mask stays a summand, so -inf does what it did."""
    return attention(node, softmax, readings_of(scores), value, fill)


def attention(
    node: ops.MatMul,
    softmax: ops.Softmax,
    readings: Sequence[tuple[Output, Output | None]],
    value: Output,
    fill: Array | None,
    *,
    may_stretch: bool = False,
) -> Replacement:
    """What `WEIGHTED_VALUES` matched, by the first reading of its scores that fits.

    With `may_stretch`, the query is broadcast for a mask that may have more rows.
    """
    zeroes_nan, scores = fill is not None, softmax.data
    if len(softmax.output().uses) > 1 + zeroes_nan or (
        fill is not None and (fill.shape not in ((), (1,)) or fill.any())
    ):
        return Decline("the weights have other uses, or NaN becomes something other than 0")
    if (
        scores.rank is None
        or softmax.axis not in (-1, scores.rank - 1)
        or node.transpose_a
        or node.transpose_b
    ):
        return Decline("the Softmax is not along the axis that the second product sums")
    for term, mask in readings:
        raw, scale = _unscaled(term)
        product = raw.node
        if (
            not isinstance(product, ops.MatMul)
            or len(raw.uses) > 1
            or product.transpose_a
            or not has_headroom(scale, raw.element_type, both_ways=True)
        ):
            continue
        if value.element_type not in FUSED_TYPES or min(x.rank or 0 for x in (*product.inputs, value)) < 3:
            return Decline("an operand has no batch axis, or the type is f64")
        query, (fits_queries, fits_keys) = (
            product.a,
            (True, True) if mask is None else _fits(mask, raw, value),
        )
        if mask is not None and may_stretch and fits_keys and not fits_queries:
            rows = ops.Concat([ops.ShapeOf(mask).output()[-2:-1], [1]], 0)
            query, fits_queries = ops.Broadcast(query, rows, mode="bidirectional").output(), True
        if product.b.constant is not None or not (fits_queries and fits_keys):
            return Decline("the keys are weights, or the mask may be larger than the scores")
        if refusal := noise_refusal(node.output()):
            return refusal
        key = (
            product.b if product.transpose_b else transposed(product.b, last_two_swapped(product.b.rank or 0))
        )
        return ops.ScaledDotProductAttention(query, key, value, mask, scale, zeroes_nan=zeroes_nan)
    return Decline("the scores are not a product with no other use")


def _fits(mask: Output, scores: Output, value: Output) -> tuple[bool, bool]:
    """Can the mask add no queries, and no keys? A dynamic size of the scores could be 1 and stretch."""
    if mask.rank is None or not 2 <= mask.rank <= len(scores.partial_shape):
        return False, False
    pairs = zip(mask.partial_shape[-2:], scores.partial_shape[-2:], strict=True)
    queries, keys = (size == 1 or size.same_as(limit) or not limit.compatible(1) for size, limit in pairs)
    # More keys would not fit the values.
    return queries, keys or scores.partial_shape[-1].same_as(value.partial_shape[-2])


@rule(match(ops.ScaledDotProductAttention), changes_rounding=True)
def attention_takes_scale(node: ops.ScaledDotProductAttention) -> Replacement:
    """A scale on the query or on the key joins that of the scores."""
    if node.scale is None or (scale := number(node.scale)) is None:
        return None
    for index in (0, 1):
        inputs = list(node.inputs)
        swap = inputs[index].node if isinstance(inputs[index].node, ops.Transpose) else None
        x, factor = _unscaled(inputs[index] if swap is None else swap.inputs[0])
        if factor == 1 or len(inputs[index].uses) > 1:
            continue
        fits = all(has_headroom(moved, x.element_type, both_ways=True) for moved in (factor, scale * factor))
        if x.element_type.bitwidth < 32 or not fits:
            return Decline("without the scale the product could overflow")
        inputs[index] = x if swap is None else rebuilt(swap, [x, swap.inputs[1]]).output()
        inputs[-1] = ops.Constant(scale * factor, x.element_type).output()
        return rebuilt(node, inputs)
    return None


RULES = [fuse_attention, attention_takes_scale]
