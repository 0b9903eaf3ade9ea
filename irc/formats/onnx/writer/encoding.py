"""Encodes a draft's graphs, nodes and tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from irc import ops
from irc.core.element_type import Array, ElementType, string
from irc.core.function import Function
from irc.formats.onnx import origin
from irc.formats.onnx.protos import AttributeProto, GraphProto, NodeProto, TensorProto
from irc.formats.onnx.types import DATA_TYPES, type_proto
from irc.formats.onnx.writer.draft import Draft, Operation, Slot
from irc.formats.onnx.writer.naming import name_operations, name_values
from irc.formats.onnx.writer.shapes import TypeRecorder
from irc.formats.onnx.writer.weights import SMALL_BYTES, Packed, stored_size
from irc.formats.onnx.writer.wire import Rope

_SHAPES_BYTES, _SHAPES_SHARE = 32 << 10, 0.01
"""Inferred shapes may take this much room, plus this share of the weights'."""

_LONGEST_LIST_OF_SIZES = 1 << 14
_PAGE, _CACHE_LINE = 4096, 64

_ATTRIBUTE_FIELDS = {
    int: (("i", AttributeProto.INT), ("ints", AttributeProto.INTS)),
    float: (("f", AttributeProto.FLOAT), ("floats", AttributeProto.FLOATS)),
    bytes: (("s", AttributeProto.STRING), ("strings", AttributeProto.STRINGS)),
}


def weights_size(function: Function, main: Draft) -> int:
    arrays = [s.packed.stored if s.packed else s.array for graph in main.graphs() for s in graph.initializers]
    return sum(stored_size(a) for a in (*arrays, *(p.default for p in function.parameters)) if a is not None)


