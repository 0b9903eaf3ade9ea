"""The scalar and vector types of generated code."""

import struct
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike


class Type(NamedTuple):
    """A scalar, or a vector when `lanes` exceeds 1. The kinds are numpy's letters, and "p" for an address."""

    kind: Literal["b", "i", "u", "f", "p"]
    bits: int
    lanes: int = 1

    def vector(self, lanes: int) -> "Type":
        return self if lanes == self.lanes else Type(self.kind, self.bits, lanes)

    @property
    def scalar(self) -> "Type":
        return self.vector(1)

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def suffix(self) -> str:
        """How the name of an overloaded intrinsic spells this type."""
        element = "p0" if self.kind == "p" else f"{'f' if self.is_float else 'i'}{self.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    @cache  # noqa: B019  (There are few types, and each instruction spells several.)
    def __str__(self) -> str:
        element = "ptr" if self.kind == "p" else _FLOATS[self.bits] if self.is_float else f"i{self.bits}"
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def literal(self, number: float) -> str:
        """`number` in every lane, rounded or wrapped to fit."""
        if self.lanes > 1:
            return f"splat ({self.scalar} {self.scalar.literal(number)})"
        if self.is_float:
            with np.errstate(over="ignore"):
                rounded = float(np.dtype(f"f{self.bits // 8}").type(number))
            return "0x" + struct.pack(">d", rounded).hex()
        if number != int(number):
            raise TypeError(f"{number} is not a value of {self}")
        return str(int(number) % (1 << self.bits))


_FLOATS = {16: "half", 32: "float", 64: "double"}

i1 = Type("b", 1)
i8, i16, i32, i64 = Type("i", 8), Type("i", 16), Type("i", 32), Type("i", 64)
u8, u16, u32, u64 = Type("u", 8), Type("u", 16), Type("u", 32), Type("u", 64)
f16, f32, f64 = Type("f", 16), Type("f", 32), Type("f", 64)
address = Type("p", 64)

_STORED = {f"{t.kind}{t.bits // 8}": t for t in (i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64)}


def stored_as(dtype: DTypeLike) -> Type:
    """The type that holds an element of `dtype` in memory, where a boolean takes a byte."""
    dtype = np.dtype(dtype)
    return u8 if dtype.kind == "b" else _STORED[f"{dtype.kind}{dtype.itemsize}"]
