"""Lowers attention. Its kernel takes strides, so it reads its operands in place."""

import math
from typing import Any

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed
from irc.backends.cpu.lowering.products import floats, row_major, stacked, steps_of
from irc.backends.cpu.program.operations import Attend
from irc.backends.cpu.program.sizes import Shape, product
from irc.backends.cpu.program.steps import Invoke
from irc.backends.cpu.program.tensor import Tensor
from irc.core.element_type import boolean, f32
from irc.core.output import Output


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
    shared = [_repeated_heads(lower, source, batch) for source in (node.key, node.value)]
    batches, group = [batch] * 3, 1
    if node.grouped:
        heads = given[1].shape[-3]
        is_plain = len(batch) == 2 and all(tensor.shape[-3] == heads for tensor in given[1:])
        if not (is_plain and isinstance(heads, int) and isinstance(batch[1], int)):
            raise Declined("the groups of heads are not static")
        batches[1:], group = [(batch[0], heads)] * 2, batch[1] // heads
    elif shared[0] and shared[1] and shared[0][1] == shared[1][1]:
        (given[1], group), (given[2], _) = shared[0], shared[1]
        batches[1:] = [(batch[0], given[1].shape[1])] * 2
    views = {
        name: stacked(lower, row_major(lower, tensor), sizes)
        for name, tensor, sizes in zip("qkv", given, batches, strict=True)
    }
    # Heads lie side by side, as the projection that follows wants them.
    views["out"] = result = lower.allocate(f32, (*views["q"].shape[:3], width), [0, 2, 1, 3])
    masked: Any = None
    if node.used_mask is not None:
        mask = lower.tensor(node.used_mask)
        mask = row_major(lower, lower.broadcast(mask, (*mask.shape[:-1], keys)))
        views["mask"] = stacked(lower, lower.broadcast(mask, (*mask.shape[:-2], queries, keys)), batch)
        masked = "boolean" if mask.type is boolean else "additive"
    operation, rows = Attend(depth, width, masked, node.causal, node.zeroes_nan), product(result.shape[:3])
    scale_bits, strides = int(np.float32(scale).view(np.int32)), tuple(map(steps_of, views.values()))
    arguments = *result.shape[:3], keys, scale_bits, strides, group
    addresses, flops = [view.start for view in views.values()], rows * keys * (2 * (depth + width))
    lower.add(Invoke(operation, addresses, arguments, [result.buffer], rows, flops))
    return lower.reshape(result, shape)


def _repeated_heads(lower: Lowerer, value: Output, batch: Shape) -> tuple[Tensor, int] | None:
    """For keys or values with each head repeated for a group of queries: the originals, and how often."""
    if type(value.node) is not ops.Reshape or value.node.data.rank != 5 or value.rank != 4 or len(batch) != 2:
        return None
    spread = lower.tensor(value.node.data)
    count, heads, group, *rest = spread.shape
    is_repeated = spread.is_view and spread.strides[2] == 0 and isinstance(heads, int)
    if not (is_repeated and isinstance(group, int) and heads * group == batch[1]):
        return None
    if (count, heads * group, *rest) != lower.shape(value):
        return None
    return spread.arranged((count, heads, *rest), [0, 1, 3, 4]), group
