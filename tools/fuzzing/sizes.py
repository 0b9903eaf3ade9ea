"""Motifs of shape arithmetic, as exporters write it, and of the ops that it feeds."""

from typing import Any

import numpy as np

import irc
from irc import Output, ops
from irc.core.symint import INT64_MAX
from tools.fuzzing.graph import INTEGERS, TYPES, Graph, Motif


def size_of(g: Graph, x: Output, axis: int) -> Output:
    """The size of an axis as a list of one, in one of its many spellings."""
    shape = ops.ShapeOf(x) if g.chance(0.9) else ops.Convert(ops.ShapeOf(x, irc.i32), irc.i64)
    match g.between(0, 3):
        case 0:
            return g.share(ops.Unsqueeze(ops.Gather(shape, axis, 0), [0]))
        case 1:
            return g.share(ops.Slice(shape, [axis], [axis + 1 or INT64_MAX], [1]))
    return g.share(ops.Gather(shape, [axis], 0))


def number(g: Graph, depth: int = 2) -> Output:
    """A list of one integer that is computed from sizes."""
    if not depth or g.chance(0.3):
        x = g.pick()
        if g.chance(0.1):
            return ops.ReduceProd(ops.ShapeOf(x), [0], True).output()
        return size_of(g, x, g.axis(x))
    a = number(g, depth - 1)
    b = number(g, depth - 1) if g.chance(0.35) else np.array([g.among(-3, -2, -1, 0, 1, 1, 2, 2, 3, 4)])
    match g.between(0, 11):
        case 0:
            return g.share(ops.Divide(a, b, pythondiv=g.chance(0.5)))
        case 1:
            return g.share(g.among(ops.Mod, ops.FloorMod)(a, b))
        case 2:
            return g.share(g.among(ops.Negative, ops.Abs, ops.Sign, ops.Relu)(a))
        case 3:
            test = comparison(g)(a, b)
            first, second = g.random.sample([a, b, a + 1], 2)
            return g.share(ops.Select(test, first, second))
        case 4 | 5:
            return _through_floats(g, a)
        case 6:
            kind = g.among(*INTEGERS, irc.boolean)
            narrow = ops.Convert(a * g.among(1, 1, -1, 50, 100, 20000, 2**30), kind).output()
            if kind is not irc.boolean and g.chance(0.5):
                narrow = g.among(ops.Add, ops.Subtract, ops.Multiply)(narrow, g.among(1, 3, 100))
            return g.share(ops.Convert(narrow, irc.i64))
    kind = g.among(ops.Add, ops.Add, ops.Subtract, ops.Subtract, ops.Multiply, ops.Minimum, ops.Maximum)
    return g.share(kind(a, b) if g.chance(0.7) else kind(b, a))


def comparison(g: Graph) -> Any:
    return g.among(ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual)


def _through_floats(g: Graph, size: Output) -> Output:
    real = ops.Convert(size, g.among(irc.f32, irc.f32, irc.f64)).output()
    for _ in range(g.between(1, 3)):
        kind = g.among(ops.Multiply, ops.Divide, ops.Divide, ops.Add, ops.Subtract)
        real = kind(real, g.among(2.0, 0.5, 3.0, 1.5, 0.1, 1 / 3, 7.0, -2.0, 1.0)).output()
        if g.chance(0.3):
            real = g.among(ops.Floor, ops.Ceiling, ops.Round)(real).output()
    return g.share(ops.Convert(real, irc.i64))


def listed(items: list[Any]) -> Any:
    parts = [item if isinstance(item, Output) else np.array([item], np.int64) for item in items]
    return ops.Concat(parts, 0) if any(isinstance(item, Output) for item in items) else np.array(items, int)


def _spelled(g: Graph, x: Output, axis: int) -> Any:
    size = x.partial_shape[axis]
    return int(size) if size.is_static and g.chance(0.7) else size_of(g, x, axis)


