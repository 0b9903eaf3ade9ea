"""The types that a file records. Runtimes share buffers by them, so one name must be one size."""

from irc.core.element_type import ElementType
from irc.core.expression import Expression
from irc.core.function import Function
from irc.core.node import Node
from irc.core.output import Output
from irc.core.shape import PartialShape
from irc.core.symint import Dimension
from irc.core.terminals import Parameter, Result
from irc.formats.onnx import origin
from irc.formats.onnx.protos import TypeProto, ValueInfoProto
from irc.formats.onnx.types import type_proto

_LONGEST_EXPRESSION = 64  # In characters.

Size = int | str | None


class TypeRecorder:
    """Spells each size as a number, a name or an expression, or leaves it anonymous."""

    def __init__(self, function: Function) -> None:
        self._has_static_inputs = all(parameter.shape.is_static for parameter in function.parameters)
        self._spelled: dict[Expression, str | None] = {}
        self._meanings: dict[str, Expression | None] = {}
        for size in (size for p in function.parameters if p.shape.rank for size in p.shape):
            if name := _name(size):
                self._meanings[name] = function.facts.resolve(size).expression
                self._spelled[size.expression or Expression.of(0)] = name
        self.inputs = [self._input(parameter) for parameter in function.parameters]
        self.outputs = [self._output(result) for result in function.results]

    def value_info(self, name: str, value: Output) -> ValueInfoProto:
        return _value_info(name, value.element_type, self._sizes(value.partial_shape))

    def _input(self, parameter: Parameter) -> ValueInfoProto:
        return _port(parameter, parameter.element_type, self._sizes(parameter.shape))

    def _output(self, result: Result) -> ValueInfoProto:
        inferred, declared = result.value.partial_shape, result.declared_shape or PartialShape()
        if inferred.rank is None:
            inferred = PartialShape.of_rank(declared.rank)
        if declared.rank is None or declared.rank != inferred.rank:
            return _port(result, result.value.element_type, self._sizes(inferred))
        return _port(result, result.value.element_type, list(map(self._output_size, inferred, declared)))

    def _output_size(self, inferred: Dimension, declared: Dimension) -> Size:
        """An output keeps the name that the source gave a size, unless that is seen to be another."""
        name = _name(declared)
        if name and not inferred.is_static:
            meaning = self._meanings.setdefault(name, inferred.expression)
            if meaning == inferred.expression or self._size(inferred) is None:
                return name
        # With dynamic inputs, a stored number is often left over from the sample that was exported.
        if declared.is_static and self._has_static_inputs and inferred.contains(int(declared)):
            return int(declared)
        return self._size(inferred)

    def _sizes(self, shape: PartialShape) -> list[Size] | None:
        return None if shape.rank is None else list(map(self._size, shape))

    def _size(self, size: Dimension) -> Size:
        if size.is_static:
            return int(size)
        expression = size.expression
        if expression is None:
            return None
        if expression not in self._spelled:
            text = _name(size) or repr(expression)
            is_plain = all(symbol.name for symbol in size.symbols) and len(text) <= _LONGEST_EXPRESSION
            is_own = is_plain and self._meanings.setdefault(text, expression) == expression
            self._spelled[expression] = text if is_own else None
        return self._spelled[expression]


def _name(size: Dimension) -> str:
    return size.as_symbol.name if size.as_symbol else ""


def _value_info(name: str, kind: ElementType, sizes: list[Size] | None) -> ValueInfoProto:
    info, proto = ValueInfoProto(name=name), type_proto(kind)
    if proto.HasField("tensor_type") and kind.kind != "opaque" and sizes is not None:
        proto.tensor_type.shape.SetInParent()
        for size in sizes:
            number, text = (size, None) if isinstance(size, int) else (None, size)
            proto.tensor_type.shape.dim.add(dim_value=number, dim_param=text)
    if proto.WhichOneof("value"):
        info.type.CopyFrom(proto)
    return info


def _port(node: Node, kind: ElementType, sizes: list[Size] | None) -> ValueInfoProto:
    info, notes = _value_info(node.name, kind, sizes), node.metadata.get(origin.KEY, {})
    if "type" in notes:
        stored = origin.decode(TypeProto, notes["type"])
        if kind.kind in ("opaque", "dynamic"):
            info.type.CopyFrom(stored)
        else:
            info.type.denotation = stored.denotation
            for dim, old in zip(info.type.tensor_type.shape.dim, stored.tensor_type.shape.dim, strict=False):
                dim.denotation = old.denotation
    if "doc_string" in notes:
        info.doc_string = notes["doc_string"]
    for key, value in notes.get("metadata_props", {}).items():
        info.metadata_props.add(key=key, value=value)
    return info
