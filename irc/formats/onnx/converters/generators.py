"""Ops that make tensors: constants, ranges and random numbers."""

import struct
from typing import Any

import numpy as np

from irc import ops
from irc.core.element_type import Array, ElementType, f32, f64
from irc.core.errors import ValidationError
from irc.core.output import Output, Value
from irc.formats.onnx.converters.registry import Floats, Ints, Strings, Whole, converter
from irc.formats.onnx.types import element_type
from irc.ops.idioms import Made, cast, ints, size, type_of, wide


@converter("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_string: str | None = None,
    value_strings: Strings | None = None,
) -> Made:
    options = (
        (value, None), (sparse_value, None), (value_float, np.float32), (value_floats, np.float32),
        (value_int, np.int64), (value_ints, np.int64), (value_string, object), (value_strings, object),
    )  # fmt: skip
    given = [np.asarray(data, dtype) for data, dtype in options if data is not None]
    if len(given) != 1:
        raise ValidationError("it needs exactly one value")
    return ops.Constant(given[0])


@converter("ConstantOfShape")
def constant_of_shape(shape: Output, *, value: Array | None = None) -> Made:
    return ops.Broadcast(np.float32(0) if value is None else value.reshape(()), shape)


@converter("Range")
def range_of(start: Output, limit: Output, delta: Output, *, stash_type: int = 1) -> Made:
    """Range computes floats in f64, which is at least as exact as any `stash_type`."""
    return ops.Range(start, limit, delta, type_of(start))


@converter("EyeLike")
def eye_like(data: Output, *, dtype: int = 0, k: int = 0) -> Made:
    return ops.Eye(size(data, 0), size(data, 1), k, output_type=_given_type(dtype, data))


def _given_type(dtype: int, default: Output) -> ElementType:
    return element_type(dtype) if dtype else type_of(default)


def _seeds(seed: float | None) -> dict[str, Any]:
    """ONNX's seed is a float and may be 0, which to irc's ops means none."""
    return (
        {} if seed is None else {"global_seed": 1, "op_seed": struct.unpack("<I", struct.pack("<f", seed))[0]}
    )


def uniform(shape: Value, kind: ElementType, low: float, high: float, seed: float | None) -> Made:
    return ops.RandomUniform(shape, ops.Constant(low, kind), ops.Constant(high, kind), kind, **_seeds(seed))


@converter("RandomUniform")
def random_uniform(
    *, shape: Ints, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Whole:
    return Whole(uniform(ints(shape), element_type(dtype), low, high, seed))


@converter("RandomUniformLike")
def random_uniform_like(
    data: Output, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Made:
    return uniform(ops.ShapeOf(data), _given_type(dtype, data), low, high, seed)


def _normal(shape: Value, kind: ElementType, mean: float, scale: float, seed: float | None) -> Made:
    return ops.RandomNormal(shape, kind, mean, scale, _seeds(seed).get("op_seed"))


@converter("RandomNormal")
def random_normal(
    *, shape: Ints, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Whole:
    return Whole(_normal(ints(shape), element_type(dtype), mean, scale, seed))


@converter("RandomNormalLike")
def random_normal_like(
    data: Output, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Made:
    return _normal(ops.ShapeOf(data), _given_type(dtype, data), mean, scale, seed)


@converter("Bernoulli")
def bernoulli(chances: Output, *, dtype: int = 0, seed: float | None = None) -> Made:
    kind = f64 if chances.element_type is f64 else f32
    return cast(
        uniform(ops.ShapeOf(chances), kind, 0.0, 1.0, seed) < wide(chances), _given_type(dtype, chances)
    )


@converter("Multinomial")
def multinomial(logits: Output, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Whole:
    kind = element_type(dtype)
    return Whole(ops.Multinomial(logits, sample_size, kind, True, True, **_seeds(seed)))
