"""Lowers the searches in sorted rows and in decision trees."""

from typing import Any

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.indexing import picked
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed
from irc.backends.cpu.lowering.ordering import sort_key
from irc.backends.cpu.lowering.products import matrix
from irc.backends.cpu.program.operations import WalkTrees
from irc.backends.cpu.program.sizes import limits
from irc.backends.cpu.program.steps import Invoke
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import Number, Term, size_term
from irc.core.element_type import i32, i64
from irc.reference import trees

_MOST_BITS = 31
_STEPS_IN_A_LOOP = 8


@lowers(ops.SearchSorted, ops.Bucketize)
def search(lower: Lowerer, node: Any) -> Tensor:
    """A binary search, which settles one bit of the result in each step."""
    is_search = type(node) is ops.SearchSorted
    rows, values = map(lower.tensor, node.inputs if is_search else node.inputs[::-1])
    if rows.type is not values.type or rows.rank > 1:
        raise Declined("it has several rows, or two types")
    right, [length] = node.right_mode if is_search else not node.with_right_bound, rows.shape
    lower.require(
        length, "at_most", (1 << _MOST_BITS) - 1, "{} elements are too many to search; the limit is {}"
    )
    rows, wanted = (lower.view(tensor.holding(sort_key(tensor.term))) for tensor in (rows, values))
    found: Term = Number(0, i64)
    for bit in reversed(range(int(min(limits(length)[1], (1 << _MOST_BITS) - 1)).bit_length())):
        last = found + ((1 << bit) - 1)
        exists = last < size_term(length, values.rank)
        key = picked(rows, values.shape, [None] * values.rank, {0: last}, exists)
        found = (exists & (wanted.term >= key if right else wanted.term > key)).where(last + 1, found)
        if bit % _STEPS_IN_A_LOOP == 0:
            found = lower.view(values.holding(found)).term
    return values.holding(found.to(node.output_type))


@lowers(ops.TreeLeaves)
def walk(lower: Lowerer, node: ops.TreeLeaves) -> Tensor:
    features, thresholds, children, roots = (
        needed(lower.weights(v), "the trees are") for v in node.inputs[1:]
    )
    try:
        trees.check_forest(features, children, roots)
    except ValueError as error:
        raise Declined(str(error)) from None
    data = lower.tensor(node.data)
    (count, width), source = data.shape, matrix(lower, data)
    lower.require(int(features.max()) + 1, "at_most", width, "the trees read {} features, and there are {}")
    for size in (count * source.stride + 64, children.size):
        lower.require(size, "at_most", i32.range[1], "{} elements are too many for trees; the limit is {}")
    tables = features, thresholds.astype(data.type.dtype), children, roots
    result = lower.allocate(i32, (*roots.shape, count))
    addresses = [
        source.start,
        *(lower.stored(np.ascontiguousarray(table)).start for table in tables),
        result.start,
    ]
    operation, sizes = WalkTrees(data.type.bitwidth), (roots.size, count, source.stride)
    lower.add(Invoke(operation, addresses, sizes, [result.buffer], count * roots.size))
    return result
