"""Lowers the matrix products of two operands of bytes. The kernels give sums, whose scales stay lazy."""

import numpy as np

from irc import ops
from irc.backends.cpu.lowering import products
from irc.backends.cpu.lowering.byte_weights import ByteWeights, byte_weights
from irc.backends.cpu.lowering.levels import SIGN_BIT, Levels, levels_of, unsigned
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers
from irc.backends.cpu.lowering.products import matrix, row_major, stacked, steps_of, swapped, weight_matrix
from irc.backends.cpu.program.buffers import Matrix
from irc.backends.cpu.program.levels import constant_tensor, known_scalar
from irc.backends.cpu.program.operations import ConvolveIntegers, MultiplyIntegerBatches, Window
from irc.backends.cpu.program.sizes import Shape, Size, product
from irc.backends.cpu.program.steps import Arguments, Invoke, Producer
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import Number, Term, is_uniform
from irc.core.element_type import Array, ElementType, f32, i8, i32, u8
from irc.core.output import Output


def as_one_row(lower: Lowerer, pixels: Size) -> Arguments:
    """The arguments of a convolution that takes each pixel on its own."""
    require_countable(lower, pixels)
    return 1, (1, pixels), (1, pixels), (0, 0)


def require_countable(lower: Lowerer, pixels: Size) -> None:
    lower.require(pixels, "at_most", i32.range[1], "a product of bytes has {} rows, and the limit is {}")


def scaled(lower: Lowerer, sums: Tensor, scale: Term, by_output: Array) -> Tensor:
    """Sums as floats, times a term of their shape and constants that broadcast to it."""
    term = sums.term.to(f32)
    if (known := known_scalar(scale)) is None:
        term, known = term * scale, 1
    return sums.holding(
        term * lower.broadcast(constant_tensor(by_output * np.float32(known)), sums.shape).term
    )


def _by_weights(lower: Lowerer, a: Levels, weights: ByteWeights, shape: Shape) -> Tensor:
    (columns, depth), rows = weights.codes.shape, product(a.codes.shape[:-1])
    lower.same(a.codes.shape[-1], depth, "contracted dimensions")
    lower.same(rows * columns, product(shape))
    source, zero, result = matrix(lower, a.codes), a.zero_points(lower), lower.allocate(i32, shape)
    operation = ConvolveIntegers(depth, columns, Window((1, 1)), 1, False, weights.has_offsets)
    sources, target = (weights.codes[:, :, None, None], weights.zero_points), Matrix(result.start, columns)
    arguments, flops = as_one_row(lower, rows), rows * (2 * depth * columns)
    lower.add(Producer(operation, source, target, rows, columns, sources, arguments, flops, [zero]))
    return result


def _batched(lower: Lowerer, a: Levels, b: Levels, shape: Shape, type: ElementType) -> Tensor:
    """Both have two axes or more."""
    batch, (rows, depth), columns = shape[:-2], a.codes.shape[-2:], b.codes.shape[-1]
    lower.same(depth, b.codes.shape[-2], "contracted dimensions")
    right = lower.view(b.codes, lambda view: view.is_contiguous_along(-1) or view.is_contiguous_along(-2))
    is_transposed = right.strides[-1] != 1 and right.is_contiguous_along(-2)
    views = [
        stacked(lower, v, batch)
        for v in (row_major(lower, a.codes), swapped(right) if is_transposed else right)
    ]
    result = lower.allocate(type, (*views[0].shape[:3], columns))
    addresses = [*(view.start for view in (*views, result)), a.zero_points(lower), b.zero_points(lower)]
    arguments = result.shape[:2], rows, depth, columns, *map(steps_of, (*views, result))
    operation = MultiplyIntegerBatches(
        is_transposed, type is f32, columns if isinstance(columns, int) else None
    )
    elements = product(result.shape)
    lower.add(Invoke(operation, addresses, arguments, [result.buffer], elements, elements * depth * 2))
    return lower.reshape(result, shape)


def _operand(lower: Lowerer, value: Output, is_transposed: bool, depth_axis: int) -> Levels | None:
    """One with a single zero point, whose scale can be taken out of the sum."""
    tensor = lower.tensors.get(value)
    if tensor is None or tensor.type is not f32 or (found := levels_of(lower, tensor)) is None:
        return None
    if is_transposed and tensor.rank > 1:
        found = levels_of(lower, swapped(tensor))
    return found if found and is_uniform(found.zero) and is_uniform(found.scale, [depth_axis]) else None


def _scale_of(lower: Lowerer, operand: Levels, depth_axis: int, shape: Shape) -> Term:
    scale = operand.codes.holding(operand.scale)
    scale = scale.arranged((), ()) if is_uniform(scale.term) else scale.sliced(scale.rank + depth_axis, 0, 1)
    return lower.broadcast(scale, shape).term


@lowers(ops.MatMul)
def matmul(lower: Lowerer, node: ops.MatMul) -> Tensor:
    """This rule replaces that of `products`, to which it leaves all other operands."""
    a, rank = _operand(lower, node.a, node.transpose_a, -1), node.b.rank
    if a is None or rank is None or rank < 2:
        return products.matmul(lower, node)
    shape, outputs_axis = lower.shape(node.output()), rank - 1 - node.transpose_b
    is_one_matrix = all(size == 1 for size in node.b.partial_shape[:-2])
    if is_one_matrix and (weights := byte_weights(lower, node.b, [outputs_axis])):
        flat = weights._replace(codes=weights.codes.reshape(len(weights.codes), -1))
        sums = _by_weights(lower, a, flat, shape)
        return scaled(lower, sums, _scale_of(lower, a, -1, shape), weights.scales)
    if a.codes.rank < 2 or (b := _operand(lower, node.b, node.transpose_b, -2)) is None:
        return products.matmul(lower, node)
    sums = _batched(lower, a, b, shape, f32)
    return sums.holding(sums.term * _scale_of(lower, a, -1, shape) * _scale_of(lower, b, -2, shape))


def _with_zero_point(lower: Lowerer, value: Output, zero_point: Output | None) -> Levels:
    tensor = lower.tensor(value)
    zero: Term = Number(SIGN_BIT * (tensor.type is i8), f32)
    if zero_point is not None:
        if zero_point.partial_shape.size != 1:
            raise Declined("a zero point varies by row")
        zero = unsigned(lower.broadcast(lower.scalar(zero_point), tensor.shape).term).to(f32)
    return Levels(tensor.holding(unsigned(tensor.term)), zero, Number(1, f32))


@lowers(ops.MatMulInteger)
def integer_matmul(lower: Lowerer, node: ops.MatMulInteger) -> Tensor:
    if node.a.element_type not in (u8, i8) or node.b.element_type not in (u8, i8):
        raise Declined("its operands are not bytes")
    a, shape = _with_zero_point(lower, node.a, node.a_zero_point), lower.shape(node.output())
    if (codes := weight_matrix(lower, node.b)) is not None:
        offsets = np.zeros(1, codes.dtype) if node.b_zero_point is None else lower.weights(node.b_zero_point)
        columns = codes.shape[1]
        if offsets is not None and offsets.size == max(offsets.shape[-1:], default=1) in (1, columns):
            weights = ByteWeights(codes.T, np.broadcast_to(offsets.ravel(), columns), np.ones(columns))
            return _by_weights(lower, a, weights, shape)
    b = _with_zero_point(lower, node.b, node.b_zero_point)
    if min(a.codes.rank, b.codes.rank) < 2:
        raise Declined("an operand is a vector")
    return _batched(lower, a, b, shape, i32)
