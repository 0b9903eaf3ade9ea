"""Lowers matrix products, and holds what they share with convolutions."""

from collections.abc import Sequence

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.coded import coded, multiplied
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers
from irc.backends.cpu.lowering.reduction import Reduction
from irc.backends.cpu.program.buffers import Matrix
from irc.backends.cpu.program.operations import Multiply, MultiplyBatches
from irc.backends.cpu.program.sizes import Shape, Size, nominal, product
from irc.backends.cpu.program.steps import Invoke, Label, Producer
from irc.backends.cpu.program.tensor import Order, Tensor
from irc.backends.cpu.program.terms import Op
from irc.core.element_type import Array, f32
from irc.core.node import Node
from irc.core.output import Output
from irc.passes.rounding import LONGEST_NARROW_PRODUCT


def floats(lower: Lowerer, value: Output) -> Tensor:
    tensor = lower.tensor(value)
    if tensor.type is not f32:
        raise Declined(f"there is no kernel for {tensor.type}")
    return tensor


def matrix(lower: Lowerer, tensor: Tensor, order: Order | None = None) -> Matrix:
    """`tensor` in memory as evenly spaced rows. They lie along the last axis of `order`."""
    order = range(tensor.rank) if order is None else order
    *outer, columns = (tensor.shape[axis] for axis in order)

    def as_rows(view: Tensor) -> Matrix | None:
        flat = view.transposed(order).reshaped((product(outer), columns))
        if flat is None or not flat.is_contiguous_along(1):
            return None
        stride = columns if flat.shape[0] == 1 else flat.strides[0]
        return Matrix(flat.start, stride) if nominal(stride) >= nominal(columns) else None

    view = lower.view(tensor, lambda view: as_rows(view) is not None, order)
    return as_rows(view) or Matrix(view.start, columns)


def take_bias(lower: Lowerer, node: Node, result: Tensor, axis: int) -> Array | None:
    """If all that happens to `result` is the addition of constants along `axis`, take over that Add."""
    output, columns = node.output(), result.shape[axis]
    [add, *others] = lower.users.get(output) or [node]
    if others or type(add) is not ops.Add or output in lower.wanted or not isinstance(columns, int):
        return None
    other = add.b if add.a is output else add.a
    if other.constant is None or other.constant.ndim > result.rank:
        return None
    sizes = (1,) * (result.rank - other.constant.ndim) + other.constant.shape
    if any(size != 1 and (at != axis % result.rank or size != columns) for at, size in enumerate(sizes)):
        return None
    lower.tensors[add.output()] = result
    lower.labels += (Label.of(add),)
    return np.broadcast_to(other.constant.astype(np.float32).ravel(), columns)


def weight_matrix(lower: Lowerer, value: Output, *, transposed: bool = False) -> Array | None:
    """The right operand as [depth, columns], if it is constant and one matrix."""
    if not value.partial_shape.is_static or any(size != 1 for size in value.shape[:-2]):
        return None
    if (weights := lower.weights(value)) is None:
        return None
    if weights.ndim == 1:
        return weights[:, None]
    flat: Array = weights[(0,) * (weights.ndim - 2)]
    return flat.T if transposed else flat


def _as_matrices(tensor: Tensor, transposed: bool, vector_axes: Sequence[int | None]) -> Tensor:
    if tensor.rank == 1:
        return tensor.arranged([1 if axis is None else tensor.shape[0] for axis in vector_axes], vector_axes)
    return swapped(tensor) if transposed else tensor


def swapped(tensor: Tensor) -> Tensor:
    return tensor.transposed([*range(tensor.rank - 2), tensor.rank - 1, tensor.rank - 2])


@lowers(ops.MatMul)
def matmul(lower: Lowerer, node: ops.MatMul) -> Tensor:
    a, shape = _as_matrices(lower.tensor(node.a), node.transpose_a, [None, 0]), lower.shape(node.output())
    right = coded(lower, node.b, has_rows_of_depth=node.transpose_b) if a.type is f32 else None
    weights = (
        None if right or a.type is not f32 else weight_matrix(lower, node.b, transposed=node.transpose_b)
    )
    sizes = right.matrix[1:3] if right else None if weights is None else weights.shape
    if sizes is None or sizes[0] > LONGEST_NARROW_PRODUCT:
        return _batched(lower, a, _as_matrices(lower.tensor(node.b), node.transpose_b, [0, None]), node)
    (depth, columns), rows = sizes, product(a.shape[:-1])
    lower.same(a.shape[-1], depth, "contracted dimensions")
    lower.same(rows * columns, product(shape))
    if right:
        return multiplied(lower, matrix(lower, a), rows, right, shape)
    assert weights is not None
    source, result = matrix(lower, a), lower.allocate(f32, shape)
    bias = take_bias(lower, node, result, -1) if node.b.rank != 1 else None
    lower.add(producer(source, rows, weights, bias, result, may_narrow=True))
    return result


