"""A graph under construction, with each value known on a few feeds, so that it stays valid on them."""

import contextlib
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import irc
from irc import ElementType, IrcError, Node, Output, ops
from irc.core.element_type import Array
from irc.core.graph import post_order
from tools.fuzzing import conditioning
from tools.fuzzing.conditioning import Misfit, Sample, require

FEEDS = 3
FLOATS = (*[irc.f32] * 8, irc.f64, irc.f16)
INTEGERS = (*[irc.i64, irc.i32] * 3, irc.i8, irc.u8, irc.i16, irc.u16, irc.u32, irc.u64)
TYPES = (*FLOATS, *FLOATS, *INTEGERS, irc.boolean, irc.boolean)

Motif = Callable[["Graph"], Any]
"""Builds detached nodes on a graph's values, and returns a node, a value or a list of them."""


class Size(NamedTuple):
    """A dimension as an input declares it, and what it is on each feed."""

    declared: int | str
    fed: tuple[int, ...]

    @staticmethod
    def static(size: int) -> "Size":
        return Size(size, (size,) * FEEDS)


class Graph:
    def __init__(self, seed: int, motifs: Sequence[Motif], outer: "Graph | None" = None) -> None:
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.motifs, self.outer = motifs, outer
        self.values: list[Output] = []
        self.parameters: list[ops.Parameter] = []
        self.samples: dict[Output, list[Sample]] = {}
        self._data: set[Node] = set()
        self._named = [self._named_size(name) for name in "nmk"]

    # Chance.

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def among(self, *options: Any) -> Any:
        require(options)
        return self.random.choice(options)

    def between(self, low: int, high: int) -> int:
        require(low <= high)
        return self.random.randint(low, high)

    def axis(self, x: Output) -> int:
        """An axis of x, counted from either end."""
        return self.between(-self.rank(x), self.rank(x) - 1)

    def axes(self, x: Output) -> list[int]:
        rank = self.rank(x)
        chosen = self.random.sample(range(rank), min(self.between(1, rank), self.between(1, 3)))
        return [axis - rank * self.chance(0.3) for axis in chosen]

    def array(self, kind: ElementType, shape: Sequence[int]) -> Array:
        if kind.is_float:
            return np.asarray(self.numbers.uniform(-2, 2, shape), kind.dtype)
        low, high = kind.range
        limit = 6 if kind.bitwidth > 16 or self.chance(0.6) else high
        return np.asarray(self.numbers.integers(max(low, -limit), min(high, limit) + 1, shape), kind.dtype)

    # Inputs.

    def _named_size(self, name: str) -> Size:
        low, high = self.among((0, None), (0, None), (1, None), (0, 4), (1, 6), (2, 9), (1, 300), (0, 1))
        fed = (self.between(2, 6), self.among(1, 1, 2, 3, 4), self.among(0, 0, 1, 2, 4, 8))
        return Size(f"{name}:{low}..{high or ''}", tuple(min(max(n, low), high or 99) for n in fed))

    def size(self) -> Size:
        if self.chance(0.5):
            return Size.static(self.among(1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8, self.among(0, 7, 17)))
        named: Size = self.among(*self._named)
        return named if self.chance(0.8) else named._replace(declared=self.among("?", "0..9"))

    def input(self, kind: ElementType, sizes: Iterable[Size]) -> Output:
        require(self.outer is None)
        sizes = list(sizes)
        shapes = [[size.fed[feed] for size in sizes] for feed in range(FEEDS)]
        require(max(map(np.prod, shapes)) <= 600)
        samples = [Sample.exactly(self.array(kind, shape)) for shape in shapes]
        return self.port(kind, [size.declared for size in sizes], samples)

    def port(self, kind: ElementType, shape: Any, samples: list[Sample]) -> Output:
        """A new Parameter with the given values."""
        parameter = ops.Parameter(kind, shape, name=f"x{len(self.parameters)}")
        self.parameters.append(parameter)
        self._data.add(parameter)
        self.samples[parameter.output()] = samples
        self.values.append(parameter.output())
        return parameter.output()

    def sizes(self, x: Output) -> list[Size]:
        """Dimensions for an input of the same shape as x. They need not say so."""
        found = []
        for size, fed in zip(x.partial_shape, zip(*self.shapes(x), strict=True), strict=True):
            names = [named for named in self._named if named.fed == fed and self.chance(0.8)]
            found.append(Size.static(int(size)) if size.is_static else names[0] if names else Size("?", fed))
        return found

    # Values.

    def rank(self, x: Output) -> int:
        require(x.rank is not None)
        return x.rank or 0

    def shapes(self, x: Output) -> list[tuple[int, ...]]:
        self.evaluate([x])
        return [sample.plain.shape for sample in self.samples[x]]

    def pick(self, kinds: Sequence[ElementType] = TYPES, ranks: Sequence[int] = (1, 2, 2, 3, 3, 4)) -> Output:
        """A value of one of these types and ranks; most often the latest, and sometimes a new input."""
        found = [x for x in self.values if x.element_type in kinds and x.rank in ranks]
        if not found or (self.outer is None and self.chance(0.04)):
            return self.input(self.among(*kinds), [self.size() for _ in range(self.among(*ranks))])
        return found[-1] if self.chance(0.6) else self.random.choice(found)

    def constant_for(self, x: Output) -> Array:
        """An array that broadcasts with x, and often is neutral or nearly so."""
        shape = [int(n) if n.is_static and self.chance(0.5) else 1 for n in x.partial_shape]
        shape = self.among([], [], shape, shape, shape[self.between(0, len(shape)) :], [1, *shape])
        if self.chance(0.2):
            shape = [self.among(1, 1, 3) if n == 1 else n for n in shape]
        array, kind = self.array(x.element_type, shape), x.element_type
        if self.chance(0.55):
            special = (0, -0.0, 1, 1, -1, 2, 0.5, 1.001, 1e-3, 3) if kind.is_float else (0, 0, 1, 1, -1, 2, 3)
            kept = array.flat[-1:].copy()
            array[...] = np.array(self.among(*special)).astype(kind.dtype)
            if array.size > 1 and self.chance(0.2):
                array.flat[-1:] = kept
        return array

    def partner(self, x: Output) -> Output:
        """A value of the type of x that broadcasts with it, though perhaps only at run time."""
        if self.chance(0.55):
            return ops.Constant(self.constant_for(x)).output()
        if self.outer is not None or self.chance(0.6):
            alike = [y for y in self.values if y.element_type is x.element_type and self._broadcasts(x, y)]
            return self.among(x, *alike, *alike)  # type: ignore[no-any-return]
        sizes = [
            self.among(size, size, size, Size.static(1), Size("?", tuple(self.among(n, 1) for n in size.fed)))
            if size.declared != 1
            else self.among(size, self.size())
            for size in self.sizes(x)
        ]
        return self.input(x.element_type, sizes[self.among(0, 0, 0, 1, 2) :])

    def _broadcasts(self, x: Output, y: Output) -> bool:
        shapes = zip(self.shapes(x), self.shapes(y), strict=True)
        return all(a == b or 1 in (a, b) for s, t in shapes for a, b in zip(s[::-1], t[::-1], strict=False))

    def share(self, value: Node | Output) -> Output:
        """A value inside a motif, which now and then others may read too."""
        output = value.output()
        if self.chance(0.1):
            self.evaluate([output])
            self.values.append(output)
        return output

    # Growth.

    def evaluate(self, values: Sequence[Output]) -> None:
        for node in post_order([v.node for v in values], skip=lambda n: n.outputs[0] in self.samples):
            if isinstance(node, ops.Constant):
                self.samples[node.output()] = [Sample.exactly(node.value)] * FEEDS
                continue
            if not isinstance(node, ops.ShapeOf) and any(v.node in self._data for v in node.inputs):
                self._data.add(node)
            feeds = zip(*(self.samples[source] for source in node.inputs), strict=True)
            results = [conditioning.run(node, f, self.numbers, on_data=node in self._data) for f in feeds]
            self.samples.update(zip(node.outputs, map(list, zip(*results, strict=True)), strict=True))

    def grow(self, count: int) -> None:
        """Add `count` motifs that are valid on every feed, or as many as a few tries give."""
        for _ in range(6 * count):
            with contextlib.suppress(Misfit, IrcError), np.errstate(all="ignore"):
                made = self.random.choice(self.motifs)(self)
                parts = made if isinstance(made, list) else [made]
                values = [v for part in parts for v in (part.outputs if isinstance(part, Node) else [part])]
                self.evaluate(values)
                self.values += values
                count -= 1
            if not count:
                break

    def ends(self) -> list[Output]:
        """The computed values that nothing reads, and a few that something does."""
        values = [v for v in dict.fromkeys(self.values) if v.node.inputs]
        read = {source for node in post_order(v.node for v in values) for source in node.inputs}
        return [v for v in values if self.chance(0.1 if v in read else 0.9)] or values[-1:]
