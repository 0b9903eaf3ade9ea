"""Writes the native code of a nest of loops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING

from attrs import Factory, define

from irc.backends.cpu import codegen
from irc.backends.cpu.codegen import Builder, Index, Pointer, Value, Variable
from irc.backends.cpu.loops.arithmetic import Fault, compute, in_memory
from irc.backends.cpu.loops.code import Argument, Instruction
from irc.backends.cpu.program.terms import REDUCTIONS, SCANS, Op
from irc.core.element_type import boolean

if TYPE_CHECKING:
    from irc.backends.cpu.loops.kernel import LoopKernel

_UNROLLED_INSTRUCTIONS = 48


@define
class _Scope:
    """What is known inside some of the loops."""

    positions: dict[int, Value] = Factory(dict)
    values: dict[int, Value] = Factory(dict)
    mask: Value | None = None
    """The lanes that lie within the vector axis; None for all."""

    def at(self, axis: int, position: Value, mask: Value | None = None) -> _Scope:
        mask = self.mask if mask is None else mask
        return _Scope(self.positions | {axis: position}, dict(self.values), mask)


class LoopEmitter:
    """Emits each instruction in the outermost loop that it varies with, as a scalar where it can be one."""

    def __init__(self, kernel: LoopKernel, b: Builder) -> None:
        self.kernel, self.code, self.b = kernel, kernel.code, b
        self.pointers = [b.pointer(in_memory(type)) for type in kernel.pointers]
        given = zip(kernel.extents, b.integers(len(kernel.extents)), strict=True)
        self.bounds: list[tuple[Index, Index]] = [(0, size if n is None else n) for n, size in given]
        self.arguments = b.integers(kernel.arguments)
        shares, rest = [(axis, b.integer(), b.integer()) for axis in kernel.split_axes], b.task
        for axis, chunk, count in reversed(shares):
            first, rest = rest % count * chunk, rest // count
            self.bounds[axis] = first, (first + chunk).at_most(self.bounds[axis][1])
        self.kept_axes = range(len(kernel.extents) - kernel.rows)
        self.row_axes = range(len(self.kept_axes), len(kernel.extents))
        self.axes: list[frozenset[int]] = []
        updated = {i.pointer for i in self.code if i.op is Op.STORE and kernel.is_serial}
        for instruction in self.code:
            own = [axis for axis, stride in enumerate(instruction.strides) if stride != 0]
            if instruction.op is Op.LOAD and instruction.pointer in updated:  # Any step may have changed it.
                own = list(range(len(kernel.extents)))
            varying = frozenset(own).union(*(self.axes[arg] for arg in instruction.args))
            if instruction.op in REDUCTIONS:
                varying = varying.difference(self.row_axes)
            self.axes.append(varying.union(self.row_axes) if instruction.op in SCANS else varying)
        self.running: dict[int, Variable[Value]] = {}
        """The sums of the scans along the rows at hand."""
        self.waiting: set[int] = set()
        """The Op.KEPT instructions whose values an earlier pass has left in memory."""

    def run(self) -> None:
        stores = [at for at, instruction in enumerate(self.code) if instruction.op is Op.STORE]
        fills_rows = any(not self.axes[at].isdisjoint(self.row_axes) for at in stores)
        axes = [*self.kept_axes, *(self.row_axes if fills_rows else ())]
        for scope in self._nest(axes, [arg for at in stores for arg in self._operands(at)], _Scope()):
            for at in stores:
                self._store(at, scope)

    def _operands(self, at: int) -> Sequence[int]:
        """The arguments that are needed as values. An address is worked out where it is used."""
        op, _, args, *_ = self.code[at]
        return () if at in self.waiting else args[1:] if op in (Op.LOAD, Op.STORE, Op.KEPT) else args

    def _within(self, roots: Iterable[int], scope: _Scope) -> list[int]:
        found, pending = set(), list(roots)
        while pending:
            if (at := pending.pop()) not in found and at not in scope.values:
                found.add(at)
                pending += () if self.code[at].op in REDUCTIONS else self._operands(at)
        return sorted(found)

    def _hoist(self, roots: Sequence[int], scope: _Scope) -> None:
        def is_ready(at: int) -> bool:
            return at not in scope.values and self.axes[at] <= scope.positions.keys()

        # Reductions go first, because each pass can change what the later ones need.
        while first := [
            a for a in self._within(roots, scope) if self.code[a].op in REDUCTIONS and is_ready(a)
        ]:
            self._hoist(self.code[first[0]].args, scope)
            self._reduce(first[0], scope)
        for at in filter(is_ready, self._within(roots, scope)):
            scope.values[at] = self._value(at, scope)

    def _nest(self, axes: Sequence[int], roots: Sequence[int], scope: _Scope) -> Iterator[_Scope]:
        """Yield the innermost scope, once for each version of the body, with `roots` worked out."""
        self._hoist(roots, scope)
        if not axes:
            yield scope
            return
        if len(axes) == self.kernel.rows:
            for at in (at for at in self._within(roots, scope) if self.code[at].op in SCANS):
                type = in_memory(self.code[at].type).vector(self._lanes(at))
                self.running[at] = self.b.variable(self.b.value(0, type))
        waiting = set(self.waiting)
        for position, mask in self._positions(axes[0]):
            self.waiting = set(waiting)
            yield from self._nest(axes[1:], roots, scope.at(axes[0], position, mask))

    def _positions(self, axis: int) -> Iterator[tuple[Value, Value | None]]:
        b, (first, end) = self.b, self.bounds[axis]
        lanes = self.kernel.lanes if axis == self.kernel.vector_axis else 1
        extent = self.kernel.extents[axis]
        if lanes == 1 and axis == self.kernel.vector_axis and isinstance(end, int) and self._unrolls(end):
            yield from ((b.value(position), None) for position in range(end))
        elif lanes == 1 or (extent is not None and extent % lanes == 0):
            yield from ((position, None) for position in b.range(first, end, lanes))
        elif isinstance(end, int):
            whole = end // lanes * lanes
            if whole:
                yield from ((position, None) for position in b.range(0, whole, lanes))
            yield b.value(whole), b.constants(codegen.i1, [lane < end - whole for lane in range(lanes)])
        else:
            whole_end = end & -lanes
            yield from ((position, None) for position in b.range(first, whole_end, lanes))
            with b.when(whole_end < end):
                yield whole_end, b.first_lanes(end - whole_end, lanes)

    def _unrolls(self, count: int) -> bool:
        return not self.kernel.rows and count * len(self.code) <= _UNROLLED_INSTRUCTIONS

    def _reduce(self, first: int, scope: _Scope) -> None:
        """One pass over the rows, for `first` and any other reduction of the same value."""
        b, [source] = self.b, self.code[first].args
        group = [at for at, i in enumerate(self.code) if i.op in REDUCTIONS and i.args == (source,)]
        is_across = self.kernel.vector_axis in self.row_axes
        lanes = self.kernel.lanes if is_across else self._lanes(source)
        rules = [_reduction(self.code[at]) for at in group]
        type = in_memory(self.code[first].type).vector(lanes)
        totals = [b.variable(b.value(start, type)) for start, _ in rules]
        kept = [at for at in self._within([source], scope) if self.code[at].op is Op.KEPT]
        for inner in self._nest(self.row_axes, [source], scope):
            for total, (_, combine) in zip(totals, rules, strict=True):
                joined = combine(total.value, inner.values[source])
                total.value = (
                    inner.mask.select(joined, total.value) if is_across and inner.mask is not None else joined
                )
        self.waiting.update(kept)
        for at, total, (_, combine) in zip(group, totals, rules, strict=True):
            scope.values[at] = total.value.reduce(combine) if is_across else total.value

    def _lanes(self, at: int) -> int:
        return self.kernel.lanes if self.kernel.vector_axis in self.axes[at] else 1

    def _value(self, at: int, scope: _Scope) -> Value:
        op, args = self.code[at].op, [scope.values[arg] for arg in self._operands(at)]
        if op is Op.COORDINATE:
            base, step = self._address(at, scope)
            return base if self._lanes(at) == 1 else base + self._ramp(step)
        if op is Op.LOAD or at in self.waiting:
            return self._load(at, scope, *args)
        if op is Op.KEPT:
            self._store(at, scope)
            return args[0]
        if op in SCANS:
            if not self.kernel.rows:
                return args[0] if op is Op.RUNNING_SUM else self.b.value(0, args[0].type)
            earlier = self.running[at].value
            self.running[at].value = earlier + args[0]
            return self.running[at].value if op is Op.RUNNING_SUM else earlier
        if op is Op.CHECKED:
            position, size = args
            position = (position < 0).select(position + size, position)
            is_bad = position.cast(codegen.u64) >= size.cast(codegen.u64)
            self.b.fail_if(
                is_bad if scope.mask is None or is_bad.lanes == 1 else is_bad & scope.mask, Fault.INDEX
            )
            return position
        return compute(self.b, self.code, at, args)

    def _address(self, at: int, scope: _Scope) -> tuple[Value, Index]:
        """An index in its first lane, and its step from lane to lane."""
        offset, strides = self.code[at].offset, self.code[at].strides
        base, *steps = (
            self.arguments[n.number] if isinstance(n, Argument) else n for n in (offset, *strides)
        )
        parts = (scope.positions[axis] * steps[axis] for axis in sorted(self.axes[at]))
        return reduce(operator.add, parts, self.b.value(base)), steps[self.kernel.vector_axis]

    def _ramp(self, step: Index) -> Value:
        if isinstance(step, int):
            return self.b.constants(codegen.i64, [lane * step for lane in range(self.kernel.lanes)])
        return self.b.iota(codegen.i64, self.kernel.lanes) * step

    def _place(self, at: int, scope: _Scope, shift: Value | None) -> tuple[Pointer, Index, Value | None]:
        """The first lane's address, the step to the next, and any further offsets that differ by lane."""
        base, step = self._address(self.code[at].args[0], scope)
        pointer = self.pointers[self.code[at].pointer] + base
        return (
            (pointer + shift, step, None)
            if shift is not None and shift.lanes == 1
            else (pointer, step, shift)
        )

    def _load(self, at: int, scope: _Scope, shift: Value | None = None, guard: Value | None = None) -> Value:
        b, lanes = self.b, self._lanes(at)
        pointer, step, offsets = self._place(at, scope, shift)
        mask = scope.mask if lanes > 1 else None
        if guard is not None:
            mask = guard if mask is None else mask & guard
        if lanes == 1 or (offsets is None and isinstance(step, int) and step == 1):
            value = pointer.load(lanes, mask)
        elif offsets is not None or isinstance(step, int) or guard is not None:
            value = pointer.gather(self._ramp(step) if offsets is None else self._ramp(step) + offsets, mask)
        else:  # Most often a size that may be 1 and then broadcasts.
            result = b.variable(b.value(0, pointer.element.vector(lanes)))
            for case in b.switch(step, [1, 0, 2]):
                if case == 2:
                    result.value = pointer.gather(self._ramp(step), mask)
                else:
                    result.value = pointer.load(lanes, mask) if case else pointer.load().splat(lanes)
            value = result.value
        return value.ne(0) if self.code[at].type is boolean else value

    def _store(self, at: int, scope: _Scope) -> None:
        value, shift, guard = (*(scope.values[arg] for arg in self.code[at].args[1:]), None, None)[:3]
        assert value is not None
        pointer, step, _ = self._place(at, scope, shift)
        value = value.cast(pointer.element)
        if self._lanes(at) == 1:  # As any store with a guard is, or with a shift that differs by lane.
            pointer.store(value, guard)
        elif isinstance(step, int) and step == 1:
            pointer.store(value.splat(self.kernel.lanes), scope.mask)
        else:
            pointer.scatter(self._ramp(step), value, scope.mask)


def _reduction(instruction: Instruction) -> tuple[float, Callable[[Value, Value], Value]]:
    """The starting value, and how to take in one more."""
    low, high = (-math.inf, math.inf) if instruction.type.is_float else instruction.type.range
    rules: dict[Op, tuple[float, Callable[[Value, Value], Value]]] = {
        Op.SUM: (0, operator.add),
        Op.PRODUCT: (1, operator.mul),
        Op.GREATEST: (low, Value.maximum),
        Op.LEAST: (high, Value.minimum),
        Op.GREATEST_NUMBER: (low, Value.at_least),
        Op.LEAST_NUMBER: (high, Value.at_most),
    }
    return rules[instruction.op]
