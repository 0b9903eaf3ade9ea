"""Sizes and values that make sense to a decoder with a cache.

Its mask must span the cache and the new tokens. No file says so, and many a decoder also runs on other
sizes, to no purpose. A cache is told by its growth, and masks and positions by their inputs' names.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from irc.core.element_type import Array
from irc.core.expression import Symbol
from irc.core.function import Function
from irc.core.symint import Dimension
from irc.core.terminals import Parameter


class _Step(NamedTuple):
    batch: int
    new: int
    past: int


_PROMPT, _BATCH, _TOKEN, _SEQUEL = _Step(1, 5, 0), _Step(2, 3, 4), _Step(1, 1, 6), _Step(3, 2, 1)


class Decoder(NamedTuple):
    """The sizes of the inputs, by what they count."""

    batch: list[Dimension]
    new: list[Dimension]
    past: list[Dimension]
    """Empty where the cache is the model's own state."""
    total: list[Dimension]
    masks: list[Parameter]
    positions: list[Parameter]

    @staticmethod
    def of(function: Function) -> "Decoder | None":
        ranked = [p for p in function.parameters if p.output().rank]
        caches = {p: size for p in ranked if (size := _growing_size(p, function)) is not None}
        sequences = [p for p in ranked if p not in caches and len(_shape(p)) > 1]
        plain = [p for p in sequences if "mask" not in p.name.lower()]
        taken = {symbol for p in (*plain, *caches) for symbol in p.output().partial_shape.symbols}
        masks = [p for p in sequences if p not in plain and not _shape(p)[-1].symbols & taken]
        if not (masks and plain and (caches or function.sinks)):
            return None
        positions = [p for p in plain if "position" in p.name.lower() and p.element_type.is_integer]
        tokens = next((p for p in plain if p not in positions), plain[0])
        batched = [p for p in ranked if p is tokens or _shape(p)[0].as_symbol]
        return Decoder(
            batch=[_shape(p)[0] for p in batched],
            new=[_shape(tokens)[1], *(_shape(p)[-1] for p in positions)],
            past=list(caches.values()),
            total=[_shape(p)[-1] for p in masks],
            masks=masks,
            positions=positions,
        )

    def sizes(self) -> Iterator[dict[Symbol, int]]:
        """For a prompt, for the high end of every range that has one, for one token, and for a sequel."""
        ends = [min((size.max for size in sizes), default=0) for sizes in (self.batch, self.new, self.past)]
        high = _Step(
            *(usual if end == math.inf else int(end) for usual, end in zip(_BATCH, ends, strict=True))
        )
        for step in (_PROMPT, high, _TOKEN, _SEQUEL):
            batch, new = _within(step.batch, self.batch), _within(step.new, self.new)
            total = _within(new + self._past(step.past), self.total)
            past = self._past(max(total - new, 0))
            roles = ((self.batch, batch), (self.new, total - past), (self.past, past), (self.total, total))
            yield {size.as_symbol: count for sizes, count in roles for size in sizes if size.as_symbol}

    def _past(self, wish: int) -> int:
        return _within(wish, self.past) if self.past else 0

    def made_plausible(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        """The feed with positions that count up, and masks that hide no more than a batch's last token."""
        plausible, total = dict(feed), feed[self.masks[0].name].shape[-1]
        for name in (p.name for p in self.masks if p.element_type.is_integral):
            plausible[name] = mask = np.ones_like(feed[name])
            if len(mask) > 1 and total > 1:
                mask[-1, ..., -1] = 0
        for name in (p.name for p in self.positions):
            count = feed[name].shape[-1]
            plausible[name] = np.full_like(feed[name], np.arange(count) + max(total - count, 0))
        return plausible

    def continued(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        """For a model with state: the same tokens once more, after a first call on `feed`."""
        masks = {p.name: np.concatenate([feed[p.name]] * 2, -1) for p in self.masks if p.name in feed}
        positions = {p.name: feed[p.name] + feed[p.name].shape[-1] for p in self.positions if p.name in feed}
        return {**feed, **masks, **positions}


def _shape(parameter: Parameter) -> list[Dimension]:
    return list(parameter.output().partial_shape)


def _growing_size(parameter: Parameter, function: Function) -> Dimension | None:
    """The size along which some output is like this input of floats, but longer."""
    shape = _shape(parameter)
    if not parameter.element_type.is_float or len(shape) < 3:
        return None
    for value in (result.value for result in function.results if result.value.rank == len(shape)):
        for size, later in list(zip(shape, value.partial_shape, strict=True))[1:]:
            if size.as_symbol in later.symbols and not later.as_symbol:
                return size
    return None


def _within(wish: int, sizes: Iterable[Dimension]) -> int:
    for size in sizes:
        wish = int(min(max(wish, size.min), size.max))
    return wish
