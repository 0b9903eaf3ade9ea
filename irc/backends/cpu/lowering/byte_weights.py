"""Constant weights as the kernels on bytes take them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.lowerer import Lowerer
from irc.backends.cpu.program.levels import TOP_LEVEL
from irc.core.element_type import Array, i32
from irc.core.output import Output

LONGEST_SUM = i32.range[1] // TOP_LEVEL**2
"""The most products of bytes that cannot overflow an i32."""


class ByteWeights(NamedTuple):
    """(codes - zero_points) * scales. The outputs lie along the first axis, and each has one of both."""

    codes: Array
    zero_points: Array
    scales: Array

    @property
    def has_offsets(self) -> bool:
        """Whether the codes are other than signed differences, once the top bit of a u8 is flipped."""
        return bool((self.zero_points != (128 if self.codes.dtype == np.uint8 else 0)).any())

    @property
    def sources(self) -> tuple[Array, Array]:
        return self.codes, self.zero_points


def byte_weights(lower: Lowerer, value: Output, output_axes: Sequence[int]) -> ByteWeights | None:
    """For dequantized bytes, or for i32 that lie within a byte's range for each output."""
    if not (value.constant is not None or value in lower.fixed) or not value.partial_shape.is_static:
        return None
    outputs = math.prod(value.shape[axis] for axis in output_axes)

    def by_output(array: Array) -> Array:
        moved = np.moveaxis(array, output_axes, range(len(output_axes)))
        return moved.reshape(outputs, *moved.shape[len(output_axes) :])

    def for_each_output(numbers: Array | None, default: int) -> Array | None:
        if numbers is None:
            return np.full(outputs, default, np.float32)
        if any(own not in (1, size) for own, size in zip(numbers.shape, value.shape, strict=True)):
            return None
        shape = [
            size if axis in output_axes else numbers.shape[axis] for axis, size in enumerate(value.shape)
        ]
        rows = by_output(np.broadcast_to(numbers, shape)).reshape(outputs, -1).astype(np.float32)
        return rows[:, 0] if (rows == rows[:, :1]).all() else None

    if value.element_type is i32 and (integers := lower.weights(value)) is not None:
        return _narrowed(by_output(integers))
    record = ops.quantized_weights(value)
    if record is None or record.table is not None or not record.code_type.is_integer or record.bits > 8:
        return None
    zero_points, scales = for_each_output(record.zero_points, 0), for_each_output(record.scales, 1)
    if zero_points is None or scales is None or math.prod(value.shape) > outputs * LONGEST_SUM:
        return None
    codes = by_output(record.codes())
    limits = np.iinfo(codes.dtype)
    if (np.rint(zero_points).clip(limits.min, limits.max) != zero_points).any():
        return None
    return ByteWeights(codes, zero_points.astype(codes.dtype), scales)


def _narrowed(integers: Array) -> ByteWeights | None:
    rows, ones = integers.reshape(len(integers), -1), np.ones(len(integers), np.float32)
    lows, highs = rows.min(axis=1, initial=0).astype(np.int64), rows.max(axis=1, initial=0)
    if lows.min() >= -128 and highs.max() < 128:
        return ByteWeights(integers.astype(np.int8), np.zeros(len(rows), np.int8), ones)
    if (highs - lows).max() > TOP_LEVEL:
        return None
    codes = (rows - lows[:, None]).astype(np.uint8).reshape(integers.shape)
    return ByteWeights(codes, (-lows).astype(np.uint8), ones)
