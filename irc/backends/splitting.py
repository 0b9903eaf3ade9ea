"""Divides a Function among backends, into few parts that run one after another."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import networkx

from irc import ops
from irc.backends.plugins import Backend, name_of
from irc.core.errors import UnsupportedError, unknown_name
from irc.core.evaluator import evaluate_outputs
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.legalize import legalize
from irc.core.node import Node, op_name_of
from irc.core.output import Output
from irc.core.registry import find_op
from irc.core.surgery import copied, standing_for, twin_reading, variables_in

_TERMINALS = (ops.Parameter, ops.Constant, ops.Result)


class Part(NamedTuple):
    """`function` does what `nodes` do, from the values `inputs` of the whole to its values `outputs`."""

    backend: Backend
    nodes: list[Node]
    inputs: list[Output]
    outputs: list[Output]
    function: Function


class Split:
    """`function` is a copy in which nodes that no backend accepts are spelled out, and each has its `device`.

    A node goes to the backend that its device names, or else to the first that accepts it. Work on constants
    is copied into each part that reads it. Nodes that read or write state are in no part, since state has one
    home.
    """

    def __init__(self, function: Function, backends: Sequence[Backend]) -> None:
        self.function, self._backends = function.clone(), {name_of(b).lower(): b for b in backends}
        self._constant: set[Node] = set()
        self._chosen: dict[Node, Backend] = {}
        self._refuse(legalize(self.function, self._place))
        self.steps: list[Part | Node] = []
        """In an order in which they can run."""
        self._labels: dict[Output, str] = {}
        self._taken: set[str] = set()
        for backend, nodes in _grouped(self._dependencies(), self._chosen, list(self._backends.values())):
            self.steps += nodes if backend is None else [self._part(backend, nodes)]

    @property
    def parts(self) -> list[Part]:
        return [step for step in self.steps if isinstance(step, Part)]

    def __str__(self) -> str:
        lines = []
        for number, part in enumerate(self.parts):
            kinds = dict.fromkeys(map(op_name_of, part.nodes))
            lines.append(
                f"part {number} on {name_of(part.backend)}: {len(part.nodes)} nodes ({', '.join(kinds)})"
            )
            for verb, ports in (("reads", part.function.parameters), ("gives", part.function.results)):
                lines.append(f"  {verb} {', '.join(port.name for port in ports) or 'nothing'}")
        return "\n".join(lines)

    def _place(self, node: Node) -> bool:
        if isinstance(node, ops.Parameter | ops.Result) or variables_in([node]):
            return True
        is_fixed = all(source.node in self._constant for source in node.inputs) and node.can_precompute
        if isinstance(node, ops.Constant) or (is_fixed and not node.device and not node.control_inputs):
            self._constant.add(node)
            return True
        if find_op(node.type_info.name) is not type(node):
            return False
        if node.device and node.device.lower() not in self._backends:
            raise unknown_name("backend in the list called", node.device, self._backends).located(repr(node))
        offered = [self._backends[node.device.lower()]] if node.device else list(self._backends.values())
        # A Call only keeps a file's op in one piece, so its parts get their turn before later backends do.
        for backend in offered[:1] if isinstance(node, ops.Call) else offered:
            if backend.accepts(node):
                self._chosen[node] = backend
                return True
        return False

    def _refuse(self, nodes: Sequence[Node]) -> None:
        first = {op_name_of(node): node for node in reversed(nodes)}
        if first:
            rows = "".join(
                f"\n  {kind}, first at {node!r}" + f", whose device is {node.device}" * bool(node.device)
                for kind, node in reversed(first.items())
            )
            raise UnsupportedError(
                f"the model has ops that none of {', '.join(self._backends)} accepts:{rows}"
            )

    def _dependencies(self) -> "networkx.DiGraph[Node]":
        graph = networkx.DiGraph(self.function.to_networkx())
        graph.remove_nodes_from([n for n in graph if n in self._constant or isinstance(n, _TERMINALS)])
        return graph

    def _part(self, backend: Backend, nodes: list[Node]) -> Part:
        inside = set(nodes)
        read = dict.fromkeys(value for node in nodes for value in node.inputs if value.node not in inside)
        given = {value: self._as_constant(value, backend) for value in read if self._is_known(value)}
        ports = {value: standing_for(value, self._label(value)) for value in read if value not in given}
        given |= {value: port.output() for value, port in ports.items()}
        outputs = [v for node in nodes for v in node.outputs if any(use.node not in inside for use in v.uses)]
        for node in nodes:
            node.device = name_of(backend)
            controls = [given[n.outputs[0]].node for n in node.control_inputs if n in inside]
            twin = twin_reading(node, [given[value] for value in node.inputs], controls)
            given.update(zip(node.outputs, twin.outputs, strict=True))
        results = {self._label(value): given[value] for value in outputs}
        function = Function(results, list(ports.values()), f"{self.function.name}_{len(self.parts)}")
        function.metadata = dict(self.function.metadata)
        return Part(backend, nodes, list(ports), outputs, function)

    def _is_known(self, value: Output) -> bool:
        return value.node in self._constant or value.constant is not None

    def _as_constant(self, value: Output, backend: Backend) -> Output:
        """Its own spelling if the backend accepts that, so that quantized weights stay so."""
        if value.node in self._constant:
            steps = post_order([value.node])
            if all(isinstance(step, ops.Constant) or backend.accepts(step) for step in steps):
                return copied([value.node], {})[value]
        return ops.Constant(
            evaluate_outputs([value], {})[0] if value.constant is None else value.constant
        ).output()

    def _label(self, value: Output) -> str:
        """One name for a value in all the parts."""
        if value not in self._labels:
            name = next((user.name for user in value.node.users if _gives(user, value)), value.label)
            name = value.node.name if isinstance(value.node, ops.Parameter) else name
            while name in self._taken:
                name += f"_{len(self._taken)}"
            self._taken.add(name)
            self._labels[value] = name
        return self._labels[value]


def _gives(node: Node, value: Output) -> bool:
    return isinstance(node, ops.Result) and node.value is value


_Groups = list[tuple[Backend | None, list[Node]]]


def _grouped(
    graph: "networkx.DiGraph[Node]", chosen: Mapping[Node, Backend], backends: list[Backend]
) -> _Groups:
    """Each turn takes all that its backend can do by then.

    With two backends, one start gives the fewest parts.
    """

    def starting_with(first: Backend) -> _Groups:
        waiting, groups = dict(graph.in_degree), _Groups()
        turns: list[Backend | None] = [
            None,
            first,
            *(backend for backend in backends if backend is not first),
        ]
        ready = [[n for n in graph if not waiting[n] and chosen.get(n) is backend] for backend in turns]
        while any(ready):
            turn = next(index for index, nodes in enumerate(ready) if nodes)
            for node in ready[turn]:
                for later in graph.successors(node):
                    waiting[later] -= 1
                    if not waiting[later]:
                        ready[turns.index(chosen.get(later))].append(later)
            groups.append((turns[turn], ready[turn]))
            ready[turn] = []
        return groups

    return min(map(starting_with, backends), key=len)
