"""Ops that make a tensor from sizes and numbers."""

from collections.abc import Sequence
from typing import Any

import torch

from irc import ops
from irc.core.element_type import f32, f64, i64
from irc.core.errors import UnsupportedError
from irc.core.output import Output
from irc.formats.pytorch.converters.registry import Operand, Size, Traced, converter, number, vector
from irc.ops.idioms import Made, cast, rank_of, size, sizes


@converter("full")
def full(shape: Sequence[Size], value: Operand, *, traced: Traced) -> Made:
    return ops.Broadcast(number(value, traced.kind), vector(shape))


@converter("full_like", "fill")
def full_like(x: Output, value: Operand, *, traced: Traced) -> Made:
    return ops.Broadcast(number(value, traced.kind), sizes(x))


@converter("empty.memory_format", "empty_strided", "empty_permuted")
def empty(shape: Sequence[Size], *_layout: Any, traced: Traced) -> Made:
    return full(shape, 0, traced=traced)


@converter("scalar_tensor")
def scalar_tensor(value: Operand, *, traced: Traced) -> Made:
    return number(value, traced.kind)


@converter("arange.start_step")
def arange_between(start: Operand, stop: Operand, step: Operand, *, traced: Traced) -> Made:
    """torch counts and steps in f64 unless all are integers."""
    is_whole = all(isinstance(end, int | torch.SymInt) for end in traced.arguments)
    kind = i64 if is_whole else f64
    if not is_whole and not traced.kind.is_float:
        raise UnsupportedError("an integer range with fractional ends is not supported")
    return ops.Range(number(start, kind), number(stop, kind), number(step, kind), kind)


@converter("rand.default")
def uniform(shape: Sequence[Size], *, traced: Traced) -> Made:
    return ops.RandomUniform(vector(shape), number(0, traced.kind), number(1, traced.kind), traced.kind)


@converter("randn.default")
def normal(shape: Sequence[Size], *, traced: Traced) -> Made:
    return ops.RandomNormal(vector(shape), traced.kind)


@converter("rand_like.default")
def uniform_like(x: Output, *, traced: Traced) -> Made:
    return uniform([size(x, axis) for axis in range(rank_of(x))], traced=traced)


@converter("randn_like.default")
def normal_like(x: Output, *, traced: Traced) -> Made:
    return ops.RandomNormal(sizes(x), traced.kind)


@converter("native_dropout")
def dropout(x: Output, rate: float, is_training: bool | None) -> list[Made]:
    if is_training is False:
        return [x, ops.Broadcast(True, sizes(x))]
    is_kept = ops.RandomUniform(sizes(x), 0.0, 1.0, f32) >= rate
    return [x * cast(is_kept, x.element_type) * (0 if rate == 1 else 1 / (1 - rate)), is_kept]
