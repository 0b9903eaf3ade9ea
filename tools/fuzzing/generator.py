"""Makes a random graph, and feeds on which it is valid, from a seed."""

import itertools
from collections.abc import Sequence

import attrs
import numpy as np

from irc import Function, ops
from irc.core.element_type import Array
from irc.core.graph import post_order
from irc.debug.inputs import Feed
from irc.debug.special import special_feeds
from tools.fuzzing import assorted, conditioning, control, delicate, layers, sizes, tensors
from tools.fuzzing.graph import FEEDS, Graph

_ALL = [*sizes.MOTIFS, *tensors.MOTIFS, *layers.MOTIFS, *control.MOTIFS, *assorted.MOTIFS]
_MIXES = [
    _ALL,
    _ALL,
    _ALL,
    [*sizes.MOTIFS, *control.MOTIFS],
    tensors.MOTIFS,
    layers.MOTIFS,
    [*delicate.MOTIFS, *tensors.MOTIFS[:6]],
]
DELICATE_SEEDS = range(len(_MIXES) - 1, 2**32, len(_MIXES))
"""Those of the last mix."""

_SPECIAL_FEEDS, _SPECIAL_CANDIDATES = 4, 10


@attrs.frozen
class Case:
    seed: int
    function: Function
    feeds: Sequence[Feed] = ()
    """Well-conditioned, so results agree within rounding."""
    special: Sequence[Feed] = ()
    """With 0, 1, saturation and the graph's own constants, as --verify makes them up."""
    extreme: Feed | None = None
    """With NaN, infinities and the ends of integer types, for what must not round differently."""


def generate(seed: int) -> Case:
    g = Graph(seed, _MIXES[seed % len(_MIXES)])
    while not (ends := g.ends()):
        g.grow(g.between(1, 4))
    used = set(post_order(value.node for value in ends))
    inputs = [parameter for parameter in g.parameters if parameter in used]
    function = Function([ops.Result(value, name=f"y{i}") for i, value in enumerate(ends)], inputs)
    feeds = [{p.name: g.samples[p.output()][feed].plain for p in inputs} for feed in range(FEEDS)]
    extreme = {name: _extreme(array, g.numbers) for name, array in feeds[0].items()}
    return Case(seed, function, feeds, _special(g, function, feeds[0]), extreme)


def _special(g: Graph, function: Function, ordinary: Feed) -> list[Feed]:
    """The one that mixes all special values, and a few of the others."""
    feeds = list(
        itertools.islice(special_feeds(function, ordinary, g.between(0, 2**32)), _SPECIAL_CANDIDATES)
    )
    feeds[1:] = g.random.sample(feeds[1:], len(feeds[1:]))
    defined = (feed for feed in feeds if conditioning.is_defined_on(function, feed))
    return list(itertools.islice(defined, _SPECIAL_FEEDS))


def _extreme(array: Array, numbers: np.random.Generator) -> Array:
    if array.dtype.kind == "b":
        return array
    if array.dtype.kind == "f":
        special = [np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(array.dtype).max, np.finfo(array.dtype).tiny]
    else:
        special = [np.iinfo(array.dtype).min, np.iinfo(array.dtype).max]
    chosen = numbers.choice(np.array(special, array.dtype), array.shape)
    return np.where(numbers.random(array.shape) < 0.25, chosen, array)
