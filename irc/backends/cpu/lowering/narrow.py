"""Converts to and from the 8-bit floats and the types below a byte, which lie in memory one to a byte.

Loops compute with none of them. Tables that the reference kernel fills hold their values and roundings.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from irc import ops
from irc.backends.cpu.lowering.elementwise import converted
from irc.backends.cpu.lowering.indexing import gathered
from irc.backends.cpu.lowering.lowerer import is_narrow
from irc.backends.cpu.program.tensor import Tensor
from irc.backends.cpu.program.terms import Term
from irc.core.element_type import Array, ElementType, f32, i32, i64, u8, u32

if TYPE_CHECKING:
    from irc.backends.cpu.lowering.driver import Driver


def convert_narrow(driver: Driver, node: ops.Convert) -> bool:
    old, new = node.data.element_type, node.destination_type
    would_round_twice = (
        (old.is_float or new.is_float) and is_narrow(new) and old is not f32 and old.bitwidth > 16
    )
    if (
        not (is_narrow(old) or is_narrow(new))
        or node.data.rank is None
        or not old.bitwidth
        or would_round_twice
    ):
        return False
    with np.errstate(all="ignore"):
        x = _decoded(driver, node) if is_narrow(old) else driver.tensor(node.data)
        if is_narrow(new):
            codes = x.holding(_encoded(driver, x, new).viewed_as(new))
            driver.bind(node.output(), driver.exported(codes))
        else:
            driver.assign(node.output(), x.holding(converted(x.term, new)))
    return True


def _looked_up(driver: Driver, table: Array, indices: Tensor) -> Tensor:
    return gathered(driver.stored(table), indices.shape, [None] * indices.rank, {0: indices.term.to(i64)})


def _decoded(driver: Driver, node: ops.Convert) -> Tensor:
    array = driver.array(node.data)
    codes, values = Tensor.dense(array, array.shape), np.arange(256, dtype=np.uint8).view(array.type.dtype)
    return _looked_up(driver, values.astype(np.float32), codes.holding(codes.term.viewed_as(u8)))


def _encoded(driver: Driver, x: Tensor, type: ElementType) -> Term:
    """The upper half of an f32 decides its rounding, if its last bit tells whether the rest is 0."""
    if not x.type.is_float and type.is_integer:
        return converted(x.term, i32).to(u8) & (1 << type.bitwidth) - 1
    bits = x.term.to(f32).viewed_as(u32)
    upper = bits >> 16 | ((bits & 0xFFFF) > 0).to(u32)
    table = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32).astype(type.dtype)
    return _looked_up(driver, table.view(np.uint8), x.holding(upper)).term
