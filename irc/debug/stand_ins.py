"""Made-up results for ops that cannot run, the same in two models, so that all around them is compared."""

import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from irc.core.containers import flattened
from irc.core.element_type import Array, ElementType, dynamic, f32, i64
from irc.core.errors import IrcError
from irc.core.expression import Symbol
from irc.core.node import Node, op_name_of
from irc.core.output import Output
from irc.core.terminals import Parameter, Result
from irc.debug.compare import misfit
from irc.debug.inputs import placeholder
from irc.debug.shaking import is_float

Guess = Mapping[Hashable, int]
"""For results whose type or shape the model leaves open: which of their possible forms each takes.

Results of one op with weights of one shape share an entry. Without an entry, it is the first form.
"""

_Shape = tuple[int, ...]

_MAX_CANDIDATES, _MAX_SUSPECTS, _MAX_WEIGHT_SIZES = 256, 4, 4


def lacks_kernel(node: Node) -> bool:
    return not (node.bodies or node.can_evaluate or isinstance(node, Parameter | Result))


class _Call(NamedTuple):
    name: str
    label: str
    inputs: list[Array]
    results: list[Array]


def _signature(node: Node) -> Hashable:
    """What two nodes share if they are the same op, also after one has been written and read."""
    return op_name_of(node), len(node.inputs), len(node.outputs)


class StandIns:
    """Makes up results during a run of the original, and keeps each call for a `Replay`."""

    def __init__(self, sizes: Mapping[Symbol, int], guess: Guess, *, special: bool = False) -> None:
        """`sizes` are those of the feed. With `special`, some floats are 0, 1 or large."""
        self._sizes, self.guess, self.special = dict(sizes), guess, special
        self.calls: list[_Call] = []
        self.by_signature: dict[Hashable, list[int]] = defaultdict(list)
        self._form_counts: dict[Hashable, int] = {}
        """For each entry of a guess that was used, the latest last."""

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

    def other_guesses(self) -> Iterator[Guess]:
        """After a run that failed: the guesses that give one of the latest results another form."""
        for key, count in itertools.islice(reversed(self._form_counts.items()), _MAX_SUSPECTS):
            yield from ({**self.guess, key: at} for at in range(count) if at != self.guess.get(key, 0))

    def _made_up(self, output: Output, inputs: list[Array], rng: np.random.Generator) -> Array:
        kind, like = self._form(output, inputs)
        shape = list(like) if output.rank is None else self._shape(output, like)
        if kind.is_float:
            values = rng.standard_normal(shape, np.float32)
            if self.special:
                values = np.choose(rng.integers(4, size=shape), [values, 0, 1, 60 * values])
            return np.asarray(values, kind.dtype)
        if kind.is_integral:
            return np.asarray(rng.integers(0, 1 + (math.prod(like) != 1), shape), kind.dtype)
        return placeholder(kind, shape)

    def _form(self, output: Output, inputs: list[Array]) -> tuple[ElementType, _Shape]:
        """A type, and a shape from which to take the sizes that are open."""
        node = output.node
        weights = tuple(value.constant.shape for value in node.inputs if value.constant is not None)
        data = [array for value, array in zip(node.inputs, inputs, strict=True) if value.constant is None]
        data = data or [np.zeros((), np.float32)]
        kinds = [output.element_type]
        if output.element_type is dynamic:
            kinds = [_type_beside(output) or ElementType.of(data[0].dtype), f32, i64]
        forms = list(itertools.product(kinds, _likely_shapes(data[0].shape, data[-1].shape, weights)))
        key = _signature(node), weights, output.index
        self._form_counts.pop(key, None)
        self._form_counts[key] = len(forms)
        return forms[self.guess.get(key, 0) % len(forms)]

    def _shape(self, output: Output, like: _Shape) -> list[int]:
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


def _type_beside(value: Output) -> ElementType | None:
    """That of an operand which must have the type of `value`."""
    for user, index in value.uses:
        flags = user.operand_flags()
        for other in itertools.compress(user.inputs, flags) if flags[index] and user.can_evaluate else ():
            if other.element_type is not dynamic:
                return other.element_type
    return None


def _likely_shapes(first: _Shape, last: _Shape, weights: Sequence[_Shape]) -> list[_Shape]:
    """As an elementwise op gives, then a product, a lookup or a convolution, and then a reduction."""
    sizes = list(dict.fromkeys(size for shape in weights for size in shape if size > 1))[:_MAX_WEIGHT_SIZES]
    layers = [((*first[:-1], size), (*first, size), (*first[:1], size, *first[2:])) for size in sizes]
    pooled = first[:2] + (1,) * len(first[2:])
    return [first, last, *itertools.chain(*layers), pooled, first[:-1], (1,) * len(first)]


def _fits(value: Output, array: Array) -> bool:
    kind = value.element_type
    return (kind is dynamic or kind.dtype == array.dtype) and value.partial_shape.compatible(array.shape)


def _checksum(array: Array) -> int:
    return 0 if array.dtype == object else zlib.crc32(array.tobytes())


def _distance(got: Array, expected: Array) -> float:
    got, expected = flattened(got), flattened(expected)
    if misfit(got, expected):
        return np.inf
    if got is expected or not is_float(got):
        return 0 if got is expected else float(np.count_nonzero(got != expected))
    with np.errstate(all="ignore"):
        return float(np.nansum(np.abs(got.astype(np.float64) - expected.astype(np.float64))))
