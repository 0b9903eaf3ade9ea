"""Variables, and the arrays with spare room along one axis that let them grow in place.

A state is a lock, and then an array or 0 for each variable. An array with spare room is a view of the front
of a larger one, its owner. Growing or trimming makes another view, so whoever holds the old one sees no
change. Only a view that has its owner to itself may be grown in place.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from irc.backends.cpu.codegen import Builder, Index, Pointer, Value, i64
from irc.backends.cpu.machine import arrays, system
from irc.backends.cpu.machine.layout import BORROWED, MOST_AXES, Header
from irc.backends.cpu.machine.routines import Routine, store_atomic, swap_if, try_lock
from irc.backends.cpu.runtime.tensors import TensorWord

DENSE = -1
"""In place of the axis along which an array may have spare room."""
_LEAST_SPARE = 16


@contextmanager
def locked(state: Pointer, process: Value) -> Iterator[Pointer]:
    """Gives the variables."""
    with state.b.repeat(lambda: ~try_lock(state, process)):
        system.yield_core(state.b)
    yield state + 1
    store_atomic(state, 0)


@Routine
def share(b: Builder, state: Pointer, variable: Value) -> Value:
    """A new reference to what a variable holds. Only its sizes are plain to read."""
    with locked(state, system.process_id(b)) as variables:
        array = arrays.retain(variables[variable])
    return array


@Routine
def fetch(b: Builder, state: Pointer, variable: Value) -> Value:
    """`share`, as a dense array."""
    return arranged(b, share(b, state, variable), DENSE)


@Routine
def assign(b: Builder, state: Pointer, variable: Value, array: Value) -> None:
    """The variable takes over the caller's reference."""
    with locked(state, system.process_id(b)) as variables:
        old, variables[variable] = variables[variable], array
    arrays.release(b, old)


@Routine
def trimmed(b: Builder, array: Pointer, axis: Value, length: Value) -> Value:
    """The front of an array along an axis, or 0. Takes over the caller's reference."""
    spaced = arranged(b, array, axis)
    with b.when(spaced.eq(0)):
        b.leave(0)
    owner = spaced.as_pointer(i64)[Header.OWNER]
    view = _view(b, arrays.retain(owner.eq(0).select(spaced, owner)), axis, length)
    arrays.release(b, spaced)
    return view


@Routine
def arranged(b: Builder, given: Value, axis: Value) -> Value:
    """The array, or else a copy, without spare room along any other axis. Takes over the reference."""
    with b.when(given.eq(0)):
        b.leave(0)
    array = given.as_pointer(i64)
    with b.when(array[Header.SPARE].eq(0) | array[Header.AXIS].eq(axis)):
        b.leave(given)
    own_axis = array[Header.AXIS]
    dense = _copied(b, array, own_axis, (array + Header.SIZES)[own_axis], 0)
    arrays.release(b, array)
    return dense


@Routine
def extended(b: Builder, array: Pointer, axis: Value, length: Value, rows: Value, may_stay: Value) -> Value:
    """A view of `length` along `axis` that starts with the array's elements, or with those `rows` of them.

    The caller may write the rest and, unless it `may_stay` in place, the start too. 0 if memory is short.
    """
    owner, room = array[Header.OWNER], (array + Header.SIZES)[axis] + array[Header.SPARE]
    with b.when(may_stay.ne(0) & owner.ne(0) & array[Header.AXIS].eq(axis) & (length <= room)):  # noqa: SIM117
        with b.when(swap_if(owner.as_pointer(i64) + Header.REFERENCES, 1, 2)):
            b.leave(_view(b, owner, axis, length))
    source = arranged(b, arrays.retain(array.as_integer()), axis)
    with b.when(source.eq(0)):
        b.leave(0)
    roomy = _copied(b, source, axis, length + length // 2 + _LEAST_SPARE, rows)
    arrays.release(b, source)
    with b.when(roomy.eq(0)):
        b.leave(0)
    return _view(b, roomy, axis, length)


def clear_after(view: Pointer, starts: Pointer, added: Value) -> None:
    """Zero what lies more than `added` past each row's start."""
    b, axis = view.b, view[Header.AXIS]
    length, item = (view + Header.SIZES)[axis], _item_bytes(b, view, axis)
    runs, stride = _runs_in_row(b, view, axis), (length + view[Header.SPARE]) * item
    for row in b.range(view[Header.COUNT].eq(0).select(0, view[Header.SIZES])):
        end = arrays.element(b, starts, row) + added
        for run in b.range(row * runs, (row + 1) * runs):
            system.clear(b, view[TensorWord.DATA] + run * stride + end * item, (length - end) * item)


@Routine
def _view(b: Builder, owner: Pointer, axis: Value, length: Value) -> Value:
    """Takes over a reference to the owner."""
    made = arrays.create(b, owner[Header.TYPE], owner[Header.RANK], _resized(owner, axis, length), BORROWED)
    with b.when(made.eq(0)):
        arrays.release(b, owner)
        b.leave(0)
    view = made.as_pointer(i64)
    view[TensorWord.DATA], view[Header.OWNER] = owner[TensorWord.DATA], owner.as_integer()
    view[Header.AXIS], view[Header.SPARE] = axis, (owner + Header.SIZES)[axis] - length
    return made


@Routine
def _copied(b: Builder, array: Pointer, axis: Value, room: Value, rows: Value) -> Value:
    """A dense array of the size `room` along `axis`, whose front is filled. Or 0."""
    sizes = _resized(array, axis, room)
    with b.when(rows.ne(0)):
        sizes[0] = rows.as_pointer(i64)[Header.COUNT]
    made = arrays.create(b, array[Header.TYPE], array[Header.RANK], sizes, 1)
    with b.when(made.eq(0) | array[Header.COUNT].eq(0)):
        b.leave(made)
    length, item, runs = (
        (array + Header.SIZES)[axis],
        _item_bytes(b, array, axis),
        _runs_in_row(b, array, axis),
    )
    source_stride = (length + array[Header.SPARE]) * item
    for row in b.range(axis.eq(0).select(1, sizes[0])):
        source_row = b.variable(row)
        with b.when(rows.ne(0)):
            source_row.value = (arrays.element(b, rows, row) + array[Header.SIZES]) % array[Header.SIZES]
        for run in b.range(runs):
            target = made.as_pointer(i64)[TensorWord.DATA] + (row * runs + run) * room * item
            source = array[TensorWord.DATA] + (source_row.value * runs + run) * source_stride
            system.copy(b, target, source, length * item)
    return made


def _resized(array: Pointer, axis: Value, size: Value) -> Pointer:
    sizes = array.b.stack(i64, MOST_AXES)
    for at in array.b.range(array[Header.RANK]):
        sizes[at] = at.eq(axis).select(size, (array + Header.SIZES)[at])
    return sizes


@Routine
def _product(b: Builder, array: Pointer, first: Value, end: Value) -> Value:
    total = b.variable(b.value(1))
    for axis in b.range(first, end):
        total.value *= (array + Header.SIZES)[axis]
    return total.value


def _item_bytes(b: Builder, array: Pointer, axis: Value) -> Value:
    """Those of one step along the axis."""
    return _product(b, array, axis + 1, array[Header.RANK]) * arrays.item_bytes(array[Header.TYPE])


def _runs_in_row(b: Builder, array: Pointer, axis: Index) -> Value:
    """How many stretches along the axis there are for one position of the first axis."""
    return _product(b, array, 1, axis)