def producer(
    source: Matrix,
    rows: Size,
    weights: Array,
    bias: Array | None,
    result: Tensor,
    *,
    may_narrow: bool = False,
) -> Producer:
    """The step that multiplies rows by constant f32 weights [depth, columns]."""
    depth, columns = weights.shape
    operation, target = Multiply(depth, columns, may_narrow), Matrix(result.start, columns)
    return Producer(
        operation, source, target, rows, columns, (weights, bias), (rows,), rows * (2 * weights.size)
    )


def constant_product(lower: Lowerer, rows: Tensor, weights: Array) -> Tensor:
    """Rows along the last axis, times a matrix [depth, columns] of their own type."""
    count, shape = product(rows.shape[:-1]), (*rows.shape[:-1], weights.shape[1])
    if rows.type is not f32:
        flat = lower.reshape(rows, (count, len(weights)))
        return lower.reshape(batch_product(lower, flat, lower.stored(weights), ()), shape)
    source, result = matrix(lower, rows), lower.allocate(f32, shape)
    lower.add(producer(source, count, weights, None, result))
    return result


def row_major(lower: Lowerer, tensor: Tensor) -> Tensor:
    """`tensor` in memory with its last axis contiguous."""
    return lower.view(tensor, lambda view: view.is_contiguous_along(-1))


def stacked(lower: Lowerer, view: Tensor, batch: Shape) -> Tensor:
    """Matrices, broadcast to `batch`, under exactly two batch axes."""
    view = lower.broadcast(view, (*batch, *view.shape[-2:]))
    if len(batch) <= 2:
        return view.with_rank(4)
    return lower.reshape(view, (product(batch[:-1]), batch[-1], *view.shape[-2:]))


def steps_of(view: Tensor) -> tuple[Size, ...]:
    """The strides of the two batch axes and of the rows."""
    return (*view.strides[:2], view.shape[3] if view.shape[2] == 1 else view.strides[2])


def repeated_heads(lower: Lowerer, value: Output, batch: Shape) -> Tensor | None:
    """For matrices under two batch axes whose heads repeat: a view of [batch, heads, repeats, ...]."""
    if type(value.node) is not ops.Reshape or value.node.data.rank != 5 or value.rank != 4 or len(batch) != 2:
        return None
    spread = lower.tensor(value.node.data)
    count, heads, group, *rest = spread.shape
    is_repeated = spread.is_view and spread.strides[2] == 0 and isinstance(heads, int)
    if not (is_repeated and isinstance(group, int) and heads * group == batch[1]):
        return None
    return spread if (count, heads * group, *rest) == lower.shape(value) else None


def _batched(lower: Lowerer, a: Tensor, b: Tensor, node: ops.MatMul) -> Tensor:
    shape = lower.shape(node.output())
    batch = shape[: max(a.rank, b.rank) - 2]
    if (spread := repeated_heads(lower, node.b, batch)) and a.shape[:-2] == batch:
        b, batch = swapped(spread) if node.transpose_b else spread, (batch[0], *spread.shape[1:3])
        a = lower.reshape(a, (*batch, *a.shape[-2:]))
    return lower.reshape(batch_product(lower, a, b, batch), shape)


def batch_product(lower: Lowerer, a: Tensor, b: Tensor, batch: Shape) -> Tensor:
    """For matrices whose leading axes broadcast to `batch`. The result may have those axes merged."""
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    lower.same(depth, b.shape[-2], "contracted dimensions")
    if a.type is not f32:
        a, b = (stacked(lower, row_major(lower, side), batch) for side in (a, b))
        shape = (*a.shape, columns)
        term = a.arranged(shape, [0, 1, 2, 3, None]).term * b.arranged(shape, [0, 1, None, 2, 3]).term
        return Reduction(lower, Tensor(shape, term), [3], range(5)).reduced(term.apply(Op.SUM))[0]
    b = lower.view(b, lambda view: view.is_contiguous_along(-1) or view.is_contiguous_along(-2))
    is_transposed = b.strides[-1] != 1 and b.is_contiguous_along(-2)
    a, b = (stacked(lower, view, batch) for view in (row_major(lower, a), swapped(b) if is_transposed else b))
    result = lower.allocate(f32, (*a.shape[:3], columns))
    elements, addresses = product(result.shape), [a.start, b.start, result.start]
    arguments = a.shape[:2], rows, depth, columns, *map(steps_of, (a, b, result))
    operation = MultiplyBatches(is_transposed)
    lower.add(Invoke(operation, addresses, arguments, [result.buffer], elements, elements * depth * 2))
    return result
