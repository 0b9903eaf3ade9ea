"""What each version of ONNX's standard domain has, for the ops that emitters write."""

from collections.abc import Mapping, Sequence
from typing import Any

from irc.core import element_type as et
from irc.core.element_type import ElementType
from irc.core.output import Output

CONTRIB_DOMAIN, ML_DOMAIN = "com.microsoft", "ai.onnx.ml"
OLDEST_OPSET, DEFAULT_OPSET = 7, 21

_ARRIVALS = {
    8: "Expand",
    9: "Acosh Asinh Atanh Compress ConstantOfShape Cosh Erf EyeLike IsNaN NonZero OneHot Scatter Sign "
    "Sinh Where",
    10: "DequantizeLinear IsInf MatMulInteger ConvInteger Mod QuantizeLinear Resize ReverseSequence "
    "NonMaxSuppression RoiAlign",
    11: "BitShift CumSum DynamicQuantizeLinear GatherElements GatherND Range Round ScatterElements "
    "ScatterND Unique ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase "
    "SequenceInsert SequenceLength SplitToSequence",
    12: "Einsum GreaterOrEqual LessOrEqual",
    14: "HardSwish Trilu",
    15: "Optional OptionalGetElement OptionalHasElement",
    16: "GridSample",
    17: "DFT LayerNormalization STFT",
    18: "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Col2Im Mish",
    19: "DeformConv",
    20: "Gelu",
    21: "GroupNormalization",  # Version 18 has another meaning, and is deprecated.
    23: "Attention RMSNormalization",
    24: "Swish",
    26: "BitCast",
}
OP_SINCE = {name: opset for opset, names in _ARRIVALS.items() for name in names.split()}

INPUT_SINCE = {
    "Slice": {"starts": 10, "ends": 10, "axes": 10, "steps": 10},
    "TopK": {"k": 10},
    "Pad": {"pads": 11},
    "Split": {"split": 13},
    "Squeeze": {"axes": 13},
    "Unsqueeze": {"axes": 13},
    "ReduceSum": {"axes": 13},
} | {f"Reduce{name}": {"axes": 18} for name in ("L1", "L2", "Max", "Mean", "Min", "Prod", "SumSquare")}
"""Lists of integers that were attributes at first, in their order as inputs."""

