"""Lowers the ops that move values between floats and bytes. Those of other types come apart."""

from typing import Any

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.levels import SIGN_BIT, kept, signed, unsigned
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers, needed
from irc.backends.cpu.lowering.products import floats
from irc.backends.cpu.lowering.reduction import Reduction
from irc.backends.cpu.program.levels import (
    TOP_LEVEL,
    are_equal,
    constant_tensor,
    dequantized,
    known_scalar,
    quantized,
)
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import Number, Op, Term
from irc.core.element_type import Array, ElementType, f32, i8, u8
from irc.core.evaluator import evaluate_outputs
from irc.core.output import Output

_FEW_WEIGHTS = 4096
_ZERO_POINT_SLACK = 2.0**-11
"""In levels. Limits that were chosen to make 0 a level miss it by their own rounding to f32."""
_LEAST_SCALE, _GREATEST_SCALE = 1e-35, 1e35


def _spread(lower: Lowerer, numbers: Array, like: Tensor) -> Term:
    """Constants that broadcast to a tensor."""
    return lower.broadcast(constant_tensor(numbers), like.shape).term


def _zero_and_scale(lower: Lowerer, node: Any, data: Tensor, type: ElementType) -> tuple[Term, Term]:
    """For a QuantizeLinear or a DequantizeLinear whose integers have that type."""
    if type not in (u8, i8) or node.block_size or node.scale.element_type is not f32:
        raise Declined("it comes apart")

    def laid_out(source: Output) -> tuple[int, ...]:
        if not source.partial_shape.is_static or (source.partial_shape.size != 1 and not data.rank):
            raise Declined("it comes apart")
        size = int(source.partial_shape.size)
        return () if size == 1 else (size, *[1] * (data.rank - 1 - node.axis % data.rank))

    def spread(source: Output, is_level: bool) -> Term:
        if source.constant is not None:
            numbers = source.constant.astype(np.float32) + SIGN_BIT * (is_level and type is i8)
            return _spread(lower, numbers.reshape(laid_out(source)), data)
        term = lower.broadcast(lower.reshape(lower.tensor(source), laid_out(source)), data.shape).term
        return unsigned(term).to(f32) if is_level else term

    no_zero = Number(SIGN_BIT * (type is i8), f32)
    return no_zero if node.zero_point is None else spread(node.zero_point, True), spread(node.scale, False)


@lowers(ops.QuantizeLinear, lazy=True)
def quantize(lower: Lowerer, node: ops.QuantizeLinear) -> Tensor:
    data, type = floats(lower, node.data), node.output().element_type
    x, (zero, scale) = data.term, _zero_and_scale(lower, node, data, type)
    is_undone = x.op is Op.DEQUANTIZE and are_equal(x.args[1], zero) and are_equal(x.args[2], scale)
    if is_undone and _LEAST_SCALE < (known_scalar(scale) or 0) < _GREATEST_SCALE:
        levels = x.args[0]
    else:
        levels = quantized(x / scale, zero)
    return data.holding(signed(levels) if type is i8 else levels)


@lowers(ops.DequantizeLinear, lazy=True)
def dequantize(lower: Lowerer, node: ops.DequantizeLinear) -> Tensor:
    output, type = node.output(), node.data.element_type
    if output.element_type is not f32:
        raise Declined("it comes apart")
    is_fixed = all(source.constant is not None or source in lower.fixed for source in node.inputs)
    if is_fixed and (type.bitwidth >= f32.bitwidth or output.partial_shape.size.max <= _FEW_WEIGHTS):
        return lower.stored(evaluate_outputs([output], {})[0])  # Such as a bias.
    data = lower.tensor(node.data)
    zero, scale = _zero_and_scale(lower, node, data, type)
    return _timely(lower, output, data.holding(dequantized(unsigned(data.term), zero, scale)))


def _timely(lower: Lowerer, value: Output, tensor: Tensor) -> Tensor:
    """Levels that have to wait for another branch are stored now, and not the wider values they come from."""
    users = lower.users.get(value, ())
    if len(users) == 1 and value not in lower.wanted:
        awaited = (
            v for v in users[0].inputs if v is not value and v.constant is None and v not in lower.tensors
        )
        if any(
            other.rank == value.rank and other.partial_shape.size == value.partial_shape.size
            for other in awaited
        ):
            return kept(lower, tensor)
    return tensor


def level_grid(node: ops.FakeQuantize, limits: list[Array]) -> tuple[Array, Array] | None:
    """The zero points and scales of the results, if those and 0 are levels of a byte."""
    low, high, out_low, out_high = (limit.astype(np.float64) for limit in limits)
    with np.errstate(all="ignore"):
        scale = (out_high - out_low) / (node.levels - 1)
        zero = -out_low / scale
        nearest = np.rint(zero)
        is_level = (abs(zero - nearest) <= _ZERO_POINT_SLACK) & (nearest >= 0) & (nearest <= TOP_LEVEL)
        is_ordinary = (high - low > _LEAST_SCALE) & (high - low < _GREATEST_SCALE)
    return (nearest, scale) if node.levels <= TOP_LEVEL + 1 and is_level.all() and is_ordinary.all() else None


@lowers(ops.FakeQuantize, lazy=True)
def fake_quantize(lower: Lowerer, node: ops.FakeQuantize) -> Tensor:
    data, limits = floats(lower, node.data), [needed(lower.weights(v), "a limit is") for v in node.inputs[1:]]
    if node.data.element_type is not f32 or (grid := level_grid(node, limits)) is None:
        raise Declined("it comes apart")
    low, span, zero, scale = (_spread(lower, n, data) for n in (limits[0], limits[1] - limits[0], *grid))
    steps = (data.term - low) / span * (node.levels - 1)
    levels = quantized(
        steps if node.levels > TOP_LEVEL else steps.apply(Op.AT_MOST, node.levels - 1), Number(0, f32)
    )
    return _timely(lower, node.output(), data.holding(dequantized(levels, zero, scale)))


@lowers(ops.DynamicQuantizeLinear)
def quantize_dynamically(lower: Lowerer, node: ops.DynamicQuantizeLinear) -> list[Tensor]:
    """The range of each row is found in parallel, and then that of all rows."""
    data = lower.view(floats(lower, node.data))
    rows = Reduction(lower, data, data.natural_order()[-1:])
    lows, highs = rows.reduced(*(data.term.apply(end) for end in (Op.LEAST_NUMBER, Op.GREATEST_NUMBER)))
    low = lows.term.apply(Op.LEAST_NUMBER).apply(Op.AT_MOST, 0)
    high = highs.term.apply(Op.GREATEST_NUMBER).apply(Op.AT_LEAST, 0)
    step = low.equals(high).where(Number(1, f32), (high - low) / TOP_LEVEL)
    both = Reduction(lower, lows, range(data.rank)).reduced(step, quantized(-low / step, Number(0, f32)))
    scale, zero = (lower.broadcast(tensor, data.shape).term for tensor in both)
    return [
        data.holding(quantized(data.term / scale, zero.to(f32))),
        *(lower.reshape(tensor, ()) for tensor in both),
    ]
