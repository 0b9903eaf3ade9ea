"""Ops that onnxruntime's optimizer joined, and its early forms of standard ops."""

from collections.abc import Mapping
from typing import Any

from irc import ops
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.formats.onnx.converters.contrib.common import contrib, plus, refuse, unwrapped
from irc.formats.onnx.converters.convolution import conv
from irc.formats.onnx.converters.linear import gemm
from irc.formats.onnx.converters.registry import Floats, Ints, Whole, find_converter
from irc.ops.idioms import Made, cast, in_wide_floats, like, moved, scalar, type_of, wide

_ACTIVATIONS = {
    "Clip": ("min", "max"), "Elu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "HardSwish": (),
    "LeakyRelu": ("alpha",), "Relu": (), "Selu": ("alpha", "gamma"), "Sigmoid": (), "Softplus": (),
    "Softsign": (), "Tanh": (), "ThresholdedRelu": ("alpha",),
}  # fmt: skip
"""With their parameters."""
_CLIP_HAD_ATTRIBUTES = 10


def _standard(op_type: str, inputs: list[Any], attributes: Mapping[str, Any], opset: int) -> Made:
    convert = find_converter(op_type, opset)
    assert convert is not None
    made: Made | Whole = convert(inputs, attributes, ["result"], 1)
    return unwrapped(made)


def _activated(x: Made, name: str, parameters: Mapping[str, float | None]) -> Made:
    if not name:
        return x
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"activation={name!r} is not supported")
    given = {key: parameters[key] for key in _ACTIVATIONS[name] if parameters.get(key) is not None}
    return _standard(name, [x.output()], given, _CLIP_HAD_ATTRIBUTES)


@contrib("FusedConv")
def fused_conv(
    data: Output,
    filters: Output,
    bias: Output | None = None,
    addend: Output | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Made:
    result = conv(
        data, filters, bias,
        auto_pad=auto_pad, dilations=dilations, group=group,
        kernel_shape=kernel_shape, pads=pads, strides=strides,
    )  # fmt: skip
    parameters = dict(zip(_ACTIVATIONS.get(activation, ()), activation_params, strict=False))
    return _activated(plus(result, addend), activation, parameters)


@contrib("FusedGemm")
def fused_gemm(
    a: Output,
    b: Output,
    c: Output | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Made:
    made = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(unwrapped(made), activation, parameters)


@contrib("FusedMatMul")
@contrib("TransposeMatMul")
def fused_matmul(
    a: Output,
    b: Output,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Made:
    """`transBatch` says that the axis of the rows comes before those of the batch."""
    kind = type_of(a)
    a, b = (moved(x, 0, -2) if is_first else x for x, is_first in ((a, transBatchA), (b, transBatchB)))
    if alpha == 1:
        return ops.MatMul(a, b, bool(transA), bool(transB))
    return cast(ops.MatMul(wide(a), wide(b), bool(transA), bool(transB)).output() * alpha, kind)


@contrib("Gelu")
@contrib("BiasGelu")
@in_wide_floats
def bias_gelu(x: Output, bias: Output | None = None) -> Made:
    return ops.Gelu(plus(x, bias))


@contrib("FastGelu")
@in_wide_floats
def fast_gelu(x: Output, bias: Output | None = None) -> Made:
    return ops.Gelu(plus(x, bias), approximation_mode="tanh")


@contrib("QuickGelu")
@in_wide_floats
def quick_gelu(x: Output, *, alpha: float = 1.7020000219345093) -> Made:
    return ops.Swish(x, None if alpha == 1 else like(x, alpha))


@contrib("ScaledSiLU")
def scaled_silu(x: Output, scale: Output | None = None, *, alpha: float = 1.0) -> Made:
    return ops.Swish(cast(wide(x) * (alpha if scale is None else wide(scalar(scale))), type_of(x)))


@contrib("GatedAdd")
def gated_add(x: Output, y: Output, gate: Output, gate_weight: Output | None = None) -> Made:
    refuse(gate_weight=gate_weight)
    return x + y * gate


@contrib("GatherND")
def gather_nd(data: Output, indices: Output) -> Made:
    return ops.GatherND(data, indices)


@contrib("Trilu")
def triangle(data: Output, k: Output | None = None, *, upper: int = 1) -> Made:
    return _standard("Trilu", [data, k], {"upper": upper}, 14)


@contrib("GridSample")
def grid_sample(
    data: Output, grid: Output, *, align_corners: int = 0, mode: str = "bilinear", padding_mode: str = "zeros"
) -> Made:
    attributes = {"align_corners": align_corners, "mode": mode, "padding_mode": padding_mode}
    return _standard("GridSample", [data, grid], attributes, 16)
