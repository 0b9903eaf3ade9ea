"""The ways in which the microkernel can multiply. Each takes `depth` elements of the inner axis in a step."""

from typing import Any, ClassVar

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from irc.backends.cpu.codegen import Index, Pointer, Target, Type, Value, f32, i8, i16, i32, u8, u16, u32
from irc.backends.cpu.kernels.vectors import pieces

Array = NDArray[Any]


@frozen
class Arithmetic:
    """Plain f32: an element of the left side in every lane, times a vector of columns."""

    target: Target

    element: ClassVar[Type] = f32
    """How the left side is held. An input of another type is converted into scratch memory first."""
    weight: ClassVar[type[np.generic]] = np.float32
    accumulator: ClassVar[Type] = f32
    shift: ClassVar[int] = 0
    """What `convert` takes from an unsigned byte."""

    @property
    def depth(self) -> int:
        return 32 // self.element.bits

    @property
    def columns(self) -> int:
        """How many columns one accumulator holds."""
        return self.target.lanes

    @property
    def temporaries(self) -> int:
        """The registers that a step needs besides the accumulators and the weights."""
        return 2 if self.target.is_x86 and not self.target.has("fma") else 1

    def encode(self, weights: Array) -> Array:
        return weights

    def convert(self, inputs: Value) -> Value:
        return inputs.cast(self.element)

    def stage(self, source: Pointer, target: Pointer, count: Index) -> None:
        """Copy elements of the left side, padded to a whole step. `target` needs a vector of slack."""
        for piece in pieces(source.b, source.b.value(count)):
            (target + piece.offset).store(self.convert(piece.load(source)))

    def left(self, source: Pointer) -> Value:
        return source.cast(self.accumulator).load().splat(self.target.lanes)

    def multiply_add(self, left: Value, weights: Value, total: Value) -> Value:
        return left.fma(weights, total)


class Dots(Arithmetic):
    """f32 with the lanes along the inner axis, for so few columns that they would leave most lanes idle."""

    @property
    def depth(self) -> int:
        return self.target.lanes

    @property
    def columns(self) -> int:
        return 1

    def left(self, source: Pointer) -> Value:
        return source.load(self.target.lanes)


class BFloat16(Arithmetic):
    """Pairs of bf16, summed in f32."""

    element, weight = u16, np.uint16

    def encode(self, weights: Array) -> Array:
        bits = weights.astype(np.float32).view(np.uint32)
        nearest_even = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
        return np.where(np.isnan(weights), 0x7FC0, nearest_even)

    def convert(self, inputs: Value) -> Value:
        halves = f"<{inputs.lanes} x bfloat>"
        rounded = inputs.b.instruction(u16, f"fptrunc {inputs} to {halves}")
        bits = u16.vector(inputs.lanes)
        return inputs.b.instruction(bits, f"bitcast {halves} {rounded.name} to {bits}")

    def multiply_add(self, left: Value, weights: Value, total: Value) -> Value:
        b, pairs = total.b, f"<{2 * total.lanes} x bfloat>"
        x, y = (b.instruction(u32, f"bitcast {side} to {pairs}").name for side in (left, weights))
        name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * total.lanes}"
        return b.instruction(total.type, f"call {total.type} @{name}({total}, {pairs} {x}, {pairs} {y})")


class Bytes(Arithmetic):
    """Products of u8 inputs and i8 weights, summed in i32."""

    element, accumulator = u8, i32
    weight: ClassVar[type[np.generic]] = np.int8

    def stage(self, source: Pointer, target: Pointer, count: Index) -> None:
        """Most targets cannot mask bytes, so the last vector overlaps the one before. Nothing is padded."""
        b, widest = source.b, self.depth * self.target.lanes
        rest = b.variable(b.value(count))
        for lanes in (lanes for lanes in (64, 32, 16, 4, 1) if lanes <= widest):
            with b.when(rest.value >= lanes):
                for offset in b.range(0, count, lanes):
                    at = offset.at_most(count - lanes)
                    (target + at).store(self.convert((source + at).load(lanes)))
                rest.value = b.value(0)


class Vnni(Bytes):
    """Four products of u8 and i8 in each i32 lane."""

    def multiply_add(self, left: Value, weights: Value, total: Value) -> Value:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}"
        return total.b.call(name, total.type, total, left.bitcast(u8), weights.bitcast(u8))


class ArmDot(Bytes):
    """Four products of i8 in each i32 lane."""

    element, weight, accumulator, shift = i8, np.int8, i32, 128

    def convert(self, inputs: Value) -> Value:
        return (inputs ^ self.shift).cast(i8)

    def multiply_add(self, left: Value, weights: Value, total: Value) -> Value:
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return total.b.call(name, total.type, total, weights.bitcast(i8), left.bitcast(i8))


class Int16(Bytes):
    """Two products of i16 in each i32 lane. Unlike x86's products of bytes, these never saturate."""

    element, weight, accumulator = i16, np.int16, i32

    @property
    def temporaries(self) -> int:
        return 2 if self.target.is_x86 else 8

    def multiply_add(self, left: Value, weights: Value, total: Value) -> Value:
        if not self.target.is_x86:
            return total + (left >> 16) * (weights >> 16) + (left << 16 >> 16) * (weights << 16 >> 16)
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[total.lanes]
        return total + total.b.call(f"llvm.x86.{name}", total.type, left.bitcast(i16), weights.bitcast(i16))


def float_arithmetic(target: Target, depth: int, columns: int, bf16: bool) -> Arithmetic:
    """`bf16` is a permission: a target without the instruction, or a thin product, stays in f32."""
    if 0 < columns <= target.lanes // 8 and depth >= target.lanes:
        return Dots(target)
    if bf16 and target.has("avx512bf16") and depth >= target.lanes:
        return BFloat16(target)
    return Arithmetic(target)


def integer_arithmetic(target: Target) -> Arithmetic:
    if target.has("dotprod"):
        return ArmDot(target)
    return Vnni(target) if target.has("avx512vnni" if target.lanes == 16 else "avxvnni") else Int16(target)
