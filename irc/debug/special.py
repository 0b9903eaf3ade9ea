"""Feeds that random values never are: 0, 1, saturation, and what meets the model's own constants."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from irc import ops
from irc.core.element_type import Array, ElementType
from irc.core.function import Function, all_nodes
from irc.core.node import Node
from irc.core.output import Input, Output
from irc.core.values import moved_inputs, widened
from irc.debug.inputs import Feed, within_ranges
from irc.ops.tensor.binary import Comparison

_Back = Callable[[Array], Array]
"""From a value further on, to the input that would give it."""

_MAX_FOLLOWED, _MAX_SCALARS = 48, 64
_SATURATED, _FAINT = 60.0, 1e-4
_THRESHOLDS = (Comparison, ops.Maximum, ops.Minimum, ops.Mod, ops.FloorMod, ops.SquaredDifference)
_KEEPING = (ops.Abs, ops.Relu, ops.Convert, ops.Identity, ops.Clamp, ops.Maximum, ops.Minimum, ops.Select)


def special_feeds(function: Function, ordinary: Feed, seed: int = 0) -> Iterator[Feed]:
    """Variants of a feed, in the same shapes. Those most likely to show a fault come first.

    Flags, and inputs that have a default, keep their values. The model may refuse some variants.
    """
    rng = np.random.default_rng(seed)
    free = [p for p in function.parameters if p.default is None and ordinary[p.name].size]
    kinds = {p.name: ElementType.of(ordinary[p.name].dtype) for p in free}
    floats = {p.name: _landmarks(p.output()) for p in free if kinds[p.name].is_float}
    integers = {p.name: _landmarks(p.output()) for p in free if kinds[p.name].is_integer}
    scalars = _scalars(function)

    def varied(names: dict[str, list[Array]], values: Callable[[Array, list[Array]], Array | float]) -> Feed:
        with np.errstate(all="ignore"):
            made = {name: values(widened(ordinary[name]), marks) for name, marks in names.items()}
            stored = {name: _stored(array, ordinary[name]) for name, array in made.items()}
        return ordinary | {p.name: within_ranges(p, stored[p.name]) for p in free if p.name in stored}

    def mixed(array: Array, marks: list[Array]) -> Array:
        own = [_spread(mark, array.shape, rng) for mark in marks[:8]]
        options = [array, *map(np.array, (0, 1, -1)), *own, *[rng.choice(scalars, array.shape)] * 3]
        return np.choose(rng.integers(len(options), size=array.shape), options)

    def at_landmark(index: int) -> Callable[[Array, list[Array]], Array]:
        return lambda array, marks: _spread(marks[index % len(marks)], array.shape, rng) if marks else array

    def landmarks(names: dict[str, list[Array]]) -> Iterator[Feed]:
        return (varied(names, at_landmark(at)) for at in range(max(map(len, names.values()), default=0)))

    def plain(names: dict[str, list[Array]]) -> Iterator[Feed]:
        yield varied(names, mixed)
        yield varied(names, lambda *_: 0)
        yield varied(names, lambda *_: 1)
        if names is floats:
            yield varied(names, lambda array, _: (array + np.sign(array)) * _SATURATED)
            yield varied(names, lambda array, _: array * _FAINT)
            yield varied(names, lambda array, _: np.abs(array) * _SATURATED**2)
            yield varied(names, lambda *_: -1)

    def constants(names: dict[str, list[Array]]) -> Iterator[Feed]:
        """For inputs too small to hold a mix of them."""
        if min(ordinary[name].size for name in names) < 4 * len(scalars):
            for scalar in scalars:
                yield varied(names, lambda *_, value=scalar: value)

    groups = [names for names in (floats, integers) if names]
    first = itertools.zip_longest(*(source(names) for names in groups for source in (plain, landmarks)))
    feeds = itertools.chain(filter(None, itertools.chain.from_iterable(first)), *map(constants, groups))
    seen = {tuple(ordinary[name].tobytes() for name in kinds)}
    for feed in feeds:
        if (key := tuple(feed[name].tobytes() for name in kinds)) not in seen:
            seen.add(key)
            yield feed


def _stored(values: Array | float, like: Array) -> Array:
    """`values` in the type and the shape of `like`. What the type cannot hold stays as in `like`."""
    kind = ElementType.of(like.dtype)
    array = np.broadcast_to(values, like.shape)
    stored = array.astype(like.dtype)
    fits = np.isfinite(widened(stored)) if kind.is_float else widened(stored) == array
    return np.where(fits, stored, like)


def _spread(mark: Array, shape: Sequence[int], rng: np.random.Generator) -> Array:
    """`mark` broadcast to `shape` or, where the layout has changed on the way, along an axis that fits."""
    with contextlib.suppress(ValueError):
        return np.broadcast_to(mark, shape)
    if mark.size in shape:
        return np.broadcast_to(mark.reshape(-1, *[1] * shape[::-1].index(mark.size)), shape)
    return rng.choice(mark.ravel(), shape)


def _scalars(function: Function) -> Array:
    """The model's single float constants, with either sign."""
    arrays = (n.value for n in all_nodes(function) if isinstance(n, ops.Constant))
    found = dict.fromkeys(a.item() for a in arrays if a.size == 1 and ElementType.of(a.dtype).is_float)
    numbers = np.array([0.5, *found][:_MAX_SCALARS], np.float64)
    numbers = numbers[np.abs(numbers) < 1e9]  # Larger ones stand for infinity.
    return np.concatenate([numbers, -numbers])