_ATTRIBUTES_SINCE: dict[str, dict[str | tuple[str, str], int]] = {
    "AveragePool": {"ceil_mode": 10, "dilations": 19},
    "DepthToSpace": {"mode": 11},
    "DequantizeLinear": {"axis": 13, "block_size": 21, "output_dtype": 23},
    "GatherND": {"batch_dims": 12},
    "LpPool": {"ceil_mode": 18, "dilations": 18},
    "MaxPool": {"storage_order": 8, "ceil_mode": 10, "dilations": 10},
    "Pad": {("mode", "wrap"): 19},
    "QuantizeLinear": {"axis": 13, "saturate": 19, "block_size": 21, "output_dtype": 21, "precision": 23},
    "Resize": {
        "antialias": 18, "keep_aspect_ratio_policy": 18,
        ("coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    },
    "RoiAlign": {"coordinate_transformation_mode": 16},
    "ScatterElements": {"reduction": 16, ("reduction", "max"): 18, ("reduction", "min"): 18},
    "ScatterND": {"reduction": 16, ("reduction", "max"): 18, ("reduction", "min"): 18},
    "SpaceToDepth": {"mode": 28},
    "TopK": {"largest": 11, "sorted": 11},
}  # fmt: skip
"""Attributes and values that converters take in any opset and emitters write only in some."""

TYPE_SINCE = {
    et.bf16: 13, et.f8e4m3: 19, et.f8e4m3fnuz: 19, et.f8e5m2: 19, et.f8e5m2fnuz: 19, et.i4: 21, et.u4: 21,
    et.f4e2m1: 23, et.f8e8m0: 24, et.i2: 25, et.u2: 25,
}  # fmt: skip

_IR_VERSIONS = {7: 4, 10: 5, 11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14}

_WIDE, _NARROW = (et.i32, et.i64, et.u32, et.u64), (et.i8, et.i16, et.u8, et.u16)
_INTEGERS = _WIDE + _NARROW
_INTEGRAL_SINCE: dict[str, dict[int, tuple[ElementType, ...]]] = {
    "Add Sub Mul Div": {7: _WIDE, 14: _NARROW},
    "Max Min Clip": {12: _INTEGERS},
    "Pow": {12: (et.i32, et.i64)},
    "Equal": {7: (et.boolean, et.i32, et.i64), 11: (et.u32, et.u64, *_NARROW)},
    "Less Greater LessOrEqual GreaterOrEqual": {9: _INTEGERS},
    "MatMul PRelu": {9: _WIDE},
    "ReduceSum ReduceProd ReduceMean ReduceL1 ReduceL2 CumSum": {7: _WIDE},
    "ReduceMax ReduceMin": {7: _WIDE, 12: (et.i8, et.u8), 20: (et.boolean,)},
    "Pad": {11: _INTEGERS, 13: (et.boolean,)},
    "Range": {11: (et.i16, et.i32, et.i64)},
    "TopK": {11: _INTEGERS},
}
_TAKES_SINCE = {
    name: {kind: opset for opset, kinds in rows.items() for kind in kinds}
    for names, rows in _INTEGRAL_SINCE.items()
    for name in names.split()
}
_SELDOM_IMPLEMENTED = {
    name: kinds
    for names, kinds in {
        "Max Min Clip Pad": (et.i16, et.u16),
        "Where": (et.boolean, et.i8, et.i16, et.u16, et.u32, et.u64),
        "ReduceSum ReduceProd ReduceMean ReduceL1 ReduceL2 ReduceMax ReduceMin CumSum": (et.u32,),
        "TopK": (et.u16, et.u32),
    }.items()
    for name in names.split()
}


def is_contrib(domain: str, op_type: str) -> bool:
    """Is it one of onnxruntime's own ops?"""
    return domain == CONTRIB_DOMAIN or (domain, op_type) == ("", "SimplifiedLayerNormalization")


def is_standard(domain: str, op_type: str) -> bool:
    return (not domain or domain.startswith("ai.onnx")) and not is_contrib(domain, op_type)


def departs_from(opset: int, op_type: str, attributes: Mapping[str, Any], values: Sequence[Output]) -> bool:
    """Does a node with these inputs and outputs use what its opset lacks?

    Exporters and runtimes get ahead of the standard. Some such nodes can only be written as they were.
    """
    if OP_SINCE.get(op_type, 0) > opset:
        return True
    for feature, since in _ATTRIBUTES_SINCE.get(op_type, {}).items():
        if since > opset and (
            feature in attributes if isinstance(feature, str) else attributes.get(feature[0]) == feature[1]
        ):
            return True
    if op_type == "Resize" and opset >= 13:
        return attributes.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn"
    if (
        op_type in ("QuantizeLinear", "DequantizeLinear")
        and opset < 13
        and values[1].partial_shape.size.min > 1
    ):
        return True
    if op_type in _TAKES_SINCE and not takes(op_type, values[0].element_type, opset):
        return True
    for value in values:
        if value.element_type in TYPE_SINCE and TYPE_SINCE[value.element_type] > opset:
            return True
    return False


def least_ir_version(opset: int) -> int:
    """Never below 4, before which an initializer had to be an input."""
    return max(version for since, version in _IR_VERSIONS.items() if since <= opset)


def takes(op_type: str, kind: ElementType, opset: int) -> bool:
    """Does the op compute on this type?"""
    if op_type == "Equal" and kind.is_float:
        return opset >= 11
    if not kind.is_integral or op_type not in _TAKES_SINCE:
        return True
    return _TAKES_SINCE[op_type].get(kind, opset + 1) <= opset


def is_seldom_implemented(op_type: str, kind: ElementType) -> bool:
    """Is it valid, but without a kernel in onnxruntime?"""
    return kind in _SELDOM_IMPLEMENTED.get(op_type, ())
