"""Lowers attention. Its kernel takes strides, so it reads its operands in place."""

import math
from typing import Any

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed, storing
from irc.backends.cpu.lowering.products import floats, repeated_heads, row_major, stacked, steps_of
from irc.backends.cpu.program.operations import PARTIAL_EXTRAS, Attend, MergeParts, Reach
from irc.backends.cpu.program.sizes import Shape, Size, abbreviated, apply, either, is_less, product
from irc.backends.cpu.program.steps import Invoke, LoopNest
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import Op, position, size_term
from irc.core.element_type import boolean, f32, i32

_HIDING = 1e30
"""An additive mask hides the keys for which it is this far below the highest of its row."""
_PART_KEYS, _LEAST_PARTED_KEYS, _MOST_PARTS, _MOST_PARTED_QUERIES = 128, 32, 32, 4


@lowers(ops.ScaledDotProductAttention)
def attend(lower: Lowerer, node: ops.ScaledDotProductAttention) -> Tensor:
    shape, given = lower.shape(node.output()), [floats(lower, source) for source in node.inputs[:3]]
    (queries, depth), (keys, width), batch = given[0].shape[-2:], given[2].shape[-2:], shape[:-2]
    if not (isinstance(depth, int) and isinstance(width, int)):
        raise Declined("the size of a head is not static")
    scale = (
        1 / math.sqrt(depth)
        if node.scale is None
        else float(needed(node.scale.constant, "the scale is").item())
    )
    if not 0 < scale < math.inf:
        raise Declined("the scale is not positive")
    lower.same(given[1].shape[-1], depth, "the sizes of queries and keys")
    lower.same(given[1].shape[-2], keys, "the numbers of keys and values")
    batches, group = [batch] * 3, 1
    if (shared := _shared_heads(lower, node, given[1:], batch)) is not None:
        given[1:], group = shared
        batches[1:] = [(batch[0], batch[1] // group)] * 2
    views = [stacked(lower, row_major(lower, t), sizes) for t, sizes in zip(given, batches, strict=True)]
    # Heads lie side by side, as the projection that follows wants them.
    result = lower.allocate(f32, (*views[0].shape[:3], width), [0, 2, 1, 3])
    views.append(result)
    masked: Any = None
    if node.used_mask is not None:
        mask = lower.tensor(node.used_mask)
        mask = row_major(lower, lower.broadcast(mask, (*mask.shape[:-1], keys)))
        for view in (mask, lower.once(("reach", mask), lambda: _reach(lower, mask))):
            by_query = lower.broadcast(view, (*view.shape[:-2], queries, view.shape[-1]))
            views.append(stacked(lower, by_query, batch))
        masked = "boolean" if mask.type is boolean else "additive"
    parts, outputs = _key_parts(queries, keys) if group > 1 else 1, [result.buffer]
    if parts != 1:
        words = either(is_less(1, parts), parts * (width + PARTIAL_EXTRAS), 0)
        views.append(lower.allocate(f32, (*result.shape[:3], words)))
        outputs.append(views[-1].buffer)
    operation = Attend(depth, width, masked, node.causal, node.zeroes_nan, group, may_part_keys=parts != 1)
    scale_bits, rows = int(np.float32(scale).view(np.int32)), product(result.shape[:3])
    arguments = result.shape[:3], keys, scale_bits, parts, tuple(map(steps_of, views))
    addresses, flops = [view.start for view in views], rows * keys * (2 * (depth + width))
    lower.add(Invoke(operation, addresses, arguments, outputs, rows, flops))
    if operation.may_part_keys:
        lower.add(Invoke(MergeParts(operation), addresses, arguments, outputs[:1], rows * is_less(1, parts)))
    return lower.reshape(result, shape)


def _key_parts(queries: Size, keys: Size) -> Size:
    """Into how many parts tasks cut the keys. It is even, and the same for any number of threads."""
    pairs = apply("min", (keys + (2 * _PART_KEYS - _LEAST_PARTED_KEYS)) // (2 * _PART_KEYS), _MOST_PARTS // 2)
    return either(is_less(_MOST_PARTED_QUERIES, queries), 1, abbreviated(apply("max", pairs * 2, 1)))


def _reach(lower: Lowerer, mask: Tensor) -> Tensor:
    """The `Reach` of each row. It comes from the mask's values, so its spelling does not matter."""
    term, axis = mask.term, mask.rank - 1
    if mask.type is boolean:
        is_seen = is_untouched = term
    else:
        is_seen, is_untouched = ~(term < term.apply(Op.GREATEST_NUMBER) - _HIDING), term.equals(0)
    key, keys = position(axis, mask.rank).to(i32), size_term(mask.shape[axis], mask.rank).to(i32)
    words = {
        Reach.FIRST: is_seen.where(key, keys).apply(Op.LEAST),
        Reach.END: is_seen.where(key + 1, 0).apply(Op.GREATEST).apply(Op.AT_LEAST, 0),
        Reach.UNTOUCHED: (is_seen & is_untouched).to(i32).apply(Op.SUM),
    }
    reach = lower.allocate(i32, (*mask.shape[:axis], len(Reach)))
    stores = [storing(reach.sliced(axis, int(word), 1), value) for word, value in words.items()]
    lower.add(LoopNest(mask.shape, range(mask.rank), [axis], stores))
    return reach


def _shared_heads(
    lower: Lowerer, node: ops.ScaledDotProductAttention, given: list[Tensor], batch: Shape
) -> tuple[list[Tensor], int] | None:
    """The distinct keys and values, and how many heads of the query share each."""
    key, value = (repeated_heads(lower, source, batch) for source in (node.key, node.value))
    if key and value and key.shape[2] == value.shape[2] and not node.grouped:
        given = [
            spread.arranged((*spread.shape[:2], *spread.shape[3:]), [0, 1, 3, 4]) for spread in (key, value)
        ]
    if len(batch) == 2 and isinstance(batch[1], int) and all(tensor.rank == 4 for tensor in given):
        if all(tensor.is_view and tensor.strides[1] == 0 for tensor in given):
            given = [tensor.sliced(1, 0, 1) for tensor in given]
        heads = given[0].shape[1]
        if isinstance(heads, int) and heads == given[1].shape[1]:
            return given, batch[1] // heads
    if node.grouped:
        raise Declined("the groups of heads are not static")
    return None
