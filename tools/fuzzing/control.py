"""Motifs of If and Loop, whose bodies are random graphs on captured values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import irc
from irc import Function, Output, PartialShape, ops
from tools.fuzzing.conditioning import Sample, require, shake
from tools.fuzzing.graph import FEEDS, Graph, Motif
from tools.fuzzing.sizes import comparison, number, size_of
from tools.fuzzing.tensors import NUMBERS, step


def _condition(g: Graph) -> Output:
    if g.chance(0.3):
        x = g.pick(NUMBERS)
        return (ops.ReduceSum(x, list(range(g.rank(x)))) > 0).output()
    test = ops.Squeeze(comparison(g)(number(g, 1), g.between(0, 3)), [0]).output()
    return g.among(test, test, test, ~test, ops.Constant(np.array(g.chance(0.5))).output())  # type: ignore[no-any-return]


def _inside(g: Graph) -> Graph:
    require(g.outer is None or g.outer.outer is None)
    return Graph(g.between(0, 2**32), g.motifs, g)


def _capture(g: Graph, body: Graph, values: Sequence[Output], guard: Output) -> list[Output]:
    """Parameters for `values`. The body need only be valid on the feeds where `guard` holds."""
    g.evaluate([*values, guard])
    taken = [feed for feed, sample in enumerate(g.samples[guard]) if sample.plain] or range(FEEDS)
    feeds = [taken[feed % len(taken)] for feed in range(FEEDS)]
    shapes = [PartialShape([n if n.is_static else None for n in v.partial_shape]) for v in values]
    return [
        body.port(value.element_type, shape, [g.samples[value][feed] for feed in feeds])
        for value, shape in zip(values, shapes, strict=True)
    ]


def _captures(g: Graph) -> list[Output]:
    x = g.pick()
    return [x, *(g.among(g.pick(), g.partner(x), x) for _ in range(g.between(0, 2)))]


def _like(body: Graph, model: Output) -> Output:
    """The latest value that has the type and the rank of `model`."""
    return body.pick([model.element_type], [body.rank(model)])


def _function(body: Graph, results: Sequence[Output]) -> Function:
    body.evaluate(results)
    return Function([ops.Result(value) for value in results], body.parameters)


def branch(g: Graph) -> Any:
    values, bodies, condition = _captures(g), [_inside(g), _inside(g)], _condition(g)
    for body, guard in zip(bodies, (condition, ~condition), strict=True):
        _capture(g, body, values, guard)
        body.grow(g.between(1, 2))
    models = [g.among(*bodies[0].values) for _ in range(g.between(1, 2))]
    return ops.If(condition, values, *(_function(b, [_like(b, v) for v in models]) for b in bodies))


def _counters(body: Graph) -> tuple[Output, Output]:
    index = body.port(irc.i64, [], [Sample.exactly(np.array(feed)) for feed in range(FEEDS)])
    return index, body.port(irc.boolean, [], [Sample.exactly(np.array(True))] * FEEDS)


def loop(g: Graph) -> Any:
    values, body = _captures(g), _inside(g)
    carried, enters = (
        g.between(1, len(values)),
        _condition(g) if g.chance(0.3) else ops.Constant(True).output(),
    )
    index, proceeds = _counters(body)
    state = _capture(g, body, values, enters)[:carried]
    for x in state:  # Later iterations get rounded values.
        body.samples[x] = [Sample(s.plain, shake(s.shaken, g.numbers)) for s in body.samples[x]]
    body.grow(1)
    later = [
        g.among(x, _like(body, x), step(body, x), ops.Concat([x, x[:1]], 0).output(), x[1:], x[::-1])
        if x.rank
        else step(body, x)
        for x in state
    ]
    require(all(a.rank == b.rank for a, b in zip(state, later, strict=True)))
    scanned = [g.among(index, index * 2, ops.ShapeOf(state[0]).output())] * g.between(0, 1)
    again = g.among(proceeds, proceeds, index < g.between(0, 2), _condition(body))
    count = g.among(np.int64(g.between(0, 3)), ops.Squeeze(ops.Clamp(number(g, 1), 0.0, 3.0), [0]))
    return ops.Loop(count, enters, values, _function(body, [again, *later, *scanned]), carried)


def squeeze_if_single(g: Graph) -> Any:
    """How PyTorch spells a squeeze of a dynamic axis: the rank of the result varies."""
    x = g.pick()
    axis = g.axis(x)
    a, b = (ops.Parameter(x.element_type, None) for _ in "ab")
    bodies = Function([ops.Result(ops.Squeeze(a, [axis]))], [a]), Function([ops.Result(b)], [b])
    y = ops.If(ops.Equal(size_of(g, x, axis), 1), [x], *bodies)
    order = g.random.sample(range(g.rank(x)), g.rank(x))
    return g.among(y, ops.Reshape(y, [-1]), ops.ShapeOf(y), ops.Transpose(y, order), ops.Concat([y, y], -1))


def loop_over_rows(g: Graph) -> Any:
    x, body = g.pick(NUMBERS), _inside(g)
    index, proceeds = _counters(body)
    whole = ops.Parameter(x.element_type, PartialShape.of_rank(x.rank))
    total = ops.Parameter(x.element_type, [])
    row = g.among(ops.Gather(whole, index, 0), whole[: index + 1])
    later = total + ops.ReduceSum(row, list(range(g.rank(row.output()))))
    results = [ops.Result(value) for value in (proceeds, later, g.among(later, ops.ShapeOf(whole[index:])))]
    rows = Function(results, [*body.parameters, total, whole])
    return ops.Loop(ops.Squeeze(size_of(g, x, 0), [0]), True, [g.array(x.element_type, []), x], rows, 1)


MOTIFS: list[Motif] = [branch, branch, branch, loop, loop, squeeze_if_single, loop_over_rows]
