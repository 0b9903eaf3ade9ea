"""How arrays and outcomes cross between Python and native code. Saved programs rely on all of this."""

import ctypes
import struct
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from irc.core.element_type import Array, ElementType

CPU_DEVICE = 1


class Status(IntEnum):
    """Why the machine returned. From `PAUSED` on, the call goes on when the machine is run again."""

    DONE = 0
    MISFIT = 1
    """The feed is not one that this variant takes. Nothing has run."""
    FAILED = 2
    PAUSED = 3
    CALLBACK = 4
    """Plus the number of the callback, whose inputs are handed over. Its outputs are the next tensors."""


class TensorWord(IntEnum):
    """DLPack's DLTensor as words."""

    DATA, DEVICE, RANK_AND_TYPE, SHAPE, STRIDES, BYTE_OFFSET, SIZE = range(7)


_DLPACK_CODES = {"signed": 0, "unsigned": 1, "float": 2, "boolean": 6}
_DLPACK_NAMED = {"bf16": 4, "f8e4m3": 10, "f8e4m3fnuz": 11, "f8e5m2": 12, "f8e5m2fnuz": 13, "f8e8m0": 14}
_DLPACK_OPAQUE = 3
_OWN_TYPES = {"string": 64, "i2": 8, "i4": 8, "u2": 8, "u4": 8, "f4e2m1": 8}
"""Those that DLPack lacks or packs, with their bits in memory. A string is the address of a Python object."""
_PLAIN_TYPES = ("boolean", "f16", "f32", "f64", *(f"{kind}{8 << n}" for kind in "iu" for n in range(4)))


@cache
def type_code(type: ElementType) -> int:
    """DLPack's DLDataType as one number: a code, the bits and the lanes, which tell irc's own types apart."""
    if type.name in _DLPACK_NAMED or type.name in _PLAIN_TYPES:
        return _DLPACK_NAMED.get(type.name, _DLPACK_CODES[type.kind]) | type.bitwidth << 8 | 1 << 16
    name = type.name if type.name in _OWN_TYPES else "string"
    return _DLPACK_OPAQUE | _OWN_TYPES[name] << 8 | 1 + list(_OWN_TYPES).index(name) << 16


def is_dlpack(type: ElementType) -> bool:
    return type_code(type) & 0xFF != _DLPACK_OPAQUE


@cache
def _dtype(code: int) -> np.dtype[Any]:
    types = map(ElementType.of, (*_PLAIN_TYPES, *_DLPACK_NAMED, *_OWN_TYPES))
    return next(type for type in types if type_code(type) == code).dtype


@cache
def _code_of(dtype: np.dtype[Any]) -> int:
    return type_code(ElementType.of(dtype))


_FIRST_ADDRESS = 8
_memory = memoryview((ctypes.c_char * (1 << 62)).from_address(_FIRST_ADDRESS))
"""Through this, `struct` reads an address several times sooner than a ctypes object for it is made."""
_NUMPY_FIELDS = object.__basicsize__ - _FIRST_ADDRESS
_read_numpy_fields = struct.Struct("qiq24xi").unpack_from
"""What follows an ndarray's header in numpy's C interface: the data, the rank, the sizes and the flags."""
_C_CONTIGUOUS = 1
_TENSOR_FIELDS = struct.Struct("qqiIq")
"""The start of a DLTensor: the data, the device, the rank, the type and the sizes."""
_read_tensor, _write_tensor = _TENSOR_FIELDS.unpack_from, _TENSOR_FIELDS.pack_into
_READ_SIZES = [struct.Struct(f"{rank}q").unpack_from for rank in range(66)]  # A stack adds one to numpy's 64.


def address_of(array: Array) -> int:
    """In a tenth of the time of asking numpy."""
    address: int = _read_numpy_fields(_memory, id(array) + _NUMPY_FIELDS)[0]
    return address


def describe(array: Array, words: Any, first: int = 0) -> Array:
    """Fill in a DLTensor among zeroed `words`. It is valid for as long as the returned array lives."""
    data, rank, sizes, flags = _read_numpy_fields(_memory, id(array) + _NUMPY_FIELDS)
    if not flags & _C_CONTIGUOUS:
        return describe(array.copy(), words, first)
    _write_tensor(words, 8 * first, data, CPU_DEVICE, rank, _code_of(array.dtype), sizes)
    return array


class _Elements(ctypes.c_char * (1 << 47)):  # type: ignore[misc]
    """The memory of a native array, which is released with the last numpy array over it."""

    __slots__ = ("header", "owner")

    def __del__(self) -> None:
        self.owner.release(self.header)


def adopt(header: int, owner: Any) -> Array:
    """Take over a reference to a native array. `owner` has the function `release`, and is kept alive."""
    data, _, rank, code, sizes = _read_tensor(_memory, header - _FIRST_ADDRESS)
    shape, dtype = _READ_SIZES[rank](_memory, sizes - _FIRST_ADDRESS), _dtype(code)
    elements = _Elements.from_address(data or header)
    elements.header, elements.owner = header, owner
    if not dtype.hasobject:
        return np.ndarray(shape, dtype, elements)
    array = np.empty(shape, dtype)
    for at, item in enumerate((ctypes.py_object * array.size).from_address(data or header)):
        array.flat[at] = item
    return array
