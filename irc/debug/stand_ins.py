"""Made-up results for ops that cannot run, the same in two models, so that all around them is compared."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from irc.core.element_type import Array, ElementType, dynamic, f32
from irc.core.errors import IrcError
from irc.core.expression import Symbol
from irc.core.node import Node
from irc.core.output import Output
from irc.core.terminals import Parameter, Result
from irc.debug.compare import misfit
from irc.debug.inputs import placeholder
from irc.debug.shaking import is_float

GUESSES = 3
"""The ways to choose sizes that the model leaves open: as in the first input, as in the last, or 1."""

_MAX_CANDIDATES = 256


def lacks_kernel(node: Node) -> bool:
    return not (node.bodies or node.can_evaluate or isinstance(node, Parameter | Result))


class _Call(NamedTuple):
    name: str
    label: str
    inputs: list[Array]
    results: list[Array]


def _signature(node: Node) -> Hashable:
    """What two nodes share if they are the same op, also after one has been written and read."""
    return getattr(node, "op_type", node.type_info.name), len(node.inputs), len(node.outputs)


class StandIns:
    """Makes up results during a run of the original, and keeps each call for a `Replay`."""

    def __init__(self, sizes: Mapping[Symbol, int], guess: int, *, special: bool = False) -> None:
        """`sizes` are those of the feed. With `special`, some floats are 0, 1 or large."""
        self._sizes, self._guess, self._special = dict(sizes), guess, special
        self.calls: list[_Call] = []
        self.by_signature: dict[Hashable, list[int]] = defaultdict(list)

    def __call__(self, node: Node, inputs: list[Array]) -> list[Array]:
        for value, array in zip(node.inputs, inputs, strict=True):
            self._sizes |= bound_sizes(value, array)
        alike = self.by_signature[_signature(node)]
        # Nothing but their order would tell two calls on equal inputs apart, so those get equal results.
        seed = [alike[0] if alike else len(self.calls), *(_checksum(array) for array in inputs)]
        rng = np.random.default_rng(seed)
        alike.append(len(self.calls))
        results = [self._made_up(output, inputs, rng) for output in node.outputs]
        self.calls.append(_Call(node.name, repr(node), inputs, results))
        return results

    @property
    def inputs(self) -> list[tuple[str, Array]]:
        """What each call was given, with a label."""
        return [(f"input {at} of {c.label}", array) for c in self.calls for at, array in enumerate(c.inputs)]

    def _made_up(self, output: Output, inputs: list[Array], rng: np.random.Generator) -> Array:
        model = inputs[-(self._guess == 1)] if inputs else np.zeros((), np.float32)
        kind = output.element_type
        if kind is dynamic:
            kind = ElementType.of(model.dtype) if self._guess < 2 else f32
        like = model.shape if self._guess < 2 else (1,) * model.ndim
        shape = list(like) if output.rank is None else self._shape(output, like)
        if kind.is_float:
            values = rng.standard_normal(shape, np.float32)
            if self._special:
                values = np.choose(rng.integers(4, size=shape), [values, 0, 1, 60 * values])
            return np.asarray(values, kind.dtype)
        if kind.is_integral:
            return np.asarray(rng.integers(0, 1 + (self._guess < 2), shape), kind.dtype)
        return placeholder(kind, shape)

    def _shape(self, output: Output, like: tuple[int, ...]) -> list[int]:
        for axis, size in enumerate(output.partial_shape):
            for symbol in size.symbols - self._sizes.keys():
                wish = like[axis] if axis < len(like) else 2
                self._sizes[symbol] = int(min(max(wish, symbol.min), symbol.max))
        return [size.evaluate(self._sizes) for size in output.partial_shape]


class Replay:
    """Gives each call the results of the original's call of the same op on the nearest inputs."""

    def __init__(self, original: StandIns) -> None:
        self._original = original
        self._given: dict[int, list[Array]] = {}

    def __call__(self, node: Node, inputs: list[Array]) -> list[Array]:
        calls = self._original.calls
        alike = self._original.by_signature.get(_signature(node), ())
        unused = (
            at for at in alike if at not in self._given and all(map(_fits, node.outputs, calls[at].results))
        )
        if not (left := list(itertools.islice(unused, _MAX_CANDIDATES))):
            raise IrcError(f"{node!r}: the original makes no such call")
        named = [at for at in left if node.name and calls[at].name == node.name]
        chosen = min(named or left, key=lambda at: sum(map(_distance, inputs, calls[at].inputs)))
        self._given[chosen] = inputs
        return calls[chosen].results

    @property
    def inputs(self) -> list[Array | None]:
        """In the order of the original's `inputs`. A call that was not made has None for each."""
        calls = enumerate(self._original.calls)
        return [array for at, call in calls for array in self._given.get(at, [None] * len(call.inputs))]


def bound_sizes(value: Output, array: Array) -> dict[Symbol, int]:
    """What the symbols in the shape of `value` stand for, when it is `array`."""
    pairs = zip(value.partial_shape if value.rank else (), array.shape, strict=False)
    return {size.as_symbol: count for size, count in pairs if size.as_symbol}


def _fits(value: Output, array: Array) -> bool:
    kind = value.element_type
    return (kind is dynamic or kind.dtype == array.dtype) and value.partial_shape.compatible(array.shape)


def _checksum(array: Array) -> int:
    return 0 if array.dtype == object else zlib.crc32(array.tobytes())


def _distance(got: Array, expected: Array) -> float:
    if misfit(got, expected):
        return np.inf
    if got is expected or not is_float(got):
        return 0 if got is expected else float(np.count_nonzero(got != expected))
    with np.errstate(all="ignore"):
        return float(np.nansum(np.abs(got.astype(np.float64) - expected.astype(np.float64))))
