"""Ownership of nodes: their order, their uses, and keeping their types current."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from irc.core.declaration import store
from irc.core.errors import IrcError
from irc.core.expression import Symbol
from irc.core.facts import Facts
from irc.core.memory import discard
from irc.core.node import Node
from irc.core.output import Input, Output
from irc.core.symint import SymInt
from irc.core.terminals import Constant, Parameter, Result

if TYPE_CHECKING:
    from irc.core.evaluator import Schedule

_LEARNING_ROUNDS = 8
_MAX_NAMES = 64  # Of one value; a chain of removed nodes would pile them up.


def post_order(roots: Iterable[Node], skip: Callable[[Node], bool] | None = None) -> list[Node]:
    """The nodes that `roots` depend on, each after its inputs, without those that `skip` picks."""
    order: list[Node] = []
    finished: dict[Node, bool] = {}
    path: list[Node] = []
    pending: list[Node | None] = [*reversed(list(roots))]
    while pending:
        node = pending.pop()
        if node is None:  # All that the latest open node needs is done.
            node = path.pop()
            finished[node] = True
            order.append(node)
        elif node in finished:
            if not finished[node]:
                raise IrcError(f"{node!r}: it lies on a cycle")
        elif skip is None or not skip(node):
            finished[node] = False
            path.append(node)
            pending.append(None)
            for value in node.inputs[::-1]:
                if not finished.get(value.node):
                    pending.append(value.node)
            if node.control_inputs:
                pending += node.control_inputs
    return order


class Graph:
    """The part of a Function that passes build on.

    A node lives while a Result, a sink or another live node needs it, and is released at once
    when none does. `substitute` leaves users stale rather than re-inferring them: their types
    stay true, and `walk` refreshes each node once, so a sweep is linear.
    """

    def __init__(self) -> None:
        self.parameters: list[Parameter] = []
        self.results: list[Result] = []
        self.sinks: list[Node] = []
        self.facts = Facts()
        self.owner: Node | None = None
        """The node whose body this is."""
        self.revision = 0
        """Grows with every change here or in a body."""
        self.dropped_bytes = 0
        """Of the weights of dead nodes. Those are cycles, so they wait for the garbage collector."""
        self.schedule: Schedule | None = None
        self._order: list[Node] | None = None
        self._classes: tuple[int, set[type[Node]]] | None = None
        self._has_stale = False

    def ordered_ops(self) -> list[Node]:
        """All nodes: Parameters first, each node after its inputs, and Results last."""
        if self._order is None:
            needed = [n for r in self.results for n in (r.inputs[0].node, *r.control_inputs)]
            self._order = post_order([*self.parameters, *needed, *self.sinks, *self.results])
        return list(self._order)

    def classes(self) -> set[type[Node]]:
        """The classes of the nodes, by which a pass can tell that it has nothing to do."""
        if self._classes is None or self._classes[0] != self.revision:
            self._classes = self.revision, set(map(type, self.ordered_ops()))
        return self._classes[1]

    def walk(self) -> Iterator[Node]:
        """The nodes in order with current types, skipping those that die on the way."""
        for node in self.ordered_ops():
            if node.function is self:
                if node.is_stale:
                    self.refresh(node)
                yield node
        self.settle()

    def substitute(self, pairs: Sequence[tuple[Output, Output]]) -> list[Node]:
        """For outputs of one node, let equal values take over their uses and names.

        Detached nodes under the new values join the Function, and inherit the provenance and
        control edges of the nodes that die. They are returned in order.
        """
        node = pairs[0][0].node
        moves = [(old, new, list(old.uses)) for old, new in pairs if new is not old]
        added = self.adopt([new.node for _, new, _ in moves])
        for old, new, uses in moves:
            for use in uses:
                self.connect(use, new)
            if not new.descriptor.says_same(old.descriptor):
                self._mark_stale(use.node for use in uses)
            if old.names:
                new.names, old.names = new.names + old.names[: max(_MAX_NAMES - len(new.names), 0)], ()
        successors = [new.node for _, new, _ in moves]
        if node.control_users and not any(output.uses for output in node.outputs):
            for user in node.control_users:
                others = [earlier for earlier in user.control_inputs if earlier is not node]
                self._set_controls(user, [*others, *successors, *node.control_inputs])
        heirs = [
            n for _, new, uses in moves for n in ([new.node] if new.node in added else [u.node for u in uses])
        ]
        dead = self.release(node, heirs)
        provenance = tuple([gone.provenance for gone in dead or [node] if gone.provenance])
        for heir in added:
            heir.provenance = provenance[0] if len(provenance) == 1 else provenance
            heir.device = heir.device or node.device
        if dead and added and not added[-1].name:
            added[-1].name = node.name
        for successor in successors:
            self.release(successor)
        return added

    def adopt(self, roots: Iterable[Node]) -> list[Node]:
        """Take in the detached nodes that `roots` depend on, and record their uses."""
        added = post_order(roots, skip=lambda node: node.function is self)
        listed = None
        for node in added:
            if node.function is not None:
                raise IrcError(f"{node!r}: it belongs to another Function; clone() that one first")
            if isinstance(node, Parameter):
                listed = listed or set(self.parameters)
                if node not in listed:
                    raise IrcError(f"{node!r}: it is used but is not among the Function's parameters")
        self._own(added)
        return added

    def _own(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            store(node, "function", self)
            for index, source in enumerate(node.inputs):
                source.uses[Input(node, index)] = None
            for earlier in node.control_inputs:
                earlier.control_users += (node,)
            self._has_stale |= node.is_stale
        self.touch()

    def connect(self, use: Input, source: Output) -> None:
        """Point one input at a value of this Function. Nothing is re-inferred or released."""
        del use.node.inputs[use.index].uses[use]
        use.node.inputs[use.index] = source
        source.uses[use] = None
        self._order = self.schedule = None

    def release(self, root: Node, heirs: Sequence[Node] = ()) -> list[Node]:
        """Drop `root` if nothing needs it, and so on upward. `heirs` take over control inputs."""
        dead, pending = [], [root]
        while pending:
            node = pending.pop()
            if node.function is not self or self._is_needed(node):
                continue
            dead.append(node)
            store(node, "function", None)
            if isinstance(node, Constant):
                self.dropped_bytes += discard(node.value)
            for index, source in enumerate(node.inputs):
                del source.uses[Input(node, index)]
                pending.append(source.node)
            if node.control_inputs:
                for heir in heirs:
                    self._set_controls(heir, [*heir.control_inputs, *node.control_inputs])
                for earlier in node.control_inputs:
                    earlier.control_users = tuple(n for n in earlier.control_users if n is not node)
                pending += node.control_inputs
        if dead:
            self.touch()
        return dead

    def _is_needed(self, node: Node) -> bool:
        for output in node.outputs:
            if output.uses:
                return True
        if node.control_users or node in self.sinks:
            return True
        return isinstance(node, Parameter) or (isinstance(node, Result) and node in self.results)

    def _set_controls(self, node: Node, controls: Iterable[Node]) -> None:
        for earlier in node.control_inputs:
            earlier.control_users = tuple(n for n in earlier.control_users if n is not node)
        node.control_inputs = tuple({n: None for n in controls if n is not node})
        for earlier in node.control_inputs:
            earlier.control_users += (node,)

    def touch(self) -> None:
        """Note a change of structure, here and in the Functions around this one."""
        self._order = self.schedule = None
        graph: Graph | None = self
        while graph is not None:
            graph.revision += 1
            owner, graph = graph.owner, None
            if owner is not None and (graph := owner.function) is not None:
                graph._mark_stale([owner])

    def _mark_stale(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            store(node, "is_stale", True)
            self._has_stale = True

    def refresh(self, node: Node) -> None:
        """Re-infer one node. Its users become stale if that changed anything."""
        before = [output.descriptor for output in node.outputs]
        node.infer()
        for output, known in zip(node.outputs, before, strict=False):
            # A Convert to integers looks back through small float tensors, whose types say nothing.
            if not output.descriptor.says_same(known) or (output.element_type.is_float and output.is_small):
                self._mark_stale(use.node for use in output.uses)

    def settle(self) -> None:
        """Re-infer every stale node."""
        if self._has_stale:
            for node in self.ordered_ops():
                if node.is_stale:
                    self.refresh(node)
            self._has_stale = False

    def learn(self) -> None:
        """Use the equalities that validation found to express sizes in fewer symbols."""
        for _ in range(_LEARNING_ROUNDS):
            self.settle()
            pairs = {pair: None for node in self.ordered_ops() for pair in node.equalities}
            if not [pair for pair in pairs if self.facts.learn(*pair)]:
                return
            self._apply_facts()
        self.settle()

    def assume(self, symbol: Symbol, size: SymInt) -> None:
        """Add a fact that was proved some other way, and infer what follows from it."""
        self.facts.record(symbol, size)
        self._apply_facts()
        self.learn()

    def _apply_facts(self) -> None:
        self._mark_stale(n for n in self.ordered_ops() if n.own_sizes or isinstance(n, Parameter))
        self.touch()

    def infer_types(self) -> None:
        """Forget all facts and hidden symbols, and validate and infer every node anew."""
        self.facts = Facts()
        for node in self.ordered_ops():
            if node.own_sizes:
                node.own_sizes = None
            node.infer()
        self._has_stale = False
        self.learn()

    def reinfer_after_edit(self, nodes: Iterable[Node]) -> None:
        """Bring types up to date after an edit that may have changed values."""
        self.touch()
        if self.facts.values:
            self.infer_types()
        else:
            self._mark_stale(nodes)
            self.learn()
        if self.owner is not None and self.owner.function is not None:
            self.owner.function.reinfer_after_edit([self.owner])
