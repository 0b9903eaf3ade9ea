"""Rules for If."""

from collections.abc import Mapping, Sequence

from irc import ops
from irc.core.body import inlined
from irc.core.errors import ValidationError
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.node import Node
from irc.core.output import Descriptor, Output
from irc.rewrite import Decline, Replacement, match, rule

_LOOK_AHEAD = 64


def _inline(node: ops.If, body: Function) -> Replacement:
    return Decline("the branch has effects") if body.sinks else inlined(body, node.values)


@rule(match(ops.If))
def inline_decided_branch(node: ops.If) -> Replacement:
    """The condition is known, or one branch can only fail."""
    viable = node.viable_bodies()
    return _inline(node, viable[0]) if len(viable) == 1 else Decline("either branch may run")


@rule(match(ops.If))
def inline_usable_branch(node: ops.If) -> Replacement:
    """What one branch gives, such as a tensor of another rank, can only fail further on."""
    results = [[result.value for result in body.results] for body in node.bodies]
    if len(node.viable_bodies()) < 2 or all(a.rank == b.rank for a, b in zip(*results, strict=True)):
        return None
    fails = [_fails_with(node, [value.descriptor for value in values]) for values in results]
    return _inline(node, node.bodies[fails.index(False)]) if sum(fails) == 1 else Decline("both can be used")


def _fails_with(node: Node, known: Sequence[Descriptor]) -> bool:
    """Would some node soon after `node` be invalid, if its outputs had these types?"""
    later = [node]
    for found in later:
        later += [user for user in found.users if user not in later and len(later) < _LOOK_AHEAD]
    twin = ops.Opaque([], "", tuple(d.element_type for d in known), tuple(d.partial_shape for d in known))
    assumed = dict(zip(node.outputs, twin.outputs, strict=True))
    try:
        for user in post_order(later, skip=lambda other: other is node or other not in later):
            copy = user.clone_with_new_inputs([assumed.get(source, source) for source in user.inputs])
            assumed.update(zip(user.outputs, copy.outputs, strict=True))
    except ValidationError:
        return True
    return False


@rule(match(ops.If, match(ops.LogicalNot, "condition")))
def swap_branches(condition: Output, node: ops.If) -> Replacement:
    """If(not c, a, b) is If(c, b, a)."""
    inputs = [condition, *node.values]
    return node.clone_with_new_inputs(inputs, then_body=node.else_body, else_body=node.then_body)


@rule(match(ops.If))
def hoist_shared_result(node: ops.If) -> Replacement:
    """A result that both branches only pass on, or for which both give one constant, needs no If."""
    edits: Mapping[Output, Output] = {
        output: found
        for output in node.outputs
        if output.uses and (found := _shared_result(node, output.index)) is not None
    }
    return edits or None


def _shared_result(node: ops.If, index: int) -> Output | None:
    sources = [body.results[index].value.node for body in node.bodies]
    passed = [
        node.values[body.parameters.index(source)]
        for body, source in zip(node.bodies, sources, strict=True)
        if isinstance(source, ops.Parameter)
    ]
    if len(passed) == 2 and passed[0] is passed[1]:
        return passed[0]
    a, b = sources
    if isinstance(a, ops.Constant) and isinstance(b, ops.Constant) and a.output().is_small:
        return ops.Constant(a.value).output() if a.attribute_key() == b.attribute_key() else None
    return None


RULES = [inline_decided_branch, inline_usable_branch, swap_branches, hoist_shared_result]
