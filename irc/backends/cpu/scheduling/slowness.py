"""Estimates whether numpy kernels take a real share of a call, and says which and why.

Sizes are not known yet, so the estimate is made for a few typical kinds of feed. It only has to tell a
fallback that matters from one on a few numbers, so one rough set of rates serves every machine.
"""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.sizes import Abbreviation, Formula, Measure, Size
from irc.backends.cpu.program.steps import Fallback, Program, Repeat, Step
from irc.backends.cpu.scheduling.launches import Launch
from irc.backends.cpu.scheduling.segments import Segment
from irc.core.expression import Symbol
from irc.core.node import Node
from irc.core.terminals import Constant, Parameter, Result
from irc.core.values import moved_inputs

_REAL_SHARE, _REAL_NANOSECONDS = 0.1, 200_000
_TYPICAL = 256
_FEEDS = ((1, 1), (1, _TYPICAL), (_TYPICAL, _TYPICAL), (_TYPICAL**2, 1))
"""The first axis and the others: one token, one sample, a batch, and a long table."""
_MOST_TRIPS = 1 << 24
"""A Loop that allows more means to be ended by its condition."""
_ROWS_SHOWN = 5

# In nanoseconds.
_NATIVE_STEP, _NATIVE_ELEMENT, _NATIVE_FLOP, _NATIVE_WEIGHT_BYTE = 300, 0.2, 0.004, 0.05
_NUMPY_STEP, _NUMPY_ELEMENT, _NUMPY_FLOP = 20_000, 5, 0.05


def slowness(scheduled: Program) -> str:
    """The text of a warning, or "" if none is due."""
    steps = (step for program in scheduled.programs() for step in program.steps)
    if not any(isinstance(step, Fallback) for step in steps):
        return ""
    shares: dict[Fallback, float] = {}
    for first, others in _FEEDS:
        times = list(_Estimate(first, others).times(scheduled))
        in_numpy = {step: time for step, time in times if isinstance(step, Fallback)}
        whole = sum(time for _, time in times)
        if sum(in_numpy.values()) >= max(_REAL_SHARE * whole, _REAL_NANOSECONDS):
            shares |= {step: max(time / whole, shares.get(step, 0)) for step, time in in_numpy.items()}
    return _worded(shares) if shares else ""


def _worded(shares: dict[Fallback, float]) -> str:
    """A row for each op and reason, the dearest first. Those that hardly count beside it are left out."""
    groups: dict[tuple[str, str], list[Fallback]] = {}
    for step in shares:
        groups.setdefault((step.labels[-1].op, step.reason), []).append(step)
    totals = {key: sum(map(shares.__getitem__, steps)) for key, steps in groups.items()}
    ranked = [key for key, total in Counter(totals).most_common() if total >= max(totals.values()) / 10]
    rows = ["slow numpy kernels will take a real share of each call, which a profile can measure:"]
    for op, reason in ranked[:_ROWS_SHOWN]:
        first, *rest = groups[op, reason]
        name = "".join(f' "{source}"' for source in first.labels[-1].sources[:1])
        rows.append(f"{op}{name}{f' and {len(rest)} more' * bool(rest)}: {reason}")
    if unlisted := ranked[_ROWS_SHOWN:]:
        rows.append("also " + ", ".join(dict.fromkeys(op for op, _ in unlisted)))
    return "\n  ".join(rows)


class _Estimate:
    """Times in nanoseconds, for a feed whose dynamic sizes are `first` along axis 0, and else `others`."""

    def __init__(self, first: int, others: int) -> None:
        self._first, self._others = first, others
        self._symbols: dict[Symbol, int] = {}

    def times(self, program: Program, runs: int = 1) -> Iterator[tuple[Step, float]]:
        """Both branches of an If count."""
        for step in program.steps:
            if isinstance(step, Segment):
                yield step, runs * sum(map(self._native, step.launches))
            elif isinstance(step, Fallback):
                yield step, runs * self._in_numpy(step)
            trips = self._value(step.trips) if isinstance(step, Repeat) else 1
            for body in step.bodies:
                yield from self.times(body, runs * (trips if 0 <= trips <= _MOST_TRIPS else _TYPICAL))

    def _native(self, launch: Launch) -> float:
        if launch.positions != 0:
            return _NATIVE_STEP + _NATIVE_ELEMENT * self._count(launch.positions)
        weights = sum(self._count(buffer.bytes) for buffer in launch.reads if buffer.constant is not None)
        arithmetic = _NATIVE_ELEMENT * self._count(launch.elements) + _NATIVE_FLOP * self._count(launch.flops)
        return _NATIVE_STEP + arithmetic + _NATIVE_WEIGHT_BYTE * weights

    def _in_numpy(self, step: Fallback) -> float:
        nodes = step.function.ordered_ops()
        node = next((n for n in nodes if not isinstance(n, Parameter | Constant | Result)), None)
        if node is None:
            return _NUMPY_STEP
        given = {p.output(): buffer for p, buffer in zip(step.function.parameters, step.inputs, strict=True)}
        # Of what an op only rearranges, it reads no more than it writes.
        pairs = zip(node.inputs, moved_inputs(node), strict=True)
        read = [given[value] for value, is_moved in pairs if value in given and not is_moved]
        elements = sum(map(self._elements, [*read, *step.outputs]))
        return _NUMPY_STEP + _NUMPY_ELEMENT * elements + _NUMPY_FLOP * self._flops(node, step)

    def _flops(self, node: Node, step: Fallback) -> int:
        if (flops := node.count_flops()) is None or flops.expression is None:
            return 0
        sizes = {symbol: _within(symbol, self._others) for symbol in flops.symbols}
        for parameter, buffer in zip(step.function.parameters, step.inputs, strict=True):
            shape = parameter.output().partial_shape if buffer.has_rank and parameter.shape.rank else ()
            pairs = zip(shape, buffer.shape, strict=False)
            sizes |= {size.as_symbol: self._count(actual) for size, actual in pairs if size.as_symbol}
        with suppress(ZeroDivisionError):
            return max(flops.evaluate(sizes), 0)
        return 0

    def _elements(self, buffer: Buffer) -> int:
        return math.prod(map(self._count, buffer.shape)) if buffer.has_rank else self._first * self._others

    def _count(self, size: Size) -> int:
        """A made-up feed may be one that the model refuses, with negative sizes further on."""
        return max(self._value(size), 0)

    def _value(self, size: Size) -> int:
        if isinstance(size, Formula):
            with suppress(ZeroDivisionError):
                return size.expression.evaluate({s: self._symbol(s) for s in size.expression.symbols})
            return 0
        return size

    def _symbol(self, symbol: Symbol) -> int:
        if symbol not in self._symbols:
            if isinstance(symbol, Abbreviation):
                self._symbols[symbol] = self._value(symbol.formula)
            else:
                is_first = isinstance(symbol, Measure) and symbol.position == 0
                self._symbols[symbol] = _within(symbol, self._first if is_first else self._others)
        return self._symbols[symbol]


def _within(symbol: Symbol, wish: int) -> int:
    return int(min(max(wish, symbol.min), symbol.max))
