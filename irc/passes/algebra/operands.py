"""Questions that rules ask about values, and safe arithmetic on constants."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from irc import ops
from irc.core.element_type import Array, ElementType, f16, f32, f64
from irc.core.node import Node
from irc.core.output import Output, Value
from irc.passes.exactness import peak
from irc.passes.rounding import LEAST_NORMAL

N = TypeVar("N", bound=Node)

_MAX_COPIED_TENSOR = 256
_MAX_COPIED_VECTOR = 4096


def stored(value: Output) -> Array | None:
    """The array of a Constant. A quantized or compressed weight is not one, even if its value is known."""
    array = value.constant
    return array if array is not None and (array.size == 1 or isinstance(value.node, ops.Constant)) else None


def editable(value: Output) -> Array | None:
    """`stored`, if a changed copy replaces the constant or is too small to grow the file."""
    array = stored(value)
    if array is None or len(value.uses) <= 1 or array.size <= _MAX_COPIED_TENSOR:
        return array
    return array if array.size == max(array.shape) <= _MAX_COPIED_VECTOR else None


def number(value: Output) -> float | None:
    """The only element of a constant."""
    array = value.constant
    return float(array.flat[0]) if array is not None and array.size == 1 else None


def is_same(a: Output | None, b: Output | None) -> bool:
    """Are the two one value, constants of one element with the same bits, or both absent?"""
    x, y = (None if value is None else value.constant for value in (a, b))
    if a is b or x is None or y is None:
        return a is b
    return x.size == 1 and (x.shape, x.dtype, x.tobytes()) == (y.shape, y.dtype, y.tobytes())


def broadcasts(node: Node) -> bool:
    """Does the op stretch each of its inputs as numpy does?"""
    return getattr(node, "auto_broadcast", None) == "numpy"


def sole_user(value: Output) -> Node | None:
    return next(iter(value.uses)).node if len(value.uses) == 1 else None


def other_input(node: Node, value: Output) -> Output:
    """The second of two inputs, given one."""
    return node.inputs[node.inputs[0] is value]


def rebuilt(node: N, inputs: Sequence[Value], **attributes: Any) -> N:
    """A node that takes the place and the name of `node`."""
    twin = node.clone_with_new_inputs(inputs, **attributes)
    twin.name = node.name
    return twin


def rewired(node: Node, index: int, value: Value, **attributes: Any) -> Output:
    """The first output of `node`, rebuilt with one other input."""
    return rebuilt(node, [*node.inputs[:index], value, *node.inputs[index + 1 :]], **attributes).outputs[0]


def padded(array: Array, rank: int) -> Array:
    """`array` with leading axes of size 1, up to `rank`."""
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def fitted(array: Array, value: Output) -> Array | None:
    """`array` in the rank of `value`, if it broadcasts against `value` without enlarging it."""
    if value.rank is None or array.ndim > value.rank:
        return None
    array = padded(array, value.rank)
    sizes = zip(array.shape, value.partial_shape, strict=True)
    return array if all(have == 1 or size == have for have, size in sizes) else None


def along(array: Array, value: Output, axis: int) -> Array | None:
    """`array` as one number for each position on an axis of `value`, if it varies along no other."""
    if (aligned := fitted(array, value)) is None or not -aligned.ndim <= axis < aligned.ndim:
        return None
    size = value.partial_shape[axis]
    if aligned.size != aligned.shape[axis] or not size.is_static:
        return None
    return np.broadcast_to(aligned.reshape(-1), int(size))


def narrowed(array: Array, kind: ElementType) -> Array | None:
    """`array` in a float type, if it is finite there."""
    with np.errstate(all="ignore"):
        result = np.asarray(array).astype(kind.dtype)
    return result if np.isfinite(peak(result)) else None


def scaled(array: Array, factor: Array) -> Array | None:
    """`array * factor` in the type of `array`, unless it outgrows both, overflows or underflows."""
    shape, kind = np.broadcast_shapes(array.shape, factor.shape), ElementType.of(array.dtype)
    if np.prod(shape) > max(array.size, factor.size):
        return None
    result = np.empty(shape, array.dtype)
    with np.errstate(all="ignore"):
        np.multiply(array, factor.astype((f64 if kind is f64 else f32).dtype), out=result, casting="unsafe")
    top = peak(result)
    if kind is f16:
        return result if np.isfinite(top) and not _fades(array, factor, len(shape)) else None
    has_faded = top < LEAST_NORMAL.get(kind, 0) and factor.any() and array.any()
    return result if np.isfinite(top) and not has_faded else None


def _fades(array: Array, factor: Array, rank: int) -> bool:
    """Do all the f16 numbers under some element of `factor` become subnormal, and so lose digits?"""
    array, factor = padded(array, rank), padded(factor, rank)
    shared = tuple(axis for axis in range(rank) if factor.shape[axis] == 1)
    tops = np.abs(array).max(shared, keepdims=True, initial=0) * np.abs(factor)
    return bool(((tops > 0) & (tops < LEAST_NORMAL[f16]) & (np.abs(factor) < 1)).any())
