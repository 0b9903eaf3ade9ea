"""An intermediate representation and optimizing compiler for neural networks."""

from irc import ops, passes, rewrite
from irc.backends import Executable, Outputs, compile
from irc.core import VERSION as _VERSION
from irc.core.builder import OperationBuilder
from irc.core.composite import Composite
from irc.core.declaration import AttributeVisitor
from irc.core.element_type import (
    ElementType,
    bf16,
    boolean,
    dynamic,
    f16,
    f32,
    f64,
    i4,
    i8,
    i16,
    i32,
    i64,
    string,
    u4,
    u8,
    u16,
    u32,
    u64,
)
from irc.core.errors import IrcError, UnsupportedError, ValidationError
from irc.core.fields import Aux, In, InList, OptionalIn, optional
from irc.core.function import Function
from irc.core.host_tensor import HostTensor
from irc.core.node import Node
from irc.core.output import Input, Output
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.symint import Dimension
from irc.formats import load, save
from irc.ops.opsets import opset
from irc.passes import optimize

__version__ = _VERSION

__all__ = [
    "AttributeVisitor",
    "Aux",
    "Composite",
    "Dimension",
    "ElementType",
    "Executable",
    "Function",
    "HostTensor",
    "In",
    "InList",
    "Input",
    "IrcError",
    "Node",
    "OperationBuilder",
    "OptionalIn",
    "Output",
    "Outputs",
    "PartialShape",
    "UnsupportedError",
    "ValidationError",
    "bf16",
    "boolean",
    "compile",
    "dynamic",
    "f16",
    "f32",
    "f64",
    "i4",
    "i8",
    "i16",
    "i32",
    "i64",
    "load",
    "op",
    "ops",
    "opset",
    "optimize",
    "optional",
    "passes",
    "rewrite",
    "save",
    "string",
    "u4",
    "u8",
    "u16",
    "u32",
    "u64",
]
