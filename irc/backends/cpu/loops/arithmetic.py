"""Native code for the elementwise instructions. It follows the reference kernels, corner cases included."""

import operator
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import cast

from irc.backends.cpu import codegen
from irc.backends.cpu.codegen import Builder, Type, Value, halves, vector_math
from irc.backends.cpu.loops.bytes import quantized
from irc.backends.cpu.loops.code import Instruction
from irc.backends.cpu.program.terms import DIVISIONS, LIBRARY_CALLS, POLYNOMIALS, Op
from irc.core.element_type import ElementType, bf16, boolean, f16


class Fault(IntEnum):
    """Why a generated loop stopped."""

    INDEX = 1
    DIVISION = 2


FAULTS = {Fault.INDEX: "an index is out of range", Fault.DIVISION: "integer division by zero"}

_DIRECT: dict[Op, Callable[..., Value]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.NEGATIVE: operator.neg,
    Op.ABS: operator.abs,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.NOT: operator.invert,
    Op.SHIFT_LEFT: operator.lshift,
    Op.SHIFT_RIGHT: operator.rshift,
    Op.LESS: operator.lt,
    Op.LESS_EQUAL: operator.le,
    Op.GREATER: operator.gt,
    Op.GREATER_EQUAL: operator.ge,
    Op.EQUAL: Value.eq,
    Op.NOT_EQUAL: Value.ne,
    Op.SELECT: Value.select,
    Op.MAXIMUM: Value.maximum,
    Op.MINIMUM: Value.minimum,
    Op.AT_LEAST: Value.at_least,
    Op.AT_MOST: Value.at_most,
    Op.FMA: Value.fma,
    Op.QUANTIZE: quantized,
}


def in_memory(type: ElementType) -> Type:
    """Floats below 32 bits, and integers below 8, are held as their bits."""
    if type.bitwidth < (32 if type.is_float else 8):
        return codegen.u16 if type.bitwidth == 16 else codegen.u8
    return codegen.stored_as(type.dtype)


def in_registers(type: ElementType) -> Type:
    return codegen.i1 if type is boolean else in_memory(type)


def is_scalar_only(instruction: Instruction) -> bool:
    """Whether processors have no vector form of it."""
    op, type = instruction.op, instruction.type
    if op in POLYNOMIALS:
        return type.bitwidth > 32
    return op in LIBRARY_CALLS or (op in DIVISIONS and not (op is Op.DIVIDE and type.is_float))


def compute(b: Builder, code: Sequence[Instruction], at: int, args: Sequence[Value]) -> Value:
    """The value of `code[at]`, given those of its arguments."""
    op, type, sources, digits, *_ = code[at]
    name = op.name.lower()
    if op is Op.NUMBER:
        return b.value(float(digits) if type.is_float else int(digits), in_registers(type))
    if op is Op.CONVERT:
        return _converted(args[0], code[sources[0]].type, type)
    if op is Op.BITS:
        return args[0].bitcast(in_registers(type))
    if op in _DIRECT:
        return _DIRECT[op](*args)
    if op in DIVISIONS:
        return _divided(op, *args)
    if is_scalar_only(code[at]):
        return b.call(name + "f" * (type.bitwidth == 32), args[0].type, *args)
    if op in POLYNOMIALS:
        return cast(Value, getattr(vector_math, name)(*args))
    return b.intrinsic(name, *args)


def _converted(x: Value, old: ElementType, new: ElementType) -> Value:
    if old is bf16 or old is f16:
        return halves.from_bf16(x) if old is bf16 else halves.from_f16(x)
    if new is bf16 or new is f16:
        return halves.to_bf16(x) if new is bf16 else halves.to_f16(x)
    if new.is_float and old.is_integer and old.bitwidth < 32:
        x = x.cast(codegen.i32)  # Only signed words convert in one instruction.
    return x.cast(in_registers(new))


def _divided(op: Op, x: Value, y: Value) -> Value:
    if x.type.is_float:
        if op is Op.DIVIDE:
            return x / y
        remainder = x % y
    else:
        x.b.fail_if(y.eq(0), Fault.DIVISION)
        if x.type.kind == "u":
            return x % y if op in (Op.MOD, Op.FLOOR_MOD) else x // y
        safe = y.eq(-1).select(1, y)  # The lowest integer over -1 would trap.
        quotient, remainder = y.eq(-1).select(-x, x // safe), x % safe
        if op is Op.DIVIDE:
            return quotient
    if op is Op.MOD:
        return remainder
    rounded_up = remainder.ne(0) & ((remainder < 0) ^ (y < 0))
    return (
        rounded_up.select(remainder + y, remainder)
        if op is Op.FLOOR_MOD
        else quotient - rounded_up.cast(x.type)
    )
