"""The base class of ops that hold Functions."""

from collections.abc import Sequence
from typing import Any, Self

from irc.core.errors import IrcError
from irc.core.function import Function
from irc.core.limits import MAX_NESTING
from irc.core.node import Node
from irc.core.output import Output
from irc.core.terminals import Parameter, Result


class BodyNode(Node):
    """An op with attributes that are Functions, or tuples of them. It owns them.

    A body captures nothing: every outer value that it reads is an input of the node and a
    Parameter of the body. A body that already has an owner is cloned.
    """

    has_bodies, widens_floats = True, False

    def _start(self) -> None:
        super()._start()
        self._own_bodies(clone_all=False)
        for body in self.bodies:
            body.arguments = None
        self.nesting: int = 1 + max(
            (n.nesting for body in self.bodies for n in body.ordered_ops() if isinstance(n, BodyNode)),
            default=0,
        )
        if self.nesting > MAX_NESTING:
            raise IrcError(f"{self!r}: bodies are nested deeper than the limit of {MAX_NESTING}")

    def _own_bodies(self, *, clone_all: bool) -> None:
        def owned(value: Any) -> Any:
            if isinstance(value, tuple) and value and isinstance(value[0], Function):
                return tuple(map(owned, value))
            if isinstance(value, Function):
                value = value.clone() if clone_all or value.owner is not None else value
                value.owner = self
            return value

        for name, value in self.attributes.items():
            self.store_attribute(name, owned(value))

    @property
    def bodies(self) -> Sequence[Function]:
        groups = (v if isinstance(v, tuple) else (v,) for v in self.attributes.values())
        return [value for group in groups for value in group if isinstance(value, Function)]

    @property
    def is_pure(self) -> bool:  # type: ignore[override]
        return all(node.is_pure for body in self.bodies for node in body.ordered_ops())

    @property
    def can_evaluate(self) -> bool:
        inner = (node for body in self.bodies for node in body.ordered_ops())
        return super().can_evaluate and all(n.can_evaluate for n in inner if n.inputs and n.outputs)

    def shallow_copy(self) -> Self:
        twin = super().shallow_copy()
        twin._own_bodies(clone_all=True)
        return twin


def rewired(
    body: Function, parameters: Sequence[Parameter], inputs: Sequence[Output], results: Sequence[int]
) -> Function:
    """A copy of a body that reads `inputs`, made from new `parameters`, and has only some `results`."""
    values = inlined(body, inputs, keep_names=True)
    copy = Function([Result(values[i], name=body.results[i].name) for i in results], parameters, body.name)
    copy.metadata = dict(body.metadata)
    return copy


def inlined(body: Function, inputs: Sequence[Output], *, keep_names: bool = False) -> list[Output]:
    """Detached copies of a body's nodes that read `inputs`; the values of its results."""
    copies: dict[Node, Sequence[Output]] = {p: [v] for p, v in zip(body.parameters, inputs, strict=True)}
    for node in body.ordered_ops():
        if node not in copies and node.outputs:
            twin = node.clone_with_new_inputs([copies[v.node][v.index] for v in node.inputs])
            twin.name = node.name
            for new, old in zip(twin.outputs, node.outputs, strict=True):
                new.names = old.names if keep_names else ()
            twin.control_inputs = tuple(copies[earlier][0].node for earlier in node.control_inputs)
            copies[node] = twin.outputs
    return [copies[result.value.node][result.value.index] for result in body.results]
