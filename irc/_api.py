"""The public names that need the graph. `irc` imports this when one of them is first used."""

# ruff: noqa: F401
import irc.ops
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
from irc.core.fields import Aux, In, InList, OptionalIn, optional
from irc.core.function import Function
from irc.core.host_tensor import HostTensor
from irc.core.node import Node
from irc.core.output import Input, Output
from irc.core.registry import op
from irc.core.shape import PartialShape
from irc.core.symint import Dimension
from irc.formats import from_torch as from_torch
from irc.formats import load as load
from irc.formats import save as save
from irc.ops.opsets import opset
