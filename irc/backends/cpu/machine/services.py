"""The commands that do more than arithmetic. Each gets the context and its operands, and gives a word."""

from collections.abc import Callable

from irc.backends.cpu.codegen import Builder, Index, Pointer, Value, i1, i64
from irc.backends.cpu.machine import arrays, state, system
from irc.backends.cpu.machine.layout import BORROWED, Context, Header, Region, Table
from irc.backends.cpu.machine.messages import fail, stop
from irc.backends.cpu.machine.pool import MAX_TASKS, Shared, run_tasks
from irc.backends.cpu.machine.routines import Routine, with_overflow
from irc.backends.cpu.runtime.tensors import Status, TensorWord

NO_MEMORY = "the run needs more memory than there is"
_LINE = 64
_PATIENCE = 50_000_000
"""The nanoseconds after which a Loop lets its caller see to signals."""

Service = Callable[[Pointer, Pointer, Value], Index | None]
"""Takes the context, the operands and their count."""
SERVICES: list[Service] = []


def _service(emit: Service) -> int:
    SERVICES.append(emit)
    return len(SERVICES) - 1


def _or_fail(context: Pointer, allocated: Value) -> Value:
    with context.b.when(allocated.eq(0)):
        fail(context, NO_MEMORY)
    return allocated


def _message(context: Pointer, offset: Value) -> Value:
    return context[Context.TABLE] + context[Context.TABLE].as_pointer(i64)[Table.MESSAGES] + offset


@_service
def STOP(context: Pointer, operands: Pointer, count: Value) -> None:
    """(status, message, *values)."""
    stop(context.b, context, operands[0], _message(context, operands[1]), operands + 2)


@_service
def HAND_OVER(context: Pointer, operands: Pointer, count: Value) -> None:
    """(status, *arrays): return to the caller, who gets a reference to each array."""
    context[Context.STATUS] = operands[0]
    for at in context.b.range(1, count):
        arrays.retain(operands[at])


@_service
def BREATHE(context: Pointer, operands: Pointer, count: Value) -> None:
    with context.b.when(system.nanoseconds(context.b) - context[Context.RESUMED] > _PATIENCE):
        context[Context.STATUS] = Status.PAUSED


@_service
def BORROW(context: Pointer, operands: Pointer, count: Value) -> Value:
    """(tensors, number)."""
    return arrays.borrow(context.b, operands[0] + operands[1] * (8 * TensorWord.SIZE))


@_service
def CREATE(context: Pointer, operands: Pointer, count: Value) -> Value:
    """(data or 0, type, *sizes): an array over constant data, or else a new one."""
    b, data = context.b, operands[0]
    made = arrays.create(b, operands[1], count - 2, operands + 2, data.eq(0).select(1, BORROWED))
    with b.when(_or_fail(context, made).ne(0) & data.ne(0)):
        made.as_pointer(i64)[TensorWord.DATA] = data
    return made


@_service
def RETAIN(context: Pointer, operands: Pointer, count: Value) -> Value:
    return arrays.retain(operands[0])


@_service
def RELEASE(context: Pointer, operands: Pointer, count: Value) -> None:
    arrays.release(context.b, operands[0])


@_service
def OWN(context: Pointer, operands: Pointer, count: Value) -> Value:
    """(array, most references): replace the array by a copy if it is borrowed or more widely shared."""
    b, array = context.b, operands[0].as_pointer(i64)
    result = b.variable(operands[0])
    with b.when(array[Header.CAPACITY].eq(BORROWED) | (array[Header.REFERENCES] > operands[1])):
        result.value = _or_fail(context, arrays.duplicate(b, array, 1))
        arrays.release(b, array)
    return result.value


@_service
def READ(context: Pointer, operands: Pointer, count: Value) -> Value:
    """(array, index): an integer or a boolean."""
    return arrays.element(context.b, operands[0], operands[1])


@_service
def APPEND(context: Pointer, operands: Pointer, count: Value) -> Value:
    """(stack or 0, item, message): the stack with one more entry along its first axis."""
    return _append(context.b, context, operands[0], operands[1], _message(context, operands[2]))


