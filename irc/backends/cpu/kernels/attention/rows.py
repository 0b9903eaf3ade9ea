"""Attention for a few queries, which takes as long as reading the keys and the values does.

So each is read from memory once, for all the *rows* that share it: every query of every head of a group. And
a task may take only a part of the keys, so that a few groups keep many threads busy. It then leaves
*partials*: the unscaled outputs, the highest score and the sum of the weights.
"""

import math
from collections.abc import Callable, Iterator

from irc.backends.cpu.codegen import Amount, Pointer, Value, ceil_div, f32, vector_math
from irc.backends.cpu.kernels.attention.heads import Head, base_of
from irc.backends.cpu.kernels.epilogue import LINE
from irc.backends.cpu.kernels.tasks import coordinates, round_up, share
from irc.backends.cpu.kernels.vectors import (
    Piece,
    Rows,
    clear,
    lane_sums,
    pieces,
    unrolled_pieces,
    whole_pieces,
)
from irc.backends.cpu.program.operations import PARTIAL_EXTRAS, Attend

_ACCUMULATORS = 8
_VALUE_RUN = 16
"""How many values each row adds up before the next row takes its turn."""
_KEYS_AHEAD = 32


def _state_words(operation: Attend) -> int:
    return round_up(operation.value_size + PARTIAL_EXTRAS, LINE)


def scratch_words(operation: Attend, rows: Amount, keys: Amount) -> Amount:
    return rows * (_state_words(operation) + round_up(keys, LINE))


