"""Rules for Loop."""

import numpy as np

from irc import ops
from irc.core.body import inlined
from irc.core.graph import post_order
from irc.core.output import Output
from irc.rewrite import Decline, Replacement, match, rule

_MAX_UNROLLED = 16


@rule(match(ops.Loop))
def unroll_loop(node: ops.Loop) -> Replacement:
    """A Loop that runs never or once, or whose copies would be no more nodes, needs no Loop."""
    if not node.iterations.is_static or node.iterations.max > _MAX_UNROLLED or node.body.sinks:
        return Decline("it may run many times")
    count, scanned = int(node.iterations), node.outputs[node.carried :]
    work = [n for n in post_order(r.value.node for r in node.body.results[1:]) if n.inputs]
    if count > 1 and count * (len(work) + len(scanned)) + len(scanned) > len(work) + 1:
        return Decline("the graph would grow")
    state, invariant = node.values[: node.carried], node.values[node.carried :]
    scans: list[list[Output]] = [[] for _ in scanned]
    for index in range(count):
        counters = [ops.Constant(value).output() for value in (np.int64(index), np.True_)]
        _, *results = inlined(node.body, [*counters, *state, *invariant])
        state = results[: node.carried]
        for scan, item in zip(scans, results[node.carried :], strict=True):
            scan.append(ops.Unsqueeze(item, [0]).output())
    if count:
        return [*state, *(ops.Concat(scan, 0) for scan in scans)]
    if not all(output.partial_shape.is_static for output in scanned):
        return Decline("the shape of an empty scan is not known")
    return [*state, *(ops.Constant(np.empty(v.shape, v.element_type.dtype)) for v in scanned)]


@rule(match(ops.Loop))
def hoist_unchanged_value(node: ops.Loop) -> Replacement:
    """A carried value that the body only passes on ends as it began."""
    rows = zip(
        node.outputs[: node.carried],
        node.values,
        node.body.parameters[2:],
        node.body.results[1:],
        strict=False,
    )
    return {
        last: first for last, first, port, result in rows if last.uses and result.value.node is port
    } or None


RULES = [unroll_loop, hoist_unchanged_value]
