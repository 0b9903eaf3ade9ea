"""Arrays on the heap, which count their references.

An array does not change once its segment has ended, so sharing one is only counting. 0 stands for none.
"""

from irc.backends.cpu.codegen import Builder, Pointer, Value, i1, i8, i16, i32, i64, u64
from irc.backends.cpu.machine import system
from irc.backends.cpu.machine.layout import BORROWED, MOST_AXES, Header
from irc.backends.cpu.machine.routines import Routine, update_atomic, with_overflow
from irc.backends.cpu.runtime.tensors import CPU_DEVICE, TensorWord

_LINE = 64
_MOST_ELEMENTS = 1 << 58


def item_bytes(type: Value) -> Value:
    return (type >> 11) & 31


def bytes_of(array: Pointer) -> Value:
    return array[Header.COUNT] * item_bytes(array[Header.TYPE])


@Routine
def create(b: Builder, type: Value, rank: Value, sizes: Pointer, copies: Value) -> Pointer:
    """An array with room for `copies` times its elements, or a `BORROWED` one that has no data yet."""
    count, is_wrong = b.variable(b.value(1)), b.variable(b.value(0, i1))
    for axis in b.range(rank):
        count.value, overflows = with_overflow("smul", count.value, sizes[axis])
        is_wrong.value |= overflows | (sizes[axis] < 0)
    with b.when(is_wrong.value | (count.value >= _MOST_ELEMENTS)):
        b.leave(0)
    capacity = copies.eq(BORROWED).select(BORROWED, count.value * item_bytes(type) * copies)
    head = 8 * (rank + Header.SIZES)
    start = system.allocate(b, head + _LINE + capacity)
    with b.when(start.eq(0)):
        b.leave(0)
    array = start.as_pointer(i64)
    array[TensorWord.DATA], array[TensorWord.DEVICE] = (start + head + (_LINE - 1)) & -_LINE, CPU_DEVICE
    array[TensorWord.RANK_AND_TYPE] = rank | type << 32
    array[TensorWord.SHAPE] = (array + Header.SIZES).as_integer()
    array[TensorWord.STRIDES], array[TensorWord.BYTE_OFFSET], array[Header.REFERENCES] = 0, 0, 1
    array[Header.RANK], array[Header.TYPE] = rank, type
    array[Header.COUNT], array[Header.CAPACITY] = count.value, capacity
    array[Header.OWNER], array[Header.AXIS], array[Header.SPARE] = 0, 0, 0
    for axis in b.range(rank):
        (array + Header.SIZES)[axis] = sizes[axis]
    return array


@Routine
def borrow(b: Builder, tensor: Pointer) -> Pointer:
    """A caller's DLTensor as an array, or 0 unless it is dense and in this processor's memory."""
    rank, type = (
        tensor[TensorWord.RANK_AND_TYPE] & 0xFFFFFFFF,
        tensor[TensorWord.RANK_AND_TYPE].cast(u64) >> 32,
    )
    sizes, strides = tensor[TensorWord.SHAPE], tensor[TensorWord.STRIDES]
    is_here = (tensor[TensorWord.DEVICE] & 0xFFFFFFFF).eq(CPU_DEVICE)
    with b.when(~is_here | (rank > MOST_AXES) | (sizes.eq(0) & (rank > 0))):
        b.leave(0)
    made = create(b, type.cast(i64), rank, sizes, BORROWED)
    with b.when(made.eq(0)):
        b.leave(0)
    array = made.as_pointer(i64)
    is_dense, step = b.variable(tensor[TensorWord.DATA].ne(0)), b.variable(b.value(1))
    for inward in b.range(strides.eq(0).select(0, rank)):
        size = (array + Header.SIZES)[rank - 1 - inward]
        is_dense.value &= size.eq(1) | strides.as_pointer(i64)[rank - 1 - inward].eq(step.value)
        step.value *= size
    with b.when(~is_dense.value & (array[Header.COUNT] > 0)):
        system.free(b, array)
        b.leave(0)
    array[TensorWord.DATA] = tensor[TensorWord.DATA] + tensor[TensorWord.BYTE_OFFSET]
    return array


@Routine
def duplicate(b: Builder, array: Pointer, copies: Value) -> Value:
    """An array's own copy, with room for `copies` times its elements. It reads only the DLTensor."""
    rank_and_type = array[TensorWord.RANK_AND_TYPE]
    made = create(b, rank_and_type >> 32, rank_and_type & 0xFFFFFFFF, array[TensorWord.SHAPE], copies)
    with b.when(made.ne(0)):
        twin = made.as_pointer(i64)
        system.copy(b, twin[TensorWord.DATA], array[TensorWord.DATA], bytes_of(twin))
    return made


def retain(array: Value) -> Value:
    with array.b.when(array.ne(0)):
        update_atomic("add", array.as_pointer(i64) + Header.REFERENCES, 1)
    return array


@Routine
def release(b: Builder, array: Value) -> None:
    with b.when(_was_last(array)):
        owner = array.as_pointer(i64)[Header.OWNER]
        system.free(b, array)
        with b.when(_was_last(owner)):
            system.free(b, owner)


def _was_last(array: Value) -> Value:
    """Drop a reference, and say whether the array is now to be freed."""
    is_last = array.b.variable(array.b.value(0, i1))
    with array.b.when(array.ne(0)):
        is_last.value = update_atomic("sub", array.as_pointer(i64) + Header.REFERENCES, 1).eq(1)
    return is_last.value


@Routine
def element(b: Builder, array: Pointer, index: Value) -> Value:
    """An integer or a boolean."""
    found, is_unsigned = b.variable(b.value(0)), (array[Header.TYPE] & 0xFF).ne(0)
    types = {type.bits // 8: type for type in (i8, i16, i32, i64)}
    for size in b.switch(item_bytes(array[Header.TYPE]), list(types)):
        signed = array[TensorWord.DATA].as_pointer(types[size])[index].cast(i64)
        found.value = is_unsigned.select(signed & (1 << min(8 * size, 63)) - 1, signed)
    return found.value
