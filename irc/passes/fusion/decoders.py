"""Recognises the parts of decoders for a backend. A file would only get more nodes from these rules."""

from collections.abc import Iterator

import numpy as np

from irc import ops
from irc.core.element_type import Array, f32
from irc.core.output import Output
from irc.ops.tensor.elementwise import UnaryElementwise
from irc.passes.algebra.operands import number, other_input
from irc.passes.base import rule_pass
from irc.passes.fusion.attention import WEIGHTED_VALUES, attention, readings_of
from irc.passes.fusion.polynomial import scalar
from irc.rewrite import Decline, Replacement, match, rule

_HIDING = -1e9
"""A score this low gets no weight beside any other."""
_ABSORBING = -(2.0**120)
"""A score that is added to so low a number leaves it as it is."""
_MOST_STEPS = 8


def _selected(scores: Output, added: Output | None) -> Iterator[tuple[Output, Output]]:
    """The ways to read Select(seen, x + bias, fill) + added as x and one additive mask."""
    node = scores.node
    if not (isinstance(node, ops.Select) and len(scores.uses) == 1 and scores.element_type is f32):
        return
    condition, *choices = node.inputs
    for kept, filler in (choices, choices[::-1]):
        if (fill := number(filler)) is None or (filler.rank or 0) > (kept.rank or 0):
            continue
        for term, bias in readings_of(kept):
            # A summand could bring the other scores down to the fill, which must then stay as it is.
            if fill <= (_HIDING if added is None and bias is None else _ABSORBING):
                ends = np.float32(0) if bias is None else bias, np.float32(min(fill, _ABSORBING))
                mask = ops.Select(condition, *(ends if kept is choices[0] else ends[::-1])).output()
                yield term, mask if added is None else mask + added


@rule(WEIGHTED_VALUES, changes_rounding=True)
def fuse_selected_attention(
    node: ops.MatMul, softmax: ops.Softmax, scores: Output, value: Output, fill: Array | None = None
) -> Replacement:
    """Attention whose mask is a Select, before or after a summand, or may have more rows than the query."""
    readings = readings_of(scores)
    readings += [found for reading in readings for found in _selected(*reading)]
    return attention(node, softmax, readings, value, fill, may_stretch=True)


def _last_axis_part(value: Output) -> tuple[Output, int] | None:
    """The value of which `value` is a run along the last axis, and where that run starts."""
    node, last = value.node, (value.rank or 0) - 1
    if isinstance(node, ops.Split | ops.VariadicSplit) and node.known_axis(node.axis, last + 1) == last:
        start = sum(part.partial_shape[-1] for part in node.outputs[: value.index])
    elif isinstance(node, ops.Slice) and list(windows := node.windows() or {}) == [last]:
        if (window := windows[last]) is None or window.step != 1:
            return None
        start = window.start
    else:
        return None
    if not isinstance(start, int) and not start.is_static:
        return None
    whole, offset = _last_axis_part(node.data) or (node.data, 0)
    return whole, offset + int(start)


def _negated(value: Output) -> Output | None:
    node = value.node
    if isinstance(node, ops.Multiply):
        return next((x for x in node.inputs if scalar(other_input(node, x), x) == -1), None)
    return node.data if isinstance(node, ops.Negative) else None


def _repeats_its_half(table: Output) -> bool:
    """Is the second half of the last axis the same as the first?"""
    for _ in range(_MOST_STEPS):
        node, last = table.node, (table.rank or 0) - 1
        if table.constant is not None:
            front, back = np.array_split(table.constant, 2, -1)
            return np.array_equal(front, back)
        if isinstance(node, ops.Concat):
            return node.axis in (-1, last) and len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
        source = node.inputs[0] if node.inputs else table
        if not (source.rank and source.partial_shape[-1] == table.partial_shape[-1]):
            return False
        keeps_rows = (
            isinstance(node, UnaryElementwise | ops.Convert | ops.Reshape | ops.Unsqueeze | ops.Squeeze)
            or (isinstance(node, ops.Multiply) and number(node.b) is not None)
            or (
                isinstance(node, ops.Gather)
                and source.rank > 1
                and node.known_axis(node.axis, source.rank) == 0
            )
            or (isinstance(node, ops.Slice) and last not in (node.windows() or [last]))
        )
        if not keeps_rows:
            return False
        table = source
    return False


_TURNED = match(
    ops.Multiply, match(ops.Concat, "first", "second", name="joined", only_use=True), "sin", only_use=True
)


@rule(match(ops.Add, match(ops.Multiply, "x", "cos", only_use=True), _TURNED), changes_rounding=True)
def fuse_rotary_embedding(
    node: ops.Add, x: Output, cos: Output, joined: ops.Concat, first: Output, second: Output, sin: Output
) -> Replacement:
    """x * cos + concat(-x₂, x₁) * sin, where x₁ and x₂ are the halves of x."""
    shape, upper = x.partial_shape, _negated(first)
    if upper is None or not (x.rank and x.element_type.is_float and shape[-1].is_static):
        return None
    (whole, start), (half, odd) = _last_axis_part(x) or (x, 0), divmod(int(shape[-1]), 2)
    places = [_last_axis_part(part) for part in (second, upper)]
    is_halved = not odd and all(part.partial_shape[-1] == half for part in (second, upper))
    if not (
        is_halved and places == [(whole, start), (whole, start + half)] and joined.axis in (-1, x.rank - 1)
    ):
        return Decline("the two parts are not the halves of the other factor")
    if not (node.output().partial_shape.same_as(shape) and cos.partial_shape.same_as(sin.partial_shape)):
        return Decline("the angles may enlarge the data")
    if not all(
        table.rank and table.partial_shape[-1] == 2 * half and _repeats_its_half(table)
        for table in (cos, sin)
    ):
        return Decline("the two halves may be turned by other angles")
    return ops.RotaryEmbedding(x, cos[..., :half], sin[..., :half])


decoders = rule_pass(
    "decoders",
    [fuse_selected_attention, fuse_rotary_embedding],
    "Recognise Select masks and rotary embeddings.",
)
