"""Translating one ONNX node: by its converter, else by a function's body, else as an Opaque node."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from irc import ops
from irc.core.element_type import dynamic
from irc.core.errors import ElementTypeError, IrcError, UnsupportedError, ValidationError
from irc.core.function import Function
from irc.core.graph import post_order
from irc.core.limits import MAX_INFERRED_INPUT
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import find_vendor_op
from irc.formats.onnx import bodies, origin, ports, types, versions
from irc.formats.onnx.converters import NEWEST_OPSET, Converter, Items, Whole, find_converter
from irc.formats.onnx.functions import bound_nodes
from irc.formats.onnx.protos import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, text
from irc.ops.idioms import built_in

if TYPE_CHECKING:
    from irc.formats.onnx.context import Context
    from irc.formats.onnx.scope import Scope

_STANDARD_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training")
_PLAIN_ATTRIBUTES = {AttributeProto.INT: "i", AttributeProto.FLOAT: "f"}
_LIST_ATTRIBUTES = {AttributeProto.INTS: "ints", AttributeProto.FLOATS: "floats"}


class Translation:
    """A node with its `inputs`, None where left out, and the values that its subgraphs read."""

    def __init__(
        self, scope: Scope, node: NodeProto, inputs: list[Output | None], captures: dict[str, Output]
    ) -> None:
        if node.domain == "ai.onnx":
            node = copy.deepcopy(node)
            node.domain = ""
        self.scope, self.context, self.node = scope, scope.context, node
        self.inputs, self.captures, self.names = inputs, captures, node.output[:]
        self.values = [value for value in (*inputs, *captures.values()) if value is not None]
        self._is_nonstandard = False
        while inputs and inputs[-1] is None:
            inputs.pop()
        while self.names and not self.names[-1]:
            self.names.pop()

    def outputs(self) -> list[Output]:
        """A value for each output that has a name."""
        try:
            return self._translated()
        except UnsupportedError as error:
            return self._opaque(str(error), self._output_types())
        except ValidationError as error:
            if not self._is_limit_of_irc(error):
                raise
            return self._opaque(str(error).partition("\n")[0], self._output_types())

    def _is_limit_of_irc(self, fault: ValidationError) -> bool:
        """ONNX allows element types, such as strings, in places where irc's ops do not."""
        if any(value.element_type.kind in ("string", "opaque", "dynamic") for value in self.values):
            return True
        return isinstance(fault, ElementTypeError) and not self.captures and bool(self._inferred_types())

    def _translated(self) -> list[Output]:
        context, node, domain = self.context, self.node, self.node.domain
        if domain and (kind := find_vendor_op(domain, node.op_type, context.opsets.get(domain, 1))):
            from irc.formats.onnx.vendors import built

            with suppress(UnsupportedError):  # It is another op of that name.
                return self._wanted(built(kind, self.inputs, self._attributes))
        if context.functions and (local := context.functions.get((domain, node.op_type, node.overload))):
            body = self._body(local, context.keeps_ops_whole)
            record = self._origin()
            record["digest"] = bodies.digest(body)
            return ops.Call(self.values, body, node.op_type, record).outputs
        if versions.is_contrib(domain, node.op_type):
            return self._contrib()
        if domain not in _STANDARD_DOMAINS:
            raise UnsupportedError(f"irc does not know the domain {domain}")
        if (opset := context.opsets.get(domain)) is None:
            raise IrcError(f"the model imports no opset of {domain or 'the standard domain'}")
        converter = find_converter(node.op_type, opset, domain)
        if converter is None or (
            opset > NEWEST_OPSET and _schemas().last_changed(node, opset) > NEWEST_OPSET
        ):
            reason = f"irc does not know this op in opset {opset}"
        else:
            try:
                return self._converted(converter)
            except UnsupportedError as error:
                reason = str(error)
        if definition := _schemas().function_body(node, opset, self.inputs):
            return self._call(self._body(definition, keeps_ops_whole=False))
        raise UnsupportedError(reason)

    def _contrib(self) -> list[Output]:
        """No standard says which forms of these ops are invalid, so any other passes through."""
        domain, op_type = self.node.domain, self.node.op_type
        opset = self.context.opsets.get(domain, 1)
        converter = find_converter(op_type, opset, domain)
        if converter is None or (domain and opset != 1):
            raise UnsupportedError(f"irc does not know this op in opset {opset} of {domain}")
        try:
            outputs = self._wanted(self._called(converter, self.inputs))
        except ValidationError as error:
            raise UnsupportedError(str(error).partition("\n")[0]) from error
        return self._packed(outputs, {value.node for value in self.values}, is_whole=True, in_parts=False)

    def _called(self, converter: Converter, inputs: list[Any]) -> Any:
        try:
            return converter(inputs, self._attributes, self.names, len(self.node.output))
        except (ValueError, IndexError, ArithmeticError) as error:
            raise ValidationError(f"its inputs and attributes do not fit together: {error}") from error

    @cached_property
    def _attributes(self) -> dict[str, Any]:
        return {attribute.name: self._attribute(attribute) for attribute in self.node.attribute[:]}

    def _converted(self, converter: Converter) -> list[Output]:
        given: list[Any] = self.inputs
        known = self.values
        if converter.takes_items and given and given[0] is not None:
            given = [self._items(given[0]), *given[1:]]
            known = known + (given[0].known or [])
        result = self._called(converter, given)
        if self.node.op_type == "Identity" and given[0].element_type.kind == "opaque":
            result = self._items(given[0])._replace(value=result.output())
        if isinstance(result, Items):
            self.scope.items[result.value], self.context.item_ranks[result.value] = result.known, result.rank
            result = result.value
        if self.node.domain:
            result = result if isinstance(result, Whole) else Whole(result)
        is_whole = isinstance(result, Whole)
        outputs = self._wanted(result.result if is_whole else result)
        opset = max(self.context.opsets.get("", 0), versions.OLDEST_OPSET)
        if self.values and versions.departs_from(
            opset, self.node.op_type, self._attributes, self.values + outputs
        ):
            is_whole = self._is_nonstandard = True
        return self._packed(outputs, {value.node for value in known}, is_whole, converter.in_parts)

    def _items(self, value: Output) -> Items:
        return Items(value, self.scope.items.get(value), _item_rank(value, self.context))

    def _wanted(self, result: Node | Output | list[Node | Output]) -> list[Output]:
        if isinstance(result, Node) and len(result.outputs) == len(self.names) == 1:
            return list(result.outputs)
        made = (
            result.outputs if isinstance(result, Node) else result if isinstance(result, list) else [result]
        )
        if len(self.names) > len(made):
            raise UnsupportedError(f"{len(self.names)} outputs are not supported")
        return [value.output() for value, name in zip(made, self.names, strict=False) if name]

    def _packed(
        self, outputs: list[Output], known: set[Node], is_whole: bool, in_parts: bool
    ) -> list[Output]:
        """`outputs`, as one Call where the writer would need more than one node for them."""
        if (
            len(outputs) == 1
            and not is_whole
            and all([v.node in known or not v.node.inputs for v in outputs[0].node.inputs])
        ):
            return outputs
        parts = post_order([value.node for value in outputs], skip=known.__contains__)
        steps = [part for part in parts if part.inputs]
        if len(steps) > 1 and any(value.element_type is dynamic for value in self.values):
            raise UnsupportedError("the element type of an input is not known")
        if self.context.keeps_ops_whole and (is_whole or (len(steps) > 1 and not in_parts)):
            return self._call(bodies.enclosed(parts, self.values, outputs))
        for step in steps:
            step.provenance = text(self.node.name or self.names[-1])
        return outputs

    def _body(self, function: FunctionProto, keeps_ops_whole: bool) -> Function:
        if len(self.inputs) > len(function.input) or len(self.names) > len(function.output):
            raise ValidationError("it has more inputs or outputs than its function")
        opsets = {**self.context.opsets, **ports.opset_versions(function.opset_import)}
        context = self.context.nested(self.node, opsets=opsets, sizes={}, keeps_ops_whole=keeps_ops_whole)
        given = [name for name, value in zip(function.input, self.inputs, strict=False) if value is not None]
        wanted = [inner for inner, outer in zip(function.output, self.names, strict=False) if outer]

        def build(arguments: list[Output]) -> list[Output]:
            inside = list(map(_inside, self.values, arguments))
            scope = self.scope.inner(context, dict(zip(self.captures, inside[len(given) :], strict=True)))
            for name, value in zip(given, inside, strict=False):
                scope.define(name, value)
            return scope.convert(bound_nodes(function, self.node, set(function.input) - set(given)), wanted)

        parameters = [bodies.informed(value) for value in self.values]
        for parameter, name in zip(parameters, given, strict=False):
            parameter.name = text(name)
        return bodies.traced(build, parameters)

    def _call(self, body: Function) -> list[Output]:
        return ops.Call(self.values, body, self.node.op_type, self._origin()).outputs

    def _opaque(self, reason: str, protos: Sequence[TypeProto]) -> list[Output]:
        kinds = tuple(map(types.value_type, protos))
        shapes = tuple(ports.stored_shape(proto, self.context.sizes) for proto in protos)
        recorded = self._origin()
        op_type = ".".join(filter(None, (recorded["domain"], recorded["op_type"])))
        return ops.Opaque(self.values, op_type, kinds, shapes, recorded, reason).outputs

    def _origin(self) -> origin.Origin:
        node = copy.deepcopy(self.node)
        if not all(
            isinstance(name, str) for name in (node.domain, node.op_type, node.overload, *self.captures)
        ):
            raise IrcError("it holds a name that is not UTF-8")
        self.context.tensors.embed(node)
        record = origin.record(node, self.context.opsets.get(node.domain, 1), list(self.captures))
        if self._is_nonstandard:
            record["is_nonstandard"] = True
        if versions.is_contrib(node.domain, node.op_type):
            record["is_extension"] = True
        return record

    def _output_types(self) -> list[TypeProto]:
        stored = [(name, self.scope.stored_types.get(name)) for name in self.names if name]
        inferred = {} if all(proto for _, proto in stored) else self._inferred_types()
        return [proto or inferred.get(name) or TypeProto() for name, proto in stored]

    def _inferred_types(self) -> dict[str, TypeProto]:
        """Empty where ONNX does not know the op, or finds the node invalid."""
        node, opsets = self.node, self.context.opsets
        if node.domain not in _STANDARD_DOMAINS or node.domain not in opsets:
            return {}
        found: dict[str, TypeProto] = _schemas().output_types(node, opsets, self.inputs)
        return found

    def _attribute(self, attribute: AttributeProto) -> Any:
        kind = attribute.type
        if kind in _PLAIN_ATTRIBUTES:
            return getattr(attribute, _PLAIN_ATTRIBUTES[kind])
        if kind in _LIST_ATTRIBUTES:
            return tuple(getattr(attribute, _LIST_ATTRIBUTES[kind])[:])
        match kind:
            case AttributeProto.TENSOR:
                return self.context.tensors.array(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.context.tensors.dense(attribute.sparse_tensor)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="surrogateescape")
            case AttributeProto.STRINGS:
                return tuple(text.decode(errors="surrogateescape") for text in attribute.strings)
            case AttributeProto.TYPE_PROTO:
                return attribute.tp
            case AttributeProto.GRAPH:
                context = self.context.nested(self.node, attribute.name)
                return _Subgraph(attribute.g, self.scope, context, self.captures)
        raise UnsupportedError(f"the type of the attribute {attribute.name} is not supported")


