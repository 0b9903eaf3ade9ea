"""Walks a table of commands. `EXPORTS` is all that a loader calls."""

from irc.backends.cpu.codegen import Builder, Definition, Pointer, Target, Value, define, i32, i64
from irc.backends.cpu.codegen.registers import Calculation
from irc.backends.cpu.machine import arrays, state, system
from irc.backends.cpu.machine.layout import Command, Context, Given, Region, Table
from irc.backends.cpu.machine.messages import fail
from irc.backends.cpu.machine.pool import Shared, open_pool
from irc.backends.cpu.machine.routines import Routine, with_overflow
from irc.backends.cpu.machine.services import SERVICES
from irc.backends.cpu.runtime.tensors import Status

_RUNNING = -1
_CHECKED = {Calculation.ADD: "sadd", Calculation.SUBTRACT: "ssub", Calculation.MULTIPLY: "smul"}


@Routine
def open_context(
    b: Builder, table: Pointer, kernels: Value, weights: Value, pool: Pointer, measures: Value
) -> Pointer:
    """`kernels` and `weights` are lists of addresses. `measures` is 0 unless calls are profiled."""
    constants, count = table[Table.CONSTANTS], table[Table.REGISTERS]
    start = system.allocate_words(b, constants + count + table[Table.MOST_OPERANDS] + (Context.SIZE + 8))
    with b.when(start.eq(0)):
        b.leave(0)
    context = start.as_pointer(i64)
    registers = context + Context.SIZE + constants
    for at in b.range(constants):
        registers[-1 - at] = (table + Table.SIZE)[at]
    registers[Given.THREADS] = pool[Shared.THREADS]
    registers[Given.KERNELS], registers[Given.WEIGHTS] = kernels, weights
    context[Context.TABLE], context[Context.POOL] = table.as_integer(), pool.as_integer()
    context[Context.REGISTERS], context[Context.MEASURES] = registers.as_integer(), measures
    context[Context.OPERANDS] = ((registers + count).as_integer() + 63) & -64
    return context


@Routine
def close_context(b: Builder, context: Pointer) -> None:
    """Also in the middle of a call."""
    _release_arrays(b, context)
    for region in (Context.ARENA, Context.SCRATCH):
        system.free(b, context[region + Region.ALLOCATION])
    system.free(b, context)


@Routine
def message(b: Builder, context: Pointer) -> Pointer:
    return context + Context.MESSAGE


@Routine
def handed(b: Builder, context: Pointer) -> Value:
    """The list of the arrays that `run` has handed over. The caller owns a reference to each."""
    return context[Context.OPERANDS] + 8


@Routine
def _release_arrays(b: Builder, context: Pointer) -> None:
    table, registers = context[Context.TABLE].as_pointer(i64), context[Context.REGISTERS].as_pointer(i64)
    for at in b.range(table[Table.ARRAYS]):
        holder = registers + (table + Table.SIZE + table[Table.CONSTANTS])[at]
        with b.when(holder[0].ne(0)):
            arrays.release(b, holder[0])
            holder[0] = 0


@Routine
def run(b: Builder, context: Pointer, variables: Value, tensors: Value) -> Value:
    """Start a call on an array of DLTensors, or go on with one. Returns a `Status`."""
    table, registers = context[Context.TABLE].as_pointer(i64), context[Context.REGISTERS].as_pointer(i64)
    commands = (table + Table.SIZE + table[Table.CONSTANTS] + table[Table.ARRAYS]).cast(i32)
    context[Context.PROCESS], context[Context.RESUMED] = system.process_id(b), system.nanoseconds(b)
    context[Context.STATUS], context[Context.STATE], registers[Given.TENSORS] = _RUNNING, variables, tensors
    position = b.variable(context[Context.POSITION])
    with b.repeat(lambda: context[Context.STATUS].eq(_RUNNING)):
        code, result, first, second = ((commands + position.value)[at].cast(i64) for at in range(4))
        position.value += 4
        for kind in b.switch(code, [*Calculation, *Command]):
            if kind == Command.LOAD:
                registers[result] = registers[first].as_pointer(i64)[registers[second]]
            elif kind == Command.JUMP_IF:
                position.value = registers[first].ne(0).select(second, position.value)
            elif kind == Command.SERVE:
                registers[result] = _serve(b, context, first, commands + position.value, second)
                position.value += second
            else:
                registers[result] = _calculate(
                    context, Calculation(kind), registers[first], registers[second]
                )
    has_ended = context[Context.STATUS] < Status.PAUSED
    context[Context.POSITION] = has_ended.select(0, position.value)
    with b.when(has_ended):
        _release_arrays(b, context)
    return context[Context.STATUS]


@Routine
def _serve(b: Builder, context: Pointer, service: Value, sources: Pointer, count: Value) -> None:
    registers, operands = (context[word].as_pointer(i64) for word in (Context.REGISTERS, Context.OPERANDS))
    for at in b.range(count):
        operands[at] = registers[sources.cast(i32)[at].cast(i64)]
    for number in b.switch(service, range(len(SERVICES))):
        result = SERVICES[number](context, operands, count)
        b.leave(0 if result is None else result)


def _calculate(context: Pointer, kind: Calculation, x: Value, y: Value) -> Value:
    if kind in _CHECKED:
        result, overflows = with_overflow(_CHECKED[kind], x, y)
        with context.b.when(overflows):
            fail(context, "the model's sizes for these inputs are too large for any memory")
        return result
    match kind:
        case Calculation.MINIMUM:
            return x.at_most(y)
        case Calculation.MAXIMUM:
            return x.at_least(y)
        case Calculation.LESS:
            return (x < y).cast(i64)
        case Calculation.EQUAL:
            return x.eq(y).cast(i64)
        case Calculation.KEEP_IF | Calculation.KEEP_UNLESS:
            return (y.ne(0) if kind is Calculation.KEEP_IF else y.eq(0)).select(x, 0)
    would_trap = y.eq(0) | y.eq(-1)
    divisor = would_trap.select(1, y)
    quotient, remainder = would_trap.select(x * y, x // divisor), x % divisor
    is_below_zero = remainder.ne(0) & ((remainder ^ y) < 0)
    if kind is Calculation.MODULO:
        return is_below_zero.select(remainder + y, remainder)
    floor = quotient - is_below_zero.cast(i64)
    return floor if kind is Calculation.FLOOR_DIVIDE else floor + remainder.ne(0).cast(i64)


EXPORTS = {
    "open_pool": open_pool,
    "open_context": open_context,
    "close_context": close_context,
    "run": run,
    "message": message,
    "handed": handed,
    "duplicate": arrays.duplicate,
    "release": arrays.release,
    "fetch": state.fetch,
    "assign": state.assign,
    "share": state.share,
    "trimmed": state.trimmed,
}


def exported(target: Target) -> dict[str, Definition]:
    return {name: define(routine, target.baseline) for name, routine in EXPORTS.items()}
