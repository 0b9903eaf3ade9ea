"""Element types, and their numpy counterparts."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from irc.core.errors import IrcError, unknown_name

Array = NDArray[Any]
Kind = Literal["dynamic", "boolean", "signed", "unsigned", "float", "string", "opaque"]

_BY_NAME: dict[str, ElementType] = {}
_BY_NUMPY_NAME: dict[str, ElementType] = {}
_BY_DTYPE: dict[np.dtype[Any], ElementType] = {}


class ElementType:
    """The type of a tensor's elements. There is one object for each, so compare with `is`."""

    def __init__(self, name: str, kind: Kind, bitwidth: int = 0, numpy_name: str = "object") -> None:
        self.name, self.kind, self.bitwidth, self._numpy_name = name, kind, bitwidth, numpy_name
        self.is_float = kind == "float"
        self.is_integer = kind in ("signed", "unsigned")
        self.is_integral = self.is_integer or kind == "boolean"
        _BY_NAME[name] = self
        _BY_NUMPY_NAME.setdefault(numpy_name, self)

    @staticmethod
    def of(spec: ElementType | DTypeLike) -> ElementType:
        """The type for a name such as "f32", or for a numpy dtype."""
        if isinstance(spec, ElementType):
            return spec
        if isinstance(spec, str):
            if found := _BY_NAME.get(spec) or _BY_NUMPY_NAME.get(spec):
                return found
            raise unknown_name("element type", spec, _BY_NAME)
        dtype = np.dtype(spec)
        if found := _BY_DTYPE.get(dtype):
            return found
        if found := string if dtype.kind in "USOT" else _BY_NUMPY_NAME.get(dtype.name):
            return _BY_DTYPE.setdefault(dtype, found)
        raise IrcError(f"no element type holds numpy's {dtype}")

    @staticmethod
    def opaque(description: str) -> ElementType:
        """The type of a value that is no tensor, such as a sequence, as its format describes it."""
        name = f"opaque<{description}>"
        return _BY_NAME.get(name) or ElementType(name, "opaque")

    @property
    def description(self) -> str:
        """What `opaque` was given."""
        return self.name.removeprefix("opaque<").removesuffix(">")

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The numpy dtype. A type narrower than a byte takes a whole byte in memory."""
        if hasattr(np, self._numpy_name + "_") or hasattr(np, self._numpy_name):
            return np.dtype(self._numpy_name)
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, self._numpy_name)
        return np.dtype(scalar)

    @cached_property
    def range(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or boolean type."""
        if self.kind == "signed":
            return -(1 << self.bitwidth - 1), (1 << self.bitwidth - 1) - 1
        return 0, 1 if self.kind == "boolean" else (1 << self.bitwidth) - 1

    def merge(self, other: ElementType) -> ElementType | None:
        """The type that is both this and `other`, or None when they clash."""
        if self is other or other is dynamic:
            return self
        return other if self is dynamic else None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        if self.kind == "opaque":
            return ElementType.opaque, (self.description,)
        return ElementType.of, (self.name,)


string = ElementType("string", "string")
dynamic = ElementType("dynamic", "dynamic")
boolean = ElementType("boolean", "boolean", 8, "bool")
i2, i4, i8, i16, i32, i64 = (
    ElementType(f"i{bits}", "signed", bits, f"int{bits}") for bits in (2, 4, 8, 16, 32, 64)
)
u2, u4, u8, u16, u32, u64 = (
    ElementType(f"u{bits}", "unsigned", bits, f"uint{bits}") for bits in (2, 4, 8, 16, 32, 64)
)
f16, f32, f64 = (ElementType(f"f{bits}", "float", bits, f"float{bits}") for bits in (16, 32, 64))
bf16 = ElementType("bf16", "float", 16, "bfloat16")
f8e4m3 = ElementType("f8e4m3", "float", 8, "float8_e4m3fn")
f8e4m3fnuz = ElementType("f8e4m3fnuz", "float", 8, "float8_e4m3fnuz")
f8e5m2 = ElementType("f8e5m2", "float", 8, "float8_e5m2")
f8e5m2fnuz = ElementType("f8e5m2fnuz", "float", 8, "float8_e5m2fnuz")
f8e8m0 = ElementType("f8e8m0", "float", 8, "float8_e8m0fnu")
f4e2m1 = ElementType("f4e2m1", "float", 4, "float4_e2m1fn")

# What an op accepts, as sets of kinds.
Kinds = tuple[Kind, ...]
FLOAT: Kinds = ("float",)
INTEGER: Kinds = ("signed", "unsigned")
BOOLEAN: Kinds = ("boolean",)
INTEGRAL: Kinds = (*INTEGER, "boolean")
NUMBER: Kinds = (*INTEGER, "float")
ANY: Kinds = (*NUMBER, "boolean", "string")
