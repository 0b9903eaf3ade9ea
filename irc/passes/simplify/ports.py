"""Rules that drop what bodies are given or give back for nothing.

Dead nodes need no rule: a Function releases a node as soon as nothing needs it.
"""

from collections.abc import Mapping, Sequence

from irc import ops
from irc.core.body import rewired
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.node import Node
from irc.core.output import Output
from irc.rewrite import Replacement, match, rule


def _needed(values: Sequence[Output], readers: Sequence[int]) -> list[Output]:
    """The values that must still be passed, given how many bodies read each.

    A constant moves in, where rules can tell that nothing else needs it, unless that would copy
    weights.
    """

    def moves_in(value: Output, count: int) -> bool:
        return isinstance(value.node, ops.Constant) and (value.is_small or count == len(value.uses) == 1)

    return list(
        {v: None for v, count in zip(values, readers, strict=True) if count and not moves_in(v, count)}
    )


def _given(
    body: Function,
    own: Sequence[ops.Parameter],
    passed: Mapping[ops.Parameter, Output],
    kept: Sequence[Output],
    results: Sequence[int],
) -> Function:
    """The body with Parameters for `own`, and for those of the values `passed` that are `kept`."""
    port_of = {value: port for port, value in passed.items()}
    old = [*own, *(port_of[value] for value in kept)]
    twins = {port: ops.Parameter(port.element_type, port.shape, name=port.name) for port in old}

    def inside(port: ops.Parameter) -> Output:
        value = passed.get(port)
        if (twin := twins.get(port if value is None else port_of[value])) is not None:
            return twin.output()
        if value is not None and isinstance(value.node, ops.Constant):
            return ops.Constant(value.node.value, name=value.node.name).output()
        return port.output()  # None of the results reads it.

    return rewired(body, list(twins.values()), [inside(port) for port in body.parameters], results)


@rule(match(ops.If))
def prune_branch_ports(node: ops.If) -> Replacement:
    """Drop an If's unused results, and its unused, repeated and constant inputs."""
    ports = zip(*(body.parameters for body in node.bodies), strict=True)
    kept = _needed(node.values, [sum(bool(port.output().uses) for port in pair) for pair in ports])
    used = [output for output in node.outputs if output.uses]
    if (kept == node.values and used == node.outputs) or not used or not node.is_pure or any(node.failures):
        return None
    first, second = (
        _given(body, [], dict(zip(body.parameters, node.values, strict=True)), kept, [v.index for v in used])
        for body in node.bodies
    )
    pruned = node.clone_with_new_inputs([node.condition, *kept], then_body=first, else_body=second)
    return dict(zip(used, pruned.outputs, strict=True))


@rule(match(ops.Loop))
def prune_loop_ports(node: ops.Loop) -> Replacement:
    """Drop what a Loop carries or scans for nothing, and its unused, repeated and constant inputs."""
    body, live = node.body, _live_outputs(node)
    ports = body.parameters[2:]
    passed = dict(zip(ports[node.carried :], node.values[node.carried :], strict=True))
    kept = _needed(list(passed.values()), [bool(port.output().uses) for port in passed])
    is_minimal = kept == node.values[node.carried :] and len(live) == len(node.outputs)
    if is_minimal or not live or not node.is_pure or node.failure:
        return None
    carried = [index for index in live if index < node.carried]
    own = [*body.parameters[:2], *(ports[index] for index in carried)]
    pruned = node.clone_with_new_inputs(
        [node.trip_count, node.condition, *(node.values[index] for index in carried), *kept],
        body=_given(body, own, passed, kept, [0, *(index + 1 for index in live)]),
        carried=len(carried),
    )
    return {node.outputs[index]: new for index, new in zip(live, pruned.outputs, strict=True)}


def _live_outputs(node: ops.Loop) -> list[int]:
    """The outputs that are read, and the carried values that those or the condition depend on."""
    live = {output.index for output in node.outputs if output.uses}
    carried: dict[Node, int] = {p: i for i, p in enumerate(node.body.parameters[2 : 2 + node.carried])}
    pending, read = [-1, *live], set[Node]()
    while pending:
        found = post_order([node.body.results[pending.pop() + 1]], skip=read.__contains__)
        read.update(found)
        more = [carried[port] for port in found if port in carried]
        live.update(more)
        pending += more
    return sorted(live)


RULES = [prune_branch_ports, prune_loop_ports]
