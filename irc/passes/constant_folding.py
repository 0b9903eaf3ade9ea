"""Computes ahead of time whatever does not depend on the inputs."""

import math
from collections.abc import Collection, Sequence

from irc import ops
from irc.core.composite import listed_outputs
from irc.core.errors import IrcError
from irc.core.evaluator import evaluate_outputs
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.limits import MAX_FOLDED_BYTES
from irc.core.node import Node
from irc.core.output import Output
from irc.core.records import frozen_record
from irc.ops.tensor.shape_of import ShapeOfBase
from irc.passes.base import Pass
from irc.rewrite import Rewriter


@frozen_record
class ConstantFolding(Pass):
    """Replace values whose bounds meet, and work on constants, by Constants.

    No fold adds more than `budget` bytes to the weights. Quantized and compressed weights stay so
    unless `decompress` is set. With `expand_shapes`, a ShapeOf of a static rank becomes a Concat of
    its static and dynamic sizes. An op with a `constant_fold` of its own is folded by that alone.
    """

    name = "constant-folding"
    budget: int = 2048
    decompress: bool = False
    expand_shapes: bool = False

    def run(self, function: Function, rewriter: Rewriter) -> None:
        while self._sweep(function, rewriter):
            pass

    def _sweep(self, function: Function, rewriter: Rewriter) -> bool:
        """Fold in order. Return whether an op that declined to fold has since got a constant input."""
        computable: dict[Node, None] = {}
        awaited: list[Node] = []
        for node in function.walk():
            if not node.outputs or type(node) is ops.Constant:
                continue
            if self._has_own_fold(node):
                if not self._ask(node, rewriter):
                    awaited += [source.node for source in node.inputs if source.node in computable]
            elif node.inputs:
                for output in node.outputs:
                    if output.constant is not None and output.uses and output.is_small:
                        rewriter.replace(self.name, output, ops.Constant(output.constant))
                if node.function is not None and self._is_computable(node, computable):
                    computable[node] = None
        for group in _groups(computable):
            if not self._fold(group, rewriter):
                self._fold_in_part(group, rewriter)
        return any(node.function is None for node in awaited)

    def _has_own_fold(self, node: Node) -> bool:
        """The default `constant_fold` evaluates one node, which this pass does for whole groups."""
        hook = type(node).constant_fold
        if hook is ShapeOfBase.constant_fold:
            return self.expand_shapes and node.outputs[0].constant is None
        return hook is not Node.constant_fold

    def _ask(self, node: Node, rewriter: Rewriter) -> bool:
        """Replace a node by what its own `constant_fold` gives, if the budget allows."""
        if not node.is_pure or _is_too_large(node) or not rewriter.allows(self.name):
            return False
        parts = listed_outputs(node.constant_fold())
        if not parts:
            return False
        added = post_order([part.node for part in parts], skip=lambda other: other.function is not None)
        kept = {*parts, *(source for other in added for source in other.inputs)}
        grown = sum(_bytes(other.output()) for other in added if isinstance(other, ops.Constant))
        freed = sum(_bytes(v) for v in dict.fromkeys(node.inputs) if v not in kept and _dies_with(v, [node]))
        return grown <= freed + self.budget and rewriter.replace(self.name, node, parts) is not None

    def _is_computable(self, node: Node, computable: Collection[Node]) -> bool:
        for source in node.inputs:
            if source.constant is None and source.node not in computable:
                return False
        if node.control_inputs or node.control_users or _is_too_large(node):
            return False
        if self.decompress:
            return node.can_precompute
        return node.is_foldable_now() and not node.decompresses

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


def _is_too_large(node: Node) -> bool:
    return sum(map(_bytes, node.outputs)) > MAX_FOLDED_BYTES


def _dies_with(source: Output, nodes: Collection[Node]) -> bool:
    return isinstance(source.node, ops.Constant) and all(use.node in nodes for use in source.uses)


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
