"""Makes up inputs for a Function: sizes at the ends of each range and inside, and plausible values."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from irc import ops
from irc.core.containers import boxed, is_collection
from irc.core.element_type import Array, ElementType, dynamic, f32
from irc.core.errors import IrcError
from irc.core.expression import Symbol
from irc.core.function import Function
from irc.core.output import Input, Output
from irc.core.terminals import DECLARED, Parameter
from irc.core.values import moved_inputs
from irc.debug.decoders import Decoder
from irc.formats.onnx import origin, types
from irc.formats.onnx.protos import TypeProto

Feed = dict[str, Array]

_MAX_ELEMENTS = 1 << 24
_MAX_GUESSED, _MOST_ALIKE, _ITEMS = 6, 4, 3
_LADDER = (32, 64, 128, 224, 256, 512, 1024, 16000)
"""Sizes to try after the small ones, for models whose strides and windows need room."""


def sample_feeds(function: Function, count: int = 4, seed: int = 0) -> list[Feed]:
    """The first `count` of `candidate_feeds`."""
    return list(itertools.islice(candidate_feeds(function, seed), count))


def candidate_feeds(function: Function, seed: int = 0, *, ends: bool = True) -> Iterator[Feed]:
    """Feeds at the low end of every range, at the high end, inside, and then ever larger.

    A decoder's own come first. The model may still refuse some, such as an image smaller than a filter.
    """
    rng = np.random.default_rng(seed)
    shapes = [p.output().partial_shape for p in function.parameters if p.output().rank]
    symbols = list({s: None for shape in shapes for s in sorted(shape.symbols, key=lambda s: s.key)})
    leading = {symbol for shape in shapes for symbol in shape[0].symbols}
    decoder = Decoder.of(function)
    own = [[sizes.get(symbol, 2) for symbol in symbols] for sizes in decoder.sizes()] if decoder else []
    for round_, wishes in enumerate(itertools.chain(own, _wishes(symbols, leading, rng))):
        if round_ < 2 and not ends:
            continue
        sizes = {s: int(min(max(wish, s.min), s.max)) for s, wish in zip(symbols, wishes, strict=True)}
        while _too_large(function, sizes) and (larger := [s for s in sizes if sizes[s] > max(s.min, 1)]):
            largest = max(larger, key=sizes.__getitem__)
            sizes[largest] = max(sizes[largest] // 2, int(largest.min))
        feed = {
            p.name: within_ranges(p, _values(p, _shape(p, sizes), sizes, round_, rng))
            for p in function.parameters
        }
        yield decoder.made_plausible(feed) if decoder and round_ < len(own) else feed


def within_ranges(parameter: Parameter, array: Array) -> Array:
    """`array` limited to the range that was declared for the input, if any."""
    ends = parameter.metadata.get(DECLARED)
    return array if ends is None else np.asarray(np.clip(array, *ends), array.dtype)


def second_feed(function: Function, first: Feed) -> Feed:
    """For a model with state, what to feed it after a call on `first`."""
    decoder = Decoder.of(function)
    return decoder.continued(first) if decoder and not decoder.past else first


def shapes_of(feed: Feed) -> str:
    """Names and shapes. A long run of one shape, such as a decoder's cache, is cut short."""
    items = []
    for shape, group in itertools.groupby(feed, lambda name: list(feed[name].shape)):
        named = [f"{name}{shape}" for name in group]
        items += named if len(named) <= _MOST_ALIKE else [named[0], "...", named[-1]]
    return ", ".join(items)


def no_feed_fits(refusal: IrcError) -> IrcError:
    return IrcError(f"the model runs on no generated input; try --input or --shape. For one: {refusal}")


def placeholder(kind: ElementType, shape: Sequence[int]) -> Array:
    """Distinct strings or, for a value that is no tensor, something to hand on."""
    if is_collection(kind):
        return boxed([])
    if kind.kind != "string":
        return np.full(shape, None, object)
    return np.arange(math.prod(shape)).astype(str).astype(object).reshape(shape)


