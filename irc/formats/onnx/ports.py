"""The inputs and outputs of a model, and the small records that ONNX attaches to things."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from irc.core.element_type import Array, ElementType, dynamic
from irc.core.errors import IrcError, located
from irc.core.expression import is_placeholder
from irc.core.output import Output
from irc.core.shape import PartialShape
from irc.core.symint import UNKNOWN_SIZE, Dimension, sym
from irc.core.terminals import Parameter, Result
from irc.formats.onnx import origin, types
from irc.formats.onnx.protos import NodeProto, TypeProto, ValueInfoProto, text


def opset_versions(imports: Iterable[Any]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else text(entry.domain): entry.version for entry in imports}


def properties(entries: Iterable[Any]) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in entries}


def notes(message: NodeProto | ValueInfoProto) -> dict[str, Any]:
    """A `NodeInfo`."""
    found = {"doc_string": text(message.doc_string), "metadata_props": properties(message.metadata_props)}
    if isinstance(message, ValueInfoProto) and not _is_plain_tensor(message.type):
        found["type"] = origin.encode(message.type)
    return {key: value for key, value in found.items() if value}


def _is_plain_tensor(proto: TypeProto) -> bool:
    denoted = proto.denotation or any(dim.denotation for dim in proto.tensor_type.shape.dim)
    return types.value_type(proto).kind != "opaque" and not denoted


def stored_shape(proto: TypeProto, sizes: Mapping[str, Dimension], *, any_name: bool = False) -> PartialShape:
    """A type's shape. A name that is not among `sizes` means nothing, unless `any_name`."""
    if not proto.tensor_type.HasField("shape"):
        return PartialShape()

    def size(dim: Any) -> Dimension:
        if dim.HasField("dim_value"):
            return sym(dim.dim_value) if dim.dim_value >= 0 else UNKNOWN_SIZE
        name = text(dim.dim_param)
        if name in sizes:
            return sizes[name]
        return Dimension.symbol(name) if any_name and not is_placeholder(name) else UNKNOWN_SIZE

    return PartialShape(map(size, proto.tensor_type.shape.dim))


def repeat_a_name(inputs: Iterable[ValueInfoProto]) -> bool:
    names = [text(dim.dim_param) for port in inputs for dim in port.type.tensor_type.shape.dim]
    return any(count > 1 and not is_placeholder(name) for name, count in Counter(names).items())


def input_shapes(inputs: Sequence[ValueInfoProto], bounds: str, *, shared: bool) -> list[PartialShape]:
    """The declared shapes, within the ranges that the text of `BOUNDS_PROPERTY` gives them."""
    try:
        ranges = {name: PartialShape(spec) for name, spec in json.loads(bounds or "{}").items()}
    except (ValueError, TypeError, AttributeError, RecursionError, IrcError) as error:
        raise IrcError(f"the property {origin.BOUNDS_PROPERTY} is damaged: {error}") from None
    shapes = []
    for port in inputs:
        with located(f"input {port.name}"):
            shapes.append(_bounded(stored_shape(port.type, {}, any_name=True), ranges.get(port.name)))
    return shapes if shared else _unshared(shapes)


def _name(size: Dimension) -> str:
    return size.as_symbol.name if size.as_symbol else ""


def _bounded(shape: PartialShape, ranges: PartialShape | None) -> PartialShape:
    """Another tool may have changed the shape since irc wrote the ranges. Its word counts."""
    if ranges is None or shape.rank is None or shape.rank != ranges.rank:
        return shape

    def size(declared: Dimension, known: Dimension) -> Dimension:
        if is_placeholder(_name(known)):
            known = known.interval
        if declared.is_static or known.is_static or _name(known) not in ("", _name(declared)):
            return declared
        return Dimension.symbol(_name(declared), known.min, known.max) if _name(declared) else known

    return PartialShape(map(size, shape, ranges))


def _unshared(shapes: Sequence[PartialShape]) -> list[PartialShape]:
    """The shapes with a number added to each name that was used before."""
    taken, counts = set(named_sizes(shapes)), dict[str, int]()

    def size(declared: Dimension) -> Dimension:
        name = unique = _name(declared)
        if not name or counts.setdefault(name, 0) == 0:
            counts[name] = 1
            return declared
        while unique in taken:
            counts[name] += 1
            unique = f"{name}_{counts[name]}"
        taken.add(unique)
        return Dimension.symbol(unique, declared.min, declared.max)

    return [PartialShape(map(size, shape)) if shape.rank else shape for shape in shapes]


def named_sizes(shapes: Iterable[PartialShape]) -> dict[str, Dimension]:
    return {_name(size): size for shape in shapes if shape.rank for size in shape if _name(size)}


def parameter(port: ValueInfoProto, shape: PartialShape, default: Array | None) -> Parameter:
    kind = types.value_type(port.type)
    if kind is dynamic and default is not None:
        kind = ElementType.of(default.dtype)
    node = Parameter(kind, shape, default, name=text(port.name))
    if found := notes(port):
        node.metadata[origin.KEY] = found
    return node


def result(port: ValueInfoProto, value: Output, sizes: Mapping[str, Dimension]) -> Result:
    declared = stored_shape(port.type, sizes, any_name=True)
    node = Result(value, None if declared.rank is None else declared, name=text(port.name))
    if found := notes(port):
        node.metadata[origin.KEY] = found
    if value.element_type is dynamic and port.type.ByteSize():
        node.metadata[origin.KEY] = found | {"type": origin.encode(port.type)}
    return node
