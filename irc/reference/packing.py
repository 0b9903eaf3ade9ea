"""Fields of 1, 2 or 4 bits that share bytes."""

import numpy as np

from irc.core.element_type import Array

NF4_VALUES = np.array(
    [-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
     0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0],
    np.float32,
)  # fmt: skip
"""What the codes of the 4-bit NormalFloat stand for."""


def _shifts(bits: int, high_first: bool) -> range:
    return range(0, 8, bits)[:: -1 if high_first else 1]


def unpack(stored: Array, bits: int, high_first: bool = False) -> Array:
    """A byte for each field, along the last axis. A byte's first field is its lowest, unless `high_first`."""
    fields = np.empty((*stored.shape, 8 // bits), np.uint8)
    for index, shift in enumerate(_shifts(bits, high_first)):
        fields[..., index] = stored >> shift & (1 << bits) - 1
    return fields.reshape(*stored.shape[:-1], stored.shape[-1] * (8 // bits))


def pack(fields: Array, bits: int) -> Array:
    """The low `bits` of each one-byte element, in row-major order and from the low end of each byte."""
    flat = fields.view(np.uint8).reshape(-1)
    stored = np.zeros(-(-flat.size * bits // 8), np.uint8)
    for index, shift in enumerate(_shifts(bits, False)):
        part = flat[index :: 8 // bits]
        stored[: part.size] |= (part & (1 << bits) - 1) << shift
    return stored
