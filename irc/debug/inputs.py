"""Makes up inputs for a Function: sizes at the ends of each range and inside, and plausible values."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from irc import ops
from irc.core.element_type import Array, dynamic, f32
from irc.core.errors import UnsupportedError
from irc.core.expression import Symbol
from irc.core.function import Function
from irc.core.output import Input, Output
from irc.core.terminals import Parameter
from irc.core.values import moved_inputs

Feed = dict[str, Array]

_MAX_ELEMENTS = 1 << 24
_SMALL_ROUNDS = 4
_LADDER = (32, 64, 128, 224, 256, 512, 1024)
"""Sizes to try after the small ones, for models whose strides and windows need room."""


def sample_feeds(function: Function, count: int = 4, seed: int = 0) -> list[Feed]:
    """The first `count` of `candidate_feeds`."""
    return list(itertools.islice(candidate_feeds(function, seed), count))


def candidate_feeds(function: Function, seed: int = 0, *, ends: bool = True) -> Iterator[Feed]:
    """Feeds at the low end of every range, at the high end, inside, and then ever larger.

    The model may still refuse some of them, such as an image smaller than a filter.
    """
    rng = np.random.default_rng(seed)
    shapes = [p.output().partial_shape for p in function.parameters if p.output().rank]
    symbols = {s: None for shape in shapes for s in sorted(shape.symbols, key=lambda s: s.key)}
    leading = {symbol for shape in shapes for symbol in shape[0].symbols}
    for round_ in range(0 if ends else 2, _SMALL_ROUNDS + len(_LADDER)):
        sizes = {symbol: _size(symbol, round_, symbol in leading, rng) for symbol in symbols}
        while _too_large(function, sizes) and (larger := [s for s in sizes if sizes[s] > max(s.min, 1)]):
            largest = max(larger, key=sizes.__getitem__)
            sizes[largest] = max(sizes[largest] // 2, int(largest.min))
        yield {p.name: _values(p, _shape(p, sizes), sizes, round_, rng) for p in function.parameters}


def _size(symbol: Symbol, round_: int, is_leading: bool, rng: np.random.Generator) -> int:
    low = int(symbol.min)
    if round_ == 0:
        return low
    if round_ == 1:
        return int(symbol.max) if symbol.max < math.inf else max(low, 1)
    if round_ < _SMALL_ROUNDS:
        return int(min(low + rng.integers(1 + (low == 0), 7), symbol.max))
    return int(min(max(1 if is_leading else _LADDER[round_ - _SMALL_ROUNDS], low), symbol.max))


def _shape(parameter: Parameter, sizes: dict[Symbol, int]) -> list[int]:
    shape = parameter.output().partial_shape
    return [2, 3] if shape.rank is None else [size.evaluate(sizes) for size in shape]


def _too_large(function: Function, sizes: dict[Symbol, int]) -> bool:
    return any(math.prod(_shape(p, sizes)) > _MAX_ELEMENTS for p in function.parameters)


def _values(
    parameter: Parameter, shape: list[int], sizes: dict[Symbol, int], round_: int, rng: np.random.Generator
) -> Array:
    kind = f32 if parameter.element_type is dynamic else parameter.element_type
    if parameter.default is not None and list(parameter.default.shape) == shape:
        return parameter.default
    if kind.is_float:
        return np.asarray(rng.standard_normal(shape, np.float32), kind.dtype)
    if not kind.is_integral:
        raise UnsupportedError(f"cannot make up values of type {kind} for the input {parameter.name}")
    uses = _final_uses(parameter.output())
    low, high = _integer_range(uses, kind.bitwidth, sizes, round_)
    low, high = max(low, kind.range[0]), min(high, kind.range[1])
    values = np.asarray(rng.integers(low, high, shape, endpoint=True), kind.dtype)
    tested = [x.constant for use in uses if isinstance(use.node, ops.Equal) for x in use.node.inputs]
    known = [array for array in tested if array is not None and array.size == values.size == 1]
    return np.full_like(values, known[0].item()) if known and round_ % 2 == 0 else values


def _final_uses(source: Output) -> list[Input]:
    """What reads the elements of `source`, looking through ops that only move or widen them."""
    found, pending, seen = [], [source], {source}
    while pending:
        for use in pending.pop().uses:
            node = use.node
            widens = isinstance(node, ops.Convert) and node.destination_type.is_integer
            if widens or moved_inputs(node)[use.index]:
                pending += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)
            elif node.type_info.name != "ShapeOf":
                found.append(use)
    return found


def _integer_range(uses: list[Input], bits: int, sizes: dict[Symbol, int], round_: int) -> tuple[int, int]:
    """Valid indices where the input indexes, 0 or 1 where it masks, and else small numbers."""
    limits = [limit for use in uses if (limit := _index_limit(use, sizes)) is not None]
    if limits:
        return 0, max(min(limits) - 1, 0)
    if bits <= 8:
        return -128, 255
    if any(isinstance(use.node, ops.Convert) for use in uses):
        return int(round_ % 2 == 0), 1
    return (-9, 9) if round_ % 2 else (1, 4)


def _index_limit(use: Input, sizes: dict[Symbol, int]) -> int | None:
    node = use.node
    port = node.input_fields.get("indices")
    if port is None or port.span(node).start != use.index or not node.inputs[0].rank:
        return None
    shape, axis = node.inputs[0].partial_shape, getattr(node, "axis", None)
    axes = axis.ints() if isinstance(axis, Output) else None if axis is None else [axis]
    dims = [shape[index] for index in axes] if axes else shape
    return min(size.evaluate(sizes) if size.symbols <= sizes.keys() else int(size.min) for size in dims)
