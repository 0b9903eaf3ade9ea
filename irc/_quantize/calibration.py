"""Runs a model on the user's feeds, and shows the values of its tensors to observers."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from irc._system.terminal import progress
from irc.backends import Executable, Outputs, compile
from irc.core.element_type import Array, bf16, f16
from irc.core.errors import IrcError, located
from irc.core.evaluator import RUNNER
from irc.core.function import Function, all_nodes
from irc.core.node import Node
from irc.core.output import Output
from irc.core.surgery import copied
from irc.core.symint import sym
from irc.core.terminals import Constant, Parameter

Feed = Mapping[str, Any] | Sequence[Any]
Observer = Callable[[Array], None]

_BYTES_AT_ONCE = 1 << 28
_GUESSED_ELEMENTS = 1 << 20
_SET_ASIDE = 4


class Feeds:
    """Some of the user's feeds, by their places."""

    def __init__(self, feeds: Sequence[Feed], places: Sequence[int] | None = None) -> None:
        self._feeds, self.places = feeds, range(len(feeds)) if places is None else places

    def __len__(self) -> int:
        return len(self.places)

    def parted(self) -> tuple["Feeds", "Feeds"]:
        """Those to calibrate on, and every fourth from the end to check with."""
        aside = self.places[::-_SET_ASIDE][::-1]
        return Feeds(self._feeds, [n for n in self.places if n not in aside]), Feeds(self._feeds, aside)

    def first(self, count: int) -> "Feeds":
        return Feeds(self._feeds, self.places[:count])

    def by_name(self, place: int, names: Sequence[str]) -> dict[str, Any]:
        feed = self._feeds[place]
        if not isinstance(feed, Mapping | list | tuple) or (
            not isinstance(feed, Mapping) and len(feed) > len(names)
        ):
            raise IrcError(
                "it must be a dict from input names to arrays, or a list with an array for each input"
            )
        return dict(feed) if isinstance(feed, Mapping) else dict(zip(names, feed, strict=False))

    def run(self, run: Executable, label: str, extra: Mapping[str, Array] = {}) -> Iterator[Outputs]:
        """The outputs for each feed, as a first call."""
        with progress(label, len(self)) as advance:
            for place in self.places:
                run.reset_state()
                with located(f"calibration feed {place + 1}"):
                    outputs = run(_narrowed(self.by_name(place, run.input_names), run) | dict(extra))
                yield outputs
                advance("")


def _narrowed(feed: dict[str, Any], run: Executable) -> dict[str, Any]:
    """The feeds are for the original model, whose inputs may since have been narrowed."""
    narrow = {port.name: port.element_type for port in run.inputs if port.element_type in (f16, bf16)}
    return feed | {name: np.asarray(feed[name], narrow[name].dtype) for name in narrow.keys() & feed.keys()}


def native(function: Function) -> Executable:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "slow numpy kernels")
        return compile(function)


def observe(function: Function, feeds: Feeds, observers: Sequence[tuple[Output, Observer]]) -> None:
    """Call each observer with each array that its value takes."""
    by_value: dict[Output, list[Observer]] = {}
    for value, observer in observers if feeds else ():
        by_value.setdefault(value, []).append(observer)
    if any(value.node.function is not function for value in by_value):
        return _observe_within_bodies(function, feeds, by_value)
    for batch in _batches(function, list(by_value), feeds):
        for outputs in feeds.run(native(_giving(function, batch)), "calibrating"):
            for value, array in zip(batch, outputs, strict=True):
                for observer in by_value[value] if array.size else ():
                    observer(array)
    return None


def _giving(function: Function, values: Sequence[Output]) -> Function:
    twins = copied([*function.parameters, *(value.node for value in values)], {})
    ports = [twins[parameter.output()].node for parameter in function.parameters]
    named = {f"observed {index}": twins[value] for index, value in enumerate(values)}
    return Function(named, [port for port in ports if isinstance(port, Parameter)])


def _batches(function: Function, values: Sequence[Output], feeds: Feeds) -> Iterator[list[Output]]:
    """Values that are not too large to hold at once, going by the first feed."""
    feed = feeds.by_name(feeds.places[0], [p.name for p in function.parameters]) if values else {}
    sizes = {
        size.as_symbol: sym(length)
        for parameter in function.parameters
        if parameter.output().rank
        for size, length in zip(
            parameter.output().partial_shape, getattr(feed.get(parameter.name), "shape", ()), strict=False
        )
        if size.as_symbol
    }
    budget = max(_BYTES_AT_ONCE, stored_bytes(function))
    batch, room = list[Output](), budget
    for value in values:
        count = value.partial_shape.size.substitute(sizes)
        needed = 4 * (int(count) if count.is_static else _GUESSED_ELEMENTS)
        if batch and needed > room:
            yield batch
            batch, room = [], budget
        batch.append(value)
        room -= needed
    yield from [batch] if batch else []


def _observe_within_bodies(
    function: Function, feeds: Feeds, by_value: Mapping[Output, list[Observer]]
) -> None:
    """Native code shows only what leaves the model, so the interpreter runs it."""
    from irc.backends.interpreter import Interpreter

    run = Interpreter(function)
    originals = dict(zip(all_nodes(run.function), all_nodes(function), strict=True))

    def watching(node: Node, inputs: list[Array]) -> list[Array]:
        results = node.run(inputs)
        if (original := originals.get(node)) is not None:
            fed = [
                pair
                for pair in zip(original.inputs, inputs, strict=True)
                if isinstance(pair[0].node, Parameter)
            ]
            for value, array in [*fed, *zip(original.outputs, results, strict=True)]:
                for observer in by_value.get(value, ()) if array.size else ():
                    observer(array)
        return results

    token = RUNNER.set(watching)
    try:
        for _ in feeds.run(run, "calibrating"):
            pass
    finally:
        RUNNER.reset(token)


def stored_bytes(function: Function) -> int:
    return sum(node.value.nbytes for node in all_nodes(function) if isinstance(node, Constant))
