"""Lowers random ops without seeds. Each element is a hash of its position and of fresh entropy."""

import math
from typing import Any

from irc import ops
from irc.backends.cpu.lowering.elementwise import converted
from irc.backends.cpu.lowering.lowerer import Declined, Lowerer, lowers
from irc.backends.cpu.program.sizes import Shape, measure
from irc.backends.cpu.program.steps import ReadEntropy
from irc.backends.cpu.program.tensor import Tensor, dense_strides
from irc.backends.cpu.program.terms import Coordinate, Op, Term, size_term
from irc.core.element_type import ElementType, f32, f64, i32, i64, u64
from irc.core.symint import INT64_MAX

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_MIXING = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
"""The shifts and factors of SplitMix64, by Steele, Lea and Flood."""
_MANTISSA_BITS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}


def _words(lower: Lowerer, shape: Shape) -> Term:
    """64 random bits at each position."""
    lower.add(ReadEntropy([], [], source := next(lower.unit.sources)))
    seed = size_term(measure(source, 0, -INT64_MAX - 1, INT64_MAX), len(shape)).to(u64)
    state = Coordinate(0, dense_strides(shape)).to(u64) * _GOLDEN_RATIO + seed
    for shift, factor in _MIXING:
        state = (state ^ state >> shift) * factor
    return state ^ state >> 31


def _fraction(words: Term, bits: int, type: ElementType) -> Term:
    """A multiple of `2**-bits` in [0, 1)."""
    return (words & (1 << bits) - 1).to(i32 if bits < 32 else i64).to(type) * 2.0**-bits


def _shape(lower: Lowerer, node: Any) -> Shape:
    return lower.settled(node.output(), lambda: lower.integers(node.shape))


@lowers(ops.RandomNormal, derives_sizes=True)
def normal(lower: Lowerer, node: ops.RandomNormal) -> Tensor:
    """By the Box-Muller transform."""
    if node.seed is not None:
        raise Declined("it has a seed")
    shape = _shape(lower, node)
    words, type, bits = _words(lower, shape), *((f64, 32) if node.output_type is f64 else (f32, 24))
    radius, angle = _fraction(words, bits, type), _fraction(words >> 32, bits, type)
    drawn = ((-radius + 1).apply(Op.LOG) * -2).apply(Op.SQRT) * (angle * math.tau).apply(Op.COS)
    return lower.view(Tensor(shape, converted(drawn * node.scale + node.mean, node.output_type)))


@lowers(ops.RandomUniform, derives_sizes=True)
def uniform(lower: Lowerer, node: ops.RandomUniform) -> Tensor:
    if node.global_seed or node.op_seed:
        raise Declined("it has a seed")
    shape, type = _shape(lower, node), node.output_type
    limits = map(lower.scalar, (node.min_value, node.max_value))
    low, high = (lower.broadcast(limit, shape).term for limit in limits)
    if type.is_float:
        drawn = _fraction(_words(lower, shape), _MANTISSA_BITS[type.name], low.type) * (high - low) + low
    else:
        [least], [end] = lower.integers(node.min_value, 1), lower.integers(node.max_value, 1)
        lower.require(least + 1, "at_most", end, "max_value must be at least {}, not {}")
        drawn = _words(lower, shape).apply(Op.MOD, high.to(u64) - low.to(u64)).to(type) + low
    return lower.view(Tensor(shape, converted(drawn, type)))