def _landmarks(source: Output) -> list[Array]:
    """Values of an input at which a later value is 0 or 1, or meets a threshold. The nearest come first."""
    found: dict[bytes, Array] = {}
    pending: deque[tuple[Input, _Back]] = deque((use, np.asarray) for use in source.uses)
    for _ in range(_MAX_FOLLOWED):
        if not pending:
            break
        use, back = pending.popleft()
        # The constants along a path need not broadcast together, once a Reshape lies between them.
        with np.errstate(all="ignore"), contextlib.suppress(ValueError):
            step = _inverse(use)
            marks = [*_thresholds(use), *(step(np.array(n)) for n in (0.0, 1.0) if step is not None)]
            for mark in map(back, marks):
                if mark.size and not (mark.size == 1 and mark.item() in (0, 1)):
                    found.setdefault(mark.tobytes(), mark)
            if step is not None:
                further = _composed(back, step)
                pending += ((later, further) for output in use.node.outputs for later in output.uses)
    return list(found.values())


def _composed(outer: _Back, inner: _Back) -> _Back:
    return lambda value: outer(inner(value))


def _other_operand(use: Input) -> Array | None:
    inputs = use.node.inputs
    other = inputs[1 - use.index].constant if len(inputs) == 2 else None
    return None if other is None or other.dtype == object else other.astype(np.float64)


def _thresholds(use: Input) -> list[Array]:
    node: Node = use.node
    if isinstance(node, ops.Clamp):
        return [np.array(float(node.min)), np.array(float(node.max))]
    if isinstance(node, ops.BatchNormInference) and (mean := node.mean.constant) is not None:
        return [mean.astype(np.float64).reshape(-1, *[1] * ((node.data.rank or 2) - 2))]
    other = _other_operand(use) if isinstance(node, _THRESHOLDS) else None
    return [] if other is None else [other]


def _inverse(use: Input) -> _Back | None:
    """From a node's result back to this input, for the ops that shift, scale or keep their values."""
    node = use.node
    if isinstance(node, _KEEPING) or moved_inputs(node)[use.index]:
        return np.asarray
    if isinstance(node, ops.Negative):
        return np.negative
    if not isinstance(node, ops.Add | ops.Subtract | ops.Multiply | ops.Divide):
        return None
    if (other := _other_operand(use)) is None:
        return None
    if isinstance(node, ops.Add):
        return lambda result: result - other
    if isinstance(node, ops.Multiply):
        return lambda result: result / other
    if isinstance(node, ops.Subtract):
        return (lambda result: other - result) if use.index else (lambda result: result + other)
    return (lambda result: other / result) if use.index else (lambda result: result * other)
