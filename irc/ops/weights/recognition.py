"""Follows a value back to stored codes, through the ops that formats use to decompress them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import evolve

from irc.core.element_type import Array, ElementType, f32
from irc.core.evaluator import evaluate_outputs
from irc.core.limits import MAX_INFERRED_INPUT
from irc.core.node import Node
from irc.core.output import Output
from irc.core.terminals import Constant
from irc.ops.nn.packing import UnpackBits
from irc.ops.nn.quantization import DequantizeLinear
from irc.ops.tensor import Add, Convert, Gather, Multiply, Slice, Subtract, Transpose
from irc.ops.tensor.reshaping import Relabelling
from irc.ops.weights.blocks import Blocked, common_block
from irc.ops.weights.codes import Codes
from irc.ops.weights.record import QuantizedWeights, Rounding

_MOST_NODES = 64
"""In the whole of a spelling, besides constants."""
_INT8_ACCURACY = 4


def quantized_weights(value: Output) -> QuantizedWeights | None:
    """What `value` is, if it is a float tensor made of constant codes of up to 16 bits.

    Call it on an upgraded graph. It reads scales and zero points, but no codes.
    """
    shape = value.partial_shape
    if not (value.element_type.is_float and shape.rank and shape.is_static and _is_constant(value)):
        return None
    found = _traced(value) if shape.size != 0 else None
    return found and evolve(found, rounding=_rounding(value, found))


def _is_constant(value: Output) -> bool:
    pending = [value]
    for _ in range(_MOST_NODES):
        if not pending:
            return True
        node = pending.pop().node
        if not isinstance(node, Constant) and not (node.inputs and node.can_precompute):
            return False
        pending += [source for source in node.inputs if not isinstance(source.node, Constant)]
    return False


def _traced(value: Output) -> QuantizedWeights | None:
    node = value.node
    if not value.partial_shape.is_static:
        return None
    if isinstance(node, Constant):
        return _stored(Codes.of_array(node.value))
    if isinstance(node, UnpackBits):
        stored = _numbers(node.data) if node.stored is None else node.stored
        return _stored(Codes.of_bytes(stored.reshape(-1), node.element_type, node.shape, node.high_first))
    step = next((step for kinds, step in _STEPS if isinstance(node, kinds)), None)
    if step is None:
        return None
    source = _carrier(node)
    found = _traced(source)
    return found and step(found, node, *(other for other in node.inputs if other is not source))


def _carrier(node: Node) -> Output:
    """The input that holds the codes."""
    if isinstance(node, Gather):
        return node.indices
    if node.is_commutative:
        return max(node.inputs, key=lambda source: source.partial_shape.size.max)
    return node.inputs[0]


def _stored(view: Codes) -> QuantizedWeights | None:
    kind = view.kind
    if not ((kind.is_float or kind.is_integer) and kind.bitwidth <= 16):
        return None
    if kind.is_integer or kind.bitwidth == 16:
        return QuantizedWeights(view)
    return QuantizedWeights(
        view, np.arange(1 << kind.bitwidth).astype(np.uint8).view(kind.dtype).astype(np.float32)
    )


def _numbers(value: Output) -> Array:
    """The elements of a constant value, as narrow as the file has them and numpy can compute with."""
    while isinstance(value.node, Convert) and _holds(value.element_type, value.node.data.element_type):
        value = value.node.data
    [array] = evaluate_outputs([value], {})
    kind = value.element_type
    if kind.is_integer and kind.bitwidth < 8:
        return array.astype(np.int8 if kind.kind == "signed" else np.uint8)
    return array


def _holds(wide: ElementType, narrow: ElementType) -> bool:
    if wide.is_float:
        return wide is narrow or (wide.bitwidth > narrow.bitwidth and wide.bitwidth >= 16)
    return narrow.is_integer and wide.range[0] <= narrow.range[0] and narrow.range[1] <= wide.range[1]


def _is_bare(found: QuantizedWeights) -> bool:
    return found.shifts is None and found.factors is None


# Each step takes the record of an op's carrier, the op and its other inputs.


def _converted(found: QuantizedWeights, node: Convert) -> QuantizedWeights | None:
    kind = node.destination_type
    if _is_bare(found):
        is_looked_up = found.table is not None and found.code_type.is_integer
        return found if _holds(kind, f32 if is_looked_up else found.code_type) else None
    return found if kind.is_float and kind.bitwidth >= 16 else None


def _transposed(found: QuantizedWeights, node: Transpose, *_: Output) -> QuantizedWeights | None:
    return None if node.permutation is None else found.transposed(node.permutation)


def _reshaped(found: QuantizedWeights, node: Node, *_: Output) -> QuantizedWeights | None:
    return found.reshaped(node.output().shape)


def _cropped(found: QuantizedWeights, node: Slice, *_: Output) -> QuantizedWeights | None:
    windows = node.windows()
    if windows is None or not all(w and w.start == 0 and w.step == 1 for w in windows.values()):
        return None
    return found.cropped(node.output().shape)


def _looked_up(found: QuantizedWeights, node: Gather, table: Output, *_: Output) -> QuantizedWeights | None:
    is_table = found.code_type.kind == "unsigned" and table.partial_shape == (1 << found.bits,)
    if not (is_table and table.element_type.is_float and found.bits <= 8 and _is_bare(found)):
        return None
    return evolve(found, table=_numbers(table).astype(np.float32))


def _combined(found: QuantizedWeights, node: Node, *others: Output) -> QuantizedWeights | None:
    """A sum, difference or product with an operand that is smaller than the weights."""
    result = node.output()
    if len(others) != 1 or not result.element_type.is_float or result.shape != found.shape:
        return None
    if others[0].partial_shape.size.max >= max(math.prod(found.shape), MAX_INFERRED_INPUT):
        return None
    numbers = _numbers(others[0])
    if isinstance(node, Multiply):
        return _scaled(found, Blocked.broadcast(numbers, found.shape))
    numbers = -numbers.astype(np.float32) if isinstance(node, Add) else numbers
    return _shifted(found, Blocked.broadcast(numbers, found.shape)) if _is_bare(found) else None


def _shifted(found: QuantizedWeights, zeros: Blocked) -> QuantizedWeights:
    return evolve(found, shifts=zeros) if zeros.numbers.any() else found


def _scaled(found: QuantizedWeights, factors: Blocked) -> QuantizedWeights:
    if found.factors is not None:
        block = common_block(found.shape, found.factors.block, factors.block)
        first, second = (part.refined(block).astype(np.float32) for part in (found.factors, factors))
        factors = Blocked(first * second, found.shape, block)
    return evolve(found, factors=factors)


def _dequantized(found: QuantizedWeights, node: DequantizeLinear, *_: Output) -> QuantizedWeights | None:
    def blocked(source: Output) -> Blocked:
        numbers, shape = _numbers(source), found.shape
        if numbers.size == 1:
            return Blocked.broadcast(numbers.reshape(()), shape)
        axis = node.axis % len(shape)
        if not node.block_size:
            return Blocked.broadcast(numbers.reshape(-1, *[1] * len(shape[axis + 1 :])), shape)
        steps = (min(node.block_size, size) if a == axis else 1 for a, size in enumerate(shape))
        return Blocked(numbers, shape, tuple(steps))

    if not _is_bare(found):
        return None
    if node.zero_point is not None:
        found = _shifted(found, blocked(node.zero_point))
    return _scaled(found, blocked(node.scale))


_STEPS: list[tuple[Any, Callable[..., QuantizedWeights | None]]] = [
    (Convert, _converted),
    (Transpose, _transposed),
    (Relabelling, _reshaped),
    (Slice, _cropped),
    (Gather, _looked_up),
    (Add | Subtract | Multiply, _combined),
    (DequantizeLinear, _dequantized),
]


def _rounding(value: Output, found: QuantizedWeights) -> Rounding:
    node, is_direct = value.node, True
    while node.inputs and not isinstance(node, DequantizeLinear):
        node, is_direct = _carrier(node).node, is_direct and isinstance(node, Convert)
    if not isinstance(node, DequantizeLinear):
        return "never"
    if node.accuracy_level is not None:
        return "allowed" if node.accuracy_level == _INT8_ACCURACY else "never"
    # onnxruntime makes a MatMulNBits of these, at the level that rounds.
    if not (is_direct and len(found.shape) == 2 and found.code_type.is_integer and found.bits <= 8):
        return "never"
    is_by_column = node.scale.partial_shape.size == 1 or (node.axis % 2 == 1 and not node.block_size)
    is_in_blocks = node.axis % 2 == 0 and node.block_size >= 16 and node.block_size.bit_count() == 1
    return "default" if is_by_column or is_in_blocks else "never"