def reshape(g: Graph, x: Output | None = None) -> Any:
    x = g.pick() if x is None else x
    rank, special_zero = g.rank(x), g.chance(0.7)
    target = [_spelled(g, x, axis) for axis in range(rank)]
    at = g.between(0, rank - 1)
    match g.between(0, 5):
        case 0 | 1 if at:
            target[at - 1 : at + 1] = [target[at - 1] * target[at]]
        case 2 | 3:
            factor = g.among(2, 2, 3, 4)
            target[at : at + 1] = g.random.sample([factor, target[at] // factor], 2)
        case 4:
            g.random.shuffle(target)
        case _:
            target.insert(g.between(0, rank), 1)
    if special_zero:
        kept = g.between(0, max(at - 1, 0))
        target[:kept] = [0] * kept
    if g.chance(0.5):
        target[g.between(0, len(target) - 1)] = -1
    return ops.Reshape(x, listed(target), special_zero)


def reshape_back(g: Graph) -> Any:
    x = g.pick()
    flat = g.share(reshape(g, x))
    middle = g.among(flat, ops.Maximum(flat, g.constant_for(flat)), ops.Abs(flat), flat * g.partner(flat))
    return (
        ops.Reshape(middle, ops.ShapeOf(x), g.chance(0.5)) if g.chance(0.5) else reshape(g, middle.output())
    )


def reshape_freely(g: Graph) -> Any:
    target = [g.among(number(g, 1), 0, 1, 2) for _ in range(g.between(1, 2))]
    target.insert(g.between(0, len(target)), -1)
    return ops.Reshape(g.pick(), listed(target), g.chance(0.7))


def broadcast(g: Graph) -> Any:
    x = g.pick(TYPES, (0, 1, 2, 3))
    if g.chance(0.3):
        filled = ops.Broadcast(g.array(x.element_type, []), ops.ShapeOf(x))
        return g.among(filled, ops.Maximum(x, filled), x * filled, ops.Concat([x, filled], 0))
    target = [
        g.among(1, 3, number(g, 1)) if size == 1 else g.among(1, _spelled(g, x, axis))
        for axis, size in enumerate(x.partial_shape)
    ]
    shape = listed([*[g.among(1, 2, number(g, 1))] * (not target or g.chance(0.4)), *target])
    if g.chance(0.3):  # How PyTorch spells expand.
        ones = ops.Broadcast(np.int64(1), ops.ShapeOf(shape))
        shape = ops.Select(ops.Equal(shape, ones * -1), ones, shape)
    wide = g.share(ops.Broadcast(x, shape, mode=g.among("bidirectional", "bidirectional", "numpy")))
    return wide if g.chance(0.5) else g.among(ops.Add, ops.Multiply, ops.Less)(wide, g.partner(wide))


def slices(g: Graph, x: Output | None = None) -> Any:
    def end(axis: int, *usual: int) -> Any:
        if g.chance(0.25):
            return number(g, 1) if g.chance(0.5) else size_of(g, data, axis) - g.among(0, 0, 1, 2)
        return g.among(*usual, g.between(-5, 5), g.between(-2, 3))

    data = g.pick() if x is None else x
    for _ in range(g.among(1, 1, 2, 2, 3)):
        axes = g.axes(data)[:2]
        steps = [g.among(1, 1, 1, 1, 1, 2, 3, -1, -1, -2) for _ in axes]
        rows = list(zip(axes, steps, strict=True))
        starts = [end(axis, 0, 1) if step > 0 else end(axis, -1, INT64_MAX) for axis, step in rows]
        stops = [end(axis, INT64_MAX * np.sign(step), 1000 * np.sign(step)) for axis, step in rows]
        data = g.share(ops.Slice(data, listed(starts), listed(stops), steps, axes))
    return data


def pad(g: Graph) -> Any:
    x, mode = g.pick(), g.among("constant", "constant", "constant", "edge", "reflect", "wrap", "symmetric")
    for _ in range(g.between(1, 2)):
        before, after = (
            listed(
                [number(g, 1) if g.chance(0.1) else g.among(0, 0, 0, 0, 1, 2, -1) for _ in x.partial_shape]
            )
            for _ in range(2)
        )
        value = g.among(None, np.ones((), x.element_type.dtype)) if mode == "constant" else None
        x = g.share(ops.Pad(x, before, after, value, mode))
    return x


def tile(g: Graph) -> Any:
    x = g.pick()
    return ops.Tile(
        x, listed([number(g, 1) if g.chance(0.15) else g.among(1, 1, 2) for _ in x.partial_shape])
    )


def _scalar(x: Output) -> Output:
    return ops.Squeeze(x, [0]).output()


def counting(g: Graph) -> Any:
    start, stop = (_scalar(number(g, 1)) if g.chance(p) else np.int64(g.between(0, 2)) for p in (0.3, 0.9))
    kind = g.among(irc.i64, irc.i64, irc.i64, irc.i32, irc.f32)
    counter = g.share(ops.Range(start, stop, np.int64(g.among(1, 1, 1, 2, -1, -2)), kind))
    if g.chance(0.5):
        return counter
    other = g.among(ops.Unsqueeze(counter, [1]), ops.Convert(number(g, 1), kind), g.between(0, 3))
    return g.among(comparison(g), ops.Subtract, ops.Minimum)(counter, other)


def _positions(g: Graph, x: Output, axis: int) -> Output:
    stop = _scalar(size_of(g, x, axis)) - g.among(0, 0, 0, 1)
    return g.share(ops.Range(np.int64(g.among(0, 0, 0, 1)), stop, np.int64(g.among(1, 1, 1, 2)), irc.i64))


def gather_by_counting(g: Graph) -> Any:
    x = g.pick()
    if g.rank(x) < 2 or g.chance(0.5):
        axis = g.axis(x)
        return ops.Gather(x, _positions(g, x, axis), axis)
    rows, columns = ops.Unsqueeze(_positions(g, x, 0), [1]), ops.Unsqueeze(_positions(g, x, 1), [0])
    shape = ops.ShapeOf(rows + columns)
    mesh = [ops.Unsqueeze(ops.Broadcast(v, shape, mode="bidirectional"), [-1]) for v in (rows, columns)]
    return ops.GatherND(x, ops.Concat(g.among(mesh, mesh, mesh[::-1]), -1))


def positions_in_table(g: Graph) -> Any:
    indices = g.among(np.arange(9), np.arange(9)[None], g.numbers.integers(-9, 9, (1, 8)))
    taken = ops.Slice(indices, [0], number(g, 1), [1], [-1])
    return ops.Gather(g.array(irc.f32, [9, 3]), taken, 0)


def measure(g: Graph) -> Any:
    return g.among(ops.ShapeOf(g.pick()), number(g, 3), ops.Concat([number(g), number(g)], 0))


MOTIFS: list[Motif] = [
    *[reshape, slices, measure] * 3, *[reshape_back, broadcast] * 2, reshape_freely, pad, tile, counting,
    gather_by_counting, positions_in_table,
]  # fmt: skip
