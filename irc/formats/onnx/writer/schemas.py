"""Checks against ONNX's own schemas. They are slow to load, so only a change of opset needs them."""

from collections.abc import Sequence
from typing import Any

import onnx.defs

from irc.core.element_type import ElementType, dynamic
from irc.core.errors import IrcError
from irc.formats.onnx.protos import NodeProto, subgraphs
from irc.formats.onnx.types import DATA_TYPES
from irc.formats.onnx.versions import OLDEST_OPSET
from irc.formats.onnx.writer.draft import Operation, Slot


def check_opset(opset: int) -> None:
    newest = onnx.defs.onnx_opset_version()
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= newest:
        raise IrcError(f"the opset must be in {OLDEST_OPSET}..{newest}, not {opset!r}")


def carries_over(node: NodeProto, source: int, target: int) -> bool:
    """Does a node of one opset mean the same in another, with all in its subgraphs?"""
    inner = [inner for graph in subgraphs(node) for inner in graph.node]
    if not all(carries_over(other, source, target) for other in inner):
        return False
    if node.domain not in ("", "ai.onnx"):
        return True
    if not (onnx.defs.has(node.op_type, source) and onnx.defs.has(node.op_type, target)):
        return False
    old, new = (onnx.defs.get_schema(node.op_type, opset) for opset in (source, target))
    return old.since_version == new.since_version or (
        _signature(old) == _signature(new) and (source < target or _descriptions(old) == _descriptions(new))
    )


def _signature(schema: onnx.defs.OpSchema) -> Any:
    ports = [[(port.name, port.option) for port in side] for side in (schema.inputs, schema.outputs)]
    defaults = {name: field.default_value.SerializeToString() for name, field in schema.attributes.items()}
    return ports, defaults, schema.deprecated


def _descriptions(schema: onnx.defs.OpSchema) -> Any:
    """Only they show that a later version takes more values, such as negative axes or another mode."""
    attributes = {name: field.description for name, field in schema.attributes.items()}
    return [port.description for port in schema.inputs], attributes


def schema_fault(operation: Operation, opset: int) -> str:
    """Says what the schema of this opset has against the operation, as far as its types are known."""
    record = operation.origin
    if not onnx.defs.has(operation.op_type, opset) or (record and record["domain"]):
        return ""
    schema = onnx.defs.get_schema(operation.op_type, opset)
    inputs = _with_gaps(operation.inputs, record and record["inputs"])
    if not schema.min_input <= len(inputs) <= schema.max_input:
        return f"{schema.name} cannot have {len(inputs)} inputs"
    if unknown := [name for name in operation.attributes if name not in schema.attributes]:
        return f"{schema.name} has no attribute {unknown[0]}"
    outputs = _with_gaps(operation.outputs, record and record["outputs"]) if operation.outputs else []
    bound: dict[str, ElementType] = {}
    for verb, slots, ports in (("take", inputs, schema.inputs), ("give", outputs, schema.outputs)):
        for index, slot in enumerate(slots):
            if (kind := _element_type(slot)) is dynamic or kind not in DATA_TYPES:
                continue
            port = ports[min(index, len(ports) - 1)]
            if f"tensor({onnx.TensorProto.DataType.Name(DATA_TYPES[kind]).lower()})" not in port.types:
                return f"{schema.name} does not {verb} {kind}"
            if port.is_homogeneous and (other := bound.setdefault(port.type_str, kind)) is not kind:
                return f"{schema.name} does not mix {other} and {kind}"
    return ""


def _with_gaps(slots: Sequence[Slot | None], is_given: Sequence[bool] | None) -> list[Slot | None]:
    rest = iter(slots)
    return list(slots) if is_given is None else [next(rest) if present else None for present in is_given]


def _element_type(slot: Slot | None) -> ElementType:
    if slot is not None and slot.array is not None:
        return ElementType.of(slot.array.dtype)
    return dynamic if slot is None or slot.known is None else slot.known.element_type
