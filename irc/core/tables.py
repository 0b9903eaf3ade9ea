"""Functions as flat tables, because pickle recurses along edges."""

from typing import Any

from irc.core.node import Node
from irc.core.ports import Ports
from irc.core.surgery import Blueprint


def flattened(function: Ports) -> tuple[Any, ...]:
    nodes = function.ordered_ops()
    place = {node: position for position, node in enumerate(nodes)}
    rows = [
        (
            type(node),
            node.by_field([(place[source.node], source.index) for source in node.inputs]),
            node.attributes | {"name": node.name},
            [place[earlier] for earlier in node.control_inputs],
            [output.names for output in node.outputs],
            (node.device, node.metadata, node.sources),
        )
        for node in nodes
    ]
    ends = [[place[n] for n in group] for group in (function.results, function.parameters, function.sinks)]
    return rows, ends, function.name, function.metadata


def restored(rows: list[Any], ends: list[list[int]], name: str, metadata: dict[str, Any]) -> Blueprint:
    nodes: list[Any] = []

    def source(reference: Any) -> Any:
        if isinstance(reference, list):
            return [source(item) for item in reference]
        return reference and nodes[reference[0]].outputs[reference[1]]

    for kind, inputs, attributes, controls, names, notes in rows:
        node: Node = kind(*map(source, inputs), **attributes)
        node.control_inputs = tuple(nodes[position] for position in controls)
        node.device, node.metadata, node.provenance = notes
        for output, labels in zip(node.outputs, names, strict=True):
            output.names = labels
        nodes.append(node)
    results, parameters, sinks = ([nodes[position] for position in group] for group in ends)
    return Blueprint(results, parameters, sinks, name, metadata)
