"""Native code for the elementwise instructions. It follows the reference kernels, corner cases included."""

import operator
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import cast

from irc.backends.cpu import native
from irc.backends.cpu.loops.code import Instruction
from irc.backends.cpu.native import Builder, Type, Value, vector_math
from irc.backends.cpu.terms import DIVISIONS, LIBRARY_CALLS, POLYNOMIALS
from irc.core.element_type import ElementType, bf16, boolean


class Fault(IntEnum):
    """Why a generated loop stopped."""

    INDEX = 1
    DIVISION = 2


FAULTS = {Fault.INDEX: "an index is out of range", Fault.DIVISION: "integer division by zero"}

_DIRECT: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "abs": operator.abs,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Value.eq,
    "not_equal": Value.ne,
    "select": Value.select,
    "maximum": Value.maximum,
    "minimum": Value.minimum,
    "at_least": Value.at_least,
    "at_most": Value.at_most,
    "fma": Value.fma,
}


def in_memory(type: ElementType) -> Type:
    return native.u16 if type is bf16 else native.stored_as(type.dtype)


def in_registers(type: ElementType) -> Type:
    return native.i1 if type is boolean else in_memory(type)


def is_scalar_only(instruction: Instruction) -> bool:
    """Whether processors have no vector form of it."""
    op, type = instruction.op, instruction.type
    if op in POLYNOMIALS:
        return type.bitwidth > 32
    return op in LIBRARY_CALLS or (op in DIVISIONS and not (op == "divide" and type.is_float))


def compute(b: Builder, code: Sequence[Instruction], at: int, args: Sequence[Value]) -> Value:
    """The value of `code[at]`, given those of its arguments."""
    op, type, sources, detail = code[at]
    if op == "number":
        return b.value(float(detail) if type.is_float else int(detail), in_registers(type))
    if op == "convert":
        return _converted(args[0], code[sources[0]].type, type)
    if op in _DIRECT:
        return _DIRECT[op](*args)
    if op in DIVISIONS:
        return _divided(op, *args)
    if is_scalar_only(code[at]):
        return b.call(op + "f" * (type.bitwidth == 32), args[0].type, *args)
    if op in POLYNOMIALS:
        return cast(Value, getattr(vector_math, op)(*args))
    return b.intrinsic(op, *args)


def _converted(x: Value, old: ElementType, new: ElementType) -> Value:
    if old is bf16:
        return (x.cast(native.u32) << 16).bitcast(native.f32)
    if new is bf16:
        bits = x.bitcast(native.u32)
        nearest_even = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
        return x.ne(x).select(0x7FC0, nearest_even).cast(native.u16)
    return x.cast(in_registers(new))


def _divided(op: str, x: Value, y: Value) -> Value:
    if x.type.is_float:
        if op == "divide":
            return x / y
        remainder = x % y
    else:
        x.b.fail_if(y.eq(0), Fault.DIVISION)
        if x.type.kind == "u":
            return x % y if op.endswith("mod") else x // y
        safe = y.eq(-1).select(1, y)  # The lowest integer over -1 would trap.
        quotient, remainder = y.eq(-1).select(-x, x // safe), x % safe
        if op == "divide":
            return quotient
    if op == "mod":
        return remainder
    rounded_up = remainder.ne(0) & ((remainder < 0) ^ (y < 0))
    return (
        rounded_up.select(remainder + y, remainder)
        if op == "floor_mod"
        else quotient - rounded_up.cast(x.type)
    )
