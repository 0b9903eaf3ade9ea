"""Lowers dynamic quantization and the integer matrix product."""

from functools import partial

import numpy as np

from irc import ops
from irc.backends.cpu import kernels
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed, working_type
from irc.backends.cpu.lowering.products import floats, matrix, start, weight_matrix
from irc.backends.cpu.lowering.reduction import Rows
from irc.backends.cpu.producers import Matrix, Producer
from irc.backends.cpu.sizes import product
from irc.backends.cpu.tensor import Tensor
from irc.backends.cpu.terms import Term, number
from irc.core.element_type import f32, i8, i32, u8


def _byte(level: Term) -> Term:
    return level.apply("at_least", 0).apply("at_most", 255).to(i32).to(u8)


@lowers(ops.DynamicQuantizeLinear)
def quantize_dynamically(lower: Lowerer, node: ops.DynamicQuantizeLinear) -> list[Tensor]:
    """The range of each row is found in parallel, and then that of all rows."""
    data = lower.view(floats(lower, node.data))
    rows = Rows(lower, data, data.natural_order()[-1:])
    lows, highs = rows.reduced(*(data.term.apply(end, detail="loose") for end in ("least", "greatest")))
    low = lows.term.apply("least", detail="loose").apply("at_most", 0)
    high = highs.term.apply("greatest", detail="loose").apply("at_least", 0)
    step = low.apply("equal", high).where(number(1, f32), (high - low) / 255)
    both = Rows(lower, lows, range(data.rank)).reduced(step, _byte((-low / step).apply("roundeven")))
    scale, zero = (lower.broadcast(tensor, data.shape).term for tensor in both)
    levels = _byte((data.term / scale).apply("roundeven") + zero.to(f32))
    return [data.holding(levels), *(lower.reshape(tensor, ()) for tensor in both)]


@lowers(ops.MatMulInteger)
def integer_matmul(lower: Lowerer, node: ops.MatMulInteger) -> Tensor:
    a, shape = lower.tensor(node.a), lower.shape(node.output())
    weights = needed(weight_matrix(lower, node.b), "the right operand is")
    if a.type not in (u8, i8) or node.b.element_type not in (u8, i8):
        raise Declined("its operands are not bytes")
    zero = Tensor((), number(0, a.type)) if node.a_zero_point is None else lower.tensor(node.a_zero_point)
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
        a, zero = (tensor.holding(tensor.term.to(u8).apply("xor", 128)) for tensor in (a, zero))
    lower.same(a.shape[-1], depth, "contracted dimensions")
    lower.same(rows * columns, product(shape))
    # Where the sums are wanted only as floats, the kernel converts them and can take an epilogue.
    users = lower.users.get(node.output(), ())
    converts = node.output() not in lower.wanted and all(
        type(user) is ops.Convert and working_type(user.destination_type) is f32 for user in users
    )
    source, result = matrix(lower, a), lower.allocate(f32 if converts else i32, shape)
    extras = [start(lower.view(tensor)) for tensor in (zero, lower.stored(np.ones((), np.float32)))]
    offsets = np.broadcast_to(offsets.ravel(), columns)
    shifts = kernels.IntegerGemm.needs_zero_points(weights, offsets)
    make = partial(
        kernels.IntegerGemm,
        lower.options.target,
        depth,
        columns,
        dequantize=converts,
        weight_zero_points=shifts,
    )
    packing = {
        "zero_points": offsets,
        "scales": np.ones(columns, np.float32),
    }
    target, flops = Matrix(start(result), columns), rows * (2 * depth * columns)
    lower.add(Producer(make, source, target, rows, columns, weights, None, [rows], flops, extras, packing))
    return result
