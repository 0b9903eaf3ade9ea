"""Says what is known about a value, and why."""

from collections.abc import Iterator

from irc import ops
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.node import Node
from irc.core.output import Output
from irc.core.spans.analysis import Analysis
from irc.core.symint import SymInt
from irc.core.terminals import DECLARED

_MAX_LISTED = 12


def explain(function: Function, name: str) -> str:
    """The type, the bounds and the expressions of a named value, and where each came from."""
    value = function.value(name)
    lines = [f"%{name} : {value.element_type}{value.partial_shape}", f"  made by {value.node!r}"]
    if sources := value.node.sources:
        lines.append(
            f"  source nodes: {', '.join(sources[:_MAX_LISTED])}{', ...' * (len(sources) > _MAX_LISTED)}"
        )
    for place, number in _integers(value):
        lines.append(f"{place} is {_described(number)}")
        lines += [f"    {step}" for step in _history(value, number)] if not number.is_static else []
    if value.element_type.is_float and value.constant is None:
        lines += _range_history(value)
    if value.constant is not None:
        lines.append(f"it is the constant {value.constant if value.is_small else '(large)'}")
    facts = [(symbol, size) for symbol, size in function.facts.values.items() if symbol.name]
    return "\n".join(lines + [f"validation shows that {symbol} is {size}" for symbol, size in facts])


def _range_history(value: Output) -> list[str]:
    """The proven range, and the steps by which its widest operands led to it; oldest first."""
    spans = Analysis().run(post_order([value.node]), {})
    steps, source = list[str](), value
    while len(steps) < _MAX_LISTED:
        node, span = source.node, spans[source]
        operands = [x for x in node.inputs if x.element_type.is_float and x.constant is None]
        if isinstance(node, ops.Parameter):
            origin = "declared for" if DECLARED in node.metadata else "no --range is declared for"
            steps.append(f"    {span}: {origin} the input {node.name}")
        elif not node.moves:
            steps.append(f"    {span}: {node!r}")
        if not operands:
            break
        source = max(operands, key=lambda operand: spans[operand].peak)
    return [f"every element is proven to be in {spans[value]}", *steps[::-1]]


def _integers(value: Output) -> Iterator[tuple[str, SymInt]]:
    if value.rank:
        yield from ((f"axis {axis}", size) for axis, size in enumerate(value.partial_shape))
    if value.tracked is not None:
        yield from ((f"element {index}", item) for index, item in enumerate(value.tracked.flat))
    elif value.envelope is not None:
        yield "every element", value.envelope


def _described(number: SymInt) -> str:
    if number.is_static:
        return str(number)
    bounds = f"in {number.min}..{number.max}".removesuffix("inf").replace("-inf", "")
    return bounds if number.expression is None else f"{number.expression}, {bounds}"


def _history(value: Output, number: SymInt) -> list[str]:
    """The nodes at which `number`, and the integers that it is made of, first appear; oldest first."""
    found: dict[tuple[Node, SymInt], str] = {}
    pending = [(value, number)]
    while pending and len(found) < 4 * _MAX_LISTED:
        value, number = pending.pop()
        while (earlier := next((v for v in value.node.inputs if _holds(v, number)), None)) is not None:
            value = earlier
        node = value.node
        if (node, number) in found:
            continue
        parts = {
            part: source
            for source in node.inputs
            for _, part in _integers(source)
            if part.symbols and part.symbols <= number.symbols
        }
        place = next(place for place, other in _integers(value) if other == number)
        maker = f"the input {node.name}" if isinstance(node, ops.Parameter) else repr(node)
        origin = f", from {' and '.join(str(part.expression) for part in parts)}" if parts else ""
        is_new = node.inputs and not parts
        found[node, number] = (
            f"{_described(number)}: {place} of {maker}{origin}{', by its data' * bool(is_new)}"
        )
        pending += [(source, part) for part, source in parts.items()]
    return list(found.values())[::-1]


def _holds(value: Output, number: SymInt) -> bool:
    return any(other == number for _, other in _integers(value))
