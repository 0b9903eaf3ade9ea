"""Words for why a node is left to its numpy kernel. They name the first cause, not its consequences."""

from collections.abc import Callable

from irc.core.node import Node
from irc.core.output import Output

NO_RULE = "it has no native kernel"


def obstacle(node: Node, is_native: Callable[[Output], bool]) -> str:
    """Which tensor of a node no generated code can hold."""
    sides = (("input", node.inputs), ("output", node.outputs))
    places = ((f"{side} {at}", value) for side, values in sides for at, value in enumerate(values))
    place, value = next((place, value) for place, value in places if not is_native(value))
    if value.rank is None:
        return f"the rank of its {place} is unknown"
    if value.partial_shape.size == 0:
        return f"its {place} is empty"
    return f"its {place} has the type {value.element_type}"


def for_parts(cause: str, declined: str) -> str:
    """The cause that a node hands to its parts: the outermost refusal by a rule that exists."""
    return cause or ("" if declined == NO_RULE else declined)


def in_full(node: Node, declined: str, cause: str) -> str:
    """The reason as a user sees it, beside the name of the whole op that the model has."""
    has_parts = type(node).decompose is not Node.decompose
    if declined == NO_RULE and has_parts and any(value.rank is None for value in node.inputs):
        declined = "the rank of an input is unknown"
    if node.function is not None:
        return declined
    if cause:
        sequel = "" if declined == NO_RULE else f" ({declined})"
        return f"{cause}, which leaves its part {node.type_info.name} to numpy{sequel}"
    return f"in its part {node.type_info.name}, {declined}"
