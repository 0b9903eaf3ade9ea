"""The ways to sum products of four unsigned codes and four signed bytes in each lane. None saturates."""

from typing import ClassVar

from attrs import frozen

from irc.backends.cpu.codegen import Target, Value, i8, i16, i32, u32
from irc.backends.cpu.kernels.arithmetic import ArmDot, Int16, Vnni


@frozen
class Dots:
    """One instruction does it all. A sum starts at `begin`, and `end` gives its value."""

    target: Target
    bits: int

    parts: ClassVar[int] = 1
    """The registers that an operand takes."""

    @property
    def shift(self) -> int:
        """What `codes` takes from each."""
        return 128 if self.bits == 8 and self.target.has("dotprod") else 0

    def codes(self, quad: Value) -> list[Value]:
        return [quad ^ 0x01010101 * self.shift if self.shift else quad]

    def inputs(self, quad: Value) -> list[Value]:
        return [quad]

    def begin(self, first: Value) -> Value:
        return first

    def add(self, total: Value, codes: list[Value], inputs: list[Value]) -> Value:
        arithmetic = Vnni(self.target) if self.target.is_x86 else ArmDot(self.target)
        return arithmetic.multiply_add(codes[0], inputs[0], total)

    def end(self, total: Value, first: Value) -> Value:
        return total


class NarrowDots(Dots):
    """x86 without VNNI. With codes of up to 4 bits, the 16 products of half a lane's span fit in an i16."""

    def begin(self, first: Value) -> Value:
        return first.b.value(0, i16.vector(2 * first.lanes))

    def add(self, total: Value, codes: list[Value], inputs: list[Value]) -> Value:
        name = "avx512.pmaddubs.w.512" if self.target.lanes == 16 else "avx2.pmadd.ub.sw"
        return total + total.b.call(
            f"llvm.x86.{name}", total.type, codes[0].bitcast(i8), inputs[0].bitcast(i8)
        )

    def end(self, total: Value, first: Value) -> Value:
        ones = first.b.value(0x00010001, first.type)
        return Int16(self.target).multiply_add(total.bitcast(i32), ones, first)


class WideDots(Dots):
    """Any target: the even and the odd bytes are each widened to 16 bits."""

    parts = 2

    def codes(self, quad: Value) -> list[Value]:
        return [quad & 0x00FF00FF, (quad.cast(u32) >> 8).cast(i32) & 0x00FF00FF]

    def inputs(self, quad: Value) -> list[Value]:
        pairs = quad.bitcast(i16)
        return [(pairs << 8 >> 8).bitcast(i32), (pairs >> 8).bitcast(i32)]

    def add(self, total: Value, codes: list[Value], inputs: list[Value]) -> Value:
        for own_codes, own_inputs in zip(codes, inputs, strict=True):
            total = Int16(self.target).multiply_add(own_codes, own_inputs, total)
        return total


def dots_for(target: Target, bits: int) -> Dots:
    if target.has("dotprod") or target.has("avx512vnni" if target.lanes == 16 else "avxvnni"):
        return Dots(target, bits)
    return NarrowDots(target, bits) if target.has("avx2") and bits <= 4 else WideDots(target, bits)
