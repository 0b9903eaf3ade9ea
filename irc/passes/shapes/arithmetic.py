"""The pass that computes each symbolic value once, in the cheapest way."""

import contextlib
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from irc import ops
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.node import Node
from irc.core.output import Output
from irc.passes.base import Pass
from irc.passes.shapes.sizes import Items, Sizes, Unbuildable, expressions, items_of
from irc.rewrite import Rewriter


class ShapeArithmetic(Pass):
    """Reuse values that are provably equal, and rebuild the others from sizes where that is cheaper."""

    name = "shape-arithmetic"
    rule_docs: ClassVar[Mapping[str, str]] = {
        "reuse_equal_value": "Integer tensors with the same expressions are one.",
        "shape_of_first_holder": "A shape is read from the first tensor that has it.",
        "rebuild_from_sizes": "Integers come from the sizes at hand, where that takes fewer nodes.",
        "fill_known_value": "A tensor that is empty, or whose bounds meet, is a Broadcast of one number.",
    }

    def run(self, function: Function, rewriter: Rewriter) -> None:
        if any(_is_of_interest(v) for node in function.ordered_ops() for v in node.outputs):
            workers, revision = _workers(function), function.revision
            _reuse(function, rewriter, workers)
            _rebuild(function, rewriter, workers if function.revision == revision else _workers(function))


def _is_of_interest(value: Output) -> bool:
    return value.tracked is not None or value.envelope is not None or _is_empty(value)


def _is_empty(value: Output) -> bool:
    return bool(value.rank) and not all([size.max for size in value.partial_shape.dims])


def _reuse(function: Function, rewriter: Rewriter, workers: set[Node]) -> None:
    first: dict[Any, Output] = {}
    sizes = Sizes()
    for node in function.walk():
        for value in node.outputs:
            if node in workers:
                sizes.offer_shape(value)
            items = items_of(value)
            if items is None or not value.uses:
                continue
            key = value.element_type, value.shape, items
            if key in first and first[key].node.function is function:
                rewriter.replace("reuse_equal_value", value, first[key])
                continue
            first[key] = value
            holder = sizes.holder(items) if isinstance(node, ops.ShapeOf) and node.is_foldable else None
            if holder is not None and holder is not node.inputs[0] and holder.node.function is function:
                earlier = node.clone_with_new_inputs([holder]).output()
                if rewriter.replace("shape_of_first_holder", value, earlier) is not None:
                    first[key] = earlier


def _is_arithmetic(node: Node) -> bool:
    """Does the node only compute integers from sizes?"""
    is_varying = False
    for value in node.outputs:
        if value.constant is None:
            if value.tracked is None or not (value.element_type.is_integral and items_of(value)):
                return False
            is_varying = True
    is_plain = is_varying and node.inputs and not (node.bodies or node.control_inputs or node.control_users)
    return bool(is_plain) and node.is_pure


def _workers(function: Function) -> set[Node]:
    """The nodes whose elements matter. The others serve only to give sizes."""
    workers: set[Node] = {*function.parameters, *function.results, *function.sinks}
    for node in reversed(function.ordered_ops()):
        is_read = node in workers or not node.inputs or node.control_users
        if is_read and not _is_arithmetic(node):
            workers.add(node)
            workers.update([source.node for source in node.inputs])
        else:
            workers.discard(node)
    return workers


def _rebuild(function: Function, rewriter: Rewriter, workers: set[Node]) -> None:
    """Take each value that other work needs, in order, and keep the cheaper of two ways to it.

    Nodes that an earlier such value needs are `settled`, and cost nothing.
    """
    sizes, settled = Sizes(), set[Node]()
    arithmetic = set(function.ordered_ops()) - workers

    def unsettled(value: Output) -> list[Node]:
        def is_free(node: Node) -> bool:
            is_new = node.function is None and bool(node.inputs)
            return node in settled or not (is_new or node in arithmetic)

        return post_order([value.node], skip=is_free)

    def settle(nodes: list[Node]) -> None:
        settled.update(nodes)
        for value in (value for node in nodes for value in node.outputs):
            sizes.offer_shape(value)
            if items := items_of(value):
                sizes.offer_value(value, items)

    for node in function.walk():
        for value in node.outputs:
            if node not in arithmetic:
                filled = _filled(value, sizes) if value.uses and node.inputs else None
                if filled is not None:
                    fresh = unsettled(filled)
                    if len(fresh) <= _cost_of_filling(node) and rewriter.replace(
                        "fill_known_value", value, filled
                    ):
                        settle(fresh)
                        value = filled
                sizes.offer_shape(value)
                if value.tracked is not None:
                    settle([node])
            elif any(use.node not in arithmetic for use in value.uses):
                chosen, rebuilt = unsettled(value), _from_sizes(value, sizes)
                if rebuilt is not None and len(fresh := unsettled(rebuilt)) < len(chosen):
                    is_done = rewriter.replace("rebuild_from_sizes", value, rebuilt) is not None
                    chosen = fresh if is_done else chosen
                settle(chosen)


def _from_sizes(value: Output, sizes: Sizes) -> Output | None:
    items: Items | None = items_of(value)
    if items is not None and value.element_type.is_integer:
        with contextlib.suppress(Unbuildable):
            return sizes.draft().tensor(items, value.shape, value.element_type)
    return None


def _filled(value: Output, sizes: Sizes) -> Output | None:
    """A Broadcast of one number, for a tensor that is empty or whose bounds meet."""
    node, known = value.node, value.envelope
    if not _is_empty(value) and (known is None or not known.is_static):
        return None
    is_filled = isinstance(node, ops.Broadcast) and node.data.constant is not None
    if is_filled or not node.is_pure or value.element_type.bitwidth == 0:
        return None
    number = np.array(0 if known is None or _is_empty(value) else int(known), value.element_type.dtype)
    if _is_empty(value) and value.partial_shape.is_static:
        return ops.Constant(np.broadcast_to(number, value.shape)).output()
    dims = None if value.rank is None else expressions(value.partial_shape)
    if dims is not None:
        with contextlib.suppress(Unbuildable):
            return ops.Broadcast(number, sizes.draft().tensor(dims, (len(dims),))).output()
    return None


def _cost_of_filling(node: Node, limit: int = 4) -> int:
    """How many nodes, up to about `limit`, nothing would need without this one."""
    dying = [node] * (len(node.outputs) == 1)
    for dead in dying:
        if len(dying) < limit:
            inputs = (v.node for v in dict.fromkeys(dead.inputs) if v.node.inputs)
            dying += [n for n in inputs if n not in dying and all(user in dying for user in n.users)]
    return len(dying)
