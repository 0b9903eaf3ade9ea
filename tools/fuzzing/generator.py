"""Makes a random graph, and feeds on which it is valid, from a seed."""

from dataclasses import dataclass

import numpy as np

from irc import Function, ops
from irc.core.element_type import Array
from irc.core.graph import post_order
from irc.debug.inputs import Feed
from tools.fuzzing import assorted, control, layers, sizes, tensors
from tools.fuzzing.graph import FEEDS, Graph

_ALL = [*sizes.MOTIFS, *tensors.MOTIFS, *layers.MOTIFS, *control.MOTIFS, *assorted.MOTIFS]
_MIXES = [_ALL, _ALL, _ALL, [*sizes.MOTIFS, *control.MOTIFS], tensors.MOTIFS, layers.MOTIFS]


@dataclass(frozen=True)
class Case:
    seed: int
    function: Function
    feeds: list[Feed]
    """Well-conditioned, so results agree within rounding."""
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
    return Case(seed, function, feeds, {name: _extreme(array, g.numbers) for name, array in feeds[0].items()})


def _extreme(array: Array, numbers: np.random.Generator) -> Array:
    if array.dtype.kind == "b":
        return array
    if array.dtype.kind == "f":
        special = [np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(array.dtype).max, np.finfo(array.dtype).tiny]
    else:
        special = [np.iinfo(array.dtype).min, np.iinfo(array.dtype).max]
    chosen = numbers.choice(np.array(special, array.dtype), array.shape)
    return np.where(numbers.random(array.shape) < 0.25, chosen, array)
