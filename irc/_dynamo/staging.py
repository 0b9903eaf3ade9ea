"""Divides an FX graph into parts that irc runs and nodes that stay in torch.

Views and arithmetic on sizes belong to neither side: each that needs one makes it anew. So a view that leaves
the graph shares memory as torch has traced it, and a transposed weight is a constant in every part.
"""

import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import torch
from torch import fx

from irc._dynamo.part import Part
from irc._system.callers import warn_caller
from irc.core.errors import UnsupportedError
from irc.formats.pytorch.translation import Translation, is_assertion, op_name


def staged(
    module: fx.GraphModule, weights: Collection[int], options: Mapping[str, Any]
) -> Callable[..., Any]:
    """A function with the same inputs and outputs. `weights` are the positions of parameters and buffers."""
    graph = module.graph
    foreign = _left_to_torch(graph)
    if lacking := dict.fromkeys(op_name(node) for node in foreign if _does_work(node)):
        warn_caller(f"irc leaves these ops to torch: {', '.join(lacking)}")
    ports = graph.find_nodes(op="placeholder")
    return _Stages(module, foreign, {ports[place] for place in weights}, options).assembled().forward


def _does_work(node: fx.Node) -> bool:
    return node.op == "call_function" and not (is_assertion(node) or _is_free(node) or _is_item(node))


def _is_item(node: fx.Node) -> bool:
    return node.target is operator.getitem


def _is_free(node: fx.Node) -> bool:
    """Does it cost nothing to compute it again?"""
    if _is_item(node):
        return _is_free(node.all_input_nodes[0])
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target.is_view) or node.target._opname in ("sym_size", "sym_numel")
    return node.op == "get_attr" or (
        node.op == "call_function" and not isinstance(node.target, torch._ops.OperatorBase)
    )


def _left_to_torch(graph: fx.Graph) -> list[fx.Node]:
    """The nodes that do not convert, and the random ones, whose numbers must follow torch's seed."""
    trial, found = Translation({}), dict[fx.Node, None]()
    for node in graph.nodes:
        if node.op == "output":
            break
        is_possible = node.op != "placeholder" and all(
            source in trial.values for source in node.all_input_nodes
        )
        is_possible &= not (_is_item(node) and node.all_input_nodes[0] in found)
        items = filter(_is_item, node.users)  # An op runs in irc only if all its wanted results do.
        if not (is_possible and _converts(trial, node) and all(_converts(trial, n) for n in items)):
            trial.values.pop(node, None)
            trial.stand_in(node)
            found[node] = None
    return list(found)


def _converts(trial: Translation, node: fx.Node) -> bool:
    try:
        trial.convert(node)
    except UnsupportedError:
        return False
    return trial.is_pure


class _Stages:
    """Stage n is a part for irc, and then the foreign nodes that need no later one."""

    def __init__(
        self,
        module: fx.GraphModule,
        foreign: Iterable[fx.Node],
        weights: set[fx.Node],
        options: Mapping[str, Any],
    ) -> None:
        self._module, self._foreign, self._weights, self._options = module, set(foreign), weights, options
        self._graph, self._root = fx.Graph(), torch.nn.Module()
        self._made: dict[fx.Node, fx.Node] = {}
        self._nodes = [node for node in module.graph.nodes if node.op != "output"]
        self._stage: dict[fx.Node, int] = {}
        ready, latest = dict[fx.Node, int](), 0  # The first stage whose part can read each value.
        for node in self._nodes:
            stage = max((ready[source] for source in node.all_input_nodes), default=0)
            if node in self._foreign and node.op != "placeholder":
                stage = latest = max([latest, *(self._stage[source] for source in node.all_input_nodes)])
            self._stage[node] = stage
            ready[node] = stage + (node in self._foreign and node.op != "placeholder")

    def assembled(self) -> fx.GraphModule:
        output = self._module.graph.output_node()
        for node in self._module.graph.find_nodes(op="placeholder"):
            self._in_torch(node)
        stages: dict[int, list[fx.Node]] = {}
        for node in self._nodes:
            stages.setdefault(self._stage[node], []).append(node)
        for stage, nodes in sorted(stages.items()):
            self._add_part(stage, [node for node in nodes if self._is_native(node)])
            for node in filter(self._foreign.__contains__, nodes):
                self._in_torch(node)
        self._graph.output(fx.map_arg(output.args[0], self._in_torch))
        return fx.GraphModule(self._root, self._graph)

    def _is_native(self, node: fx.Node) -> bool:
        return node not in self._foreign and not _is_free(node)

    def _in_torch(self, node: fx.Node) -> fx.Node:
        if node not in self._made:
            if node.op == "get_attr":
                setattr(self._root, node.name, operator.attrgetter(str(node.target))(self._module))
                self._made[node] = self._graph.get_attr(node.name)
            else:
                self._made[node] = self._graph.node_copy(node, self._in_torch)
        return self._made[node]

    def _leaves(self, node: fx.Node, stage: int) -> bool:
        """Does anything outside the part of `stage` read it, or a view of it?"""
        return any(
            user.op == "output"
            or user in self._foreign
            or (self._leaves(user, stage) if _is_free(user) else self._stage[user] != stage)
            for user in node.users
        )

    def _add_part(self, stage: int, own: list[fx.Node]) -> None:
        outputs = [node for node in own if self._leaves(node, stage)]
        if not outputs:
            return
        inside, inputs, pending = set(own), dict[fx.Node, None](), list(own)
        while pending:
            for source in pending.pop().all_input_nodes:
                if source in self._foreign or not (source in inside or _is_free(source)):
                    inputs[source] = None
                elif source not in inside:
                    inside.add(source)
                    pending.append(source)
        nodes = [node for node in self._nodes if node in inside]
        self._root.add_module(
            name := f"part_{stage}", Part(list(inputs), nodes, outputs, self._weights, self._options)
        )
        results = self._graph.call_module(name, tuple(map(self._in_torch, inputs)))
        for place, node in enumerate(outputs):
            self._made[node] = self._graph.call_function(operator.getitem, (results, place))
