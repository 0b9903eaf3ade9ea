"""Lowers variables. One that only grows keeps spare room along that axis, and is appended to in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from irc import ops
from irc.backends.cpu.lowering.lowerer import Lowerer, lowers, storing, working_type
from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.sizes import Shape, abbreviated, measure
from irc.backends.cpu.program.steps import Extend, LoopNest, ReadState, WriteState
from irc.backends.cpu.program.tensor import Tensor, replaced
from irc.backends.cpu.program.terms import Number, size_term
from irc.core.element_type import i64, u64
from irc.core.node import Node
from irc.core.output import Output
from irc.core.symint import INT64_MAX

if TYPE_CHECKING:
    from irc.backends.cpu.lowering.driver import Driver

_CACHE_AXIS = 2
_PASSES_ON = (ops.Identity, ops.ExpectSizes)


class _Append(NamedTuple):
    """What a Concat or an UpdateCache does whose result is stored, and whose first input was."""

    read: Output
    axis: int
    rows: Output | None
    """The indices of a Gather along the first axis that lies in between, as in a beam search."""


def _origin(value: Output) -> Output:
    while type(value.node) in _PASSES_ON:
        value = value.node.inputs[0]
    return value


def _widened(value: Output) -> Iterator[Output]:
    """The value and, for a half-precision one, its conversions to the f32 in which it is held anyway."""
    yield value
    for reader in _readers(value):
        if type(reader) is ops.Convert and _is_widening(value, reader.output()):
            yield reader.output()


def _is_widening(narrow: Output, wide: Output) -> bool:
    return narrow.element_type is not wide.element_type is working_type(narrow.element_type)


def _readers(value: Output, through: tuple[type[Node], ...] = _PASSES_ON) -> Iterator[Node]:
    """The nodes that have the value as their first input, directly or by way of certain ops."""
    pending = [value]
    while pending:
        for use in pending.pop().uses:
            if use.index == 0 and type(use.node) in through:
                pending.append(use.node.output())
            elif use.index == 0:
                yield use.node


def _as_append(node: Node) -> _Append | None:
    if type(node) not in (ops.Concat, ops.UpdateCache) or not all(map(_is_spaceable, node.inputs)):
        return None
    if isinstance(node, ops.UpdateCache) and node.starts.element_type is u64:
        return None
    axis = node.axis % len(node.output().partial_shape) if isinstance(node, ops.Concat) else _CACHE_AXIS
    old, rows = _origin(node.inputs[0]), None
    if type(picker := old.node) is ops.Gather and axis > 0 and picker.indices.rank == 1:
        if picker.known_axis(picker.axis, old.rank) != 0 or picker.indices.element_type is u64:
            return None
        old, rows = _origin(picker.data), picker.indices
    if type(old.node) is ops.Convert and _is_widening(old, old.node.data):
        old = _origin(old.node.data)  # What an f32 variable holds was rounded before it was stored.
    is_stored = any(_is_stored_like(value, old) for value in _widened(node.output()))
    was_stored = type(old.node) is ops.ReadValue and _is_spaceable(old)
    return _Append(old, axis, rows) if was_stored and is_stored else None


def _is_stored_like(value: Output, read: Output) -> bool:
    return value.element_type is read.element_type and any(type(n) is ops.Assign for n in _readers(value))


def _is_spaceable(value: Output) -> bool:
    type = value.element_type
    has_type = (type.is_integral and type.bitwidth >= 8) or (type.is_float and type.bitwidth >= 16)
    return has_type and value.rank is not None and value.partial_shape.size != 0


def _is_plain(value: Output) -> bool:
    """Python's objects stay in Python's part of the state."""
    return not value.element_type.dtype.hasobject


def _spaced(array: Buffer, axis: int) -> Tensor:
    """The elements of an array with spare room along `axis`, which is the measure after its sizes."""
    assert array.number is not None
    room = abbreviated(array.shape[axis] + measure(array.number, len(array.shape), 0, INT64_MAX))
    return Tensor.dense(array, replaced(array.shape, axis, room)).sliced(axis, 0, array.shape[axis])


def _zeros(driver: Driver, node: ops.ReadValue) -> Shape | None:
    """The shape of the initial value if that is all zeros, which then are made only when they are needed."""
    if (initial := node.initial) is None:
        return tuple(int(size.min) for size in node.output().partial_shape)
    if initial not in driver.tensors or not isinstance(term := driver.tensors[initial].term, Number):
        return None
    return driver.tensors[initial].shape if term.value == 0 and math.copysign(1, term.value) > 0 else None


def _read(driver: Driver, node: ops.ReadValue) -> bool:
    if not _is_plain(value := node.output()):
        return False
    zeros = _zeros(driver, node) if _is_spaceable(value) else None
    inputs = []
    if zeros is None:
        inputs = [driver.array(ops.Constant(node.zeros()).output() if node.initial is None else node.initial)]
    appends = filter(None, map(_as_append, _readers(value, (*_PASSES_ON, ops.Gather, ops.Convert))))
    axis = next((append.axis for append in appends), None)
    [array] = driver.arriving([value], [f"the variable {node.variable_id}"])
    driver.add(ReadState(inputs, [array], node.variable_id, zeros, axis))
    if axis is not None:
        driver.tensors[value] = _spaced(driver.arrays.pop(value), axis)
    return True


def _append(driver: Driver, node: Node) -> bool:
    if (append := _as_append(node)) is None:
        return False
    value, old, axis = node.output(), driver.tensors[append.read], append.axis
    starts = node.starts if isinstance(node, ops.UpdateCache) else None
    parts = [driver.tensor(part) for part in (node.inputs[1:] if starts is None else node.inputs[1:2])]
    added = sum(part.shape[axis] for part in parts)
    length = (
        driver.integers(node.length, 1)[0] if isinstance(node, ops.UpdateCache) else old.shape[axis] + added
    )
    rows, places = (None if given is None else driver.array(given) for given in (append.rows, starts))
    [array] = driver.arriving([value], [f"the result of {node!r}"])
    array.type = old.type
    driver.add(
        Extend([old.buffer, *filter(None, (rows, places))], [array], axis, added, length, rows, places)
    )
    driver.tensors[value] = whole = _spaced(driver.arrays.pop(value), axis)
    start = old.shape[axis] if starts is None else 0
    for part in parts:
        target, shift = whole.sliced(axis, start, part.shape[axis]), None
        if starts is not None:
            row_starts = driver.conformed(driver.tensor(starts), target.shape[:1])
            shift = row_starts.arranged(target.shape, [0, None, None, None]).term.to(i64)
            shift *= size_term(whole.strides[axis], target.rank)
        term = driver.conformed(part, target.shape).term.to(target.type)
        driver.add(LoopNest(target.shape, range(target.rank), (), [storing(target, term, shift)]))
        start = start + part.shape[axis]
    return True


def _write(driver: Driver, node: ops.Assign) -> bool:
    if not _is_plain(node.value):
        return False
    stored = _origin(node.value)
    if type(stored.node) is ops.Convert and _is_widening(stored.node.data, stored):
        stored = _origin(stored.node.data)
    append = _as_append(stored.node) if not driver.is_known(stored) else None
    if append is not None and append.read.element_type is node.value.element_type:
        driver.tensors[node.output()] = driver.tensors[stored]
        driver.add(WriteState([driver.tensors[stored].buffer], [], node.variable_id, is_extended=True))
    else:
        driver.add(WriteState([array := driver.array(node.value)], [], node.variable_id))
        driver.bind(node.output(), array)
    return True


def _start_empty(driver: Driver, node: ops.Broadcast) -> bool:
    """No kernel takes a tensor without elements, which is what a growing variable starts from."""
    value = node.output()
    if not all(type(user) is ops.ReadValue and _is_spaceable(user.output()) for user in node.users):
        return False
    if not node.users or value.rank is None or value.partial_shape.size != 0 or not driver.is_settled(node):
        return False
    driver.tensors[value] = Tensor(driver.shape(value), Number(0, working_type(value.element_type)))
    return True


@lowers(ops.ExpectSizes, lazy=True)
def expect_sizes(lower: Lowerer, node: ops.ExpectSizes) -> Tensor:
    tensor = lower.tensor(node.data)
    for axis, size in zip(node.axes, lower.integers(node.sizes, len(node.axes)), strict=True):
        lower.same(tensor.shape[axis], size, f"the size of axis {axis} and the one expected")
    return tensor


STATE_RULES: dict[type[Node], Callable[[Driver, Any], bool]] = {
    ops.ReadValue: _read,
    ops.Assign: _write,
    ops.Concat: _append,
    ops.UpdateCache: _append,
    ops.Broadcast: _start_empty,
}
