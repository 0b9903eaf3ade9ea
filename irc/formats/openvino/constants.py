"""Constants as the bytes of the `.bin` file."""

import itertools
import math

import numpy as np

from irc import ops
from irc.core.element_type import Array, ElementType
from irc.core.errors import IrcError
from irc.core.node import Node
from irc.formats.openvino.spelling import WIDENED
from irc.formats.weights import shaped
from irc.reference.packing import NF4_VALUES, unpack

_PACKED_BITS = {"u1": 1, "u2": 2, "u3": 3, "u4": 4, "i4": 4, "nf4": 4, "f4e2m1": 4, "u6": 6}


def decode(stored: Array, name: str, shape: tuple[int, ...], *, as_codes: bool = False) -> Array:
    """The tensor that the bytes `stored` hold. Unless it is packed, it is a view of them.

    Elements of nf4 come as the floats that they stand for, or `as_codes`.
    """
    count, kind = math.prod(shape), ElementType.of("u8" if as_codes else WIDENED.get(name, name))
    if name == "string":
        return shaped(_strings(stored, count), shape)
    bits = _PACKED_BITS.get(name, kind.bitwidth)
    needed = (count * bits + 7) // 8
    if not bits or needed > stored.size:  # An empty tensor may be stored as one byte.
        raise IrcError(f"{stored.size} bytes do not hold a {name}{list(shape)}")
    elements = _unpacked(stored[:needed], bits)[:count] if bits < 8 else stored[:needed]
    if name == "boolean":
        elements = elements.astype(bool)
    elements = NF4_VALUES[elements] if name == "nf4" and not as_codes else elements.view(kind.dtype)
    return shaped(elements, shape)


def encode(array: Array, name: str) -> Array:
    """An array whose bytes store `array` as the type `name`."""
    if name == "string":
        items = [
            item if isinstance(item, bytes) else item.encode(errors="surrogateescape") for item in array.flat
        ]
        table = np.array([len(items), 0, *itertools.accumulate(map(len, items))], np.int32)
        return np.frombuffer(table.tobytes() + b"".join(items), np.uint8)
    if name not in _PACKED_BITS:
        return array
    is_table_value = name == "nf4" and array.dtype != np.uint8
    codes = np.searchsorted(NF4_VALUES, array).astype(np.uint8) if is_table_value else array.view(np.uint8)
    return _packed(codes.reshape(-1), _PACKED_BITS[name])


def is_packed_constant(node: Node) -> bool:
    """Is it an UnpackBits that is written as one Const layer?"""
    return isinstance(node, ops.UnpackBits) and node.stored is not None


def can_narrow(array: Array, name: str) -> bool:
    """Does the type `name`, which irc lacks, hold these elements?"""
    if ElementType.of(array.dtype).name != WIDENED.get(name):
        return False
    return bool(
        np.isin(array, NF4_VALUES).all() if name == "nf4" else array.max(initial=0) >> _PACKED_BITS[name] == 0
    )


def _unpacked(stored: Array, bits: int) -> Array:
    """Elements start at a byte's low bit, except those of one bit."""
    if bits == 1:
        return np.unpackbits(stored)
    if 8 % bits == 0:
        return unpack(stored, bits)
    stream = np.unpackbits(stored, count=stored.size * 8 // bits * bits, bitorder="little")
    return np.packbits(stream.reshape(-1, bits), axis=1, bitorder="little").reshape(-1)


def _packed(codes: Array, bits: int) -> Array:
    if bits == 1:
        return np.packbits(codes)
    return np.packbits(np.unpackbits(codes[:, None], 1, bits, "little"), bitorder="little")


def _strings(stored: Array, count: int) -> Array:
    """A count, the offsets of the strings' starts and of the last one's end, then their bytes."""
    if not count:
        return np.empty(0, object)
    table, text = stored[: 4 * (count + 2)], stored[4 * (count + 2) :].tobytes()
    ends = table.view(np.int32).tolist() if table.size == 4 * (count + 2) else [0]
    if ends.pop(0) != count or ends != sorted(ends) or ends[0] < 0 or ends[-1] > len(text):
        raise IrcError(f"the bytes do not hold {count} strings")
    return np.array([text[a:b].decode(errors="surrogateescape") for a, b in itertools.pairwise(ends)], object)
