"""Lowers dynamic quantization and the integer matrix product."""

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed, working_type
from irc.backends.cpu.lowering.products import floats, matrix, weight_matrix
from irc.backends.cpu.lowering.reduction import Reduction
from irc.backends.cpu.program.buffers import Matrix
from irc.backends.cpu.program.operations import MultiplyIntegers
from irc.backends.cpu.program.sizes import product
from irc.backends.cpu.program.steps import Producer
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import (
    Number,
    Op,
    Term,
)
from irc.core.element_type import f32, i8, i32, u8


def _byte(level: Term) -> Term:
    return level.clamped(0, 255).to(i32).to(u8)


@lowers(ops.DynamicQuantizeLinear)
def quantize_dynamically(lower: Lowerer, node: ops.DynamicQuantizeLinear) -> list[Tensor]:
    """The range of each row is found in parallel, and then that of all rows."""
    data = lower.view(floats(lower, node.data))
    rows = Reduction(lower, data, data.natural_order()[-1:])
    lows, highs = rows.reduced(*(data.term.apply(end) for end in (Op.LEAST_NUMBER, Op.GREATEST_NUMBER)))
    low = lows.term.apply(Op.LEAST_NUMBER).apply(Op.AT_MOST, 0)
    high = highs.term.apply(Op.GREATEST_NUMBER).apply(Op.AT_LEAST, 0)
    step = low.equals(high).where(Number(1, f32), (high - low) / 255)
    both = Reduction(lower, lows, range(data.rank)).reduced(step, _byte((-low / step).apply(Op.ROUNDEVEN)))
    scale, zero = (lower.broadcast(tensor, data.shape).term for tensor in both)
    levels = _byte((data.term / scale).apply(Op.ROUNDEVEN) + zero.to(f32))
    return [data.holding(levels), *(lower.reshape(tensor, ()) for tensor in both)]


@lowers(ops.MatMulInteger)
def integer_matmul(lower: Lowerer, node: ops.MatMulInteger) -> Tensor:
    a, shape = lower.tensor(node.a), lower.shape(node.output())
    weights = needed(weight_matrix(lower, node.b), "the right operand is")
    if a.type not in (u8, i8) or node.b.element_type not in (u8, i8):
        raise Declined("its operands are not bytes")
    zero = Tensor((), Number(0, a.type)) if node.a_zero_point is None else lower.tensor(node.a_zero_point)
    (depth, columns), rows = weights.shape, product(a.shape[:-1])
    offsets = np.zeros(1, weights.dtype)
    if node.b_zero_point is not None:
        offsets = needed(lower.weights(node.b_zero_point), "the weights' zero point is")
    if (
        product(zero.shape) != 1
        or offsets.size not in (1, columns)
        or offsets.size > max(offsets.shape[-1:], default=1)
    ):
        raise Declined("a zero point varies by row")
    if a.type is i8:  # The same differences, as unsigned bytes.
        a, zero = (tensor.holding(tensor.term.to(u8).apply(Op.XOR, 128)) for tensor in (a, zero))
    lower.same(a.shape[-1], depth, "contracted dimensions")
    lower.same(rows * columns, product(shape))
    # Where the sums are wanted only as floats, the kernel converts them and can take an epilogue.
    users = lower.users.get(node.output(), ())
    converts = node.output() not in lower.wanted and all(
        type(user) is ops.Convert and working_type(user.destination_type) is f32 for user in users
    )
    source, result = matrix(lower, a), lower.allocate(f32 if converts else i32, shape)
    extras = [lower.view(tensor).start for tensor in (zero, lower.stored(np.ones((), np.float32)))]
    offsets = np.broadcast_to(offsets.ravel(), columns)
    has_offsets = bool(np.any(offsets != (128 if weights.dtype == np.uint8 else 0)))
    operation, sources = (
        MultiplyIntegers(depth, columns, converts, has_offsets),
        (weights, None, offsets, None),
    )
    target, flops = Matrix(result.start, columns), rows * (2 * depth * columns)
    lower.add(Producer(operation, source, target, rows, columns, sources, (rows,), flops, extras))
    return result
