"""Translating the nodes of one graph or function body."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from irc import ops
from irc.core.element_type import ElementType, dynamic
from irc.core.errors import IrcError, UnsupportedError, ValidationError
from irc.core.graph import post_order
from irc.core.limits import MAX_INFERRED_INPUT, MAX_NESTING
from irc.core.node import Node
from irc.core.output import Output
from irc.core.shape import PartialShape
from irc.core.symint import Dimension
from irc.formats.onnx import bodies, origin, ports, types
from irc.formats.onnx.converters import NEWEST_OPSET, Items, Whole, find_converter
from irc.formats.onnx.functions import FunctionKey, bound_nodes
from irc.formats.onnx.protos import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    TypeProto,
)
from irc.formats.onnx.tensors import TensorStore

_STANDARD_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training")
_PLAIN_ATTRIBUTES = {AttributeProto.INT: "i", AttributeProto.FLOAT: "f", AttributeProto.TYPE_PROTO: "tp"}
_LIST_ATTRIBUTES = {AttributeProto.INTS: "ints", AttributeProto.FLOATS: "floats"}


@dataclass(frozen=True)
class Context:
    """What a scope inherits from those around it."""

    tensors: TensorStore
    opsets: Mapping[str, int]
    functions: Mapping[FunctionKey, FunctionProto]
    sizes: Mapping[str, Dimension] = field(default_factory=dict)
    """The named dimensions that stored shapes may refer to."""
    depth: int = 0
    keeps_ops_whole: bool = True
    """False within the definition of a standard op, which as a whole is already a Call."""

    def nested(self, **changes: Any) -> Context:
        if self.depth >= MAX_NESTING:
            raise IrcError(f"bodies are nested deeper than the limit of {MAX_NESTING}")
        return replace(self, depth=self.depth + 1, **changes)


class Scope:
    """The values of one graph by name, to which `convert` adds."""

    def __init__(self, context: Context, outer: Mapping[str, Output] | None = None) -> None:
        self.context = context
        self._outer = outer or {}
        self._values: dict[str, Output] = {}
        self._items: dict[Output, Items] = {}
        self._graph: GraphProto | None = None
        self._stored_types: dict[str, TypeProto] | None = None

    def define(self, name: str, value: Output) -> None:
        if name in self._values:
            raise IrcError(f'the value "{name}" is defined twice')
        self._values[name] = value
        if name not in value.names:
            value.names += (name,)

    def find(self, name: str) -> Output | None:
        return self._values.get(name, self._outer.get(name))

    def convert_graph(self, graph: GraphProto) -> list[Output]:
        """The values of a graph's outputs. Its inputs must be defined already."""
        self._graph, inputs = graph, set(self._values)
        for tensor in graph.initializer:
            if tensor.name not in inputs:
                self.define(tensor.name, self._initializer(tensor))
        for sparse in graph.sparse_initializer:
            if sparse.values.name not in inputs:
                self.define(sparse.values.name, ops.Constant(self.context.tensors.dense(sparse)).output())
        return self.convert(graph.node, [port.name for port in graph.output])

    def convert(self, nodes: Iterable[NodeProto], wanted: Sequence[str]) -> list[Output]:
        """The `wanted` values. A node that comes before its inputs waits for them."""
        waiting: dict[str, list[NodeProto]] = {}
        for first in nodes:
            ready = [first]
            while ready:
                node = ready.pop()
                captures = origin.free_names(node) if node.attribute else []
                names = [*node.input, *captures]
                values = [self.find(name) if name else None for name in names]
                if None in values and (missing := [n for n in names if n and self.find(n) is None]):
                    waiting.setdefault(missing[0], []).append(node)
                    continue
                count = len(names) - len(captures)
                self._add(node, values[:count], dict(zip(captures, values[count:], strict=True)))  # type: ignore[arg-type]
                if waiting:
                    ready += [later for name in node.output for later in waiting.pop(name, ())]
        if waiting:
            raise _why_stuck(waiting)
        if undefined := [name for name in wanted if self.find(name) is None]:
            raise IrcError(f'the output "{undefined[0]}" is not defined')
        return [value for name in wanted if (value := self.find(name)) is not None]

    def _initializer(self, tensor: TensorProto) -> Output:
        if tensor.data_type in types.ELEMENT_TYPES:
            return ops.Constant(self.context.tensors.array(tensor)).output()
        value = AttributeProto(name="value", type=AttributeProto.TENSOR, t=tensor)
        node = NodeProto(op_type="Constant", output=[tensor.name], attribute=[value])
        return self._opaque(node, [], {}, "irc has no such element type")[0]

    def _add(self, node: NodeProto, inputs: list[Output | None], captures: dict[str, Output]) -> None:
        names = list(node.output)
        while inputs and inputs[-1] is None:
            inputs.pop()
        while names and not names[-1]:
            names.pop()
        try:
            if node.domain == "ai.onnx":
                node = copy.deepcopy(node)
                node.domain = ""
            if node.domain not in self.context.opsets:
                raise IrcError(f'the model imports no opset of the domain "{node.domain}"')
            try:
                outputs = self._translated(node, inputs, captures, names)
            except UnsupportedError as error:
                outputs = self._opaque(node, inputs, captures, str(error))
            except ValidationError as error:
                # ONNX allows much on strings and other values that irc's ops do not.
                if all(_is_numeric(value) for value in (*inputs, *captures.values()) if value is not None):
                    raise
                outputs = self._opaque(node, inputs, captures, str(error).partition("\n")[0])
            for name, value in zip(filter(None, names), outputs, strict=True):
                self.define(name, value)
        except IrcError as error:
            error.args = (f"{_label(node)}: {_without_anonymous_node(str(error))}",)
            raise
        if outputs and not (last := outputs[0].node).name and outputs[0] not in inputs:
            last.name, last.provenance = node.name, node.name or next(filter(None, names))
            if node.doc_string or node.metadata_props:
                last.metadata[origin.KEY] = ports.notes(node)

    def _translated(
        self, node: NodeProto, inputs: list[Output | None], captures: dict[str, Output], names: list[str]
    ) -> list[Output]:
        """A value for each output that has a name."""
        context, domain, op_type = self.context, node.domain, node.op_type
        if context.functions and (local := context.functions.get((domain, op_type, node.overload))):
            return self._called(node, local, inputs, captures, context.keeps_ops_whole)
        if domain not in _STANDARD_DOMAINS:
            raise UnsupportedError(f"irc does not know the domain {domain}")
        opset = context.opsets[domain]
        converter = None if domain else find_converter(op_type, opset)
        if opset > NEWEST_OPSET and _schemas().last_changed(node, opset) > NEWEST_OPSET:
            converter = None
        failure = UnsupportedError(f"irc does not know this op in opset {opset}")
        if converter is not None:
            given: list[Any] = inputs
            if converter.takes_items and inputs:
                if inputs[0] not in self._items:
                    raise UnsupportedError("the length of the sequence is not known")
                given = [self._items[given[0]], *inputs[1:]]
            try:
                result = converter(given, self._attributes(node, captures), names)
            except UnsupportedError as error:
                failure = error
            except (ValueError, IndexError, ArithmeticError) as error:
                raise ValidationError(f"its inputs and attributes do not fit together: {error}") from error
            else:
                if isinstance(result, Items):
                    return self._sequence(node, inputs, result)
                read = [*inputs, *captures.values(), *(given[0] if converter.takes_items else ())]
                return self._finished(node, result, [v for v in read if v is not None], converter.in_parts)
        if definition := _schemas().function_body(node, opset, inputs):
            return self._called(node, definition, inputs, captures, keeps_ops_whole=False)
        raise failure

    def _finished(self, node: NodeProto, result: Any, inputs: list[Output], in_parts: bool) -> list[Output]:
        """A converter's result, as one Call where it would take the writer more than one node."""
        is_whole = isinstance(result, Whole)
        result = result.result if is_whole else result
        made = (
            result.outputs if isinstance(result, Node) else result if isinstance(result, list) else [result]
        )
        names = node.output
        if len(names) > len(made) and any(names[len(made) :]):
            raise UnsupportedError(f"{len(names)} outputs are not supported")
        outputs = [value.output() for value, name in zip(made, names, strict=False) if name]
        known = {value.node for value in inputs}
        if len(outputs) == 1 and not is_whole and known.issuperset([v.node for v in outputs[0].node.inputs]):
            return outputs
        parts = post_order([value.node for value in outputs], skip=known.__contains__)
        steps = [part for part in parts if not isinstance(part, ops.Constant)]
        if len(steps) > 1 and any(value.element_type is dynamic for value in inputs):
            raise UnsupportedError("the element type of an input is not known")
        if self.context.keeps_ops_whole and (is_whole or (len(steps) > 1 and not in_parts)):
            captures = origin.free_names(node)
            values = [self._passed(name) for name in (*node.input, *captures) if name]
            return self._call(node, values, captures, bodies.enclosed(parts, values, outputs))
        for step in steps:
            step.provenance = node.name or names[0]
        return outputs

    def _passed(self, name: str) -> Output:
        return self._values[name] if name in self._values else self._outer[name]

    def _called(
        self,
        node: NodeProto,
        function: FunctionProto,
        inputs: list[Output | None],
        captures: dict[str, Output],
        keeps_ops_whole: bool,
    ) -> list[Output]:
        if len(inputs) > len(function.input) or any(node.output[len(function.output) :]):
            raise ValidationError("it has more inputs or outputs than its function")
        opsets = {**self.context.opsets, **ports.opset_versions(function.opset_import)}
        context = self.context.nested(opsets=opsets, sizes={}, keeps_ops_whole=keeps_ops_whole)
        given = {name: v for name, v in zip(function.input, inputs, strict=False) if v is not None}
        values = [*given.values(), *captures.values()]

        def build(arguments: list[Output]) -> list[Output]:
            scope = Scope(context, dict(zip(captures, arguments[len(given) :], strict=True)))
            for name, value, argument in zip(given, values, arguments, strict=False):
                scope.define(name, ops.Constant(value.constant).output() if _is_copied(value) else argument)
            nodes = bound_nodes(function, node, absent=set(function.input) - set(given))
            return scope.convert(nodes, [a for a, b in zip(function.output, node.output, strict=False) if b])

        return self._call(node, values, list(captures), bodies.traced(build, [*map(bodies.informed, values)]))

    def _call(self, node: NodeProto, values: list[Output], captures: list[str], body: Any) -> list[Output]:
        return ops.Call(values, body, node.op_type, self._origin(node, captures)).outputs

    def _origin(self, node: NodeProto, captures: list[str]) -> origin.Origin:
        whole = copy.deepcopy(node)
        self.context.tensors.embed(whole)
        return origin.record(whole, self.context.opsets.get(node.domain, 1), captures)

    def _sequence(self, node: NodeProto, inputs: list[Output | None], items: Items) -> list[Output]:
        """The sequence itself, for readers that need more than its items."""
        kind = types.sequence_of(items.element_type)
        [sequence] = self._opaque(node, inputs, {}, "irc cannot compute a sequence", [kind])
        self._items[sequence] = items
        return [sequence]

    def _opaque(
        self,
        node: NodeProto,
        inputs: list[Output | None],
        captures: dict[str, Output],
        reason: str,
        kinds: Sequence[ElementType] = (),
    ) -> list[Output]:
        shapes = [PartialShape() for _ in kinds]
        if not kinds:
            protos = self._output_types(node, inputs)
            kinds = [types.value_type(proto) for proto in protos]
            shapes = [ports.stored_shape(proto, self.context.sizes) for proto in protos]
        values = [value for value in (*inputs, *captures.values()) if value is not None]
        op_type = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        recorded = self._origin(node, list(captures))
        return ops.Opaque(values, op_type, tuple(kinds), tuple(shapes), recorded, reason).outputs

    def _output_types(self, node: NodeProto, inputs: list[Output | None]) -> list[TypeProto]:
        if self._stored_types is None:
            described = () if self._graph is None else (*self._graph.value_info, *self._graph.output)
            self._stored_types = {port.name: port.type for port in described if port.type.ByteSize()}
        found = {name: self._stored_types.get(name) for name in node.output if name}
        inferred = {}
        if None in found.values() and node.domain in _STANDARD_DOMAINS and node.domain in self.context.opsets:
            inferred = _schemas().output_types(node, self.context.opsets, inputs)
        return [proto or inferred.get(name) or TypeProto() for name, proto in found.items()]

    def _attributes(self, node: NodeProto, captures: dict[str, Output]) -> dict[str, Any]:
        return {attribute.name: self._attribute(attribute, captures) for attribute in node.attribute}

    def _attribute(self, attribute: AttributeProto, captures: dict[str, Output]) -> Any:
        kind = attribute.type
        if kind in _PLAIN_ATTRIBUTES:
            return getattr(attribute, _PLAIN_ATTRIBUTES[kind])
        if kind in _LIST_ATTRIBUTES:
            return tuple(getattr(attribute, _LIST_ATTRIBUTES[kind]))
        match kind:
            case AttributeProto.TENSOR:
                return self.context.tensors.array(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.context.tensors.dense(attribute.sparse_tensor)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="surrogateescape")
            case AttributeProto.STRINGS:
                return tuple(text.decode(errors="surrogateescape") for text in attribute.strings)
            case AttributeProto.GRAPH:
                return _Subgraph(attribute.g, self.context.nested(), captures)
        raise UnsupportedError(f"the type of the attribute {attribute.name} is not supported")


