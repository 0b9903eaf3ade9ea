"""torch's element types, symbolic sizes and tensors as irc's. Data is shared, not copied."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from irc.core.element_type import Array, ElementType, bf16, boolean, f64, i64
from irc.core.errors import UnsupportedError
from irc.core.shape import PartialShape
from irc.core.symint import Dimension, sym
from irc.core.terminals import Parameter

Ranges = Callable[[Any], tuple[float, float]]
"""The least and the greatest value of one of torch's expressions."""

_NAMES = "bool uint8 int8 int16 int32 int64 float16 float32 float64"
_TYPES = {getattr(torch, name): ElementType.of(np.dtype(name)) for name in _NAMES.split()} | {
    torch.bfloat16: bf16
}
_NUMBERS = [((bool, torch.SymBool), boolean), ((int, torch.SymInt), i64), ((float, torch.SymFloat), f64)]


def element_type(dtype: torch.dtype) -> ElementType:
    if dtype not in _TYPES:
        raise UnsupportedError(f"irc has no element type like {dtype}")
    return _TYPES[dtype]


def type_of_example(example: Any) -> ElementType:
    """That of a traced tensor or number."""
    if isinstance(example, torch.Tensor):
        if example.device.type != "cpu" or example.layout != torch.strided or example.is_neg():
            raise UnsupportedError("irc takes only dense tensors on the CPU")
        return element_type(example.dtype)
    for classes, kind in _NUMBERS:
        if isinstance(example, classes):
            return kind
    raise UnsupportedError(f"irc has no values like a {type(example).__name__}")


def expression_of(size: Any) -> Any:
    """A size as an int or, if it is symbolic, as a sympy expression."""
    found = size.node.expr if isinstance(size, torch.SymInt) else size
    return found if getattr(found, "free_symbols", None) else int(found)


def ends_of(value_range: Any) -> tuple[float, float]:
    low, high = float(value_range.lower), float(value_range.upper)
    return int(max(low, 0)), int(high) if high < 2**62 else math.inf


def parameter_for(example: Any, name: str, ranges: Ranges | None = None) -> Parameter:
    """Equal expressions become one name. A number becomes a scalar. By default the ranges are the trace's."""

    def dimension(size: Any) -> Dimension:
        found = expression_of(size)
        if isinstance(found, int):
            return sym(found)
        ends = ranges(found) if ranges else ends_of(size.node.shape_env.bound_sympy(found))
        return Dimension.symbol(str(found), *ends)

    shape = PartialShape(map(dimension, getattr(example, "shape", ())))
    return Parameter(type_of_example(example), shape, name=name)


def as_array(tensor: torch.Tensor) -> Array:
    """Unlike `Tensor.numpy`, this leaves no mark on the tensor's storage."""
    kind, data = type_of_example(tensor), tensor.detach()
    return np.from_dlpack(data.view(torch.int16)).view(kind.dtype) if kind is bf16 else np.from_dlpack(data)


def as_tensor(array: Array) -> torch.Tensor:
    if array.dtype == bf16.dtype:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
