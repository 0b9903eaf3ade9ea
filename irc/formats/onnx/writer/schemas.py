"""Checks against ONNX's own schemas. They are slow to load, so only a change of opset needs them."""

from typing import Any

import onnx.defs

from irc.core.element_type import dynamic
from irc.core.errors import IrcError
from irc.formats.onnx.protos import NodeProto, subgraphs
from irc.formats.onnx.types import DATA_TYPES
from irc.formats.onnx.writer.draft import Operation
from irc.formats.onnx.writer.versions import OLDEST_OPSET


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


def type_fault(operation: Operation, opset: int) -> str:
    """Says which element type the operation is given and does not take in this opset, if any."""
    if not onnx.defs.has(operation.op_type, opset) or (operation.origin and operation.origin["domain"]):
        return ""
    ports, given = onnx.defs.get_schema(operation.op_type, opset).inputs, iter(operation.inputs)
    is_given = operation.origin["inputs"] if operation.origin else [True] * len(operation.inputs)
    for index, slot in enumerate([next(given) if present else None for present in is_given]):
        kind = dynamic if slot is None or slot.known is None else slot.known.element_type
        if code := DATA_TYPES.get(kind):
            spelled = f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"
            if spelled not in ports[min(index, len(ports) - 1)].types:
                return f"{operation.op_type} does not take {kind}"
    return ""
