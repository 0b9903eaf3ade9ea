"""One head's operands as generated code sees them, and what its mask lets a query see."""

import math
from typing import NamedTuple, Self

from attrs import evolve, frozen

from irc.backends.cpu.codegen import Builder, Index, Pointer, Value, f32, i64
from irc.backends.cpu.kernels.vectors import Rows, pieces
from irc.backends.cpu.program.operations import Attend, Reach


class Operand(NamedTuple):
    """The last axis is contiguous."""

    start: Pointer
    by_batch: Value
    by_head: Value
    by_row: Value

    def of(self, batch: Value, head: Value) -> Rows:
        return Rows(self.start + batch * self.by_batch + head * self.by_head, self.by_row)


class Sight(NamedTuple):
    """The keys that a query may see lie from `first` to `end`."""

    first: Value
    end: Value
    is_plain: Value
    """Whether the mask leaves all their scores as they are."""


@frozen
class Head:
    """`operands` has the query, key, value and output, and where they exist the mask, reach and partials."""

    operation: Attend
    operands: dict[str, Operand]
    queries: Value
    keys: Value
    scale: Value
    batch: Value
    index: Value

    @property
    def b(self) -> Builder:
        return self.keys.b

    def __getitem__(self, name: str) -> Rows:
        own = self.index // self.operation.group if name in ("key", "value") else self.index
        return self.operands[name].of(self.batch, own)

    def following(self, count: Index) -> Self:
        return evolve(self, index=self.index + count)

    def sight(self, query: Value) -> Sight:
        if self.operation.masked:
            reach = self["reach"](query)
            first, end = (reach[word].cast(i64) for word in (Reach.FIRST, Reach.END))
            return Sight(first, end, reach[Reach.UNTOUCHED].cast(i64) >= end - first)
        end = (query + 1).at_most(self.keys) if self.operation.causal else self.keys
        return Sight(self.b.value(0), end, end.eq(end))

    def masked(self, score: Value, mask: Value) -> Value:
        return mask.ne(0.0).select(score, -math.inf) if self.operation.masked == "boolean" else score + mask

    def mend(self, query: Value, total: Value) -> None:
        """A total of 0 or NaN makes a whole row of weights NaN. As zeros they still pass on a NaN value."""
        if not self.operation.zeroes_nan:
            return
        b, values = self.b, self["value"]
        with b.when(~(total > 0.0)):
            for part in pieces(b, self.operation.value_size):
                output = b.variable(b.value(0, f32.vector(part.lanes)))
                for key in b.range(self.keys):
                    output.value = part.load(values(key)).fma(0.0, output.value)
                part.store(self["output"](query), output.value)


def base_of(peak: Value) -> Value:
    """What to take from scores. While all of them are -inf, that must not make NaN."""
    return peak.eq(-math.inf).select(0.0, peak)