@Routine
def _append(b: Builder, context: Pointer, given: Value, item: Pointer, message: Value) -> Value:
    rank, size, held = item[Header.RANK], arrays.bytes_of(item), b.variable(given)
    with b.when(given.eq(0)):
        sizes = b.stack(i64, 65)
        sizes[0] = 0
        system.copy(b, sizes + 1, item + Header.SIZES, 8 * rank)
        held.value = _or_fail(context, arrays.create(b, item[Header.TYPE], rank + 1, sizes, 1))
        with b.when(held.value.eq(0)):
            b.leave(0)
    stack = held.value.as_pointer(i64)
    fits = b.variable(stack[Header.RANK].eq(rank + 1) & stack[Header.TYPE].eq(item[Header.TYPE]))
    for axis in b.range(fits.value.select(rank, 0)):
        fits.value &= (stack + Header.SIZES)[axis + 1].eq((item + Header.SIZES)[axis])
    with b.when(~fits.value):
        stop(b, context, Status.FAILED, message, 0)
        b.leave(held.value)
    used = arrays.bytes_of(stack)
    stack[Header.SIZES] += 1
    stack[Header.COUNT] += item[Header.COUNT]
    with b.when(used + size > stack[Header.CAPACITY]):
        held.value = _or_fail(context, arrays.create(b, item[Header.TYPE], rank + 1, stack + Header.SIZES, 2))
        with b.when(held.value.eq(0)):
            b.leave(stack.as_integer())
        system.copy(b, held.value.as_pointer(i64)[TensorWord.DATA], stack[TensorWord.DATA], used)
        arrays.release(b, stack)
    system.copy(b, held.value.as_pointer(i64)[TensorWord.DATA] + used, item[TensorWord.DATA], size)
    return held.value


@_service
def CLEAR(context: Pointer, operands: Pointer, count: Value) -> None:
    """(array)."""
    array = operands[0].as_pointer(i64)
    system.clear(context.b, array[TensorWord.DATA], arrays.bytes_of(array))


@_service
def FETCH(context: Pointer, operands: Pointer, count: Value) -> Value:
    """(variable, what this call has assigned to it or 0, the axis that may have spare room)."""
    b = context.b
    with state.locked(context[Context.STATE].as_pointer(i64), context[Context.PROCESS]) as variables:
        held = arrays.retain(operands[1].eq(0).select(variables[operands[0]], operands[1]))
    with b.when(held.ne(0)):
        b.leave(_or_fail(context, state.arranged(b, held, operands[2])))
    return held


@_service
def COMMIT(context: Pointer, operands: Pointer, count: Value) -> None:
    """(an array or 0 for each variable): store them all at once."""
    b = context.b
    with state.locked(context[Context.STATE].as_pointer(i64), context[Context.PROCESS]) as variables:
        for at in b.range(count):
            with b.when(operands[at].ne(0)):
                variables[at], operands[at] = arrays.retain(operands[at]), variables[at]
    for at in b.range(count):
        arrays.release(b, operands[at])


