"""The values of one graph by name, and the order in which its nodes are translated."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from irc.core.declaration import store
from irc.core.errors import IrcError
from irc.core.output import Output
from irc.core.terminals import Constant
from irc.formats.onnx import origin, ports, types
from irc.formats.onnx.context import Context
from irc.formats.onnx.protos import AttributeProto, GraphProto, NodeProto, TensorProto, TypeProto, text
from irc.formats.onnx.translation import Translation
from irc.ops.nn.packing import stays_packed

_LONGEST_SHARED_CONSTANT = 128


class Scope:
    """A graph or a function's body. It sees `outer` values, unless its own hide them."""

    def __init__(self, context: Context, outer: Mapping[str, Output] | None = None) -> None:
        self.context = context
        self.items: dict[Output, list[Output] | None] = {}
        """The items of sequences, where they are known."""
        self._outer = outer or {}
        self._values: dict[str, Output] = {}
        self._constants: dict[bytes, Output] = {}
        self._graph = GraphProto()

    def inner(self, context: Context, outer: Mapping[str, Output]) -> Scope:
        return Scope(context, outer)

    def define(self, name: str, value: Output, *, is_alias: bool = False) -> None:
        if name in self._values:
            raise IrcError(f'the value "{name}" is defined twice')
        self._values[name] = value
        if not is_alias:
            value.names += (text(name),)

    @cached_property
    def stored_types(self) -> dict[str, TypeProto]:
        """What the file says about values. It is often stale, so only Opaque nodes rely on it."""
        described = (*self._graph.value_info, *self._graph.output)
        return {port.name: port.type for port in described if port.type.ByteSize()}

    def convert_graph(self, graph: GraphProto) -> list[Output]:
        """The values of a graph's outputs. Its inputs must be defined already."""
        self._graph, inputs = graph, set(self._values)
        for tensor in graph.initializer:
            if tensor.name not in inputs:
                self.define(tensor.name, self._initializer(tensor))
        for sparse in graph.sparse_initializer:
            if sparse.values.name not in inputs:
                self.define(sparse.values.name, Constant(self.context.tensors.dense(sparse)).output())
        return self.convert(graph.node, [port.name for port in graph.output])

    def convert(self, nodes: Iterable[NodeProto], wanted: Sequence[str]) -> list[Output]:
        """The `wanted` values. A node that comes before its inputs waits for them."""
        waiting: dict[str, list[NodeProto]] = {}
        for first in nodes:
            ready = [first]
            while ready:
                node = ready.pop()
                if missing := self._add(node):
                    waiting.setdefault(missing, []).append(node)
                elif waiting:
                    ready += [later for name in node.output for later in waiting.pop(name, ())]
        if waiting:
            raise _why_stuck(waiting)
        try:
            return [self._value(name) for name in wanted]
        except KeyError as error:
            raise IrcError(f'the output "{error.args[0]}" is not defined') from None

    def _value(self, name: str) -> Output:
        return self._values[name] if name in self._values else self._outer[name]

    def _initializer(self, tensor: TensorProto) -> Output:
        if tensor.data_type in types.ELEMENT_TYPES:
            return self.context.tensors.constant(tensor)
        value = AttributeProto(name="value", type=AttributeProto.TENSOR, t=tensor)
        return Translation(
            self, NodeProto(op_type="Constant", output=[tensor.name], attribute=[value]), [], {}
        ).outputs()[0]

    def _packed_constant(self, node: NodeProto) -> list[Output]:
        """The value of a Constant node, if it is one that stays packed."""
        if _is_plain_constant(node) and node.attribute[0].name == "value" and not node.input:
            tensor = node.attribute[0].t
            kind = types.ELEMENT_TYPES.get(tensor.data_type)
            if kind and node.output[0] and stays_packed(kind, tensor.dims):
                return [self.context.tensors.constant(tensor)]
        return []

    def _add(self, node: NodeProto) -> Any:
        """Translate `node`, or give the name of an input that is not defined yet."""
        # Exporters repeat the same few small constants thousands of times.
        key = _constant_key(node)
        if key in self._constants:
            self.define(node.output[0], self._constants[key], is_alias=True)
            return None
        try:
            # A slice of a repeated field is made in one step, which iterating over it is not.
            inputs = [self._value(name) if name else None for name in node.input[:]]
            captures = {name: self._value(name) for name in origin.free_names(node)} if node.attribute else {}
        except KeyError as error:
            return error.args[0]
        translation = Translation(self, node, inputs, captures)
        names = list(filter(None, translation.names))
        try:
            outputs = self._packed_constant(node) or translation.outputs()
            for name, value in zip(names, outputs, strict=True):
                self.define(name, value)
        except IrcError as error:
            error.args = (f"{_label(node)}: {_without_anonymous_node(str(error))}",)
            raise
        if outputs and not (last := outputs[0].node).name and outputs[0] not in inputs:
            store(last, "name", text(node.name))
            store(last, "provenance", last.name or text(names[0]))
            if node.doc_string or node.metadata_props:
                last.metadata[origin.KEY] = ports.notes(node)
        if key and outputs:
            self._constants[key] = outputs[0]
        return None


def _is_plain_constant(node: NodeProto) -> bool:
    return node.op_type == "Constant" and not node.domain and len(node.attribute) == len(node.output) == 1


def _constant_key(node: NodeProto) -> bytes:
    """The value of a small Constant node as bytes; empty for any other node."""
    if not _is_plain_constant(node):
        return b""
    key = node.attribute[0].SerializeToString()
    return key if len(key) <= _LONGEST_SHARED_CONSTANT else b""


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
