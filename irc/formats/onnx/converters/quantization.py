"""Quantization, and the ops that compute on quantized tensors."""

from irc import ops
from irc.core.element_type import f32, i32
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.formats.onnx.converters.convolution import conv
from irc.formats.onnx.converters.registry import Ints, converter
from irc.formats.onnx.types import element_type
from irc.ops.idioms import Made, along, cast, rank_of, type_of


@converter("QuantizeLinear")
def quantize(
    data: Output,
    scale: Output,
    zero_point: Output | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Made:
    if precision:
        data, scale = cast(data, element_type(precision)), cast(scale, element_type(precision))
    kind = element_type(output_dtype) if output_dtype else None
    return ops.QuantizeLinear(data, scale, zero_point, axis, block_size, kind, bool(saturate))


@converter("DequantizeLinear")
def dequantize(
    data: Output,
    scale: Output,
    zero_point: Output | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Made:
    return ops.DequantizeLinear(
        data, scale, zero_point, axis, block_size, element_type(output_dtype) if output_dtype else None
    )


@converter("DynamicQuantizeLinear")
def dynamic_quantize(data: Output) -> Made:
    return ops.DynamicQuantizeLinear(data)


@converter("MatMulInteger")
def matmul_integer(a: Output, b: Output, a_zero: Output | None = None, b_zero: Output | None = None) -> Made:
    return ops.MatMulInteger(a, b, a_zero, b_zero)


def _per_axis(values: Output, axis: int, rank: int) -> Output:
    """A scale or a zero point, for the whole tensor or along `axis`, ready to broadcast."""
    return along(values, axis, rank) if rank_of(values) == 1 and values.partial_shape.size != 1 else values


def dequantized(value: Made, scale: Output, zero_point: Output | None, axis: int = 1) -> Output:
    """In f32, whatever the type of the scale."""
    return ops.DequantizeLinear(value, cast(scale, f32), zero_point, axis).output()


@converter("QLinearMatMul")
def quantized_matmul(
    a: Output,
    a_scale: Output,
    a_zero: Output,
    b: Output,
    b_scale: Output,
    b_zero: Output,
    scale: Output,
    zero: Output,
) -> Made:
    if not (type_of(a).is_integer and type_of(b).is_integer):
        raise UnsupportedError("8-bit floats are not supported")
    if all(own.rank in (0, 1) for own in (a_scale, a_zero, b_scale, b_zero)):
        product = dequantized(a, a_scale, a_zero, -2) @ dequantized(b, b_scale, b_zero, -1)
    else:  # DequantizeLinear has no scales that also vary along the batch.
        factor = cast(_per_axis(a_scale, 0, 2), f32) * cast(b_scale, f32)
        product = cast(ops.MatMulInteger(a, b, a_zero, b_zero), f32) * factor
    return ops.QuantizeLinear(product, cast(scale, f32), zero)


@converter("ConvInteger")
def conv_integer(
    data: Output,
    filters: Output,
    data_zero: Output | None = None,
    filters_zero: Output | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Made:
    x, w = cast(data, i32), cast(filters, i32)
    if data_zero is not None:
        x = x - cast(data_zero, i32)
    if filters_zero is not None:
        w = w - cast(_per_axis(filters_zero, 0, rank_of(filters)), i32)
    return conv(
        x,
        w,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


@converter("QLinearConv")
def quantized_conv(
    data: Output,
    data_scale: Output,
    data_zero: Output,
    filters: Output,
    filters_scale: Output,
    filters_zero: Output,
    scale: Output,
    zero: Output,
    bias: Output | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Made:
    total = conv(
        dequantized(data, data_scale, data_zero), dequantized(filters, filters_scale, filters_zero, 0),
        None if bias is None else dequantized(bias, data_scale * filters_scale, None, 0),
        auto_pad=auto_pad, dilations=dilations, group=group,
        kernel_shape=kernel_shape, pads=pads, strides=strides,
    )  # fmt: skip
    return ops.QuantizeLinear(total, scale, zero)
