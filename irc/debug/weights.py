"""What verifying does about quantized weights: it decodes them once, and knows which products may round."""

import weakref
from collections.abc import Iterator

import numpy as np
import xxhash

from irc import ops
from irc.backends.cpu.program.coding import LONGEST_SPAN
from irc.core.element_type import Array
from irc.core.evaluator import evaluate_outputs
from irc.core.function import Function, all_nodes
from irc.core.legalize import legalize
from irc.core.output import Output

ROUNDED_BLOCK = "irc.debug.rounded_block"
"""The key in a MatMul's metadata for how many of its activations may be rounded to 8 bits on one scale."""

_WORTH_DECODING = 1 << 15
_MOST_DECODED_BYTES = 1 << 30
_DECODED = weakref.WeakValueDictionary[tuple[object, ...], Array]()
"""By their contents, so that a model and its optimized form share them."""


def fixed_values(function: Function) -> set[Output]:
    """Those that depend on constants alone."""
    fixed = set[Output]()
    for node in function.ordered_ops():
        if isinstance(node, ops.Constant) or (
            node.inputs and node.can_precompute and fixed.issuperset(node.inputs)
        ):
            fixed.update(node.outputs)
    return fixed


def with_decoded_weights(function: Function) -> Function:
    """The Function or a copy that runs faster: decoding takes most of an interpreted call.

    The reference kernels do the decoding, so the results stay the same. Past a limit, weights stay coded.
    """
    constants = (node.value for node in function.ordered_ops() if isinstance(node, ops.Constant))
    if not any(array.itemsize <= 2 and array.size >= _WORTH_DECODING for array in constants):
        return function
    copy = _without_calls(function)
    room = _MOST_DECODED_BYTES - sum(array.nbytes for array in _DECODED.values())
    for value in list(_coded_weights(copy)):
        array = np.ascontiguousarray(evaluate_outputs([value], {})[0])
        key = array.dtype, array.shape, xxhash.xxh3_128_digest(array.reshape(-1).view(np.uint8).data)
        if key in _DECODED or array.nbytes <= room:
            room -= array.nbytes * (key not in _DECODED)
            array.flags.writeable = False
            copy.substitute([(value, ops.Constant(_DECODED.setdefault(key, array)).output())])
    copy.settle()
    return copy


def with_rounding_marked(function: Function, *, everywhere: bool) -> Function | None:
    """A copy with `ROUNDED_BLOCK` on each product that the file lets round; None if there is none.

    `everywhere` marks every product with integer codes.
    """
    copy, is_marked = _without_calls(function), False
    for node in all_nodes(copy):
        record = ops.quantized_weights(node.inputs[1]) if isinstance(node, ops.MatMul) else None
        if record and record.bits <= 8 and (everywhere or record.rounding != "never"):
            node.metadata[ROUNDED_BLOCK] = min(record.block_size, LONGEST_SPAN)
            is_marked = True
    return copy if is_marked else None


def _without_calls(function: Function) -> Function:
    for part in (copy := function.clone()).functions():
        legalize(part, lambda node: not isinstance(node, ops.Call))
    return copy


def _coded_weights(function: Function) -> Iterator[Output]:
    """The large ones, in the form in which real work reads them."""
    fixed, nodes = fixed_values(function), function.ordered_ops()
    read = (value for node in nodes if not fixed.intersection(node.outputs) for value in node.inputs)
    for value in dict.fromkeys(value for value in read if value in fixed and value.constant is None):
        if value.partial_shape.size.min >= _WORTH_DECODING and ops.quantized_weights(value):
            yield value
