"""Rules for ops that only move elements. One serves them all, and the usual ones have a quicker one."""

from functools import reduce
from typing import Any

import numpy as np

from irc import ops
from irc._gradients.registry import Gradients, filled, rule
from irc.core.errors import UnsupportedError
from irc.core.node import Node
from irc.core.output import Output
from irc.core.values import moved_inputs
from irc.ops.idioms import (
    Made,
    arange,
    cast,
    fixed_ints,
    ints,
    like,
    product,
    rank_of,
    reshape,
    scalar,
    size,
    sizes,
)


def added_at(places: Made, g: Made, count: Output) -> Output:
    """A vector of `count` sums, to which each element of `g` adds at its own place."""
    zeros = ops.Broadcast(like(g, 0), reshape(count, [1]))
    return ops.ScatterElementsUpdate(zeros, reshape(places, [-1]), reshape(g, [-1]), 0, "sum").output()


def through_positions(node: Node, *gradients: Output) -> Gradients:
    """Run the op on the elements' numbers, to see where each goes.

    0 stands for what the op fills in itself.
    """
    if node.attributes.get("reduction", "none") != "none":
        raise UnsupportedError(f"the reduction {node.attributes['reduction']} has no rule for its gradient")
    inputs, spans, count = list(node.inputs), dict[int, slice](), ints(1)
    for index, (source, is_moved) in enumerate(zip(node.inputs, moved_inputs(node), strict=True)):
        if is_moved:
            own = scalar(product(sizes(source)))
            inputs[index] = reshape(arange(own) + count, sizes(source))
            spans[index] = slice(count, count := count + own)
    places = node.clone_with_new_inputs(inputs).outputs
    sums = reduce(ops.Add, [added_at(*pair, count) for pair in zip(places, gradients, strict=True)])  # type: ignore[arg-type]
    return [
        reshape(sums[spans[n]], sizes(source)) if n in spans else None for n, source in enumerate(node.inputs)
    ]


@rule(ops.Reshape, ops.Squeeze, ops.Unsqueeze)
def relabelling(node: Node, g: Output) -> Gradients:
    return [reshape(g, sizes(node.inputs[0]))]


@rule(ops.Transpose)
def transpose(node: ops.Transpose, g: Output) -> Gradients:
    order = node.permutation
    return (
        through_positions(node, g) if order is None else [ops.Transpose(g, ints(np.argsort(order).tolist()))]
    )


@rule(ops.Broadcast)
def broadcast(node: ops.Broadcast, g: Output) -> Gradients:
    return through_positions(node, g) if node.mode == "explicit" else [g]


@rule(ops.Concat)
def concat(node: ops.Concat, g: Output) -> Gradients:
    lengths = ops.Concat([reshape(size(part, node.axis), [1]) for part in node.values], 0)
    return ops.VariadicSplit(g, node.axis, lengths).outputs


@rule(ops.Split, ops.VariadicSplit)
def split(node: ops.Split | ops.VariadicSplit, *gradients: Output) -> Gradients:
    axis = node.axis.ints()
    return through_positions(node, *gradients) if axis is None else [ops.Concat(gradients, axis[0])]


@rule(ops.Slice)
def slice_of(node: ops.Slice, g: Output) -> Gradients:
    windows = node.windows()
    if windows is None or not all(w and w.step == 1 and w.start.is_static for w in windows.values()):
        return through_positions(node, g)
    before = ints([int(w.start) if (w := windows.get(axis)) else 0 for axis in range(rank_of(g))])
    return [ops.Pad(g, before, sizes(node.data) - sizes(g) - before)]


@rule(ops.Pad)
def pad(node: ops.Pad, g: Output) -> Gradients:
    if node.pad_mode != "constant":
        return through_positions(node, g)
    inside = ops.Pad(g, -node.pads_begin, -node.pads_end)
    is_fill = ops.Pad(filled(node.data, 0), node.pads_begin, node.pads_end, 1)
    return [inside] if node.pad_value is None else [inside, None, None, g * is_fill]


@rule(ops.ScatterElementsUpdate, ops.ScatterNDUpdate)
def scatter(node: ops.ScatterElementsUpdate | ops.ScatterNDUpdate, g: Output) -> Gradients:
    if node.reduction in ("none", "prod"):
        return through_positions(node, g)
    counted: dict[str, Any] = {"reduction": "sum"}
    if isinstance(node, ops.ScatterElementsUpdate):
        counted["use_init_val"] = True

    def read(table: Made) -> Made:
        if isinstance(node, ops.ScatterNDUpdate):
            return reshape(ops.GatherND(table, node.indices), sizes(node.updates))
        return ops.GatherElements(table, node.indices, fixed_ints(node.axis, "the axis")[0])

    def added(table: Made, terms: Made) -> Made:
        return node.clone_with_new_inputs([table, node.indices, terms, *node.inputs[3:]], **counted)

    # Whether each element of the data, and each update, has a share in the result.
    own: Made = filled(node.data, 1)
    shares: Made = filled(node.updates, -1 if node.reduction == "sub" else 1)
    if node.reduction in ("min", "max"):
        own = cast(ops.Equal(node.data, node), g.element_type)
        shares = cast(ops.Equal(node.updates, read(node)), g.element_type)
    if not node.attributes.get("use_init_val", True):
        own = ops.Select(added(filled(node.data, 0), filled(node.updates, 1)) > 0, 0, own)
    each = g if node.reduction in ("sum", "sub") else g / added(own, shares)
    return [each * own, None, read(each) * shares]
