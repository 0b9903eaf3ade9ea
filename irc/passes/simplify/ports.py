"""Rules that drop what bodies are given or give back for nothing.

Dead nodes need no rule: a Function releases a node as soon as nothing needs it.
"""

from collections.abc import Sequence

from irc import ops
from irc.core.body import rewired
from irc.core.function import Function
from irc.core.output import Output
from irc.rewrite import Replacement, match, rule


def _needed(values: Sequence[Output], ports: Sequence[Sequence[Output]]) -> list[Output]:
    """The values that must still be passed, given each one's Parameter in each body.

    A constant moves in, where rules can tell that nothing else needs it, unless that would copy
    weights.
    """
    kept: dict[Output, None] = {}
    for value, inner in zip(values, ports, strict=True):
        readers = sum(bool(port.uses) for port in inner)
        is_constant = isinstance(value.node, ops.Constant)
        if readers and not (is_constant and (value.is_small or (readers == 1 and len(value.uses) == 1))):
            kept[value] = None
    return list(kept)


def _given(
    body: Function, own: int, values: Sequence[Output], kept: Sequence[Output], results: Sequence[int]
) -> Function:
    """The body with its first `own` Parameters, and then one for each of the `kept` values."""
    old = dict(zip(values, body.parameters[own:], strict=True))
    sources = [*body.parameters[:own], *(old[value] for value in kept)]
    parameters = [ops.Parameter(p.element_type, p.shape, name=p.name) for p in sources]
    passed = {value: parameter.output() for value, parameter in zip(kept, parameters[own:], strict=True)}

    def inside(value: Output) -> Output:
        if value in passed:
            return passed[value]
        if isinstance(value.node, ops.Constant):
            twin = value.node.shallow_copy()
            twin.control_inputs = ()
            return twin.output()
        return ops.Parameter(value.element_type, value.partial_shape).output()  # Nothing reads it.

    inputs = [parameter.output() for parameter in parameters[:own]] + [inside(value) for value in values]
    return rewired(body, parameters, inputs, results)


@rule(match(ops.If))
def prune_branch_ports(node: ops.If) -> Replacement:
    """Drop an If's unused results, and its unused, repeated and constant inputs."""
    ports = list(zip(*([p.output() for p in body.parameters] for body in node.bodies), strict=True))
    kept, used = _needed(node.values, ports), [output for output in node.outputs if output.uses]
    if (kept == node.values and used == node.outputs) or not used or not node.is_pure or any(node.failures):
        return None
    bodies = [_given(body, 0, node.values, kept, [v.index for v in used]) for body in node.bodies]
    pruned = node.clone_with_new_inputs([node.condition, *kept], then_body=bodies[0], else_body=bodies[1])
    return dict(zip(used, pruned.outputs, strict=True))


RULES = [prune_branch_ports]
