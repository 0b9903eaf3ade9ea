"""Generating, linking and running machine code. Nothing here knows of nodes or of particular kernels."""

from irc.backends.cpu.native import vector_math
from irc.backends.cpu.native.builder import Builder, Kernel, Variable
from irc.backends.cpu.native.jit import Code, assembly, compile_kernel, llvm_text
from irc.backends.cpu.native.memory import Arena, address_of, aligned, allocate
from irc.backends.cpu.native.steps import Failure, Plan, Table, encode_step
from irc.backends.cpu.native.target import Target, host, named_target
from irc.backends.cpu.native.types import (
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
from irc.backends.cpu.native.values import Index, Operand, Pointer, Value

__all__ = [
    "Arena", "Builder", "Code", "Failure", "Index", "Kernel", "Operand", "Plan", "Pointer", "Table", "Target",
    "Type", "Value", "Variable", "address_of", "aligned", "allocate", "assembly", "compile_kernel",
    "encode_step", "f16", "f32", "f64", "host", "i1", "i8", "i16", "i32", "i64", "llvm_text", "named_target",
    "stored_as", "u8", "u16", "u32", "u64", "vector_math",
]  # fmt: skip