class Group:
    """The heads that share keys, from `head` on, over one of `parts` even parts of the keys that they see."""

    def __init__(self, head: Head, part: Value, parts: Value) -> None:
        b, self.size = head.b, head.operation.value_size
        self.b, self.head, self.part, self.parts, self.count = (
            b,
            head,
            part,
            parts,
            head.queries * head.operation.group,
        )
        self.keys, self.values = head["key"], head["value"]
        first, end = b.variable(head.keys), b.variable(b.value(0))
        for _, own, query in self._rows():
            sight = own.sight(query)
            first.value, end.value = first.value.at_most(sight.first), end.value.at_least(sight.end)
        self.first, self.end = (
            first.value + n for n in share(part, parts, (end.value - first.value).at_least(0))
        )
        self.states = Rows(b.scratch.cast(f32), _state_words(head.operation))
        self.scores = Rows(
            self.states(self.count) + -self.first, (self.end - self.first + (LINE - 1)) & -LINE
        )
        """Indexed by the number of the key."""

    def _rows(self) -> Iterator[tuple[Value, Head, Value]]:
        for row, (member, query) in coordinates(self.b.value(0), self.count, self.head.queries):
            yield row, self.head.following(member), query

    def attend(self) -> None:
        b = self.b
        clear(self.states.start, self.count * self.states.stride)
        for start in b.range(self.first, self.end, b.target.lanes):
            for row, head, query in self._rows():
                (self.scores(row) + start).store(self._scores(row, head["query"](query), start))
        for row, head, query in self._rows():
            self._weigh(row, head, query)
        for start in b.range(self.first, self.end, _VALUE_RUN):
            for row in b.range(self.count):
                self._add_values(row, start, (start + _VALUE_RUN).at_most(self.end))
        for row, head, query in self._rows():
            self._deliver(self.states(row), head, query)

    def _upcoming(self, row: Value, start: Value, *, of_keys: bool) -> Callable[[Value], None]:
        """Fetches a row's share of what comes a little after each key from `start`. Values follow keys."""
        b, operation, ahead = self.b, self.head.operation, start + _KEYS_AHEAD
        source = self.values.part(ahead)
        if of_keys:
            is_key, key, value = (
                ahead < self.end,
                self.keys(ahead),
                self.values(ahead - self.end + self.first),
            )
            address = is_key.select(key.as_integer(), value.as_integer()).as_pointer(f32)
            source = Rows(address, is_key.select(b.value(self.keys.stride), self.values.stride))
        lines = ceil_div(max(operation.head_size, self.size), LINE)
        own = ceil_div(lines, operation.group)
        starts = [source.start + (row * own + line) % lines * LINE for line in range(own)]

        def fetch(step: Value) -> None:
            for first in starts:
                (first + step * source.stride).prefetch(2)

        return fetch

    def _scores(self, row: Value, query: Pointer, start: Value) -> Value:
        """Those of a vector of keys. Past the end, the last key repeats."""
        b, lanes, parts = self.b, self.b.target.lanes, whole_pieces(self.b, self.head.operation.head_size)
        factors, products = (
            [part.load(query) * self.head.scale for part in parts],
            b.stack(f32, lanes * lanes),
        )
        fetch = self._upcoming(row, start, of_keys=True)
        for lane in b.range(lanes):
            fetch(lane)
            key, dot = self.keys((start + lane).at_most(self.end - 1)), b.value(0, f32.vector(lanes))
            for part, factor in zip(parts, factors, strict=True):
                dot = part.load(key).fma(factor, dot)
            (products + lane * lanes).store(dot)
        return lane_sums([(products + lane * lanes).load(lanes) for lane in range(lanes)])

    def _weigh(self, row: Value, head: Head, query: Value) -> None:
        """Turn a row's scores into weights."""
        b, lanes, scores, sight = self.b, self.b.target.lanes, self.scores(row), head.sight(query)
        peaks, totals = (b.variable(b.value(start, f32.vector(lanes))) for start in (-math.inf, 0))
        for start in b.range(self.first, self.end, lanes):
            is_seen = b.first_lanes(sight.end.at_most(self.end) - start, lanes)
            score = (scores + start).load(lanes)
            if head.operation.masked:
                is_seen &= ~b.first_lanes(sight.first - start, lanes)
                score = head.masked(score, (head["mask"](query) + start).load(lanes, is_seen).cast(f32))
            (scores + start).store(score := is_seen.select(score, -math.inf))
            peaks.value = peaks.value.at_least(score)
        peak = peaks.value.reduce(Value.at_least)
        base = base_of(peak)
        for start in b.range(self.first, self.end, lanes):
            (scores + start).store(weight := vector_math.exp_flushed((scores + start).load(lanes) - base))
            totals.value += weight
        state = self.states(row)
        state[self.size], state[self.size + 1] = peak, totals.value.sum()

    def _add_values(self, row: Value, start: Value, stop: Value) -> None:
        b, state, weights = self.b, self.states(row), self.scores(row)
        parts, fetch = list(unrolled_pieces(b, self.size)), self._upcoming(row, start, of_keys=False)
        for index in range(0, len(parts), _ACCUMULATORS):
            sums = [(part, b.variable(part.load(state))) for part in parts[index:][:_ACCUMULATORS]]
            for key in b.range(start, stop):
                fetch(key - start)
                for part, output in sums:
                    output.value = part.load(self.values(key)).fma(weights[key], output.value)
            for part, output in sums:
                part.store(state, output.value)

    def _deliver(self, state: Pointer, head: Head, query: Value) -> None:
        b, words = self.b, self.size + PARTIAL_EXTRAS
        for is_partial in b.either(self.parts > 1) if head.operation.may_part_keys else [False]:
            if is_partial:
                for piece in pieces(b, words):
                    piece.store(head["partials"](query) + self.part * words, piece.load(state))
            else:
                _finish(head, query, state[self.size + 1], lambda piece: piece.load(state))


def merge(head: Head, query: Value, parts: Value) -> None:
    """Make one query's output of its partials."""
    b, size = head.b, head.operation.value_size
    partials = Rows(head["partials"](query), size + PARTIAL_EXTRAS)
    peak, total, fades = b.variable(b.value(-math.inf, f32)), b.variable(b.value(0, f32)), b.scratch.cast(f32)
    for part in b.range(parts):
        peak.value = peak.value.at_least(partials(part)[size])
    for part in b.range(parts):
        fades[part] = fade = vector_math.exp_flushed(partials(part)[size] - base_of(peak.value))
        total.value = partials(part)[size + 1].fma(fade, total.value)

    def summed(piece: Piece) -> Value:
        output = b.variable(b.value(0, f32.vector(piece.lanes)))
        for part in b.range(parts):
            output.value = piece.load(partials(part)).fma(fades[part], output.value)
        return output.value

    _finish(head, query, total.value, summed)


def _finish(head: Head, query: Value, total: Value, unscaled: Callable[[Piece], Value]) -> None:
    factor, output = 1.0 / head.keys.eq(0).select(1.0, total), head["output"](query)
    for piece in pieces(head.b, head.operation.value_size):
        piece.store(output, unscaled(piece) * factor)
    head.mend(query, total)