class Encoder:
    """With a `location`, all but small tensors go to `data`, the contents of the file of that name."""

    def __init__(self, function: Function, main: Draft, location: str | None) -> None:
        self.data = Rope()
        self.restored: list[NodeProto] = []
        """The nodes that came from their origins."""
        self._function, self._main, self._location = function, main, location
        self._values, self._node_names = name_values(function, main), name_operations(main)
        self._types = TypeRecorder(function)
        self._shapes_room = _SHAPES_BYTES + _SHAPES_SHARE * weights_size(function, main)

    def fresh_name(self, stem: str) -> str:
        return self._values.fresh(stem)

    def main_graph(self, head: GraphProto) -> Rope:
        head.input.extend(self._types.inputs)
        head.output.extend(self._types.outputs)
        rope = self._graph(self._main, head)
        defaults = [
            self._tensor(p.default, p.name) for p in self._function.parameters if p.default is not None
        ]
        rope.extend(GraphProto.INITIALIZER_FIELD_NUMBER, defaults)
        return rope

    def _subgraph(self, graph: Draft) -> Rope:
        head = GraphProto()
        for ports, slots in ((head.input, graph.inputs), (head.output, graph.outputs)):
            ports.extend(
                [self._types.value_info(slot.name, slot.known) for slot in slots if slot.known is not None]
            )
        return self._graph(graph, head)

    def _graph(self, graph: Draft, head: GraphProto) -> Rope:
        head.name = graph.name or "main"
        rope = Rope(head.SerializeToString(deterministic=True))
        rope.extend(GraphProto.VALUE_INFO_FIELD_NUMBER, self._value_infos(graph))
        rope.extend(GraphProto.NODE_FIELD_NUMBER, map(self._node, graph.operations))
        stored = [
            self._tensor(slot.content, slot.name) for slot in graph.initializers if slot.content is not None
        ]
        rope.extend(GraphProto.INITIALIZER_FIELD_NUMBER, stored)
        return rope

    def _value_infos(self, graph: Draft) -> Iterator[bytes]:
        """As many as there is room for, and always those that no one could infer again."""
        ports = set(graph.outputs)
        for operation in graph.operations:
            if (
                self._shapes_room > 0
                or isinstance(source := operation.source, ops.Opaque)
                or (source is not None and source.vendor_op)
            ):
                for slot in operation.outputs:
                    if slot.known is not None and slot not in ports:
                        info = self._types.value_info(slot.name, slot.known)
                        if info.HasField("type"):
                            self._shapes_room -= info.ByteSize() + 2
                            yield info.SerializeToString()

    def _node(self, operation: Operation) -> bytes | Rope:
        inputs, outputs = _names(operation.inputs), _names(list(operation.outputs))
        if operation.origin:
            node = origin.restore(operation.origin, inputs, outputs, self._values.fresh)
            self.restored.append(node)
        else:
            node = NodeProto(op_type=operation.op_type, input=inputs, output=outputs)
        node.name = self._node_names[operation]
        if (source := operation.source) is not None:
            notes = source.metadata.get(origin.KEY, {})
            if "doc_string" in notes:
                node.doc_string = notes["doc_string"]
            for key, value in notes.get("metadata_props", {}).items():
                node.metadata_props.add(key=key, value=value)
        if not operation.attributes:
            return node.SerializeToString()
        rope = Rope(node.SerializeToString())
        attributes = [self._attribute(*item) for item in sorted(operation.attributes.items())]
        rope.extend(NodeProto.ATTRIBUTE_FIELD_NUMBER, attributes)
        return rope

    def _attribute(self, name: str, value: Any) -> bytes | Rope:
        if isinstance(value, Draft):
            head = AttributeProto(name=name, type=AttributeProto.GRAPH).SerializeToString()
            return Rope(head).append(AttributeProto.G_FIELD_NUMBER, self._subgraph(value))
        if isinstance(value, np.ndarray):
            head = AttributeProto(name=name, type=AttributeProto.TENSOR).SerializeToString()
            return Rope(head).append(AttributeProto.T_FIELD_NUMBER, self._tensor(value, None))
        if isinstance(value, ElementType):
            return AttributeProto(
                name=name, type=AttributeProto.TYPE_PROTO, tp=type_proto(value)
            ).SerializeToString()
        is_list = isinstance(value, list | tuple)
        items = [_plain(item) for item in (value if is_list else [value])]
        field, kind = _ATTRIBUTE_FIELDS[type(items[0]) if items else int][is_list]
        content: dict[str, Any] = {field: items if is_list else items[0]}
        return AttributeProto(name=name, type=kind, **content).SerializeToString()

    def _tensor(self, content: Array | Packed, name: str | None) -> bytes | Rope:
        if isinstance(content, Packed):
            array, kind, shape = content
        else:
            array, kind, shape = content, ElementType.of(content.dtype), content.shape
        tensor, size = TensorProto(name=name, data_type=DATA_TYPES[kind], dims=shape), stored_size(array)
        if kind is string:
            tensor.string_data.extend([_plain(item) for item in array.flat])
        elif self._location is None or size <= SMALL_BYTES or _may_give_shapes(array):
            return Rope(tensor.SerializeToString()).append(TensorProto.RAW_DATA_FIELD_NUMBER, Rope(array))
        else:
            padding = bytes(-self.data.size % (_PAGE if size >= 256 * _PAGE else _CACHE_LINE))
            place = {"location": self._location, "offset": self.data.size + len(padding), "length": size}
            self.data.pieces += [padding, array]
            self.data.size += len(padding) + size
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
        return tensor.SerializeToString()


def _may_give_shapes(array: Array) -> bool:
    """Such as the lengths of a Split. Shape inference, and so onnxruntime, refuses external ones."""
    return array.dtype in (np.int32, np.int64) and array.ndim == 1 and array.size <= _LONGEST_LIST_OF_SIZES


def _names(slots: list[Slot | None]) -> list[str]:
    return [slot.name if slot else "" for slot in slots]


def _plain(item: Any) -> Any:
    if isinstance(item, str):
        return item.encode(errors="surrogateescape")
    return item if isinstance(item, bytes) else float(item) if isinstance(item, float) else int(item)
