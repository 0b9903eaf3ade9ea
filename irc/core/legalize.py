"""Respells nodes until a writer, a backend or a pass accepts them."""

from collections.abc import Callable, Sequence

from irc.core.composite import decomposed, listed_outputs
from irc.core.errors import IrcError
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output

Respelling = Callable[[Node], Sequence[Output] | None]
"""Gives detached values that equal a node's outputs, or None."""

_MAX_DEPTH = 256


def respelled(node: Node) -> list[Output] | None:
    """The one step of legalizing: the op's newest version or, for that one, its decomposition."""
    return listed_outputs(node.upgrade()) or decomposed(node)


def _substitute(node: Node, values: Sequence[Output]) -> list[Node]:
    assert node.function is not None
    return node.function.substitute(list(zip(node.outputs, values, strict=True)))


def legalize(
    function: Function,
    accepts: Callable[[Node], bool],
    *,
    respell: Respelling = respelled,
    adapt: Respelling = lambda _: None,
    replace: Callable[[Node, Sequence[Output]], list[Node] | None] = _substitute,
) -> list[Node]:
    """Respell each node that `accepts` refuses, and what comes of it. Return the refused nodes that stay.

    Nodes are offered in order and with current types. Bodies are not entered. `adapt` may give an
    accepted node the target's own spelling. A pass gives its Rewriter's `replace`.
    """
    refused = []
    pending = [(node, 0) for node in reversed(function.ordered_ops())]
    while pending:
        node, depth = pending.pop()
        if node.function is not function:
            continue
        if node.is_stale:
            function.refresh(node)
        if depth > _MAX_DEPTH:
            raise IrcError(f"{node!r}: its decomposition never ends")
        is_accepted = accepts(node)
        values = adapt(node) if is_accepted else respell(node)
        if values and (added := replace(node, values)):
            pending += [(part, depth + 1) for part in reversed(added)]
        elif not is_accepted:
            refused.append(node)
    function.settle()
    return [node for node in refused if node.function is function]
