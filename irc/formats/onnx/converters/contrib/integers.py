"""Ops on 8-bit tensors, in the two forms that the standard has for them.

With fixed scales that is DequantizeLinear, the float op and QuantizeLinear. With scales that are found
at run time it is MatMulInteger, whose sums are then scaled.
"""

from collections.abc import Callable

from irc import ops
from irc.core.element_type import f32
from irc.core.errors import ValidationError
from irc.core.output import Output
from irc.formats.onnx.converters import convolution, recurrent
from irc.formats.onnx.converters.contrib.common import contrib, plus, unwrapped
from irc.formats.onnx.converters.quantization import dequantized, quantized_conv
from irc.formats.onnx.converters.registry import Floats, Ints, Strings, Whole, find_converter
from irc.ops.idioms import Made, cast, length_of, like, moved, type_of


@contrib("QuantizeLinear")
def quantize(data: Output, scale: Output, zero: Output | None = None, *, axis: int = 1) -> Made:
    return ops.QuantizeLinear(data, scale, zero, axis)


@contrib("DequantizeLinear")
def dequantize(data: Output, scale: Output, zero: Output | None = None, *, axis: int = 1) -> Made:
    return ops.DequantizeLinear(data, scale, zero, axis)


def _quantized(value: Made | Whole, scale: Output, zero: Output | None, source: Output) -> Made:
    """Without a zero point, the result has the type of `source`."""
    return ops.QuantizeLinear(unwrapped(value), scale, like(source, 0) if zero is None else zero)


def _binary(op: Callable[[Output, Output], Made]) -> Callable[..., Made]:
    def convert(
        a: Output,
        a_scale: Output,
        a_zero: Output | None,
        b: Output,
        b_scale: Output,
        b_zero: Output | None,
        scale: Output,
        zero: Output | None = None,
    ) -> Made:
        return _quantized(
            op(dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero)), scale, zero, a
        )

    return convert


contrib("QLinearAdd")(_binary(ops.Add))
contrib("QLinearMul")(_binary(ops.Multiply))


@contrib("QLinearSigmoid")
def sigmoid(
    x: Output, x_scale: Output, x_zero: Output | None, scale: Output, zero: Output | None = None
) -> Made:
    return _quantized(ops.Sigmoid(dequantized(x, x_scale, x_zero)), scale, zero, x)


@contrib("QLinearLeakyRelu")
def leaky_relu(
    x: Output,
    x_scale: Output,
    x_zero: Output | None,
    scale: Output,
    zero: Output | None = None,
    *,
    alpha: float = 0.009999999776482582,
) -> Made:
    return _quantized(ops.PRelu(dequantized(x, x_scale, x_zero), like(x_scale, alpha)), scale, zero, x)


@contrib("QLinearSoftmax")
def softmax(
    x: Output,
    x_scale: Output,
    x_zero: Output | None,
    scale: Output,
    zero: Output | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Made:
    convert = find_converter("Softmax", max(opset, 1))
    assert convert is not None
    return _quantized(convert.function(dequantized(x, x_scale, x_zero), axis=axis), scale, zero, x)


@contrib("QLinearWhere")
def where(
    condition: Output,
    a: Output,
    a_scale: Output,
    a_zero: Output,
    b: Output,
    b_scale: Output,
    b_zero: Output,
    scale: Output,
    zero: Output,
) -> Made:
    chosen = ops.Select(condition, dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero))
    return _quantized(chosen, scale, zero, a)


@contrib("QLinearConcat")
def concat(scale: Output, zero: Output, *triples: Output, axis: int) -> Made:
    if not triples or len(triples) % 3:
        raise ValidationError("each tensor needs a scale and a zero point")
    parts = [dequantized(triples[at], triples[at + 1], triples[at + 2]) for at in range(0, len(triples), 3)]
    return _quantized(ops.Concat(parts, axis), scale, zero, triples[0])


def _channels_first(x: Output, channels_last: int) -> Output:
    return moved(x, -1, 1) if channels_last else x


def _as_given(x: Made, channels_last: int) -> Made:
    return moved(x, 1, -1) if channels_last else x


@contrib("QLinearGlobalAveragePool")
def global_average_pool(
    x: Output, x_scale: Output, x_zero: Output, scale: Output, zero: Output, *, channels_last: int = 0
) -> Made:
    pooled = convolution.global_average_pool(dequantized(_channels_first(x, channels_last), x_scale, x_zero))
    return _as_given(_quantized(pooled, scale, zero, x), channels_last)


