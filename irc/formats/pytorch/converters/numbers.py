"""Python's arithmetic on symbolic numbers, which are scalars here."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from irc import ops
from irc.core.element_type import boolean, f64, i64
from irc.core.output import Output
from irc.formats.pytorch.converters.registry import (
    Operand,
    Traced,
    converter,
    number,
)
from irc.ops.idioms import (
    Made,
    product,
    scalar,
    size,
    sizes,
)


@converter("sym_size.int")
def size_along(x: Output, axis: int) -> Made:
    return size(x, axis)


@converter("sym_numel")
def element_count(x: Output) -> Made:
    return scalar(product(sizes(x)))


@converter(torch.sym_sum)
def total(*terms: Any) -> Made:
    items = terms[0] if isinstance(terms[0], list | tuple) else terms
    return reduce(operator.add, [number(item, i64) for item in items])


@converter(torch.sym_ite)
def either(condition: Output, a: Operand, b: Operand, *, traced: Traced) -> Made:
    return ops.Select(number(condition, boolean), number(a, traced.kind), number(b, traced.kind))


def _applied(step: Callable[..., Made], /, *operands: Operand, traced: Traced) -> Made:
    """In f64 if any float is involved. A cast of the result to an integer truncates."""
    examples = (traced.result, *traced.arguments)
    is_float = any(isinstance(example, float | torch.SymFloat) for example in examples)
    return step(*(number(operand, f64 if is_float else i64) for operand in operands))


_OWN = "add sub mul truediv floordiv mod pow neg pos abs lt le gt ge and_ or_"
_STEPS: dict[Any, Callable[..., Made]] = {
    getattr(operator, name): getattr(operator, name) for name in _OWN.split()
}
_STEPS |= {
    operator.eq: ops.Equal, operator.ne: ops.NotEqual, torch.sym_not: lambda x: ops.Equal(x, 0),
    torch.sym_max: ops.Maximum, torch.sym_min: ops.Minimum, torch.sym_float: operator.pos,
    torch.sym_int: operator.pos, math.trunc: operator.pos, math.floor: ops.Floor, math.ceil: ops.Ceiling,
    round: lambda x: ops.Round(x), torch._sym_sqrt: ops.Sqrt,
}  # fmt: skip
for _target, _step in _STEPS.items():
    converter(_target)(partial(_applied, _step))
