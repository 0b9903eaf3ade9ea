"""Conversions between f32 and the two 16-bit floats, which generated code holds as their bits."""

from irc.backends.cpu.codegen.types import f16, f32, u16, u32
from irc.backends.cpu.codegen.values import Value

_F32_INFINITY = 0x7F800000


def from_bf16(bits: Value) -> Value:
    return (bits.cast(u32) << 16).bitcast(f32)


def to_bf16(x: Value) -> Value:
    bits = x.bitcast(u32)
    nearest_even = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
    return x.ne(x).select(0x7FC0, nearest_even).cast(u16)


def _has_instructions(x: Value) -> bool:
    return x.b.target.has("f16c") or not x.b.target.is_x86


def from_f16(bits: Value) -> Value:
    if _has_instructions(bits):
        return bits.bitcast(f16).cast(f32)
    wide = bits.cast(u32)
    magnitude = (wide & 0x7FFF) << 13
    rebiased = (magnitude.bitcast(f32) * 2.0**112).bitcast(u32)
    is_special = (wide & 0x7C00).eq(0x7C00)
    return (is_special.select(magnitude | _F32_INFINITY, rebiased) | (wide & 0x8000) << 16).bitcast(f32)


def to_f16(x: Value) -> Value:
    if _has_instructions(x):
        return x.cast(f16).bitcast(u16)
    size = abs(x)
    bits, sign = size.bitcast(u32), x.bitcast(u32) >> 16 & 0x8000
    normal = (bits + (0xFFF - (112 << 23)) + (bits >> 13 & 1)) >> 13
    subnormal = (size + 0.5).bitcast(u32) - 0x3F000000  # The sum rounds to the spacing of these.
    finite = (size < 2.0**-14).select(subnormal, normal.at_most(0x7C00))
    return (x.ne(x).select(0x7E00, finite) | sign).cast(u16)