def _wishes(
    symbols: list[Symbol], leading: set[Symbol], rng: np.random.Generator
) -> Iterator[Sequence[float]]:
    """Sizes for the symbols, not yet limited to their ranges."""

    def inside(symbol: Symbol) -> float:
        return symbol.min + int(rng.integers(1 + (symbol.min == 0), 7))

    yield [symbol.min for symbol in symbols]
    yield [symbol.max if symbol.max < math.inf else 1 for symbol in symbols]
    for _ in range(3):
        yield [inside(symbol) for symbol in symbols]
    for guess in _guesses(symbols, leading) if symbols else ():
        yield from (guess, guess)  # Values differ between even and odd rounds.


def _guesses(symbols: list[Symbol], leading: set[Symbol]) -> Iterator[Sequence[float]]:
    """Sizes for models that need some of them to agree, or to be large."""
    yield from ([size] * len(symbols) for size in (3, 1))
    inner = [symbol for symbol in symbols if symbol not in leading][:_MAX_GUESSED]
    for total in inner[: len(inner) * (len(inner) > 2)]:  # Such as a mask over a cache and new tokens.
        for part in (2, 5):
            yield [part * (len(inner) - 1) if symbol is total else part for symbol in symbols]
    for size in _LADDER:
        for large in [inner or symbols, *([symbol] for symbol in inner if len(inner) > 1)]:
            yield [size if symbol in large else 1 for symbol in symbols]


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
    if kind.kind == "opaque" and (declared := parameter.metadata.get(origin.KEY, {}).get("type")):
        return _collection(origin.decode(TypeProto, declared), rng)
    if not kind.is_integral:
        return placeholder(kind, shape)
    if kind.kind == "boolean" and math.prod(shape) == 1 and parameter.function is not None:
        flags = [p for p in parameter.function.parameters if p.element_type is kind]
        return np.full(shape, round_ >> flags.index(parameter) % 2 & 1, bool)  # Each branch gets its turn.
    uses = _final_uses(parameter.output())
    low, high = _integer_range(uses, kind.bitwidth, sizes, round_)
    low, high = max(low, kind.range[0]), min(high, kind.range[1])
    values = np.asarray(rng.integers(low, high, shape, endpoint=True), kind.dtype)
    tested = [x.constant for use in uses if isinstance(use.node, ops.Equal) for x in use.node.inputs]
    known = [array for array in tested if array is not None and array.size == values.size == 1]
    return np.full_like(values, known[0].item()) if known and round_ % 2 == 0 else values


def _collection(declared: TypeProto, rng: np.random.Generator) -> Array:
    """A sequence of a few items, or an optional value that is there. Sizes that are left open are 2."""
    if (held := types.held_type(declared)) is not None:
        count = _ITEMS if declared.HasField("sequence_type") else 1
        return boxed(_collection(held, rng) for _ in range(count))
    kind, shape = types.value_type(declared), [dim.dim_value or 2 for dim in declared.tensor_type.shape.dim]
    if (
        not (kind.is_float or kind.is_integral)
        or math.prod(shape) > _MAX_ELEMENTS
        or min(shape, default=0) < 0
    ):
        return placeholder(kind, [])
    return np.asarray(rng.uniform(0, 2, shape), kind.dtype)


def _final_uses(source: Output) -> list[Input]:
    """What reads the elements of `source`, also in Calls and behind ops that move, select or widen them."""
    found, pending, seen = [], [source], {source}
    while pending:
        for use in pending.pop().uses:
            node = use.node
            widens = isinstance(node, ops.Convert) and node.destination_type.is_integer
            selects = isinstance(node, ops.Select) and use.index > 0
            if isinstance(node, ops.Call):
                pending.append(node.bodies[0].parameters[use.index].output())
            elif widens or selects or moved_inputs(node)[use.index]:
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
