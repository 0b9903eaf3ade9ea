"""The means of generating code. Nothing here knows of nodes or of particular kernels.

A `Builder` writes one function as LLVM text, `llvm` turns that into an object, and `linker` joins objects
into code that runs anywhere in memory. `registers` writes the integer commands that go with it.
"""

from irc.backends.cpu.codegen import vector_math
from irc.backends.cpu.codegen.builder import Builder, Definition, Emitter, Variable, define
from irc.backends.cpu.codegen.registers import Amount, Plan, ceil_div, equal, least, most, select
from irc.backends.cpu.codegen.types import (
    Type,
    f16,
    f32,
    f64,
    i1,
    i8,
    i16,
    i32,
    i64,
    stored_as,
    u8,
    u16,
    u32,
    u64,
)
from irc.backends.cpu.codegen.values import Index, Operand, Pointer, Value, joined
from irc.backends.cpu.target import Target

__all__ = [
    "Amount", "Builder", "Definition", "Emitter", "Index", "Operand", "Plan", "Pointer", "Target", "Type",
    "Value", "Variable", "ceil_div", "define", "equal", "f16", "f32", "f64", "i1", "i8", "i16", "i32", "i64",
    "joined", "least", "most", "select", "stored_as", "u8", "u16", "u32", "u64", "vector_math",
]  # fmt: skip
