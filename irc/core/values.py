"""The part of type inference that follows values: constants, elements and envelopes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from irc.core import services
from irc.core.element_type import Array, ElementType, dynamic, i32
from irc.core.errors import IrcError, UnsupportedError, ValidationError
from irc.core.expression import Apply, Expression
from irc.core.host_tensor import HostTensor
from irc.core.limits import MAX_INFERRED_INPUT
from irc.core.symint import SymInt, hull, int32

if TYPE_CHECKING:
    from irc.core.node import Node
    from irc.core.output import Output

_MODEST = 2**32


def infer_values(node: Node) -> None:
    """Fill in what can be known about the values of a node whose types are set."""
    if not (node.inputs and node.outputs):
        return
    if _is_small_constant(node) and _compute_constants(node):
        return
    first = node.outputs[0]
    if not first.element_type.is_integral:
        return
    if all([output.is_small for output in node.outputs]):
        elements = node.infer_elements()
        if elements is not None and not _may_overflow(node, elements):
            for output, array in zip(node.outputs, _listed(elements), strict=True):
                set_elements(output, array)
            return
    envelope = node.infer_envelope()
    if envelope is not None and not _may_overflow(node, envelope):
        for output in node.outputs:
            set_envelope(output, wrapped(envelope, output.element_type))


def _may_overflow(node: Node, results: Any) -> bool:
    """Did an infinite bound swallow a huge one? Such a result would pass for a modest size."""
    if node.moves:
        return False
    items = (item for result in _listed(results) for item in np.asarray(result, object).flat)
    if not any(item.expression is None and math.inf in (-item.min, item.max) for item in items):
        return False
    known = [source.bounds() for source in node.inputs if source.element_type.is_integer]
    return any(_MODEST <= abs(end) < math.inf for value in known for end in (value.min, value.max))


def _is_small_constant(node: Node) -> bool:
    for source in node.inputs:
        if source.constant is None or source.constant.size > MAX_INFERRED_INPUT:
            return False
    return node.is_foldable_now() and all([output.is_small for output in node.outputs])


def _compute_constants(node: Node) -> bool:
    try:
        results = node.run([source.constant for source in node.inputs])  # type: ignore[misc]
    except UnsupportedError:
        return False
    except IrcError as error:
        raise ValidationError(str(error)) from error
    for output, array in zip(node.outputs, results, strict=True):
        output.constant = array
    return True


def set_elements(output: Output, elements: Any) -> None:
    """Record exact, unwrapped elements. Where all of them are static the output is a constant."""
    array = np.empty(output.shape, object)
    array[...] = elements
    items = [wrapped(item, output.element_type) for item in array.ravel().tolist()]
    if all([item.is_static for item in items]):
        numbers = np.array([item.min for item in items], output.element_type.dtype)
        output.constant = numbers.reshape(array.shape)
    else:
        array.flat[:] = items
        output.tracked = array


def set_envelope(output: Output, envelope: SymInt) -> None:
    if envelope.is_static and output.is_small:
        set_elements(output, envelope)
    elif envelope.expression or (envelope.min, envelope.max) != output.element_type.range:
        output.envelope = envelope


def wrapped(value: SymInt, element_type: ElementType) -> SymInt:
    """What is left of an exact integer once it is stored in `element_type`."""
    low, high = element_type.range
    if low <= value.min and value.max <= high:
        return value
    if element_type.bitwidth == 64 and _is_size_arithmetic(value) and (low or value.min >= 0):
        return value
    if element_type is i32:
        return int32(value)
    return (value - low) % (high - low + 1) + low


@lru_cache(maxsize=1 << 12)
def _is_size_arithmetic(value: SymInt) -> bool:
    """Sums and products of unbounded sizes with modest factors are taken not to overflow 64 bits."""
    if value.expression is None:
        ends = [abs(end) for end in (value.min, value.max)]
        return max(ends) == math.inf and all(end == math.inf or end < _MODEST for end in ends)
    if all(symbol.max < math.inf for symbol in value.symbols):
        return False
    return _is_modest(value.expression)


@lru_cache(maxsize=1 << 12)
def _is_modest(expression: Expression) -> bool:
    """Is there no huge factor or high power in it, nor in its functions' arguments?"""
    for monomial, coefficient in expression.terms.items():
        if abs(coefficient) > _MODEST or any(monomial.count(atom) > 2 for atom in monomial):
            return False
        for atom in (atom for atom in monomial if isinstance(atom, Apply)):
            # A far limit, such as the end of a Slice, makes nothing larger.
            side = {"min": 1, "max": -1}.get(atom.kind, 0)
            if not all(_is_modest(a) for a in atom.arguments if a.symbols or a.min * side <= 0):
                return False
    return True


def moved_inputs(node: Node) -> list[bool]:
    """For each input, whether it is one of those that the op only rearranges."""
    moved: list[bool] = []
    for name, count in zip(node.input_fields, node.layout, strict=True):
        moved += [name in node.moves] * count
    return moved


def moved_elements(node: Node) -> Any:
    """Run a data-movement kernel on symbolic elements."""
    pairs = zip(node.inputs, moved_inputs(node), strict=True)
    arrays = [source.elements() if moved else source.constant for source, moved in pairs]
    if any(array is None for array in arrays):
        return None
    try:
        return node.compute(*node.by_field(arrays))
    except (ValueError, IndexError) as error:
        node.fail(str(error))


def moved_envelope(node: Node) -> SymInt | None:
    moved = list(compress(node.inputs, moved_inputs(node)))
    known = [source.bounds() for source in moved if source.element_type.is_integral]
    return hull(known) if len(known) == len(moved) else None


def _listed(result: Any) -> Sequence[Any]:
    return result if isinstance(result, list | tuple) else [result]


def widened(array: Array) -> Array:
    """`array` as f32 or as bytes, if its elements are narrower than numpy can compute with."""
    kind = ElementType.of(array.dtype)
    if kind.is_float and kind.bitwidth < 32:
        return array.astype(np.float32)
    if kind.is_integer and kind.bitwidth < 8:
        return array.astype(np.int8 if kind.kind == "signed" else np.uint8)
    return array


def as_results(node: Node, result: Any) -> list[Array]:
    """What a kernel returned, as one array of the right type for each output."""
    return [
        np.asarray(array, None if out.element_type is dynamic else out.element_type.dtype)
        for out, array in zip(node.outputs, _listed(result), strict=True)
    ]


def bound_tensors(node: Node, *, upper: bool) -> list[HostTensor] | None:
    arrays = [_bound(output, upper) for output in node.outputs]
    return None if any(a is None for a in arrays) else [HostTensor(a) for a in arrays if a is not None]


def _bound(output: Output, upper: bool) -> Array | None:
    kind = output.element_type
    if output.constant is not None:
        return output.constant
    if not output.partial_shape.is_static or not (kind.is_integral or kind.is_float):
        return None
    if kind.is_float:
        analysis = services.range_analysis()
        [span] = analysis().of_values([output])
        return np.broadcast_to((span.high if upper else span.low).astype(kind.dtype), output.shape)

    def end(value: SymInt) -> Any:
        return min(value.max, kind.range[1]) if upper else max(value.min, kind.range[0])

    if output.tracked is None:
        return np.broadcast_to(np.array(end(output.bounds()), kind.dtype), output.shape)
    return np.array([end(item) for item in output.tracked.flat], kind.dtype).reshape(output.shape)
