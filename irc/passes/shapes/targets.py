"""The pass that merges reshapes and gives them, and Broadcasts, the simplest targets."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np

from irc import ops
from irc.core.errors import ValidationError
from irc.core.expression import Atom, Expression
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output
from irc.core.shape import PartialShape
from irc.core.symint import Dimension
from irc.ops.tensor.reshaping import Relabelling
from irc.passes.base import Pass
from irc.rewrite import Rewriter

Nonzero = set[Atom | Expression]
_LOOK_BACK = 4


class ShapeTargets(Pass):
    """Merge chains of Reshape, Squeeze and Unsqueeze, and make their targets constant by proof."""

    name = "shape-targets"
    rule_docs: ClassVar[Mapping[str, str]] = {
        "merge_reshapes": "A chain of reshapes is one, or none.",
        "constant_reshape_target": "A computed target becomes numbers, 0 and -1.",
        "constant_broadcast_target": "A computed target becomes numbers, with 1 for the data's own sizes.",
    }

    def run(self, function: Function, rewriter: Rewriter) -> None:
        nodes = [node for node in function.ordered_ops() if isinstance(node, Relabelling | ops.Broadcast)]
        nonzero = relied_on(nodes)
        for node in function.walk() if nodes else ():
            if isinstance(node, Relabelling):
                if (found := _merged(node, nonzero)) is not None:
                    rewriter.replace("merge_reshapes", node, found)
                elif isinstance(node, ops.Reshape) and node.shape.constant is None:
                    found = relabelled(node.data, node.output().partial_shape, nonzero)
                    if found is not None:
                        rewriter.replace("constant_reshape_target", node, found)
            elif isinstance(node, ops.Broadcast) and (found := _broadcast_to_constant(node)) is not None:
                rewriter.replace("constant_broadcast_target", node, found)


def relied_on(nodes: Iterable[Node]) -> Nonzero:
    """The factors of sizes that some of `nodes` need not to be 0."""
    return {factor for node in nodes for size in _beside_rest(node) for factor in _factors(size)}


def _beside_rest(node: Node) -> list[Dimension]:
    """The sizes beside a -1. ONNX leaves -1 beside 0 undefined, so the model relies on their not being 0."""
    target = node.integers(node.shape) if isinstance(node, ops.Reshape) else None
    if target is None or -1 not in target:
        return []
    return [size for size, wanted in zip(node.output().partial_shape, target, strict=True) if wanted != -1]


def _factors(size: Dimension) -> list[Atom | Expression]:
    if size.expression is None:
        return []
    return list(next(iter(size.expression.terms))) if len(size.expression.terms) == 1 else [size.expression]


def _merged(node: Relabelling, nonzero: Nonzero) -> Output | None:
    """The node applied straight to the earliest tensor of the chain that it ends."""
    chain, shape = [node.data], node.output().partial_shape
    while len(chain) <= _LOOK_BACK and isinstance(source := chain[-1].node, Relabelling):
        chain.append(source.data)
    for x in chain[:0:-1]:
        if (found := relabelled(x, shape, nonzero)) is not None:
            return found
    if len(chain) > 1 and isinstance(node, ops.Reshape) and node.shape.constant is None:
        target = node.integers(node.shape)
        if not node.special_zero:
            return ops.Reshape(chain[-1], node.shape).output()
        if target is not None and shape.rank is not None and all(map(Dimension.same_as, target, shape)):
            return _reshaped_if_alike(chain[-1], node.shape, shape)
    return None


def relabelled(x: Output, shape: PartialShape, nonzero: Nonzero) -> Output | None:
    """`x` in the given shape by one node with constant operands, if there is such a node."""
    have = x.partial_shape
    if shape.rank is None:
        return None
    if have.same_as(shape):
        return x
    if have.rank is not None and not shape.is_static:
        if (added := _extra_ones(shape, have)) is not None:
            return ops.Unsqueeze(x, added).output()
        if (dropped := _extra_ones(have, shape)) is not None:
            return ops.Squeeze(x, dropped).output()
    target = [
        int(size) if size.is_static else 0 if axis < (have.rank or 0) and size.same_as(have[axis]) else -1
        for axis, size in enumerate(shape)
    ]
    copies = any(number == 0 and size != 0 for number, size in zip(target, shape, strict=True))
    if target.count(-1) > 1 or (0 in shape.dims and not shape.is_static):
        return None
    others = [size for number, size in zip(target, shape, strict=True) if number != -1 and size.min == 0]
    if -1 in target and not all(nonzero.issuperset(_factors(size)) for size in others):
        return None
    try:
        return ops.Reshape(x, np.array(target, np.int64), special_zero=copies or 0 not in target).output()
    except ValidationError:
        return None


def _reshaped_if_alike(x: Output, target: Output, shape: PartialShape) -> Output | None:
    """A 0 in the target now copies a size of `x`, which may give another shape, or none."""
    try:
        found = ops.Reshape(x, target, special_zero=True).output()
    except ValidationError:
        return None
    return found if found.partial_shape.same_as(shape) else None


def _extra_ones(longer: PartialShape, shorter: PartialShape) -> list[int] | None:
    """The axes of size 1 without which `longer` is `shorter`."""
    extra, rest = [], list(shorter)
    for axis, size in enumerate(longer):
        if rest and size.same_as(rest[0]):
            del rest[0]
        elif size == 1:
            extra.append(axis)
        else:
            return None
    return None if rest else extra


def _broadcast_to_constant(node: ops.Broadcast) -> Output | None:
    """In bidirectional mode, a 1 in the target stands for any size that the data already has."""
    have, shape = node.data.partial_shape, node.output().partial_shape
    if node.target_shape.constant is not None or node.mode == "explicit":
        return None
    if have.rank is None or shape.rank is None:
        return None
    pairs = list(zip(have.padded(shape.rank), shape, strict=True))
    if not all(new.is_static or new.same_as(old) for old, new in pairs):
        return None
    target = np.array([int(new) if new.is_static else 1 for _, new in pairs], np.int64)
    return ops.Broadcast(node.data, target, mode="bidirectional").output()
