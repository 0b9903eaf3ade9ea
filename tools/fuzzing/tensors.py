"""Motifs of elementwise ops, reductions and data movement, in chains that rules may merge."""

import itertools
from typing import Any

import numpy as np

import irc
from irc import Output, ops
from irc.core.symint import INT64_MAX
from tools.fuzzing.graph import FLOATS, INTEGERS, TYPES, Graph, Motif
from tools.fuzzing.sizes import comparison, size_of, slices

NUMBERS = (*FLOATS, *FLOATS, *INTEGERS)
_ANY_RANK = (0, 1, 1, 2, 2, 3, 3, 4)
_ON_NUMBERS = (ops.Abs, ops.Negative, ops.Negative, ops.Relu, ops.Relu, ops.Sign, ops.Floor, ops.Round)
_ON_FLOATS = (
    ops.Sigmoid, ops.Tanh, ops.Exp, ops.Erf, ops.Cos, ops.Sin, ops.Sqrt, ops.Log, ops.Ceiling, ops.Gelu,
    ops.HSwish, ops.SoftPlus, ops.Swish, ops.Identity,
)  # fmt: skip
_ARITHMETIC = (ops.Add, ops.Add, ops.Subtract, ops.Multiply, ops.Multiply, ops.Divide)


def step(g: Graph, x: Output) -> Output:
    """One elementwise op that keeps the type of x."""
    kind = x.element_type
    if kind is irc.boolean:
        logic = g.among(ops.LogicalAnd, ops.LogicalOr, ops.LogicalXor)
        return g.share(ops.LogicalNot(x) if g.chance(0.3) else logic(x, g.partner(x)))
    match g.between(0, 11):
        case 0 | 1:
            return g.share(g.among(*_ON_NUMBERS)(x))
        case 2 if kind.is_float:
            return g.share(g.among(*_ON_FLOATS)(x))
        case 2:
            return g.share(g.among(ops.BitwiseAnd, ops.BitwiseXor, ops.Mod, ops.FloorMod)(x, g.partner(x)))
        case 3:
            return g.share(ops.Clamp(x, *sorted(g.among(-1.0, 0.0, 0.5, 1.0, 3.0, 6.0) for _ in range(2))))
        case 4:
            return g.share(g.among(ops.Maximum, ops.Minimum)(x, g.partner(x)))
        case 5 if kind.is_float:
            return g.share(g.among(x ** g.among(2.0, 2.0, 1.0, 3.0, 0.5, -1.0), g.partner(x) * (1.0 / x)))
        case 5:
            return g.share(ops.Divide(x, g.partner(x), pythondiv=False))
    return g.share(g.among(*_ARITHMETIC)(*g.among(*[(x, y := g.partner(x))] * 3, (y, x))))


def elementwise(g: Graph) -> Any:
    x = g.pick(TYPES, _ANY_RANK)
    for _ in range(g.between(1, 3)):
        x = step(g, x)
    return x


def choice(g: Graph) -> Any:
    x = g.pick(NUMBERS, _ANY_RANK)
    mask = g.share(comparison(g)(x, g.partner(x)))
    condition = g.among(mask, mask, ~mask)
    match g.between(0, 4):
        case 0:
            return condition
        case 1:
            return ops.Select(condition, g.constant_for(mask), g.constant_for(mask))
        case 2:
            factor = ops.Convert(condition, x.element_type)
            return g.share(x * factor) * factor
        case 3:
            x = g.share(ops.Select(mask, x, g.partner(x)))
    first, second = g.random.sample([x, g.partner(x)], 2)
    return ops.Select(condition, first, second)


def conversions(g: Graph) -> Any:
    x = g.pick(TYPES, _ANY_RANK)
    middle = g.share(ops.Convert(x, g.among(*TYPES)))
    return g.among(middle, ops.Convert(middle, x.element_type), ops.Convert(middle, g.among(*TYPES)))


def reduction(g: Graph) -> Any:
    x = g.pick()
    kinds: list[Any] = [ops.ReduceSum, ops.ReduceMax, ops.ReduceMin, ops.ReduceMean]
    if x.element_type is irc.boolean:
        kinds = [ops.ReduceLogicalAnd, ops.ReduceLogicalOr]
    elif x.element_type.is_float:
        kinds += [ops.ReduceProd, ops.ReduceL1, ops.ReduceL2]
    return g.among(*kinds)(x, g.axes(x) if g.chance(0.95) else np.zeros(0, int), g.chance(0.5))


def transposed(g: Graph, x: Output) -> Output:
    return g.share(ops.Transpose(x, g.random.sample(range(g.rank(x)), g.rank(x))))


