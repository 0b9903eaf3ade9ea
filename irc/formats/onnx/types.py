"""ONNX's types and irc's, in both directions."""

from irc.core import element_type as et
from irc.core.element_type import ElementType
from irc.core.errors import IrcError, UnsupportedError
from irc.formats.onnx.protos import TensorProto, TypeProto

ELEMENT_TYPES: dict[int, ElementType] = {
    0: et.dynamic, 1: et.f32, 2: et.u8, 3: et.i8, 4: et.u16, 5: et.i16, 6: et.i32, 7: et.i64,
    8: et.string, 9: et.boolean, 10: et.f16, 11: et.f64, 12: et.u32, 13: et.u64, 16: et.bf16,
    17: et.f8e4m3, 18: et.f8e4m3fnuz, 19: et.f8e5m2, 20: et.f8e5m2fnuz, 21: et.u4, 22: et.i4,
    23: et.f4e2m1, 24: et.f8e8m0, 25: et.u2, 26: et.i2,
}  # fmt: skip
"""By the number that `TensorProto.DataType` gives them."""

DATA_TYPES: dict[ElementType, int] = {kind: code for code, kind in ELEMENT_TYPES.items()}


def element_type(code: int) -> ElementType:
    """The element type for one of ONNX's, which must be one that irc computes with."""
    if code not in ELEMENT_TYPES:
        raise UnsupportedError(f"irc has no element type for {_type_name(code)}")
    return ELEMENT_TYPES[code]


def value_type(proto: TypeProto) -> ElementType:
    """The element type of a tensor, or an opaque type in ONNX's notation, such as `seq(tensor(float))`."""
    if proto.WhichOneof("value") in ("tensor_type", None) and proto.tensor_type.elem_type in ELEMENT_TYPES:
        return ELEMENT_TYPES[proto.tensor_type.elem_type]
    return ElementType.opaque(describe(proto))


def type_proto(kind: ElementType) -> TypeProto:
    """The inverse of `value_type`. The result has no shape, and for `dynamic` is empty."""
    proto = TypeProto()
    if kind.kind == "opaque":
        _parse(kind.description, proto)
    elif kind is not et.dynamic:
        proto.tensor_type.elem_type = DATA_TYPES[kind]
    return proto


def sequence_of(kind: ElementType) -> TypeProto:
    return TypeProto(sequence_type={"elem_type": type_proto(kind)})


def held_type(proto: TypeProto) -> TypeProto | None:
    """What a sequence or an optional value holds."""
    field = proto.WhichOneof("value")
    return getattr(proto, field).elem_type if field in ("sequence_type", "optional_type") else None


def item_rank(proto: TypeProto) -> int | None:
    """The declared rank of the tensors within."""
    if (held := held_type(proto)) is not None:
        return item_rank(held)
    return len(proto.tensor_type.shape.dim) if proto.tensor_type.HasField("shape") else None


def _type_name(code: int) -> str:
    if code not in TensorProto.DataType.values():
        raise IrcError(f"{code} is not an element type of ONNX")
    return TensorProto.DataType.Name(code).lower()


def describe(proto: TypeProto) -> str:
    match proto.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({_type_name(proto.tensor_type.elem_type)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({_type_name(proto.sparse_tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({describe(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({describe(proto.optional_type.elem_type)})"
        case "map_type":
            return f"map({_type_name(proto.map_type.key_type)},{describe(proto.map_type.value_type)})"
        case "opaque_type":
            return f"opaque({proto.opaque_type.domain},{proto.opaque_type.name})"
    return ""


def _parse(description: str, proto: TypeProto) -> None:
    constructor, _, inside = description.removesuffix(")").partition("(")
    first, _, second = inside.partition(",")
    match constructor:
        case "tensor" | "sparse_tensor":
            getattr(proto, f"{constructor}_type").elem_type = TensorProto.DataType.Value(inside.upper())
        case "seq":
            _parse(inside, proto.sequence_type.elem_type)
        case "optional":
            _parse(inside, proto.optional_type.elem_type)
        case "map":
            proto.map_type.key_type = TensorProto.DataType.Value(first.upper())
            _parse(second, proto.map_type.value_type)
        case "opaque":
            proto.opaque_type.domain, proto.opaque_type.name = first, second
