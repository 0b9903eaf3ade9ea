"""Runs nodes with their reference kernels, freeing each value after its last use."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextvars import ContextVar

from irc.core.element_type import Array
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.node import Node
from irc.core.output import Output
from irc.core.terminals import Parameter, Result

Runner = Callable[[Node, list[Array]], list[Array]]
"""Runs one node. Pass one to observe or time a run."""

VARIABLES: ContextVar[MutableMapping[str, Array]] = ContextVar("variables")
"""The state that ReadValue and Assign work on. A backend sets it for the length of a call."""

RUNNER: ContextVar[Runner | None] = ContextVar("runner", default=None)
"""The runner of each `evaluate` that is given none. Unlike an argument, it reaches the nodes of bodies."""


class Schedule:
    """Nodes in order, each with the values that are dead after it."""

    def __init__(self, nodes: Sequence[Node], wanted: Sequence[Output]) -> None:
        self.wanted = wanted
        last = {value: node for node in nodes for value in (*node.outputs, *node.inputs)}
        for value in wanted:
            last.pop(value, None)
        self.steps: dict[Node, list[Output]] = {node: [] for node in nodes}
        for value, node in last.items():
            self.steps[node].append(value)

    def run(self, given: Mapping[Output, Array], runner: Runner | None = None) -> list[Array]:
        live = dict(given)
        for node, dead in self.steps.items():
            inputs = [live[source] for source in node.inputs]
            results = node.run(inputs) if runner is None else runner(node, inputs)
            live.update(zip(node.outputs, results, strict=True))
            del inputs, results
            for value in dead:
                del live[value]
        return [live[value] for value in self.wanted]


def evaluate(function: Function, inputs: Sequence[Array], runner: Runner | None = None) -> list[Array]:
    """The results for one array for each Parameter. The inputs are not checked."""
    if function.schedule is None:
        nodes = [n for n in function.ordered_ops() if not isinstance(n, Parameter | Result)]
        function.schedule = Schedule(nodes, [result.value for result in function.results])
    given = {p.output(): array for p, array in zip(function.parameters, inputs, strict=True)}
    return function.schedule.run(given, runner or RUNNER.get())


def evaluate_outputs(wanted: Sequence[Output], given: Mapping[Output, Array]) -> list[Array]:
    """Compute values, detached or not, from Constants and from the `given` values."""
    known = {value.node for value in given if all(out in given for out in value.node.outputs)}
    nodes = post_order((value.node for value in wanted), skip=known.__contains__)
    return Schedule(nodes, wanted).run(given)