@_service
def EXTEND(context: Pointer, operands: Pointer, count: Value) -> Value:
    """(array, axis, added, length, rows or 0, starts or 0, a message for each of these): see `Extend`."""
    b, array = context.b, operands[0].as_pointer(i64)
    axis, added, length, rows, starts, message = (operands[at] for at in range(1, 7))
    old, batch, is_plain = (
        (array + Header.SIZES)[axis],
        b.variable(array[Header.SIZES]),
        b.variable(b.value(1, i1)),
    )
    length = length.at_least(old)

    def refuse_unless(holds: Value, offset: Value, *values: Value) -> None:
        with b.when(~holds):
            for at, value in enumerate(values):
                operands[at] = value
            stop(b, context, Status.FAILED, _message(context, offset), operands)
            b.leave(0)

    with b.when(rows.ne(0)):
        held, batch.value = batch.value, rows.as_pointer(i64)[Header.COUNT]
        is_plain.value = batch.value.eq(held)
        for row in b.range(batch.value):
            source = arrays.element(b, rows, row)
            refuse_unless((source >= -held) & (source < held), message, row, source)
            is_plain.value &= source.eq(row)
    with b.when(starts.ne(0)):
        given = starts.as_pointer(i64)[Header.COUNT]
        for row in b.range(given.at_least(batch.value)):
            start = b.variable(b.value(-1))
            with b.when(row < given.at_most(batch.value)):
                start.value = arrays.element(b, starts, row)
            fits = (start.value >= 0) & (start.value <= old.at_most(length - added))
            refuse_unless(fits, operands[7], row, start.value)
            is_plain.value &= start.value.eq(old)
    view = _or_fail(context, state.extended(b, array, axis, length, rows, is_plain.value.cast(i64)))
    with b.when(view.ne(0) & starts.ne(0) & ~(is_plain.value & length.eq(old + added))):
        state.clear_after(view.as_pointer(i64), starts.as_pointer(i64), added.at_least(0))
    return view


@_service
def ENTROPY(context: Pointer, operands: Pointer, count: Value) -> Value:
    system.fill_with_entropy(context.b, operands)
    return operands[0]


@_service
def RESERVE(context: Pointer, operands: Pointer, count: Value) -> Value:
    """(bytes of the arena, bytes of each thread's scratch): the arena's address."""
    b, threads = context.b, context[Context.POOL].as_pointer(i64)[Shared.THREADS]
    context[Context.SCRATCH_STRIDE] = stride = (operands[1] + (_LINE - 1)) & -_LINE
    scratch, overflows = with_overflow("smul", stride, threads)
    for region, size in ((Context.ARENA, operands[0]), (Context.SCRATCH, overflows.select(1 << 62, scratch))):
        with b.when(size > context[region + Region.BYTES]):
            _or_fail(context, _grow(b, context + region, size))
    return context[Context.ARENA + Region.START]


@Routine
def _grow(b: Builder, region: Pointer, needed: Value) -> Value:
    """With room to spare: sizes that creep up, as a decoder's do, should not move it at every call."""
    system.free(b, region[Region.ALLOCATION])
    size = needed.at_most(1 << 62) // 4 * 5 + _LINE
    alignment = (size >= system.HUGE_PAGE // 2).select(system.HUGE_PAGE, _LINE)
    region[Region.ALLOCATION] = allocation = system.allocate(b, size + 2 * alignment)
    region[Region.START] = (allocation + alignment - 1) & -alignment
    region[Region.BYTES] = allocation.eq(0).select(0, size)
    return allocation


@_service
def LAUNCH(context: Pointer, operands: Pointer, count: Value) -> Value:
    """(kernel, tasks, row, n, *n arguments, flops, bytes, *shape): the kernel's code.

    While profiling, the row of measures gets the runs, the nanoseconds, the flops and the bytes added, and
    the shape written.
    """
    b, tasks, measures = context.b, operands[1], context[Context.MEASURES]
    started, code = b.variable(b.value(0)), b.variable(b.value(0))
    with b.when(measures.ne(0)):
        started.value = system.nanoseconds(b)
    for too_many in b.either(tasks > MAX_TASKS):
        if too_many:
            fail(context, NO_MEMORY)
        else:
            scratch = context[Context.SCRATCH + Region.START], context[Context.SCRATCH_STRIDE]
            pool, process = context[Context.POOL].as_pointer(i64), context[Context.PROCESS]
            code.value = run_tasks(pool, process, operands[0], operands + 4, tasks, *scratch)
    with b.when(measures.ne(0)):
        row, figures = measures.as_pointer(i64) + operands[2], operands + 4 + operands[3]
        for at, amount in enumerate(
            [b.value(1), system.nanoseconds(b) - started.value, figures[0], figures[1]]
        ):
            row[at] += amount
        system.copy(b, row + 4, figures + 2, 8 * (count - 6 - operands[3]))
    return code.value
