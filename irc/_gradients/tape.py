"""Records a copy of a graph, and takes gradients back through it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from irc import ops
from irc._gradients.movement import through_positions
from irc._gradients.registry import SPELLINGS, Gradients, filled, find_rule, summed_to
from irc.core.composite import listed_outputs
from irc.core.errors import IrcError, UnsupportedError
from irc.core.graph import post_order
from irc.core.legalize import respelled
from irc.core.node import Node, op_name_of
from irc.core.output import Output
from irc.core.surgery import twin_reading


class Tape:
    """A value is active if it is a float, or may hold some, and depends on a watched one."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._active: set[Output] = set()
        self.stand_ins: dict[Output, Output] = {}
        """Parameters in the place of watched constants, which a decomposition would otherwise fold away."""

    def watch(self, value: Output) -> Output:
        """The value that later nodes must read."""
        if value.constant is not None:
            stand_in = ops.Parameter(value.element_type, value.partial_shape).output()
            self.stand_ins[stand_in], value = value, stand_in
        elif not isinstance(value.node, ops.Parameter):
            self._nodes.append(own := ops.Identity(value))
            value = own.output()
        self._active.add(value)
        return value

    def replay(
        self, nodes: Iterable[Node], twins: dict[Output, Output], watched: Collection[Output] = ()
    ) -> None:
        """Add the twin of each output to `twins`. An input that has none there is read as it is."""
        for node in nodes:
            if node.outputs and node.outputs[0] not in twins:
                twin = twin_reading(node, [twins.get(value, value) for value in node.inputs])
                twins.update(zip(node.outputs, self._recorded(twin), strict=True))
            twins.update({value: self.watch(twins[value]) for value in node.outputs if value in watched})

    def _recorded(self, node: Node) -> Sequence[Output]:
        floats = [
            v for v in node.outputs if v.element_type.is_float or v.element_type.kind in ("opaque", "dynamic")
        ]
        if not floats or self._active.isdisjoint(node.inputs):
            return node.outputs
        easier = listed_outputs(SPELLINGS[type(node)](node)) if type(node) in SPELLINGS else None
        if parts := easier or (None if find_rule(type(node)) else respelled(node)):
            twins, known = dict[Output, Output](), {node, *(value.node for value in node.inputs)}
            self.replay(post_order([part.node for part in parts], skip=known.__contains__), twins)
            return [twins.get(part, part) for part in parts]
        self._nodes.append(node)
        self._active.update(floats)
        return node.outputs

    def backward(self, seeds: Mapping[Output, Output], sources: Sequence[Output]) -> list[Output]:
        """The gradients of the watched `sources`, given those of some later values."""
        totals = dict(seeds)
        for node in reversed(self._nodes):
            if any(value in totals for value in node.outputs):
                try:
                    for source, found in self._pulled_back(node, totals):
                        totals[source] = totals[source] + found if source in totals else found
                except UnsupportedError as error:
                    raise (error if str(error).startswith("node ") else error.located(repr(node))) from None
        return [totals[source] if source in totals else filled(source, 0) for source in sources]

    def _pulled_back(self, node: Node, totals: Mapping[Output, Output]) -> list[tuple[Output, Output]]:
        rule: Callable[..., Gradients] | None = find_rule(type(node)) or (
            through_positions if node.moves else None
        )
        if rule is None:
            raise UnsupportedError(f"{op_name_of(node)} has no rule for its gradient")
        given = [
            totals[v] if v in totals else filled(v, 0) if v.element_type.is_float else None
            for v in node.outputs
        ]
        is_active = [source in self._active for source in node.inputs]
        items: Gradients = rule(node, *given, is_active=is_active) if node.bodies else rule(node, *given)
        items = items if isinstance(items, list | tuple) else [items]  # type: ignore[list-item]
        if len(items) > len(node.inputs):
            raise IrcError(f"{node!r}: its rule gives {len(items)} gradients for {len(node.inputs)} inputs")
        found = []
        for source, item, is_wanted in zip(node.inputs, items, is_active, strict=False):
            if is_wanted and (made := item() if callable(item) else item) is not None:
                found.append((source, summed_to(made, source)))
        return found
