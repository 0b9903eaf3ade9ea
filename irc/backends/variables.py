"""What a Function's ReadValues and Assigns say about its variables."""

from collections import Counter
from collections.abc import Sequence

from irc.backends.executable import Port, Variable
from irc.core.element_type import dynamic
from irc.core.expression import Symbol
from irc.core.function import Function, all_nodes
from irc.core.node import Node
from irc.core.output import Output
from irc.core.symint import Dimension

_PASSES_ON = ("Identity", "ExpectSizes")


def variables_of(function: Function) -> tuple[Variable, ...]:
    """In the order of their names. Little is known of one that a body uses, or that is read twice."""
    users: dict[str, list[Node]] = {}
    for node in all_nodes(function):
        if "variable_id" in node.attribute_fields:
            users.setdefault(node.attributes["variable_id"], []).append(node)
    reads = {}
    for name, nodes in sorted(users.items()):
        own = [node.output() for node in nodes if node.type_info.name == "ReadValue"]
        if len(own) == 1 and all(node.function is function for node in nodes):
            reads[name] = own[0]
    names = _size_names(reads)
    return tuple(
        _described(name, reads[name], nodes, names) if name in reads else Variable(Port(name, dynamic, None))
        for name, nodes in sorted(users.items())
    )


def _size_names(reads: dict[str, Output]) -> dict[Symbol, str]:
    """A nameless size that variables share is called after the first place that has it."""
    places = [
        (symbol, f"{name}[{axis}]")
        for name, value in reads.items()
        for axis, size in enumerate(value.partial_shape if value.rank else ())
        if (symbol := size.as_symbol)
    ]
    mentions = Counter(symbol for symbol, _ in places)
    return {
        symbol: symbol.name or place for symbol, place in places[::-1] if symbol.name or mentions[symbol] > 1
    }


def _described(name: str, read: Output, users: Sequence[Node], names: dict[Symbol, str]) -> Variable:
    def spelled(size: Dimension) -> int | str | None:
        return int(size) if size.is_static else names.get(size.as_symbol) if size.as_symbol else None

    port = Port(
        name, read.element_type, None if read.rank is None else tuple(map(spelled, read.partial_shape))
    )
    stored = [node.inputs[0] for node in users if node is not read.node]
    if all(_origin(value) is read for value in stored):
        return Variable(port, changes=False)
    if len(stored) > 1 or not read.rank or stored[0].rank != read.rank:
        return Variable(port)
    pairs = enumerate(zip(read.partial_shape, stored[0].partial_shape, strict=True))
    growing = [axis for axis, (old, new) in pairs if _grows(old, new)]
    return Variable(port, growing[0] if len(growing) == 1 else None)


def _origin(value: Output) -> Output:
    while value.node.type_info.name in _PASSES_ON:
        value = value.node.inputs[0]
    return value


def _grows(old: Dimension, new: Dimension) -> bool:
    return bool(old.symbols & new.symbols) and old.at_most(new) and not old.same_as(new)
