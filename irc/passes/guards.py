"""The pass that drops the guards on floats which proven ranges show to do nothing."""

import math
from collections.abc import Callable, Mapping
from typing import ClassVar

from irc import ops
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output
from irc.core.spans import Span
from irc.core.spans.analysis import Analysis, nearby_span
from irc.core.terminals import DECLARED
from irc.passes.base import Pass
from irc.passes.rounding import shows_sign_of_zero
from irc.rewrite import Rewriter

_LIMITS = (ops.Clamp, ops.Relu, ops.Abs, ops.Maximum, ops.Minimum)
_TESTS = (ops.IsNaN, ops.IsInf, ops.IsFinite)
_NEARBY_NODES = 12


class DropGuards(Pass):
    """Drop limits and tests that cannot act. With declared ranges the whole model is analysed for that."""

    name = "guards"
    rule_docs: ClassVar[Mapping[str, str]] = {
        "drop_limit_by_range": "A Clamp, Relu, Abs, Maximum or Minimum of floats that lie within its limits.",
        "decide_test_by_range": "IsNaN, IsInf or IsFinite of floats that are always finite.",
    }

    def run(self, function: Function, rewriter: Rewriter) -> None:
        guards = [node for node in function.ordered_ops() if isinstance(node, (*_LIMITS, *_TESTS))]
        guards = [node for node in guards if node.inputs[0].element_type.is_float]
        is_declared = any(DECLARED in parameter.metadata for parameter in function.parameters)
        known = Analysis().of_function(function) if is_declared and guards else {}

        def span_of(value: Output) -> Span:
            return known.get(value) or nearby_span(value, _NEARBY_NODES)

        for node in guards:
            if node.function is not function or not (known or _may_be_bounded(node)):
                continue
            if isinstance(node, _TESTS):
                if (answer := span_of(node.output()).number) is not None:
                    filled = ops.Broadcast(bool(answer), ops.ShapeOf(node.inputs[0]))
                    rewriter.replace("decide_test_by_range", node, filled)
                continue
            same = _untouched(node, span_of) if rewriter.allow_rounding else None
            if same is not None and not shows_sign_of_zero(node.output()):
                rewriter.replace("drop_limit_by_range", node, same)
        function.settle()


def _may_be_bounded(guard: Node) -> bool:
    """Most guards are the activations of layers, and are not worth a look."""
    pending = [value.node for value in guard.inputs if value.constant is None]
    for node in pending:
        if node.count_flops() != 0 or isinstance(node, ops.Parameter) or len(pending) > _NEARBY_NODES:
            return len(pending) > _NEARBY_NODES
        if isinstance(node, ops.Add | ops.Subtract | ops.BatchNormInference):
            pending += [value.node for value in node.inputs if value.constant is None]
    return True


def _untouched(node: Node, span_of: Callable[[Output], Span]) -> Output | None:
    """The input that a limit always passes on, but for the sign of a zero."""
    if isinstance(node, ops.Maximum | ops.Minimum):
        for x, other in (node.inputs, node.inputs[::-1]):
            kept, limit = span_of(x), span_of(other)
            low, high = (limit, kept) if isinstance(node, ops.Maximum) else (kept, limit)
            is_whole = x.partial_shape.same_as(node.output().partial_shape)
            if is_whole and not limit.may_be_nan and (low.high <= high.low).all():
                return x
        return None
    least, greatest = (node.min, node.max) if isinstance(node, ops.Clamp) else (0, math.inf)
    span = span_of(node.inputs[0])
    return node.inputs[0] if least <= span.least and span.greatest <= greatest else None
