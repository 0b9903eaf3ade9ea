"""What the emitters share."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from irc import ops
from irc.core.element_type import Array, ElementType, dynamic, f32, f64, i32, i64
from irc.core.errors import UnsupportedError
from irc.core.node import Node
from irc.core.output import Output
from irc.formats.onnx import versions
from irc.formats.onnx.writer.builder import Builder, Operand
from irc.formats.onnx.writer.draft import Slot
from irc.ops.tensor.reshaping import Relabelling

N = TypeVar("N", bound=Node)

_STAND_INS = {i32: i32.range, i64: i64.range, f32: (-(2**24), 2**24), f64: (-(2**53), 2**53)}
"""Types to compute in, and the integers that each holds exactly."""


def absorbable(value: Output, kind: type[N]) -> N | None:
    """The node that makes `value`, if it is of this kind and has no other user."""
    return value.node if isinstance(value.node, kind) and len(value.uses) <= 1 else None


def rank_of(value: Output) -> int:
    if value.rank is None:
        raise UnsupportedError(f"the rank of %{value.label} must be known")
    return value.rank


def axis_of(g: Builder, axis: int | Output, data: Output) -> int:
    """An axis as an attribute, which before opset 11 cannot count from the end."""
    number = axis if isinstance(axis, int) else int(g.fixed(axis, "the axis").item())
    return number if number >= 0 or g.opset >= 11 else number + rank_of(data)


def scalar(value: float, like: Output) -> Array:
    with np.errstate(over="ignore"):
        return np.array(value).astype(like.element_type.dtype)


def single_value(value: Output, like: Output) -> Any:
    """The one element of a constant that adds no axis to `like`; else None."""
    array = value.constant
    return array.item() if array is not None and array.size == 1 and array.ndim <= (like.rank or 0) else None


def is_f32(number: float) -> bool:
    """Does a float attribute hold it exactly?"""
    with np.errstate(over="ignore"):
        return float(np.float32(number)) == number


def reshaped(value: Output, shape: Sequence[int]) -> Output:
    """`value` in a static shape, preferably as it was before it was reshaped."""
    if isinstance(value.node, ops.Constant):
        twin = ops.Constant(value.node.value.reshape(shape)).output()
        twin.names = value.names
        return twin
    while value.partial_shape != tuple(shape) and isinstance(value.node, Relabelling):
        value = value.node.data
    return value if value.partial_shape == tuple(shape) else ops.Reshape(value, list(shape)).output()


def transposed(g: Builder, value: Operand, order: Sequence[int]) -> Slot:
    slot = g.slot(value)
    if slot.array is not None and not slot.is_shared_weight:
        return g.slot(slot.array.transpose(order))
    if (above := slot.producer) and above.op_type == "Transpose" and "perm" in above.attributes:
        slot, order = above.inputs[0] or slot, [above.attributes["perm"][axis] for axis in order]
    return slot if list(order) == sorted(order) else g.op("Transpose", slot, perm=list(order))


def index_tensor(g: Builder, indices: Output) -> Operand:
    return indices if indices.element_type in (i32, i64, dynamic) else g.cast(indices, i64)


def as_index_type(g: Builder, indices: Slot, kind: ElementType) -> Slot:
    return indices if kind is i64 else g.cast(indices, kind)


def working_type(g: Builder, op_type: str, *values: Output) -> ElementType:
    """The type of `values` if the op takes it, and otherwise one that it takes and that holds them."""
    kind = next((value.element_type for value in values if value.element_type is not dynamic), dynamic)
    is_new = g.target.is_converted
    if versions.takes(op_type, kind, g.opset) and not (
        is_new and versions.is_seldom_implemented(op_type, kind)
    ):
        return kind
    for wide, (low, high) in _STAND_INS.items():
        ends = [end for value in values for end in (value.bounds().min, value.bounds().max)]
        holds = all(low <= end <= high or (wide.bitwidth == 64 and abs(end) == math.inf) for end in ends)
        if versions.takes(op_type, wide, g.opset) and holds and wide.bitwidth >= kind.bitwidth:
            return wide
    if versions.takes(op_type, kind, g.opset):
        return kind
    raise UnsupportedError(f"{op_type} does not take {kind}")


def computed(g: Builder, op_type: str, values: Sequence[Output], result: Output, **attributes: Any) -> Slot:
    """An op on `values`, which share a type, by way of a wider type where it does not take theirs."""
    kind = working_type(g, op_type, *values)
    if kind is values[0].element_type:
        return g.op(op_type, *values, **attributes)
    made = g.op(op_type, *[g.cast(value, kind) for value in values], **attributes)
    is_comparison = op_type.startswith(("Equal", "Less", "Greater"))
    return made if is_comparison else g.cast(made, result.element_type)
