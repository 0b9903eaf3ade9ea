"""A model's layers with the edits that narrow each, and the Functions that come of applying some."""

import fnmatch
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import attrs

from irc import ops
from irc.core.element_type import boolean
from irc.core.errors import unknown_name
from irc.core.function import LEAST_OPSET, Function, all_nodes
from irc.core.node import Node
from irc.core.output import Output
from irc.passes import Manager
from irc.passes.cse import CommonSubexpressions
from irc.passes.simplify import no_op_removal

Inputs: TypeAlias = Callable[[Node], list[Output]]
"""For a node of the plan's Function, the inputs that its twin has by now in the copy that is edited."""
Edit: TypeAlias = Callable[[Inputs], Sequence[Output] | None]
"""Detached values for the outputs of a node, or None to leave it."""

SWITCHES = "layers that are narrowed"


class Range(NamedTuple):
    low: float
    high: float
    is_proven: bool

    def __str__(self) -> str:
        return f"{self.low:.3g}..{self.high:.3g} {'proven' if self.is_proven else 'observed'}"


@attrs.define(eq=False)
class Layer:
    """What is narrowed, or kept wide, as one."""

    node: Node
    """The one that gives it its name."""
    choice: str
    edits: dict[Node, Edit]
    weights: int
    """The bytes of its weights while they are wide."""
    range: Range | None = None

    @property
    def name(self) -> str:
        return self.node.name or next(iter(self.node.sources), self.node.outputs[0].label)


@attrs.define(eq=False)
class Plan:
    function: Function
    layers: list[Layer]
    least_opset: int
    followers: dict[Node, Edit] = attrs.field(factory=dict)
    """Edits of no layer, which look at what has become of their inputs."""
    finish: Callable[[Function], Function] = lambda function: function
    notes: list[str] = attrs.field(factory=list)

    def narrowed(self, layers: Iterable[Layer]) -> Function:
        edits = self.followers | {node: edit for layer in layers for node, edit in layer.edits.items()}
        function = self.finish(_edited(self.function, self.function.clone(), edits))
        Manager([no_op_removal, CommonSubexpressions()]).run(function)
        function.metadata[LEAST_OPSET] = max(self.least_opset, function.metadata.get(LEAST_OPSET, 0))
        return function

    def switched(self) -> Function:
        """With one more input, that says for each layer outside bodies whether it is narrowed."""
        copy, switches = self.function.clone(), ops.Parameter(boolean, [len(self.layers)], name=SWITCHES)
        twins = dict(zip(self.function.ordered_ops(), copy.ordered_ops(), strict=True))

        def either(index: int, node: Node, edit: Edit) -> Edit:
            def both(inputs: Inputs) -> Sequence[Output] | None:
                narrow, is_on = edit(inputs), ops.Gather(switches, index, 0)
                wide = node.clone_with_new_inputs(inputs(node)).outputs
                return narrow and [
                    ops.Select(is_on, *pair).output() for pair in zip(narrow, wide, strict=True)
                ]

            return both

        edits = {
            node: either(index, node, edit)
            for index, layer in enumerate(self.layers)
            for node, edit in layer.edits.items()
            if node in twins
        }
        pairs = list(zip(all_nodes(self.function), all_nodes(copy), strict=True))
        copy.parameters.append(switches)
        copy.adopt([switches])
        return _edited(self.function, copy, edits, pairs)


def _edited(
    function: Function, copy: Function, edits: Mapping[Node, Edit], pairs: Iterable[tuple[Node, Node]] = ()
) -> Function:
    twins = dict(pairs or zip(all_nodes(function), all_nodes(copy), strict=True))
    for node, twin in twins.items():
        owner = twin.function
        if node in edits and owner is not None and (values := edits[node](lambda old: twins[old].inputs)):
            owner.substitute(list(zip(twin.outputs, values, strict=True)))
    for part in reversed(list(copy.functions())):
        part.settle()
    return copy


def kept_nodes(function: Function, patterns: Collection[str]) -> set[Node]:
    """The nodes whose name, source, tensor or op one of the patterns fits."""
    names = {
        node: {
            node.name,
            node.type_info.name,
            *node.sources,
            *(n for value in node.outputs for n in value.names),
        }
        for node in (all_nodes(function) if patterns else ())
    }
    known = sorted({name for own in names.values() for name in own} - {""})
    fitting = set[str]()
    for pattern in patterns:
        found = [pattern] if pattern in known else fnmatch.filter(known, pattern.replace("[", "[[]"))
        if not found:
            raise unknown_name("node, tensor or op to keep called", pattern, known)
        fitting.update(found)
    return {node for node, own in names.items() if not own.isdisjoint(fitting)}
