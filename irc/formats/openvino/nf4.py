"""Weights of the type nf4, whose 16 codes stand for floats.

A Convert of such a constant is read as a Gather from the table of those floats. No pass folds that,
because the result would be larger than the codes, and the writer turns it back.
"""

import numpy as np

from irc import ops
from irc.core.element_type import ElementType, i32, u4, u8
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.openvino.constants import is_packed_constant
from irc.formats.openvino.spelling import KEY
from irc.reference.packing import NF4_VALUES


def holds_codes(value: Output) -> bool:
    return value.element_type in (u4, u8) and value.node.metadata.get(KEY, {}).get("element_type") == "nf4"


def looked_up(codes: Output, kind: ElementType, name: str) -> Node:
    return ops.Gather(NF4_VALUES.astype(kind.dtype), ops.Convert(codes, i32), 0, name=name)


def as_convert(node: Node) -> Node:
    """The layer for what `looked_up` made, which means the same once it is written. Else `node`."""
    if not isinstance(node, ops.Gather) or (table := node.data.constant) is None:
        return node
    codes = node.indices.node.inputs[0] if isinstance(node.indices.node, ops.Convert) else node.indices
    is_stored = holds_codes(codes) or (is_packed_constant(codes.node) and codes.element_type is u4)
    if not is_stored or not np.array_equal(table, NF4_VALUES.astype(table.dtype)):
        return node
    stored = codes.node.shallow_copy()  # Any other user of the codes needs them as integers.
    stored.outputs[0].names = codes.names
    stored.metadata[KEY] = stored.metadata.get(KEY, {}) | {"element_type": "nf4", "is_packed": True}
    return ops.Convert(stored, node.data.element_type)
