"""ONNX functions: binding a body to the attributes of a call, and limits on calls."""

from collections.abc import Iterable, Iterator, Mapping

from irc.core.errors import IrcError
from irc.core.limits import MAX_NESTING
from irc.formats.onnx.protos import AttributeProto, FunctionProto, NodeProto, subgraphs

MAX_EXPANDED_NODES = 5_000_000
"""The most nodes that one local function may stand for, with all that it calls."""

FunctionKey = tuple[str, str, str]


def bound_nodes(function: FunctionProto, call: NodeProto, absent: set[str]) -> list[NodeProto]:
    """The function's nodes with the call's attributes or the defaults, and without `absent` inputs."""
    values = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    nodes = list(FunctionProto(node=function.node).node)
    _bind(nodes, values, absent)
    return nodes


def _bind(nodes: Iterable[NodeProto], values: Mapping[str, AttributeProto], absent: set[str]) -> None:
    for node in nodes:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for graph in subgraphs(node):
            _bind(graph.node, values, absent)
        for index in reversed(range(len(node.attribute))):
            attribute = node.attribute[index]
            name, reference = attribute.name, attribute.ref_attr_name
            if reference and reference in values:
                attribute.CopyFrom(values[reference])
                attribute.name = name
            elif reference:
                del node.attribute[index]


def check_calls(functions: Mapping[FunctionKey, FunctionProto]) -> None:
    """Refuse local functions that recurse, or that expand beyond reason."""
    sizes: dict[FunctionKey, int] = {}

    def size(key: FunctionKey, depth: int) -> int:
        if key in functions and key not in sizes:
            if depth > MAX_NESTING:
                raise IrcError(f"function {key[1]} calls itself, or lies more than {MAX_NESTING} calls deep")
            sizes[key] = sum(size(callee, depth + 1) for callee in _callees(functions[key].node))
            if sizes[key] > MAX_EXPANDED_NODES:
                raise IrcError(f"function {key[1]} expands to more than {MAX_EXPANDED_NODES} nodes")
        return sizes.get(key, 1)

    for key in functions:
        size(key, 0)


def _callees(nodes: Iterable[NodeProto]) -> Iterator[FunctionKey]:
    for node in nodes:
        yield node.domain, node.op_type, node.overload
        for graph in subgraphs(node):
            yield from _callees(graph.node)
