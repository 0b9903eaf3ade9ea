"""Computes ahead of time whatever does not depend on the inputs."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from irc import ops
from irc.core.errors import IrcError
from irc.core.evaluator import evaluate_outputs
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.limits import MAX_FOLDED_BYTES, MAX_TRACKED_ELEMENTS
from irc.core.node import Node
from irc.core.output import Output
from irc.ops.tensor.shape_of import ShapeOfBase
from irc.passes.base import Pass
from irc.rewrite import Rewriter


@dataclass(frozen=True)
class ConstantFolding(Pass):
    """Replace values whose bounds meet, and work on constants, by Constants.

    No fold adds more than `budget` bytes to the weights. Quantized and compressed weights stay so
    unless `decompress` is set. With `expand_shapes`, a ShapeOf of a static rank becomes a Concat of
    its static and dynamic sizes.
    """

    name = "constant-folding"
    budget: int = 2048
    decompress: bool = False
    expand_shapes: bool = False

    def run(self, function: Function, rewriter: Rewriter) -> None:
        computable: dict[Node, None] = {}
        for node in function.walk():
            if not node.inputs or not node.outputs:
                continue
            for output in node.outputs:
                if output.constant is not None and output.uses and output.is_small:
                    rewriter.replace(self.name, output, ops.Constant(output.constant))
            if node.function is None:
                continue
            if self._is_computable(node, computable):
                computable[node] = None
            elif self.expand_shapes and isinstance(node, ShapeOfBase) and (parts := node.constant_fold()):
                rewriter.replace(self.name, node, parts)
        for group in _groups(computable):
            if not self._fold(group, rewriter):
                self._fold_in_part(group, rewriter)

    def _is_computable(self, node: Node, computable: Collection[Node]) -> bool:
        for source in node.inputs:
            if source.constant is None and source.node not in computable:
                return False
        if node.control_inputs or node.control_users:
            return False
        if sum(_bytes(output) for output in node.outputs) > MAX_FOLDED_BYTES:
            return False
        if self.decompress:
            return node.is_pure and node.can_evaluate
        return node.is_foldable_now() and not _decompresses(node)

    def _fold(self, group: Sequence[Node], rewriter: Rewriter) -> bool:
        """Replace all that others read of `group`, if the budget allows."""
        inside = set(group)
        wanted = [v for node in group for v in node.outputs if any(u.node not in inside for u in v.uses)]
        sources = {v: v.constant for node in group for v in node.inputs if v.node not in inside}
        given = {source: array for source, array in sources.items() if array is not None}
        allowed = self.budget + sum(_bytes(v) for v in given if _dies_with(v, inside))
        if len(given) < len(sources) or sum(map(_bytes, wanted)) > allowed or not rewriter.allows(self.name):
            return False
        try:
            arrays = evaluate_outputs(wanted, given)
        except IrcError:  # Such as an index out of range, in a branch that may never run.
            return False
        results = [ops.Constant(array).output() for array in arrays]
        if sum(map(_bytes, results)) > allowed:  # The size depended on the data.
            return False
        for value, result in zip(wanted, results, strict=True):
            rewriter.replace(self.name, value, result)
        return True

    def _fold_in_part(self, group: Sequence[Node], rewriter: Rewriter) -> None:
        """Fold each node that pays for itself with the constants that only it needs."""
        credit: dict[Node, int] = {}
        for node in group:
            if node.function is None:
                continue
            own = [v for v in dict.fromkeys(node.inputs) if all(u.node is node for u in v.uses)]
            freed = sum(credit.get(v.node, _bytes(v) if isinstance(v.node, ops.Constant) else 0) for v in own)
            if sum(map(_bytes, node.outputs)) <= freed + self.budget:
                waiting = post_order([v.node for v in node.inputs], skip=lambda n: n not in credit)
                self._fold([*waiting, node], rewriter)
            if node.function is not None:
                credit[node] = freed if len(node.outputs) == 1 else 0


def _bytes(value: Output) -> int:
    """What the value takes in a file; 0 where that is not known yet."""
    shape = value.partial_shape
    return math.prod(shape.to_shape()) * (value.element_type.bitwidth or 8) // 8 if shape.is_static else 0


def _dies_with(source: Output, nodes: Collection[Node]) -> bool:
    return isinstance(source.node, ops.Constant) and all(use.node in nodes for use in source.uses)


def _decompresses(node: Node) -> bool:
    if node.type_info.name in ("FakeQuantize", "FakeConvert"):
        return True
    if not isinstance(node, ops.Convert) or node.data.partial_shape.size.max <= MAX_TRACKED_ELEMENTS:
        return False
    stored, used = node.data.element_type, node.destination_type
    return used.is_float and stored.kind != "boolean" and stored.bitwidth < min(used.bitwidth, 32)


def _groups(nodes: Collection[Node]) -> list[list[Node]]:
    """The nodes in order, parted into groups that share no value and no large constant."""
    leaders: dict[Node, Node] = {}

    def leader(node: Node) -> Node:
        while (above := leaders.get(node, node)) is not node:
            leaders[node] = leaders.get(above, above)
            node = above
        return node

    for node in nodes:
        for source in node.inputs:
            if source.node in nodes or not source.is_small:
                leaders[leader(source.node)] = leader(node)
    groups: dict[Node, list[Node]] = {}
    for node in nodes:
        groups.setdefault(leader(node), []).append(node)
    return list(groups.values())
