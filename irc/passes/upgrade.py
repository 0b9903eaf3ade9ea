"""Passes that respell ops: as their newest versions, or as simpler ops."""

from functools import partial

from irc import ops
from irc.core.composite import decomposed
from irc.core.function import Function
from irc.core.legalize import legalize
from irc.core.node import Node
from irc.core.records import frozen_record
from irc.core.registry import find_op
from irc.passes.base import Pass
from irc.rewrite import Rewriter

_ALIASES = ("ConvertLike", "StridedSlice")
"""Ops that only spell others differently, so that no rule needs to know them."""


class Upgrade(Pass):
    """Bring every op to its newest version, so that each rule is written once."""

    name = "upgrade"

    def run(self, function: Function, rewriter: Rewriter) -> None:
        old = {k for k in function.classes() if k.type_info.name in _ALIASES or _may_upgrade(k)}
        for node in (node for node in function.walk() if type(node) in old) if old else ():
            newer = node.decompose() if node.type_info.name in _ALIASES else node.upgrade()
            if newer is not None:
                rewriter.replace(self.name, node, newer)


def _may_upgrade(kind: type[Node]) -> bool:
    return kind.upgrade is not Node.upgrade or find_op(kind.type_info.name) is not kind


@frozen_record
class Decompose(Pass):
    """Spell out ops as simpler ones: those named in `only` (joined by +), or all that can be."""

    name = "decompose"
    only: str = ""

    def run(self, function: Function, rewriter: Rewriter) -> None:
        chosen = self.only.split("+")

        def stays(node: Node) -> bool:
            names = node.type_info.name, node.op_type if isinstance(node, ops.Call) else None
            return bool(self.only) and not any(name in chosen for name in names)

        legalize(function, stays, respell=decomposed, replace=partial(rewriter.replace, self.name))


class StandardOps(Pass):
    """Spell out onnxruntime's own ops, so that the other passes can work on their parts."""

    name = "standard-ops"

    def run(self, function: Function, rewriter: Rewriter) -> None:
        for node in function.walk():
            if isinstance(node, ops.Call) and node.is_extension:
                rewriter.replace(self.name, node, node.decompose())
