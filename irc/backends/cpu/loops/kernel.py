"""A nest of loops as a kernel: how it splits into tasks, and its native code."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

from irc.backends.cpu import native
from irc.backends.cpu.loops.arithmetic import Fault, compute, in_memory
from irc.backends.cpu.loops.code import Instruction
from irc.backends.cpu.native import Builder, Index, Plan, Pointer, Value
from irc.backends.cpu.terms import COSTLY, REDUCTIONS
from irc.core.element_type import ElementType, boolean

TASK_WORK = 24_000
"""The least work for a task of its own, in instructions times elements of a vectorised loop."""
TASKS_PER_THREAD = 4
_UNSPLIT_ELEMENTS = 2048
_UNROLLED_INSTRUCTIONS = 48


@dataclass(frozen=True)
class Argument:
    """The run-time integer of this number, after the extents."""

    number: int
    is_flag: bool = False
    """Whether it is 0 or 1, as the stride of an axis that may broadcast is."""

    def __repr__(self) -> str:
        return f"n{self.number}"


@dataclass(frozen=True)
class LoopKernel:
    """Runs the stores in `code` at each position of `extents`, where None is a run-time size.

    Reductions run over the last `rows` axes. An index holds integers or Arguments, and a load or a store
    holds the number of its pointer.
    """

    code: tuple[Instruction, ...]
    extents: tuple[int | None, ...]
    rows: int
    vector_axis: int
    lanes: int
    pointers: tuple[ElementType, ...]
    arguments: int
    is_serial: bool = False

    @cached_property
    def split_axes(self) -> list[int]:
        """The axes that tasks share out. Short, static inner ones keep their constant bounds."""
        kept = len(self.extents) - self.rows
        sizes = [extent or math.inf for extent in self.extents]
        return [a for a in range(kept) if math.prod(sizes[a:]) > _UNSPLIT_ELEMENTS and not self.is_serial]

    @cached_property
    def cost(self) -> int:
        weights = (8 if i.op in COSTLY else i.op not in ("index", "number") for i in self.code)
        return sum(weights) * (4 if self.lanes == 1 else 1)

    def plan(self, threads: int, *sizes: int) -> Plan:
        """`sizes` are all the extents, then the Arguments."""
        extents = sizes[: len(self.extents)]
        wanted = min(math.prod(extents) * self.cost // TASK_WORK, TASKS_PER_THREAD * threads)
        wanted = wanted // threads * threads if wanted > 1 < threads <= wanted else 1
        tasks = int(0 not in extents[: len(extents) - self.rows])
        shares: list[int] = []
        for axis in self.split_axes:
            unit = self.lanes if axis == self.vector_axis else 1
            chunk = max(-(-extents[axis] // (wanted * unit)), 1) * unit
            count = max(-(-extents[axis] // chunk), 1)
            shares += chunk, count
            tasks, wanted = tasks * count, -(-wanted // count)
        return Plan([*sizes, *shares], tasks)

    def emit(self, b: Builder) -> None:
        _Emitter(self, b).run()


@dataclass
class _Scope:
    """What is known inside some of the loops."""

    positions: dict[int, Value] = field(default_factory=dict)
    values: dict[int, Value] = field(default_factory=dict)
    mask: Value | None = None
    """The lanes that lie within the vector axis; None for all."""

    def at(self, axis: int, position: Value, mask: Value | None = None) -> _Scope:
        mask = self.mask if mask is None else mask
        return replace(self, positions=self.positions | {axis: position}, values=dict(self.values), mask=mask)


class _Emitter:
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
        for op, _, args, detail in self.code:
            own = [axis for axis, stride in enumerate(detail[1]) if stride != 0] if op == "index" else []
            varying = frozenset(own).union(*(self.axes[arg] for arg in args))
            self.axes.append(varying.difference(self.row_axes) if op in REDUCTIONS else varying)
        self.waiting: set[int] = set()
        """The "kept" instructions whose values an earlier pass has left in memory."""

    def run(self) -> None:
        stores = [at for at, instruction in enumerate(self.code) if instruction.op == "store"]
        fills_rows = any(not self.axes[at].isdisjoint(self.row_axes) for at in stores)
        axes = [*self.kept_axes, *(self.row_axes if fills_rows else ())]
        for scope in self._nest(axes, [arg for at in stores for arg in self._operands(at)], _Scope()):
            for at in stores:
                self._store(at, scope)

    def _operands(self, at: int) -> Sequence[int]:
        """The arguments that are needed as values. An address is worked out where it is used."""
        op, _, args, _ = self.code[at]
        return () if at in self.waiting else args[1:] if op in ("load", "store", "kept") else args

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
            yield b.value(whole), b.constants(native.i1, [lane < end - whole for lane in range(lanes)])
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
        kept = [at for at in self._within([source], scope) if self.code[at].op == "kept"]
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
        if op == "index":
            base, step = self._address(at, scope)
            return base if self._lanes(at) == 1 else base + self._ramp(step)
        if op == "load" or at in self.waiting:
            return self._load(at, scope, *args)
        if op == "kept":
            self._store(at, scope)
            return args[0]
        if op == "checked":
            position, size = args
            position = (position < 0).select(position + size, position)
            is_bad = position.cast(native.u64) >= size.cast(native.u64)
            self.b.fail_if(
                is_bad if scope.mask is None or is_bad.lanes == 1 else is_bad & scope.mask, Fault.INDEX
            )
            return position
        return compute(self.b, self.code, at, args)

    def _address(self, at: int, scope: _Scope) -> tuple[Value, Index]:
        """An index in its first lane, and its step from lane to lane."""
        offset, strides = self.code[at].detail
        base, *steps = (
            self.arguments[n.number] if isinstance(n, Argument) else n for n in (offset, *strides)
        )
        parts = (scope.positions[axis] * steps[axis] for axis in sorted(self.axes[at]))
        return reduce(operator.add, parts, self.b.value(base)), steps[self.kernel.vector_axis]

    def _ramp(self, step: Index) -> Value:
        if isinstance(step, int):
            return self.b.constants(native.i64, [lane * step for lane in range(self.kernel.lanes)])
        return self.b.iota(native.i64, self.kernel.lanes) * step

    def _place(self, at: int, scope: _Scope, shift: Value | None) -> tuple[Pointer, Index, Value | None]:
        """The first lane's address, the step to the next, and any further offsets that differ by lane."""
        base, step = self._address(self.code[at].args[0], scope)
        pointer = self.pointers[self.code[at].detail] + base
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
        value, *shift = (scope.values[arg] for arg in self.code[at].args[1:])
        pointer, step, _ = self._place(at, scope, shift[0] if shift else None)
        value = value.cast(pointer.element)
        if self._lanes(at) == 1:
            pointer.store(value)
        elif isinstance(step, int) and step == 1:
            pointer.store(value.splat(self.kernel.lanes), scope.mask)
        else:
            pointer.scatter(self._ramp(step), value, scope.mask)


def _reduction(instruction: Instruction) -> tuple[float, Callable[[Value, Value], Value]]:
    """The starting value, and how to take in one more. The detail "loose" lets an extremum skip NaN."""
    op, type, _, detail = instruction
    low, high = (-math.inf, math.inf) if type.is_float else type.range
    if op == "greatest":
        return low, Value.at_least if detail == "loose" else Value.maximum
    if op == "least":
        return high, Value.at_most if detail == "loose" else Value.minimum
    return (0, operator.add) if op == "sum" else (1, operator.mul)