class _Subgraph:
    """The converters' `Subgraph`."""

    def __init__(self, graph: GraphProto, scope: Scope, context: Context, outer: dict[str, Output]) -> None:
        self._graph, self._scope, self._context, self._outer = graph, scope, context, outer
        self.lost_ranks = context.lost_ranks.setdefault(context.path, set())
        self.captures = list({value: None for value in outer.values() if not _is_copied(value)})
        self.input_ranks = [ports.stored_shape(port.type, {}).rank for port in graph.input]

    def __call__(self, arguments: Sequence[Output], captured: Sequence[Output]) -> list[Output]:
        if len(arguments) != len(self.input_ranks):
            raise IrcError(f"its body has {len(self.input_ranks)} inputs, not {len(arguments)}")
        passed = dict(zip(self.captures, captured, strict=True))
        visible = {name: _inside(value, passed.get(value, value)) for name, value in self._outer.items()}
        scope = self._scope.inner(self._context, visible)
        for port, argument in zip(self._graph.input, arguments, strict=True):
            scope.define(port.name, argument)
            self._context.item_ranks[argument] = types.item_rank(port.type)
        self._context.item_ranks.update(
            {inner: _item_rank(outer, self._context) for outer, inner in passed.items()}
        )
        return scope.convert_graph(self._graph)


def _item_rank(value: Output, context: Context) -> int | None:
    """What a node with bodies gives has the rank that its bodies give."""
    if value in context.item_ranks or value.element_type.kind != "opaque":
        return context.item_ranks.get(value)
    place = value.index - len(value.node.outputs)
    ranks = {_item_rank(body.results[place].value, context) for body in value.node.bodies} - {None}
    return ranks.pop() if len(ranks) == 1 else None


def _is_copied(value: Output) -> bool:
    """A body gets its own copy of a small constant, so that converters see it as one."""
    return isinstance(value.node, ops.Constant) and value.node.value.size <= MAX_INFERRED_INPUT


def _inside(value: Output, passed: Output) -> Output:
    return ops.Constant(built_in(value)).output() if _is_copied(value) else passed


def _schemas() -> Any:
    from irc.formats.onnx import schemas

    return schemas
