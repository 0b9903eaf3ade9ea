"""Plans for new Functions from parts of others. The originals stay as they are, and weights are shared."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from irc.core.errors import IrcError, unknown_name
from irc.core.graph import post_order
from irc.core.node import Node
from irc.core.output import Output
from irc.core.ports import Ports
from irc.core.shape import PartialShape
from irc.core.terminals import Parameter, Result


class Blueprint(NamedTuple):
    """The detached ends of a graph, of which `function.built` makes a Function."""

    results: list[Result]
    parameters: list[Parameter]
    sinks: list[Node]
    name: str
    metadata: dict[str, Any]


def twin_reading(node: Node, inputs: Iterable[Output], control_inputs: Iterable[Node] = ()) -> Node:
    """A detached copy with other inputs, whose types are inferred anew."""
    twin = node.shallow_copy()
    twin.inputs, twin.control_inputs, twin.own_sizes = list(inputs), tuple(control_inputs), None
    twin.infer()
    return twin


def copied(roots: Sequence[Node], given: Mapping[Output, Output]) -> dict[Output, Output]:
    """Detached twins of the values that `roots` give and depend on, with `given` in place of some."""
    twins, nodes = dict(given), dict[Node, Node]()
    wanted, pending = set[Node](), list(roots)
    while pending:
        if (node := pending.pop()) not in wanted:
            wanted.add(node)
            pending += [source.node for source in node.inputs if source not in given]
            pending += node.control_inputs
    for node in post_order(roots, skip=lambda node: node not in wanted):
        controls = [nodes[earlier] for earlier in node.control_inputs]
        twin = nodes[node] = twin_reading(node, [twins[source] for source in node.inputs], controls)
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            twins.setdefault(old, new)
    return twins


def standing_for(value: Output, name: str) -> Parameter:
    """A Parameter with the type of `value`. Of a size that is no plain name, only the range stays."""
    shape = value.partial_shape
    if shape.rank is not None:
        shape = PartialShape([n if n.as_symbol and n.as_symbol.name else n.interval for n in shape])
    return Parameter(value.element_type, shape, name=name)


def _stateful(nodes: Iterable[Node]) -> Iterator[Node]:
    """Those of `nodes`, and of the nodes in their bodies, that read or write a variable."""
    for node in nodes:
        if "variable_id" in node.attribute_fields:
            yield node
        for body in node.bodies:
            yield from _stateful(body.ordered_ops())


def variables_in(nodes: Iterable[Node]) -> set[str]:
    return {node.attributes["variable_id"] for node in _stateful(nodes)}


def _with_state(
    function: Ports, outputs: Sequence[Output], given: Mapping[Output, Output]
) -> tuple[dict[Output, Output], list[Node]]:
    """Twins for `outputs`, and the twins of the sinks that update the variables they depend on."""
    sinks: list[Node] = []
    while True:
        twins = copied([*(value.node for value in outputs if value not in given), *sinks], given)
        read = variables_in(value.node for value in twins.values()) if function.sinks else set()
        wanted = [sink for sink in function.sinks if variables_in([sink]) & read]
        if wanted == sinks:
            return twins, [twins[sink.outputs[0]].node for sink in sinks]
        sinks = wanted


def _rename_variables(nodes: Sequence[Node], taken: set[str]) -> None:
    own, suffix = variables_in(nodes), "_"
    while {name + suffix for name in own & taken} & (own | taken):
        suffix += "_"
    for node in _stateful(nodes):
        if node.attributes["variable_id"] in taken:
            node.store_attribute("variable_id", node.attributes["variable_id"] + suffix)


def extracted(
    function: Ports, inputs: Mapping[Output, Parameter], outputs: Mapping[str, Output]
) -> Blueprint:
    """The part that computes `outputs`, with new Parameters for `inputs` and the old ones it still needs."""
    given = {value: parameter.output() for value, parameter in inputs.items()}
    twins, sinks = _with_state(function, list(outputs.values()), given)
    needed = set(post_order([*(twins[value].node for value in outputs.values()), *sinks]))
    old = [twins[p.output()].node for p in function.parameters if p.output() in twins.keys() - given.keys()]
    parameters = [p for p in (*old, *inputs.values()) if p in needed and isinstance(p, Parameter)]
    results = [Result(twins[value], name=name) for name, value in outputs.items()]
    return Blueprint(results, parameters, sinks, function.name, function.metadata)


def cut(function: Ports, inputs: Sequence[str], outputs: Sequence[str]) -> Blueprint:
    starts = {(value := function.value(name)): standing_for(value, name) for name in inputs}
    ends = {name: function.value(name) for name in outputs} or {r.name: r.value for r in function.results}
    part = extracted(function, starts, ends)
    if unused := [parameter.name for parameter in starts.values() if parameter not in part.parameters]:
        raise IrcError(f"none of the outputs {', '.join(ends)} depends on {unused[0]}")
    return part


def joined(first: Ports, second: Ports, links: Mapping[str, str]) -> Blueprint:
    results = [port.name for port in (*first.results, *first.parameters)]
    for name in links.values():
        if name not in results:
            raise unknown_name("output or input", name, results)
    ends = [r for r in first.results if r.name not in links.values()]
    twins = copied([*first.parameters, *first.results, *first.sinks], {})
    inputs = {p.name: twins[p.output()] for p in first.parameters}
    made = inputs | {result.name: twins[result.value] for result in first.results}
    given = {p.output(): inputs[p.name] for p in second.parameters if p.name in inputs}
    given |= {second.parameter(name).output(): made[source] for name, source in links.items()}
    for port, value in given.items():
        if port.element_type.merge(value.element_type) is None or not port.partial_shape.compatible(
            value.partial_shape
        ):
            raise IrcError(f"the input {port} cannot take {value}")
    free = [p for p in second.parameters if p.output() not in given]
    more = copied([*free, *second.results, *second.sinks], given)
    added = dict.fromkeys(twin.node for value, twin in more.items() if value not in given)
    _rename_variables(list(added), variables_in(first.ordered_ops()))
    outputs = [Result(made[r.name], name=r.name) for r in ends]
    outputs += [Result(more[r.value], name=r.name) for r in second.results]
    if clash := {r.name for r in ends} & {r.name for r in second.results}:
        raise IrcError(f"both Functions have an output named {min(clash)}")
    ports = [value.node for value in (*inputs.values(), *(more[p.output()] for p in free))]
    sinks = [twins[n.outputs[0]].node for n in first.sinks] + [more[n.outputs[0]].node for n in second.sinks]
    parameters = [port for port in ports if isinstance(port, Parameter)]
    return Blueprint(outputs, parameters, sinks, first.name, second.metadata | first.metadata)