def transposes(g: Graph) -> Any:
    x = g.pick(TYPES, (2, 3, 3, 4))
    order = g.random.sample(range(g.rank(x)), g.rank(x))
    y = g.share(ops.Transpose(x, order))
    for _ in range(g.between(0, 2)):
        match g.between(0, 7):
            case 0:
                y = g.share(ops.Concat([y, g.among(y, ops.Transpose(step(g, x), order))], g.axis(y)))
            case 1:
                y = g.share(g.among(ops.ReduceSum, ops.ReduceMax)(y, g.axes(y), g.chance(0.7)))
            case 2:
                y = slices(g, y)
            case 3:
                y = g.share(ops.Softmax(y, g.axis(y)))
            case 4:
                y = g.share(ops.Maximum(y, ops.Transpose(g.partner(x), order)))
            case _:
                y = step(g, y)
    return g.among(y, transposed(g, y), ops.Transpose(y, np.argsort(order)) if y.rank == x.rank else y)


def ones(g: Graph) -> Any:
    x = g.pick(TYPES, _ANY_RANK)
    for _ in range(g.between(1, 3)):
        single = [axis for axis in range(g.rank(x)) if all(shape[axis] == 1 for shape in g.shapes(x))]
        if single and g.chance(0.6):
            x = g.share(ops.Squeeze(x, g.among(None, *[[g.among(*single)]] * 5)))
        else:
            x = g.share(ops.Unsqueeze(x, [g.between(-g.rank(x) - 1, g.rank(x))]))
        x = step(g, x) if g.chance(0.3) else x
    return x


def _parts(g: Graph, x: Output, axis: int) -> list[Output]:
    match g.between(0, 2):
        case 0:
            return ops.Split(x, axis, g.among(1, 2, 2, 3)).outputs
        case 1:
            lengths = g.random.sample([-1, g.between(0, 2), 1], 3)
            return ops.VariadicSplit(x, axis, lengths).outputs
    seams = [g.among(0, 0, 1), *sorted(g.between(-2, 3) for _ in range(g.between(1, 2))), INT64_MAX]
    return [ops.Slice(x, [a], [b], [1], [axis]).output() for a, b in itertools.pairwise(seams)]


def split_and_join(g: Graph) -> Any:
    x = g.pick()
    axis = g.axis(x)
    parts = _parts(g, x, axis)
    match g.between(0, 5):
        case 0:
            return list(parts)
        case 1:
            parts = g.random.sample(parts, len(parts))
        case 2:
            return [step(g, part) for part in parts]
        case 3:
            kind = g.among(ops.Add, ops.Multiply, ops.Subtract)
            parts = [g.share(kind(part, g.constant_for(part))) for part in parts]
    return ops.Concat(parts, axis if g.chance(0.8) else g.axis(x))


def join_and_cut(g: Graph) -> Any:
    x = g.pick()
    axis = g.axis(x)

    def part() -> Output:
        sizes = g.sizes(x)
        sizes[axis] = g.size()
        if all(isinstance(size.declared, int) for size in sizes):
            return ops.Constant(g.array(x.element_type, [size.fed[0] for size in sizes])).output()
        return x if g.chance(0.3) else g.input(x.element_type, sizes)

    joined = g.share(ops.Concat(g.random.sample([x, part()], 2), axis))
    if g.chance(0.4):
        joined = g.share(ops.Concat(g.random.sample([joined, part(), part()], 3), axis))
    first = size_of(g, joined.node.inputs[0], axis)
    match g.between(0, 5):
        case 0:
            return ops.VariadicSplit(joined, axis, ops.Concat([first, np.array([-1])], 0))
        case 1:
            start, stop = g.among(([0], first), (first, [INT64_MAX]))
            return ops.Slice(joined, start, stop, [1], [axis])
        case 2:
            return ops.Gather(joined, g.among(0, -1, [1], [0, 1], [-1, -2], [0, -1]), axis)
        case 3:
            return list(_parts(g, joined, axis))
    return g.among(joined, slices(g, joined))


def gather(g: Graph) -> Any:
    x = g.pick()
    axis = g.axis(x)
    size = min(shape[axis] for shape in g.shapes(x))
    match g.between(0, 3):
        case 0:
            return ops.Unsqueeze(ops.Gather(x, g.between(-size, size - 1), axis), [g.among(axis, g.axis(x))])
        case 1:
            return ops.Gather(x, np.arange(size)[:: g.among(1, 1, -1)] - g.among(0, size), axis)
        case 2:
            indices = g.pick((irc.i64, irc.i32), (0, 1, 2))
            return ops.Gather(x, indices % g.between(1, size) - g.among(0, size), axis)
    return ops.Gather(x, g.numbers.integers(-size, max(size, 1), g.among((), (1,), (3,), (2, 2))), axis)


MOTIFS: list[Motif] = [
    *[elementwise] * 5, *[transposes] * 3, ones, gather,
    *[choice, conversions, reduction, split_and_join, join_and_cut] * 2,
]  # fmt: skip