@contrib("QLinearAveragePool")
def average_pool(
    x: Output,
    x_scale: Output,
    x_zero: Output | None,
    scale: Output,
    zero: Output | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Made:
    pooled = convolution.average_pool(
        dequantized(_channels_first(x, channels_last), x_scale, x_zero),
        kernel_shape=kernel_shape, auto_pad=auto_pad, ceil_mode=ceil_mode,
        count_include_pad=count_include_pad, pads=pads, strides=strides,
    )  # fmt: skip
    return _as_given(_quantized(pooled, scale, zero, x), channels_last)


@contrib("NhwcMaxPool")
def max_pool(
    x: Output,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Made:
    attributes = convolution.pool_window(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return moved(ops.MaxPool(moved(x, -1, 1), **attributes).output(0), 1, -1)


@contrib("QLinearConv")
def conv(
    x: Output,
    *operands: Output,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Made:
    if len(operands) not in (7, 8):
        raise ValidationError("it must have 8 or 9 inputs")
    result = quantized_conv(
        _channels_first(x, channels_last), *operands,
        auto_pad=auto_pad, dilations=dilations, group=group,
        kernel_shape=kernel_shape, pads=pads, strides=strides,
    )  # fmt: skip
    return _as_given(result, channels_last)


@contrib("QGemm")
def gemm(
    a: Output,
    a_scale: Output,
    a_zero: Output,
    b: Output,
    b_scale: Output,
    b_zero: Output | None = None,
    c: Output | None = None,
    scale: Output | None = None,
    zero: Output | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Made:
    weights = dequantized(b, b_scale, b_zero, axis=0 if transB else 1)
    total = ops.MatMul(dequantized(a, a_scale, a_zero), weights, bool(transA), bool(transB)).output()
    if c is not None:
        step = a_scale * b_scale
        is_by_column = c.rank == 1 and (step.partial_shape.size == 1 or step.partial_shape == c.partial_shape)
        total = total + (dequantized(c, step, None, axis=0) if is_by_column else cast(c, f32) * step)
    total = total if alpha == 1 else total * alpha
    return total if scale is None else _quantized(total, scale, zero, a)


@contrib("MatMulIntegerToFloat")
def scaled_product(
    a: Output,
    b: Output,
    a_scale: Output,
    b_scale: Output,
    a_zero: Output | None = None,
    b_zero: Output | None = None,
    bias: Output | None = None,
) -> Output:
    sums = cast(ops.MatMulInteger(a, b, a_zero, b_zero), f32)
    return cast(plus(sums * (cast(a_scale, f32) * cast(b_scale, f32)), bias), type_of(a_scale))


@contrib("DynamicQuantizeMatMul")
def dynamic_product(
    a: Output, b: Output, b_scale: Output, b_zero: Output | None = None, bias: Output | None = None
) -> Made:
    levels, a_scale, a_zero = ops.DynamicQuantizeLinear(a).outputs
    return scaled_product(levels, b, a_scale, b_scale, a_zero, b_zero, bias)


@contrib("MatMulInteger16")
def product_of_16_bits(a: Output, b: Output) -> Made:
    return ops.MatMulInteger(a, b)


@contrib("DynamicQuantizeLSTM")
def dynamic_lstm(
    x: Output,
    w: Output,
    r: Output,
    b: Output | None,
    lengths: Output | None,
    hidden: Output | None,
    cell: Output | None,
    peepholes: Output | None,
    w_scale: Output,
    w_zero: Output,
    r_scale: Output,
    r_zero: Output,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float = 0.0,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Made]:
    """The state is not rounded to 8 bits at each step, so that this is an LSTM and no Loop."""

    def weights(codes: Output, scale: Output, zero: Output) -> Output:
        """From [directions, inputs, gates], with a scale for each direction or also for each gate."""
        shape = [length_of(codes), -1, 1]
        levels = cast(moved(codes, 1, 2), f32) - ops.Reshape(cast(zero, f32), shape)
        return levels * ops.Reshape(scale, shape)

    levels, x_scale, x_zero = ops.DynamicQuantizeLinear(x).outputs
    return recurrent.lstm(
        dequantized(levels, x_scale, x_zero),
        weights(w, w_scale, w_zero), weights(r, r_scale, r_zero),
        b, lengths, hidden, cell, peepholes,
        activation_alpha=activation_alpha, activation_beta=activation_beta, activations=activations,
        clip=clip, direction=direction, hidden_size=hidden_size, input_forget=input_forget,
    )  # fmt: skip
