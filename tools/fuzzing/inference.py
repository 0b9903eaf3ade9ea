"""Checks that what inference says of each value holds for the value computed."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from irc import Function, Node, Output
from irc.core.element_type import Array
from irc.core.evaluator import evaluate
from irc.core.expression import Symbol
from irc.core.spans import Span
from irc.core.symint import SymInt
from irc.debug.inputs import Feed


def false_claims(function: Function, feed: Feed) -> Iterator[str]:
    arrays = {parameter.output(): feed[parameter.name] for parameter in function.parameters}

    def record(node: Node, inputs: list[Array]) -> list[Array]:
        results = node.run(inputs)
        if inputs:
            arrays.update(zip(node.outputs, results, strict=True))
        return results

    evaluate(function, list(arrays.values()), record)
    sizes: dict[Symbol, int] = {}
    for value, array in arrays.items():
        if value.element_type.dtype != array.dtype or value.rank not in (None, array.ndim):
            yield f"{value} is {array.dtype}{list(array.shape)}"
            continue
        for claim, number in _claims(value, array):
            if claim.as_symbol is not None:
                sizes.setdefault(claim.as_symbol, number)
            if not claim.contains(number) or _exact(claim, sizes) not in (None, number):
                yield f"{value.node!r}: in {value}, {claim} is {number} where {sizes}"


def _claims(value: Output, array: Array) -> Iterable[tuple[SymInt, int]]:
    if value.rank is not None:
        yield from zip(value.partial_shape, array.shape, strict=True)
    if (elements := value.elements()) is not None and elements.shape == array.shape:
        yield from zip(elements.flat, map(int, array.flat), strict=True)
    elif value.envelope is not None and array.size:
        yield from ((value.envelope, int(end)) for end in (array.min(), array.max()))


def _exact(claim: SymInt, sizes: dict[Symbol, int]) -> int | None:
    if claim.expression is not None and claim.symbols <= sizes.keys():
        with contextlib.suppress(ZeroDivisionError):  # In an empty tensor, or a branch not taken.
            return claim.evaluate(sizes)
    return None


def escape(function: Function, spans: Mapping[Output, Span], inputs: Sequence[Array]) -> str | None:
    """The first value that leaves its span when the model runs on `inputs`."""
    escaped = []

    def watching(node: Node, operands: list[Array]) -> list[Array]:
        results = node.run(operands)
        for value, array in zip(node.outputs, results, strict=True):
            if value.element_type.bitwidth:
                numbers, span = array.astype(np.float64), spans[value]
                has_stray_nan = np.isnan(numbers).any() and not span.may_be_nan
                if has_stray_nan or np.any((numbers < span.low) | (numbers > span.high)):
                    escaped.append(f"{value} of {node!r} leaves {span}")
        return results

    evaluate(function, inputs, watching)
    return next(iter(escaped), None)
