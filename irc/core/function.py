"""A model: a graph with named inputs and outputs."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from irc.core import services, surgery, tables
from irc.core.backing import check_unchanged
from irc.core.errors import IrcError, UnsupportedError, ValidationError, expect, located
from irc.core.graph import post_order
from irc.core.interface import reshaped, unify_symbols, vouched_for
from irc.core.node import Node
from irc.core.output import Descriptor, Value
from irc.core.ports import Ports
from irc.core.relaxation import loose_axes, set_loose_axes
from irc.core.shape import PartialShape, ShapeLike, as_shape
from irc.core.terminals import Parameter, Result

if TYPE_CHECKING:
    import networkx

FIXED_RANKS = "fixed_ranks"
"""A key of `Function.metadata`, set by a reader whose translation of ops depends on their ranks."""
LEAST_OPSET = "least_opset"
"""Another: the oldest ONNX opset that has all that a transformation has brought in."""


class Function(Ports):
    """An SSA graph from `parameters` to `results`, which may be given by name.

    `sinks` are nodes that run for their effect, such as Assign. `metadata` holds what the source
    file said about the model, as JSON-like data under a key for each format.
    """

    def __init__(
        self,
        results: Sequence[Value] | Mapping[str, Value],
        parameters: Sequence[Parameter],
        name: str = "main",
        sinks: Sequence[Node] = (),
    ) -> None:
        expect(results, Iterable, "the results of a Function", "a list or a dict")
        expect(parameters, Iterable, "the parameters of a Function", "a list")
        super().__init__()
        self.name = name
        self._body_owners: tuple[int, list[Node]] | None = None
        self.metadata: dict[str, Any] = {}
        self.arguments: Sequence[Descriptor] | None = None
        """In a body: what `specialize` was last given."""
        self.parameters, self.sinks = list(parameters), list(sinks)
        for parameter in self.parameters:
            expect(parameter, Parameter, "each of a Function's parameters")
        if isinstance(results, Mapping):
            self.results = [Result(value, name=label) for label, value in results.items()]
        else:
            self.results = [v if isinstance(v, Result) else Result(v) for v in results]
        if len(set(self.parameters)) < len(self.parameters):
            raise IrcError("a Parameter is listed twice")
        shapes = unify_symbols([parameter.shape for parameter in self.parameters])
        self.adopt([*self.parameters, *self.results, *self.sinks])
        self._name_interface()
        for parameter, shape in zip(self.parameters, shapes, strict=True):
            if shape != parameter.shape:
                parameter.store_attribute("shape", shape)
                self._mark_stale([parameter])
        try:
            self.learn()
        except ValidationError:
            for node in self.ordered_ops()[::-1]:
                node.function, node.control_users = None, ()
                for output in node.outputs:
                    output.uses.clear()
            raise

    def _name_interface(self) -> None:
        for ports, stem in ((self.parameters, "input"), (self.results, "output")):
            taken = {port.name for port in (*self.parameters, *self.results)}
            for index, port in enumerate(ports):
                if not port.name:
                    own = [name for source in port.inputs for name in source.names]
                    port.name = next((name for name in own if name not in taken), f"{stem}_{index}")
                    while port.name in taken:
                        port.name += "_"
                    taken.add(port.name)

    # Queries.

    def functions(self) -> Iterator[Function]:
        """This Function and all the bodies within it, outer ones first."""
        yield self
        for node in self.body_owners():
            for body in node.bodies:
                yield from body.functions()

    def body_owners(self) -> list[Node]:
        if self._body_owners is None or self._body_owners[0] != self.revision:
            has_any = any(kind.has_bodies for kind in self.classes())
            self._body_owners = (
                self.revision,
                [n for n in self.ordered_ops() if n.has_bodies] if has_any else [],
            )
        return list(self._body_owners[1])

    def to_networkx(self) -> networkx.MultiDiGraph[Node]:
        """The nodes, with `op` and `name`, and an edge with its `value` and `index` for each input.

        A control edge has neither. Bodies are not entered.
        """
        import networkx

        graph: networkx.MultiDiGraph[Node] = networkx.MultiDiGraph(name=self.name)
        for node in self.ordered_ops():
            graph.add_node(node, op=node.type_info.name, name=node.name)
            for index, source in enumerate(node.inputs):
                graph.add_edge(source.node, node, value=source, index=index)
            graph.add_edges_from((earlier, node) for earlier in node.control_inputs)
        return graph

    # Edits. Each succeeds whole, or raises and changes nothing.

    def order_after(self, node: Node, earlier: Node) -> None:
        if node in post_order([earlier]):
            raise IrcError(f"{node!r}: running after {earlier!r} would make a cycle")
        self.adopt([earlier])
        self._set_controls(node, [*node.control_inputs, earlier])

    def reshape(self, shapes: Mapping[str, ShapeLike]) -> None:
        """Give inputs new shapes. Other inputs follow where they share a dimension's name."""
        expect(shapes, Mapping, "the argument of reshape", "a dict from input names to shapes")
        check_unchanged(self)
        wanted, places = {}, {parameter: at for at, parameter in enumerate(self.parameters)}
        named = {name: p for p in self.parameters[::-1] for name in (p.name, *p.output().names)}
        for name, shape in shapes.items():
            parameter = named[name] if name in named else self.parameter(name)
            with located(f"input {name}"):
                expect(shape, Iterable | None, "a shape", "a list or a string")
                wanted[places[parameter]] = as_shape(shape)
        nodes = list(all_nodes(self))
        ranks = {v: v.rank for n in nodes for v in n.outputs} if self.metadata.get(FIXED_RANKS) else {}
        before = [parameter.shape for parameter in self.parameters]
        after = reshaped(before, wanted)
        try:
            self.declare_shapes(after)
            for value, rank in ranks.items():
                is_known = value.rank is not None or value.node in places
                if is_known and rank not in (None, value.rank):
                    raise IrcError(f"{value} would not have the rank {rank}, for which the model was read")
        except IrcError:
            self.declare_shapes(before)
            raise
        for result in self.results:
            result.store_attribute("declared_shape", None)
        for at, axis in vouched_for(before, wanted, after):
            set_loose_axes(self.parameters[at], set(loose_axes(self.parameters[at])) - {axis})

    def declare_shapes(self, declared: Iterable[PartialShape]) -> None:
        """Give each Parameter exactly this shape, and infer anew. Unlike `reshape`, it undoes nothing."""
        for parameter, shape in zip(self.parameters, declared, strict=True):
            parameter.store_attribute("shape", shape)
        self.touch()
        self.infer_types()

    def specialize(self, arguments: Sequence[Descriptor] | None) -> None:
        """Infer a body's types for what its owner passes or, given None, for what it declares.

        After a ValidationError the body has its declared types.
        """
        known = self.arguments
        if known is not None and arguments is not None and all(map(Descriptor.says_same, known, arguments)):
            return self.learn()
        self.arguments = arguments
        for index, parameter in enumerate(self.parameters):
            parameter.argument = None if arguments is None else arguments[index]
        self.revision += 1
        try:
            return self.infer_types()
        except ValidationError:
            if arguments is not None:
                self.specialize(None)
            raise

    # Copies.

    def clone(self) -> Function:
        """An independent copy with its own nodes and bodies. Weights are shared."""
        self.settle()
        twins: dict[Node, Any] = {}
        for node in self.ordered_ops():
            twin = twins[node] = node.shallow_copy()
            twin.inputs[:] = [twins[source.node].outputs[source.index] for source in node.inputs]
            if node.control_inputs:
                twin.control_inputs = tuple([twins[earlier] for earlier in node.control_inputs])
        clone = Function([], [], self.name)
        clone.parameters, clone.results, clone.sinks = (
            [twins[node] for node in nodes] for nodes in (self.parameters, self.results, self.sinks)
        )
        clone._own(twins.values())
        clone._order = list(twins.values())
        clone.facts, clone.arguments = self.facts.copy(), self.arguments
        clone.metadata = copy.deepcopy(self.metadata)
        return clone

    def cut(self, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> Function:
        """A copy of the part between named values. By default it ends where this Function does.

        The Assigns of the variables that the part reads stay, with all that they need.
        """
        check_unchanged(self)
        listed = ([names] if isinstance(names, str) else names for names in (inputs, outputs))
        return built(surgery.cut(self, *listed))

    def join(self, other: Function, links: Mapping[str, str]) -> Function:
        """A copy of both, where each input of `other` in `links` reads the named output of this one.

        It may also name an input. Other inputs with the same name become one, and unlinked outputs remain.
        Each side keeps its own state: variables of `other` are renamed where names clash.
        """
        check_unchanged(self)
        check_unchanged(other)
        return built(surgery.joined(self, other, links))

    def __copy__(self) -> Function:
        return self.clone()

    def __deepcopy__(self, memo: Any) -> Function:
        return self.clone()

    def __reduce__(self) -> Any:
        check_unchanged(self)
        return unpickled, tables.flattened(self)

    def __str__(self) -> str:
        """The text form, with large constants left out."""
        return str(services.to_text()(self))

    def _repr_svg_(self) -> str | None:
        """How a notebook shows it: as a drawing, if Graphviz is installed."""
        with contextlib.suppress(UnsupportedError):
            return str(services.to_svg()(self))
        return None

    def __repr__(self) -> str:
        inputs = ", ".join(f"{p.name}: {p.element_type}{p.shape}" for p in self.parameters)
        outputs = ", ".join(f"{r.name}: {r.value.element_type}{r.value.partial_shape}" for r in self.results)
        return f"<Function {self.name}({inputs}) -> ({outputs}), {len(self.ordered_ops())} nodes>"


def built(plan: surgery.Blueprint) -> Function:
    function = Function(plan.results, plan.parameters, plan.name, plan.sinks)
    function.metadata = copy.deepcopy(plan.metadata)
    return function


def unpickled(*table: Any) -> Function:
    """Pickles name this function."""
    return built(tables.restored(*table))


def all_nodes(function: Function) -> Iterator[Node]:
    """Its own nodes in order, and then those of each body within it."""
    return (node for part in function.functions() for node in part.ordered_ops())
