"""Runs a graph on the CPU backend and on the interpreter, and compares them."""

import inspect

import numpy as np

import irc
from irc import ops
from irc.core.element_type import ElementType
from irc.debug.compare import difference

SIZES = [
    {"n": 3, "m": 37, "k": 5},
    {"n": 1, "m": 1, "k": 1},
    {"n": 70, "m": 129, "k": 2},
    {"n": 0, "m": 4, "k": 3},
]


def graph(build):
    """A Function from a callable whose parameters default to their types, such as "f32[n, 3]"."""
    parameters = []
    for name, parameter in inspect.signature(build).parameters.items():
        type, _, shape = parameter.default.partition("[")
        parameters.append(ops.Parameter(ElementType.of(type), "[" + shape, name=name))
    results = build(*(parameter.output() for parameter in parameters))
    return irc.Function(results if isinstance(results, list) else [results], parameters)


def weights(*shape, seed=0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) / 4).astype(np.float32)


def feed_for(function, sizes, seed=0):
    rng, feed = np.random.default_rng(seed), {}
    for parameter in function.parameters:
        shape = [int(size) if size.is_static else sizes[size.as_symbol.name] for size in parameter.shape]
        type = parameter.element_type
        if type.is_float:
            values = rng.standard_normal(shape) * 2
        else:
            values = rng.integers(
                -3 if type.kind == "signed" else 0, 2 if type.kind == "boolean" else 3, shape
            )
        feed[parameter.name] = np.asarray(values).astype(type.dtype)
    return feed


def check(build, sizes=SIZES, tolerance=1e-5, native=True, **options):
    """Both give the same outputs at each set of sizes, or both refuse. Returns the profile's rows."""
    function = graph(build)
    run, reference = irc.compile(function, threads=2, **options), irc.compile(function, "interpreter")
    rows = None
    for chosen in sizes:
        feed = feed_for(function, chosen)
        try:
            expected = reference(feed)
        except irc.IrcError:
            try:
                run(feed)
            except irc.IrcError:
                continue
            raise AssertionError(f"{chosen} should be refused") from None
        assert difference(run(feed), expected, tolerance) is None, (
            chosen,
            difference(run(feed), expected, tolerance),
        )
        rows = run.profile(feed).rows if rows is None else rows
    assert rows is not None, "no sizes were valid"
    if native:
        assert [(row.ops, row.fallback) for row in rows if row.fallback] == []
    return rows
