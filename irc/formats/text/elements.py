"""The spelling of numbers and of a tensor's elements, exact to the bit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irc.core.element_type import Array, ElementType, f64
from irc.core.errors import IrcError


def spell_floats(array: Array) -> list[str]:
    """The shortest decimals that read back to the same bits; failing that, the bits in hex."""
    flat = array.reshape(-1)
    with np.errstate(all="ignore"):
        wide = flat if flat.dtype.type in (np.float16, np.float64) else flat.astype(np.float32)
        words = [str(item) for item in wide]
        back = np.array([float(word) for word in words]).astype(flat.dtype)
    rows = zip(words, _bits(flat).tolist(), _bits(back).tolist(), strict=True)
    return [word if bits == same else hex(bits) for word, bits, same in rows]


def spell_float(value: float) -> str:
    return spell_floats(np.array(value))[0] if math.isnan(value) else repr(value)


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def read_number(token: str, kind: ElementType = f64) -> Any:
    """An int or a float. Hex digits are the bits of a float of the type `kind`."""
    if len(token) > 1000:
        raise IrcError("this number is too long")
    if token.startswith("0x"):
        if not kind.is_float or int(token, 16) >> kind.bitwidth:
            raise IrcError(f"{token} is not the bits of a float of type {kind}")
        bits = np.array(int(token, 16), f"u{kind.dtype.itemsize}").view(kind.dtype)
        return float(bits) if kind is f64 else bits
    return int(token) if token.lstrip("-").isdigit() else float(token)


def as_elements(items: Sequence[Any], kind: ElementType) -> Array:
    """A flat array. An item that the type cannot hold is an error, but floats are rounded."""
    array = np.empty(len(items), kind.dtype)
    with np.errstate(all="ignore"):
        for index, item in enumerate(items):
            if not _fits(item, kind):
                raise IrcError(f"{str(item)[:40]} is not a value of type {kind}")
            array[index] = float(item) if kind.is_float and isinstance(item, int) else item
            if kind.is_float and math.isfinite(item) and not math.isfinite(array[index]):
                raise IrcError(f"{item} is out of the range of {kind}")
    return array


def _fits(item: Any, kind: ElementType) -> bool:
    if kind.is_integral:
        return isinstance(item, int) and kind.range[0] <= item <= kind.range[1]
    if kind.is_float:
        return isinstance(item, float | np.ndarray) or (type(item) is int and item.bit_length() < 1000)
    return isinstance(item, str | bytes)