class _Subgraph:
    def __init__(self, graph: GraphProto, context: Context, outer: dict[str, Output]) -> None:
        self._graph, self._context, self._outer = graph, context, outer
        self.captures = list({value: None for value in outer.values() if not _is_copied(value)})
        self.input_ranks = [ports.stored_shape(port.type, {}).rank for port in graph.input]

    def __call__(self, arguments: Sequence[Output], captured: Sequence[Output]) -> list[Output]:
        if len(arguments) != len(self.input_ranks):
            raise IrcError(f"its body has {len(self.input_ranks)} inputs, not {len(arguments)}")
        inside = dict(zip(self.captures, captured, strict=True))
        visible = {
            name: inside[value] if value in inside else ops.Constant(value.constant).output()
            for name, value in self._outer.items()
        }
        scope = Scope(self._context, visible)
        for port, argument in zip(self._graph.input, arguments, strict=True):
            scope.define(port.name, argument)
        return scope.convert_graph(self._graph)


def _is_copied(value: Output) -> bool:
    """A body gets its own copy of a small constant, so that converters see it as one."""
    return isinstance(value.node, ops.Constant) and value.node.value.size <= MAX_INFERRED_INPUT


def _is_numeric(value: Output) -> bool:
    return value.element_type.kind not in ("string", "opaque", "dynamic")


def _schemas() -> Any:
    from irc.formats.onnx import schemas

    return schemas


def _label(node: NodeProto) -> str:
    if node.name or not any(node.output):
        return f'node "{node.name}" ({node.op_type})'
    return f'node for "{next(filter(None, node.output))}" ({node.op_type})'


def _without_anonymous_node(message: str) -> str:
    """Nodes are named after they are built, so their own errors do not say which they are."""
    return message.partition("): ")[2] if message.startswith("node (") else message


def _why_stuck(waiting: Mapping[str, list[NodeProto]]) -> IrcError:
    needs = {output: name for name, nodes in waiting.items() for node in nodes for output in node.output}
    for name, nodes in waiting.items():
        if name not in needs:
            return IrcError(f'{_label(nodes[0])}: its input "{name}" is not defined')
    seen, name = set(), next(iter(waiting))
    while name not in seen:
        seen.add(name)
        name = needs[name]
    return IrcError(f'the graph has a cycle through the value "{name}"')
