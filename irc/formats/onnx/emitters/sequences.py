"""Sequences and optional values."""

from irc import ops
from irc.core.node import Node
from irc.formats.onnx import types
from irc.formats.onnx.writer.builder import Builder, Emitted, emitter


@emitter(ops.SequenceInsert, ops.SequenceErase, ops.SequenceAt, ops.SequenceLength)
@emitter(ops.OptionalHasElement, ops.OptionalGetElement)
def same_name(g: Builder, node: Node) -> Emitted:
    return g.op(node.type_info.name, *node.inputs)


@emitter(ops.SequenceConstruct)
def construct(g: Builder, node: ops.SequenceConstruct) -> Emitted:
    if node.items:
        return g.op("SequenceConstruct", *node.items)
    item = types.type_proto(node.sequence_type).sequence_type.elem_type
    return g.op("SequenceEmpty", dtype=item.tensor_type.elem_type)


@emitter(ops.SplitToSequence)
def split(g: Builder, node: ops.SplitToSequence) -> Emitted:
    return g.op(
        "SplitToSequence", node.data, node.split, axis=node.axis, keepdims=0 if node.drops_axis else None
    )


@emitter(ops.ConcatFromSequence)
def concat(g: Builder, node: ops.ConcatFromSequence) -> Emitted:
    return g.op("ConcatFromSequence", node.sequence, axis=node.axis, new_axis=node.new_axis or None)


@emitter(ops.Optional)
def optional(g: Builder, node: ops.Optional) -> Emitted:
    held = types.type_proto(node.optional_type).optional_type.elem_type
    return g.op("Optional", node.value, type=types.value_type(held) if node.value is None else None)
