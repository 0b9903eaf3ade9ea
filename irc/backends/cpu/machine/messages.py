"""Ends a call with a status, and writes the message that says why."""

from irc.backends.cpu.codegen import Builder, Index, Pointer, Value, i64, u8, u64
from irc.backends.cpu.machine.layout import MESSAGE_WORDS, SHOW_NUMBER, SHOW_SHAPE, Context, Header
from irc.backends.cpu.machine.routines import Routine
from irc.backends.cpu.runtime.tensors import Status

_LONGEST_SHAPE = 64 * 22
"""The buffer keeps this much room for any one value."""


@Routine
def stop(b: Builder, context: Pointer, status: Value, template: Value, values: Pointer) -> None:
    context[Context.STATUS] = status
    start = (context + Context.MESSAGE).as_integer()
    source, end, value = b.variable(template.as_pointer(u8)), b.variable(start), b.variable(values)
    with b.repeat(lambda: source.value[0].ne(0) & (end.value - start < 8 * MESSAGE_WORDS - _LONGEST_SHAPE)):
        for case in b.switch(source.value[0], [ord(SHOW_NUMBER), ord(SHOW_SHAPE), 0]):
            if case:
                write = _write_number if case == ord(SHOW_NUMBER) else _write_shape
                end.value = write(b, end.value, value.value[0])
                value.value += 1
            else:
                end.value = _write(end.value, source.value[0])
        source.value += 1
    _write(end.value, 0)


def fail(context: Pointer, message: str) -> None:
    stop(context.b, context, Status.FAILED, context.b.data(f"{message}\0".encode()), 0)


def _write(end: Value, character: Index) -> Value:
    end.as_pointer(u8).store(character)
    return end + 1


@Routine
def _write_number(b: Builder, start: Value, number: Value) -> Value:
    _write(start, ord("-"))
    end, rest = b.variable(start + (number < 0).cast(i64)), abs(number).cast(u64)
    power = b.variable(b.value(1, u64))
    with b.repeat(lambda: rest // power.value >= 10):
        power.value *= 10
    with b.repeat(lambda: power.value.ne(0)):
        end.value = _write(end.value, (rest // power.value % 10 + ord("0")).cast(u8))
        power.value //= 10
    return end.value


@Routine
def _write_shape(b: Builder, start: Value, array: Pointer) -> Value:
    end = b.variable(_write(start, ord("[")))
    for axis in b.range(array[Header.RANK]):
        with b.when(axis > 0):
            end.value = _write(_write(end.value, ord(",")), ord(" "))
        end.value = _write_number(b, end.value, (array + Header.SIZES)[axis])
    return _write(end.value, ord("]"))
